#include "app/gui/common/document.h"

#include <QHash>
#include <QObject>
#include <algorithm>

#include "app/gui/common/disposal.h"
#include "converters/api/inspection.h"
#include "converters/api/steps.h"
#include "converters/formats/hub_cache.h"
#include "converters/formats/megatron/buckets.h"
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

/// NeMo's own names are too long for a list: "llama--val_loss=2.31-step=99-consumed_samples=800.0-last".
QString label_of(const ListedStep& listed, const ListedStep& newest) {
    if (!listed.step.number) return short_name_of(listed.path);
    QString label = QObject::tr("step %1").arg(*listed.step.number);
    if (listed.path.filename().string().find("-last") != std::string::npos) label += "-last";
    const std::filesystem::path launch = listed.path.parent_path();
    if (launch == newest.path.parent_path()) return label;
    return label + ", " + short_name_of(launch.filename() == "checkpoints" ? launch.parent_path() : launch);
}

std::vector<NotedPlace> noted_steps(const std::vector<ListedStep>& steps, const std::filesystem::path& run) {
    std::vector<NotedPlace> places;
    places.reserve(steps.size());
    QHash<QString, int> uses;
    for (const ListedStep& listed : steps) {
        NotedPlace& step = places.emplace_back(noted(listed, place_of(listed, steps, run)));
        ++uses[step.label = label_of(listed, steps.back())];
    }
    for (NotedPlace& step : places) {
        if (uses[step.label] > 1) step.label = step.place.name();
    }
    return places;
}

/// A step's folder is the trainer's alone. Any other may also hold logs, whose changes say nothing.
FileStamp files_of(const Document& document, const std::filesystem::path& step) {
    if (!step.empty()) return FileStamp({step});
    const Checkpoint& checkpoint = document.checkpoint();
    std::vector<std::filesystem::path> paths;
    if (!checkpoint.is_folder) paths.emplace_back(checkpoint.label);
    for (const auto* files : {&checkpoint.files, &checkpoint.side_files}) {
        for (const SharedSource& file : *files) paths.emplace_back(file->label().c_str());
    }
    for (const Damage& damage : checkpoint.damage) paths.insert(paths.end(), damage.files.begin(), damage.files.end());
    std::ranges::sort(paths);
    paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
    // The members of an archive are no files.
    std::error_code failure;
    if (std::filesystem::is_regular_file(document.place.path, failure)) paths.push_back(document.place.path);
    return FileStamp(std::move(paths));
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

/// Gives `document` the entries at `place`, as `ls` lists them. It stays as it was if that fails.
void list_entries(Document& document, const Place& place, Progress& progress) {
    progress.begin("Opening");
    const api::InputRequest input = place.input();
    runs::OpenedStep step = api::step_named(input);
    std::optional<Checkpoint> without_optimizer;
    if (std::ranges::count(step.others, StepPart::Kind::optimizer, &runs::Part::kind) > 0 ||
        megatron::has_buckets(step.checkpoint)) {
        without_optimizer = step.checkpoint;
    }
    Model model = api::model_of(api::entries_of(std::move(step), input), input);
    document.listing = list(std::move(model.checkpoint));
    document.description = model.with({});
    document.without_optimizer = std::move(without_optimizer);
}

/// Makes `document`, which was opened by the path of a run, that run's step `opened`.
void list_steps(Document& document, const std::vector<ListedStep>& steps, const ListedStep& opened) {
    const std::filesystem::path run = document.place.path;
    document.place = place_of(opened, steps, run);
    document.steps = noted_steps(steps, run);
    for (const ListedStep* listed = steps.data(); listed != &opened; ++listed) {
        if (is_finished(*listed)) document.previous_step = document.steps[listed - steps.data()].place;
    }
    // The sidebar tells of that.
    const auto is_told = [](const Diagnostic& notice) { return notice.code == "step-unfinished"; };
    std::erase_if(document.listing.checkpoint.notices, is_told);
    if (document.without_optimizer) std::erase_if(document.without_optimizer->notices, is_told);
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
        const auto open = [&] {
            list_entries(document, place, progress);
            return true;
        };
        if (!attempt(open)) continue;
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
        list_entries(document, document.place, progress);
    } catch (const Error& error) {
        if (may_be_run && open_another_step(document, error, progress)) return;
        throw;
    }
    document.home = document.place.run.empty() ? plain_path(document.checkpoint().label) : document.place.run;
    if (may_be_run) add_steps(document, progress);
}

}  // namespace

QString short_name_of(const std::filesystem::path& path) {
    const std::string on_hub = hub_name_of(path.string());
    return shown(on_hub.empty() ? path.filename().string() : on_hub);
}

QString Place::name() const {
    return step ? QObject::tr("step %1").arg(*step) : short_name_of(path);
}

QString Place::title() const {
    return run.empty() ? name() : short_name_of(run) + " / " + name();
}

bool is_open(std::span<const Place> places, const std::filesystem::path& opened) {
    return std::ranges::find(places, opened, &Place::opened) != places.end();
}

Place plain_place(const Place& place) {
    return {plain_path(runs::local_path(place.path)), place.step, place.run};
}

SharedDocument open_document(const Place& place, Progress& progress, std::filesystem::path step) {
    Document document;
    document.place = plain_place(place);
    read_index(document, progress);
    const auto own = std::ranges::find(document.steps, document.place, &NotedPlace::place);
    if (own != document.steps.end()) step = own->path;
    document.stamp = files_of(document, step).renewed();
    document.names = views::outline_by_name(document.listing);
    document.most_cut_tensor = most_cut_tensor(document.checkpoint());
    document.totals = totals_of(document.checkpoint());
    document.summary = summary_of(document.checkpoint());
    document.looks_like_adapter = looks_like_adapter(document.source());
    if (document.looks_like_adapter) document.origin = api::origin_of(document.checkpoint().label);
    document.resumable = api::ResumableForm::of(document.source());
    document.proposal = propose_target(document.home);
    document.proposal.stem += step_mark(document.place);
    progress.throw_if_cancelled();
    return share_off_thread(std::move(document));
}

std::vector<NotedPlace> steps_in(const std::filesystem::path& run, Progress& progress) {
    return noted_steps(api::run_steps({run}, progress).steps, run);
}

}  // namespace shardwright::gui
