#pragma once

#include <string>
#include <string_view>

namespace shardwright {

/// Ranks arranged on named axes. As in PyTorch's 2-D meshes, `tp` varies fastest.
struct Mesh {
    int fsdp = 1;
    int tp = 1;

    static constexpr int max_ranks = 1 << 20;

    /// Reads "fsdp=2,tp=4", in any order and case.
    [[nodiscard]] static Mesh parse(std::string_view text);

    [[nodiscard]] int ranks() const { return fsdp * tp; }
    [[nodiscard]] int rank_at(int fsdp_index, int tp_index) const { return fsdp_index * tp + tp_index; }

    /// Text that `parse` reads back.
    [[nodiscard]] std::string text() const;
};

}  // namespace shardwright
