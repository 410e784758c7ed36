#include "converters/transforms/translate/hf_selection.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <set>
#include <utility>

#include "converters/model/config_json.h"
#include "converters/model/expected_tensors.h"
#include "converters/transforms/translate/hf_names.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::recipes {
namespace {

/// For each layer that is left, the number that it had.
using FormerLayers = std::vector<std::int64_t>;
/// From a layer's former number to its new one.
using LayerMoves = std::map<std::int64_t, std::int64_t>;

constexpr auto layer_count_keys =
    std::to_array<const char*>({"num_hidden_layers", "n_layer", "n_layers", "num_layers", "encoder_layers",
                                "decoder_layers", "num_decoder_layers"});

struct LayerPlace {
    std::string stack;
    std::int64_t number = 0;
};

std::optional<LayerPlace> layer_place_of(std::string_view name) {
    static const RE2 in_stack(R"(^((?:\D[^.]*\.|\d+\.)*?(?:layers?|h|blocks?)\.)(\d{1,6})\.)");
    static const RE2 elsewhere("vision|visual|audio|mtp");
    LayerPlace place;
    if (!RE2::PartialMatch(name, in_stack, &place.stack, &place.number) || RE2::PartialMatch(place.stack, elsewhere)) {
        return std::nullopt;
    }
    return place;
}

std::vector<std::string> unselected_weights(const Checkpoint& checkpoint) {
    std::vector<std::string> names;
    for (const Omission& omission : checkpoint.omissions) {
        if (omission.kind != Omission::Kind::asked) continue;
        std::ranges::copy_if(omission.names, std::back_inserter(names),
                             [](const std::string& name) { return role_of(name) == Role::model; });
    }
    return names;
}

/// Nothing unless the source had `count` layers, all its stacks of them fare alike, and more than layers is left.
std::optional<LayerMoves> layer_moves_of(const Lineage& renamed, std::span<const std::string> unselected,
                                         std::int64_t count) {
    std::map<std::string, LayerMoves> stacks;
    std::set<std::int64_t> former;
    bool has_more = false;
    for (const auto& [name, targets] : renamed) {
        if (role_of(name) != Role::model) continue;
        const std::optional<LayerPlace> from = layer_place_of(name);
        has_more = has_more || !from;
        if (!from || from->number >= count) continue;
        const std::optional<std::int64_t> to = layer_in(targets.front());
        if (!to || stacks[from->stack].try_emplace(from->number, *to).first->second != *to) return std::nullopt;
        former.insert(from->number);
    }
    for (const std::string& name : unselected) {
        if (const auto layer = layer_in(name); layer && *layer < count) former.insert(*layer);
    }
    const auto differs = [&](const auto& stack) { return stack.second != stacks.begin()->second; };
    if (!has_more || stacks.empty() || std::ssize(former) != count || std::ranges::any_of(stacks, differs)) {
        return std::nullopt;
    }
    return stacks.begin()->second;
}

/// Nothing if the new numbers leave a gap.
std::optional<FormerLayers> former_layers_of(const LayerMoves& moves) {
    FormerLayers former(moves.size(), -1);
    for (const auto& [from, to] : moves) {
        if (to >= std::ssize(former) || std::exchange(former[to], from) >= 0) return std::nullopt;
    }
    return former;
}

bool keeps_numbers(const FormerLayers& former) {
    return std::ranges::is_sorted(former) && former.back() + 1 == std::ssize(former);
}

/// Whether the setting tells how many of the first layers are dense.
bool counts_first_layers(std::string_view key) {
    return key == "first_k_dense_replace" || key == "num_dense_layers";
}

/// Edits the settings of one object of a config.json.
class LayerSettings {
public:
    using Ordered = nlohmann::ordered_json;

    LayerSettings(const FormerLayers& former, std::int64_t count) : former_(former), count_(count) {}

