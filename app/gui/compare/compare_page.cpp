#include "app/gui/compare/compare_page.h"

#include <QFileDialog>
#include <algorithm>
#include <map>
#include <mutex>

#include "app/gui/common/activity_bar.h"
#include "app/gui/common/disposal.h"
#include "app/gui/common/fields.h"
#include "app/gui/common/path_text.h"
#include "app/gui/common/report_lines.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using api::DiffReport;
using api::DiffSides;
using views::shown;

constexpr std::chrono::milliseconds arrival_tick(250);
constexpr std::size_t most_remarks = 3;

Lines remarks_on(const DiffReport& report, const DiffSides& sides) {
    // Where names were matched, the notes of that translation only say it again.
    Diagnostics notices = report.notices;
    std::erase_if(notices, [&](const Diagnostic& notice) {
        return notice.severity == Severity::note && !sides.matching.empty();
    });
    for (Diagnostic& notice : notices) {
        if (notice.code != "names-differ") continue;
        notice.remedies = {{"hf-assets", "FOLDER", "Name the model's folder"},
                           {"recipe", "FILE", "Name a recipe"},
                           {"left-rename", "RULE", "Rename the left"}};
    }
    Lines lines;
    add_lines(lines, report.warnings, Tone::bad);
    add_notices(lines, notices);
    lines = abridged(std::move(lines), most_remarks);
    std::string paragraph;
    std::string_view last_side;
    for (const std::string_view step : sides.matching) {
        const std::string_view side = step.substr(0, step.find(' ') + 1);
        paragraph += paragraph.empty() ? "" : " ";
        paragraph += step.substr(std::exchange(last_side, side) == side ? side.size() : 0);
    }
    if (!paragraph.empty()) lines.push_back({shown(paragraph), Tone::muted});
    return lines;
}

/// What tells a side from the other: its step if they are of one run, or else its title.
QString side_title(const QString& side, const Place& own, const Place& other) {
    if (own.run.empty() || own.run == other.run) return side + ": " + own.name();
    return ComparePage::tr("%1: %2 of %3").arg(side, own.name(), shown(own.run.filename().string()));
}

}  // namespace

/// Holds results between the threads that find them and the one that arranges them.
class ComparePage::Inbox {
public:
    void put(const Comparison& comparison) {
        const std::scoped_lock lock(mutex_);
        results_.insert_or_assign(comparison.name, comparison);
        has_news_ = true;
    }

    [[nodiscard]] bool has_news() const { return has_news_; }

    /// Call it before the first `put`.
    void set_sides(api::DiffRequest request, std::shared_ptr<const DiffSides> sides) {
        request_ = std::move(request);
        request_.options.on_result = nullptr;  // It holds this inbox.
        sides_ = std::move(sides);
    }

    [[nodiscard]] Shown arranged(Diff diff, const DiffReport* report) const {
        const auto triage = share_off_thread(Triage::of(std::move(diff), sides_->left, sides_->right));
        return {{sides_, triage}, api::heading_of(*triage, request_, *sides_, report)};
    }

    /// Only once there has been news.
    [[nodiscard]] Shown so_far() {
        Diff diff;
        {
            const std::scoped_lock lock(mutex_);
            has_news_ = false;
            for (const auto& [name, result] : results_) {
                const bool is_undecided = !result.unreadable.empty() && result.differing == 0;
                (is_undecided ? diff.undecided : result.is_equal ? diff.equal : diff.mismatches).push_back(result);
            }
        }
        return arranged(std::move(diff), nullptr);
    }

private:
    api::DiffRequest request_;
    std::shared_ptr<const DiffSides> sides_;
    std::mutex mutex_;
    std::map<std::string, Comparison> results_;
    std::atomic<bool> has_news_ = false;
};

