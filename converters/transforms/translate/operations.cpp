#include "converters/transforms/translate/operations.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <numeric>

#include "core/base/checked.h"
#include "core/checkpoint/computed.h"
#include "core/checkpoint/permute_rows.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::recipes {
namespace {

/// Each is moved on its own.
constexpr std::int64_t max_rotary_rows = 1 << 20;

/// The value of `formula`, which must be a number.
Json number_in(const Formula& formula, const Formula::Lookup& lookup) {
    std::string unset;
    const auto watched = [&](std::string_view name) {
        Json value = lookup(name);
        if (value.is_null()) unset = name;
        return value;
    };
    try {
        if (Json value = formula.value(watched); value.is_number()) return value;
    } catch (const Error&) {
        if (unset.empty()) throw;
    }
    if (unset.empty()) throw Error(ErrorKind::usage, "its rule has '{}', which is no number", formula.text());
    throw Error(
        ErrorKind::usage,
        refusal("heads-unknown", "its rows cannot be told apart without {}, which the checkpoint does not state.",
                unset.ends_with("heads") ? "the number of attention heads" : unset)
            .with({"hf-assets", "FOLDER", "Take the model's config.json"}));
}

std::int64_t positive_size(const Formula& formula, const Formula::Lookup& lookup) {
    const Json value = number_in(formula, lookup);
    if (value.is_number_integer() && value > 0) return value.get<std::int64_t>();
    throw Error(ErrorKind::usage, "its rule needs a size, but '{}' is {}", formula.text(), dump_json(value));
}

/// How the parts' rows lie in the joined tensor: in `groups` rounds, each with `rows[i]` of part i in turn.
struct RowPlan {
    std::int64_t groups = 1;
    Dims rows;

    /// Throws unless the rows of `shape` can be shared out as `join` says.
    RowPlan(const Concatenate& join, const Dims& shape, const Formula::Lookup& lookup)
        : groups(positive_size(join.groups, lookup)) {
        for (const Formula& share : join.shares) rows.push_back(positive_size(share, lookup));
        const std::int64_t total = shape.empty() ? 0 : shape[0];
        const std::int64_t blocks = std::accumulate(rows.begin(), rows.end(), std::int64_t{0}, checked_add);
        const auto fills_groups = [&](std::int64_t share) { return share % groups == 0; };
        if (total == 0 || total % blocks != 0 || !std::ranges::all_of(rows, fills_groups)) {
            throw Error(ErrorKind::usage, "the shape {} does not fit rows in the proportions {}{}", format_shape(shape),
                        fmt::join(rows, ":"), groups > 1 ? fmt::format(", in {} groups", groups) : "");
        }
        for (std::int64_t& share : rows) share = share / groups * (total / blocks);
    }

    /// Calls `visit` with each run of rows: its part, where it starts there and in the joined tensor, and its length.
    void for_each_run(auto visit) const {
        std::int64_t joined_row = 0;
        for (std::int64_t group = 0; group < groups; ++group) {
            for (std::size_t part = 0; part < rows.size(); joined_row += rows[part++]) {
                visit(part, group * rows[part], joined_row, rows[part]);
            }
        }
    }
};

Box rows_of(const Dims& shape, std::int64_t first, std::int64_t count) {
    Box box = Box::whole(shape);
    box.origin[0] = first;
    box.shape[0] = count;
    return box;
}

Dims with_rows(Dims shape, std::int64_t rows) {
    if (!shape.empty()) shape[0] = rows;
    return shape;
}

void require_alike(const Tensor& first, const Tensor& other, const Dims& wanted_shape) {
    if (other.dtype == first.dtype && other.shape == wanted_shape) return;
    throw Error(ErrorKind::usage, "'{}' is {} {}, but must be {} {} to be joined with '{}'{}", other.name,
                name_of(other.dtype), format_shape(other.shape), name_of(first.dtype), format_shape(wanted_shape),
                first.name, other.dtype == first.dtype ? "" : ". Convert the model to one --dtype beforehand.");
}

Tensor concatenated(const Concatenate& join, const Tensors& parts, const Formula::Lookup& lookup) {
    const Tensor& first = parts.front();
    std::int64_t total = 0;
    for (const Tensor& part : parts) total = checked_add(total, part.shape.empty() ? 0 : part.shape[0]);
    const Dims shape = with_rows(first.shape, total);
    const RowPlan plan(join, shape, lookup);
    TensorComposer composer(first.dtype, shape);
    plan.for_each_run([&](std::size_t part, std::int64_t part_row, std::int64_t joined_row, std::int64_t rows) {
        require_alike(first, parts[part], with_rows(shape, rows * plan.groups));
        composer.place(parts[part], rows_of(shape, part_row, rows), rows_of(shape, joined_row, 0).origin);
    });
    return std::move(composer).finish(first);
}

Tensors split_rows(const Concatenate& join, const Tensor& whole, const Formula::Lookup& lookup) {
    const RowPlan plan(join, whole.shape, lookup);
    std::vector<TensorComposer> composers;
    composers.reserve(plan.rows.size());
    for (const std::int64_t rows : plan.rows) {
        composers.emplace_back(whole.dtype, with_rows(whole.shape, rows * plan.groups));
    }
    plan.for_each_run([&](std::size_t part, std::int64_t part_row, std::int64_t joined_row, std::int64_t rows) {
        composers[part].place(whole, rows_of(whole.shape, joined_row, rows), rows_of(whole.shape, part_row, 0).origin);
    });
    Tensors parts;
    parts.reserve(composers.size());
    for (TensorComposer& composer : composers) parts.push_back(std::move(composer).finish(whole));
    return parts;
}

/// Does one operation, or its inverse, to `tensors`.
struct OperationStep {
    const OperationChain& chain;
    bool is_inverse;
    std::optional<std::size_t> part;
    Tensors& tensors;

