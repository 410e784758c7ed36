#include "converters/model/trainer_settings.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright {
namespace {

/// Each head makes work, whether or not the tensors have it.
constexpr std::int64_t most_stated_heads = 16'384;

/// A field that has 0 or 1 for each layer, or a period in their place.
struct LayerFrequency {
    const char* name;
    bool (*at)(std::int64_t layer, std::int64_t period);
    bool if_absent;
};

constexpr auto layer_frequencies = std::to_array<LayerFrequency>({
    {"moe_layer_freq", [](std::int64_t layer, std::int64_t period) { return layer % period == 0; }, true},
    {"linear_attention_freq", [](std::int64_t layer, std::int64_t period) { return (layer + 1) % period != 0; }, false},
    {"window_attn_skip_freq", [](std::int64_t layer, std::int64_t period) { return (layer + 1) % period != 0; }, true},
    {"no_rope_freq", [](std::int64_t layer, std::int64_t period) { return (layer + 1) % period == 0; }, false},
});

template <typename At>
Json for_each_layer(std::int64_t layers, const At& at) {
    Json list = Json::array();
    for (std::int64_t layer = 0; layer < layers; ++layer) list.push_back(at(layer));
    return list;
}

std::int64_t count_or_zero(const Json& value) {
    return value.is_number_integer() ? value.get<std::int64_t>() : 0;
}

std::string text_or_empty(const Json& value) {
    return value.is_string() ? value.get<std::string>() : "";
}

Json by_layer(const LayerFrequency& frequency, const Json& given, std::int64_t layers) {
    const std::int64_t period = count_or_zero(given);
    const bool is_list = given.is_array() && std::ssize(given) >= layers;
    if (!is_list && period < 1 && is_set(given)) return given;
    return for_each_layer(layers, [&](std::int64_t layer) {
        if (is_list) return is_set(given[layer]) ? 1 : 0;
        return (period > 0 ? frequency.at(layer, period) : frequency.if_absent) ? 1 : 0;
    });
}

/// Gemma's layers, of which `local` have a window and then `global` have none.
Json interleaved_layers(std::int64_t local, std::int64_t global, std::int64_t layers) {
    return for_each_layer(layers, [&](std::int64_t layer) {
        return layer % (local + global) < local ? "sliding_attention" : "full_attention";
    });
}

/// Leaves the decoder's layers in the pattern, and moves those that predict further tokens to their own fields.
void complete_pattern(Json& fields) {
    Json& given = fields["hybrid_layer_pattern"];
    std::string whole = text_or_empty(given);
    for (std::size_t i = 0; given.is_array() && i < given.size(); ++i) whole += text_or_empty(given[i]);
    std::erase(whole, '|');
    if (whole.empty()) return;
    const auto parts = split(whole, '/');
    given = std::string(parts[0]);
    fields["num_layers"] = parts[0].size();
    fields["rope_scaling"] = false;  // HybridModel has no such scaling, whatever the args say.
    if (parts.size() > 1) {
        fields.update({{"mtp_num_layers", parts.size() - 1}, {"mtp_hybrid_override_pattern", std::string(parts[1])}});
    }
    if (whole.find('E') == std::string::npos) fields["num_moe_experts"] = nullptr;
    if (whole.find('G') != std::string::npos) fields["experimental_attention_variant"] = "gdn";
    if (whole.find('D') != std::string::npos) fields["experimental_attention_variant"] = "dsa";
}

void complete_layers(Json& fields, std::int64_t layers) {
    Json& window = fields["window_size"];
    if (window == Json::array({-1, 0})) window = nullptr;
    if (fields["experimental_attention_variant"] == "gated_delta_net") fields["experimental_attention_variant"] = "gdn";
    const Json none = for_each_layer(layers, [](std::int64_t) { return 0; });
    for (const LayerFrequency& frequency : layer_frequencies) {
        fields[frequency.name] = by_layer(frequency, fields[frequency.name], layers);
    }
    if (layers > 0 && fields["window_attn_skip_freq"] == none) window = nullptr;
    if (window.is_null()) fields["window_attn_skip_freq"] = none;
    if (fields["num_moe_experts"].is_null()) fields["moe_layer_freq"] = none;
    if (fields["experimental_attention_variant"] != "gdn") fields["linear_attention_freq"] = none;

    Json& interleaved = fields["interleaved_attn_pattern"];
    if (interleaved.is_array() && interleaved.size() == 2 && interleaved[0].is_number()) {
        const auto count = [&](int i) { return std::clamp<std::int64_t>(count_or_zero(interleaved[i]), 0, layers); };
        if (count(0) + count(1) > 0) interleaved = interleaved_layers(count(0), count(1), layers);
    }
    const std::string pattern = text_or_empty(fields["hybrid_layer_pattern"]);
    const Json& sparse = fields["moe_layer_freq"];
    Json& dense = fields["dense_layers"] = Json::array();
    for (std::int64_t layer = 0; layer < layers; ++layer) {
        const bool has_experts = !sparse.is_array() || std::ssize(sparse) < layers || is_set(sparse[layer]);
        if (pattern.empty() ? !has_experts : pattern[layer] == '-') dense.push_back(layer);
    }
}

void complete_attention(Json& fields) {
    const std::int64_t hidden = count_or_zero(fields["hidden_size"]);
    const std::int64_t heads = count_or_zero(fields["num_attention_heads"]);
    if (fields["num_query_groups"].is_null()) fields["num_query_groups"] = fields["num_attention_heads"];
    if (fields["kv_channels"].is_null() && heads > 0 && hidden > 0) fields["kv_channels"] = hidden / heads;
    if (const std::int64_t size = count_or_zero(fields["mamba_head_dim"]); fields["mamba_num_heads"].is_null()) {
        fields["mamba_num_heads"] = 2 * hidden / std::max<std::int64_t>(size, 1);
    }
    if (is_set(fields["add_bias_linear"])) fields["add_qkv_bias"] = true;
    if (fields["dsa_indexer_skip_topk_offset"] == 0) fields["dsa_indexer_skip_topk_offset"] = 1;

    Json& positions = fields["position_embedding_type"];
    const bool is_latent = is_set(fields["multi_latent_attention"]);
    const std::int64_t channels =
        is_latent ? count_or_zero(fields["qk_head_dim"]) + count_or_zero(fields["qk_pos_emb_head_dim"])
                  : count_or_zero(fields["kv_channels"]);
    if (say_the_same(fields["softmax_scale"], 1 / std::sqrt(static_cast<double>(channels)))) {
        fields["softmax_scale"] = nullptr;
    }
    // Latent attention rotates by its own `rope_type`.
    if (is_latent && positions != "learned_absolute") positions = "rope";
    if (positions == "yarn" && fields["yarn_rotary_scaling_factor"] == 1) positions = "rope";
    if (fields["rope_type"] == "yarn" && fields["rotary_scaling_factor"] == 1) fields["rope_type"] = "rope";
    if (fields["seq_len_interpolation_factor"] == 1) fields["seq_len_interpolation_factor"] = nullptr;
}

void complete_experts(Json& fields) {
    if (fields["moe_ffn_hidden_size"].is_null()) fields["moe_ffn_hidden_size"] = fields["ffn_hidden_size"];
    if (!is_set(fields["moe_router_topk_scaling_factor"])) fields["moe_router_topk_scaling_factor"] = 1.0;
    if (!is_set(fields["moe_router_group_topk"]) ||
        fields["moe_router_group_topk"] == fields["moe_router_num_groups"]) {
        fields["moe_router_group_topk"] = fields["moe_router_num_groups"] = nullptr;
    }
    // The other kinds only add a loss.
    const std::string balancing = dump_json(fields["moe_router_load_balancing_type"]);
    if (balancing.find("sinkhorn") == std::string::npos && balancing.find("quantile") == std::string::npos) {
        fields["moe_router_load_balancing_type"] = nullptr;
    }
}

/// Tools write 0 or -1 for a size that is not set.
Json checked_field(const MegatronField& field, const Json& value, const std::string& label) {
    const bool is_size = !field.size_key.empty();
    if (value.is_null() || (is_size && value.is_number() && value.get<double>() < 1)) return field.usual;
    const bool is_number = value.is_number();
    if (is_number && !std::isfinite(value.get<double>())) {
        throw Error(ErrorKind::damaged, "{}: {} cannot be {}", label, field.name, value.get<double>());
    }
    if (is_size ? !is_number : field.usual.is_number() && !is_number && !value.is_array()) {
        throw Error(ErrorKind::damaged, "{}: {} must be a number, not {}", label, field.name, dump_json(value));
    }
    Json typed = typed_like(is_size ? Json(0) : field.usual, value);
    if (is_size && (!typed.is_number_integer() || typed.get<double>() >= 0x1p31)) {
        throw Error(ErrorKind::damaged, "{}: {} cannot be {}", label, field.name, dump_json(value));
    }
    return typed;
}

/// A function stands as its name. `room` bounds what a value that shares its parts can grow to.
Json json_of_setting(ValueRef value, std::int64_t& room, int depth = 0) {
    const ValueRef plain = value.plain();
    if (const ValueRef function = plain.find("_target_"); function.is(ValueKind::text)) {
        return std::string(function.as_string());
    }
    if ((plain.is(ValueKind::list) || plain.is(ValueKind::tuple)) && depth < 2 &&
        static_cast<std::int64_t>(plain.size()) <= room) {
        room -= static_cast<std::int64_t>(plain.size());
        Json list = Json::array();
        for (std::size_t i = 0; i < plain.size(); ++i) list.push_back(json_of_setting(plain[i], room, depth + 1));
        return list;
    }
    switch (plain.kind()) {
        case ValueKind::absent:
        case ValueKind::none: return {};
        case ValueKind::boolean: return plain.as_boolean();
        case ValueKind::integer: return plain.as_integer();
        case ValueKind::real: return plain.as_real();
        case ValueKind::text: return std::string(plain.as_string().substr(0, 1 << 14));
        case ValueKind::symbol: return std::string(plain.type_name());
        default: return plain.has_members() && plain.size() == 0 ? Json() : Json(describe(plain));
    }
}

/// Reads the fields under all the names that they have had.
class TrainerReader {
public:
    explicit TrainerReader(const recipes::Settings& file) : file_(file) {
        for (const MegatronField& field : megatron_fields()) read_field(field);
        read_activation();
        read_rope();
        if (raw("group_query_attention") == false) fields["num_query_groups"] = nullptr;
        if (!fields.contains("add_bias_linear")) read_negated("add_bias_linear", "disable_bias_linear");
        read_negated("share_embeddings_and_output_weights", "untie_embeddings_and_output_weights");
        if (lower_case(text_or_empty(raw("normalization"))) == "rmsnorm") fields["normalization"] = "RMSNorm";
        if (fields.contains("window_size")) read_window();
    }

