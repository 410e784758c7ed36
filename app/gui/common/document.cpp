#include "app/gui/common/document.h"

#include <QObject>
#include <algorithm>

#include "app/gui/common/disposal.h"
#include "converters/api/list.h"
#include "converters/api/resume.h"
#include "converters/api/steps.h"
#include "converters/formats/hub_cache.h"
#include "converters/trainers/paths.h"
#include "core/base/units.h"
#include "core/storage/local/staged_target.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using api::ListedStep;
using views::shown;
using views::Tone;

/// If so many steps in a row do not open, the fault is not theirs.
constexpr int most_steps_tried = 4;

/// Absolute, and without a trailing slash. Links stay, since a file in the Hugging Face cache is one.
std::filesystem::path plain_path(const std::filesystem::path& path) {
    std::filesystem::path plain;
    for (const std::filesystem::path& part : std::filesystem::absolute(path)) {
        if (part == "..") {
            plain = std::filesystem::weakly_canonical(plain).parent_path();
        } else if (part != "." && !part.empty()) {
            plain /= part;
        }
    }
    return plain;
}

/// By its number if that leads to it, and otherwise by its own path.
Place place_of(const ListedStep& own, const std::vector<ListedStep>& steps, const std::filesystem::path& run) {
    const runs::Step& step = own.step;
    const auto namesakes =
        std::ranges::count(steps, step.number, [](const ListedStep& listed) { return listed.step.number; });
    const bool is_of_last_launch = own.path.parent_path() == steps.back().path.parent_path();
    return step.number && namesakes == 1 && is_of_last_launch ? Place{run, step.number, run}
                                                              : Place{plain_path(own.path), std::nullopt, run};
}

bool is_finished(const ListedStep& listed) {
    return listed.condition.state == runs::State::finished;
}

NotedPlace noted(const ListedStep& listed, Place place) {
    return {std::move(place), shown(name_of(listed.condition.state)), is_finished(listed) ? Tone::muted : Tone::warning,
            shown(is_finished(listed) ? format_bytes(listed.bytes) : listed.condition.cause), listed.path};
}

std::string most_cut_tensor(const Checkpoint& checkpoint) {
    const auto most = std::ranges::max_element(checkpoint.tensors, {},
                                               [](const Tensor& tensor) { return tensor.source->shards().size(); });
    return most == checkpoint.tensors.end() ? "" : most->name;
}

bool looks_like_adapter(const Checkpoint& checkpoint) {
    const auto factors = std::ranges::count_if(checkpoint.tensors, [](const Tensor& tensor) {
        return tensor.name.find("lora_") != std::string::npos || tensor.name.find(".adapter.") != std::string::npos;
    });
    return factors > 0 && 2 * factors >= std::ssize(checkpoint.tensors);
}

/// "-step8000", or nothing unless it is a step of a run.
std::string step_mark(const Place& place) {
    if (place.step) return fmt::format("-step{}", *place.step);
    return place.run.empty() ? "" : "-" + place.path.filename().string();
}

/// Makes `document`, which was opened by the path of a run, that run's step `opened`.
void list_steps(Document& document, const std::vector<ListedStep>& steps, const ListedStep& opened) {
    const std::filesystem::path run = document.place.path;
    document.place = place_of(opened, steps, run);
    for (const ListedStep& listed : steps) {
        document.steps.push_back(noted(listed, place_of(listed, steps, run)));
        if (is_finished(listed) && &listed < &opened) document.previous_step = document.steps.back().place;
        // The sidebar tells of that.
        std::erase_if(document.listing.checkpoint.notices,
                      [](const Diagnostic& notice) { return notice.code == "step-unfinished"; });
    }
}

/// Does nothing unless the document was opened by the path of a run.
void add_steps(Document& document, Progress& progress) {
    const std::filesystem::path run = document.place.path;
    if (!document.home.native().starts_with(run.native() + '/')) return;
    // A run is its step's home, so that a target is proposed beside the run, not among its steps.
    document.home = run;
    const std::vector<ListedStep> steps = api::run_steps({run}, progress).steps;
    const auto latest = std::ranges::find_if(steps, &ListedStep::is_latest);
    // A step may have finished since the index was read.
    if (latest != steps.end() && overlaps(latest->path, document.checkpoint().label)) {
        list_steps(document, steps, *latest);
    }
}