    void operator()(const Concatenate& join) const { join_or_split(join, !is_inverse); }
    void operator()(const Split& split) const { join_or_split(split.parts, is_inverse); }

    void operator()(const Stack& stack) const {
        const Dims& shape = tensors.front().shape;
        if (is_inverse && (shape.empty() || !std::cmp_equal(shape[0], stack.count))) {
            throw Error(ErrorKind::usage, "the shape {} is not a stack of {} parts", format_shape(shape), stack.count);
        }
        tensors = is_inverse ? unstacked(tensors.front()) : Tensors{stacked(tensors)};
    }

    /// The others change each tensor by itself.
    void operator()(const auto& operation) const {
        for (std::size_t i = 0; i < tensors.size(); ++i) {
            if (part.value_or(i) == i) tensors[i] = changed(operation, tensors[i]);
        }
    }

    void join_or_split(const Concatenate& join, bool joins) const {
        tensors = joins ? Tensors{concatenated(join, tensors, chain.lookup)}
                        : split_rows(join, tensors.front(), chain.lookup);
    }

    [[nodiscard]] static Tensor changed(const Transpose& /*unused*/, const Tensor& tensor) {
        if (tensor.shape.size() == 2) return permuted(tensor, {1, 0});
        throw Error(ErrorKind::usage, "its rule transposes it, but it has the shape {}", format_shape(tensor.shape));
    }

    [[nodiscard]] Tensor changed(const Rotary& rotary, const Tensor& tensor) const {
        const std::int64_t heads = positive_size(rotary.heads, chain.lookup);
        if (tensor.shape.empty() || tensor.shape[0] % checked_multiply(2, heads) != 0) {
            throw Error(ErrorKind::usage, "the shape {} does not fit {} attention heads", format_shape(tensor.shape),
                        heads);
        }
        if (tensor.shape[0] > max_rotary_rows) {
            throw Error(ErrorKind::unsupported, "it has {} rotary rows, and the limit is {}", tensor.shape[0],
                        max_rotary_rows);
        }
        const std::int64_t half = tensor.shape[0] / heads / 2;
        Dims order(2 * half);
        for (std::int64_t row = 0; row < 2 * half; ++row) {
            order[row] = is_inverse ? row % half * 2 + row / half : row % 2 * half + row / 2;
        }
        return permute_rows(tensor, std::move(order));
    }

    [[nodiscard]] Tensor changed(const Rearrangement& rearrangement, const Tensor& tensor) const {
        const auto size_of = [&](const std::string& word) { return positive_size(Formula(word), chain.lookup); };
        return (is_inverse ? rearrangement.inverse() : rearrangement).applied_to(tensor, size_of);
    }

