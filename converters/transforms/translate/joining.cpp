#include "converters/transforms/translate/joining.h"

#include <numeric>

#include "core/base/checked.h"
#include "core/checkpoint/permute_rows.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::recipes {
namespace {

/// Each is moved on its own.
constexpr std::int64_t max_rotary_rows = 1 << 20;

std::int64_t blocks_of(HeadShare share, const Heads& heads) {
    const std::int64_t count = share == HeadShare::one ? 1 : share == HeadShare::heads ? heads.query : heads.key_value;
    if (count > 0) return count;
    throw Error(
        ErrorKind::usage,
        refusal(
            "heads-unknown",
            "its rows cannot be told apart without the number of attention heads, which the checkpoint does not state.")
            .with({"hf-assets", "FOLDER", "Take the model's config.json"}));
}

/// How the parts' rows lie in the joined tensor: in `groups` rounds, each with `rows[i]` of part i in turn.
struct RowPlan {
    std::int64_t groups = 1;
    Dims rows;
};

/// Nothing if `total` rows cannot be shared out as the rule says.
std::optional<RowPlan> plan_rows(const Rule& rule, std::int64_t total, const Heads& heads) {
    RowPlan plan{rule.join == Join::interleave ? blocks_of(HeadShare::kv_heads, heads) : 1, {}};
    for (const RulePart& part : rule.parts) plan.rows.push_back(blocks_of(part.share, heads));
    const std::int64_t blocks = std::accumulate(plan.rows.begin(), plan.rows.end(), std::int64_t{0}, checked_add);
    if (total == 0 || total % blocks != 0) return std::nullopt;
    for (std::int64_t& rows : plan.rows) {
        if (rows % plan.groups != 0) return std::nullopt;
        rows = rows / plan.groups * (total / blocks);
    }
    return plan;
}

/// Calls `visit` with each run of rows: its part, where it starts there and in the joined tensor, and its length.
void for_each_run(const RowPlan& plan, auto visit) {
    std::int64_t joined_row = 0;
    for (std::int64_t group = 0; group < plan.groups; ++group) {
        for (std::size_t part = 0; part < plan.rows.size(); joined_row += plan.rows[part++]) {
            visit(part, group * plan.rows[part], joined_row, plan.rows[part]);
        }
    }
}

Box rows_of(const Dims& shape, std::int64_t first, std::int64_t count) {
    Box box = Box::whole(shape);
    box.origin[0] = first;
    box.shape[0] = count;
    return box;
}

Dims with_rows(Dims shape, std::int64_t rows) {
    shape[0] = rows;
    return shape;
}

Error misfit(const Rule& rule, const Tensor& tensor, const Heads& heads) {
    const bool uses_heads = rule.join == Join::interleave || rule.parts.front().share != HeadShare::one;
    return {ErrorKind::usage, "the shape {} does not fit {}", format_shape(tensor.shape),
            uses_heads ? fmt::format("{} attention heads in {} groups", heads.query, heads.key_value)
                       : fmt::format("its rule, which makes {} equal parts of it", rule.parts.size())};
}

Tensor transposed(const Tensor& tensor) {
    if (tensor.shape.size() == 2) return permuted(tensor, {1, 0});
    throw Error(ErrorKind::usage, "its rule transposes it, but it has the shape {}", format_shape(tensor.shape));
}

Tensor with_rotary_order(const Rule& rule, const RulePart& part, const Tensor& tensor, const Heads& heads,
                         bool is_to_hf) {
    if (!part.is_rotary) return tensor;
    const std::int64_t count = blocks_of(part.share, heads);
    if (tensor.shape.empty() || tensor.shape[0] % (2 * count) != 0) throw misfit(rule, tensor, heads);
    if (tensor.shape[0] > max_rotary_rows) {
        throw Error(ErrorKind::unsupported, "it has {} rotary rows, and the limit is {}", tensor.shape[0],
                    max_rotary_rows);
    }
    const std::int64_t half = tensor.shape[0] / count / 2;
    Dims order(2 * half);
    for (std::int64_t row = 0; row < 2 * half; ++row) {
        order[row] = is_to_hf ? row % half * 2 + row / half : row % 2 * half + row / 2;
    }
    return permute_rows(tensor, std::move(order));
}

std::vector<Tensor> unstacked(const Tensor& tensor) {
    if (tensor.shape.empty() || volume(tensor.shape) == 0) {
        throw Error(ErrorKind::usage, "its rule takes it for a stack, but it has too few axes or no elements");
    }
    std::vector<Tensor> slices;
    slices.reserve(tensor.shape[0]);
    for (std::int64_t i = 0; i < tensor.shape[0]; ++i) slices.push_back(sliced(tensor, rows_of(tensor.shape, i, 1), 1));
    return slices;
}

void require_alike(const Tensor& first, const Tensor& other, const Dims& wanted_shape) {
    if (other.dtype == first.dtype && other.shape == wanted_shape) return;
    throw Error(ErrorKind::usage, "'{}' is {} {}, but must be {} {} to be joined with '{}'{}", other.name,
                name_of(other.dtype), format_shape(other.shape), name_of(first.dtype), format_shape(wanted_shape),
                first.name, other.dtype == first.dtype ? "" : ". Convert the model to one --dtype beforehand.");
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

std::vector<Tensor> split_joined(const Rule& rule, const Tensor& joined, const Heads& heads) {
    if (rule.join == Join::stack) {
        if (joined.shape.empty() || joined.shape[0] != std::ssize(rule.parts)) throw misfit(rule, joined, heads);
        return unstacked(joined);
    }
    if (rule.parts.size() == 1) return {joined};
    const auto plan = joined.shape.empty() ? std::nullopt : plan_rows(rule, joined.shape[0], heads);
    if (!plan) throw misfit(rule, joined, heads);

    std::vector<TensorComposer> composers;
    composers.reserve(plan->rows.size());
    for (const std::int64_t rows : plan->rows) {
        composers.emplace_back(joined.dtype, with_rows(joined.shape, rows * plan->groups));
    }
    for_each_run(*plan, [&](std::size_t part, std::int64_t part_row, std::int64_t joined_row, std::int64_t rows) {
        composers[part].place(joined, rows_of(joined.shape, joined_row, rows),
                              rows_of(joined.shape, part_row, 0).origin);
    });
    std::vector<Tensor> parts;
    parts.reserve(composers.size());
    for (TensorComposer& composer : composers) parts.push_back(std::move(composer).finish(joined));
    return parts;
}

Tensor joined(const Rule& rule, const std::vector<Tensor>& parts, const Heads& heads) {
    if (rule.join == Join::stack) return stacked(parts);
    const Tensor& first = parts.front();
    if (parts.size() == 1) return first;
    std::int64_t total = 0;
    for (const Tensor& part : parts) total = checked_add(total, part.shape.empty() ? 0 : part.shape[0]);
    const auto plan = first.shape.empty() ? std::nullopt : plan_rows(rule, total, heads);
    if (!plan) throw misfit(rule, first, heads).within(fmt::format("'{}'", first.name));

    const Dims shape = with_rows(first.shape, total);
    TensorComposer composer(first.dtype, shape);
    for_each_run(*plan, [&](std::size_t part, std::int64_t part_row, std::int64_t joined_row, std::int64_t rows) {
        require_alike(first, parts[part], with_rows(shape, rows * plan->groups));
        composer.place(parts[part], rows_of(shape, part_row, rows), rows_of(shape, joined_row, 0).origin);
    });
    return std::move(composer).finish(first);
}

}  // namespace

Indices PartGrid::indices_of(std::size_t cell, const std::vector<std::string>& axis_names) const {
    Indices indices;
    auto rest = static_cast<std::int64_t>(cell);
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
        indices[axis_names[axis]] = rest % shape[axis];
    }
    return indices;
}

