#include "converters/api/name_matching.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "converters/model/config_json.h"
#include "converters/model/expected_tensors.h"
#include "converters/transforms/translate/hf_base.h"
#include "converters/transforms/translate/hf_names.h"
#include "converters/transforms/translate/matching.h"
#include "converters/transforms/translate/translate.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/rename.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::api {
namespace {

/// The elements of each weight, by its name.
using WeightSizes = std::unordered_map<std::string, std::int64_t>;

WeightSizes weight_sizes(const Checkpoint& checkpoint) {
    WeightSizes sizes;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor) == Role::model) sizes.emplace(tensor.name, volume(tensor.shape));
    }
    return sizes;
}

/// Elements are counted, since a translation changes how many tensors hold them.
double elements_paired(const WeightSizes& left, const WeightSizes& right) {
    double elements = 0;
    for (const auto& [name, size] : left) {
        const auto twin = right.find(name);
        if (twin != right.end()) elements += static_cast<double>(std::min(size, twin->second));
    }
    return elements;
}

bool has_unpaired(const WeightSizes& side, const WeightSizes& other) {
    return std::ranges::any_of(side, [&](const auto& weight) { return !other.contains(weight.first); });
}

/// Whether each side has weights that the other lacks. If only one has, those are missing, and not named otherwise.
bool are_named_apart(const NamedSide& left, const NamedSide& right) {
    const WeightSizes lefts = weight_sizes(left.model.checkpoint);
    const WeightSizes rights = weight_sizes(right.model.checkpoint);
    return has_unpaired(lefts, rights) && has_unpaired(rights, lefts);
}

void rethrow_unless_refusal(const Error& error) {
    if (error.ends_the_run() || error.kind() == ErrorKind::io) throw error;
}

/// A side under other names.
struct Respelled {
    Model model;
    std::vector<std::string> steps = {};
    recipes::Lineage lineage = {};
};

using RespelledPair = std::array<Respelled, 2>;

double elements_paired(const RespelledPair& pair) {
    return elements_paired(weight_sizes(pair[0].model.checkpoint), weight_sizes(pair[1].model.checkpoint));
}

Respelled renamed_side(Respelled side, const Renaming& renaming, std::string step) {
    try {
        side.model.checkpoint = rename(side.model.checkpoint, renaming);
        side.steps.push_back(std::move(step));
    } catch (const Error& error) {
        rethrow_unless_refusal(error);  // Two entries would have one name, so it is no wrapper's.
    }
    return side;
}

Respelled without_wrappers(const NamedSide& side) {
    std::vector<std::string> keys;
    for (const Tensor& tensor : side.model.checkpoint.tensors) {
        for (const std::string_view key : split(tensor.name, '.')) {
            if (recipes::is_wrappers_key(key) && std::ranges::count(keys, key) == 0) keys.emplace_back(key);
        }
    }
    if (side.is_named || keys.empty()) return {side.model};
    return renamed_side({side.model}, {.rules = {fmt::format(R"(\b({})\.=)", join(keys, "|"))}},
                        fmt::format("{}: {} is taken out of the names.", side.label, quote_some(keys)));
}

bool is_a_loops_prefix(std::string_view prefix) {
    return std::ranges::all_of(split(prefix, '.'),
                               [](std::string_view key) { return key.empty() || recipes::is_usual_root(key); });
}

/// What may stand before a model's own names: "", the keys that training loops use, or any that all modules have.
std::vector<std::string> possible_prefixes(const WeightSizes& weights) {
    constexpr int most_keys = 4;
    std::map<std::string_view, std::size_t> counts;
    std::size_t in_modules = 0;
    for (const auto& [name, size] : weights) {
        std::size_t dot = name.find('.');
        if (dot != std::string::npos) ++in_modules;
        for (int keys = 0; keys < most_keys && dot != std::string::npos; ++keys, dot = name.find('.', dot + 1)) {
            ++counts[std::string_view(name).substr(0, dot + 1)];
        }
    }
    const auto is_number = [](std::string_view key) { return parse_integer(key).has_value(); };
    std::vector<std::string> prefixes{""};
    for (const auto& [prefix, count] : counts) {
        const bool is_of_all = count == in_modules && std::ranges::none_of(split(prefix, '.'), is_number);
        if (is_of_all || (is_a_loops_prefix(prefix) && 3 * count >= in_modules)) prefixes.emplace_back(prefix);
    }
    return prefixes;
}

/// The weights without each of their possible prefixes.
std::map<std::string, WeightSizes> stripped_forms(const Respelled& side, bool is_named) {
    const WeightSizes weights = weight_sizes(side.model.checkpoint);
    std::map<std::string, WeightSizes> forms;
    for (const std::string& prefix : is_named ? std::vector<std::string>{""} : possible_prefixes(weights)) {
        WeightSizes& form = forms[prefix];
        for (const auto& [name, size] : weights) form[name.substr(name.starts_with(prefix) ? prefix.size() : 0)] = size;
    }
    return forms;
}