    [[nodiscard]] Tensor changed(const Affine& affine, const Tensor& tensor) const {
        double factor = number_in(affine.factor, chain.lookup).get<double>();
        double offset = number_in(affine.offset, chain.lookup).get<double>();
        if (chain.quantity == Quantity::passing || (chain.quantity == Quantity::moments && factor == 1)) return tensor;
        if (chain.quantity != Quantity::weights) {
            throw Error(ErrorKind::unsupported,
                        refusal("state-cannot-follow", "its parameter changes its numbers, so it cannot follow that.")
                            .with({"weights-only", "", "Leave the training state out"}));
        }
        if (factor == 0) throw Error(ErrorKind::usage, "its rule scales it by 0");
        if (is_inverse) {
            offset = -offset / factor;
            factor = 1 / factor;
        }
        const auto scale = static_cast<float>(factor);
        const Tensor scales = constant_tensor("(factor)", Dims(tensor.shape.size(), 1), {&scale, 1});
        // Unlike +0, -0 changes no number.
        const BlockScales change{scales, tensor.shape, offset == 0 ? -0.0F : static_cast<float>(offset)};
        return updated(tensor, {change}, tensor.dtype);
    }
};

const Concatenate* rows_joined_by(const Operation& operation) {
    const auto* split = std::get_if<Split>(&operation.kind);
    return split != nullptr ? &split->parts : std::get_if<Concatenate>(&operation.kind);
}

}  // namespace

Tensors OperationChain::to_native(Tensors hf) const {
    for (const Operation& operation : operations) {
        if (operation.condition && !operation.condition->holds(lookup)) continue;
        std::visit(OperationStep{*this, false, operation.part, hf}, operation.kind);
    }
    return hf;
}

Tensors OperationChain::to_hf(Tensors native) const {
    for (std::size_t i = operations.size(); i-- > 0;) {
        const Operation& operation = operations[i];
        if (operation.condition && !operation.condition->holds(lookup)) continue;
        std::visit(OperationStep{*this, true, operation.part, native}, operation.kind);
    }
    return native;
}

std::int64_t OperationChain::piece_count() const {
    std::int64_t count = 1;
    for (const Operation& operation : operations) {
        const Concatenate* join = rows_joined_by(operation);
        if (join == nullptr) continue;
        count = std::max(count, checked_multiply(std::ssize(join->shares), positive_size(join->groups, lookup)));
    }
    return count;
}

TensorsByName tensors_by_name(const Checkpoint& checkpoint) {
    TensorsByName tensors;
    for (const Tensor& tensor : checkpoint.tensors) tensors.emplace(tensor.name, tensor);
    return tensors;
}

std::size_t count_after(std::span<const Operation> operations, std::size_t count) {
    for (const Operation& operation : operations) {
        std::size_t taken = count;
        std::size_t made = count;
        if (const Concatenate* join = rows_joined_by(operation)) {
            taken = join->shares.size();
            made = 1;
            if (std::holds_alternative<Split>(operation.kind)) std::swap(taken, made);
        } else if (const auto* stack = std::get_if<Stack>(&operation.kind)) {
            taken = stack->count;
            made = 1;
        }
        if (taken != count || made == 0 || operation.part.value_or(0) >= count) {
            throw Error(ErrorKind::usage, "an operation does not suit the number of tensors before it, which is {}",
                        count);
        }
        count = made;
    }
    return count;
}

Tensor stacked(std::span<const Tensor> slices) {
    const Tensor& first = slices.front();
    Dims shape = first.shape;
    shape.insert(shape.begin(), std::ssize(slices));
    TensorComposer composer(first.dtype, shape);
    for (std::int64_t i = 0; i < std::ssize(slices); ++i) {
        require_alike(first, slices[i], first.shape);
        composer.place(slices[i], Box::whole(first.shape), rows_of(shape, i, 1).origin);
    }
    return std::move(composer).finish(first);
}

Tensors unstacked(const Tensor& tensor) {
    if (tensor.shape.empty() || volume(tensor.shape) == 0) {
        throw Error(ErrorKind::usage, "its rule takes it for a stack, but it has too few axes or no elements");
    }
    Tensors slices;
    slices.reserve(tensor.shape[0]);
    for (std::int64_t i = 0; i < tensor.shape[0]; ++i) slices.push_back(sliced(tensor, rows_of(tensor.shape, i, 1), 1));
    return slices;
}

}  // namespace shardwright::recipes
