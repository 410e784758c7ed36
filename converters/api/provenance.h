#pragma once

#include <unordered_map>

#include "converters/transforms/translate/translate.h"

namespace shardwright::api {

/// What became of one tensor of the source.
struct TensorOutcome {
    std::string name;  ///< As in the source's files.
    /// The tensors of the target that hold its elements.
    std::vector<std::string> targets = {};
    /// Why there are none.
    std::string reason = {};
};

/// Follows every tensor of a source through the transforms of a conversion.
class Provenance {
public:
    Provenance() = default;
    explicit Provenance(const Checkpoint& opened);

    /// For the input options to fill in.
    [[nodiscard]] recipes::Lineage& lineage() { return lineage_; }
    /// Notes the checkpoint that goes to the format, which may rename tensors once more.
    void hand_over(const Checkpoint& checkpoint);

    [[nodiscard]] std::vector<TensorOutcome> outcomes(const Checkpoint& written,
                                                      std::span<const Omission> omissions) const;

private:
    std::vector<std::string> names_;
    std::unordered_map<std::string, std::string> partners_;  ///< Of quantised weights and their scales.
    recipes::Lineage lineage_;
    std::unordered_map<std::string, std::shared_ptr<const TensorSource>> handed_over_;
};

}  // namespace shardwright::api
