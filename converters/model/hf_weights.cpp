#include "converters/model/hf_weights.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <set>

#include "converters/model/expected_tensors.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::recipes {
namespace {

using Fault = WeightFault::Kind;
using WeightsByName = std::map<std::string, const Tensor*, std::less<>>;

/// A config may claim any number of layers and experts.
constexpr std::size_t most_faults = 10'000;
constexpr std::int64_t most_absent_numbers = 512;

WeightsByName weights_by_name(const Checkpoint& checkpoint) {
    WeightsByName weights;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor) == Role::model) weights.emplace(tensor.name, &tensor);
    }
    return weights;
}

bool has_name_starting(const WeightsByName& weights, std::string_view start) {
    const auto next = weights.lower_bound(start);
    return next != weights.end() && next->first.starts_with(start);
}

std::vector<std::string_view> names_starting(const WeightsByName& weights, std::string_view start) {
    std::vector<std::string_view> names;
    for (auto next = weights.lower_bound(start); next != weights.end() && next->first.starts_with(start); ++next) {
        names.emplace_back(next->first);
    }
    return names;
}

bool is_parameter_name(std::string_view name) {
    return name.ends_with(".weight") || name.ends_with(".bias");
}

bool has_quantized_weights(const ModelConfig& config) {
    return !config.value("quantization_config").is_null() || !config.value("quantization").is_null() ||
           !config.value("compression_config").is_null();
}

bool has_own_code(const ModelConfig& config) {
    return !config.value("auto_map").is_null();
}

/// 0 unless it is one number: some models have a list, with a size for each layer.
std::int64_t plain_size(const ModelConfig& config, std::string_view name) {
    const Json size = config.value(name);
    return size.is_number_integer() ? std::max<std::int64_t>(size.get<std::int64_t>(), 0) : 0;
}

std::optional<std::int64_t> number_after(std::string_view name, std::string_view start) {
    if (!name.starts_with(start)) return std::nullopt;
    name.remove_prefix(start.size());
    return parse_integer(name.substr(0, name.find('.')));
}

/// Tells the modules that predict further tokens, which transformers does not load.
class DraftModules {
public:
    explicit DraftModules(const ModelConfig& config)
        : layers_(plain_size(config, "num_hidden_layers")),
          has_such_layers_(plain_size(config, "num_nextn_predict_layers") > 0) {}

    [[nodiscard]] bool have(std::string_view name) const {
        const std::size_t at = name.find("layers.");
        const auto layer = at == std::string_view::npos ? std::nullopt : number_after(name.substr(at), "layers.");
        return name.find("mtp") != std::string_view::npos || (has_such_layers_ && layer >= layers_);
    }

private:
    std::int64_t layers_;
    bool has_such_layers_;
};

WeightFault shape_fault(const std::string& name, const Tensor& tensor, const Dims& wanted) {
    return {Fault::shape, name, fmt::format("{}, not {}", format_shape(tensor.shape), format_shape(wanted))};
}

/// What holding the weights against a part of a family's tree has shown.
struct Tally {
    std::vector<WeightFault> faults;
    std::vector<std::string> present;
    /// What stands before each outermost index, such as "model.layers.", and its count.
    std::map<std::string, std::int64_t> stacks;

    void add(Tally other) {
        std::ranges::move(other.faults, std::back_inserter(faults));
        std::ranges::move(other.present, std::back_inserter(present));
        stacks.merge(other.stacks);
    }

    [[nodiscard]] bool is_sound() const { return faults.empty() && !present.empty(); }

    /// Takes the place of this if the files have more of it, or as much and in better shapes.
    void consider(Tally other) {
        const bool is_as_full = other.present.size() == present.size() && !present.empty();
        if (is_as_full ? other.faults.size() < faults.size() : other.present.size() > present.size()) {
            *this = std::move(other);
        }
    }
};

class FamilyComparer {
public:
    FamilyComparer(const Model& hf, FamilyTensors tensors)
        : config_(hf.config),
          tensors_(std::move(tensors)),
          scope_(hf),
          weights_(weights_by_name(hf.checkpoint)),
          is_quantized_(has_quantized_weights(hf.config)) {
        // A config that names no class goes with any head.
        const bool is_headless = !tensors_.root().empty() && !has_name_starting(weights_, tensors_.root());
        if (class_of(config_).empty() && (is_headless || weights_.contains(tensors_.classifier()))) {
            scope_.assume("task", "Model");
        }
    }

    WeightReport compare() && {
        Tally tally = tally_of(tensors_.tree(), "");
        if (has_stand_in_) {
            std::erase_if(tally.faults, [&, embedding = tensors_.embedding()](const WeightFault& fault) {
                return fault.kind == Fault::missing && fault.name == embedding;
            });
        }
        if (tally.faults.size() < most_faults) add_unused(tally);
        const auto has_layer = [&](const auto& stack) { return has_name_starting(weights_, stack.first); };
        return {std::move(tally.faults), tally.present.size(),
                tally.present.size() > 2 || std::ranges::any_of(tally.stacks, has_layer)};
    }

private:
    [[nodiscard]] bool holds(const std::optional<Formula>& formula) {
        return formula && formula->holds(scope_.at(indices_));
    }

