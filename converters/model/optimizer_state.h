#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/checkpoint/checkpoint.h"

/// The state of a training run, in the one form that every trainer's is read into and written from.
namespace shardwright::optimizer {

/// Plain values by key, in their order.
class Values {
public:
    using Member = std::pair<std::string, Value>;

    /// The members of a dict that have text keys.
    [[nodiscard]] static Values of(ValueRef dict);

    /// Absent if there is none.
    [[nodiscard]] Value find(std::string_view key) const;
    /// Nothing unless it is an integer or a real.
    [[nodiscard]] std::optional<double> number(std::string_view key) const;

    /// In the place of the member of that key, or else last.
    void set(std::string_view key, ValueRef value);
    void set_real(std::string_view key, double value);
    void set_integer(std::string_view key, std::int64_t value);
    void set_boolean(std::string_view key, bool value);
    void erase(std::string_view key);

    [[nodiscard]] const std::vector<Member>& members() const { return members_; }
    [[nodiscard]] Value dict() const;

    /// The keys that both have, with values that differ. 1 and 1.0 are the same, and so are a list and a tuple.
    [[nodiscard]] std::vector<std::string> differences(const Values& other) const;

private:
    std::vector<Member> members_;
};

/// What the optimizer keeps for one weight. A frozen weight has none, and a tied one has it under one of its names.
struct Parameter {
    /// The whole name of the weight among the checkpoint's tensors. That may stack layers or experts.
    std::string name;
    /// Its place in `State::groups`.
    std::size_t group = 0;
    /// A more precise copy that the optimizer updates. Without one, it updates the weight.
    std::optional<Tensor> master = std::nullopt;
    /// By PyTorch's keys, such as "exp_avg" and "exp_avg_sq". A reader leaves each tensor the name of its entry. One
    /// that is not shaped as the weight is, as factored or 8-bit state, can follow only a change of name.
    std::map<std::string, Tensor> moments = {};
    /// How many updates the moments have had.
    std::optional<std::int64_t> step = std::nullopt;
    /// What else is kept for it, and is no tensor.
    Values values = {};
};

/// How far the run has come, as far as its trainer records that.
struct Position {
    std::optional<std::int64_t> step = std::nullopt;
    /// Consumed by all ranks together.
    std::optional<std::int64_t> samples = std::nullopt;
    std::optional<std::int64_t> tokens = std::nullopt;
};

struct State {
    /// Those of one group are in the order that they have there.
    std::vector<Parameter> parameters = {};
    /// Each group's settings under PyTorch's keys, without "params": "lr" and "weight_decay" as they are in force,
    /// "initial_lr" for the rate that a schedule scales, "betas", "eps", "decoupled_weight_decay".
    std::vector<Values> groups = {};
    /// Under the keys of PyTorch's schedulers. "last_epoch" is the number of its steps. Empty if the run has none.
    Values scheduler = {};
    Position position = {};
    /// A reader's remarks, which hold only if the state goes to another trainer.
    Diagnostics notices = {};

    /// Where a reader found it. A name is that of a tensor, an item or a side file, and stands for all below it too.
    struct Origin {
        /// What `parameters` and `groups` were read from. It is always replaced by what the target's form writes.
        std::vector<std::string> optimizer = {};
        /// What `scheduler` and `position` were read from. It is replaced for another trainer, and otherwise stays.
        std::vector<std::string> progress = {};
        /// What no other trainer can use, such as RNG state, a loss scaler or a loader's buffers. For another trainer
        /// it is left out and named.
        std::vector<std::string> own = {};
    } origin = {};
};

/// Gives `state` the groups of `example`, which is of a job with the same names: their number, their members' order and
/// their keys. The values stay those of `state`, where it has the key. Returns the harm `state-lost` if a group would
/// hold parameters whose settings differ, or if the two do not train the same parameters.
[[nodiscard]] Diagnostics regroup(State& state, const State& example);

/// Makes one of the groups that have the same settings, and removes those without parameters.
void merge_groups(State& state);

/// Whether `name` is `root`, or that of something below it.
[[nodiscard]] bool is_within(std::string_view name, std::string_view root);

/// An entry at `path` that follows all those of `checkpoint`. That takes a look at each of them.
[[nodiscard]] Entry entry_after(const Checkpoint& checkpoint, KeyPath path);

/// A tensor without axes that holds `number`, as PyTorch keeps a step in float32.
[[nodiscard]] Tensor scalar_tensor(Entry entry, DType dtype, std::int64_t number);

/// The number in a tensor of one element, which is read. Nothing for any other tensor.
[[nodiscard]] std::optional<double> number_in(const Tensor& tensor);
/// The same, if it is whole.
[[nodiscard]] std::optional<std::int64_t> count_in(const Tensor& tensor);

/// The value at the dotted `name`, whether it is an item, lies within one, or is spread over the items below that
/// name, as DCP spreads a dict. Absent if there is none.
[[nodiscard]] Value value_at(const Checkpoint& checkpoint, std::string_view name);

}  // namespace shardwright::optimizer
