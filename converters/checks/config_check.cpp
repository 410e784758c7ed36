#include "converters/checks/config_check.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "converters/checks/expected_shapes.h"
#include "converters/model/expected_tensors.h"
#include "converters/model/hf_weights.h"
#include "converters/transforms/translate/directions.h"
#include "converters/transforms/translate/hf_base.h"
#include "converters/transforms/translate/hf_export.h"
#include "converters/transforms/translate/hf_names.h"
#include "converters/transforms/translate/hf_parts.h"
#include "converters/transforms/translate/megatron_args.h"
#include "core/analysis/checks/file_finder.h"
#include "core/analysis/checks/index_checks.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/select.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::checks {
namespace {

/// The number with which `text` starts, if a dot follows it.
std::optional<std::int64_t> leading_number(std::string_view text) {
    return parse_integer(text.substr(0, text.find('.')));
}

class Comparer {
public:
    Comparer(const Checkpoint& checkpoint, std::span<const std::string_view> weights, const ExpectedShapes& expected)
        : weights_(weights), expected_(expected), layers_start_(expected.root + std::string(expected.layers_key)) {
        for (const Tensor& tensor : checkpoint.tensors) {
            const bool belongs = tensor.name.starts_with(expected.root) || tensor.name.ends_with("lm_head.weight");
            if (belongs && role_of(tensor) == Role::model) compare_shape(tensor);
        }
        compare_counts();
        // What a lost file held need not be known by name.
        if (checkpoint.damage.empty()) look_for_missing();
    }

    std::vector<Finding> findings;
    std::size_t compared = 0;

private:
    void require(const std::string& start_of_name) {
        const auto next = std::ranges::lower_bound(weights_, std::string_view(start_of_name));
        if (next != weights_.end() && next->starts_with(start_of_name)) return;
        findings.push_back(
            {fmt::format("it is missing from the model that {} describes", expected_.label), start_of_name});
    }

    void look_for_missing() {
        const auto is_output = [&](std::string_view name) { return name.ends_with(expected_.output); };
        if (!expected_.output.empty() && std::ranges::none_of(weights_, is_output)) {
            findings.push_back({fmt::format("it is missing, and is not tied to the embedding in {}", expected_.label),
                                std::string(expected_.output)});
        }
        for (const std::string_view name : weights_) {
            if (!name.starts_with(layers_start_)) continue;
            for (const auto& [one, other] : expected_.partners) {
                if (name.ends_with(one)) require(fmt::format("{}{}", name.substr(0, name.size() - one.size()), other));
            }
        }
    }

    void compare_shape(const Tensor& tensor) {
        // Quantised weights may be packed, and empty ones are another check's finding.
        const bool is_packed = kind_of(tensor.dtype) != NumberKind::floating ||
                               (!tensor.quantized_with.empty() && width_of(tensor.dtype) > 1);
        if (is_packed || volume(tensor.shape) == 0) return;
        for (const Extent& extent : expected_.extents) {
            if (!tensor.name.ends_with(extent.end_of_name)) continue;
            expect(tensor, std::ssize(tensor.shape) + extent.axis, extent.expected, extent.meaning);
        }
        const std::string_view name = tensor.name;
        const bool is_stacked = name.starts_with(layers_start_) && name.ends_with("weight") &&
                                !leading_number(name.substr(layers_start_.size()));
        if (is_stacked) expect(tensor, 0, expected_.layers, "the number of layers");
    }

    void expect(const Tensor& tensor, std::int64_t axis, std::int64_t expected, std::string_view meaning) {
        if (expected == 0) return;
        ++compared;
        if (axis >= 0 && axis < std::ssize(tensor.shape) && tensor.shape[axis] == expected) return;
        findings.push_back(finding_about(
            tensor, fmt::format("its shape is {}, but by {} in {} axis {} has {}", format_shape(tensor.shape), meaning,
                                expected_.label, std::max<std::int64_t>(axis, 0), expected)));
    }

