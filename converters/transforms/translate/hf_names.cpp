#include "converters/transforms/translate/hf_names.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <set>

#include "converters/model/config_json.h"
#include "converters/model/expected_tensors.h"
#include "converters/model/trainer_settings.h"
#include "converters/transforms/translate/directions.h"
#include "converters/transforms/translate/matching.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::recipes {
namespace {

using Names = std::vector<std::string>;

/// Each becomes a tensor, and a shape costs a file nothing.
constexpr std::size_t max_unfused = 1 << 21;

/// Every start of `name` that ends with a dot, and "", the shortest first.
std::vector<std::string_view> prefixes_of(std::string_view name) {
    std::vector<std::string_view> prefixes{""};
    for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
        prefixes.push_back(name.substr(0, dot + 1));
    }
    return prefixes;
}

bool is_usual_prefix(std::string_view prefix) {
    return std::ranges::all_of(split(prefix, '.'),
                               [](std::string_view key) { return key.empty() || is_usual_root(key); });
}

/// Finds what stands before the model's own names.
class PrefixFinder {
public:
    explicit PrefixFinder(const Checkpoint& hf) {
        for (const Tensor& tensor : hf.tensors) {
            if (!is_of_a_module(tensor)) continue;
            names_.push_back(without_wrappers(tensor.name));
            const bool is_nested = tensor.path.size() > 1 && tensor.path.back().text.find('.') != std::string::npos;
            if (!is_nested) continue;
            const std::string outer = without_wrappers(name_of(KeyPath(tensor.path.begin(), tensor.path.end() - 1)));
            containers_.insert(outer + ".");
        }
    }

    /// Before what is saved under any of `anchors`. Among several, the others may be other models, such as an average.
    [[nodiscard]] std::optional<std::string> before(const Names& anchors, const SavedNames& saved,
                                                    bool takes_any) const {
        std::set<std::string> found;
        for (const std::string_view name : names_) {
            if (name.find(".experts.") != std::string_view::npos && !found.empty()) continue;
            const auto prefixes = prefixes_of(name);
            const auto prefix = std::ranges::find_if(prefixes, [&](std::string_view start) {
                const std::string own = saved.saved_name(name.substr(start.size()));
                return std::ranges::any_of(
                    anchors, [&](const std::string& anchor) { return !anchor.empty() && own.starts_with(anchor); });
            });
            if (prefix != prefixes.end()) found.emplace(*prefix);
        }
        if (found.empty()) return std::nullopt;
        if (found.size() > 1 || (!takes_any && !containers_.contains(*found.begin()))) {
            std::erase_if(found, [](const std::string& prefix) { return !is_usual_prefix(prefix); });
        }
        return found.size() == 1 ? *found.begin() : "";
    }

    /// Before the most names of `base`.
    [[nodiscard]] std::optional<std::string> before(const Checkpoint& base) const {
        std::set<std::string_view> known;
        for (const Tensor& tensor : base.tensors) known.insert(tensor.name);
        std::map<std::string_view, std::size_t> counts;
        for (const std::string_view name : names_) {
            for (const std::string_view prefix : prefixes_of(name)) {
                if (known.contains(name.substr(prefix.size()))) ++counts[prefix];
            }
        }
        if (counts.empty()) return std::nullopt;
        const auto merit = [](const auto& count) { return std::pair(count.second, is_usual_prefix(count.first)); };
        std::string_view best = std::ranges::max_element(counts, {}, merit)->first;
        // Below a head, a base without one has a prefix that is the model's own.
        while (!containers_.contains(std::string(best)) && !is_common(best)) {
            best = prefixes_of(best.substr(0, best.size() - 1)).back();
        }
        return std::string(best);
    }

    /// The dict that holds all weights, and DDP's key.
    [[nodiscard]] std::string certain() const {
        std::string prefix = containers_.size() == 1 && is_common(*containers_.begin()) ? *containers_.begin() : "";
        while (!names_.empty() && is_common(prefix + "module.")) prefix += "module.";
        return prefix;
    }

    [[nodiscard]] bool is_nested() const { return !containers_.empty(); }

    [[nodiscard]] bool has(const std::string& start) const {
        return std::ranges::any_of(names_, [&](const std::string& name) { return name.starts_with(start); });
    }

    [[nodiscard]] bool is_common(std::string_view prefix) const {
        return std::ranges::all_of(names_, [&](const std::string& name) { return name.starts_with(prefix); });
    }

private:
    Names names_;
    /// The dicts that hold state dicts, where the format records its nesting.
    std::set<std::string> containers_;
};

/// `name` as a class without a head has it.
std::string below_root(const std::string& name, const FamilyTensors& tensors) {
    return name.starts_with(tensors.root()) ? name.substr(tensors.root().size()) : name;
}

