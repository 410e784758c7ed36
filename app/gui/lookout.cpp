#include "app/gui/lookout.h"

#include <algorithm>

#include "converters/api/resume.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using Clock = std::chrono::steady_clock;
using PlacedVerdicts = std::vector<std::pair<Place, Verdict>>;

constexpr std::chrono::milliseconds least_rest(2000);
constexpr int rest_per_look = 50;
/// For the stamps of checkpoints that are not on show. Those that are left come first the next time.
constexpr std::chrono::milliseconds stamping_time(20);

PlacedVerdicts resumption_verdicts(const std::filesystem::path& run,
                                   const std::vector<std::pair<NotedPlace, FileStamp>>& steps, Progress& progress) {
    std::vector<FileStamp> stamps;
    stamps.reserve(steps.size());
    for (const auto& [step, files] : steps) {
        progress.throw_if_cancelled();
        stamps.push_back(files.renewed());
    }
    const runs::Resumption resumption =
        api::run_resume({{.run = run, .time_limit = api::usual_reading_time}}, progress);
    PlacedVerdicts verdicts;
    for (std::size_t i = 0; i < steps.size(); ++i) {
        const NotedPlace& step = steps[i].first;
        Verdict verdict{Verdict::Source::resume, step.note, step.tone, {}, stamps[i]};
        const auto passed = std::ranges::find(resumption.passed_over, step.path, &runs::PassedOver::path);
        if (step.path == resumption.path) {
            verdict.word = Lookout::tr("resumes here");
            verdict.tone = views::Tone::good;
            verdict.remark = Lookout::tr("A trainer goes on from it: %1").arg(views::shown(resumption.reason));
            if (resumption.coverage) verdict.remark += '\n' + views::shown(resumption.coverage->describe());
        } else if (passed != resumption.passed_over.end()) {
            if (passed->is_damaged) {
                verdict.word = Lookout::tr("damaged");
                verdict.tone = views::Tone::bad;
            }
            verdict.remark = Lookout::tr("Passed over: %1").arg(views::shown(passed->reason));
        } else {
            continue;
        }
        verdicts.emplace_back(step.place, std::move(verdict));
    }
    return verdicts;
}

}  // namespace

struct Lookout::Sight {
    std::map<std::filesystem::path, std::vector<NotedPlace>> runs;
    std::vector<std::pair<Place, FileStamp>> stamps;
    Clock::duration time = {};

    /// Fills in what `wanted` names.
    static Sight of(Sight wanted, bool is_whole, Progress& progress) {
        const Clock::time_point start = Clock::now();
        std::size_t taken = 0;
        for (; taken < wanted.stamps.size() && (is_whole || taken < 2 || Clock::now() - start < stamping_time);
             ++taken) {
            progress.throw_if_cancelled();
            wanted.stamps[taken].second = wanted.stamps[taken].second.renewed();
        }
        wanted.stamps.resize(taken);
        for (auto& [run, steps] : wanted.runs) {
            try {
                steps = steps_in(run, progress);
            } catch (const Error& error) {
                // A run that cannot be listed just now keeps its steps.
                if (error.kind() == ErrorKind::cancelled) throw;
            }
        }
        wanted.time = Clock::now() - start;
        return wanted;
    }
};

Lookout::Lookout(Workspace& workspace) : workspace_(workspace) {
    rest_.setSingleShot(true);
    connect(&rest_, &QTimer::timeout, this, [this] { look(false); });
    rest_.start(least_rest);
    // A look that began before may be older than what has been opened or found since.
    const auto begin_again = [this] {
        if (looker_.isRunning()) look(is_asked_);
    };
    connect(&workspace_, &Workspace::verdictChanged, this, begin_again);
    connect(&workspace_, &Workspace::placesChanged, this, begin_again);
    connect(&workspace_, &Workspace::placesChanged, this, [this] {
        for (auto& [run, finder] : finders_) {
            if (finder.isRunning() && workspace_.stepsOf(run).empty()) finder.abandon();
        }
    });
}

void Lookout::lookNow() {
    look(true);
}

bool Lookout::isBusy() const {
    return (is_asked_ && looker_.isRunning()) ||
           std::ranges::any_of(finders_, [](const auto& entry) { return entry.second.isRunning(); });
}

void Lookout::look(bool is_asked) {
    is_asked_ = is_asked;
    rest_.stop();
    Sight wanted;
    const std::vector<Workspace::Row>& rows = workspace_.rows();
    const SharedDocument& current = workspace_.current();
    if (current) wanted.stamps.emplace_back(current->place, current->stamp);
    for (std::size_t i = 0; i < rows.size(); ++i) {
        const Workspace::Row& row = rows[(turn_ + i) % rows.size()];
        if (!row.place.run.empty()) wanted.runs.try_emplace(row.place.run);
        if (row.document ? row.document != current : !row.verdicts.empty()) {
            wanted.stamps.emplace_back(row.place, row.document ? row.document->stamp : FileStamp({row.path}));
        }
    }
    looker_.start(
        [wanted = std::move(wanted), is_asked](Progress& progress) { return Sight::of(wanted, is_asked, progress); },
        [this](const Sight& sight) { take(sight); }, [this](const Error&) { rest_.start(least_rest); });
}

void Lookout::take(const Sight& sight) {
    rest_.start(std::max(least_rest, std::chrono::ceil<std::chrono::milliseconds>(rest_per_look * sight.time)));
    for (const auto& [place, stamp] : sight.stamps) {
        workspace_.expire(place, stamp);
        if (const Workspace::Row* row = workspace_.rowOf(place)) turn_ = row - workspace_.rows().data() + 1;
    }
    const auto last_finished = [](const std::vector<NotedPlace>& steps) {
        const auto last = std::ranges::find(steps.rbegin(), steps.rend(), views::Tone::muted, &NotedPlace::tone);
        return last == steps.rend() ? std::filesystem::path() : last->path;
    };
    for (const auto& [run, steps] : sight.runs) {
        if (steps.empty()) continue;
        const std::filesystem::path before = last_finished(workspace_.stepsOf(run));
        workspace_.setSteps(run, steps);
        if (!before.empty() && last_finished(steps) != before) findResumption(run);
    }
}

void Lookout::forgetResumption(const std::filesystem::path& run) {
    for (const NotedPlace& step : workspace_.stepsOf(run)) workspace_.dropVerdict(step.place, Verdict::Source::resume);
}

void Lookout::findResumption(const std::filesystem::path& run) {
    forgetResumption(run);
    std::vector<std::pair<NotedPlace, FileStamp>> steps;
    for (const NotedPlace& step : workspace_.stepsOf(run)) steps.emplace_back(step, FileStamp({step.path}));
    finders_.try_emplace(run, this).first->second.start(
        [run, steps = std::move(steps)](Progress& progress) { return resumption_verdicts(run, steps, progress); },
        [this, run](const PlacedVerdicts& verdicts) {
            for (const auto& [place, verdict] : verdicts) workspace_.setVerdict(place, verdict);
            emit resumptionFound(run, {});
        },
        [this, run](const Error& error) { emit resumptionFound(run, views::shown(error.what())); });
}

}  // namespace shardwright::gui