    [[nodiscard]] std::vector<std::string> unclassed() const {
        const bool is_only_the_models = file_.mentions("_target_");
        const bool has_experts = is_set(fields.value("num_moe_experts", Json()));
        std::vector<std::string> found;
        for (const std::string& name : file_.names()) {
            const Json value = raw(name);
            if (!is_set(value) || (!has_experts && name.starts_with("moe_"))) continue;
            if ((is_only_the_models || sounds_like_the_models(name)) && !is_classed_in_trainer(name)) {
                found.push_back(setting_text(name, value));
            }
        }
        return found;
    }

    Json fields = Json::object();
    std::map<std::string, std::string> texts;

private:
    [[nodiscard]] Json raw(std::string_view name) const {
        std::int64_t room = 4 * most_stated_layers;
        return json_of_setting(file_.field({name}), room);
    }

    void take(const std::string& field, Json value, const std::string& source) {
        fields[field] = std::move(value);
        texts[field] = setting_text(source, raw(source));
    }

    /// The first name that is set counts.
    void read_field(const MegatronField& field) {
        std::array names{field.name, field.argument, field.other_name};
        // `args` have a `seq_length` too, which is the job's, and NeMo's factor stands beside an unused one.
        if (field.name == "seq_length" || field.name == "rope_scaling_factor") std::ranges::reverse(names);
        for (const std::string& name : names) {
            if (name.empty() || !file_.mentions(name)) continue;
            Json value = raw(name);
            const Json before = fields.value(field.name, Json());
            if (before.is_null() || (before == false && value == true)) take(field.name, std::move(value), name);
        }
    }

