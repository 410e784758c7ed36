#include "app/gui/overview/overview_page.h"

#include <QButtonGroup>
#include <QScrollArea>
#include <QShowEvent>
#include <mutex>

#include "app/gui/common/activity_bar.h"
#include "app/gui/common/banner.h"
#include "app/gui/common/command_bar.h"
#include "app/gui/common/device_box.h"
#include "app/gui/common/disposal.h"
#include "app/gui/common/limits.h"
#include "app/gui/overview/byte_bar.h"
#include "app/gui/overview/lead_list.h"
#include "converters/api/scan.h"
#include "converters/api/stats.h"
#include "core/base/units.h"
#include "views/module_grid.h"
#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::LegendEntry;
using views::Shade;
using views::shown;

/// What is read unasked. On slow storage the time ends it first, and what was read by then is kept.
constexpr std::int64_t most_bytes_unasked = 512 * mebibyte;
constexpr std::chrono::milliseconds longest_scan_unasked(1500);
/// So little is worth waiting for on any storage.
constexpr std::int64_t most_bytes_untimed = 4 * mebibyte;
constexpr std::chrono::milliseconds between_partial_results(200);

/// The buttons of the mesh.
enum Shading : std::uint8_t { by_bytes, by_findings };

/// Freeing the figures of 100,000 tensors is no work for the UI thread.
SharedFigures off_thread(SharedFigures figures) {
    const auto owner = share_off_thread(std::move(figures));
    return {owner, owner->get()};
}

/// `title`, and then a button for each of `choices`, which become those of `group`.
QHBoxLayout* make_heading(QLabel* title, QButtonGroup& group, const std::vector<std::pair<QString, QString>>& choices) {
    auto* row = new QHBoxLayout;
    row->setSpacing(4);
    title->setWordWrap(false);
    title->setMinimumWidth(0);
    row->addWidget(title);
    row->addSpacing(12);
    for (const auto& [text, meaning] : choices) {
        QPushButton* button = make_toggle(text, "segment");
        button->setObjectName("by " + text.toLower());
        button->setToolTip(meaning);
        // Tab goes to the one that is down, also if the page has pressed it.
        button->setFocusPolicy(Qt::ClickFocus);
        QObject::connect(button, &QPushButton::toggled, button, [button](bool is_down) {
            button->setFocusPolicy(is_down ? Qt::StrongFocus : Qt::ClickFocus);
        });
        button->setChecked(group.buttons().isEmpty());
        group.addButton(button, static_cast<int>(group.buttons().size()));
        row->addWidget(button);
    }
    row->addStretch();
    return row;
}

std::vector<LegendEntry> legend_for(Measure measure, const CheckpointFigures& figures, bool has_unread) {
    std::vector<LegendEntry> legend;
    if (figures.time && measure != Measure::non_finite) {
        legend.push_back(LegendEntry::of_ratios(OverviewPage::tr("against the row’s median")));
    }
    if (figures.time) legend.push_back({{}, {{Shade::Kind::non_finite}}, OverviewPage::tr("not finite")});
    if (has_unread) legend.push_back({{}, {{Shade::Kind::unread}}, OverviewPage::tr("not read")});
    return legend;
}

std::string scan_command_of(const SharedDocument& document) {
    return document ? api::command_line(api::StatsRequest{document->place.input()}) + NamedDevice().argument() : "";
}

}  // namespace

/// Takes the figures from the scan's threads to the UI thread. Only the latest count.
class OverviewPage::Inbox {
public:
    void put(Figures figures) {
        const std::scoped_lock lock(mutex_);
        latest_.swap(figures);
    }

    [[nodiscard]] Figures take() {
        const std::scoped_lock lock(mutex_);
        return std::exchange(latest_, nullptr);
    }

private:
    std::mutex mutex_;
    Figures latest_;
};

