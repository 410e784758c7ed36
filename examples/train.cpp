// A toy trainer that can be stopped, and resumed on another number of ranks: mpirun -np 4 train-example ROOT STEPS

#include <iostream>

#include "converters/training.h"
#include "core/mpi/mpi_communicator.h"

namespace {

using namespace shardwright::training;

constexpr std::int64_t rows = 1680;
constexpr std::int64_t columns = 64;

void train_one_step(std::vector<float>& weight, std::vector<float>& momentum, std::int64_t first_row) {
    for (std::int64_t i = 0; i < std::ssize(weight); ++i) {
        const auto target = static_cast<float>(first_row * columns + i);
        momentum[i] = 0.9F * momentum[i] + (weight[i] - target);
        weight[i] -= 0.0001F * momentum[i];
    }
}

void train(const std::filesystem::path& root, std::int64_t steps) {
    MpiCommunicator ranks;
    const std::int64_t own_rows = rows / ranks.size();
    std::vector<float> weight(own_rows * columns);
    std::vector<float> momentum(own_rows * columns);

    const auto by_rows = [&](std::vector<float>& part) {
        return ShardedTensor::from_rank_offsets(TensorView::of(part, {own_rows, columns}),
                                                {{.axis = 0, .index = ranks.rank(), .count = ranks.size()}});
    };
    State model{{"weight", by_rows(weight)}};
    State optimizer{{"momentum", by_rows(momentum)}};

    CheckpointManager manager(root, ranks, {.interval = Steps{100}, .keep = {.last = 2}});
    const std::int64_t done = manager.maybe_restore(model, optimizer).step;
    if (ranks.rank() == 0) std::cout << "Starting after step " << done << '\n';
    for (std::int64_t step = done + 1; step <= steps; ++step) {
        train_one_step(weight, momentum, ranks.rank() * own_rows);
        manager.save(step, model, optimizer, {.force = step == steps});
    }
    manager.close();
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 3) throw std::invalid_argument("usage: train-example ROOT STEPS");
    train(argv[1], std::stoll(argv[2]));
    return 0;
} catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 2;
}