    void compare_counts() {
        constexpr std::string_view experts_key = ".experts.";
        std::set<std::int64_t> layers;
        std::map<std::string_view, std::set<std::int64_t>> experts;
        for (const std::string_view name : weights_) {
            if (!name.starts_with(layers_start_)) continue;
            if (const auto layer = leading_number(name.substr(layers_start_.size()))) layers.insert(*layer);
            const std::size_t at = name.find(experts_key);
            if (at == std::string_view::npos) continue;
            const std::size_t end = at + experts_key.size();
            if (const auto expert = leading_number(name.substr(end))) experts[name.substr(0, end)].insert(*expert);
        }
        expect_count(layers_start_, layers, "layer", expected_.layers, expected_.optional_layers);
        for (const auto& [start, numbers] : experts) expect_count(start, numbers, "expert", expected_.experts, 0);
    }

    void expect_count(std::string_view start, const std::set<std::int64_t>& numbers, std::string_view noun,
                      std::int64_t expected, std::int64_t optional) {
        if (numbers.empty() || expected == 0) return;
        ++compared;
        const std::int64_t last = *numbers.rbegin();
        if (std::ssize(numbers) >= expected && last < expected + optional) return;
        findings.push_back({fmt::format("the weights are of {}, numbered up to {}, but {} gives {}",
                                        counted(numbers.size(), noun), last, expected_.label, expected),
                            std::string(start) + "*"});
    }