OverviewPage::OverviewPage(Workspace& workspace, QWidget* parent)
    : QWidget(parent),
      workspace_(workspace),
      banner_(new Banner("overview banner")),
      bytes_(new ByteBar),
      measures_(new QButtonGroup(this)),
      grid_(new views::ModuleGrid),
      shadings_(new QButtonGroup(this)),
      mesh_(new views::RankMesh),
      leads_(new LeadList),
      command_(new CommandBar) {
    set_background(*this, "page");
    charts_ = static_cast<QScrollArea*>(scrolling(makeCharts()));
    QWidget* findings = scrolling(leads_);
    charts_->setFocusPolicy(Qt::NoFocus);  // It follows the focus through the grid and the mesh.
    findings->setAccessibleName(tr("Findings"));
    findings->setMinimumWidth(260);
    QSplitter* body = make_splitter(Qt::Horizontal, {charts_, findings}, {2200, 850});
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addWidget(banner_);
    layout->addWidget(makeCard());
    layout->addWidget(body, 1);
    layout->addWidget(makeSelectionBar());
    layout->addWidget(command_);
    followCharts();
    followWorkspace();
    setDocument(nullptr);
}

QWidget* OverviewPage::makeCard() {
    title_->setObjectName("model title");
    facts_->setObjectName("model facts");
    QFont large = title_->font();
    large.setPointSizeF(1.2 * large.pointSizeF());
    title_->setFont(large);
    auto* export_model = new QPushButton(tr("Export…"));
    auto* resume = new QPushButton(tr("Resume on…"));
    export_model->setObjectName("export model");
    resume->setObjectName("resume on");
    connect(export_model, &QPushButton::clicked, this, [this] { workspace_.exportModel(document_->place); });
    connect(resume, &QPushButton::clicked, this, [this] { workspace_.resumeOn(document_->place); });
    scan_weights_->setObjectName("scan");
    scan_all_->setObjectName("scan all");
    connect(scan_weights_, &QPushButton::clicked, this, [this] { startScan(Extent::weights); });
    connect(scan_all_, &QPushButton::clicked, this, &OverviewPage::scan);

    auto* top = new QHBoxLayout;
    top->setSpacing(6);
    top->addWidget(title_, 1);
    for (QPushButton* button : {scan_weights_, scan_all_, export_model, resume}) {
        top->addWidget(button, 0, Qt::AlignTop);
    }
    auto* card = new QWidget;
    auto* layout = new QVBoxLayout(card);
    layout->setContentsMargins(16, 12, 16, 4);
    layout->setSpacing(0);
    layout->addLayout(top);
    layout->addWidget(facts_);
    layout->addSpacing(8);
    layout->addWidget(bytes_);
    layout->addWidget(new ActivityBar(scanner_, Qt::Horizontal));
    return card;
}

QWidget* OverviewPage::makeCharts() {
    grid_->setObjectName("module grid");
    mesh_->setObjectName("rank mesh");
    optimizer_->setObjectName("of the optimizer");
    optimizer_->setToolTip(tr("Show the optimizer's state in place of the weights"));
    QHBoxLayout* heading = make_heading(grid_title_, *measures_,
                                        {{tr("RMS"), tr("The root mean square")},
                                         {tr("Max"), tr("The largest magnitude")},
                                         {tr("Zeros"), tr("The share of zeros")},
                                         {tr("NaN"), tr("Only NaN and infinities")}});
    heading->addWidget(optimizer_);
    auto* ranks = new QVBoxLayout(ranks_);
    ranks->setContentsMargins(0, 4, 0, 0);
    ranks->addLayout(make_heading(ranks_title_, *shadings_,
                                  {{tr("Bytes"), tr("The more it holds, the stronger the colour")},
                                   {tr("Findings"), tr("The gravest in what it holds, coloured as in the grid")}}));
    ranks->addWidget(mesh_);
    auto* charts = new QWidget;
    auto* layout = new QVBoxLayout(charts);
    layout->setContentsMargins(16, 6, 16, 4);
    layout->setSpacing(4);
    layout->addLayout(heading);
    layout->addWidget(grid_);
    layout->addWidget(ranks_);
    layout->addStretch();
    return charts;
}