/// What the class has in place of the root, as Llama has "transformer." for answering questions. "" if nothing.
std::string other_root_of(const Model& hf, const FamilyTensors& tensors) {
    for (const TensorNode& group : tensors.tree().members) {
        if (group.key != tensors.root()) continue;
        for (const auto& [key, condition] : group.other_keys) {
            if (!key.empty() && condition.holds(lookup_at(hf, {}))) return key;
        }
    }
    return "";
}

std::optional<std::string> prefix_by_family(const PrefixFinder& finder, const Model& hf, const FamilyTensors& tensors) {
    const SavedNames saved = SavedNames::of(hf);
    const bool is_stated = !hf.config.model_type().empty();
    const bool is_headless = is_stated && lookup_at(hf, {})("task") == "Model";
    const Names headless{below_root(tensors.layers(), tensors), below_root(tensors.embedding(), tensors)};
    // The dict that holds such a model may be called as the root is.
    if (is_headless && finder.is_nested() && finder.has(finder.certain() + headless[0])) return finder.certain();
    if (auto prefix = finder.before({tensors.layers(), tensors.embedding()}, saved, is_stated)) return prefix;
    if (const std::string root = is_stated ? other_root_of(hf, tensors) : ""; !root.empty()) {
        if (auto prefix = finder.before({root + headless[0], root + headless[1]}, saved, true)) return prefix;
    }
    if (auto prefix = finder.before(headless, saved, is_headless); prefix && is_stated) return prefix;
    return finder.before({tensors.head(), tensors.root() + "norm.weight"}, saved, false);
}

/// A training loop may hold the model in a module of its own, as `model`. Then that key stands before the head too.
std::string prefix_of_unknown_model(const Model& hf, const PrefixFinder& finder) {
    const std::string prefix = finder.certain();
    const std::string inner = prefix + "model.";
    const bool hides_a_model = finder.is_nested()
                                   ? finder.has(inner + "lm_head.") || finder.has(inner + hf.config.model_type() + ".")
                                   : finder.has(inner + "lm_head.") && finder.has(inner + "model.");
    return hides_a_model && finder.is_common(inner) && hf.config.value("auto_map").is_null() ? inner : prefix;
}

/// The tensors outside `prefix` that are a loop's own numbers, or copies of the weights inside it. A head that a
/// wrapper has added is not among them.
Names tensors_beside(const Checkpoint& hf, const std::string& prefix) {
    std::set<std::string, std::less<>> inside;
    std::vector<const Tensor*> outside;
    for (const Tensor& tensor : hf.tensors) {
        if (role_of(tensor) != Role::model) continue;
        if (const std::string name = without_wrappers(tensor.name); name.starts_with(prefix)) {
            inside.insert(name.substr(prefix.size()));
        } else {
            outside.push_back(&tensor);
        }
    }
    Names beside;
    for (const Tensor* tensor : outside) {
        std::string name = without_wrappers(tensor->name);
        const auto is_copy = [&](std::string_view start) {
            return !start.empty() && inside.contains(std::string_view(name).substr(start.size()));
        };
        if (!is_of_a_module(*tensor) || std::ranges::any_of(prefixes_of(name), is_copy)) {
            beside.push_back(std::move(name));
        }
    }
    return beside;
}

bool has_weights(const Checkpoint* base) {
    return base != nullptr && !base->tensors.empty();
}

/// Whether the files that the model came from have its experts stacked, where transformers can load both forms.
bool is_published_fused(const Model& hf, const Checkpoint* base, const SavedNames& names) {
    if (has_weights(base)) return find_weight_ending(*base, ".experts.down_proj") != nullptr;
    return names.is_released_fused() && hf.checkpoint.format == "safetensors";
}

/// Returns whether `name` held the numbers of `original`, and so is gone.
bool drop_copy(Checkpoint& hf, const std::string& original, const std::string& name, Lineage& lineage) {
    const Tensor* copy = hf.find_tensor(name);
    const Tensor* kept = hf.find_tensor(original);
    if (copy == nullptr || kept == nullptr || copy == kept || !have_same_bits(*kept, *copy)) return false;
    std::erase_if(hf.tensors, [&](const Tensor& tensor) { return tensor.name == name; });
    lineage[name] = {original};
    return true;
}

/// The further names that the embedding has in memory, apart from the head's.
Names other_names_of_embedding(const FamilyTensors& tensors) {
    Names names;
    for (const TensorRow& row : tensors.rows()) {
        if (row.tied && row.part != TensorRow::Part::head) names.push_back(row.name);
    }
    return names;
}

