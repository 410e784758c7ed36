// Moves one process's state through a save, a load, an asynchronous save and a reshard: save-and-load-example FOLDER

#include <iostream>

#include "converters/training.h"
#include "core/training/reshard.h"

namespace {

using namespace shardwright::training;

constexpr std::int64_t rows = 6;
constexpr std::int64_t columns = 4;

State state_of(std::vector<float>& weight) {
    State state;
    state["weight"] = ShardedTensor{TensorView::of(weight, {rows, columns}), {rows, columns}, {0, 0}};
    return state;
}

void save(const State& state, const std::filesystem::path& path, Communicator& ranks) {
    Checkpointer checkpointer(ranks);
    checkpointer.save(state, path, {.format = "megatron-dist", .overwrite = true});
}

void save_in_background(const State& state, const std::filesystem::path& path, Communicator& ranks) {
    const auto stager = std::make_shared<BlockingStager>(BlockingStager::Options{.cache = true});
    Checkpointer checkpointer(ranks, {.stager = stager});
    PendingSave pending = checkpointer.async_save(state, path, {.overwrite = true});
    // The state may change from here on.
    checkpointer.poll();  // Once a step. It never waits for a disk.
    pending.wait();
}

void load(State& state, const std::filesystem::path& path, Communicator& ranks) {
    Checkpointer checkpointer(ranks);
    const LoadReport report = checkpointer.load(state, path, {.strictness = Strictness::log_all});
    std::cout << "Read " << report.bytes_read << " bytes of " << path << '\n';
}

void hand_over(const State& training_state, State& inference_state, Communicator& ranks) {
    reshard(training_state, inference_state, ranks, {.cast = true});
}

void go_round(const std::filesystem::path& folder) {
    Communicator& ranks = single_process();
    std::vector<float> first(rows * columns, 0.5F);
    std::vector<float> second(rows * columns);
    std::vector<float> third(rows * columns);
    std::vector<float> last(rows * columns);
    State second_state = state_of(second);
    State third_state = state_of(third);
    State last_state = state_of(last);

    save(state_of(first), folder / "first", ranks);
    load(second_state, folder / "first", ranks);
    save_in_background(second_state, folder / "second", ranks);
    load(third_state, folder / "second", ranks);
    hand_over(third_state, last_state, ranks);
    if (last != first) throw std::runtime_error("The weight has changed on the way.");
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 2) throw std::invalid_argument("usage: save-and-load-example FOLDER");
    go_round(argv[1]);
    return 0;
} catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 2;
}
