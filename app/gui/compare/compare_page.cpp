#include "app/gui/compare/compare_page.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "app/gui/common/activity_bar.h"
#include "app/gui/common/disposal.h"
#include "app/gui/common/fields.h"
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
    Lines lines;
    add_lines(lines, report.warnings, Tone::bad);
    add_notices(lines, report.notices);
    Lines all;
    add_lines(all, sides.matching, Tone::plain);
    std::ranges::move(abridged(std::move(lines), most_remarks), std::back_inserter(all));
    return all;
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
    void set_sides(std::shared_ptr<const DiffSides> sides) { sides_ = std::move(sides); }

    /// Only once there has been news.
    [[nodiscard]] DiffPanel::Results so_far() {
        Diff diff;
        {
            const std::scoped_lock lock(mutex_);
            has_news_ = false;
            for (const auto& [name, result] : results_) {
                const bool is_undecided = !result.unreadable.empty() && result.differing == 0;
                (is_undecided ? diff.undecided : result.is_equal ? diff.equal : diff.mismatches).push_back(result);
            }
        }
        std::ranges::stable_sort(diff.mismatches, is_worse);
        return {sides_, share_off_thread(views::DiffRows(std::move(diff)))};
    }

private:
    std::shared_ptr<const DiffSides> sides_;
    std::mutex mutex_;
    std::map<std::string, Comparison> results_;
    std::atomic<bool> has_news_ = false;
};

ComparePage::ComparePage(JobsPanel& jobs, QWidget* parent) : QWidget(parent) {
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
    outcome_->setObjectName("outcome");
    outcome_->setMinimumWidth(1);
    invitation_->setAlignment(Qt::AlignCenter);
    panel_ = new DiffPanel(outcome_);
    auto* column = new QVBoxLayout;
    column->setContentsMargins(16, 12, 16, 0);
    column->setSpacing(8);
    column->addWidget(form_);
    column->addWidget(summary_);
    column->addWidget(new ActivityBar(comparer_, Qt::Horizontal));
    column->addWidget(invitation_, 1);
    column->addWidget(panel_, 1);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addLayout(column, 1);
    layout->addWidget(command_);

    connect(form_, &CompareForm::changed, this, &ComparePage::refresh);
    connect(compare_, &QPushButton::clicked, this, &ComparePage::compare);
    connect(&ticker_, &QTimer::timeout, this, &ComparePage::showArrivals);
    connect(&comparer_, &JobRunner::runningChanged, this, [this] { outcome_->setVisible(!comparer_.isRunning()); });
    refresh();
}

void ComparePage::outdate(const std::filesystem::path& opened) {
    if (std::ranges::count(subjects_, opened) == 0) return;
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
    summary_->setLines(lines);
    command_->setCommand(command);
    compare_->setEnabled(!command.empty());
    invitation_->setVisible(compared_.empty());
    panel_->setVisible(!compared_.empty());
}

void ComparePage::compare() {
    api::DiffRequest request = form_->request();
    form_->settle();
    arranger_.abandon();
    inbox_ = make_off_thread<Inbox>();
    request.options.on_result = [inbox = inbox_](const Comparison& result) { inbox->put(result); };
    compared_ = api::command_line(request) + form_->device().argument();
    subjects_ = form_->subjects();
    reloaded_.clear();
    remarks_.clear();
    panel_->clear();
    refresh();
    ticker_.start(arrival_tick);
    comparer_.start(
        [request, device = form_->device(), inbox = inbox_](Progress& progress) {
            progress.begin("Opening");
            api::DiffRequest placed = request;
            placed.engine = device.engine();
            const auto sides = share_off_thread(api::prepare_diff(placed));
            inbox->set_sides(sides);
            DiffReport report = api::run_diff(placed, *sides, progress);
            const DiffPanel::Results results{sides, share_off_thread(views::DiffRows(std::exchange(report.diff, {})))};
            return std::pair(std::move(report), results);
        },
        [this](const auto& ended) { finish(ended.first, ended.second); }, [this](const Error& error) { fail(error); });
}

void ComparePage::showArrivals() {
    if (!inbox_->has_news() || arranger_.isRunning()) return;
    arranger_.start([inbox = inbox_](Progress&) { return inbox->so_far(); },
                    [this](const DiffPanel::Results& results) { panel_->showResults(results); },
                    [this](const Error& error) { summary_->setLines({{shown(error.what()), Tone::bad}}); });
}

void ComparePage::finish(const DiffReport& report, const DiffPanel::Results& results) {
    ticker_.stop();
    arranger_.abandon();
    inbox_ = nullptr;
    panel_->showResults(results);
    outcome_->setText(
        tr("Compared %1 with %2").arg(shown(format_bytes(report.left_bytes)), shown(format_bytes(report.right_bytes))));
    remarks_ = remarks_on(report, *results.sides);
    refresh();
}

void ComparePage::fail(const Error& error) {
    ticker_.stop();
    outcome_->setText(tr("Not finished"));
    if (error.kind() == ErrorKind::cancelled) {
        showArrivals();
        remarks_ = {{tr("Cancelled, so not everything was compared."), Tone::warning}};
    } else {
        compared_.clear();
        remarks_ = refusal_lines(error);
    }
    refresh();
}

}  // namespace shardwright::gui
