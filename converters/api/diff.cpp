#include "converters/api/diff.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <unordered_map>

#include "converters/api/inspection.h"
#include "converters/api/name_hint.h"
#include "converters/shardwright.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/analysis/compare_tensors.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/listing.h"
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
Checkpoint side_from(Checkpoint checkpoint, const InputRequest& input) {
    if (checkpoint.damage.empty()) return apply_input_options(std::move(checkpoint), input);
    std::set<std::string> listed;
    for (const Tensor& tensor : checkpoint.tensors) listed.insert(tensor.name);
    for (const Item& item : checkpoint.items) listed.insert(item.name);
    std::unordered_map<std::string, std::vector<std::string>> lost_by_message;
    for (const Damage& damage : checkpoint.damage) {
        for (const std::string& name : damage.names) {
            if (listed.insert(name).second) lost_by_message[damage.message].push_back(name);
        }
    }

    checkpoint = apply_input_options(std::move(checkpoint), input);
    for (Damage& damage : checkpoint.damage) {
        const auto lost = lost_by_message.extract(damage.message);
        if (!lost) continue;
        for (const std::string& name : names_under(input, lost.mapped(), checkpoint.label)) {
            Item& item = checkpoint.items.emplace_back();
            item.name = name;
            item.load = [message = damage.message]() -> Value { throw Error(ErrorKind::damaged, "{}", message); };
            item.is_foreign_tensor = true;
            damage.names.push_back(name);
        }
    }
    return checkpoint;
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
void settle_unmatched_patterns(DiffSides& sides, const DiffRequest& request) {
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
    const Diagnostics of_left = sides.left.notices;
    settle(sides.left, request.left, sides.right.notices);
    settle(sides.right, request.right, of_left);
}

}  // namespace

DiffSides prepare_diff(const DiffRequest& request) {
    const InputRequest for_left = request_for(request, request.left);
    const InputRequest for_right = request_for(request, request.right);
    DiffSides sides;
    const auto open = [&](const InputRequest& input) {
        Checkpoint side = open_checkpoint(input.path, input.step);
        const Diagnostics opened = side.notices;
        side = side_from(std::move(side), input);
        sides.has_harm = sides.has_harm || !harms_of_source(side.notices, opened, input.allow).empty();
        return side;
    };
    sides.left = open(for_left);
    sides.right = open(for_right);
    settle_unmatched_patterns(sides, request);
    ignore_padding(sides.left, sides.right, for_left.vocab_size);
    ignore_padding(sides.right, sides.left, for_right.vocab_size);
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
    for (const auto* results : {&report.diff.mismatches, &report.diff.undecided}) {
        for (const Comparison& result : *results) inspection.note_unreadable(result.name, result.unreadable);
    }
    inspection.note_wrong_checksums(sides.left);
    inspection.note_wrong_checksums(sides.right);
    report.warnings = inspection.warnings();
    require_something_compared(report, sides);
    if (std::optional<Diagnostic> hint = name_hint(sides.left, sides.right)) {
        report.hint = hint->text + " To match them, add";
        for (const Remedy& remedy : hint->remedies) report.hint += " " + remedy.as_flag();
        report.notices.push_back(std::move(*hint));
    }
    for (const Side side : {Side::left, Side::right}) {
        const Checkpoint& checkpoint = side == Side::left ? sides.left : sides.right;
        for (const Diagnostic& notice : checkpoint.notices) {
            report.notices.push_back(notice);
            report.notices.back().text.insert(0, fmt::format("{}: ", name_of(side)));
        }
        std::vector<std::string>& strays = side == Side::left ? report.diff.only_left : report.diff.only_right;
        const bool weights_only =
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
