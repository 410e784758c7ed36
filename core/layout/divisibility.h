#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/base/diagnostic.h"
#include "core/layout/mesh.h"

namespace shardwright {

/// Gathers what the axes of a mesh must divide, so that a refusal can name the sizes that would do for all of it.
class Divisibility {
public:
    struct Need {
        std::int64_t count;
        /// Reads on from "does not divide": "the model's 8 attention heads".
        std::string what;
        /// Whether a multiple of `count` will do too, as for query groups, which several ranks can share.
        bool takes_multiples = false;
    };

    /// Of needs with the same count, the first is kept.
    void require(const std::string& axis, Need need);

    /// Throws unless every need is met. Returns notices about those that only a multiple meets.
    [[nodiscard]] Diagnostics check(const Mesh& mesh) const;

private:
    std::map<std::string, std::vector<Need>> needs_;
};

}  // namespace shardwright
