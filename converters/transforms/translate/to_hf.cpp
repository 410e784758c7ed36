#include <algorithm>
#include <unordered_map>

#include "converters/transforms/translate/directions.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::recipes {
namespace {

/// A model with 61 layers of 384 experts comes to about 300,000, with Adam's state and master weights.
constexpr std::int64_t max_pieces = 1 << 21;

using Matches = std::vector<std::optional<RuleMatch>>;

/// State that is shaped otherwise than its parameter, as Adafactor's is, would be cut in the wrong places.
void require_state_like_parameters(const Checkpoint& checkpoint, const Matches& matches) {
    std::map<std::pair<const Rule*, Indices>, const Tensor*> parameters;
    for (std::size_t i = 0; i < matches.size(); ++i) {
        const std::optional<RuleMatch>& found = matches[i];
        if (found && !found->is_state()) parameters[{found->rule, found->indices}] = &checkpoint.tensors[i];
    }
    for (std::size_t i = 0; i < matches.size(); ++i) {
        const Tensor& state = checkpoint.tensors[i];
        const std::optional<RuleMatch>& found = matches[i];
        if (!found || !found->is_state() || state.shape.empty()) continue;
        const auto parameter = parameters.find({found->rule, found->indices});
        if (parameter == parameters.end() || parameter->second->shape == state.shape) continue;
        throw Error(ErrorKind::unsupported,
                    refusal("state-cannot-follow", "'{}' is {} and its parameter {}, so it cannot follow that.",
                            state.name, format_shape(state.shape), format_shape(parameter->second->shape))
                        .with({"weights-only", "", "Leave the training state out"}));
    }
}

/// Takes the padding off vocabulary tensors, and says once what it did.
class Trimmer {
public:
    Trimmer(Checkpoint& checkpoint, std::optional<std::int64_t> given) : checkpoint_(checkpoint), given_(given) {}

    Tensor trimmed(const Tensor& tensor) {
        if (tensor.shape.empty()) return tensor;
        const std::int64_t rows = tensor.shape[0];
        const auto [known, is_new] = sizes_.try_emplace(rows, rows);
        if (is_new) known->second = decide(rows);
        return resized(tensor, 0, known->second);
    }

private:
    std::int64_t decide(std::int64_t rows) {
        const std::optional<TokenCount> size = true_vocabulary(checkpoint_, rows, given_);
        if (!size) {
            checkpoint_.notices.push_back(
                note("vocabulary-unknown", "The true vocabulary size is not known, so all {} rows are kept.", rows)
                    .with({"vocab-size", "N", "Remove the padding"}));
        } else if (size->size < rows) {
            checkpoint_.notices.push_back(note("vocabulary-cut",
                                               "The vocabulary is cut from {} rows to {}, its size in {}.", rows,
                                               size->size, size->label));
        }
        return size ? size->size : rows;
    }

    Checkpoint& checkpoint_;
    std::optional<std::int64_t> given_;
    std::map<std::int64_t, std::int64_t> sizes_;  ///< By padded size.
};

/// The extents of the axes along which `tensor` stands for many: its own, or for a step counter those of the model.
Dims stack_of(const Tensor& tensor, const RuleMatch& found, const ModelShape& shape) {
    const std::vector<std::string>& axes = found.rule->native[found.which].stacked;
    Dims extents = tensor.shape;
    extents.resize(axes.size(), 1);
    if (!tensor.shape.empty()) return extents;
    std::ranges::transform(axes, extents.begin(), [&](const std::string& axis) { return shape.count_of(axis); });
    return extents;
}

/// Shapes cost a file nothing, so they are counted before any piece is made.
void require_few_pieces(const Checkpoint& checkpoint, const Matches& matches, const ModelShape& shape) {
    std::int64_t room = max_pieces;
    for (std::size_t i = 0; i < matches.size(); ++i) {
        const std::optional<RuleMatch>& found = matches[i];
        if (!found) continue;
        const Tensor& tensor = checkpoint.tensors[i];
        const std::int64_t groups = found->rule->join == Join::interleave ? shape.heads.key_value : 1;
        const std::int64_t in_a_cell = std::ssize(found->rule->parts) * std::max<std::int64_t>(groups, 1);
        const std::int64_t cells = checked_byte_count(stack_of(tensor, *found, shape), 1);
        if (cells > room / in_a_cell) {
            throw Error(ErrorKind::unsupported, "'{}' is {}, which brings the model to more than {} pieces",
                        tensor.name, format_shape(tensor.shape), max_pieces);
        }
        room -= cells * in_a_cell;
    }
}

PartGrid grid_of(const Tensor& tensor, const RuleMatch& found, const ModelShape& shape) {
    const Dims stack = stack_of(tensor, found, shape);
    if (found.is_state() && tensor.shape.empty() && volume(stack) > 0) {
        // Each part has taken as many steps as the whole.
        return {stack, std::vector(volume(stack), std::vector(found.rule->parts.size(), tensor))};
    }
    return in_context(fmt::format("'{}'", tensor.name), [&] {
        if (found.rule->is_padded && tensor.shape.empty()) {
            throw Error(ErrorKind::usage, "it is a scalar, so it has no row for each token");
        }
        return take_apart(*found.rule, tensor, stack.size(), shape.heads);
    });
}

}  // namespace

void RecipePass::to_hf(Checkpoint& checkpoint) const {
    const Matches matches = match_all(checkpoint, Side::native);
    require_state_like_parameters(checkpoint, matches);
    require_few_pieces(checkpoint, matches, shape);

    Trimmer trimmer(checkpoint, options.vocab_size);
    std::vector<Tensor> translated;
    for (std::size_t i = 0; i < matches.size(); ++i) {
        const Tensor& tensor = checkpoint.tensors[i];
        const std::optional<RuleMatch>& found = matches[i];
        if (!found) {
            translated.push_back(tensor);
            continue;
        }
        const PartGrid grid = grid_of(tensor, *found, shape);
        for (std::size_t cell = 0; cell < grid.cells.size(); ++cell) {
            for (std::size_t number = 0; number < grid.cells[cell].size(); ++number) {
                const Tensor& part = grid.cells[cell][number];
                Tensor& added = translated.emplace_back(found->rule->is_padded ? trimmer.trimmed(part) : part);
                added.rename(part_name(*found, grid, cell, number));
                lineage[tensor.name].push_back(added.name);
            }
        }
    }
    checkpoint.tensors = std::move(translated);
}

}  // namespace shardwright::recipes