ComparePage::ComparePage(Workspace& workspace, JobsPanel& jobs, QWidget* parent)
    : QWidget(parent), workspace_(workspace) {
    jobs.follow(comparer_, tr("Compare"));
    set_background(*this, "page");
    make_main_action(*compare_, "compare");
    summary_->setObjectName("compare summary");
    summary_->setRemedyActions([this](const Remedy& remedy) {
        std::function<void()> fill_in = form_->options().action_for(remedy);
        if (!fill_in || remedy.needs_choice()) return fill_in;
        return std::function<void()>([this, fill_in] {
            fill_in();
            start();
        });
    });
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addWidget(makeResults(), 1);
    layout->addWidget(command_);

    connect(&workspace, &Workspace::placesChanged, this, [this, &workspace] { form_->setPlaces(workspace.places()); });
    connect(&workspace, &Workspace::comparisonWanted, this, [this](const Place& left, const Place& right) {
        form_->setSides(left, right);
        start();
    });
    connect(&workspace, &Workspace::filesChanged, this, [this](const Place& place) {
        has_changed_ = has_changed_ || std::ranges::count(sides_, place) > 0;
        refresh();
    });
    connect(panel_, &DiffPanel::browseRequested, this, [this, &workspace](Side side, const Spot& spot) {
        workspace.browse(sides_[side == Side::left ? 0 : 1], spot);
    });
    connect(panel_, &DiffPanel::failed, this,
            [this](const QString& reason) { summary_->setLines({{reason, Tone::bad}}); });
    connect(form_, &CompareForm::changed, this, &ComparePage::refresh);
    connect(compare_, &QPushButton::clicked, this, &ComparePage::compare);
    connect(export_, &QPushButton::clicked, this, &ComparePage::exportResults);
    connect(&ticker_, &QTimer::timeout, this, &ComparePage::showArrivals);
    connect(&comparer_, &JobRunner::runningChanged, this, [this] { outcome_->setVisible(!comparer_.isRunning()); });
    refresh();
}

QWidget* ComparePage::makeResults() {
    outcome_->setObjectName("outcome");
    outcome_->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
    invitation_->setAlignment(Qt::AlignCenter);
    verdict_->setObjectName("compare verdict");
    detail_->setObjectName("compare detail");
    export_->setObjectName("export comparison");
    export_->setToolTip(tr("Save every row as CSV, or as one HTML file"));
    auto* grid = new QGridLayout(heading_);
    grid->setContentsMargins({});
    grid->setVerticalSpacing(2);
    grid->addWidget(verdict_, 0, 0);
    grid->addWidget(detail_, 1, 0);
    grid->addWidget(export_, 0, 1, 2, 1, Qt::AlignVCenter);
    grid->setColumnStretch(0, 1);

    auto* content = new QWidget;
    auto* column = new QVBoxLayout(content);
    column->setContentsMargins(16, 12, 16, 0);
    column->setSpacing(8);
    column->addWidget(form_);
    column->addWidget(heading_);
    column->addWidget(summary_);
    column->addWidget(new ActivityBar(comparer_, Qt::Horizontal));
    column->addWidget(invitation_, 1);
    column->addWidget(panel_, 1);
    QWidget* scroller = scrolling(content);
    scroller->setFocusPolicy(Qt::NoFocus);
    return scroller;
}

void ComparePage::outdate(const std::filesystem::path& opened) {
    if (std::ranges::count(sides_, opened, &Place::opened) == 0) return;
    reloaded_ = opened;
    refresh();
}

void ComparePage::refresh() {
    Lines lines = remarks_;
    std::string command;
    invitation_->setText(tr("Press Compare to read both. Nothing is written."));
    try {
        command = api::command_line(form_->request()) + form_->device().argument();
    } catch (const Error& error) {
        error.kind() == ErrorKind::not_found ? invitation_->setText(error.what())
                                             : lines.push_back({shown(error.what()), Tone::bad});
    }
    if (!compared_.empty() && command != compared_) lines.push_back(stale_results_line(compared_));
    if (!compared_.empty() && !reloaded_.empty()) lines.push_back(outdated_results_line(reloaded_));
    if (!compared_.empty() && reloaded_.empty() && has_changed_) {
        lines.push_back({tr("The files of a side have changed since they were compared."), Tone::warning});
    }
    if (has_changed_ || !reloaded_.empty()) set_tone(*verdict_, Tone::muted);
    lines.insert(lines.end(), export_news_.begin(), export_news_.end());
    summary_->setLines(lines);
    command_->setCommand(command);
    compare_->setEnabled(!command.empty());
    invitation_->setVisible(compared_.empty());
    for (QWidget* part : std::initializer_list<QWidget*>{heading_, panel_}) part->setVisible(!compared_.empty());
}

