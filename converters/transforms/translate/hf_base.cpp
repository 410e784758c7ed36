#include "converters/transforms/translate/hf_base.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "converters/formats/safetensors/safetensors.h"
#include "converters/formats/torch/torch.h"
#include "converters/model/config_json.h"
#include "converters/model/expected_tensors.h"
#include "converters/model/other_types.h"
#include "converters/model/tokenizer.h"
#include "converters/transforms/translate/directions.h"
#include "converters/transforms/translate/hf_export.h"
#include "converters/transforms/translate/hf_head.h"
#include "converters/transforms/translate/hf_names.h"
#include "converters/transforms/translate/hf_selection.h"
#include "core/base/error.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::recipes {
namespace {

/// A base is often downloaded without its weights, or with pointers in their place.
std::vector<Tensor> weights_beside(const std::filesystem::path& path) {
    try {
        const Location location = Location::of(path);
        if (!location.file.empty()) return {};
        const bool has_pickle =
            location.folder->has_file("pytorch_model.bin") || location.folder->has_file("pytorch_model.bin.index.json");
        const bool has_safetensors = safetensors::detect(location);
        if (!has_safetensors && !has_pickle) return {};
        Checkpoint weights = has_safetensors ? safetensors::open(location) : torch::open(location);
        return weights.damage.empty() ? std::move(weights.tensors) : std::vector<Tensor>();
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        return {};
    }
}

std::set<std::string, std::less<>> tensor_names_in(const Checkpoint& checkpoint) {
    std::set<std::string, std::less<>> names;
    for (const Tensor& tensor : checkpoint.tensors) names.insert(tensor.name);
    return names;
}

/// transformers saves a model as it found it: with older names, or with its experts stacked.
void spell_as_base(Model& hf, const Checkpoint& base, Lineage& lineage) {
    const SavedNames names = SavedNames::of(hf);
    std::vector<Tensor>& tensors = hf.checkpoint.tensors;
    const auto present = tensor_names_in(hf.checkpoint);
    std::unordered_map<std::string, const Tensor*> by_saved_name;
    for (const Tensor& tensor : tensors) by_saved_name.emplace(names.saved_name(tensor.name), &tensor);
    const auto find = [&](const std::string& name) {
        const auto found = by_saved_name.find(name);
        return found == by_saved_name.end() ? nullptr : found->second;
    };
    std::vector<Tensor> respelled;
    for (const Tensor& form : base.tensors) {
        if (present.contains(form.name) || names.saved_name(form.name, Spelling::kept) != form.name) continue;
        std::vector<std::string> used;
        std::optional<Tensor> made = names.shaped_like(form, find, used);
        if (!made) continue;
        for (const std::string& name : used) lineage[find(names.saved_name(name))->name] = {form.name};
        made->rename(form.name);
        respelled.push_back(std::move(*made));
    }
    std::erase_if(tensors, [&](const Tensor& tensor) { return lineage.contains(tensor.name); });
    std::ranges::move(respelled, std::back_inserter(tensors));
}

/// Goes by the tensors that have a row for each of the base's tokens, if they all agree.
void follow_grown_vocabulary(Model& hf, const Model& base) {
    const Json tokens = base.config.value("vocab_size");
    std::set<std::int64_t> sizes;
    for (const Tensor& old : base.checkpoint.tensors) {
        if (old.shape.size() != 2 || tokens != old.shape[0]) continue;
        const Tensor* trained = hf.checkpoint.find_tensor(old.name);
        if (trained != nullptr && trained->shape.size() == 2) sizes.insert(trained->shape[0]);
    }
    const Tensor* old = base.checkpoint.find_tensor(embedding_name_of(base));
    const Tensor* trained = hf.checkpoint.find_tensor(embedding_name_of(hf));
    if (old != nullptr && trained != nullptr && old->shape.size() == 2 && trained->shape.size() == 2 &&
        tokens == old->shape[0]) {
        sizes = {trained->shape[0]};
    }
    if (sizes.size() != 1 || *sizes.begin() == 0 || tokens == *sizes.begin()) return;
    config_json::edit(hf, "vocab_size", std::to_string(*sizes.begin()));
}

/// The weights in the layers of `hf` that the same settings did not give `base`.
std::vector<WeightFault> weights_beyond_base(const Model& hf, const Model& base) {
    const auto saved = tensor_names_in(base.checkpoint);
    std::vector<WeightFault> faults;
    if (has_own_config(hf.checkpoint) || !base.config.value("quantization_config").is_null()) return faults;
    for (const Tensor& tensor : hf.checkpoint.tensors) {
        const std::string& name = tensor.name;
        const bool is_parameter = name.ends_with(".weight") || name.ends_with(".bias");
        const bool is_buffer = tensor.shape.size() == 4 && name.ends_with(".bias");
        if (!is_parameter || is_buffer || !layer_in(name) || saved.contains(name)) continue;
        if (!saved.contains(name.substr(name.find('.') + 1))) faults.push_back({WeightFault::Kind::unused, name});
    }
    return faults;
}

}  // namespace

