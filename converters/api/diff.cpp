#include "converters/api/diff.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <set>
#include <unordered_map>

#include "converters/api/buckets.h"
#include "converters/api/inspection.h"
#include "converters/api/name_matching.h"
#include "converters/api/pipeline.h"
#include "converters/shardwright.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/analysis/compare_tensors.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/listing.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::api {
namespace {

InputRequest request_for(const DiffRequest& request, const InputRequest& side) {
    InputRequest input = combined(request.both, side);
    // A recipe alone leads to the names that a checkpoint lacks, so the two sides would only trade theirs.
    if (input.names.empty() && !request.both.recipe.empty()) input.names = "hf";
    input.allow.emplace_back(pattern_unmatched.name());  // Until the other side has been seen.
    return input;
}

/// What the selection and the renaming of `input` make of the names of entries that are not there.
std::vector<std::string> names_under(const InputRequest& input, const std::vector<std::string>& names,
                                     const std::string& label) {
    Checkpoint stand_ins;
    stand_ins.label = label;
    stand_ins.damage.emplace_back();  // Of a damaged checkpoint, a selection may leave nothing.
    for (const std::string& name : names) stand_ins.tensors.emplace_back().name = name;
    stand_ins = rename(select(std::move(stand_ins), input.selection), input.renaming);
    std::vector<std::string> result;
    result.reserve(stand_ins.tensors.size());
    for (Tensor& tensor : stand_ins.tensors) result.push_back(std::move(tensor.name));
    return result;
}

/// Applies the input options. An entry that only the damage knows of, as one in a missing safetensors file, becomes an
/// item that cannot be read, so that the other side does not seem to be alone in having it.
Model side_from(Model opened, const InputRequest& input) {
    const Checkpoint& checkpoint = opened.checkpoint;
    if (checkpoint.damage.empty()) return Pipeline(std::move(opened), input).for_reading();
    std::set<std::string> listed;
    for (const Tensor& tensor : checkpoint.tensors) listed.insert(tensor.name);
    for (const Item& item : checkpoint.items) listed.insert(item.name);
    std::unordered_map<std::string, std::vector<std::string>> lost_by_message;
    for (const Damage& damage : checkpoint.damage) {
        for (const std::string& name : damage.names) {
            if (listed.insert(name).second) lost_by_message[damage.message].push_back(name);
        }
    }

    Model model = Pipeline(std::move(opened), input).for_reading();
    for (Damage& damage : model.checkpoint.damage) {
        const auto lost = lost_by_message.extract(damage.message);
        if (!lost) continue;
        for (const std::string& name : names_under(input, lost.mapped(), model.checkpoint.label)) {
            Item& item = model.checkpoint.items.emplace_back();
            item.name = name;
            item.load = [message = damage.message]() -> Value { throw Error(ErrorKind::damaged, "{}", message); };
            item.is_foreign_tensor = true;
            damage.names.push_back(name);
        }
    }
    return model;
}

struct OpenedSide {
    NamedSide named;
    /// Empty if only a part of the model is asked for.
    ModelConfig settings;
    bool has_harm;
};

std::size_t count_weights(const Checkpoint& checkpoint, bool of_the_vocabulary = false) {
    return static_cast<std::size_t>(std::ranges::count_if(checkpoint.tensors, [&](const Tensor& tensor) {
        return role_of(tensor) == Role::model && (!of_the_vocabulary || recipes::is_vocabulary_tensor(tensor.name));
    }));
}

bool leaves_weights_out(const Checkpoint& checkpoint, const Selection& selection) {
    if (selection.include.empty() && selection.exclude.empty()) return false;
    Checkpoint selected = checkpoint;
    selected.damage.emplace_back();  // Of a damaged checkpoint, a selection may leave nothing.
    return count_weights(select(std::move(selected), selection)) < count_weights(checkpoint);
}

/// A model is held against a step's model alone, unless `has_optimizers` says that both sides have one.
OpenedSide open_side(const DiffRequest& request, Side side, runs::OpenedStep step, bool has_optimizers) {
    const InputRequest& own = side == Side::left ? request.left : request.right;
    const InputRequest input = request_for(request, own);
    const Model opened =
        described(has_optimizers ? entries_of(std::move(step), input) : std::move(step.checkpoint), input);
    Model model = side_from(opened, input);
    const bool has_harm = !harms_of_source(model.checkpoint.notices, opened.checkpoint.notices, input.allow).empty();

    // Assets that are given for both sides would hide how their own settings differ.
    ModelConfig settings = opened.config;
    if (!settings || !own.hf_assets.empty() || !input.adapters.empty()) settings = model.config;
    if (request.options.tensors_only || leaves_weights_out(opened.checkpoint, input.selection)) settings = {};

    const bool is_renamed = !input.renaming.strip_prefixes.empty() || !input.renaming.rules.empty();
    const bool is_a_trainers = input.translation().changes_names() && lower_case(trim(input.names)) != "hf";
    return {{std::move(model), name_of(side), is_renamed || is_a_trainers}, std::move(settings), has_harm};
}

/// Tying is a difference of its own only where no tensor shows it: the untied side has no head.
std::vector<SettingDifference> settings_apart(const OpenedSide& left, const OpenedSide& right) {
    std::vector<SettingDifference> found = differing_settings(left.settings, right.settings);
    const std::string tying = "tie_word_embeddings";
    const Json of_left = left.settings.value(tying);
    const Json of_right = right.settings.value(tying);
    if (of_left.is_boolean() && of_right.is_boolean() && of_left != of_right &&
        count_weights((of_left == false ? left : right).named.model.checkpoint, true) == 1) {
        found.push_back({tying, of_left.dump(), of_right.dump()});
    }
    return found;
}

bool holds_only_weights(const Checkpoint& checkpoint) {
    return checkpoint.items.empty() && count_weights(checkpoint) == checkpoint.tensors.size();
}

/// A trainer's save holds its arguments and counters beside the model, and an export has no place for them.
void ignore_bookkeeping(Checkpoint& side, const Checkpoint& other, Side which, DiffSides& sides) {
    if (!holds_only_weights(other) || holds_only_weights(side) || !side.damage.empty()) return;
    const auto state = std::ranges::find(side.tensors, Role::optimizer, [](const Tensor& one) { return role_of(one); });
    if (state != side.tensors.end()) {
        sides.hint = warning("state-on-one-side", "Only the {} has an optimizer's state, such as '{}'.", name_of(which),
                             state->name)
                         .with({"weights-only", "", "Compare the models alone"});
        return;
    }
    side = select(std::move(side), {.weights_only = true});
    sides.matching.push_back(
        fmt::format("{}: Its bookkeeping is left out, since the other side has weights only.", name_of(which)));
}

Comparison mismatch_of(const SettingDifference& setting) {
    Comparison result;
    result.name = "config." + setting.name;
    result.left.text = setting.left;
    result.right.text = setting.right;
    result.remark = fmt::format("{} → {}", setting.left, setting.right);
    return result;
}

/// Removes from `strays` the modules' extra states that hold only None, and returns how many those were. They count as
/// weights since `load_state_dict` asks for them, but they say nothing about the model.
std::size_t drop_empty_extra_states(std::vector<std::string>& strays, const Checkpoint& checkpoint) {
    const auto is_extra_state = [](std::string_view key) { return key.starts_with("_extra_state"); };
    const auto is_none = [](const NamedValue& leaf) { return leaf.value.is(ValueKind::none); };
    std::set<std::string> empty;
    for (const Item& item : checkpoint.items) {
        if (strays.empty() || std::ranges::none_of(split(item.name, '.'), is_extra_state)) continue;
        try {
            const std::vector<NamedValue> leaves = values_of(item);
            if (!std::ranges::all_of(leaves, is_none)) continue;
            for (const NamedValue& leaf : leaves) empty.insert(leaf.name);
        } catch (const Error&) {
            continue;  // The diff has reported it as unreadable.
        }
    }
    return std::erase_if(strays, [&](const std::string& name) { return empty.contains(name); });
}

/// Cuts the tensors that run over the vocabulary to `size` rows. Besides those that are named so, that is any tensor of
/// which the other side has just `size` rows.
void ignore_padding(Checkpoint& checkpoint, const Checkpoint& other, std::optional<std::int64_t> size) {
    if (!size) return;
    if (*size <= 0) throw Error(ErrorKind::usage, "--vocab-size must be at least 1");
    std::unordered_map<std::string_view, const Dims*> other_shapes;
    for (const Tensor& tensor : other.tensors) other_shapes[tensor.name] = &tensor.shape;
    std::vector<std::string> cut;
    for (Tensor& tensor : checkpoint.tensors) {
        const Dims* twin = other_shapes[tensor.name];
        std::optional<std::size_t> axis = twin != nullptr ? only_differing_axis(tensor.shape, *twin) : std::nullopt;
        if (axis && (*twin)[*axis] != *size) axis.reset();
        if (!axis && !tensor.shape.empty() && recipes::is_vocabulary_tensor(tensor.name)) axis = 0;
        if (!axis || tensor.shape[*axis] <= *size) continue;
        tensor = resized(tensor, *axis, *size);
        cut.push_back(tensor.name);
    }
    if (cut.empty()) return;
    checkpoint.notices.push_back(
        note("padding-ignored", "The padding beyond {} of {} is ignored.", counted(*size, "token"), quote_some(cut)));
}

/// Empty tensors are equal without a number being looked at.
void require_something_compared(const DiffReport& report, const DiffSides& sides) {
    const Diff& diff = report.diff;
    const auto has_content = [](const Comparison& result) {
        return !result.is_of_tensors() || volume(result.left.shape) > 0;
    };
    if (diff.has_differences() || !diff.undecided.empty() || !report.warnings.empty()) return;
    if (std::ranges::any_of(diff.equal, has_content)) return;
    throw Error(
        ErrorKind::usage,
        refusal(
            "nothing-compared",
            "Nothing was compared: neither {} nor {} has a tensor with elements or a value among what was asked for.",
            sides.left.label, sides.right.label));
}

/// The one rank of `side` that holds all differences, if several tensors differ and the side has more ranks.
std::optional<int> sole_rank(const Diff& diff, Side side, const Checkpoint& checkpoint) {
    std::set<int> ranks;
    std::size_t tensors = 0;
    for (const Comparison& result : diff.mismatches) {
        if (!result.is_of_tensors()) continue;
        if (result.shards.empty()) return std::nullopt;
        for (const DifferingShard& found : result.shards) {
            if (found.side == side) ranks.insert(found.shard.rank);
        }
        ++tensors;
    }
    if (tensors < 2 || ranks.size() != 1 || *ranks.begin() == unknown_rank || totals_of(checkpoint).ranks < 2) {
        return std::nullopt;
    }
    return *ranks.begin();
}

/// A pattern for both sides need match in only one.
void settle_unmatched_patterns(Checkpoint& left, Checkpoint& right, const DiffRequest& request) {
    const auto settle = [&](Checkpoint& side, const InputRequest& own, const Diagnostics& others) {
        // In an empty checkpoint, every one of the side's own patterns is unmatched.
        Checkpoint nothing;
        nothing.damage.emplace_back();
        const Diagnostics of_own = rename(select(std::move(nothing), own.selection), own.renaming).notices;
        std::erase_if(side.notices, [&](const Diagnostic& notice) {
            const auto is_alike = [&](const Diagnostic& other) {
                return other.code == pattern_unmatched && other.entries == notice.entries;
            };
            return notice.code == pattern_unmatched && std::ranges::none_of(others, is_alike) &&
                   std::ranges::none_of(of_own, is_alike);
        });
        if (side.damage.empty()) refuse_unmatched_patterns(side.notices, combined(request.both, own).allow);
    };
    const Diagnostics of_left = left.notices;
    settle(left, request.left, right.notices);
    settle(right, request.right, of_left);
}

}  // namespace