void ComparePage::compare() {
    api::DiffRequest request = form_->request();
    form_->settle();
    arranger_.abandon();
    inbox_ = make_off_thread<Inbox>();
    request.options.on_result = [inbox = inbox_](const Comparison& result) { inbox->put(result); };
    compared_ = api::command_line(request) + form_->device().argument();
    sides_ = form_->sides();
    for (const Place& side : sides_) workspace_.noteCompared(side, std::nullopt);
    has_changed_ = false;
    export_news_.clear();
    export_->setEnabled(false);
    reloaded_.clear();
    remarks_.clear();
    panel_->clear(side_title(tr("Left"), sides_[0], sides_[1]), side_title(tr("Right"), sides_[1], sides_[0]));
    present({.heading = {.verdict = tr("Comparing…").toStdString()}});
    refresh();
    ticker_.start(arrival_tick);
    // The job renews them before it reads, and has ended when they are next looked at.
    const auto stamps = std::make_shared<std::array<FileStamp, 2>>(
        std::array{workspace_.filesOf(sides_[0]), workspace_.filesOf(sides_[1])});
    comparer_.start(
        [request, device = form_->device(), inbox = inbox_, stamps](Progress& progress) {
            progress.begin("Opening");
            for (FileStamp& stamp : *stamps) stamp = stamp.renewed();
            api::DiffRequest placed = request;
            placed.engine = device.engine();
            const auto sides = share_off_thread(api::prepare_diff(placed));
            inbox->set_sides(request, sides);
            DiffReport report = api::run_diff(placed, *sides, progress);
            Shown all = inbox->arranged(std::exchange(report.diff, {}), &report);
            return std::pair(std::move(report), std::move(all));
        },
        [this, stamps](const auto& ended) {
            for (const std::size_t side : {0U, 1U}) workspace_.noteCompared(sides_[side], (*stamps)[side]);
            finish(ended.first, ended.second);
        },
        [this](const Error& error) { fail(error); });
}

void ComparePage::showArrivals() {
    if (!inbox_->has_news() || arranger_.isRunning()) return;
    arranger_.start([inbox = inbox_](Progress&) { return inbox->so_far(); },
                    [this](const Shown& so_far) { present(so_far); },
                    [this](const Error& error) { summary_->setLines({{shown(error.what()), Tone::bad}}); });
}

void ComparePage::present(const Shown& news) {
    shown_ = news;
    verdict_->setText(shown(news.heading.verdict));
    set_tone(*verdict_, news.heading.is_same ? Tone::good : Tone::plain);
    detail_->setText(shown(news.heading.detail));
    detail_->setVisible(!news.heading.detail.empty());
    panel_->showResults(news.results);
}

void ComparePage::exportResults() {
    QFileDialog dialog(this, tr("Export the comparison"), "comparison", tr("Web page (*.html);;Table (*.csv)"));
    dialog.setAcceptMode(QFileDialog::AcceptSave);
    dialog.setDefaultSuffix("html");
    connect(&dialog, &QFileDialog::filterSelected, this,
            [&dialog](const QString& kind) { dialog.setDefaultSuffix(kind.contains("csv") ? "csv" : "html"); });
    if (dialog.exec() != QDialog::Accepted) return;
    const QString file = dialog.selectedFiles().front();
    const auto tell = [this](const QString& text, Tone tone) {
        export_news_ = {{text, tone}};
        refresh();
    };
    exporter_.start(
        [triage = shown_.results.triage, heading = shown_.heading, file](Progress&) {
            api::export_diff(*triage, heading, to_path(file));
            return QString(file);
        },
        [tell](const QString& saved) { tell(tr("Saved %1").arg(saved), Tone::good); },
        [tell](const Error& error) { tell(shown(error.what()), Tone::bad); });
}

void ComparePage::finish(const DiffReport& report, const Shown& all) {
    ticker_.stop();
    arranger_.abandon();
    inbox_ = nullptr;
    present(all);
    export_->setEnabled(true);
    outcome_->setText(
        tr("Compared %1 with %2").arg(shown(format_bytes(report.left_bytes)), shown(format_bytes(report.right_bytes))));
    remarks_ = remarks_on(report, *all.results.sides);
    refresh();
}

void ComparePage::fail(const Error& error) {
    ticker_.stop();
    outcome_->setText(tr("Not finished"));
    if (error.kind() == ErrorKind::cancelled) {
        if (!shown_.results.sides) verdict_->setText(tr("Not finished"));
        showArrivals();
        remarks_ = {{tr("Cancelled, so not everything was compared."), Tone::warning}};
    } else {
        compared_.clear();
        remarks_ = refusal_lines(error);
    }
    refresh();
}

}  // namespace shardwright::gui