    std::span<const std::string_view> weights_;
    const ExpectedShapes& expected_;
    std::string layers_start_;
};

/// What some release of transformers would load otherwise than it is meant, though an export mends it.
std::vector<Finding> pitfalls_of(const Checkpoint& stored, const Model& hf, const FamilyTensors& tensors) {
    std::vector<Finding> findings;
    for (const Tensor& tensor : stored.tensors) {
        const auto keys = split(tensor.name, '.');
        if (stored.format != "safetensors" || role_of(tensor) != Role::model ||
            (keys.front() != "module" && std::ranges::none_of(keys, recipes::is_wrappers_key))) {
            continue;
        }
        findings.push_back(finding_about(tensor, "its name has a wrapper's key, so transformers does not find it"));
    }
    const Tensor* embedding = hf.checkpoint.find_tensor(tensors.embedding());
    const Tensor* head = hf.checkpoint.find_tensor(tensors.head());
    // T5, whose stacks have copies too, keeps a head that differs whatever its config says.
    const bool has_copies =
        std::ranges::count_if(tensors.rows(), [](const TensorRow& row) { return row.tied.has_value(); }) > 1;
    if (is_head_tied(hf) != true || has_copies || !stored.damage.empty() || embedding == nullptr || head == nullptr ||
        head->shape != embedding->shape || head->shape.size() != 2 || volume(head->shape) == 0) {
        return findings;
    }
    // Two that were trained apart differ everywhere.
    const Box start = Box::whole({1, head->shape[1]});
    try {
        if (recipes::have_same_bits(sliced(*embedding, start), sliced(*head, start))) return findings;
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        return findings;  // The checks of the bytes report that.
    }
    findings.push_back(
        finding_about(*head, fmt::format("{} ties it to the embedding, but the two differ", hf.config.label())));
    return findings;
}

/// Nothing if the family's weights are not known, or none of them is there, as when they have a trainer's names.
std::optional<Check> compare_as_family(const Model& stored) {
    const std::optional<FamilyTensors> tensors = tensors_of(stored);
    if (!tensors) return std::nullopt;
    const ModelConfig& config = stored.config;
    Model hf = stored;
    recipes::Lineage unwrapped;
    recipes::Lineage saved;
    recipes::unwrap(hf, nullptr, unwrapped);
    recipes::take_saved_form(hf, nullptr, saved, Spelling::saved);
    const std::optional<recipes::WeightReport> report = recipes::compare_with_family(hf);
    if (!report || !report->has_its_names) return std::nullopt;

    std::map<std::string, std::string> stored_names;
    for (const auto& [name, targets] : unwrapped) stored_names[targets.front()] = name;
    std::vector<Finding> findings;
    for (const auto& [kind, own_name, detail] : report->faults) {
        using Kind = recipes::WeightFault::Kind;
        const std::string name = stored_names.contains(own_name) ? stored_names[own_name] : own_name;
        const Tensor* tensor = hf.checkpoint.find_tensor(own_name);
        if (kind == Kind::missing) {
            // What a lost file held need not be known by name.
            if (!stored.checkpoint.damage.empty()) continue;
            findings.push_back({fmt::format("it is missing from the model that {} describes", config.label()), name});
        } else if (tensor != nullptr && volume(tensor->shape) > 0) {  // Empty ones are another check's finding.
            findings.push_back(finding_about(
                *tensor, kind == Kind::shape ? fmt::format("its shape is {} as in {}", detail, config.label())
                                             : fmt::format("the model in {} has no place for it", config.label())));
            findings.back().tensor = name;
        }
    }
    const CheckStatus severity = findings.empty() ? CheckStatus::warn : CheckStatus::fail;
    if (findings.empty()) findings = pitfalls_of(stored.checkpoint, hf, *tensors);
    std::string if_any = fmt::format("Not as in {}: {}", config.label(), extent_of(findings));
    return verdict("config", std::move(findings), severity,
                   fmt::format("It has the {} that {} calls for", counted(report->present, "weight"), config.label()),
                   std::move(if_any));
}

/// Nothing unless a family describes the language model inside it, or another part that has faults.
std::optional<Check> compare_parts(const Model& model) {
    // What a lost file held need not be known by name.
    if (!model.checkpoint.damage.empty()) return std::nullopt;
    Model hf = model;
    for (Tensor& tensor : hf.checkpoint.tensors) tensor.rename(recipes::without_wrappers(tensor.name));
    const std::string& label = model.config.label();
    std::vector<Finding> findings;
    const recipes::WeightReport report = recipes::compare_parts_with_families(hf);
    findings.reserve(report.faults.size());
    for (const auto& [kind, name, detail] : report.faults) {
        findings.push_back({kind == recipes::WeightFault::Kind::missing
                                ? fmt::format("it is missing from the model that {} describes", label)
                                : fmt::format("its shape is {} as in {}", detail, label),
                            name});
    }
    if (findings.empty() && !report.has_its_names) return std::nullopt;
    std::string if_any = fmt::format("Not as in {}: {}", label, extent_of(findings));
    return verdict(
        "config", std::move(findings), CheckStatus::fail,
        fmt::format("It has the {} of the parts that a family describes. Whether all others are there is not checked",
                    counted(report.present, "weight")),
        std::move(if_any));
}

/// The weights of the language model that an export of a trainer's save would lack. A trainer may never have had the
/// towers. Empty if the rules do not fit it, since it may then be a sound model of another kind.
std::vector<Finding> lacking_by_rules(Model model) {
    if (model.family == nullptr || !model.checkpoint.damage.empty()) return {};
    if (const std::string naming = recipes::naming_of(model); naming.empty() || naming == "hf") return {};
    const std::string label = model.config.label();
    std::vector<Finding> findings;
    try {
        model.checkpoint = select(std::move(model.checkpoint), {.weights_only = true});
        recipes::translate(model, {.names = "hf", .tolerates_loose_state = true});
        const std::optional<FamilyTensors> tensors = tensors_of(model);
        const std::optional<recipes::WeightReport> report = recipes::compare_with_family(model);
        if (!tensors || !report || find_code(model.checkpoint.notices, "setting-not-carried") != nullptr) return {};
        for (const recipes::WeightFault& fault : report->faults) {
            if (fault.kind != recipes::WeightFault::Kind::missing || !fault.name.starts_with(tensors->root())) continue;
            findings.push_back(
                {fmt::format("{} calls for it, but none of the trainer's tensors holds it", label), fault.name});
        }
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
    }
    return findings;
}

/// Whether a folder's class reads text, though no tensor can be an embedding of tokens by its shape or its name.
bool lacks_embedding(const Model& model) {
    static const RE2 of_tokens(
        R"(embed_tokens|embed_in|wte|word_emb|tok\w*_emb|lm_head|(^|\.)(shared|emb\w*)\.weight)");
    const Json task = lookup_at(model, {})("task");
    const Json tokens = model.config.value("vocab_size");
    const bool reads_text = task == "CausalLM" || task == "ConditionalGeneration" || task == "MaskedLM" ||
                            (model.family != nullptr && task == "SequenceClassification");
    if (!reads_text || !tokens.is_number_integer() || !model.checkpoint.damage.empty() ||
        !model.config.value("auto_map").is_null() || !recipes::is_hf_folder(model.checkpoint)) {
        return false;
    }
    return std::ranges::none_of(model.checkpoint.tensors, [&](const Tensor& tensor) {
        return std::ranges::count(tensor.shape, tokens.get<std::int64_t>()) > 0 ||
               RE2::PartialMatch(tensor.name, of_tokens);
    });
}

Check compare(const Model& model) {
    const Checkpoint& checkpoint = model.checkpoint;
    model.config.require_readable();
    if (!model.config) return skipped("config", "There is no config.json, and no arguments were saved");
    const std::vector<std::string_view> weights = weight_names(checkpoint);
    if (std::ranges::any_of(weights, is_of_adapter)) {
        return skipped("config", "An adapter has only some of the weights");
    }
    // A fault in a family's file is no finding about the checkpoint.
    if (model.family != nullptr) std::ignore = FamilyTensors(*model.family);
    std::optional<ExpectedShapes> expected;
    try {
        expected = shapes_expected_by_trainer(checkpoint, weights);
        if (auto check = expected ? std::nullopt : compare_as_family(model)) return std::move(*check);
        if (!expected && lacks_embedding(model)) {
            return {
                "config",
                CheckStatus::fail,
                "The embedding of tokens is missing",
                {{fmt::format("{} calls for an embedding of tokens, but no tensor can be one", model.config.label())}}};
        }
        if (auto check = expected ? std::nullopt : compare_parts(model)) return std::move(*check);
        if (!expected) expected = shapes_expected_by_hf(model.config.given(), weights);
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        if (error.has("formula")) return {"config", CheckStatus::fail, "No model has these settings", {{error.what()}}};
        return skipped("config", error.what());  // Some models have a list where most have a number.
    }
    const char* unknown =
        "No rule relates the names of these weights to the model's settings, so whether all are there is not checked";
    if (!expected) return skipped("config", unknown);
    Comparer comparer(checkpoint, weights, *expected);
    if (comparer.compared == 0 && comparer.findings.empty()) return skipped("config", unknown);
    std::string if_any = fmt::format("Not as in {}: {}{}", expected->label, extent_of(comparer.findings),
                                     expected->is_certain ? "" : ", which may be by design in this kind of model");
    return verdict(
        "config", std::move(comparer.findings), expected->is_certain ? CheckStatus::fail : CheckStatus::warn,
        fmt::format(
            "It agrees in {} with {}{}", counted(comparer.compared, "size"), expected->label,
            expected->is_certain ? "" : ". No family describes it, so whether all weights are there is not checked"),
        std::move(if_any));
}

}  // namespace

Check check_config(Model model, bool follows_rules) {
    Checkpoint& checkpoint = model.checkpoint;
    try {
        if (follows_rules) recipes::require_whole_assets(checkpoint);
        recipes::recover_args(model);
        Check check = compare(model);
        const bool may_lack = follows_rules && check.status != CheckStatus::fail &&
                              std::ranges::none_of(weight_names(checkpoint), is_of_adapter);
        std::vector<Finding> lacking = may_lack ? lacking_by_rules(model) : std::vector<Finding>();
        if (lacking.empty()) return check;
        std::string message = fmt::format("Not as in {}: {}", model.config.label(), extent_of(lacking));
        return {"config", CheckStatus::fail, std::move(message), std::move(lacking)};
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::unsupported) return skipped("config", error.what());
        if (error.kind() != ErrorKind::damaged) throw;
        checkpoint.files = checkpoint.side_files;
        return {"config", CheckStatus::fail, "The model's settings cannot be read",
                FileFinder(checkpoint).findings_of(Damage::of(error))};
    }
}

}  // namespace shardwright::checks