    void read_negated(const char* field, const char* source) {
        if (const Json value = raw(source); value.is_boolean()) take(field, value == false, source);
    }

    void read_activation() {
        const auto imply = [&](const char* source, const std::string& function, bool is_gated) {
            if (!is_set(raw("activation_func"))) take("activation_func", function, source);
            if (raw("gated_linear_unit") != true) take("gated_linear_unit", is_gated, source);
        };
        if (const Json swiglu = raw("swiglu"); !swiglu.is_null()) {
            imply("swiglu", is_set(swiglu) ? "silu" : "gelu", is_set(swiglu));
        }
        if (is_set(raw("squared_relu"))) imply("squared_relu", "squared_relu", false);
        if (is_set(raw("quick_geglu"))) imply("quick_geglu", "quick_gelu", true);
        if (const std::string nemos = text_or_empty(raw("activation")); !nemos.empty()) {
            imply("activation",
                  nemos.ends_with("swiglu") ? "silu"
                  : nemos == "squared-relu" ? "squared_relu"
                                            : nemos,
                  nemos.ends_with("glu"));
        }
        if (const std::string function = text_or_empty(raw("activation_func")); !function.empty()) {
            const std::string name = function.substr(function.rfind('.') + 1);
            // The fused kernel computes the approximation.
            const bool is_fused = raw("bias_activation_fusion") == true && raw("gated_linear_unit") == true;
            fields["activation_func"] = name == "openai_gelu" || (name == "gelu" && is_fused) ? "fast_gelu" : name;
            if (function.ends_with(".NemotronHConfigBase.<lambda>")) fields["activation_func"] = "squared_relu";
        }
    }