    void edit(Ordered& config) const {
        static const RE2 lists_numbers(
            R"((mlp_only|moe|cross_attention|\w*attn)_layers|\w*layer\w*_(ids|idxs?|indices|indexes)|\w*attn_idxs)");
        static const RE2 of_others(R"(token|architectures|limit|section|mtp|_ids?$)");
        for (const auto& member : config.items()) {
            const std::string& key = member.key();
            Ordered& value = member.value();
            if (std::ranges::count(layer_count_keys, key) > 0) {
                if (value == count_) value = former_.size();
            } else if (value.is_array() && RE2::FullMatch(key, lists_numbers)) {
                value = renumbered(value);
            } else if (value.is_array() && std::ssize(value) == count_ && !RE2::PartialMatch(key, of_others)) {
                value = picked(value);
            } else if (value.is_string() && key.ends_with("pattern")) {
                const std::string letters = value.get<std::string>();
                if (std::ssize(letters) == count_) value = picked(letters);
            } else if (value.is_object() && key == "per_layer_config") {
                value = with_new_keys(value);
            } else if (counts_first_layers(key) && value.is_number_integer() && !keeps_numbers(former_)) {
                value = std::ranges::count_if(former_, [&](std::int64_t layer) { return value > layer; });
            }
        }
    }

private:
    template <typename List>
    [[nodiscard]] List picked(const List& list) const {
        List left;
        for (const std::int64_t layer : former_) left.push_back(list[static_cast<std::size_t>(layer)]);
        return left;
    }

    [[nodiscard]] Ordered renumbered(const Ordered& numbers) const {
        Ordered left = Ordered::array();
        for (std::size_t layer = 0; layer < former_.size(); ++layer) {
            if (std::find(numbers.begin(), numbers.end(), former_[layer]) != numbers.end()) left.push_back(layer);
        }
        return left;
    }

    [[nodiscard]] Ordered with_new_keys(const Ordered& by_layer) const {
        Ordered left = Ordered::object();
        for (const auto& member : by_layer.items()) {
            const auto layer = std::ranges::find(former_, parse_integer(member.key()).value_or(-1));
            if (layer != former_.end()) left[std::to_string(layer - former_.begin())] = member.value();
        }
        return left;
    }

    const FormerLayers& former_;
    std::int64_t count_;
};

/// `change` gets the object with the language model's settings, and then the top if that is another.
void edit_language_settings(Model& model, const std::function<void(nlohmann::ordered_json&, bool is_main)>& change) {
    config_json::edit(model, [&](nlohmann::ordered_json& config) {
        const bool is_nested = config.contains("text_config") && config["text_config"].is_object();
        if (is_nested) change(config["text_config"], true);
        change(config, !is_nested);
    });
}

/// What the family's `per_layer` section gives each of `layers`, by setting.
std::map<std::string, Json> settings_of_layers(const Model& model, const FormerLayers& layers) {
    std::map<std::string, Json> settings;
    if (model.family == nullptr) return settings;
    FormulaScope scope(model);
    for (const auto& member : model.family->section("per_layer").items()) {
        in_context(fmt::format("{}: per_layer: '{}'", model.family->label(), member.key()), [&] {
            if (!member.value().is_string()) throw Error(ErrorKind::usage, "it must be a formula in quotes");
            const Formula formula(member.value().get<std::string>());
            for (const std::int64_t layer : layers) {
                const Indices indices{{"layer", layer}};
                settings[member.key()].push_back(formula.value(scope.at(indices)));
            }
        });
    }
    return settings;
}

/// Writes out the lists that a rule over the layers' numbers no longer gives. Returns the settings that remain false.
std::vector<std::string> restore_layer_settings(Model& model, const std::map<std::string, Json>& wanted,
                                                std::size_t count) {
    FormerLayers all(count);
    std::iota(all.begin(), all.end(), 0);
    std::vector<std::string> lost;
    for (const auto& setting : wanted) {
        if (settings_of_layers(model, all).at(setting.first) == setting.second) continue;
        if (const Json stated = model.config.value(setting.first); stated.is_null() || stated.is_array()) {
            edit_language_settings(model, [&](nlohmann::ordered_json& config, bool is_main) {
                if (is_main) config[setting.first] = setting.second;
            });
        }
        if (settings_of_layers(model, all).at(setting.first) != setting.second) lost.push_back(setting.first);
    }
    return lost;
}

/// For an unknown family, the settings that may give a layer its kind by its number.
std::vector<std::string> rules_over_layers(Model& model, const FormerLayers& former) {
    static const RE2 of_a_period(R"(\w*(interval|pattern|period|freq|_step|every\w*|window_layers))");
    static const RE2 of_other_things("vision|visual|audio|mtp|nextn|norm|size|_dim|_rank");
    std::vector<std::string> found;
    edit_language_settings(model, [&](const nlohmann::ordered_json& config, bool) {
        const bool is_listed = config.contains("layer_types") && config["layer_types"].is_array();
        for (const auto& member : config.items()) {
            const std::string& key = member.key();
            if (!member.value().is_number_integer() || member.value() < 1) continue;
            if (counts_first_layers(key) || std::ranges::count(layer_count_keys, key) > 0) continue;
            const bool is_of_attention =
                key.find("window") != std::string::npos || key.find("attention") != std::string::npos;
            const bool is_of_layers =
                key.find("layer") != std::string::npos && !RE2::PartialMatch(key, of_other_things);
            const bool is_rule = RE2::FullMatch(key, of_a_period) ? member.value() > 1 : is_of_layers;
            const bool breaks = is_rule && !(is_listed && is_of_attention) && !keeps_numbers(former);
            if (breaks || key == "num_kv_shared_layers") found.push_back(key);
        }
    });
    return found;
}

/// Returns the settings that cannot follow.
std::vector<std::string> follow_layers(Model& model, const FormerLayers& former, std::int64_t count) {
    const std::map<std::string, Json> wanted = settings_of_layers(model, former);
    edit_language_settings(model,
                           [&](nlohmann::ordered_json& config, bool) { LayerSettings(former, count).edit(config); });
    if (layer_count_of(model) != std::ssize(former)) {
        edit_language_settings(model, [&](nlohmann::ordered_json& config, bool is_main) {
            if (is_main) config["num_hidden_layers"] = former.size();
        });
    }
    return model.family != nullptr ? restore_layer_settings(model, wanted, former.size())
                                   : rules_over_layers(model, former);
}

void note_renaming(Checkpoint& checkpoint, const Lineage& renamed) {
    const auto pattern_of = [](const std::string& name) {
        std::string pattern = without_wrappers(name);
        std::erase_if(pattern, [](char letter) { return letter >= '0' && letter <= '9'; });
        return pattern;
    };
    for (const auto& [name, targets] : renamed) {
        if (name == targets.front() || pattern_of(name) == pattern_of(targets.front())) continue;
        checkpoint.notices.push_back(
            note(weights_renamed, "Weights are renamed, as '{}' is to '{}'.", name, targets.front()));
        return;
    }
}

}  // namespace

