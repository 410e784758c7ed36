#include "core/analysis/expectation.h"

#include <re2/re2.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright {
namespace {

/// Fewer numbers may all be zero by chance.
constexpr std::int64_t least_telling_volume = 4;

/// A tensor's name in lower case, with its last key and the one before.
struct WeightName {
    explicit WeightName(const Tensor& tensor) : whole(lower_case(tensor.name)) {
        if (whole.ends_with(".value")) whole.resize(whole.rfind('.'));  // Flax's wrapper round each array.
        std::ranges::replace(whole, '/', '.');
        const auto keys = split(whole, '.');
        last = keys.back();
        if (keys.size() > 1) module = keys[keys.size() - 2];
    }

    std::string whole;
    std::string last;
    std::string module;
};

bool names_a_parameter(const WeightName& name) {
    static const RE2 pattern(R"(w|kernel|bias|embedding|scale|gamma|.*(weight|_proj|flat_param).*)");
    return RE2::FullMatch(name.last, pattern);
}

bool names_a_master_copy(const WeightName& name) {
    static const RE2 pattern(R"((^|\.)(param|fp32|(fp32|master|main)_(param|weight)s?)(\.|$))");
    return RE2::PartialMatch(name.whole, pattern);
}

/// GPT-2 and its kin keep their causal mask as the attention's "bias".
bool names_a_mask(const WeightName& name) {
    static const RE2 pattern(R"((.*_)?masks?(_.*)?|(masked|attn|attention|causal)_bias)");
    if (name.last == "bias") return name.module.ends_with("attn") || name.module.ends_with("attention");
    return RE2::FullMatch(name.last, pattern) && name.last != "mask_token";
}

/// An observer's range and a best score start out infinite, and a clip's limit may stay so.
bool names_a_bound(const WeightName& name) {
    static const RE2 pattern(R"((^|_)(min|max|best)(_|$))");
    return RE2::PartialMatch(name.last, pattern);
}

bool names_a_norm(const WeightName& name) {
    static const RE2 norm(R"(norm|(^|_)ln(_|\d|$))");
    static const RE2 gain(R"(weight|scale|gamma)");
    if (RE2::FullMatch(name.last, gain)) return RE2::PartialMatch(name.module, norm);
    return name.last.ends_with("norm_weight");
}

bool names_a_table(const WeightName& name) {
    static const RE2 pattern(R"(.*emb.*|wte|wpe|shared|output|decoder|output_layer|(lm_)?head|logits_dense)");
    return RE2::FullMatch(name.module, pattern) || name.last.find("emb") != std::string::npos;
}

/// Biases, an adapter's second factor, statistics, and the learnt tokens and positions of vision models.
bool may_stay_zero(const WeightName& name) {
    static const RE2 in_last(R"(bias|^b(eta)?$|mean|zero|amax|sink|token$|tokens$|cache|count|_log$|pos.*emb)");
    static const RE2 anywhere(
        R"(_extra_state|lora[._]?(b|up|embedding_a)\b|lora_b_|adapter\.linear_out|zero_conv|token_type)");
    return RE2::PartialMatch(name.last, in_last) || RE2::PartialMatch(name.whole, anywhere);
}

/// What adds a branch to the residual stream, what joins a new part to a trained model, and gates.
bool may_start_at_zero(const WeightName& name, const Tensor& tensor) {
    static const RE2 branch_end(R"((^|\.)((o|out|down|c|linear)_proj|attn\.proj|proj_out|to_out(\.0)?|wo|w2|)"
                                R"((linear_)?fc2|output\.dense|attention\.dense|dense_4h_to_h)(\.\w+)?$)");
    static const RE2 in_a_layer(R"([._]\d+\.)");
    static const RE2 joint(R"(project(ion|or)|adapter|controlnet|adaln|modulation|norm\w*\.linear|final_layer|)"
                           R"(^(proj|conv)_out\.|coefs|router|(^|[._])gate(\.|$)|(^|\.)(score|v_head|classifier)\.)");
    const bool is_repeated = tensor.shape.size() > 2 || RE2::PartialMatch(name.whole, in_a_layer);
    return (is_repeated && RE2::PartialMatch(name.whole, branch_end)) || RE2::PartialMatch(name.whole, joint);
}

/// A vector of an unknown kind is more likely a bias or a buffer than a weight. A residual network's last batch norms
/// start at zero, and in a Sequential they have only a number.
bool names_a_vector_of_weights(const WeightName& name) {
    static const RE2 free_module(R"(\d+|.*(bn|gn|gate|scale).*)");
    return (name.last == "weight" || name.last == "w" || name.last.ends_with("flat_param")) &&
           !RE2::FullMatch(name.module, free_module);
}

Zeros zeros_in_weight(const Tensor& tensor, const WeightName& name, bool is_matrix, NormForm norms) {
    const NumberKind kind = kind_of(tensor.dtype);
    const bool is_of_codes = is_matrix && (names_a_parameter(name) || name.last.ends_with("_blocks"));
    const bool is_of_floats = kind == NumberKind::floating || kind == NumberKind::packed;
    if (kind == NumberKind::complex || (!is_of_floats && !is_of_codes)) return Zeros::always;
    if (volume(tensor.shape) < least_telling_volume || may_stay_zero(name)) return Zeros::always;
    if (names_a_norm(name)) {
        return norms == NormForm::plain ? Zeros::never : norms == NormForm::unknown ? Zeros::when_fresh : Zeros::always;
    }
    if (!is_matrix && !names_a_vector_of_weights(name)) return Zeros::always;
    return may_start_at_zero(name, tensor) ? Zeros::when_fresh : Zeros::never;
}

}  // namespace

Expectation expectation_of(const Tensor& tensor, const ModelFacts& facts) {
    const WeightName name(tensor);
    const Role role = role_of(tensor);
    const bool is_matrix = std::ranges::count_if(tensor.shape, [](std::int64_t extent) { return extent > 1; }) > 1;
    Expectation expected;
    expected.is_weight = role == Role::model || (role == Role::optimizer && names_a_master_copy(name));
    if (facts.padding_of) expected.padding = facts.padding_of(tensor);
    if (const auto rows = facts.true_rows.find(tensor.name); rows != facts.true_rows.end() && !tensor.shape.empty()) {
        expected.true_rows = rows->second;
    }
    if (!expected.is_weight) {
        if (role == Role::optimizer) expected.infinity = CheckStatus::warn;
        // The moments of a token that no batch has held are zero, and those of a rare one are small.
        if (is_matrix && name.whole.find("embed") != std::string::npos) expected.true_rows = 0;
        return expected;
    }
    expected.is_mask = names_a_mask(name);
    if (expected.is_mask) return expected;
    expected.is_parameter = names_a_parameter(name);
    expected.is_norm = names_a_norm(name);
    expected.is_table = is_matrix && names_a_table(name);
    expected.zeros = zeros_in_weight(tensor, name, is_matrix, facts.norms);
    if (!names_a_bound(name)) expected.infinity = CheckStatus::fail;
    return expected;
}

bool is_empty_weight(const Tensor& tensor) {
    return volume(tensor.shape) == 0 && role_of(tensor) == Role::model && names_a_parameter(WeightName(tensor));
}

}  // namespace shardwright