/// For any model: without the keys of torch's wrappers, and without the prefixes that keep most weights apart.
RespelledPair unwrapped(const NamedSide& left, const NamedSide& right) {
    RespelledPair pair{without_wrappers(left), without_wrappers(right)};
    const auto right_forms = stripped_forms(pair[1], right.is_named);
    std::array<std::string, 2> best;
    double most = 0;
    for (const auto& [one, lefts] : stripped_forms(pair[0], left.is_named)) {
        for (const auto& [other, rights] : right_forms) {
            // An encoder and a decoder may have the same names below their own.
            if (!is_a_loops_prefix(one) && !is_a_loops_prefix(other)) continue;
            const double paired = elements_paired(lefts, rights);
            const bool is_shorter = one.size() + other.size() < best[0].size() + best[1].size();
            if (paired < most || (paired == most && !is_shorter)) continue;
            most = paired;
            best = {one, other};
        }
    }
    for (std::size_t i = 0; i < 2; ++i) {
        if (best[i].empty()) continue;
        pair[i] =
            renamed_side(std::move(pair[i]), {.strip_prefixes = {best[i]}},
                         fmt::format("{}: The prefix '{}' is taken off.", (i == 0 ? left : right).label, best[i]));
    }
    return pair;
}

/// For a family that no file describes, `other` shows what `save_pretrained` makes of it, if it is such a folder.
void follow_example(Respelled& saved, const Model& other) {
    const auto apply = [&](const std::function<void(recipes::Lineage&)>& work) {
        recipes::Lineage step;
        work(step);
        recipes::continue_lineage(saved.lineage, step);
    };
    Model& model = saved.model;
    if (!model.config || tensors_of(model)) return;
    if (recipes::is_hf_folder(other.checkpoint) && !recipes::is_hf_folder(model.checkpoint)) {
        apply([&](recipes::Lineage& step) { recipes::unwrap(model, &other.checkpoint, step); });
        apply(
            [&](recipes::Lineage& step) { recipes::take_saved_form(model, &other.checkpoint, step, Spelling::saved); });
        apply([&](recipes::Lineage& step) { recipes::drop_tied_copies(model, other, step); });
    }
    // A config leaves the tying out where its class ties by default.
    if (!is_head_tied(model)) apply([&](recipes::Lineage& step) { recipes::settle_tying(model, true, step); });
}

/// The weights that `side` has under the names of `save_pretrained`, going by `config` if that is not null.
Respelled in_saved_names(const NamedSide& side, const Model& other, const SharedSource& config) {
    Respelled saved{side.model};
    if (config) config_json::replace(saved.model, config);
    for (const Tensor& tensor : saved.model.checkpoint.tensors) saved.lineage[tensor.name] = {tensor.name};
    recipes::translate(saved.model, {.names = "hf", .tolerates_loose_state = true}, &saved.lineage);
    follow_example(saved, other);
    // What an export would warn of says nothing about whether the two are equal.
    Diagnostics& notices = saved.model.checkpoint.notices;
    for (Diagnostic& notice : notices) {
        if (std::ranges::count(side.model.checkpoint.notices, notice) == 0) notice.severity = Severity::note;
    }
    return saved;
}

std::unordered_set<std::string_view> redundant_names_in(const Checkpoint& checkpoint) {
    std::unordered_set<std::string_view> names;
    for (const Omission& omission : checkpoint.omissions) {
        if (omission.kind == Omission::Kind::redundant) names.insert(omission.names.begin(), omission.names.end());
    }
    return names;
}

/// Says what became of the weights, and brings back any that the translation has left behind.
void account_for(Respelled& saved, const NamedSide& side, bool has_borrowed) {
    const Checkpoint& source = side.model.checkpoint;
    Checkpoint& result = saved.model.checkpoint;
    std::unordered_map<std::string, Dims> shapes;
    for (const Tensor& tensor : result.tensors) shapes.emplace(tensor.name, tensor.shape);
    const std::unordered_set<std::string_view> redundant = redundant_names_in(result);
    std::string example;
    std::optional<std::int64_t> true_rows;
    for (const Tensor& tensor : source.tensors) {
        const std::vector<std::string>& targets = saved.lineage[tensor.name];
        const auto target = targets.empty() ? shapes.end() : shapes.find(targets.front());
        if (target == shapes.end()) {
            if (!redundant.contains(tensor.name) && !shapes.contains(tensor.name)) result.tensors.push_back(tensor);
            continue;
        }
        const bool has_rows = !tensor.shape.empty() && !target->second.empty();
        if (has_rows && target->second[0] < tensor.shape[0] && recipes::is_vocabulary_tensor(tensor.name)) {
            true_rows = target->second[0];
        }
        if (example.empty() && role_of(tensor) == Role::model && target->first != tensor.name) {
            example = fmt::format("'{}' is '{}'{}", tensor.name, target->first,
                                  targets.size() > 1 ? fmt::format(" and {} more", targets.size() - 1) : "");
        }
    }
    if (example.empty()) return;
    saved.steps.push_back(fmt::format("{}: It is read under the names of save_pretrained{}: {}.", side.label,
                                      has_borrowed ? ", by the other side's config.json" : "", example));
    if (true_rows) {
        saved.steps.push_back(
            fmt::format("{}: The padding beyond {} is ignored.", side.label, counted(*true_rows, "token")));
    }
}