    void read_window() {
        fields.emplace("window_attn_skip_freq", nullptr);
        // Only Gemma's is one number. Unlike Megatron-Bridge's, NeMo's does not count the present token.
        const std::int64_t size = count_or_zero(fields["window_size"]);
        if (size > 0 && size < 1 << 30 && text_or_empty(raw("_target_")).starts_with("nemo.")) {
            fields["window_size"] = size + 1;
            fields["qk_layernorm"] = true;  // Its layers have these norms, whatever the config says.
        }
    }

    void read_rope() {
        if (is_set(raw("use_rotary_position_embeddings"))) fields["position_embedding_type"] = "rope";
        // NeMo's class for Llama 3.1 always scales.
        if (is_set(raw("scale_factor")) && !file_.mentions("scale_positional_embedding")) {
            take("rope_scaling", true, "scale_factor");
        }
        // A file that knows of one kind of scaling denies the others.
        if (!fields.contains("rope_scaling") && !fields.contains("seq_len_interpolation_factor")) return;
        for (const char* name : {"rope_scaling", "seq_len_interpolation_factor", "low_freq_factor", "high_freq_factor",
                                 "old_context_len"}) {
            fields.emplace(name, nullptr);
        }
    }

    const recipes::Settings& file_;
};

char attention_symbol(const TrainerSettings& settings) {
    if (settings.value("experimental_attention_variant") == "dsa") return 'D';
    return is_set(settings.value("multi_latent_attention")) ? '+' : '*';
}

}  // namespace

