#include <array>
#include <atomic>
#include <csignal>

#include "tests/scenarios/rank/acts.h"

namespace shardwright::test {
namespace {

/// The state of optax's AdamW with injected hyperparameters, as Flax keeps it.
struct AdamW {
    AdamW(int rank, int fsdp, int tp) {
        build_mlp(moments, rank, fsdp, tp, "opt_state.inner_state.0.mu.");
        build_mlp(moments, rank, fsdp, tp, "opt_state.inner_state.0.nu.");
        State& state = moments.state;
        state["step"] = TensorView{&step, DType::uint32, {}};
        state["opt_state"]["count"] = TensorView{&count, DType::int32, {}};
        state["opt_state"]["inner_state"]["0"]["count"] = TensorView{&inner_count, DType::int32, {}};
        const std::array names{"learning_rate", "b1", "b2", "eps", "eps_root", "weight_decay"};
        for (std::size_t i = 0; i < names.size(); ++i) {
            state["opt_state"]["hyperparams"][names[i]] = TensorView{&hyperparameters[i], DType::float32, {}};
        }
    }

    Model moments;
    std::uint32_t step = 0;
    std::int32_t count = 0;
    std::int32_t inner_count = 0;
    std::array<float, 6> hyperparameters{};
};

constexpr std::array<float, 6> saved_hyperparameters{0.5F, 0.75F, 0.875F, 0.125F, 0.0625F, 0.25F};

void save_and_restore_lora(Communicator& ranks, CheckpointManager& manager, Model& model) {
    model.add("w1.kernel_lora_a", {16, 4}, {{0, ranks.rank() / 2, 2}}, {.replica = ranks.rank() % 2});
    model.add("w1.kernel_lora_b", {4, 20}, {{1, ranks.rank() % 2, 2}}, {.replica = ranks.rank() / 2});
    State lora = model.state.only("*lora*");
    model.fill(2);
    require(manager.save(2, lora, {}, {.force = true}));
    model.fill(3);
    const Restored restored = manager.maybe_restore(lora, {.load = {.strictness = Strictness::raise_all}});
    require(restored.step == 2 && restored.metadata.members().empty());
    model.check(2, "*lora*");
    model.check(3, "*kernel");
    model.check(3, "*bias");
}

}  // namespace

void save_step(Communicator& ranks, const Words& words) {
    const int fsdp = std::stoi(words.at(2));
    const int tp = std::stoi(words.at(3));
    Model model;
    build_mlp(model, ranks.rank(), fsdp, tp);
    AdamW optimizer(ranks.rank(), fsdp, tp);
    model.fill(1);
    optimizer.moments.fill(1);
    optimizer.step = optimizer.count = optimizer.inner_count = 1;
    optimizer.hyperparameters = saved_hyperparameters;
    CheckpointManager manager(words[0], ranks, {.format = words[1]});
    require(manager.save(
        1, model.state, optimizer.moments.state,
        {.metadata = {{"foo", 1}, {"data", {{"name", "c4"}, {"share", 0.5}}}}, .metrics = {{"loss", 0.25}}}));
    manager.close();
}

void restore_step(Communicator& ranks, const Words& words) {
    CheckpointManager manager(words.at(0), ranks, {.format = words.at(1)});
    require(manager.latest_step() == 1);
    Model model;
    build_mlp(model, ranks.rank(), 2, 2);
    AdamW optimizer(ranks.rank(), 2, 2);
    const Restored restored =
        manager.maybe_restore(model.state, optimizer.moments.state, {.load = {.strictness = Strictness::raise_all}});
    model.check(1);
    optimizer.moments.check(1);
    require(optimizer.step == 1 && optimizer.count == 1 && optimizer.hyperparameters == saved_hyperparameters);
    require(restored.found && restored.step == 1 && restored.metadata.members().size() == 2);
    require(restored.metadata.at("foo").value().as_integer() == 1);
    require(restored.metadata.at("data").at("name").value().as_string() == "c4");
    require(restored.metadata.at("data").at("share").value().as_real() == 0.5);

    model.fill(2);
    const LoadReport alone = manager.maybe_restore(model.state).report;
    model.check(1);
    require(alone.only_in_checkpoint.size() == 17 && alone.only_in_checkpoint.back() == "optimizer_state.step");
    save_and_restore_lora(ranks, manager, model);
}

void restore_tunix_step(Communicator& ranks, const Words& words) {
    Model model;
    build_mlp(model, ranks.rank(), 2, 2);
    AdamW optimizer(ranks.rank(), 2, 2);
    const Restored restored = CheckpointManager(words.at(0), ranks).maybe_restore(model.state, optimizer.moments.state);
    require(restored.step == 3 && restored.metadata.at("bar").value().as_integer() == 2);
    require(optimizer.step == 3 && optimizer.count == 3);
    Checkpointer(ranks).save({{"model_params", model.state}, {"optimizer_state", optimizer.moments.state}},
                             words.at(1));
}

void restore_old_step(Communicator& ranks, const Words& words) {
    Model model;
    model.add("kernel", {8, 12}, {{0, ranks.rank() / 2, 2}, {1, ranks.rank() % 2, 2}});
    model.add("bias", {24}, {}, {.replica = ranks.rank()});
    model.state["step"] = -1;
    const Restored restored = CheckpointManager(words.at(0), ranks).maybe_restore(model.state);
    require(restored.found && restored.step == 0 && model.state.at("step").value().as_integer() == 0);
    Checkpointer(ranks).save({{"default", model.state}}, words.at(1));
}

void die_while_saving(Communicator& ranks, const Words& words) {
    const bool is_victim = ranks.rank() == std::stoi(words.at(1));
    const bool is_async = words.at(2) == "async";
    ForeignDevice device;
    Model model;
    model.device = &device;
    build_gpt(model, Grid("tp2-pp2", ranks.rank()), 64);
    CheckpointManager manager(words[0], ranks, {.interval = Steps{1}, .keep = {.last = 1}, .async = is_async});
    model.fill(1);
    manager.save(1, model.state);
    manager.wait();

    model.fill(2);
    std::atomic<int> copies = 0;
    device.before_copy = [&] {
        if (is_victim && !is_async && ++copies == 10) std::raise(SIGKILL);
    };
    manager.save(2, model.state);
    if (is_victim) std::raise(SIGKILL);
    manager.wait();
}

void recover(Communicator& ranks, const Words& words) {
    Model model;
    build_gpt(model, Grid("tp2", ranks.rank()), 64);
    CheckpointManager manager(words.at(0), ranks, {.interval = Steps{1}});
    require(manager.latest_step() == 1 && manager.maybe_restore(model.state).step == 1);
    model.check(1);
    require(manager.save(3, model.state));
    manager.close();
}

}  // namespace shardwright::test