/// What `work` returns, or nothing if it fails for another reason than being cancelled.
template <typename Work>
auto attempt(const Work& work) -> std::optional<decltype(work())> {
    try {
        return work();
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::cancelled) throw;
        return std::nullopt;
    }
}

/// False unless the document's path, which gave `failure`, is a run with a step that does open.
bool open_another_step(Document& document, const Error& failure, Progress& progress) {
    const std::filesystem::path run = document.place.path;
    const auto found = attempt([&] { return api::run_steps({run}, progress).steps; });
    if (!found) return false;
    int tried = 0;
    for (auto listed = found->rbegin(); listed != found->rend(); ++listed) {
        if (!is_finished(*listed) || ++tried > most_steps_tried) continue;
        const Place place = place_of(*listed, *found, run);
        auto listing = attempt([&] { return api::run_list({place.input()}, progress).listing; });
        if (!listing) continue;
        document.listing = std::move(*listing);
        document.listing.checkpoint.notices.push_back(warning("latest-step-unopened",
                                                              "This is {}, since the latest step does not open: {}",
                                                              listed->step.name, failure.what()));
        document.home = run;
        list_steps(document, *found, *listed);
        return true;
    }
    return false;
}

void read_index(Document& document, Progress& progress) {
    const bool may_be_run = document.place.run.empty() && !document.place.step;
    try {
        document.listing = api::run_list({document.place.input()}, progress).listing;
    } catch (const Error& error) {
        if (may_be_run && open_another_step(document, error, progress)) return;
        throw;
    }
    document.home = document.place.run.empty() ? plain_path(document.checkpoint().label) : document.place.run;
    if (may_be_run) add_steps(document, progress);
}

}  // namespace

QString Place::name() const {
    if (step) return QObject::tr("step %1").arg(*step);
    const std::string on_hub = hub_name_of(path.string());
    return shown(on_hub.empty() ? path.filename().string() : on_hub);
}

QString Place::title() const {
    return run.empty() ? name() : shown(run.filename().string()) + " / " + name();
}

bool is_open(std::span<const Place> places, const std::filesystem::path& opened) {
    return std::ranges::find(places, opened, &Place::opened) != places.end();
}

Place plain_place(const Place& place) {
    return {plain_path(runs::local_path(place.path)), place.step, place.run};
}

SharedDocument open_document(const Place& place, Progress& progress) {
    Document document;
    document.place = plain_place(place);
    read_index(document, progress);
    document.names = views::outline_by_name(document.listing);
    document.most_cut_tensor = most_cut_tensor(document.checkpoint());
    document.totals = totals_of(document.checkpoint());
    document.summary = summary_of(document.checkpoint());
    document.looks_like_adapter = looks_like_adapter(document.checkpoint());
    if (document.looks_like_adapter) document.origin = api::origin_of(document.checkpoint().label);
    document.proposal = propose_target(document.home);
    document.proposal.stem += step_mark(document.place);
    progress.throw_if_cancelled();
    return share_off_thread(std::move(document));
}

std::vector<NotedPlace> resumption_notes(const Document& run, Progress& progress) {
    const runs::Resumption resumption =
        api::run_resume({{.run = run.place.run, .time_limit = api::usual_reading_time}}, progress);
    std::vector<NotedPlace> notes;
    for (NotedPlace step : run.steps) {
        const auto passed = std::ranges::find(resumption.passed_over, step.path, &runs::PassedOver::path);
        if (step.path == resumption.path) {
            step.note = QObject::tr("resumes here");
            step.tone = Tone::good;
            step.remark += '\n' + QObject::tr("A trainer goes on from it: %1").arg(shown(resumption.reason));
            if (resumption.coverage) step.remark += '\n' + shown(resumption.coverage->describe());
        } else if (passed != resumption.passed_over.end()) {
            if (passed->is_damaged) {
                step.note = QObject::tr("damaged");
                step.tone = Tone::bad;
            }
            step.remark = QObject::tr("Passed over: %1").arg(shown(passed->reason));
        } else {
            continue;
        }
        notes.push_back(std::move(step));
    }
    return notes;
}

}  // namespace shardwright::gui
