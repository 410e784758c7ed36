#pragma once

#include <QButtonGroup>
#include <QComboBox>
#include <QStackedWidget>
#include <QStringListModel>

#include "app/gui/convert/plan_preview.h"
#include "views/rank_flow_chart.h"
#include "views/rank_mesh.h"
#include "views/shard_map.h"

namespace shardwright::gui {

/// Shows a plan for review: where each rank's bytes go, the names, the files, the config, and what it replaces.
class PlanPanel : public Filler {
    Q_OBJECT

public:
    enum class Tab : std::uint8_t { ranks, names, files, config, replaced };

    explicit PlanPanel(QWidget* parent = nullptr);

    void showTab(Tab tab);
    void showPlan(std::shared_ptr<const PlanPreview> preview);
    void clear();
    /// False if the plan has no tensor of that name.
    bool select(const QString& name);

private:
    [[nodiscard]] QWidget* makeDrawings();
    void addTab(const QString& title, QWidget* view);
    void showRanks();
    void showTables();
    void showTensor(int index);

    std::shared_ptr<const PlanPreview> preview_;
    QString chosen_tensor_;

    QWidget* content_ = new QWidget;
    QButtonGroup* tabs_ = new QButtonGroup(this);
    QHBoxLayout* tab_row_ = new QHBoxLayout;
    QStackedWidget* views_ = new QStackedWidget;
    QLineEdit* filter_ = new QLineEdit;
    TextTable* name_table_ = new TextTable(tr("Planned names"), {{tr("In the source")}, {tr("In the target")}});
    TextTable* file_table_ = new TextTable(tr("Planned files"), {{tr("File")}, {tr("Size"), "000.0 MB"}});
    TextTable* setting_table_ = new TextTable(tr("Planned config"), {{tr("Setting")}, {tr("After")}, {tr("Now")}});
    TextTable* replaced_table_ =
        new TextTable(tr("Replaced files"), {{tr("File that will be removed")}, {tr("Size"), "000.0 MB"}});
    QLabel* placeholder_ = make_label(tr("Once there is a plan, it is drawn here."), Tone::muted);
    QLabel* before_caption_ = make_paragraph({}, Tone::muted);
    QLabel* after_caption_ = make_paragraph({}, Tone::muted);
    views::RankFlowChart* flows_ = new views::RankFlowChart;
    /// These stand in its place where there are many ranks.
    QWidget* meshes_ = nullptr;
    views::RankMesh* mesh_before_ = new views::RankMesh;
    views::RankMesh* mesh_after_ = new views::RankMesh;
    QStringListModel* names_ = new QStringListModel(this);
    QComboBox* tensors_ = new QComboBox;
    views::ShardMap* before_ = new views::ShardMap;
    views::ShardMap* after_ = new views::ShardMap;
};

}  // namespace shardwright::gui