TrainerSettings::TrainerSettings(Json stated, std::string label)
    : stated_(std::move(stated)), label_(std::move(label)) {
    for (const MegatronField& field : megatron_fields()) {
        values_[field.name] = checked_field(field, stated_.value(field.name, Json()), label_);
    }
    complete_pattern(values_);
    const std::int64_t layers = count_or_zero(values_["num_layers"]);
    for (const auto& [name, most] :
         {std::pair("num_layers", most_stated_layers), {"num_attention_heads", most_stated_heads}}) {
        if (const std::int64_t count = count_or_zero(values_[name]); count > most) {
            throw Error(ErrorKind::unsupported, "{}: {} is {}, and the limit is {}", label_, name, count, most);
        }
    }
    complete_layers(values_, layers);
    complete_attention(values_);
    complete_experts(values_);
    const Formula::Lookup lookup = [&](std::string_view name) { return value(name); };
    for (const MegatronField& field : megatron_fields()) {
        if (in_context(label_, [&] { return field.has_effect.holds(lookup); })) effective_.insert(field.name);
    }
}

TrainerSettings TrainerSettings::of(const recipes::Settings& file) {
    if (!file) return {};
    TrainerReader reader(file);
    TrainerSettings settings(reader.fields, file.label());
    settings.unclassed_ = reader.unclassed();
    settings.texts_ = std::move(reader.texts);
    settings.trained_length_ = file.size({"seq_length"}).value_or(0);
    return settings;
}

TrainerSettings TrainerSettings::of(const Checkpoint& checkpoint) {
    TrainerSettings settings = of(recipes::Settings::of_trainer(checkpoint));
    const auto has = [&](std::string_view ending) { return find_weight_ending(checkpoint, ending) != nullptr; };
    if (!settings || !has("linear_proj.weight")) return settings;
    Json shown{{"add_bias_linear", has("linear_proj.bias")},
               {"add_qkv_bias", has("linear_qkv.bias")},
               {"qk_layernorm", has("q_layernorm.weight") || has("linear_kv_up_proj.weight")}};
    for (const auto& field : settings.stated().items()) {
        if (!field.value().is_null()) shown.erase(field.key());
    }
    return shown.empty() ? settings : settings.with(shown);
}

Json TrainerSettings::model_fields() const {
    Json fields = Json::object();
    for (const auto& field : stated_.items()) {
        const bool is_needed =
            has_effect(field.key()) || find_megatron_field(field.key())->is("written_without_effect");
        if (is_needed && !field.value().is_null()) fields[field.key()] = field.value();
    }
    return fields;
}

Json TrainerSettings::value(std::string_view name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? Json() : *found;
}

Json TrainerSettings::shortest(const std::string& name) const {
    Json whole = value(name);
    const std::int64_t layers = count_or_zero(value("num_layers"));
    const auto* frequency = std::ranges::find(layer_frequencies, name, &LayerFrequency::name);
    const bool is_frequency = frequency != layer_frequencies.end();
    if (is_frequency && (!has_effect(name) || by_layer(*frequency, {}, layers) == whole)) return {};
    for (std::int64_t period = 2; period <= layers && whole.is_array(); ++period) {
        if (name == "interleaved_attn_pattern" && interleaved_layers(period - 1, 1, layers) == whole) {
            return {period - 1, 1};
        }
        if (is_frequency && layers % period == 0 && by_layer(*frequency, period, layers) == whole) return period;
    }
    return whole;
}

bool TrainerSettings::is_default(std::string_view name) const {
    const MegatronField* field = find_megatron_field(name);
    return field != nullptr && say_the_same(shortest(field->name), field->usual);
}

std::string TrainerSettings::text_of(const std::string& name) const {
    const auto text = texts_.find(name);
    return text != texts_.end() ? text->second : setting_text(name, shortest(name));
}

TrainerSettings TrainerSettings::with(const Json& changes) const {
    Json stated = stated_;
    stated.update(changes);
    TrainerSettings changed(std::move(stated), label_);
    changed.texts_ = texts_;
    changed.unclassed_ = unclassed_;
    changed.trained_length_ = trained_length_;
    return changed;
}