/// As it is, with `obstacle` set, if it cannot be translated. A side without a config.json borrows that of `other`.
Respelled translated(const NamedSide& side, const Model& other, std::string& obstacle) {
    if (side.is_named) return {side.model};
    std::vector<SharedSource> configs{nullptr};
    const SharedSource others = side_file(other.checkpoint, "config.json");
    if (others && !side_file(side.model.checkpoint, "config.json")) configs.insert(configs.begin(), others);
    std::string cause;
    for (const SharedSource& config : configs) {
        try {
            Respelled saved = in_saved_names(side, other, config);
            account_for(saved, side, config != nullptr);
            return saved;
        } catch (const Error& error) {
            rethrow_unless_refusal(error);
            if (cause.empty()) cause = error.causes().empty() ? error.what() : error.causes().front().text;
        }
    }
    const std::string naming = recipes::naming_of(side.model.checkpoint, *side.model.families);
    if (!naming.empty() && naming != "hf") obstacle = cause;
    return {side.model};
}

RespelledPair translated(const NamedSide& left, const NamedSide& right, std::string& obstacle) {
    // A trainer's settings become a config.json, which the other side may need.
    const bool is_left_first = static_cast<bool>(left.model.config) || !right.model.config;
    const NamedSide& first = is_left_first ? left : right;
    const NamedSide& second = is_left_first ? right : left;
    Respelled of_first = translated(first, second.model, obstacle);
    Respelled of_second = translated(second, of_first.model, obstacle);
    if (is_left_first) return {std::move(of_first), std::move(of_second)};
    return {std::move(of_second), std::move(of_first)};
}

void respell(NamedSide& left, NamedSide& right, NameMatching& matching) {
    if (!are_named_apart(left, right)) return;
    const std::array<NamedSide, 2> given{left, right};
    double most = elements_paired(weight_sizes(left.model.checkpoint), weight_sizes(right.model.checkpoint));
    const auto take_if_better = [&](RespelledPair pair) {
        const double paired = elements_paired(pair);
        if (paired <= most) return;
        most = paired;
        left.model = std::move(pair[0].model);
        right.model = std::move(pair[1].model);
        matching.steps = std::move(pair[0].steps);
        std::ranges::move(pair[1].steps, std::back_inserter(matching.steps));
        matching.has_renamed = true;
    };
    take_if_better(unwrapped(given[0], given[1]));
    if (are_named_apart(left, right)) take_if_better(translated(given[0], given[1], matching.obstacle));
}

/// The side that lacks a copy is the one to say whether it can do without, so its config counts.
void drop_tied_copies(NamedSide& side, const NamedSide& other, NameMatching& matching) {
    Checkpoint& checkpoint = side.model.checkpoint;
    const WeightSizes others = weight_sizes(other.model.checkpoint);
    if (!has_unpaired(weight_sizes(checkpoint), others)) return;
    recipes::Lineage lineage;
    std::string embedding;
    try {
        Respelled saved = in_saved_names(side, other.model, side_file(other.model.checkpoint, "config.json"));
        lineage = std::move(saved.lineage);
        embedding = recipes::embedding_name_of(saved.model);
    } catch (const Error& error) {
        rethrow_unless_refusal(error);
        return;
    }
    // Two tensors become one only if they have the same bits, or are the parts of a weight that is named otherwise.
    std::map<std::vector<std::string>, std::string> originals;
    for (const auto& [name, targets] : lineage) {
        if (!others.contains(name) || targets.size() != 1) continue;
        if (targets[0] == embedding || name.ends_with(targets[0])) originals.emplace(targets, name);
    }
    std::vector<std::string> copies;
    for (const auto& [name, targets] : lineage) {
        const auto original = others.contains(name) ? originals.end() : originals.find(targets);
        if (original == originals.end()) continue;
        copies.push_back(name);
        matching.steps.push_back(fmt::format("{}: '{}' is tied to '{}' and equal to it, so it counts once.", side.label,
                                             name, original->second));
    }
    std::erase_if(checkpoint.tensors,
                  [&](const Tensor& tensor) { return std::ranges::count(copies, tensor.name) > 0; });
}

}  // namespace

NameMatching match_names(NamedSide& left, NamedSide& right) {
    NameMatching matching;
    respell(left, right, matching);
    drop_tied_copies(left, right, matching);
    drop_tied_copies(right, left, matching);
    return matching;
}

}  // namespace shardwright::api