DiffSides prepare_diff(const DiffRequest& request) {
    runs::OpenedStep left_step = step_named(request_for(request, request.left));
    runs::OpenedStep right_step = step_named(request_for(request, request.right));
    const bool has_optimizers = runs::has_optimizer(left_step) && runs::has_optimizer(right_step);
    map_buckets_of_both(left_step.checkpoint, request_for(request, request.left), right_step.checkpoint,
                        request_for(request, request.right));
    OpenedSide left = open_side(request, Side::left, std::move(left_step), has_optimizers);
    OpenedSide right = open_side(request, Side::right, std::move(right_step), has_optimizers);
    settle_unmatched_patterns(left.named.model.checkpoint, right.named.model.checkpoint, request);
    DiffSides sides;
    sides.has_harm = left.has_harm || right.has_harm;
    sides.settings = settings_apart(left, right);

    NameMatching matching = match_names(left.named, right.named);
    sides.left = std::move(left.named.model.checkpoint);
    sides.right = std::move(right.named.model.checkpoint);
    sides.matching = std::move(matching.steps);
    if (matching.has_renamed) {
        ignore_bookkeeping(sides.left, sides.right, Side::left, sides);
        ignore_bookkeeping(sides.right, sides.left, Side::right, sides);
    }
    if (!matching.obstacle.empty()) {
        sides.hint = warning("names-differ", "The sides' names could not be matched: {}", matching.obstacle);
    }
    ignore_padding(sides.left, sides.right, request_for(request, request.left).vocab_size);
    ignore_padding(sides.right, sides.left, request_for(request, request.right).vocab_size);
    return sides;
}

