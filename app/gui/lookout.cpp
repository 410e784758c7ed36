#include "app/gui/lookout.h"

#include <algorithm>

#include "app/gui/common/device_box.h"
#include "converters/api/resume.h"
#include "converters/api/scan.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using Clock = std::chrono::steady_clock;
using PlacedVerdicts = std::vector<std::pair<Place, Verdict>>;

constexpr std::chrono::milliseconds least_rest(2000);
constexpr std::chrono::milliseconds longest_rest(120'000);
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
    const runs::Resumption resumption = api::run_resume(
        {{.run = run, .time_limit = api::usual_reading_time}, false, NamedDevice{"cpu"}.engine()}, progress);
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
    struct Seen {
        Place place;
        FileStamp stamp;
        std::filesystem::path path;  ///< Under which its verdicts are kept.
        bool has_verdicts = false;   ///< If not, its files matter only once one is found.
        std::optional<api::Verdict> kept = std::nullopt;

        void renew() {
            if (!has_verdicts && !api::known_verdict(path)) return;
            has_verdicts = true;
            stamp = stamp.renewed();
            kept = api::known_verdict(path);
        }
    };

    std::map<std::filesystem::path, std::vector<NotedPlace>> runs;
    std::vector<Seen> checkpoints;
    Clock::duration time = {};

    void want(const Workspace::Row& row, const FileStamp& files) {
        const std::filesystem::path path =
            row.document ? std::filesystem::path(row.document->checkpoint().label) : row.path;
        checkpoints.push_back({row.place, files, path, row.document || row.compared_as || !row.verdicts.empty()});
        if (!row.place.run.empty()) runs.try_emplace(row.place.run);
    }

    /// Fills in what `wanted` names.
    static Sight of(Sight wanted, bool is_whole, Progress& progress) {
        const Clock::time_point start = Clock::now();
        auto seen = wanted.checkpoints.begin();
        for (int taken = 0; seen != wanted.checkpoints.end(); ++seen, ++taken) {
            if (!is_whole && taken >= 2 && Clock::now() - start > stamping_time) break;
            progress.throw_if_cancelled();
            seen->renew();
        }
        wanted.checkpoints.erase(seen, wanted.checkpoints.end());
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
    connect(&rest_, &QTimer::timeout, this, &Lookout::look);
    rest_.start(least_rest);
    // A look that began before is older than what has been opened or found since.
    connect(&workspace_, &Workspace::verdictChanged, this, [this](const Place& place) {
        if (looker_.isRunning()) overtaken_.push_back(place);
    });
    connect(&workspace_, &Workspace::placesChanged, this, [this] {
        if (looker_.isRunning()) {
            looker_.abandon();
            rest_.start(is_asked_ ? std::chrono::milliseconds(0) : least_rest);
        }
        for (auto& [run, finder] : finders_) {
            if (finder.isRunning() && workspace_.stepsOf(run).empty()) finder.abandon();
        }
    });
}

void Lookout::lookNow() {
    is_asked_ = true;
    look();
}

bool Lookout::isBusy() const {
    return is_asked_ || std::ranges::any_of(finders_, [](const auto& entry) { return entry.second.isRunning(); });
}

void Lookout::look() {
    rest_.stop();
    overtaken_.clear();
    Sight wanted;
    const std::vector<Workspace::Row>& rows = workspace_.rows();
    const SharedDocument& current = workspace_.current();
    if (current) wanted.want(*workspace_.rowOf(current->place), current->stamp);
    for (std::size_t i = 0; i < rows.size(); ++i) {
        const Workspace::Row& row = rows[(turn_ + i) % rows.size()];
        if (!row.document || row.document != current) {
            wanted.want(row, row.document ? row.document->stamp : FileStamp({row.path}));
        }
    }
    looker_.start([wanted = std::move(wanted),
                   is_whole = is_asked_](Progress& progress) { return Sight::of(wanted, is_whole, progress); },
                  [this](const Sight& sight) { take(sight); }, [this](const Error&) { take({}); });
}

void Lookout::take(const Sight& sight) {
    is_asked_ = false;
    rest_.start(
        std::clamp(std::chrono::ceil<std::chrono::milliseconds>(rest_per_look * sight.time), least_rest, longest_rest));
    for (const Sight::Seen& seen : sight.checkpoints) {
        const Workspace::Row* row = workspace_.rowOf(seen.place);
        if (row == nullptr) continue;
        turn_ = static_cast<std::size_t>(row - workspace_.rows().data()) + 1;
        if (!seen.has_verdicts || std::ranges::count(overtaken_, seen.place) > 0) continue;
        workspace_.expire(seen.place, seen.stamp);
        if (!seen.kept) continue;
        Verdict kept = Verdict::of(*seen.kept, seen.stamp);
        // The window's own has the findings too.
        const Verdict* own = workspace_.verdictOn(seen.place, kept.source);
        if (own == nullptr || (own->time < kept.time && own->tone != kept.tone)) {
            workspace_.setVerdict(seen.place, std::move(kept));
        }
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
