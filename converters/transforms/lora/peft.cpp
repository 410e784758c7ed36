/// PEFT's adapters: from the names of their tensors to edits.

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <set>
#include <utility>

#include "converters/model/config_json.h"
#include "converters/transforms/lora/peft_experts.h"
#include "converters/transforms/translate/hf_names.h"
#include "core/base/text.h"

namespace shardwright::lora {
namespace {

/// A file that `save_pretrained` did not write has the adapter's name, such as "default", after the kind of factor.
const RE2 peft_factor_key(
    R"((.+?)((?:\.base_layer)*)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(?:\.(\w[\w-]*))??(\.weight|\.bias)?)");
const RE2 tokens_key(R"((.+?)(?:\.token_adapter)?\.trainable_tokens_delta(?:\.[\w-]+)?)");
const RE2 inner_key(R"(\.(?:token_adapter\.)?base_layer\b)");
const RE2 original_key(R"(\.original_module\b)");
const RE2 copy_key(R"(\.modules_to_save(?:\.default)?\b)");

/// The name in the model that PEFT wrapped.
std::string key_of(const Tensor& tensor) {
    static constexpr std::string_view wrapper = "base_model.model.";
    const std::string name = recipes::without_wrappers(tensor.name);
    const std::size_t at = name.find(wrapper);
    return at == std::string::npos ? name : name.substr(at + wrapper.size());
}

struct Layer : Factors {
    bool is_embedding = false;
};

class PeftReader {
public:
    PeftReader(const Adapter& adapter, const PeftConfig& config, BaseWeights& base)
        : adapter_(adapter), config_(config), base_(base) {}

    Edits read() && {
        for (const Tensor& tensor : adapter_.checkpoint.tensors) keys_.insert(key_of(tensor));
        for (const Tensor& tensor : adapter_.checkpoint.tensors) edits_.attempt(tensor.name, [&] { sort_in(tensor); });
        for (const auto& entry : layers_) {
            edits_.attempt(entry.second.any().name,
                           [&] { add_layer(entry.first.first, entry.first.second, entry.second); });
        }
        if (edits_.unmergeable.empty()) check_absent_parts();
        edits_.tie_of_updates =
            config_.is_set("ensure_weight_tying") ? Replacement::Tie::unknown : Replacement::Tie::broken;
        if (config_.is_set("use_rslora")) edits_.kind = "PEFT rsLoRA";
        if (std::ranges::any_of(layers_, [](const auto& entry) { return entry.second.magnitude != nullptr; })) {
            edits_.kind = "PEFT DoRA";
        }
        return std::move(edits_);
    }

private:
    void sort_in(const Tensor& tensor) {
        const std::string key = key_of(tensor);
        std::string module;
        std::string nesting;
        std::string part;
        std::string owner;
        std::string leaf;
        if (RE2::FullMatch(key, peft_factor_key, &module, &nesting, &part, &owner, &leaf)) {
            Layer& layer = layers_[{module, static_cast<std::size_t>(std::ranges::count(nesting, '.'))}];
            layer.is_embedding = layer.is_embedding || part.starts_with("embedding");
            const Tensor** slot = part.ends_with('A') ? &layer.a : &layer.b;
            if (part == "magnitude_vector") slot = &layer.magnitude;
            if (part == "B" && leaf == ".bias") slot = &layer.bias;
            if (!owner_) owner_ = owner;
            if (std::exchange(*slot, &tensor) != nullptr || owner != *owner_) {
                throw Error(ErrorKind::usage, "The file holds several adapters. Save each with save_pretrained.");
            }
        } else if (RE2::FullMatch(key, tokens_key, &module)) {
            replace_tokens(module, tensor);
        } else if (key.find("lora_") != std::string::npos) {
            throw Error(ErrorKind::unsupported, "It is no part of a LoRA or DoRA. Is the adapter of another variant?");
        } else if (std::string original = key; RE2::Replace(&original, original_key, "")) {
            std::ignore = base_.require(original);  // It is the value before training.
        } else {
            replace(key, tensor);
        }
    }

    /// PEFT loads such an adapter with those parts untrained.
    void check_absent_parts() {
        const auto lacks = [&](const std::string& setting) {
            edits_.notices.push_back(harm(
                "adapter-incomplete",
                "adapter_config.json has {}, but {} has no tensor for it, so that part would stay as in the base. Is "
                "the adapter only a part of a save?",
                setting, adapter_.checkpoint.label));
        };
        const auto has_bias = [](const auto& entry) { return entry.second.bias != nullptr; };
        if (config_.is_set("lora_bias") && std::ranges::none_of(layers_, has_bias)) lacks("lora_bias");
        const auto has_rows = [](const Replacement& one) { return !one.rows.empty(); };
        if (config_.is_set("trainable_token_indices") && std::ranges::none_of(edits_.replacements, has_rows)) {
            lacks("trainable_token_indices");
        }
        // PEFT lists the usual names of a head, whether or not the model has them.
        const ValueRef saved = config_["modules_to_save"];
        for (std::size_t i = 0; saved.is(ValueKind::list) && i < saved.size(); ++i) {
            const std::string_view module = config_json::text_of(saved[i]);
            const std::string inner = fmt::format(".{}.", module);
            const auto is_inside = [&](const std::string& name) {
                return ("." + name).find(inner) != std::string::npos;
            };
            const bool is_kept_tied =
                config_.is_set("ensure_weight_tying") && base_.head() != nullptr && is_inside(base_.head()->name);
            if (!is_kept_tied && std::ranges::none_of(keys_, is_inside) &&
                std::ranges::any_of(base_.tensors(), is_inside, &Tensor::name)) {
                lacks(fmt::format("'{}' in modules_to_save", module));
            }
        }
    }