QWidget* OverviewPage::makeSelectionBar() {
    selection_->setObjectName("selection");
    show_selected_->setObjectName("show selected");
    connect(show_selected_, &QPushButton::clicked, this, [this] { workspace_.browse(document_->place, selected_); });
    auto* bar = new QWidget;
    auto* row = new QHBoxLayout(bar);
    row->setContentsMargins(16, 6, 16, 0);
    row->addWidget(selection_, 1);
    row->addWidget(show_selected_);
    return bar;
}

void OverviewPage::followCharts() {
    connect(measures_, &QButtonGroup::idToggled, this, &OverviewPage::arrange);
    connect(optimizer_, &QPushButton::toggled, this, &OverviewPage::arrange);
    connect(shadings_, &QButtonGroup::idClicked, this, [this] { has_chosen_shading_ = true; });
    connect(shadings_, &QButtonGroup::idToggled, this, &OverviewPage::showRanks);
    connect(grid_, &views::ModuleGrid::entryChosen, this,
            [this](std::size_t entry) { select(outlook_->about_cell(outlook_->cells[entry])); });
    connect(grid_, &views::ModuleGrid::entryActivated, this, [this](std::size_t entry) {
        workspace_.browse(document_->place, outlook_->about_cell(outlook_->cells[entry]).spot);
    });
    connect(mesh_, &views::RankMesh::rankChosen, this, [this](int tile) {
        if (outlook_) select(outlook_->about_tile(tile, selected_cell_));
    });
    connect(leads_, &LeadList::chosen, this,
            [this](const Lead& lead) { select(lead.cell ? outlook_->about_cell(*lead.cell) : lead); });
    connect(leads_, &LeadList::tensorWanted, this,
            [this](const Spot& spot) { workspace_.browse(document_->place, spot); });
    connect(leads_, &LeadList::overStepsWanted, this,
            [this](const Spot& spot) { workspace_.showOverSteps(document_->place, spot); });
    connect(&scanner_, &JobRunner::runningChanged, this, [this] {
        scanner_.isRunning() ? ticker_.start(between_partial_results) : ticker_.stop();
        showScanState();
    });
    connect(&ticker_, &QTimer::timeout, this, [this] {
        if (arranger_.isRunning() || !isVisible()) return;
        if (Figures partial = inbox_->take()) setFigures(std::move(partial));
    });
}

void OverviewPage::followWorkspace() {
    connect(&workspace_, &Workspace::currentChanged, this, [this] { setDocument(workspace_.current()); });
    connect(&workspace_, &Workspace::filesChanged, this, [this](const Place& place) {
        if (!document_ || place != document_->place || !workspace_.isOutdated(place)) return;
        scanner_.abandon();
        showScanState();
        banner_->setLines(
            {{tr("The files have changed since they were opened. All of this is out of date."), Tone::warning}},
            tr("Reload"));
    });
    connect(&Limits::instance(), &Limits::changed, this, [this] { command_->setCommand(scan_command_of(document_)); });
    connect(banner_, &Banner::actionChosen, this, &OverviewPage::reloadRequested);
}

void OverviewPage::setDocument(const SharedDocument& document) {
    if (document && document == document_) return;
    document_ = document;
    for (JobRunner* runner : {&surveyor_, &scanner_, &arranger_}) runner->abandon();
    survey_ = nullptr;
    figures_ = nullptr;
    outlook_ = nullptr;
    has_scanned_ = false;
    banner_->setLines({});
    title_->setText(document ? document->place.title() : QString());
    facts_->setText(" ");
    bytes_->setCard({});
    grid_->setTable(nullptr);
    mesh_->setArrangement({});
    ranks_->hide();
    leads_->setOutlook(nullptr);
    select({});
    showScanState();
    command_->setCommand(scan_command_of(document));
    if (isVisible()) recall();
}

