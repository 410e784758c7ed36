#pragma once

#include "converters/model/model.h"

namespace shardwright::recipes {

/// A way in which transformers would not load a weight as it is.
struct WeightFault {
    enum class Kind : std::uint8_t {
        missing,  ///< It would be made up at random.
        shape,    ///< Loading would fail.
        unused,   ///< The model would compute without it.
    };

    Kind kind;
    std::string name;
    /// For `shape`: "4×8, not 6×8".
    std::string detail = {};
};

struct WeightReport {
    std::vector<WeightFault> faults;
    /// How many of the weights that are called for are there.
    std::size_t present = 0;
    /// If not, the weights have a trainer's names, which may be the same for the last norm and the head.
    bool has_its_names = false;
};

/// Holds the weights of `hf`, under the names of `save_pretrained`, against those that its config calls for. Nothing if
/// its family's weights are not known. Throws if the config's sizes are no model's.
[[nodiscard]] std::optional<WeightReport> compare_with_family(const Model& hf);

/// Holds them against those of the model that it was trained from. The vocabulary may have another size.
[[nodiscard]] std::vector<WeightFault> compare_with_base(const Model& hf, const Model& base);

/// What can be told of any family: weights without elements, absent layers, halves of modules or output layer, and
/// weights of the model that a selection has left out.
[[nodiscard]] std::vector<WeightFault> evident_faults(const Model& hf);

}  // namespace shardwright::recipes
