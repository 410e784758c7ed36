#pragma once

#include "converters/model/family.h"

namespace shardwright::api {

/// How far a family's mapping was held to one trainer.
struct TrainerCheck {
    std::string trainer;
    /// The trainer's own model computed transformers' logits.
    bool is_verified = false;
    /// What could not run on a CPU then, and was replaced.
    std::vector<std::string> stand_ins = {};
    /// The parts of the mapping that those logits do not cover.
    std::vector<std::string> unverified = {};
};

struct FamilySummary {
    std::string model_type;
    /// The class that its models usually have in transformers.
    std::string architecture;
    /// "hf", and each trainer that it has rules for.
    std::vector<std::string> namings = {};
    /// For each trainer that it has rules for, and for those that share another's names, as NeMo does Megatron's.
    std::vector<TrainerCheck> checks = {};
};

/// Throws if a family's tensors or checks are malformed.
[[nodiscard]] std::vector<FamilySummary> list_families(const Families& families);

/// A family's file with all that it inherits, so that it can be edited and used alone. It lacks "checked", which
/// an edit would make untrue. Throws if there is none.
[[nodiscard]] std::string family_file(const Families& families, const std::string& model_type);

}  // namespace shardwright::api
