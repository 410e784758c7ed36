#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/checkpoint/entry.h"

/// Where tensors sit in a model: the module, the layer and the expert, whether these are keys of the name or axes along
/// which the trainer stacked them. It goes by names and shapes alone.
namespace shardwright {

/// A name cut at the numbers of its layer and its expert.
struct LayerName {
    /// The name with `*` for those: "model.layers.*.mlp.experts.*.up_proj.weight".
    std::string module;
    std::optional<std::int64_t> layer = std::nullopt;
    std::optional<std::int64_t> expert = std::nullopt;

    /// A number is a whole key, as in "layers.3", or ends one after an underscore, as in "layers_3".
    [[nodiscard]] static LayerName of(std::string_view name);
};

/// The layers, or the experts, that a tensor holds: none, the one in its name, or `count` along an axis.
struct Members {
    std::int64_t count = 0;
    std::int64_t first = 0;
    std::optional<std::size_t> axis = std::nullopt;
    /// Position i on the axis is number `first + i * stride`. MaxText stacks every sixth layer of Gemma 3.
    std::int64_t stride = 1;

    /// Nothing if it holds none.
    [[nodiscard]] std::optional<std::int64_t> number_at(std::int64_t position) const;
    /// How many cells the tensor has in this direction: at least 1.
    [[nodiscard]] std::int64_t extent() const { return axis ? count : 1; }
};

/// A tensor and its place.
struct MappedTensor {
    std::string name;
    DType dtype = DType::float32;
    Dims shape = {};
    std::shared_ptr<const TensorSource> source = {};
    Role role = Role::model;

    std::size_t module = 0;  ///< A position in `ModelMap::modules`.
    Members layers = {};
    Members experts = {};
    /// Its cells follow each other from this one: layer by layer, and within a layer expert by expert.
    std::size_t first_cell = 0;

    [[nodiscard]] bool is_stacked() const { return layers.axis || experts.axis; }
    [[nodiscard]] std::size_t cell_count() const {
        return static_cast<std::size_t>(layers.extent() * experts.extent());
    }
    /// The cell that holds the element at `index`, as a position in `ModelMap::cells`.
    [[nodiscard]] std::size_t cell_at(const Dims& index) const;
};

/// One layer's, or one expert's, part of a tensor: all of it unless that is stacked. It is what an unstacked checkpoint
/// would have as a tensor.
struct Cell {
    std::size_t tensor = 0;  ///< A position in `ModelMap::tensors`, and so in the checkpoint's.
    std::optional<std::int64_t> layer = std::nullopt;
    std::optional<std::int64_t> expert = std::nullopt;
};

/// The same weight in every layer and expert: a row of a module × layer grid.
struct Module {
    /// With `*` for the layer and the expert, stacked or not: "decoder.layers.*.mlp.linear_fc1.weight".
    std::string name;
    /// Without what tells it from no other, such as the way to its layer and ".weight": "mlp.linear_fc1".
    std::string label = {};
    Role role = Role::model;
    bool has_layers = false;
    bool has_experts = false;
    /// Positions in `ModelMap::cells`, by layer and then by expert.
    std::vector<std::size_t> cells = {};
};

struct ModelMap {
    std::vector<MappedTensor> tensors;  ///< One for each that it was made of, in that order.
    std::vector<Cell> cells;
    /// The model's before the optimizer's, and otherwise in natural order.
    std::vector<Module> modules;
    /// One more than the highest number among the model's weights. 0 if it has none.
    std::int64_t layer_count = 0;
    std::int64_t expert_count = 0;

    /// It reads nothing, and takes about a tenth of a second for 100,000 tensors.
    [[nodiscard]] static ModelMap of(std::span<const Tensor> tensors);

    [[nodiscard]] const MappedTensor& tensor_of(std::size_t cell) const { return tensors[cells[cell].tensor]; }
    [[nodiscard]] const Module& module_of(std::size_t cell) const { return modules[tensor_of(cell).module]; }
    /// The part of its tensor that the cell is.
    [[nodiscard]] Box box_of(std::size_t cell) const;
    /// The tensor's name, with the numbers of what is stacked put in: "decoder.layers.11.mlp.linear_fc1.weight".
    [[nodiscard]] std::string name_of(std::size_t cell) const;
    /// For sentences: "layer 11 mlp.down_proj", "layer 30 expert 77 mlp.experts.down_proj" or "embed_tokens".
    [[nodiscard]] std::string title_of(std::size_t cell) const;
};

}  // namespace shardwright
