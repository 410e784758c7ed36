#pragma once

#include <optional>

#include "converters/formats/torch/archive.h"
#include "core/checkpoint/tensor_source.h"

namespace shardwright::torch {

/// A dense tensor or a NumPy array, as a pickle describes it.
struct SavedArray {
    DType dtype = DType::uint8;
    Dims shape;
    Dims strides;
    std::int64_t offset = 0;
    Encoding encoding;

    /// The key of a tensor's storage. A NumPy array has `content` instead.
    std::string storage_key;
    Value content;
    /// The innermost object that makes the array, inside any Parameter.
    ValueRef maker;

    [[nodiscard]] bool is_numpy() const { return static_cast<bool>(content); }

    /// Where the elements are. `label` names a NumPy array's bytes in messages.
    [[nodiscard]] StoredArray locate(const Storages& storages, const std::string& label) const;
};

/// Nothing if `value` is anything else.
[[nodiscard]] std::optional<SavedArray> saved_array(ValueRef value);

/// Whether `value` is a tensor of any kind, dense or not, or a NumPy array of numbers.
[[nodiscard]] bool is_tensor_like(ValueRef value);

/// Whether `value` is a call that gives a tensor another class or attributes: `(function, class, arguments, state)`.
[[nodiscard]] bool is_typed_rebuild(ValueRef value);

/// Whether `maker`, a call that makes a dense tensor, asks for gradients. False for anything else.
[[nodiscard]] bool requires_grad(ValueRef maker);

/// The tensor inside a Parameter, or `value` itself.
[[nodiscard]] ValueRef without_parameter(ValueRef value);

/// A tuple, a list or a torch.Size of integers.
[[nodiscard]] Dims dims_from(ValueRef value);

}  // namespace shardwright::torch