TrainerSettings TrainerSettings::as_gpt_model() const {
    const std::string pattern = text_or_empty(value("hybrid_layer_pattern"));
    if (pattern.empty() || pattern.size() % 2 != 0) return *this;
    const char attention = attention_symbol(*this);
    Json changes{{"hybrid_layer_pattern", nullptr}, {"num_layers", pattern.size() / 2}};
    if (has_effect("dsa_indexer_skip_topk_offset")) {
        const std::int64_t period = count_or_zero(value("dsa_indexer_topk_freq"));
        const std::int64_t offset = count_or_zero(value("dsa_indexer_skip_topk_offset"));
        if (period % 2 != 0 || offset % 2 != 1) return *this;
        changes.update({{"dsa_indexer_topk_freq", period / 2}, {"dsa_indexer_skip_topk_offset", (offset / 2) + 1}});
    }
    for (const char* name : {"rope_scaling", "experimental_attention_variant", "num_moe_experts", "mtp_num_layers"}) {
        changes[name] = value(name);
    }
    for (std::size_t i = 0; i < pattern.size(); i += 2) {
        if ((pattern[i] != attention && pattern[i] != 'G') || (pattern[i + 1] != '-' && pattern[i + 1] != 'E')) {
            return *this;
        }
        changes["linear_attention_freq"].push_back(pattern[i] == 'G' ? 1 : 0);
        changes["moe_layer_freq"].push_back(pattern[i + 1] == 'E' ? 1 : 0);
        for (const char* name : {"window_attn_skip_freq", "no_rope_freq"}) {
            const Json& all = values_[name];
            if (states(name) && all.is_array() && i < all.size()) changes[name].push_back(all[i]);
        }
    }
    return with(changes);
}

TrainerSettings TrainerSettings::as_hybrid_model() const {
    if (is_set(value("hybrid_layer_pattern"))) return *this;
    const auto is_on = [&](const char* name, std::int64_t layer) {
        const Json& all = values_[name];
        return all.is_array() && layer < std::ssize(all) && is_set(all[layer]);
    };
    std::string pattern;
    Json changes{{"moe_layer_freq", nullptr}, {"linear_attention_freq", nullptr}};
    for (std::int64_t layer = 0; layer < count_or_zero(value("num_layers")); ++layer) {
        pattern += is_on("linear_attention_freq", layer) ? 'G' : attention_symbol(*this);
        pattern += is_on("moe_layer_freq", layer) ? 'E' : '-';
        for (const char* name : {"window_attn_skip_freq", "no_rope_freq"}) {
            for (int half = 0; half < 2 && states(name); ++half) changes[name].push_back(is_on(name, layer) ? 1 : 0);
        }
    }
    changes["hybrid_layer_pattern"] = pattern;
    if (has_effect("dsa_indexer_skip_topk_offset")) {
        const auto doubled = [&](const char* name) {
            return 2 * std::clamp<std::int64_t>(count_or_zero(value(name)), 1, 1 << 30);
        };
        changes.update({{"dsa_indexer_topk_freq", doubled("dsa_indexer_topk_freq")},
                        {"dsa_indexer_skip_topk_offset", doubled("dsa_indexer_skip_topk_offset") - 1}});
    }
    return with(changes);
}

std::vector<std::string> TrainerSettings::differences(const TrainerSettings& other) const {
    std::vector<std::string> names;
    for (const MegatronField& field : megatron_fields()) {
        if (!has_effect(field.name) && !other.has_effect(field.name)) continue;
        const Json own = value(field.name);
        const Json others = other.value(field.name);
        // On text the two kinds of RoPE are one, so a language model may be trained without its tower.
        const auto is_rope = [](const Json& kind) { return kind == "rope" || kind == "mrope"; };
        if (field.name == "position_embedding_type" && is_rope(own) && is_rope(others)) continue;
        if (field.name == "mrope_section" && has_effect(field.name) != other.has_effect(field.name)) continue;
        if (say_the_same(own, others) || ((own.is_null() || others.is_null()) && field.is("left_to_the_class"))) {
            continue;
        }
        names.push_back(field.name);
    }
    return names;
}

const Tensor* find_weight_ending(const Checkpoint& checkpoint, std::string_view ending) {
    const auto found = std::ranges::find_if(checkpoint.tensors, [&](const Tensor& tensor) {
        return tensor.name.ends_with(ending) && !tensor.shape.empty() && role_of(tensor.name) == Role::model;
    });
    return found == checkpoint.tensors.end() ? nullptr : &*found;
}

}  // namespace shardwright
