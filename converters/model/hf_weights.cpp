#include "converters/model/hf_weights.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::recipes {
namespace {

using Fault = WeightFault::Kind;
using WeightsByName = std::map<std::string, const Tensor*, std::less<>>;

/// A config may claim any number of layers and experts.
constexpr std::size_t max_faults = 10'000;

/// transformers 4 has a key in the names of a vision tower that 5 has dropped. It loads both.
WeightsByName weights_by_name(const Checkpoint& checkpoint) {
    constexpr std::string_view old_key = ".vision_model.";
    WeightsByName weights;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor) != Role::model) continue;
        std::string name = tensor.name;
        if (const std::size_t at = name.find(old_key); at != std::string::npos) name.replace(at, old_key.size(), ".");
        weights.emplace(std::move(name), &tensor);
    }
    return weights;
}

bool has_name_starting(const WeightsByName& weights, std::string_view start) {
    const auto next = weights.lower_bound(start);
    return next != weights.end() && next->first.starts_with(start);
}

bool is_parameter_name(std::string_view name) {
    return name.ends_with(".weight") || name.ends_with(".bias");
}

bool has_quantized_weights(const Settings& config) {
    return config.field({"quantization_config", "quantization"}) ||
           language_settings(config).field({"quantization_config"});
}

/// 0 unless it is one number: some models have a list, with a size for each layer.
std::int64_t plain_size(const Settings& settings, Settings::Names names) {
    return settings.field(names).is(ValueKind::integer) ? settings.size(names).value_or(0) : 0;
}

std::optional<std::int64_t> number_after(std::string_view name, std::string_view start) {
    if (!name.starts_with(start)) return std::nullopt;
    name.remove_prefix(start.size());
    return parse_integer(name.substr(0, name.find('.')));
}

/// Whether `name` is of a module that predicts further tokens, which transformers does not load.
bool is_for_drafting(std::string_view name, const Settings& language) {
    const std::size_t at = name.find("layers.");
    const auto layer = at == std::string_view::npos ? std::nullopt : number_after(name.substr(at), "layers.");
    const bool has_such_layers = plain_size(language, {"num_nextn_predict_layers"}) > 0;
    return name.find("mtp") != std::string_view::npos ||
           (has_such_layers && layer >= plain_size(language, {"num_hidden_layers"}));
}

WeightFault shape_fault(const std::string& name, const Tensor& tensor, std::string_view wanted) {
    return {Fault::shape, name, fmt::format("{}, not {}", format_shape(tensor.shape), wanted)};
}

class FamilyComparer {
public:
    FamilyComparer(const Checkpoint& hf, const Settings& config, const HfFamily& family)
        : config_(config),
          language_(language_settings(config)),
          family_(family),
          weights_(weights_by_name(hf)),
          is_quantized_(has_quantized_weights(config)) {}

    WeightReport compare() && {
        const bool is_headless =
            !has_name_starting(weights_, family_.root) && has_name_starting(weights_, family_.layers);
        const std::string root = is_headless ? "" : family_.root;
        compare_module(root, family_.top);
        compare_layers({root + family_.layers, "layers", family_.layer}, true);
        for (const WeightBlock& block : family_.others) {
            block.count.empty() ? compare_module(block.prefix, block.choices) : compare_layers(block, false);
        }
        if (!is_headless) compare_head();
        return std::move(report_);
    }

private:
    /// 0 if the config does not tell.
    [[nodiscard]] std::int64_t size_of(std::string_view word) const {
        const auto either = [](std::int64_t one, std::int64_t other) { return one != 0 ? one : other; };
        if (word == "hidden") return plain_size(language_, {"hidden_size", "n_embd", "d_model"});
        if (word == "vocabulary") return plain_size(language_, {"vocab_size"});
        if (word == "mlp") return plain_size(language_, {"intermediate_size"});
        if (word == "experts") return plain_size(language_, {"num_local_experts", "num_experts", "n_routed_experts"});
        if (word == "heads") return plain_size(language_, {"num_attention_heads"});
        if (word == "queries") return size_of("heads") * size_of("head");
        if (word == "keys") return either(size_of("num_key_value_heads"), size_of("heads")) * size_of("head");
        if (word == "head") {
            return either(size_of("head_dim"), size_of("heads") > 0 ? size_of("hidden") / size_of("heads") : 0);
        }
        if (word == "layers") {
            return either(count_of("layers_block_type"),
                          plain_size(language_, {"num_hidden_layers", "n_layer", "num_layers"}));
        }
        return parse_integer(word).value_or(plain_size(language_, {word}));
    }