PartGrid take_apart(const Rule& rule, const Tensor& native, std::size_t stacked_axes, const Heads& heads) {
    // An axis at a time, so that each slice looks through the shards of its parent only.
    PartGrid grid;
    std::vector<Tensor> slices{native};
    for (std::size_t axis = 0; axis < stacked_axes; ++axis) {
        std::vector<Tensor> finer;
        for (const Tensor& slice : slices) std::ranges::move(unstacked(slice), std::back_inserter(finer));
        slices = std::move(finer);
        grid.shape.push_back(native.shape[axis]);
    }
    for (const Tensor& slice : slices) {
        auto& parts =
            grid.cells.emplace_back(split_joined(rule, rule.is_transposed ? transposed(slice) : slice, heads));
        for (std::size_t i = 0; i < parts.size(); ++i) {
            parts[i] = with_rotary_order(rule, rule.parts[i], parts[i], heads, true);
        }
    }
    return grid;
}

Tensor put_together(const Rule& rule, const PartGrid& grid, const Heads& heads) {
    std::vector<Tensor> slices;
    for (std::vector<Tensor> parts : grid.cells) {
        for (std::size_t i = 0; i < parts.size(); ++i) {
            parts[i] = with_rotary_order(rule, rule.parts[i], parts[i], heads, false);
        }
        const Tensor whole = joined(rule, parts, heads);
        slices.push_back(rule.is_transposed ? transposed(whole) : whole);
    }
    for (std::size_t axis = grid.shape.size(); axis-- > 0;) {
        std::vector<Tensor> coarser;
        for (std::size_t first = 0; first < slices.size(); first += grid.shape[axis]) {
            coarser.push_back(stacked(std::span(slices).subspan(first, grid.shape[axis])));
        }
        slices = std::move(coarser);
    }
    return slices.front();
}

}  // namespace shardwright::recipes