/// safetensors' `save_model` keeps whichever name of a tied weight sorts first.
void restore_embedding(Checkpoint& hf, const FamilyTensors& tensors, Lineage& lineage) {
    const std::string layers = tensors.layers();
    if (std::ranges::none_of(hf.tensors, [&](const Tensor& tensor) { return tensor.name.starts_with(layers); })) return;
    Names names = other_names_of_embedding(tensors);
    names.push_back(tensors.head());
    const auto kept = std::ranges::find_first_of(hf.tensors, names, {}, &Tensor::name);
    if (kept == hf.tensors.end() || (kept->name == tensors.head() && names.size() > 1)) return;
    lineage[kept->name] = {tensors.embedding()};
    kept->rename(tensors.embedding());
}

/// The setting that ties the head also ties an encoder's and a decoder's embedding to the one that they share.
void repeat_shared_embedding(Checkpoint& hf) {
    constexpr auto keys = std::to_array<std::pair<std::string_view, std::string_view>>(
        {{"shared.weight", "embed_tokens.weight"}, {"word_embeddings.weight", "word_embeddings.weight"}});
    std::vector<Tensor> copies;
    for (const Tensor& shared : hf.tensors) {
        const auto* key =
            std::ranges::find_if(keys, [&](const auto& names) { return shared.name.ends_with(names.first); });
        if (key == keys.end() || role_of(shared) != Role::model) continue;
        const std::string root = shared.name.substr(0, shared.name.size() - key->first.size());
        for (const char* stack : {"encoder.", "decoder.", "text_encoder.", "text_decoder."}) {
            const std::string start = root + stack;
            const std::string name = start + std::string(key->second);
            const auto is_in_stack = [&](const Tensor& tensor) { return tensor.name.starts_with(start); };
            if (hf.find_tensor(name) != nullptr || std::ranges::none_of(hf.tensors, is_in_stack)) continue;
            copies.emplace_back(shared).rename(name);
        }
    }
    std::ranges::move(copies, std::back_inserter(hf.tensors));
}

}  // namespace

bool is_of_a_module(const Tensor& tensor) {
    return role_of(tensor) == Role::model && tensor.name.find('.') != std::string::npos;
}

std::string without_wrappers(std::string_view name) {
    Names keys;
    for (const std::string_view key : split(name, '.')) {
        if (!is_wrappers_key(key)) keys.emplace_back(key);
    }
    return join(keys, ".");
}

std::string prefix_of_model(const Model& hf, const Checkpoint* base) {
    const PrefixFinder finder(hf.checkpoint);
    const bool is_stated = !hf.config.model_type().empty();
    if (const auto tensors = is_stated ? tensors_of(hf) : FamilyTensors(*hf.families->find("llama"))) {
        return prefix_by_family(finder, hf, *tensors).value_or(finder.certain());
    }
    if (auto prefix = base != nullptr ? finder.before(*base) : std::nullopt) return std::move(*prefix);
    return prefix_of_unknown_model(hf, finder);
}

void unwrap(Model& hf, const Checkpoint* base, Lineage& lineage) {
    const std::string prefix = prefix_of_model(hf, base);
    Names beside = prefix.empty() ? Names() : tensors_beside(hf.checkpoint, prefix);
    bool has_wrappers = false;
    for (Tensor& tensor : hf.checkpoint.tensors) {
        if (role_of(tensor) != Role::model) continue;
        std::string name = without_wrappers(tensor.name);
        has_wrappers = has_wrappers || name != tensor.name;
        if (name.starts_with(prefix)) name.erase(0, prefix.size());
        if (name == tensor.name) continue;
        lineage[tensor.name] = {name};
        tensor.rename(std::move(name));
    }
    Diagnostics& notices = hf.checkpoint.notices;
    if (has_wrappers) {
        notices.push_back(note("wrappers-removed", "Wrappers' keys are removed from the weights' names."));
    }
    if (prefix.empty()) return;
    notices.push_back(note("prefix-removed", "The prefix '{}' is removed from the weights' names.", prefix));
    if (beside.empty()) return;
    Diagnostic others = note(beside_the_model, "Beside the model lie {}.", quote_some(beside));
    notices.push_back(std::move(others).about(std::move(beside)));
}

