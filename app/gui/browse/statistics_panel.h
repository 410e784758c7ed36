#pragma once

#include <QButtonGroup>

#include "app/gui/common/activity_bar.h"
#include "app/gui/common/document.h"
#include "app/gui/common/message_card.h"
#include "converters/api/stats.h"
#include "views/series_chart.h"

namespace shardwright::gui {

/// The histogram and figures of a slice or a whole tensor, with any flaws and odd shards; or its norm over the steps of
/// a run. It reads only while it can be seen.
class StatisticsPanel : public QWidget {
    Q_OBJECT

public:
    enum class Scope : std::uint8_t { slice, tensor, steps };

    explicit StatisticsPanel(QWidget* parent = nullptr);

    /// `slice` is a box of `tensor`, which is one of the document's.
    void showTensor(const SharedDocument& document, const Tensor& tensor, const Box& slice);
    /// What is on show, which is the user's choice wherever that applies.
    [[nodiscard]] Scope scope() const;

signals:
    void scopeChanged();

protected:
    void showEvent(QShowEvent* event) override;
    void hideEvent(QHideEvent* event) override;

private:
    using Figures = std::vector<std::pair<QString, QString>>;

    void read();
    void showStatistics(const api::StatsResult& result);
    void showHistory(const api::History& history);
    void showFigures(const Figures& figures);

    Place place_;
    std::weak_ptr<const Document> document_;
    Tensor tensor_;
    Box slice_;
    Scope chosen_ = Scope::slice;
    bool is_stale_ = false;
    JobRunner reader_{this};

    QLabel* caption_ = make_caption({});
    QButtonGroup* scopes_ = new QButtonGroup(this);
    views::SeriesChart* histogram_;
    views::SeriesChart* norms_;
    std::vector<std::pair<QLabel*, QLabel*>> figures_;
    MessageCard* oddities_ = new MessageCard;
};

}  // namespace shardwright::gui
