#include "converters/transforms/translate/hf_parts.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "converters/model/expected_tensors.h"
#include "converters/model/other_types.h"
#include "converters/transforms/translate/hf_names.h"
#include "core/checkpoint/role.h"

namespace shardwright::recipes {
namespace {

/// A tower's model type, and the family whose "vision_tower." is such a one.
constexpr auto described_towers = std::to_array<std::pair<const char*, const char*>>(
    {{"siglip_vision_model", "gemma3"}, {"clip_vision_model", "llava"}, {"pixtral", "mistral3"}});

/// The tensors below `root` of a described model, whose layers' numbers follow `layers`.
struct DescribedPart {
    Model model;
    std::string root;
    std::string layers;
};

Model model_with(Json settings, const Model& whole) {
    for (const char* key : {"quantization_config", "quantization", "compression_config"}) {
        if (whole.config.is_stated(key)) settings[key] = whole.config.value(key);
    }
    settings.erase("auto_map");
    ModelConfig config = ModelConfig::of(settings, whole.config.label(), *whole.families);
    const Family* family = whole.families->find(config.model_type());
    return {{}, whole.families, std::move(config), family};
}

std::optional<DescribedPart> part_of_settings(Json settings, const Model& whole) {
    const Json type = member_of(settings, "model_type");
    if (!type.is_string()) return std::nullopt;
    const auto* tower = std::ranges::find_if(described_towers, [&](const auto& row) { return type == row.first; });
    const bool is_tower = tower != described_towers.end();
    if (is_tower) {
        settings = {{"model_type", tower->second}, {"vision_config", std::move(settings)}};
    } else {
        settings["architectures"] = Json::array({"Model"});
    }
    Model model = model_with(std::move(settings), whole);
    const std::optional<FamilyTensors> tensors = tensors_of(model);
    if (!tensors) return std::nullopt;
    if (!is_tower) return DescribedPart{std::move(model), tensors->root(), tensors->layers()};
    for (const TensorRow& row : tensors->rows()) {
        const std::size_t at = row.name.find("{vision_layer}");
        if (at != std::string::npos) return DescribedPart{std::move(model), "vision_tower.", row.name.substr(0, at)};
    }
    return std::nullopt;
}

/// Nothing if what lies below `prefix` has other weights than the part, or few of its own, and so is something else.
std::optional<WeightReport> compare_below(const std::string& prefix, const Checkpoint& hf, const DescribedPart& part) {
    Model model = part.model;
    for (const Tensor& tensor : hf.tensors) {
        if (!tensor.name.starts_with(prefix)) continue;
        model.checkpoint.tensors.emplace_back(tensor).rename(part.root + tensor.name.substr(prefix.size()));
    }
    Lineage ignored;
    take_saved_form(model, nullptr, ignored, Spelling::saved);
    const std::optional<WeightReport> report = compare_with_family(model);
    if (!report) return std::nullopt;
    // Some composites save the layers one key deeper than the rest.
    const std::string outer = prefix.substr(0, prefix.rfind('.', prefix.size() - 2) + 1);
    WeightReport found{{}, report->present, part.root != "vision_tower."};
    for (const WeightFault& fault : report->faults) {
        if (fault.kind == WeightFault::Kind::unused) return std::nullopt;
        if (!fault.name.starts_with(part.root)) continue;
        const std::string own = fault.name.substr(part.root.size());
        if (fault.kind == WeightFault::Kind::missing && hf.find_tensor(outer + own) != nullptr) continue;
        found.faults.push_back({fault.kind, prefix + own, fault.detail});
    }
    const auto missing = std::ranges::count(found.faults, WeightFault::Kind::missing, &WeightFault::kind);
    return std::cmp_less(missing, found.present) ? std::optional(std::move(found)) : std::nullopt;
}

/// Wherever in `hf` the part fits best.
WeightReport compare_part(const DescribedPart& part, const Checkpoint& hf) {
    constexpr std::size_t most_places = 16;
    const std::string first_layer = "." + part.layers.substr(part.root.size()) + "0.";
    std::set<std::string> prefixes;
    for (const Tensor& tensor : hf.tensors) {
        const std::size_t at = ("." + tensor.name).find(first_layer);
        if (at != std::string::npos && role_of(tensor) == Role::model) prefixes.insert(tensor.name.substr(0, at));
    }
    if (prefixes.size() > most_places) return {};
    std::optional<WeightReport> best;
    for (const std::string& prefix : prefixes) {
        std::optional<WeightReport> report = compare_below(prefix, hf, part);
        if (report && (!best || report->faults.size() < best->faults.size())) best = std::move(report);
    }
    return std::move(best).value_or(WeightReport());
}

/// A family's projector and head are the same whichever language model and tower it has.
std::vector<WeightFault> missing_between_parts(const Model& hf) {
    static const RE2 of_a_tower("vision|visual|audio");
    Json settings = hf.config.document();
    for (Json& section : settings) {
        if (section.is_object()) section.erase("model_type");
    }
    Model usual = model_with(std::move(settings), hf);
    usual.checkpoint.tensors = hf.checkpoint.tensors;
    const std::optional<FamilyTensors> tensors = tensors_of(usual);
    if (!tensors) return {};
    WeightReport report = compare_with_family(in_saved_form(std::move(usual))).value_or(WeightReport());
    std::erase_if(report.faults, [&](const WeightFault& fault) {
        return !report.has_its_names || fault.kind != WeightFault::Kind::missing ||
               fault.name.starts_with(tensors->root()) || RE2::PartialMatch(fault.name, of_a_tower);
    });
    return std::move(report.faults);
}

std::string outline_of_name(std::string name) {
    static const RE2 number(R"(\.\d+\.)");
    RE2::GlobalReplace(&name, number, ".#.");
    return name;
}

}  // namespace

WeightReport compare_parts_with_families(const Model& hf) {
    static const RE2 drafts_tokens("(?i)eagle|draft|medusa|mtp|speculat|assistant");
    const Json& document = hf.config.document();
    if (!document.is_object() || tensors_of(hf) || is_rearranged_at_load(hf.config) ||
        RE2::PartialMatch(class_of(hf.config), drafts_tokens)) {
        return {};
    }
    WeightReport all;
    const auto add_part = [&](const Json& settings) {
        const std::optional<DescribedPart> part = part_of_settings(settings, hf);
        WeightReport report = part ? compare_part(*part, hf.checkpoint) : WeightReport();
        std::ranges::move(report.faults, std::back_inserter(all.faults));
        all.present += report.present;
        all.has_its_names = all.has_its_names || report.has_its_names;
    };
    add_part(document);
    for (const char* key : {"text_config", "llm_config", "language_config", "vision_config", "encoder", "decoder"}) {
        add_part(member_of(document, key));
    }
    if (hf.config.value("auto_map").is_null()) {
        std::ranges::move(missing_between_parts(hf), std::back_inserter(all.faults));
        return all;
    }
    // A model's own code may reshape or do without any module, but hardly lacks it in only some layers.
    std::set<std::string> outlines;
    for (const Tensor& tensor : hf.checkpoint.tensors) outlines.insert(outline_of_name(tensor.name));
    std::erase_if(all.faults, [&](const WeightFault& fault) {
        return fault.kind != WeightFault::Kind::missing || !outlines.contains(outline_of_name(fault.name));
    });
    return {std::move(all.faults)};
}

}  // namespace shardwright::recipes
