#pragma once

#include "app/gui/common/job_runner.h"
#include "app/gui/common/widgets.h"
#include "app/gui/common/workspace.h"

class QButtonGroup;
class QScrollArea;

namespace shardwright {
struct CheckpointFigures;
}

namespace shardwright::views {
class ModuleGrid;
class RankMesh;
}  // namespace shardwright::views

namespace shardwright::gui {

class Banner;
class ByteBar;
class CommandBar;
class LeadList;
struct Lead;
struct Outlook;
struct Survey;

/// The whole of the current checkpoint: its card, its modules by layer, its ranks, and what stands out. It does nothing
/// until it is on show, and reads tensors unasked only if that takes about a second.
class OverviewPage : public QWidget {
    Q_OBJECT

public:
    explicit OverviewPage(Workspace& workspace, QWidget* parent = nullptr);

    /// Reads all that is not known yet.
    void scan() { startScan(Extent::all); }

signals:
    void reloadRequested();

protected:
    void showEvent(QShowEvent* event) override;

private:
    enum class Extent : std::uint8_t { weights, all };
    class Inbox;
    using Figures = std::shared_ptr<const CheckpointFigures>;

    [[nodiscard]] QWidget* makeCard();
    [[nodiscard]] QWidget* makeCharts();
    [[nodiscard]] QWidget* makeSelectionBar();
    void followCharts();
    void followWorkspace();

    void setDocument(const SharedDocument& document);
    void recall();
    void showSurvey(const std::shared_ptr<const Survey>& survey);
    void startScan(Extent extent, std::optional<std::chrono::milliseconds> limit = std::nullopt);
    void scanIfQuick();
    void setFigures(Figures figures);
    void arrange();
    void showOutlook(const std::shared_ptr<const Outlook>& outlook);
    void showRanks();
    void showScanState();
    void select(const Lead& lead);
    void fail(const Error& error);

    Workspace& workspace_;
    SharedDocument document_;
    std::shared_ptr<const Survey> survey_;
    Figures figures_;
    std::shared_ptr<const Outlook> outlook_;  ///< It follows `figures_` a moment later.
    bool has_scanned_ = false;
    bool has_chosen_shading_ = false;
    Spot selected_;
    std::optional<std::size_t> selected_cell_;
    std::shared_ptr<Inbox> inbox_;
    QTimer ticker_;
    JobRunner surveyor_{this};
    JobRunner scanner_{this};
    JobRunner arranger_{this};

    Banner* banner_;
    QLabel* title_ = make_title();
    QLabel* facts_ = make_paragraph({}, Tone::muted);
    ByteBar* bytes_;
    QButtonGroup* measures_;
    QPushButton* optimizer_ = make_toggle(tr("Optimizer"), "segment");
    QPushButton* scan_weights_ = make_primary_button({});
    QPushButton* scan_all_ = new QPushButton;
    QLabel* grid_title_ = make_title();
    QScrollArea* charts_ = nullptr;
    views::ModuleGrid* grid_;
    QWidget* ranks_ = new QWidget;
    QLabel* ranks_title_ = make_title();
    QButtonGroup* shadings_;
    views::RankMesh* mesh_;
    LeadList* leads_;
    QLabel* selection_ = make_paragraph();
    QPushButton* show_selected_ = new QPushButton;
    CommandBar* command_;
};

}  // namespace shardwright::gui