    /// A size, the length of a list, or either in a section of the config.
    [[nodiscard]] std::int64_t count_of(std::string_view path) const {
        const auto keys = split(path, '.');
        const Settings settings = keys.size() > 1 ? config_.section({keys.front()}) : language_;
        if (const ValueRef list = settings.field({keys.back()}); list.is(ValueKind::list)) {
            return static_cast<std::int64_t>(list.size());
        }
        return path == "layers" ? size_of(path) : plain_size(settings, {keys.back()});
    }

    std::int64_t extent_of(const std::string& formula) {
        const auto [known, is_new] = extents_.try_emplace(formula, 0);
        if (!is_new) return known->second;
        std::int64_t sum = 0;
        for (const std::string_view term : split(formula, '+')) {
            std::int64_t product = 1;
            for (const std::string_view word : split(term, '*')) product = checked_multiply(product, size_of(word));
            if (product == 0) return 0;
            sum = checked_add(sum, product);
        }
        return known->second = sum;
    }

    [[nodiscard]] bool is_present(const std::string& name) const {
        if (weights_.contains(name)) return true;
        if (!is_quantized_ || name.ends_with("bias")) return false;
        // Each scheme has names of its own for the packed numbers.
        const std::string stem = name.ends_with(".weight") ? name.substr(0, name.rfind('.') + 1) : name;
        auto next = weights_.lower_bound(stem);
        while (next != weights_.end() && next->first.starts_with(stem) && next->first.ends_with("bias")) ++next;
        return next != weights_.end() && next->first.starts_with(stem);
    }

    void expect(const std::string& name, const std::vector<std::string>& formulas) {
        expected_.insert(name);
        if (!is_present(name)) {
            report_.faults.push_back({Fault::missing, name});
            return;
        }
        ++report_.present;
        const auto found = weights_.find(name);
        if (found == weights_.end()) return;
        const Tensor& tensor = *found->second;
        const bool may_be_packed = !tensor.quantized_with.empty() || (is_quantized_ && tensor.shape.size() > 1);
        if (formulas.empty() || may_be_packed) return;
        bool fits = tensor.shape.size() == formulas.size();
        std::vector<std::string> wanted;
        for (std::size_t axis = 0; axis < formulas.size(); ++axis) {
            const std::int64_t extent = extent_of(formulas[axis]);
            fits = fits && (extent == 0 || tensor.shape[axis] == extent);
            wanted.push_back(extent == 0 ? "any" : std::to_string(extent));
        }
        if (!fits) report_.faults.push_back(shape_fault(name, tensor, join(wanted, "×")));
    }

    static std::string for_expert(std::string name, std::int64_t expert) {
        const std::size_t mark = name.find('#');
        return mark == std::string::npos ? name : name.replace(mark, 1, std::to_string(expert));
    }

    [[nodiscard]] bool is_on(const std::string& setting) const {
        const ValueRef value = language_.field({setting});
        return value.is(ValueKind::boolean) ? value.as_boolean() : plain_size(language_, {setting}) > 0;
    }

    void compare_module(const std::string& prefix, const std::vector<WeightChoice>& choices) {
        const auto count_present = [&](const std::vector<WeightPattern>& set) {
            return std::ranges::count_if(
                set, [&](const WeightPattern& pattern) { return is_present(prefix + for_expert(pattern.name, 0)); });
        };
        for (const WeightChoice& choice : choices) {
            if (!choice.condition.empty() && !is_on(choice.condition)) continue;
            const std::vector<WeightPattern>& set = *std::ranges::max_element(choice.sets, {}, count_present);
            if (choice.is_optional && count_present(set) == 0) continue;
            for (const WeightPattern& pattern : set) {
                const bool is_experts = pattern.name.find('#') != std::string::npos;
                const std::int64_t count = is_experts ? std::max<std::int64_t>(extent_of("experts"), 1) : 1;
                for (std::int64_t expert = 0; expert < count && report_.faults.size() < max_faults; ++expert) {
                    expect(prefix + for_expert(pattern.name, expert), pattern.shape);
                }
            }
        }
    }