Model open_base(const std::filesystem::path& path, std::shared_ptr<const Families> families) {
    Model base = hf_assets_at(path, std::move(families));
    if (base.config.readable_given()) base.checkpoint.tensors = weights_beside(path);
    return base;
}

void drop_tied_copies(Model& hf, const Model& base, Lineage& lineage) {
    if (hf.config.value("tie_word_embeddings") == false) return;
    const auto saved = tensor_names_in(base.checkpoint);
    const Json tokens = base.config.value("vocab_size");
    const std::string of_tokens = embedding_name_of(base);
    std::vector<Tensor> embeddings;
    for (const Tensor& tensor : base.checkpoint.tensors) {
        const bool is_of_tokens = tensor.name == of_tokens || (!tensor.shape.empty() && tokens == tensor.shape[0]);
        const Tensor* trained = is_of_tokens ? hf.checkpoint.find_tensor(tensor.name) : nullptr;
        if (trained != nullptr) embeddings.push_back(*trained);
    }
    Lineage copies;
    for (const Tensor& tensor : hf.checkpoint.tensors) {
        if (saved.contains(tensor.name)) continue;
        const auto original = std::ranges::find_if(
            embeddings, [&](const Tensor& embedding) { return have_same_bits(embedding, tensor); });
        if (original != embeddings.end()) copies[tensor.name] = {original->name};
    }
    // The base was tied, if only by its class's default. Once untied, the model needs every copy.
    const auto is_own_head = [&](const std::string& name) {
        return name.ends_with("lm_head.weight") && !copies.contains(name);
    };
    if (std::ranges::none_of(saved, is_own_head) &&
        std::ranges::any_of(hf.checkpoint.tensors, is_own_head, &Tensor::name) && state_untied(hf)) {
        hf.checkpoint.notices.push_back(warning(
            "tied-differ", "{} ties the output layer to the embedding, but here the two differ. Both are kept, untied.",
            base.checkpoint.label));
        return;
    }
    std::erase_if(hf.checkpoint.tensors, [&](const Tensor& tensor) { return copies.contains(tensor.name); });
    lineage.merge(copies);
}

void hold_to_base(Model& hf, const Model& base, Lineage& lineage, Spelling spelling) {
    const bool has_new_head = spelling == Spelling::kept && !has_own_config(hf.checkpoint) && follow_trained_head(hf);
    if (base.checkpoint.tensors.empty()) return;
    if (tensors_of(hf)) {
        if (spelling == Spelling::kept) spell_as_base(hf, base.checkpoint, lineage);
        return;
    }
    if (is_hf_folder(hf.checkpoint) && has_own_config(hf.checkpoint)) return;
    Model original = base;
    if (const std::int64_t layers = layer_count_of(hf); layers > 0 && layers < layer_count_of(original)) {
        std::erase_if(original.checkpoint.tensors,
                      [&](const Tensor& tensor) { return layer_in(tensor.name) >= layers; });
    }
    std::erase_if(original.checkpoint.tensors, [&](const Tensor& tensor) {
        return has_new_head && (is_token_head(tensor.name) || is_label_head(tensor.name));
    });
    drop_tied_copies(hf, original, lineage);
    follow_grown_vocabulary(hf, original);
    std::vector<WeightFault> faults = compare_with_base(hf, original);
    // Weights that are missing may be those very ones under other names.
    if (faults.empty()) faults = weights_beyond_base(hf, original);
    Diagnostics& notices = hf.checkpoint.notices;
    if (!is_rearranged_at_load(hf.config)) {
        notices.push_back(
            note(held_to_base, "The names and shapes are compared with those in {}.", base.checkpoint.label));
    }
    for (Diagnostic& harmful : harms_of(faults, base.checkpoint.label)) {
        notices.push_back(if_exported(std::move(harmful)));
    }
}

bool is_hf_folder(const Checkpoint& hf) {
    static const RE2 saved_file(R"((model|pytorch_model)([-.].*)?\.(safetensors|bin)(\.index.*)?)");
    const auto is_saved = [](const SharedSource& file) { return RE2::FullMatch(file->name(), saved_file); };
    const auto file = std::ranges::find_if(hf.files, is_saved);
    if (file == hf.files.end() || find_code(hf.notices, weights_renamed) != nullptr) return false;
    std::error_code ignored;
    const std::filesystem::path folder = std::filesystem::path((*file)->label()).parent_path();
    return has_own_config(hf) || std::filesystem::exists(folder / "config.json", ignored);
}

bool has_own_config(const Checkpoint& hf) {
    using std::filesystem::path;
    const SharedSource config = side_file(hf, "config.json");
    return config && !hf.format.starts_with("megatron") && hf.format != "nemo" &&
           path(config->label()).parent_path() == (path(hf.label) / "").parent_path();
}

}  // namespace shardwright::recipes
