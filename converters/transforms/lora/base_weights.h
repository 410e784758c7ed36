#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "converters/model/saved_names.h"
#include "core/base/diagnostic.h"
#include "core/checkpoint/rename.h"

namespace shardwright::lora {

/// The tensors of a base, found by the names that an adapter has for them.
///
/// Names may differ only by known wrappers, such as `module.` or `transformer.`, and by what transformers renames as it
/// loads. Matching any common ending would let an encoder's adapter into a decoder.
class BaseWeights {
public:
    /// The tensors also answer to the names that `renaming` gives them, and those count first. A base without a head is
    /// taken to have a tied one if its config.json does not say otherwise, or if it `is_whole_model` for certain.
    BaseWeights(const Model& base, SavedNames names, const Renaming& renaming, bool is_whole_model);

    /// The base's tensors, and after them the head if the files leave it out for being tied.
    [[nodiscard]] const std::vector<Tensor>& tensors() const { return tensors_; }
    [[nodiscard]] std::size_t index_of(const Tensor& tensor) const {
        return static_cast<std::size_t>(&tensor - tensors_.data());
    }
    [[nodiscard]] const ModelConfig& config() const { return config_; }
    /// Null unless there is exactly one.
    [[nodiscard]] const Tensor* embedding() const { return embedding_ ? &tensors_[*embedding_] : nullptr; }
    [[nodiscard]] const Tensor* head() const { return head_ ? &tensors_[*head_] : nullptr; }

    /// False for a class without an output layer, such as a classifier.
    [[nodiscard]] bool uses_head() const { return uses_head_; }
    /// False if the files leave the head out, and nothing tells that transformers would find it under our name for it.
    [[nodiscard]] bool is_head_named() const { return is_head_named_; }
    [[nodiscard]] const SavedNames& names() const { return names_; }

    /// Null if there is none. Throws if several fit.
    [[nodiscard]] const Tensor* find(const std::string& name);
    /// Throws "weight-absent", with the likely cause, if there is none.
    [[nodiscard]] const Tensor& require(const std::string& name);

    /// A sentence for each way in which the names that were found differ from those asked for.
    [[nodiscard]] Diagnostics name_notices() const;

private:
    [[nodiscard]] std::string bare_name(std::string_view name) const;
    [[nodiscard]] std::optional<std::size_t> only_module(std::span<const std::string_view> names) const;
    void add_tied_head(const Tensor& embedding);
    void add_name(const std::string& name, std::size_t index);
    [[nodiscard]] Diagnostic absence_of(const std::string& name) const;

    std::vector<Tensor> tensors_;
    ModelConfig config_;
    std::string model_type_;
    SavedNames names_;
    /// What the files call the model's body.
    std::string body_;
    bool uses_head_ = true;
    bool is_head_named_ = true;
    std::optional<std::size_t> embedding_;
    std::optional<std::size_t> head_;
    std::unordered_map<std::string, std::size_t> by_name_;
    std::unordered_map<std::string, std::vector<std::size_t>> by_bare_name_;
    /// From the beginnings that differ, the adapter's and the base's, to an example of each.
    std::map<std::pair<std::string, std::string>, std::pair<std::string, std::string>> differences_;
};

}  // namespace shardwright::lora