std::optional<std::int64_t> layer_in(std::string_view name) {
    const std::optional<LayerPlace> place = layer_place_of(name);
    return place ? std::optional(place->number) : std::nullopt;
}

std::int64_t layer_count_of(const Model& model) {
    if (model.family != nullptr) {
        const Json count = lookup_at(model, {})("layers");
        if (count.is_number_integer()) return count.get<std::int64_t>();
    }
    for (const char* key : layer_count_keys) {
        if (const Json count = model.config.value(key); count.is_number_integer()) return count.get<std::int64_t>();
    }
    return 0;
}

void follow_selection(Model& model, const Lineage& renamed) {
    if (!side_file(model.checkpoint, "config.json") || !model.config || model.checkpoint.settings) return;
    std::vector<std::string> unselected = unselected_weights(model.checkpoint);
    const auto is_renamed = [](const auto& entry) { return entry.first != entry.second.front(); };
    if (unselected.empty() && std::ranges::none_of(renamed, is_renamed)) return;
    if (!tensors_of(model)) note_renaming(model.checkpoint, renamed);

    const std::int64_t count = layer_count_of(model);
    const std::optional<LayerMoves> moves = layer_moves_of(renamed, unselected, count);
    if (!moves) return;
    const std::optional<FormerLayers> former = former_layers_of(*moves);
    if (!former) {
        model.checkpoint.notices.push_back(
            warning("layers-have-gaps",
                    "The {} layers that are left are not numbered from 0 without a gap, so {} "
                    "cannot describe them.",
                    moves->size(), model.config.label())
                .with({"rename", "RULE", "Give a layer another number"}));
        return;
    }
    if (std::ssize(*former) == count && keeps_numbers(*former)) return;
    const std::vector<std::string> lost = follow_layers(model, *former, count);
    std::erase_if(unselected, [&](const std::string& name) {
        const auto layer = layer_in(name);
        return !layer || moves->contains(*layer);
    });
    Diagnostics& notices = model.checkpoint.notices;
    notices.push_back(
        note(layers_dropped, "config.json follows the layers, of which {} of {} are left.", former->size(), count)
            .about(std::move(unselected)));
    if (lost.empty()) return;
    notices.push_back(harm("setting-not-carried",
                           "In {}, {} depends on the layers' numbers or their count, so the layers that are left would "
                           "compute something else than they did.",
                           model.config.label(), quote_some(lost)));
}

}  // namespace shardwright::recipes
