#pragma once

#include <QButtonGroup>
#include <QStackedWidget>

#include "app/gui/common/map_trio.h"
#include "app/gui/common/spot.h"
#include "app/gui/compare/diff_grid.h"
#include "converters/api/diff.h"
#include "views/diff_model.h"

namespace shardwright::gui {

/// The rows of a comparison, a section at a time, as a list or by layer, above the maps of one of them. Where it is too
/// low for both, the maps are a third view.
class DiffPanel : public Filler {
    Q_OBJECT

public:
    /// `status` goes beside the counts.
    explicit DiffPanel(QWidget* status, QWidget* parent = nullptr);

    /// What is known of a comparison, which may still run.
    struct Results {
        std::shared_ptr<const api::DiffSides> sides = nullptr;
        std::shared_ptr<const Triage> triage = std::make_shared<Triage>();
    };

    /// For a new comparison, whose sides are called so. The filter and the order stay.
    void clear(const QString& left, const QString& right);
    /// The user's choice stays; until there is one, the weight that stands out is on show.
    void showResults(const Results& results);
    /// False if neither side has that name.
    bool select(const std::string& name);

signals:
    /// `spot` goes by the name under which that side was compared.
    void browseRequested(shardwright::Side side, const shardwright::gui::Spot& spot);
    void failed(const QString& reason);

protected:
    void resizeEvent(QResizeEvent* event) override;
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    enum class View : std::uint8_t { list, by_layer, maps };

    [[nodiscard]] QLayout* makeToolbar();
    [[nodiscard]] QLayout* makeCounts(QWidget* status);
    void setUpTable();
    void arrange();
    void showCounts();
    void showSection(DiffSection section);
    void list();
    void present(const std::shared_ptr<const views::DiffRows>& rows);
    void choose(const DiffEntry& entry);
    void step(bool is_forward);
    void showCurrent();
    void browse(Side side);
    void offerActions(const QPoint& where);
    [[nodiscard]] const DiffEntry* current() const;

    Results results_;
    views::DiffQuery query_;
    bool has_user_chosen_ = false;
    bool is_listing_ = false;  ///< The current row is changing, and not by the user's doing.
    std::string chosen_;
    std::string pictured_;  ///< The name that the maps show.
    JobRunner lister_{this};

    QButtonGroup* sections_ = new QButtonGroup(this);
    QButtonGroup* views_ = new QButtonGroup(this);
    QLineEdit* filter_ = new QLineEdit;
    std::array<QPushButton*, diff_status_count> counts_{};
    views::DiffModel* model_ = new views::DiffModel(this);
    QTreeView* table_ = make_table(model_, tr("Differences"));
    DiffGrid* grid_ = new DiffGrid;
    QStackedWidget* arrangements_ = new QStackedWidget;
    MapTrio* maps_ = new MapTrio({});
    QLabel* note_ = make_paragraph({}, Tone::muted);  ///< What the maps would say, while they are hidden.
};

}  // namespace shardwright::gui