    void compare_layers(const WeightBlock& block, bool is_language_model) {
        const std::int64_t stated = count_of(block.count);
        std::int64_t count = stated;
        for (const auto& [name, tensor] : weights_) {
            const std::int64_t last = std::min(number_after(name, block.prefix).value_or(0), std::ssize(weights_));
            if (stated == 0) count = std::max(count, last + 1);
        }
        for (std::int64_t layer = 0; layer < count && report_.faults.size() < max_faults; ++layer) {
            compare_module(fmt::format("{}{}.", block.prefix, layer), block.choices);
        }
        const bool is_listed_whole = is_language_model && !family_.is_open && !is_quantized_ &&
                                     !config_.field({"auto_map"}) && report_.faults.size() < max_faults;
        const std::int64_t drafting = is_language_model ? size_of("num_nextn_predict_layers") : 0;
        for (const auto& [name, tensor] : weights_) {
            const auto layer = number_after(name, block.prefix);
            if (!layer || !is_parameter_name(name) || expected_.contains(name)) continue;
            const bool is_uncounted = name.find(".experts.") != std::string::npos && extent_of("experts") == 0;
            if (*layer < count ? is_listed_whole && !is_uncounted : *layer >= count + drafting) {
                report_.faults.push_back({Fault::unused, name});
            }
        }
    }

    void compare_head() {
        const std::string name = class_of(config_);
        const bool has_classifier = weights_.contains(family_.classifier);
        if (name.ends_with("Classification")) {
            const ValueRef labels = config_.field({"id2label"});
            expect(family_.classifier, {labels.has_members() ? std::to_string(labels.size()) : "_", "hidden"});
        } else if (name.ends_with("ForCausalLM") || name.ends_with("LMHeadModel") || name.ends_with("Generation") ||
                   (name.empty() && !has_classifier)) {
            if (weights_.contains(family_.head) || !is_tied_by(config_).value_or(false)) {
                expect(family_.head, {"vocabulary", "hidden"});
            }
            if (has_classifier && !config_.field({"auto_map"})) {
                report_.faults.push_back({Fault::unused, family_.classifier});
            }
        }
    }

    const Settings& config_;
    Settings language_;
    const HfFamily& family_;
    WeightsByName weights_;
    bool is_quantized_;
    std::map<std::string, std::int64_t> extents_;
    std::set<std::string, std::less<>> expected_;
    WeightReport report_;
};

/// Older files hold buffers that a model computes anew, and a pooler that only some classes have.
bool may_be_absent(const Tensor& tensor) {
    constexpr auto endings = std::to_array<std::string_view>(
        {"inv_freq", ".attn.bias", ".attention.bias", ".masked_bias", ".causal_mask", "._float_tensor"});
    return kind_of(tensor.dtype) != NumberKind::floating || tensor.name.find("pooler.") != std::string::npos ||
           std::ranges::any_of(endings, [&](std::string_view end) { return tensor.name.ends_with(end); });
}

/// The key that a class with a head puts before the names of a base without one, with its dot. "" if there is none.
std::string root_beyond(const WeightsByName& weights, const WeightsByName& base) {
    const auto is_in_base = [&](const auto& weight) { return base.contains(weight.first); };
    if (std::ranges::any_of(weights, is_in_base)) return "";
    for (const auto& [name, tensor] : weights) {
        std::string root = name.substr(0, name.find('.') + 1);
        if (base.contains(name.substr(root.size())) && !has_name_starting(base, root)) return root;
    }
    return "";
}

/// The first key that is not a wrapper's or the usual root.
std::string_view first_own_key(std::string_view name) {
    for (const std::string_view key : split(name, '.')) {
        if (key != "model" && key != "module" && key != "state" && key != "state_dict") return key;
    }
    return "";
}