void OverviewPage::showEvent(QShowEvent* event) {
    QWidget::showEvent(event);
    if (!event->spontaneous()) recall();
}

void OverviewPage::recall() {
    if (!document_ || (survey_ && scanner_.isRunning()) || surveyor_.isRunning()) return;
    // Another page may have read more of it since, or have found faults.
    if (survey_ && figures_->is_complete()) return arrange();
    surveyor_.start(
        [document = document_, survey = survey_](Progress& progress) {
            const SharedFigures known = off_thread(api::known_figures(document->checkpoint(), document->place.input()));
            progress.throw_if_cancelled();
            return std::pair(survey ? survey : share_off_thread(Survey::of(document, *known->map)), known);
        },
        [this](const std::pair<std::shared_ptr<const Survey>, SharedFigures>& found) {
            if (!survey_) showSurvey(found.first);
            // With no cache, this page knows more.
            setFigures(figures_ && figures_->unread_bytes <= found.second->unread_bytes ? figures_ : found.second);
            scanIfQuick();
        },
        [this](const Error& error) { fail(error); });
}

void OverviewPage::showSurvey(const std::shared_ptr<const Survey>& survey) {
    survey_ = survey;
    title_->setText(survey->card.title);
    bytes_->setCard(survey->card);
    const bool has_both = survey->card.weight_bytes > 0 && survey->card.optimizer_bytes > 0;
    if (!has_both) optimizer_->setChecked(false);
    optimizer_->setVisible(has_both);
    const Holdings& holdings = survey->holdings;
    ranks_title_->setText(holdings.is_by_rank() ? tr("Ranks") : tr("Files"));
    mesh_->setArrangement(holdings.arrangement(), [survey](int tile) { return survey->holdings.describe(tile); });
    ranks_->setVisible(holdings.tiles().size() > 1);
}

void OverviewPage::scanIfQuick() {
    if (has_scanned_ || !isVisible() || figures_->is_complete()) return;
    if (figures_->unread_bytes <= most_bytes_untimed) return startScan(Extent::all);
    if (figures_->unread_bytes <= most_bytes_unasked) return startScan(Extent::all, longest_scan_unasked);
    const std::int64_t weights = figures_->unread_weight_bytes;
    if (weights > 0 && weights <= most_bytes_unasked) startScan(Extent::weights, longest_scan_unasked);
}

void OverviewPage::startScan(Extent extent, std::optional<std::chrono::milliseconds> limit) {
    if (!document_ || workspace_.isOutdated(document_->place)) return;
    has_scanned_ = true;
    inbox_ = std::make_shared<Inbox>();
    scanner_.start(
        [document = document_, extent, limit, inbox = inbox_](Progress& progress) {
            const api::ScanOptions options{
                .weights_only = extent == Extent::weights,
                .engine = NamedDevice().engine(),
                .on_partial = [&](SharedFigures partial) { inbox->put(off_thread(std::move(partial))); }};
            const Progress::TimeLimit within_limit(progress, limit);
            return off_thread(api::run_scan(document->checkpoint(), document->place.input(), options, progress));
        },
        [this](const SharedFigures& figures) { setFigures(figures); },
        [this](const Error& error) {
            fail(error);
            recall();
        });
}

void OverviewPage::setFigures(Figures figures) {
    figures_ = std::move(figures);
    showScanState();
    arrange();
}

