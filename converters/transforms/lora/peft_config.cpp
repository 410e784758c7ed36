#include "converters/transforms/lora/peft_config.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "converters/containers/python_json.h"
#include "converters/model/config_json.h"
#include "core/base/text.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::lora {
namespace {

struct Variant {
    std::string_view key;
    std::string_view reason;
};

constexpr std::string_view unknown_formula =
    "this variant does not compute a plain low-rank update. Merge it with PEFT";

constexpr auto unmergeable = std::to_array<Variant>({
    {"alora_invocation_tokens", "an activated LoRA applies only after its invocation tokens, which no weight can do"},
    {"arrow_config", "Arrow routes each token to other adapters, which no weight can do"},
    {"use_qalora", "QA-LoRA pools its input, and PEFT has no merge for it either"},
    {"layer_replication", "the adapter's layer numbers are those of a longer model than the base"},
    {"use_bdlora", unknown_formula},
    {"kasa_config", unknown_formula},
    {"velora_config", unknown_formula},
    {"monteclora_config", unknown_formula},
});

/// The initialisations that leave the base as it is.
constexpr auto harmless_starts = std::to_array<std::string_view>({"gaussian", "eva", "orthogonal", "mica", "nora"});

/// PEFT's, for a key that the file lacks.
constexpr double default_rank = 8;

/// Counted repeats let a short pattern compile to megabytes, so all of them together must keep in proportion.
constexpr std::int64_t instructions_for_a_letter = 32;
constexpr std::int64_t spare_instructions = 100'000;

}  // namespace

bool ends_with_keys(std::string_view name, std::string_view ending) {
    return name.ends_with(ending) && (name.size() == ending.size() || name[name.size() - ending.size() - 1] == '.');
}

PeftConfig::PeftConfig(const Adapter& adapter) {
    const SharedSource file = side_file_anywhere(adapter.checkpoint, "adapter_config.json");
    if (adapter.alpha) alpha_ = *adapter.alpha;
    if (!file) return;
    config_ = read_python_json(*file);
    in_context(file->label(), [&] {
        if (!config_.is(ValueKind::dict)) throw Error(ErrorKind::damaged, "expected an object of settings");
        refuse_variants(adapter.is_base_rewritten);
        if (!adapter.alpha && !config_.find("lora_alpha")) {
            throw needs_alpha(ErrorKind::usage, "lora_alpha is missing, and the tensors do not hold it.");
        }
        if (!adapter.alpha) alpha_ = number_in(config_.find("lora_alpha"), "lora_alpha");
        rank_ = config_.find("r") ? number_in(config_.find("r"), "r") : default_rank;
        ranks_ = patterns_in("rank_pattern");
        alphas_ = patterns_in("alpha_pattern");
    });
}

void PeftConfig::refuse_variants(bool is_base_rewritten) const {
    if (const ValueRef type = config_.find("peft_type"); is_given(type) && config_json::text_of(type) != "LORA") {
        throw Error(ErrorKind::unsupported, "peft_type is {}, and only LORA can be merged here", describe(type));
    }
    for (const Variant& variant : unmergeable) {
        if (is_set(variant.key)) throw Error(ErrorKind::unsupported, "{} is set: {}.", variant.key, variant.reason);
    }
    const std::string start = lower_case(config_json::text_of(config_.find("init_lora_weights")));
    const bool is_harmless = start.empty() || std::ranges::count(harmless_starts, start) > 0;
    if (is_base_rewritten || (is_harmless && !is_set("lora_ga_config"))) return;
    throw Error(
        ErrorKind::unsupported,
        refusal("base-rewritten",
                "{}: such an initialisation rewrites the base, so the adapter does not belong on the original weights. "
                "Have PEFT save it as a plain LoRA (path_initial_model_for_weight_conversion).",
                is_harmless ? "lora_ga_config is set" : fmt::format("init_lora_weights is '{}'", start))
            .with({"adapter-base", "rewritten", "Say that the base is the rewritten one"}));
}