DiffReport run_diff(const DiffRequest& request, const DiffSides& sides, Progress& progress) {
    const std::optional<Tolerance>& tolerance = request.options.tolerance;
    if (tolerance && (tolerance->absolute < 0 || tolerance->relative < 0)) {
        throw Error(ErrorKind::usage, "--atol and --rtol cannot be negative");
    }
    const auto started = std::chrono::steady_clock::now();
    Inspection inspection(request.engine, progress);
    inspection.note_damage(sides.left);
    inspection.note_damage(sides.right);

    DiffReport report;
    report.diff = diff(inspection.engine(), sides.left, sides.right, request.options);
    std::ranges::transform(sides.settings, std::back_inserter(report.diff.mismatches), mismatch_of);
    std::ranges::stable_sort(report.diff.mismatches, is_worse);
    for (const auto* results : {&report.diff.mismatches, &report.diff.undecided}) {
        for (const Comparison& result : *results) inspection.note_unreadable(result.name, result.unreadable);
    }
    inspection.note_wrong_checksums(sides.left);
    inspection.note_wrong_checksums(sides.right);
    report.warnings = inspection.warnings();
    require_something_compared(report, sides);
    if (sides.hint) {
        report.hint = sides.hint->text;
        for (const Remedy& remedy : sides.hint->remedies) report.hint += " Add " + remedy.as_flag();
        report.notices.push_back(*sides.hint);
    }
    for (const Side side : {Side::left, Side::right}) {
        const Checkpoint& checkpoint = side == Side::left ? sides.left : sides.right;
        for (const Diagnostic& notice : checkpoint.notices) {
            report.notices.push_back(notice);
            report.notices.back().text.insert(0, fmt::format("{}: ", name_of(side)));
        }
        std::vector<std::string>& strays = side == Side::left ? report.diff.only_left : report.diff.only_right;
        const bool weights_only =
            !sides.matching.empty() ||
            request_for(request, side == Side::left ? request.left : request.right).selection.weights_only;
        if (const std::size_t count = weights_only ? drop_empty_extra_states(strays, checkpoint) : 0; count > 0) {
            report.notices.push_back(note("none-ignored", "{}: Ignoring {} of None that only this side has.",
                                          name_of(side), counted(count, "_extra_state value")));
        }
        if (const std::optional<int> rank = sole_rank(report.diff, side, checkpoint)) {
            report.notices.push_back(warning("one-rank-differs",
                                             "{}: All differences between tensors lie in the shards of rank {}.",
                                             name_of(side), *rank));
        }
    }
    report.left_bytes = totals_of(sides.left).bytes;
    report.right_bytes = totals_of(sides.right).bytes;
    report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
    return report;
}

std::string outcome_of(const Diff& diff) {
    std::string text = fmt::format("{} equal", diff.equal.size());
    const auto add = [&](std::size_t count, std::string_view what) {
        if (count > 0) text += fmt::format(" · {} {}", count, what);
    };
    add(diff.mismatches.size(), diff.mismatches.size() == 1 ? "differs" : "differ");
    add(diff.renamed.size(), "renamed");
    add(diff.only_left.size(), "only left");
    add(diff.only_right.size(), "only right");
    add(diff.undecided.size(), "unreadable");
    return text;
}

}  // namespace shardwright::api