void add_unselected(std::vector<WeightFault>& faults, const Checkpoint& hf, const WeightsByName& weights,
                    const Settings& language) {
    std::set<std::string_view> own_keys;
    for (const auto& [name, tensor] : weights) own_keys.insert(first_own_key(name));
    for (const Omission& omission : hf.omissions) {
        for (const std::string& name : omission.names) {
            if (omission.kind == Omission::Kind::redundant || !is_parameter_name(name) || weights.contains(name)) {
                continue;
            }
            const bool is_own = role_of(name) == Role::model && own_keys.contains(first_own_key(name));
            if (is_own && !is_for_drafting(name, language)) faults.push_back({Fault::missing, name});
        }
    }
}

}  // namespace

std::optional<WeightReport> compare_with_family(const Checkpoint& hf, const Settings& config) {
    const HfFamily* family = HfFamily::of(config);
    if (family == nullptr || family->layer.empty()) return std::nullopt;
    return FamilyComparer(hf, config, *family).compare();
}

std::vector<WeightFault> compare_with_base(const Checkpoint& hf, const Checkpoint& base, const Settings& config) {
    const WeightsByName weights = weights_by_name(hf);
    const WeightsByName wanted = weights_by_name(base);
    const Settings language = language_settings(config);
    const bool is_packed = has_quantized_weights(config);
    const bool is_tied = is_tied_by(config).value_or(false);
    const std::int64_t tokens = plain_size(language, {"vocab_size"});
    const std::string root = root_beyond(weights, wanted);
    std::vector<WeightFault> faults;
    for (const auto& [name, original] : wanted) {
        if (may_be_absent(*original) || is_for_drafting(name, language)) continue;
        const auto found = weights.find(root + name);
        if (found == weights.end()) {
            const bool has_module = is_packed && has_name_starting(weights, root + name.substr(0, name.rfind('.') + 1));
            if (!has_module && !(is_tied && name.ends_with("lm_head.weight"))) faults.push_back({Fault::missing, name});
            continue;
        }
        Dims shape = original->shape;
        const Tensor& tensor = *found->second;
        if (!shape.empty() && !tensor.shape.empty() && shape[0] == tokens) {
            shape[0] = plain_size(language_settings(Settings::of_hf(hf)), {"vocab_size"});
        }
        if (!is_packed && tensor.shape != shape && tensor.shape != original->shape) {
            faults.push_back(shape_fault(name, tensor, format_shape(shape)));
        }
    }
    return faults;
}

std::vector<WeightFault> evident_faults(const Checkpoint& hf, const Settings& config) {
    constexpr std::array<std::pair<std::string_view, std::string_view>, 2> partners{
        {{".mlp.up_proj.", ".mlp.down_proj."}, {".self_attn.k_proj.", ".self_attn.q_"}}};
    const WeightsByName weights = weights_by_name(hf);
    const Settings language = language_settings(config);
    std::vector<WeightFault> faults;
    for (const auto& [name, tensor] : weights) {
        if (name.ends_with(".weight") && volume(tensor->shape) == 0) {
            faults.push_back({Fault::shape, name, format_shape(tensor->shape) + ", which has no elements"});
        }
        for (const auto& [one, other] : partners) {
            const std::size_t at = name.find(one);
            if (at == std::string::npos || !name.ends_with(".weight")) continue;
            const std::string partner = fmt::format("{}{}", name.substr(0, at), other);
            if (!has_name_starting(weights, partner)) faults.push_back({Fault::missing, partner + "*"});
        }
    }
    if (has_name_starting(weights, "model.layers.0.") && !config.field({"auto_map"})) {
        const std::int64_t layers = std::min(plain_size(config, {"num_hidden_layers"}), std::ssize(weights));
        for (std::int64_t layer = 1; layer < layers; ++layer) {
            const std::string start = fmt::format("model.layers.{}.", layer);
            if (!has_name_starting(weights, start)) faults.push_back({Fault::missing, start + "*"});
        }
        const auto is_of_body = [](const auto& weight) { return weight.first.starts_with("model."); };
        if (class_of(config).ends_with("ForCausalLM") && is_tied_by(config) == false &&
            std::ranges::all_of(weights, is_of_body)) {
            faults.push_back({Fault::missing, "lm_head.weight"});
        }
    }
    add_unselected(faults, hf, weights, language);
    return faults;
}

}  // namespace shardwright::recipes