    void replace(std::string key, const Tensor& tensor) {
        using Tie = Replacement::Tie;
        const bool is_copy = RE2::Replace(&key, copy_key, "");
        if (is_copy && keys_.contains(key)) return;
        const bool is_in_layer = RE2::GlobalReplace(&key, inner_key, "") > 0;
        Tie tie =
            is_copy || config_.lists("modules_to_save", key.substr(0, key.rfind('.'))) ? Tie::broken : Tie::unknown;
        if (is_in_layer || config_.is_set("ensure_weight_tying")) tie = Tie::kept;
        edits_.replace(base_.require(key), tensor, tie);
    }

    void replace_tokens(const std::string& module, const Tensor& tensor) {
        const Tensor& weight = base_.require(module + ".weight");
        ValueRef indices = config_["trainable_token_indices"];
        for (std::size_t i = 0; indices.is(ValueKind::dict) && i < indices.size(); ++i) {
            if (ends_with_keys(module, indices.key(i).as_string())) indices = indices[i];
        }
        if (!indices.is(ValueKind::list) || weight.shape.size() != 2 ||
            tensor.shape != Dims{static_cast<std::int64_t>(indices.size()), weight.shape[1]}) {
            throw Error(ErrorKind::damaged,
                        "Its shape, {}, does not fit trainable_token_indices and '{}', which is {}.",
                        format_shape(tensor.shape), weight.name, format_shape(weight.shape));
        }
        std::vector<std::int64_t> rows(indices.size());
        for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = indices[i].as_integer();
        edits_.replacements.push_back({&weight, tensor, Replacement::Tie::kept, std::move(rows)});
    }

    void add_layer(const std::string& module, std::size_t depth, const Layer& layer) {
        layer.require_pair();
        if (add_expert_updates(module, depth, layer, config_, base_, edits_)) return;
        const std::string name = module + ".weight";
        const Tensor& weight = base_.require(name);
        const std::int64_t rank = layer.a->shape[0];
        const double scale = config_.scale_of(config_.lists("target_parameters", name) ? name : module, rank, edits_);
        const Dims shape = edits_.shape_of(weight);
        const bool is_matrix = layer.a->shape.size() == 2;
        const bool is_transposed = is_matrix && is_stored_transposed(module, layer, shape);
        Update update{
            layer.a->name, &weight,
            is_matrix ? matrix_product(*layer.a, *layer.b, scale, is_transposed) : convolution_product(layer, scale)};
        if (layer.b->shape[1] != rank || shape != shape_of_product(layer, is_transposed)) {
            throw layer.misfit_with(weight.name, shape);
        }
        if (layer.magnitude != nullptr) {
            update.magnitude = magnitude_along(*layer.magnitude, shape, is_transposed ? 1 : 0);
        } else if (config_.is_set("use_dora")) {
            throw Error(ErrorKind::damaged, "use_dora is set, but the layer has no lora_magnitude_vector.");
        }
        if (layer.bias != nullptr) add_bias(base_.require(module + ".bias"), *layer.bias, scale);
        edits_.updates.push_back(std::move(update));
    }

    static Dims shape_of_product(const Layer& layer, bool is_transposed) {
        Dims shape = layer.a->shape;
        shape[0] = layer.b->shape[0];
        if (is_transposed) std::ranges::reverse(shape);
        return shape;
    }

    /// PEFT overwrites `fan_in_fan_out` layer by layer, so that is the last thing to go by.
    bool is_stored_transposed(const std::string& module, const Layer& layer, const Dims& shape) {
        if (layer.is_embedding) return true;
        if (shape.size() != 2) return false;
        if (shape[0] != shape[1]) return layer.a->shape[1] == shape[0];
        if (ends_with_keys(module, "c_proj") || ends_with_keys(module, "q_attn")) {
            const Tensor* beside = base_.find(module.substr(0, module.rfind('.') + 1) + "c_attn.weight");
            if (beside != nullptr && beside->shape.size() == 2) return beside->shape[0] < beside->shape[1];
            if (base_.config().model_type() == "gpt2") return true;
        }
        if (!config_.is_set("fan_in_fan_out")) return false;
        if (may_be_conv1d(module)) return true;
        edits_.notices.push_back(note(
            "fan-in-fan-out-ignored",
            "adapter_config.json sets fan_in_fan_out, but the base's layers are linear ones, stored as [out, in]. The "
            "setting is ignored, as PEFT ignores it for such layers."));
        return false;
    }

