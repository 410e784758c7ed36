#pragma once

#include <deque>

#include "core/checkpoint/entry.h"
#include "core/ranks/memory.h"
#include "core/training/state.h"

namespace shardwright::training::detail {

/// A box of a tensor whose elements lie in C order in `memory`. Prepended axes and flattened ranges come down to this.
struct Block {
    Box box;
    Memory memory;
    bool is_main;
};

struct LocalTensor : Entry {
    DType dtype = DType::float32;
    Dims shape = {};
    bool is_sharded = false;
    bool allows_shape_mismatch = false;
    std::vector<Block> blocks = {};
};

/// A plain value, or one cell of a sharded object.
struct LocalValue : Entry {
    Value* value = nullptr;
    /// Null for a plain value.
    const ShardedObject* object = nullptr;
};

/// "rng_state/shard_0.1_2.2". It is Megatron's name for a cell, and serves in every format.
[[nodiscard]] std::string cell_name(const std::string& key, const Dims& offset, const Dims& shape);
/// The key in such a name. Nothing for any other name.
[[nodiscard]] std::optional<std::string> key_of_cell(const std::string& name);

/// One rank's State as flat lists, with each Stateful object replaced by its state. It points into `state`.
class LocalState {
public:
    /// Throws if an entry is impossible in itself, or two have the same name. It waits for all that the trainer has
    /// queued on the tensors' devices, which may still read or write them.
    explicit LocalState(State& state);
    LocalState(const LocalState&) = delete;
    LocalState& operator=(const LocalState&) = delete;

    /// Gives each Stateful object its state back, the inner ones first.
    void hand_back() const;

    std::vector<LocalTensor> tensors;
    std::vector<LocalValue> values;

private:
    void add(State& state, const KeyPath& path);
    void add_leaf(State::Content& content, const Entry& entry);
    void require_distinct_names() const;
    void wait_for_devices() const;

    std::deque<std::pair<Stateful*, State>> statefuls_;
};

}  // namespace shardwright::training::detail