std::vector<PeftConfig::Pattern> PeftConfig::patterns_in(std::string_view key) const {
    std::vector<Pattern> patterns;
    const ValueRef entries = config_.find(key);
    if (!is_given(entries)) return patterns;
    if (!entries.is(ValueKind::dict)) {
        throw Error(ErrorKind::damaged, "{} is {}, but it must map patterns to numbers", key, describe(entries));
    }
    std::int64_t room = spare_instructions;
    for (std::size_t i = 0; i < entries.size(); ++i) {
        std::string text(entries.key(i).as_string());
        auto regex = std::make_shared<const RE2>(fmt::format(R"((.*\.)?({}))", text), RE2::Quiet);
        if (!regex->ok()) throw Error(ErrorKind::unsupported, "'{}' in {}: {}", text, key, regex->error());
        room += instructions_for_a_letter * (std::ssize(text) + 1) - regex->ProgramSize();
        if (room < 0) throw Error(ErrorKind::unsupported, "'{}' in {}: the patterns repeat too much", text, key);
        const double value = number_in(entries[i], fmt::format("'{}' in {}", text, key));
        patterns.push_back({std::move(text), std::move(regex), value});
    }
    return patterns;
}

bool PeftConfig::is_set(std::string_view key) const {
    const ValueRef field = config_.find(key);
    if (field.is(ValueKind::boolean)) return field.as_boolean();
    if (field.is(ValueKind::integer)) return field.as_integer() != 0;
    return field.has_members() ? field.size() > 0 : is_given(field);
}

bool PeftConfig::lists(std::string_view key, std::string_view module) const {
    const ValueRef names = config_.find(key);
    for (std::size_t i = 0; names.is(ValueKind::list) && i < names.size(); ++i) {
        if (ends_with_keys(module, config_json::text_of(names[i]))) return true;
    }
    return false;
}

double PeftConfig::alpha_for(const std::string& module, Edits& edits) const {
    const auto takes = [&](const Pattern& pattern) { return RE2::FullMatch(module, *pattern.regex); };
    const auto first = std::ranges::find_if(alphas_, takes);
    if (first == alphas_.end()) return alpha_;
    const auto other = std::find_if(
        first, alphas_.end(), [&](const Pattern& pattern) { return pattern.value != first->value && takes(pattern); });
    // PEFT sorts the patterns as it saves. Any other order is the user's own.
    if (other != alphas_.end() && std::ranges::is_sorted(alphas_, {}, &Pattern::text)) {
        edits.notices.push_back(warning(
            "patterns-overlap",
            "The patterns '{}' ({}) and '{}' ({}) in alpha_pattern overlap. The first counts, as when PEFT loads it; "
            "but PEFT sorts them as it saves, so training may have used the other.",
            first->text, first->value, other->text, other->value));
    }
    return first->value;
}

double PeftConfig::scale_of(const std::string& module, std::int64_t rank, Edits& edits) const {
    const auto real_rank = static_cast<double>(rank);
    // Where patterns overlap, the factors show which one counted.
    std::vector<double> stated;
    for (const Pattern& pattern : ranks_) {
        if (RE2::FullMatch(module, *pattern.regex)) stated.push_back(pattern.value);
    }
    if (stated.empty()) stated.push_back(rank_);
    if (exists() && std::ranges::count(stated, real_rank) == 0) {
        throw Error(
            ErrorKind::damaged,
            "Its rank is {}, but adapter_config.json says {}, so the scale cannot be trusted. Are the two files "
            "from different saves?",
            rank, stated.front());
    }
    return alpha_for(module, edits) / (is_set("use_rslora") ? std::sqrt(real_rank) : real_rank);
}

bool PeftConfig::has_new_experts() const {
    const auto numbers = split(config_json::text_of(config_.find("peft_version")), '.');
    return numbers.size() > 1 &&
           std::pair(parse_integer(numbers[0]).value_or(0), parse_integer(numbers[1]).value_or(0)) >=
               std::pair<std::int64_t, std::int64_t>(0, 19);
}

}  // namespace shardwright::lora