    /// Goes by the adapted weights that are not square, or else by the names that transformers gives a Conv1D.
    bool may_be_conv1d(const std::string& module) {
        bool has_linear = false;
        for (const auto& [key, layer] : layers_) {
            if (layer.is_embedding || layer.a == nullptr || layer.a->shape.size() != 2) continue;
            const Tensor* weight = base_.find(key.first + ".weight");
            if (weight == nullptr || weight == base_.head() || weight->shape.size() != 2) continue;
            if (weight->shape[0] == weight->shape[1]) continue;
            if (layer.a->shape[1] == weight->shape[0]) return true;
            has_linear = true;
        }
        const std::string last = module.substr(module.rfind('.') + 1);
        return !has_linear && (base_.config().model_type().empty() || last.starts_with("c_") || last == "q_attn");
    }

    static LowRank convolution_product(const Layer& layer, double scale) {
        const Dims& b = layer.b->shape;
        if (b[1] < layer.a->shape[0] || volume(b) != b[0] * b[1]) {
            throw Error(ErrorKind::unsupported,
                        "Its factor B is {}, as for a convolution with groups, which PEFT cannot merge either.",
                        format_shape(b));
        }
        TensorComposer::AxisMap of_a(layer.a->shape.size() + 1);
        std::iota(of_a.begin(), of_a.end(), 0);
        of_a.front() = TensorComposer::no_axis;
        of_a.back() = 0;
        TensorComposer::AxisMap of_b(of_a.size(), TensorComposer::no_axis);
        of_b.front() = 0;
        of_b.back() = 1;
        return {arranged(*layer.a, of_a), arranged(*layer.b, of_b), static_cast<float>(scale)};
    }

    static Tensor magnitude_along(const Tensor& magnitude, const Dims& shape, std::size_t axis) {
        const auto own_axis = std::ranges::find(magnitude.shape, shape[axis]);
        if (own_axis == magnitude.shape.end() || volume(magnitude.shape) != shape[axis]) {
            throw Error(ErrorKind::damaged, "'{}' is {}, but the layer has {} outputs.", magnitude.name,
                        format_shape(magnitude.shape), shape[axis]);
        }
        TensorComposer::AxisMap axes(shape.size(), TensorComposer::no_axis);
        axes[axis] = static_cast<int>(own_axis - magnitude.shape.begin());
        return arranged(magnitude, axes);
    }

    /// As a product of rank 1.
    void add_bias(const Tensor& bias, const Tensor& change, double scale) {
        if (change.shape.size() != 1 || change.shape != edits_.shape_of(bias)) {
            throw Error(ErrorKind::usage, "'{}' is {}, but '{}' is {}.", change.name, format_shape(change.shape),
                        bias.name, format_shape(bias.shape));
        }
        const LowRank product{constant_tensor("one", {1, 1}, std::array{1.0F}),
                              arranged(change, {0, TensorComposer::no_axis}), static_cast<float>(scale)};
        edits_.updates.push_back({change.name, &bias, product, std::nullopt, true});
    }

    const Adapter& adapter_;
    const PeftConfig& config_;
    BaseWeights& base_;
    Edits edits_{"PEFT LoRA"};
    std::set<std::string> keys_;
    std::optional<std::string> owner_;
    /// By module, and by how many layers lie inside this one.
    std::map<std::pair<std::string, std::size_t>, Layer> layers_;
};

}  // namespace

std::optional<Edits> peft_edits(const Adapter& adapter, BaseWeights& base) {
    const PeftConfig config(adapter);
    const auto is_own = [](const Tensor& tensor) { return RE2::FullMatch(tensor.name, peft_factor_key); };
    if (std::ranges::none_of(adapter.checkpoint.tensors, is_own)) return std::nullopt;
    if (!config.exists() && !adapter.alpha) {
        throw needs_alpha(
            ErrorKind::usage,
            "there is no adapter_config.json, and the tensors do not hold alpha. Put that file beside them.");
    }
    Edits edits = PeftReader(adapter, config, base).read();
    if (!config.exists()) {
        edits.notices.push_back(warning(
            "no-adapter-config",
            "{} has no adapter_config.json, so every scale is taken to be alpha / rank: no rsLoRA and no patterns.",
            adapter.checkpoint.label));
    } else if (adapter.alpha) {
        edits.notices.push_back(
            note("alpha-given", "The given alpha, {}, takes the place of lora_alpha in adapter_config.json{}.",
                 *adapter.alpha, config.is_set("alpha_pattern") ? ", but not of alpha_pattern" : ""));
    }
    return edits;
}

}  // namespace shardwright::lora
