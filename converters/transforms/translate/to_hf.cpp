#include <algorithm>

#include "converters/transforms/translate/directions.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::recipes {
namespace {

/// A model with 61 layers of 384 experts comes to about 300,000, with Adam's state and master weights.
constexpr std::int64_t max_pieces = 1 << 21;

/// State that is shaped otherwise than its parameter, as Adafactor's is, would be cut in the wrong places.
void require_state_like_parameters(std::span<const TensorGroup> groups) {
    std::map<std::pair<const Rule*, Indices>, const Tensor*> parameters;
    for (const TensorGroup& group : groups) {
        const RuleMatch& found = group.match;
        if (found.rule == nullptr || found.is_state || found.rule->is_open_ended) continue;
        parameters[{found.rule, found.indices}] = &group.first();
    }
    for (const TensorGroup& group : groups) {
        const Tensor& state = group.first();
        if (!group.match.is_state || state.shape.empty()) continue;
        const auto parameter = parameters.find({group.match.rule, group.match.indices});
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
    Trimmer(Checkpoint& checkpoint, const ModelConfig& config, std::optional<std::int64_t> given)
        : checkpoint_(checkpoint), config_(config), given_(given) {}

    Tensor trimmed(const Tensor& tensor) {
        if (tensor.shape.empty()) return tensor;
        const std::int64_t rows = tensor.shape[0];
        const auto [known, is_new] = sizes_.try_emplace(rows, rows);
        if (is_new) known->second = decide(rows);
        return resized(tensor, 0, known->second);
    }

private:
    std::int64_t decide(std::int64_t rows) {
        const std::optional<TokenCount> size = true_vocabulary(checkpoint_, config_, rows, given_);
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
    const ModelConfig& config_;
    std::optional<std::int64_t> given_;
    std::map<std::int64_t, std::int64_t> sizes_;  ///< By padded size.
};

/// The extents of the axes along which `group` stands for many: its own, or for a step counter those of the model.
Dims stack_of(const TensorGroup& group, const Mapping& mapping) {
    const Rule& rule = *group.match.rule;
    Dims extents = group.first().shape;
    if (rule.stack_axis() < extents.size()) std::swap(extents[0], extents[rule.stack_axis()]);
    extents.resize(rule.stacked.size(), 1);
    if (!group.first().shape.empty()) return extents;
    std::ranges::transform(rule.stacked, extents.begin(), [&](const auto& axis) { return mapping.count_of(axis); });
    return extents;
}

bool is_counter(const TensorGroup& group) {
    return group.match.is_state && group.first().shape.empty();
}

/// Shapes cost a file nothing, so they are counted before any piece is made.
void require_few_pieces(std::span<const TensorGroup> groups, const Mapping& mapping) {
    std::int64_t room = max_pieces;
    for (const TensorGroup& group : groups) {
        if (group.match.rule == nullptr) continue;
        const Tensor& tensor = group.first();
        const std::int64_t in_a_cell = in_context(fmt::format("'{}'", tensor.name), [&] {
            return mapping.operations_of(*group.match.rule, Quantity::weights).piece_count();
        });
        const std::int64_t cells = checked_byte_count(stack_of(group, mapping), 1);
        if (cells > room / in_a_cell) {
            throw Error(ErrorKind::unsupported, "'{}' is {}, which brings the model to more than {} pieces",
                        tensor.name, format_shape(tensor.shape), max_pieces);
        }
        room -= cells * in_a_cell;
    }
}

PartGrid parts_of(const TensorGroup& group, const RecipePass& pass) {
    const Rule& rule = *group.match.rule;
    if (const Dims stack = stack_of(group, pass.mapping); is_counter(group) && volume(stack) > 0) {
        // Each part has taken as many steps as the whole.
        return {stack, std::vector(volume(stack), Tensors(rule.hf.size(), common_counter(group)))};
    }
    return in_context(fmt::format("'{}'", group.first().name), [&] {
        if (rule.is_padded && group.first().shape.empty()) {
            throw Error(ErrorKind::usage, "it is a scalar, so it has no row for each token");
        }
        return pass.mapping.take_apart(rule, native_tensors(group, pass.mapping), pass.quantity_of(group.match));
    });
}

/// Adds the copies that Hugging Face's files have beside the weights of `groups`.
void add_copies(Tensors& hf, std::span<const TensorGroup> groups, const RecipePass& pass) {
    for (const Rule& rule : *pass.mapping.recipe().rules) {
        if (rule.copy_of.empty()) continue;
        const auto found = std::ranges::find(hf, rule.copy_of, &Tensor::name);
        if (found == hf.end()) continue;
        Tensor copy = *found;
        std::set<std::string> names;
        for (const TensorGroup& group : groups) {
            const RuleMatch& beside = group.match;
            if (beside.rule == nullptr || beside.is_state || beside.rule->group != rule.group) continue;
            names.insert(rule.hf.front().filled(beside.indices));
        }
        for (const std::string& name : names) {
            copy.rename(name);
            hf.push_back(copy);
            for (auto& [source, targets] : pass.lineage) {
                if (targets.front() == rule.copy_of) targets.push_back(name);
            }
        }
    }
}

}  // namespace

void RecipePass::to_hf(Checkpoint& checkpoint) const {
    const std::vector<TensorGroup> groups = groups_of(checkpoint, Side::native);
    require_state_like_parameters(groups);
    require_few_pieces(groups, mapping);

    Trimmer trimmer(checkpoint, mapping.config(), options.vocab_size);
    Tensors translated;
    for (const TensorGroup& group : groups) {
        if (group.match.rule == nullptr) {
            translated.push_back(group.first());
            continue;
        }
        const bool is_trimmed = group.match.rule->is_padded && !is_round_trip;
        const PartGrid grid = parts_of(group, *this);
        for (std::size_t cell = 0; cell < grid.cells.size(); ++cell) {
            for (std::size_t number = 0; number < grid.cells[cell].size(); ++number) {
                const Tensor& part = grid.cells[cell][number];
                Tensor& added = translated.emplace_back(is_trimmed ? trimmer.trimmed(part) : part);
                added.rename(Mapping::hf_name(group.match, grid, cell, number));
                for (const auto& [place, member] : group.members) lineage[member->name].push_back(added.name);
            }
        }
    }
    if (!is_round_trip) add_copies(translated, groups, *this);
    checkpoint.tensors = std::move(translated);
}

}  // namespace shardwright::recipes
