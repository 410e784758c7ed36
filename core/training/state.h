#pragma once

#include <concepts>
#include <map>
#include <string>
#include <utility>
#include <variant>

#include "core/training/sharded_tensor.h"

namespace shardwright::training {

class State;

/// An object that gives and takes its own state, such as an optimizer or a data loader.
class Stateful {
public:
    virtual ~Stateful() = default;

    /// Called for every save and load. The memory of its tensors must last until that call returns.
    [[nodiscard]] virtual State state_dict() = 0;
    /// Called after a load, with what `state_dict` gave: its tensors are filled and its values replaced.
    virtual void load_state_dict(const State& state) = 0;
};

/// A nested state dict: a dict of States, or one tensor, value, sharded object or Stateful. An entry's name in a
/// checkpoint is its keys joined with dots. A State is cheap to copy, since it only points at tensors.
///
///     state["model"]["weight"] = ShardedTensor::from_rank_offsets(view, {{0, rank, ranks}});
///     state["step"] = 100;
///     state["loader"] = &loader;
class State {
public:
    using Members = std::map<std::string, State, std::less<>>;
    using Shards = std::vector<ShardedTensor>;
    using Objects = std::vector<ShardedObject>;
    using Content = std::variant<Members, TensorView, Shards, Objects, Value, Stateful*>;

    State() = default;
    State(std::initializer_list<Members::value_type> members) : content_(Members(members)) {}
    State(TensorView tensor) : content_(std::move(tensor)) {}
    State(ShardedTensor shard) : content_(Shards{std::move(shard)}) {}
    State(ShardedObject object) : content_(Objects{std::move(object)}) {}
    State(Stateful* object) : content_(object) {}

    /// A plain value, which should be the same on every rank. It is a copy: a load replaces it here, and not in the
    /// variable that it came from. An empty Value asks a load for whatever is stored, and is saved as None.
    State(Value value) : content_(std::move(value)) {}
    State(std::string_view text);
    State(const std::string& text) : State(std::string_view(text)) {}
    State(const char* text) : State(std::string_view(text)) {}
    State(std::integral auto number) : content_(value_of(number)) {}
    State(std::floating_point auto number) : content_(real(number)) {}

    /// The member `key` of a dict, which is added if need be. It stays where it is when others are added.
    State& operator[](std::string_view key);
    /// Throws if there is none.
    [[nodiscard]] const State& at(std::string_view key) const;

    /// Adds one more part under this name, for a rank that holds several: its layers, or both halves of a gated weight.
    void add(ShardedTensor shard);
    void add(ShardedObject object);

    /// The entries whose names match the shell pattern `glob`, as in "*lora_*". A rank may be left with none.
    [[nodiscard]] State only(const std::string& glob) const;

    /// These throw if it is something else.
    [[nodiscard]] const Members& members() const;
    [[nodiscard]] const Value& value() const;
    [[nodiscard]] const TensorView& tensor() const;
    [[nodiscard]] const Objects& objects() const;

    [[nodiscard]] const Content& content() const { return content_; }
    [[nodiscard]] Content& content() { return content_; }

private:
    template <std::integral Integer>
    static Value value_of(Integer number) {
        if constexpr (std::same_as<Integer, bool>) {
            return boolean(number);
        } else if constexpr (std::is_signed_v<Integer>) {
            return integer(number);
        } else {
            return unsigned_integer(number);
        }
    }
    static Value boolean(bool truth);
    static Value integer(std::int64_t number);
    static Value unsigned_integer(std::uint64_t number);
    static Value real(double number);

    Content content_;
};

}  // namespace shardwright::training
