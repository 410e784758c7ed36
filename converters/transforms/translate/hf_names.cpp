#include "converters/transforms/translate/hf_names.h"

#include <algorithm>
#include <set>

#include "converters/model/hf_family.h"
#include "converters/transforms/translate/directions.h"
#include "converters/transforms/translate/hf_export.h"
#include "converters/transforms/translate/matching.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::recipes {
namespace {

using Names = std::vector<std::string>;

/// Each becomes a tensor, and a shape costs a file nothing.
constexpr std::int64_t max_unfused = 1 << 21;

std::string without_wrappers(std::string_view name) {
    Names keys;
    for (const std::string_view key : split(name, '.')) {
        if (!is_wrappers_key(key)) keys.emplace_back(key);
    }
    return join(keys, ".");
}

/// A training loop's own numbers, such as the best loss so far, lie outside any module.
bool is_of_a_module(const Tensor& tensor) {
    return role_of(tensor) == Role::model && tensor.name.find('.') != std::string::npos;
}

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

    [[nodiscard]] bool is_nested() const { return !containers_.empty(); }

    /// Before any of `anchors`. Among several, the others may be other models, such as an average.
    [[nodiscard]] std::optional<std::string> before(const Names& anchors, bool takes_any) const {
        std::set<std::string> found;
        for (const std::string_view name : names_) {
            const auto prefixes = prefixes_of(name);
            const auto prefix = std::ranges::find_if(prefixes, [&](std::string_view start) {
                return std::ranges::any_of(
                    anchors, [&](const std::string& anchor) { return name.substr(start.size()).starts_with(anchor); });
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

    /// The key that follows `prefix` in all names, with its dot. "" if they differ there.
    [[nodiscard]] std::string common_key_after(const std::string& prefix) const {
        if (names_.empty()) return "";
        const std::string key =
            names_.front().substr(prefix.size(), names_.front().find('.', prefix.size()) + 1 - prefix.size());
        return key.ends_with('.') && is_common(prefix + key) ? key : "";
    }

    [[nodiscard]] bool has(const std::string& start) const {
        return std::ranges::any_of(names_, [&](const std::string& name) { return name.starts_with(start); });
    }

private:
    [[nodiscard]] bool is_common(std::string_view prefix) const {
        return std::ranges::all_of(names_, [&](const std::string& name) { return name.starts_with(prefix); });
    }

    Names names_;
    /// The dicts that hold state dicts, where the format records its nesting.
    std::set<std::string> containers_;
};

std::optional<std::string> prefix_by_family(const PrefixFinder& finder, const HfFamily& family, bool is_stated) {
    Names anchors{family.root + family.layers, family.root + family.embedding};
    for (const auto& [memory, saved] : family.renames) {
        if (saved == family.root) anchors.insert(anchors.end(), {memory + family.layers, memory + family.embedding});
    }
    if (auto prefix = finder.before(anchors, is_stated)) return prefix;
    if (auto prefix = finder.before({family.layers, family.embedding}, false); prefix && is_stated) return prefix;
    return finder.before({family.head, family.root + "norm.weight"}, false);
}

/// A state dict has its tied head too, so where all its names start alike, that key is seldom the model's own.
std::string prefix_of_unknown_model(Checkpoint& hf, const PrefixFinder& finder, const Settings& config,
                                    bool has_assets) {
    std::string prefix = finder.certain();
    const std::string key = finder.common_key_after(prefix);
    if (key.empty() || (!finder.is_nested() && !has_assets)) return prefix;
    const std::string own = config.text({"model_type"}) + ".";
    const bool hides_a_model = finder.has(prefix + key + "lm_head.") || finder.has(prefix + key + own);
    if (hides_a_model && key == "model." && !config.field({"auto_map"})) return prefix + key;
    if (key == own || key == "transformer." || (key == "model." && !finder.is_nested())) return prefix;
    hf.notices.push_back(
        if_exported(harm("names-unverified",
                         "All weights' names start with '{}'. If that is a wrapper's, transformers finds none of them, "
                         "and nothing here tells what a model of the type '{}' has.",
                         key, config.text({"model_type"}))
                        .with({"hf-assets", "FOLDER", "Compare with the weights of the model that it was trained from"})
                        .with({"strip-prefix", prefix + key, "Remove the prefix"})));
    return prefix;
}

std::string prefix_of_model(Checkpoint& hf, const Checkpoint* base) {
    const PrefixFinder finder(hf);
    const Settings config = Settings::of_hf(hf);
    const HfFamily* family = config ? HfFamily::of(config) : HfFamily::of_type("llama");
    if (family != nullptr) {
        return prefix_by_family(finder, *family, static_cast<bool>(config)).value_or(finder.certain());
    }
    if (const auto prefix = base != nullptr ? finder.before(*base) : std::nullopt) return *prefix;
    return prefix_of_unknown_model(hf, finder, config, base != nullptr);
}

std::string saved_name(std::string name, const HfFamily& family) {
    for (const auto& [memory, saved] : family.renames) {
        const std::size_t at = name.find(memory);
        if (at == 0 || (at != std::string::npos && memory.starts_with('.'))) {
            return name.replace(at, memory.size(), saved);
        }
    }
    return name;
}

bool has_fused_experts(const Checkpoint& checkpoint) {
    return weight_ending(checkpoint, ".experts.down_proj") != nullptr;
}

/// The experts in `tensor`, which is [expert, out, in] or the state of such a weight. Empty if it is anything else.
std::vector<Tensor> unfused(const Tensor& tensor, const HfFamily& family, std::int64_t experts) {
    constexpr std::string_view key = ".experts.";
    const std::size_t at = tensor.name.rfind(key);
    if (at == std::string::npos) return {};
    const std::size_t start = at + key.size();
    const std::size_t end = std::min(tensor.name.find('.', start), tensor.name.size());
    const auto modules = family.experts.find(tensor.name.substr(start, end - start));
    if (modules == family.experts.end()) return {};
    const std::int64_t parts = std::ssize(modules->second);
    const bool is_counter = tensor.shape.empty() && role_of(tensor) == Role::optimizer;
    if (!is_counter && (tensor.shape.size() != 3 || tensor.shape[1] % parts != 0 || volume(tensor.shape) == 0)) {
        return {};
    }
    std::vector<Tensor> slices;
    for (std::int64_t expert = 0; expert < (is_counter ? experts : tensor.shape[0]); ++expert) {
        for (std::int64_t part = 0; part < parts; ++part) {
            const std::int64_t rows = is_counter ? 0 : tensor.shape[1] / parts;
            slices.push_back(is_counter ? tensor
                                        : sliced(tensor, {{expert, part * rows, 0}, {1, rows, tensor.shape[2]}}, 1));
            slices.back().rename(fmt::format("{}{}.{}.weight{}", tensor.name.substr(0, start), expert,
                                             modules->second[part], tensor.name.substr(end)));
        }
    }
    return slices;
}

/// How many experts each fused tensor has. 0 if they are to stay as they are.
std::int64_t experts_to_split(const Checkpoint& hf, const Checkpoint* base, const HfFamily& family) {
    const Tensor* fused = weight_ending(hf, ".experts.down_proj");
    if (family.experts.empty() || fused == nullptr || fused->shape.size() != 3) return 0;
    // Scales cannot be cut with them.
    if (!fused->quantized_with.empty() || kind_of(fused->dtype) != NumberKind::floating ||
        width_of(fused->dtype) == 1) {
        return 0;
    }
    const bool has_base = base != nullptr && !base->tensors.empty();
    if (has_base ? has_fused_experts(*base) : family.is_released_fused && hf.format == "safetensors") return 0;
    return fused->shape[0];
}

/// Returns whether `name` held the numbers of `embedding`, and so is gone.
bool drop_copy(Checkpoint& hf, const std::string& embedding, const std::string& name, Lineage& lineage) {
    const Tensor* copy = hf.find_tensor(name);
    if (copy == nullptr || !have_same_bits(*hf.find_tensor(embedding), *copy)) return false;
    std::erase_if(hf.tensors, [&](const Tensor& tensor) { return tensor.name == name; });
    lineage[name] = {embedding};
    return true;
}

/// safetensors' `save_model` keeps whichever name of a tied weight sorts first.
void restore_embedding(Checkpoint& hf, const HfFamily& family, const std::string& embedding, Lineage& lineage) {
    const auto is_layers = [&](const Tensor& tensor) { return tensor.name.starts_with(family.root + family.layers); };
    const auto head = std::ranges::find(hf.tensors, family.head, &Tensor::name);
    if (head == hf.tensors.end() || !family.copies.empty() || std::ranges::none_of(hf.tensors, is_layers)) return;
    lineage[head->name] = {embedding};
    head->rename(embedding);
}

}  // namespace

void unwrap(Checkpoint& hf, const Checkpoint* base, Lineage& lineage) {
    const std::string prefix = prefix_of_model(hf, base);
    bool has_wrappers = false;
    for (Tensor& tensor : hf.tensors) {
        if (role_of(tensor) != Role::model) continue;
        std::string name = without_wrappers(tensor.name);
        has_wrappers = has_wrappers || name != tensor.name;
        if (name.starts_with(prefix)) name.erase(0, prefix.size());
        if (name == tensor.name) continue;
        lineage[tensor.name] = {name};
        tensor.rename(std::move(name));
    }
    if (has_wrappers) {
        hf.notices.push_back(note("wrappers-removed", "Wrappers' keys are removed from the weights' names."));
    }
    if (prefix.empty()) return;
    hf.notices.push_back(note("prefix-removed", "The prefix '{}' is removed from the weights' names.", prefix));
}

void take_saved_form(Checkpoint& hf, const Checkpoint* base, Lineage& lineage) {
    const HfFamily* family = HfFamily::of(Settings::of_hf(hf));
    if (family == nullptr) return;
    const std::int64_t experts = experts_to_split(hf, base, *family);
    std::vector<Tensor> saved;
    for (Tensor tensor : hf.tensors) {
        const std::string old_name = tensor.name;
        tensor.rename(saved_name(old_name, *family));
        const bool is_fused = experts > 0 && tensor.name.find(".experts.") != std::string::npos;
        if (is_fused &&
            std::max(experts, tensor.shape.size() == 3 ? tensor.shape[0] : 0) > max_unfused - std::ssize(saved)) {
            throw Error(ErrorKind::unsupported, "'{}' is {}, which brings the model to more than {} pieces", old_name,
                        format_shape(tensor.shape), max_unfused);
        }
        std::vector<Tensor> parts = is_fused ? unfused(tensor, *family, experts) : std::vector<Tensor>();
        if (parts.empty()) parts.push_back(std::move(tensor));
        for (Tensor& part : parts) {
            if (part.name != old_name) lineage[old_name].push_back(part.name);
            saved.push_back(std::move(part));
        }
    }
    hf.tensors = std::move(saved);
    if (lineage.empty()) return;
    hf.notices.push_back(note("saved-names", "The weights get the names that save_pretrained gives them."));
}

std::optional<bool> settle_tying(Checkpoint& hf, std::optional<bool> is_said_to_be_tied, Lineage& lineage) {
    const HfFamily* family = HfFamily::of(Settings::of_hf(hf));
    const std::string embedding = embedding_name_of(hf);
    const std::string head = family != nullptr ? family->head : "lm_head.weight";
    if (hf.find_tensor(embedding) == nullptr) {
        if (family != nullptr && is_said_to_be_tied == true) restore_embedding(hf, *family, embedding, lineage);
        return is_said_to_be_tied;
    }
    for (const std::string& copy : family != nullptr ? family->copies : Names()) {
        drop_copy(hf, embedding, copy, lineage);
    }
    if (hf.find_tensor(head) == nullptr) return is_said_to_be_tied.value_or(true);
    if (!is_said_to_be_tied.value_or(hf.find_tensor(embedding)->source == hf.find_tensor(head)->source)) return false;
    if (!drop_copy(hf, embedding, head, lineage)) return false;
    hf.notices.push_back(note("tied", "The output layer is tied to the embedding, so it is stored once."));
    return true;
}

std::string embedding_name_of(const Checkpoint& hf) {
    if (const HfFamily* family = HfFamily::of(Settings::of_hf(hf))) {
        return hf.find_tensor(family->embedding) != nullptr ? family->embedding : family->root + family->embedding;
    }
    Names found;
    for (const Tensor& tensor : hf.tensors) {
        for (const char* end : {"embed_tokens.weight", "wte.weight", "word_embeddings.weight"}) {
            if (tensor.name.ends_with(end) && role_of(tensor) == Role::model) found.push_back(tensor.name);
        }
    }
    return found.size() == 1 ? found.front() : "";
}

}  // namespace shardwright::recipes
