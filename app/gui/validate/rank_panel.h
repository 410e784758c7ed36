#pragma once

#include <QComboBox>
#include <QElapsedTimer>
#include <QPlainTextEdit>
#include <deque>
#include <map>
#include <span>

#include "converters/api/launch_options.h"
#include "views/rank_timeline.h"

namespace shardwright::gui {

/// Follows the ranks of a run: their phases on a timeline, beside the log of all of them or of one.
class RankPanel : public QWidget {
    Q_OBJECT

public:
    explicit RankPanel(QWidget* parent = nullptr);

    void clear();
    /// Takes what has happened since the last call, which may be nothing: the timeline still moves on.
    void follow(std::span<const api::RankEvent> events);
    /// The run has ended, in whatever way. The panel hides itself if nothing was launched.
    void stop();

private:
    /// Gives its line of the log, if it makes one.
    QString take(const api::RankEvent& event);
    [[nodiscard]] std::optional<int> chosenRank() const;
    void showLog();

    /// The latest lines of each rank, so that a talkative one does not push out the last words of another.
    std::map<int, std::deque<QString>> rank_lines_;
    std::deque<QString> all_lines_;
    double latest_event_ = 0;
    QElapsedTimer since_latest_event_;

    views::RankHistory history_;
    views::RankTimeline* timeline_ = new views::RankTimeline(history_);
    QComboBox* speaker_ = new QComboBox;
    QPlainTextEdit* log_ = new QPlainTextEdit;
};

}  // namespace shardwright::gui
