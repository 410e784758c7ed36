#include "app/gui/document.h"

#include <QDir>
#include <QFile>
#include <algorithm>

#include "app/operations/list.h"
#include "app/operations/steps.h"
#include "converters/runs/paths.h"
#include "core/storage/staged_target.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using operations::ListedStep;
using views::shown;
using views::Tone;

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
Place place_of(const runs::Step& step, const std::vector<ListedStep>& steps, const std::filesystem::path& run) {
    const auto namesakes =
        std::ranges::count(steps, step.number, [](const ListedStep& listed) { return listed.step.number; });
    const bool is_of_last_launch = step.path.parent_path() == steps.back().step.path.parent_path();
    return step.number && namesakes == 1 && is_of_last_launch ? Place{run, step.number, run}
                                                              : Place{plain_path(step.path), std::nullopt, run};
}

NotedPlace noted(const ListedStep& listed, Place place) {
    const QString size = shown(format_bytes(listed.bytes));
    if (listed.is_latest) return {std::move(place), QObject::tr("latest"), Tone::good, size};
    if (listed.condition.state == runs::State::finished) return {std::move(place), size};
    return {std::move(place), shown(name_of(listed.condition.state)), Tone::warning, shown(listed.condition.cause)};
}

bool looks_like_adapter(const Checkpoint& checkpoint) {
    const auto factors = std::ranges::count_if(checkpoint.tensors, [](const Tensor& tensor) {
        return tensor.name.find("lora_") != std::string::npos || tensor.name.find(".adapter.") != std::string::npos;
    });
    return factors > 0 && 2 * factors >= std::ssize(checkpoint.tensors);
}

/// Does nothing unless the document was opened by the path of a run.
void add_steps(Document& document, Progress& progress) {
    const std::filesystem::path run = document.place.path;
    if (!document.home.native().starts_with(run.native() + '/')) return;
    // A run is its step's home, so that a target is proposed beside the run, not among its steps.
    document.home = run;
    const std::vector<ListedStep> steps = operations::run_steps({run}, progress).steps;
    const auto latest = std::ranges::find_if(steps, &ListedStep::is_latest);
    // A step may have finished since the index was read.
    if (latest == steps.end() || !overlaps(latest->step.path, document.checkpoint().label)) return;
    document.place = place_of(latest->step, steps, run);
    for (const ListedStep& listed : steps) {
        document.steps.push_back(noted(listed, place_of(listed.step, steps, run)));
        const bool is_finished = listed.condition.state == runs::State::finished;
        if (is_finished && &listed < &*latest) document.previous_step = document.steps.back().place;
    }
}

}  // namespace

QString Place::name() const {
    return step ? QObject::tr("step %1").arg(*step) : shown(path.filename().string());
}

QString Place::title() const {
    return run.empty() ? name() : shown(run.filename().string()) + " / " + name();
}

SharedDocument open_document(const Place& place, Progress& progress) {
    auto document = std::make_shared<Document>();
    document->place = {plain_path(runs::local_path(place.path)), place.step, place.run};
    document->listing = operations::run_list({document->place.input()}, progress).listing;
    document->home = place.run.empty() ? plain_path(document->checkpoint().label) : place.run;
    if (place.run.empty()) add_steps(*document, progress);
    document->tree = make_name_tree(document->listing);
    document->totals = totals_of(document->checkpoint());
    document->summary = summary_of(document->checkpoint());
    document->looks_like_adapter = looks_like_adapter(document->checkpoint());
    return document;
}

std::filesystem::path to_path(const QString& text) {
    const bool is_in_home = text == "~" || text.startsWith("~/");
    return QFile::encodeName(is_in_home ? QDir::homePath() + text.mid(1) : text).toStdString();
}

QString from_path(const std::filesystem::path& path) {
    return QFile::decodeName(path.c_str());
}

}  // namespace shardwright::gui