void OverviewPage::showScanState() {
    const bool can_scan = survey_ && figures_ && !scanner_.isRunning() && !workspace_.isOutdated(document_->place);
    const std::int64_t weights = can_scan ? figures_->unread_weight_bytes : 0;
    const std::int64_t all = can_scan ? figures_->unread_bytes : 0;
    scan_weights_->setText(
        (all > weights ? tr("Scan weights (%1)") : tr("Scan (%1)")).arg(shown(format_bytes(weights))));
    scan_weights_->setVisible(weights > 0);
    scan_all_->setText((weights > 0 ? tr("All (%1)") : tr("Scan the rest (%1)")).arg(shown(format_bytes(all))));
    scan_all_->setVisible(all > weights);
    if (!survey_) return;
    QStringList facts = survey_->card.facts;
    if (const auto time = figures_ && figures_->unread_weight_bytes == 0 ? figures_->time : std::nullopt) {
        facts << tr("scanned %1").arg(views::time_text(date_time_of(*time)));
    }
    facts_->setText(facts.join(" · "));
}

void OverviewPage::arrange() {
    grid_title_->setText(optimizer_->isChecked() ? tr("State by layer") : tr("Weights by layer"));
    if (!survey_ || !figures_) return;
    const Verdict* validated = workspace_.verdictOn(document_->place, Verdict::Source::validate);
    const Outlook::Choices choices{static_cast<Measure>(measures_->checkedId()),
                                   optimizer_->isChecked() ? Role::optimizer : Role::model,
                                   validated != nullptr ? validated->findings : nullptr};
    arranger_.start([survey = survey_, figures = figures_,
                     choices](Progress&) { return share_off_thread(Outlook::of(survey, figures, choices)); },
                    [this](const std::shared_ptr<const Outlook>& outlook) { showOutlook(outlook); },
                    [this](const Error& error) { fail(error); });
}

void OverviewPage::showOutlook(const std::shared_ptr<const Outlook>& outlook) {
    outlook_ = outlook;
    grid_->setTable({outlook, &outlook->table}, [outlook](std::size_t entry) {
        const Lead about = outlook->about_cell(outlook->cells[entry]);
        return about.title + '\n' + about.details.join('\n');
    });
    const CheckpointFigures& figures = *outlook->figures;
    const bool has_unread = optimizer_->isChecked() ? !figures.is_complete() : figures.unread_weight_bytes > 0;
    grid_->setLegend(legend_for(static_cast<Measure>(measures_->checkedId()), figures, has_unread));
    grid_->setHighlighted(selected_cell_ ? outlook->entry_of(*selected_cell_) : std::nullopt);
    leads_->setOutlook(outlook);
    if (!has_chosen_shading_) shadings_->button(outlook->leads.empty() ? by_bytes : by_findings)->setChecked(true);
    showRanks();
    if (const auto& verdict = outlook->verdict; verdict && !workspace_.isOutdated(document_->place)) {
        workspace_.setVerdict(document_->place, *verdict);
    }
}

void OverviewPage::showRanks() {
    if (outlook_) mesh_->setShades(shadings_->checkedId() == by_bytes ? outlook_->bytes : outlook_->findings);
}

void OverviewPage::select(const Lead& lead) {
    selected_ = lead.spot;
    selected_cell_ = lead.cell;
    selection_->setText((QStringList(lead.title) + lead.details).join(" · "));
    selection_->parentWidget()->setVisible(!lead.title.isEmpty());
    show_selected_->setText(lead.spot.tensor.empty() ? tr("Show file") : tr("Show tensor"));
    show_selected_->setEnabled(!lead.spot.tensor.empty() || !lead.spot.file.empty());
    const std::optional<std::size_t> entry = lead.cell ? outlook_->entry_of(*lead.cell) : std::nullopt;
    grid_->setHighlighted(entry);
    mesh_->setHighlighted(lead.tile);
    if (!entry || mesh_->hasFocus()) return;
    const QPoint middle = grid_->mapToParent(grid_->rectOf(*entry).center().toPoint());
    charts_->ensureVisible(middle.x(), middle.y(), 0, 30);
}

void OverviewPage::fail(const Error& error) {
    if (error.kind() != ErrorKind::cancelled) banner_->setLines({{shown(error.what()), Tone::bad}}, tr("Reload"));
}

}  // namespace shardwright::gui