void take_saved_form(Model& hf, const Checkpoint* base, Lineage& lineage, Spelling spelling) {
    Checkpoint& checkpoint = hf.checkpoint;
    const SavedNames names = has_weights(base) && !tensors_of(hf) ? SavedNames::between(hf, *base) : SavedNames::of(hf);
    // All experts are taken apart or none, so that their optimizer's state and their scales stay with them.
    const auto is_stack = [&](const Tensor& tensor) {
        return role_of(tensor) == Role::model && !names.unfused(tensor).empty();
    };
    const auto stack = std::ranges::find_if(checkpoint.tensors, is_stack);
    const bool stays_fused = spelling == Spelling::kept && is_published_fused(hf, base, names);
    const std::int64_t experts = stack == checkpoint.tensors.end() || stays_fused ? 0 : stack->shape[0];

    std::map<std::string, std::string> wholes;
    checkpoint.tensors = names.joined(std::move(checkpoint.tensors), wholes);
    for (const auto& [part, whole] : wholes) lineage[part] = {whole};
    std::vector<Tensor> saved;
    for (const Tensor& old : checkpoint.tensors) {
        Tensor tensor = names.renamed(old, spelling);
        std::vector<Tensor> parts = experts > 0 ? names.unfused(tensor, experts) : std::vector<Tensor>();
        if (parts.empty()) parts.push_back(std::move(tensor));
        for (Tensor& part : parts) {
            if (part.name != old.name) lineage[old.name].push_back(part.name);
            saved.push_back(std::move(part));
        }
        if (saved.size() > checkpoint.tensors.size() + max_unfused) {
            throw Error(ErrorKind::unsupported, "'{}' is {}, which brings the model to more than {} pieces", old.name,
                        format_shape(old.shape), max_unfused);
        }
    }
    checkpoint.tensors = std::move(saved);
    if (lineage.empty()) return;
    checkpoint.notices.push_back(note("saved-names", "The weights get the names that save_pretrained gives them."));
}

Model in_saved_form(Model hf) {
    Lineage unwrapped;
    Lineage saved;
    unwrap(hf, nullptr, unwrapped);
    take_saved_form(hf, nullptr, saved, Spelling::saved);
    return hf;
}

std::optional<bool> settle_tying(Model& model, std::optional<bool> is_said_to_be_tied, Lineage& lineage) {
    Checkpoint& hf = model.checkpoint;
    const std::optional<FamilyTensors> tensors = tensors_of(model);
    const std::string embedding = embedding_name_of(model);
    const std::string head = tensors ? tensors->head() : "lm_head.weight";
    if (hf.find_tensor(embedding) == nullptr) {
        if (tensors && is_said_to_be_tied == true) restore_embedding(hf, *tensors, lineage);
        if (hf.find_tensor(embedding) == nullptr) return is_said_to_be_tied;
    }
    for (const std::string& copy : tensors ? other_names_of_embedding(*tensors) : Names()) {
        drop_copy(hf, embedding, copy, lineage);
    }
    if (hf.find_tensor(head) == nullptr) return is_said_to_be_tied.value_or(true);
    if (!is_said_to_be_tied.value_or(hf.find_tensor(embedding)->source == hf.find_tensor(head)->source)) return false;
    if (!drop_copy(hf, embedding, head, lineage)) {
        if (!model.config) return false;
        hf.notices.push_back(
            warning("tied-differ",
                    "The settings tie the output layer to the embedding, but the two differ. Both are kept, untied."));
        return false;
    }
    // BERT's output layer also shares its bias with the module that holds it.
    if (constexpr std::string_view end = "decoder.weight"; head.ends_with(end)) {
        const std::string holder = head.substr(0, head.size() - end.size());
        drop_copy(hf, holder + "bias", holder + "decoder.bias", lineage);
    }
    hf.notices.push_back(note("tied", "The output layer is tied to the embedding, so it is stored once."));
    return true;
}

void settle_stated_tying(Model& hf, Lineage& lineage) {
    const std::optional<bool> is_tied = is_head_tied(hf);
    if (!is_tied || settle_tying(hf, is_tied, lineage) == is_tied || state_untied(hf)) return;
    std::erase_if(hf.checkpoint.notices, [](const Diagnostic& notice) { return notice.code == Code("tied-differ"); });
}

bool state_untied(Model& hf) {
    // To T5 and its kin the setting also means a scale, and they keep a head that differs by themselves.
    const ModelConfig config = hf.config.readable_given();
    if (!config.value("d_kv").is_null() || !config_json::edit(hf, "tie_word_embeddings", "false")) return false;
    if (config.value("is_encoder_decoder") == true) repeat_shared_embedding(hf.checkpoint);
    return true;
}

std::string embedding_name_of(const Model& hf) {
    if (const std::optional<FamilyTensors> tensors = tensors_of(hf)) {
        std::string headless = below_root(tensors->embedding(), *tensors);
        if (hf.checkpoint.find_tensor(headless) != nullptr) return headless;
        const SavedNames names = SavedNames::of(hf);
        for (const Tensor& tensor : hf.checkpoint.tensors) {
            if (tensor.name.ends_with(headless) && names.saved_name(tensor.name) == tensors->embedding()) {
                return tensor.name;
            }
        }
        return tensors->embedding();
    }
    Names found;
    for (const Tensor& tensor : hf.checkpoint.tensors) {
        for (const char* end : {"embed_tokens.weight", "wte.weight", "word_embeddings.weight"}) {
            if (tensor.name.ends_with(end) && role_of(tensor) == Role::model) found.push_back(tensor.name);
        }
    }
    return found.size() == 1 ? found.front() : "";
}

}  // namespace shardwright::recipes