    /// Under the key that fits the files best.
    Tally tally_of(const TensorNode& node, const std::string& prefix) {
        Tally best = for_each_index(node, prefix + node.key);
        for (const auto& [key, condition] : node.other_keys) {
            if (!best.is_sound() && holds(condition)) best.consider(for_each_index(node, prefix + key));
        }
        return best;
    }

    Tally for_each_index(const TensorNode& node, const std::string& name) {
        const std::size_t open = name.find('{');
        if (open == std::string::npos) return tally_at(node, name);
        const std::size_t close = name.find('}', open);
        const std::string start = name.substr(0, open);
        const std::string index = name.substr(open + 1, close - open - 1);
        const std::int64_t count = scope_.count_of(index, indices_);
        Tally tally;
        if (indices_.empty()) tally.stacks[start] = count;
        for (const std::int64_t number : numbers_to_visit(start, count)) {
            if (tally.faults.size() >= most_faults) break;
            indices_[index] = number;
            tally.add(for_each_index(node, fmt::format("{}{}{}", start, number, name.substr(close + 1))));
        }
        indices_.erase(index);
        return tally;
    }

    /// Those below `count` that follow `start` in a name, and the first of those that do not.
    [[nodiscard]] std::set<std::int64_t> numbers_to_visit(const std::string& start, std::int64_t count) const {
        std::set<std::int64_t> numbers;
        for (const std::string_view name : names_starting(weights_, start)) {
            const std::int64_t number = number_after(name, start).value_or(count);
            if (number >= 0 && number < count) numbers.insert(number);
        }
        for (std::int64_t number = 0, absent = 0; number < count && absent < most_absent_numbers; ++number) {
            if (numbers.insert(number).second) ++absent;
        }
        return numbers;
    }

    Tally tally_at(const TensorNode& node, const std::string& name) {
        if (node.condition && !holds(node.condition)) return {};
        Tally tally = node.row ? tally_of_row(tensors_.rows()[*node.row], name) : Tally();
        for (const TensorNode& member : node.members) tally.add(tally_of(member, name));
        for (const TensorNode& form : node.other_forms) {
            if (!tally.is_sound()) tally.consider(tally_at(form, name));
        }
        return tally.present.empty() && holds(node.optional) ? Tally() : std::move(tally);
    }

    Tally tally_of_row(const TensorRow& row, const std::string& name) {
        Tally tally;
        const bool is_tied = holds(row.tied);
        has_head_ = has_head_ || row.part == TensorRow::Part::head;
        const auto found = weights_.find(name);
        if (found == weights_.end() && !has_codes_for(name)) {
            if (!is_tied) tally.faults.push_back({Fault::missing, name});
            return tally;
        }
        tally.present.push_back(name);
        has_stand_in_ = has_stand_in_ || is_tied;
        if (found == weights_.end() || may_be_packed(*found->second)) return tally;
        const Dims shape = scope_.shape_of(row, indices_);
        if (found->second->shape != shape) tally.faults.push_back(shape_fault(name, *found->second, shape));
        return tally;
    }

    /// Each scheme of quantisation has names of its own for the packed numbers, which lie beside their scales.
    [[nodiscard]] bool has_codes_for(const std::string& name) const {
        static const RE2 companion("bias|scale|zero|g_idx|shape|max|quant_|offset|SCB|format");
        if (!is_quantized_ || name.ends_with("bias")) return false;
        const std::string stem = name.ends_with(".weight") ? name.substr(0, name.rfind('.') + 1) : name;
        return std::ranges::any_of(names_starting(weights_, stem), [&](std::string_view other) {
            return !RE2::PartialMatch(other.substr(stem.size()), companion);
        });
    }

    /// bitsandbytes may store its codes as any dtype, with their state below the weight's name.
    [[nodiscard]] bool may_be_packed(const Tensor& tensor) const {
        if (!is_quantized_ && tensor.quantized_with.empty()) return false;
        return kind_of(tensor.dtype) != NumberKind::floating || has_name_starting(weights_, tensor.name + ".") ||
               (!tensor.quantized_with.empty() && width_of(tensor.dtype) > 1);
    }

    /// A layer that predicts further tokens follows the others, and joins the embedding to the hidden state.
    [[nodiscard]] bool is_draft_layer(const std::string& start, std::int64_t layer) const {
        return std::ranges::any_of(std::array{"eh_proj", "enorm", "hnorm"}, [&](const char* module) {
            return has_name_starting(weights_, fmt::format("{}{}.{}.", start, layer, module));
        });
    }

