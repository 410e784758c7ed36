#pragma once

#include "core/checkpoint/entry.h"

/// Questions about the elements of tensors that the first few usually answer. They read only until one does.
namespace shardwright::lora {

/// Whether `other` has the shape of `tensor` and, cast to its dtype, the same bits.
[[nodiscard]] bool have_same_elements(const Tensor& tensor, const Tensor& other);

/// Whether every element lies from `least` to `most`, as a NaN does not.
[[nodiscard]] bool is_within(const Tensor& tensor, float least, float most);

[[nodiscard]] bool is_all_zeros(const Tensor& tensor);

/// Whether it has no infinite or NaN element.
[[nodiscard]] bool is_finite(const Tensor& tensor);

}  // namespace shardwright::lora
