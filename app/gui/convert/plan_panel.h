#pragma once

#include <QComboBox>
#include <QStringListModel>

#include "app/gui/common/widgets.h"
#include "converters/api/convert.h"
#include "views/rank_flow_chart.h"
#include "views/shard_map.h"

namespace shardwright::gui {

/// A prepared conversion, with what is too slow to work out while drawing it.
struct PlanPreview {
    api::PreparedConversion prepared;
    std::vector<RankFlow> flows;
    int source_ranks = 0;
    QStringList tensor_names;
    int telling_tensor = 0;  ///< The one to draw until the user chooses.

    /// Call it in a job.
    [[nodiscard]] static PlanPreview of(api::PreparedConversion prepared);
};

/// Draws a plan: where each rank's bytes go, and one tensor before and after.
class PlanPanel : public QWidget {
    Q_OBJECT

public:
    explicit PlanPanel(QWidget* parent = nullptr);

    void showPlan(std::shared_ptr<const PlanPreview> preview);
    void clear();
    /// False if the plan has no tensor of that name.
    bool select(const QString& name);

private:
    void showTensor(int index);

    std::shared_ptr<const PlanPreview> preview_;
    QString chosen_tensor_;

    QWidget* content_ = new QWidget;
    QLabel* placeholder_ = make_label(tr("Once there is a plan, it is drawn here."), Tone::muted);
    QLabel* before_caption_ = make_label({}, Tone::muted);
    QLabel* after_caption_ = make_label({}, Tone::muted);
    views::RankFlowChart* flows_ = new views::RankFlowChart;
    QStringListModel* names_ = new QStringListModel(this);
    QComboBox* tensors_ = new QComboBox;
    views::ShardMap* before_ = new views::ShardMap;
    views::ShardMap* after_ = new views::ShardMap;
};

}  // namespace shardwright::gui
