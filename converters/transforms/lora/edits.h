#pragma once

#include <functional>

#include "converters/transforms/lora/adapter.h"
#include "converters/transforms/lora/base_weights.h"
#include "converters/transforms/lora/report.h"
#include "core/base/error.h"
#include "core/checkpoint/computed.h"
#include "core/checkpoint/tensor_composer.h"

/// What an adapter does to a base, in terms that are the same for every kind. Weights are those of BaseWeights.
namespace shardwright::lora {

struct Update {
    std::string tensor;  ///< The adapter's, for messages.
    const Tensor* weight;
    LowRank product;  ///< Its scale does not include the user's.
    /// DoRA's lengths, with extent 1 along the axes that a length is taken over.
    std::optional<Tensor> magnitude = std::nullopt;
    bool is_bias = false;
};

struct Replacement {
    /// What it means for a tied embedding and head.
    enum class Tie : std::uint8_t { unknown, kept, broken };

    const Tensor* weight;
    Tensor value;
    Tie tie = Tie::unknown;
    std::vector<std::int64_t> rows = {};  ///< If there are any, `value` is only these, in this order.
};

struct Edits {
    std::string kind;
    std::vector<Update> updates = {};
    std::vector<Replacement> replacements = {};
    std::vector<UnmergeableTensor> unmergeable = {};
    Diagnostics notices = {};
    /// Whether an update of a tied embedding or head reached the other in training. Where that is `unknown`, it did
    /// unless each has an update of its own.
    Replacement::Tie tie_of_updates = Replacement::Tie::kept;

    /// Runs `work`, and records an Error that it throws as the reason why `tensor` cannot be merged.
    void attempt(const std::string& tensor, const std::function<void()>& work);

    /// Throws unless `value` has the shape of `weight`, but for the number of tokens or classes in a matrix or a bias.
    void replace(const Tensor& weight, const Tensor& value, Replacement::Tie tie = Replacement::Tie::unknown);

    /// The shape that `weight` has once it is replaced.
    [[nodiscard]] Dims shape_of(const Tensor& weight) const;
};

/// Whether its name is that of a part of an adapter, of any kind.
[[nodiscard]] bool is_factor(const Tensor& tensor);

/// The tensors of one adapted layer.
struct Factors {
    const Tensor* a = nullptr;  ///< Takes the input down to the rank.
    const Tensor* b = nullptr;
    const Tensor* magnitude = nullptr;
    const Tensor* bias = nullptr;

    [[nodiscard]] const Tensor& any() const;
    /// Throws unless there are both `a` and `b`, with at least two axes.
    void require_pair() const;
    [[nodiscard]] Error misfit_with(const std::string& weight, const Dims& shape) const;
};

/// `tensor` with its axes in the order of `axes`, and new ones of extent 1 at each `TensorComposer::no_axis`.
[[nodiscard]] Tensor arranged(const Tensor& tensor, const TensorComposer::AxisMap& axes);

/// `b @ a`, or its transpose, for factors [..., rank, in] and [..., out, rank].
[[nodiscard]] LowRank matrix_product(const Tensor& a, const Tensor& b, double scale, bool is_transposed = false);

/// An integer or a float. Throws, naming `key`, for anything else.
[[nodiscard]] double number_in(ValueRef field, std::string_view key);

/// For an adapter whose alpha is not recorded, or cannot be trusted.
[[nodiscard]] Error needs_alpha(ErrorKind kind, std::string_view cause);

/// Each gives nothing unless the adapter is of its kind. They throw if it must not be merged at all.
[[nodiscard]] std::optional<Edits> peft_edits(const Adapter& adapter, BaseWeights& base);
[[nodiscard]] std::optional<Edits> nemo_edits(const Adapter& adapter, BaseWeights& base);
[[nodiscard]] std::optional<Edits> qwix_edits(const Adapter& adapter, BaseWeights& base);

/// The edits of an adapter of any kind.
[[nodiscard]] Edits edits_of(Adapter adapter, BaseWeights& base);

}  // namespace shardwright::lora
