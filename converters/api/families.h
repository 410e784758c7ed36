#pragma once

#include "converters/model/family.h"

namespace shardwright::api {

struct FamilySummary {
    std::string model_type;
    /// The class that its models usually have in transformers.
    std::string architecture;
    /// "hf", and each trainer that it has rules for.
    std::vector<std::string> namings;
};

/// Throws if a family's tensors are malformed.
[[nodiscard]] std::vector<FamilySummary> list_families(const Families& families);

/// A family's file with all that it inherits, so that it can be edited and used alone. Throws if there is none.
[[nodiscard]] std::string family_file(const Families& families, const std::string& model_type);

}  // namespace shardwright::api
