#pragma once

#include "converters/model/tokenizer.h"

/// Megatron pads the vocabulary to a multiple that depends on the tensor-parallel size. The rows beyond the true size
/// mean nothing, but are not zero.
namespace shardwright::recipes {

/// The default of `make_vocab_size_divisible_by`.
inline constexpr std::int64_t megatrons_divisor = 128;

/// Whether the first axis of the tensor `name` runs over the vocabulary: an embedding, an output layer, or the
/// optimizer state of one.
[[nodiscard]] bool is_vocabulary_tensor(const std::string& name);

/// How many of a vocabulary tensor's `rows` are real: `given`, or else the most that the checkpoint's settings, config
/// or tokenizer claim. Nothing if none of them can tell. A `given` size that cuts tokens off is a harm.
[[nodiscard]] std::optional<TokenCount> true_vocabulary(Checkpoint& checkpoint, const ModelConfig& config,
                                                        std::int64_t rows, std::optional<std::int64_t> given);

/// Adds a harm if the tokenizer of `base` has tokens for which `checkpoint` has no trained row, unless the model that
/// `base` describes has none for them either.
void check_given_tokenizer(Checkpoint& checkpoint, const Model& base);

/// Gives a checkpoint with Megatron's names the padding that a job with `tp` expects. New rows are zero. Rows are only
/// removed if they are known to be padding. A `divisor` takes the place of its `make_vocab_size_divisible_by`.
void pad_vocabulary(Model& model, int tp, std::optional<std::int64_t> given = std::nullopt,
                    std::optional<std::int64_t> divisor = std::nullopt);

/// Cuts the vocabulary tensors down to `size` rows.
void trim_vocabulary(Model& model, std::int64_t size);

}  // namespace shardwright::recipes
