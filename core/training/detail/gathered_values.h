#pragma once

#include "core/training/detail/local_state.h"
#include "core/training/options.h"

namespace shardwright::training::detail {

[[nodiscard]] std::string pack_plain_values(const LocalState& local);
/// Only main replicas bring their values.
[[nodiscard]] std::string pack_objects(const LocalState& local);

/// What all ranks want saved beside their tensors.
class GatheredValues {
public:
    /// Ranks are added in order. Of a plain value that several have, the first is kept.
    void add(int rank, std::string_view plain_values, std::string_view objects);

    /// Throws unless every cell of every sharded object has exactly one main replica. Plain values on which ranks
    /// disagree are a harm if training depends on them, and otherwise a warning.
    void check(const Log& log, std::span<const std::string> allowed = {}) const;

    [[nodiscard]] bool has_objects() const { return !grids_.empty(); }
    [[nodiscard]] const std::vector<Item>& items() const { return items_; }

private:
    struct Grid {
        Dims shape;
        std::map<Dims, int> main_ranks = {};
    };

    void add_objects(int rank, std::string_view objects);

    std::vector<Item> items_;
    std::map<std::string, std::string> packed_values_;
    std::vector<std::string> differing_;
    std::map<std::string, Grid> grids_;
};

}  // namespace shardwright::training::detail