    /// Outside the layers a file may have further heads. Within them, so may a quantiser and a model's own code.
    void add_unused(Tally& tally) const {
        const std::set<std::string_view> used(tally.present.begin(), tally.present.end());
        const bool is_open = is_quantized_ || has_own_code(config_);
        for (const auto& [start, count] : tally.stacks) {
            for (const std::string_view name : names_starting(weights_, start)) {
                const std::optional<std::int64_t> layer = number_after(name, start);
                if (!layer || used.contains(name) || (!is_parameter_name(name) && !tensors_.match(name))) continue;
                if (*layer < count ? !is_open : !is_draft_layer(start, *layer)) {
                    tally.faults.push_back({Fault::unused, std::string(name)});
                }
            }
        }
        const std::string classifier = tensors_.classifier();
        if (has_head_ && weights_.contains(classifier) && !used.contains(classifier) && !has_own_code(config_)) {
            tally.faults.push_back({Fault::unused, classifier});
        }
    }

    const ModelConfig& config_;
    FamilyTensors tensors_;
    FormulaScope scope_;
    WeightsByName weights_;
    bool is_quantized_;
    Indices indices_;
    bool has_head_ = false;
    /// Whether a weight that is tied to the embedding is there. transformers takes it for an absent embedding.
    bool has_stand_in_ = false;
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
                    const DraftModules& drafts) {
    std::set<std::string_view> own_keys;
    for (const auto& [name, tensor] : weights) own_keys.insert(first_own_key(name));
    for (const Omission& omission : hf.omissions) {
        for (const std::string& name : omission.names) {
            if (omission.kind == Omission::Kind::redundant || !is_parameter_name(name) || weights.contains(name)) {
                continue;
            }
            const bool is_own = role_of(name) == Role::model && own_keys.contains(first_own_key(name));
            if (is_own && !drafts.have(name)) faults.push_back({Fault::missing, name});
        }
    }
}

}  // namespace

std::optional<WeightReport> compare_with_family(const Model& hf) {
    std::optional<FamilyTensors> tensors = tensors_of(hf);
    if (!tensors) return std::nullopt;
    FamilyComparer comparer(hf, std::move(*tensors));
    return in_context(hf.config.label(), [&] { return std::move(comparer).compare(); });
}

std::vector<WeightFault> compare_with_base(const Model& hf, const Model& base) {
    const WeightsByName weights = weights_by_name(hf.checkpoint);
    const WeightsByName wanted = weights_by_name(base.checkpoint);
    const DraftModules drafts(base.config);
    const bool is_packed = has_quantized_weights(base.config);
    const bool is_tied = is_head_tied(base).value_or(false);
    const std::int64_t tokens = plain_size(base.config, "vocab_size");
    const std::string root = root_beyond(weights, wanted);
    std::vector<WeightFault> faults;
    for (const auto& [name, original] : wanted) {
        if (may_be_absent(*original) || drafts.have(name)) continue;
        const auto found = weights.find(root + name);
        if (found == weights.end()) {
            const bool has_module = is_packed && has_name_starting(weights, root + name.substr(0, name.rfind('.') + 1));
            if (!has_module && !(is_tied && name.ends_with("lm_head.weight"))) faults.push_back({Fault::missing, name});
            continue;
        }
        Dims shape = original->shape;
        const Tensor& tensor = *found->second;
        if (!shape.empty() && !tensor.shape.empty() && shape[0] == tokens) {
            shape[0] = plain_size(hf.config, "vocab_size");
        }
        if (!is_packed && tensor.shape != shape && tensor.shape != original->shape) {
            faults.push_back(shape_fault(name, tensor, shape));
        }
    }
    return faults;
}

std::vector<WeightFault> evident_faults(const Model& hf) {
    constexpr std::array<std::pair<std::string_view, std::string_view>, 2> partners{
        {{".mlp.up_proj.", ".mlp.down_proj."}, {".self_attn.k_proj.", ".self_attn.q_"}}};
    const WeightsByName weights = weights_by_name(hf.checkpoint);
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
    if (has_name_starting(weights, "model.layers.0.") && !has_own_code(hf.config)) {
        const std::int64_t layers = std::min(plain_size(hf.config, "num_hidden_layers"), std::ssize(weights));
        for (std::int64_t layer = 1; layer < layers; ++layer) {
            const std::string start = fmt::format("model.layers.{}.", layer);
            if (!has_name_starting(weights, start)) faults.push_back({Fault::missing, start + "*"});
        }
        const auto is_of_body = [](const auto& weight) { return weight.first.starts_with("model."); };
        if (class_of(hf.config).ends_with("ForCausalLM") && is_head_tied(hf) == false &&
            std::ranges::all_of(weights, is_of_body)) {
            faults.push_back({Fault::missing, "lm_head.weight"});
        }
    }
    add_unselected(faults, hf.checkpoint, weights, DraftModules(hf.config));
    return faults;
}

}  // namespace shardwright::recipes
