#pragma once

#include <QButtonGroup>

#include "app/gui/browse/view.h"
#include "app/gui/common/activity_bar.h"
#include "app/gui/common/message_card.h"
#include "converters/api/stats.h"
#include "core/analysis/magnitudes.h"
#include "core/analysis/picture.h"
#include "views/series_chart.h"

namespace shardwright::gui {

/// The histogram and figures of a slice or a whole tensor, with any flaws and odd shards; or its norm over the steps of
/// a run. It reads only while it can be seen.
class StatisticsPanel : public QWidget {
    Q_OBJECT

public:
    enum class Scope : std::uint8_t { slice, tensor, steps };

    explicit StatisticsPanel(QWidget* parent = nullptr);

    /// `tensor` is one of the view's, or stands for one. If `is_of_all` changes, so does the scope.
    void showTensor(const SharedView& view, const Tensor& tensor, const Plane& plane, bool is_of_all);
    void setLogarithmic(bool is_logarithmic);
    /// Puts the figures in two columns of half the height.
    void setLow(bool is_low);
    /// What is on show, which is the user's choice wherever that applies.
    [[nodiscard]] Scope scope() const;

signals:
    void scopeChanged();
    /// It has begun to read just the plane, and will draw that on the way.
    void pictureExpected();
    /// Null if there will be none.
    void pictureRead(const std::shared_ptr<const shardwright::Picture>& picture);
    /// All of the tensor was read. They are of it alone.
    void figuresRead(const shardwright::SharedFigures& figures);
    void stepClicked(const std::filesystem::path& step);

protected:
    void showEvent(QShowEvent* event) override;
    void hideEvent(QHideEvent* event) override;

private:
    using Table = std::vector<std::pair<QString, QString>>;

    void read();
    void measure(const JobRunner::Failed& failed);
    void showStatistics(const api::StatsResult& result, const Magnitudes& magnitudes);
    void showOddities(const api::StatsResult& result);
    void showHistory(const api::History& history);
    void showFigures(const Table& figures);

    std::filesystem::path run_;
    std::weak_ptr<const BrowseView> view_;
    Tensor tensor_;
    Plane plane_;
    std::vector<std::filesystem::path> steps_;  ///< Of the points of the chart.
    int figure_rows_ = 0;
    bool is_of_all_ = false;
    bool is_logarithmic_ = false;
    Scope chosen_ = Scope::slice;
    bool is_stale_ = false;
    JobRunner reader_{this};

    QLabel* caption_ = make_caption({});
    QGridLayout* grid_ = new QGridLayout;
    QButtonGroup* scopes_ = new QButtonGroup(this);
    views::SeriesChart* histogram_;
    views::SeriesChart* norms_;
    std::vector<std::pair<QLabel*, QLabel*>> figures_;
    MessageCard* oddities_ = new MessageCard;
};

}  // namespace shardwright::gui
