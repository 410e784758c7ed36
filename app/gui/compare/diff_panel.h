#pragma once

#include <QStackedWidget>

#include "app/gui/common/map_trio.h"
#include "converters/api/diff.h"
#include "views/diff_model.h"

namespace shardwright::gui {

/// The results of a comparison: counts that filter, the names as a list or by layer, and the maps of one of them.
class DiffPanel : public QWidget {
    Q_OBJECT

public:
    /// `status` goes beside the counts.
    explicit DiffPanel(QWidget* status, QWidget* parent = nullptr);

    /// What is known of a comparison, which may still run.
    struct Results {
        std::shared_ptr<const api::DiffSides> sides = nullptr;
        std::shared_ptr<const views::DiffRows> rows = std::make_shared<views::DiffRows>(Diff());
    };

    void clear();
    /// The user's choice stays; until there is one, the worst is on show.
    void showResults(const Results& results);
    /// False if neither side has that name.
    bool select(const std::string& name);

private:
    [[nodiscard]] QLayout* makeToolbar(QWidget* status);
    void filter(std::optional<views::Verdict> only);
    void list();
    void showCurrent();

    std::shared_ptr<const api::DiffSides> sides_;
    std::shared_ptr<const views::DiffRows> rows_;
    std::optional<views::Verdict> only_;
    std::string chosen_;    ///< The label that the user chose, if any.
    std::string pictured_;  ///< The name that the maps show.

    std::array<QPushButton*, views::verdict_count> counts_{};
    views::DiffModel* model_ = new views::DiffModel(this);
    QTreeView* table_ = make_table(model_, tr("Differences"));
    views::LayerGrid* grid_ = new views::LayerGrid;
    QStackedWidget* arrangements_ = new QStackedWidget;
    MapTrio* maps_ = new MapTrio({tr("Left"), tr("Right"), tr("Right − left, with the left's shards")});
};

}  // namespace shardwright::gui
