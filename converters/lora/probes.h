#pragma once

#include "core/checkpoint/entry.h"

/// Questions about the elements of tensors that the first few usually answer. They read only until one does.
namespace shardwright::lora {

/// Whether `other` has the shape of `tensor` and, cast to its dtype, the same bits.
[[nodiscard]] bool have_same_elements(const Tensor& tensor, const Tensor& other);

[[nodiscard]] bool is_all_zeros(const Tensor& tensor);

}  // namespace shardwright::lora
