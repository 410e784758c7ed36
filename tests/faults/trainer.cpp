// The library's writers and its reader as a program, for the fault sweeps.
//
//   fault-trainer save PATH FORMAT VERSION [--force]
//   fault-trainer manage ROOT FORMAT LAST_STEP STEPS_KEPT
//   fault-trainer load PATH

#include <iostream>
#include <numeric>

#include "converters/training.h"

namespace {

using namespace shardwright::training;

/// Two tensors whose every element tells their version.
struct Model {
    void become(std::int64_t version) {
        std::iota(weight.begin(), weight.end(), static_cast<float>(1000 * version));
        std::iota(bias.begin(), bias.end(), static_cast<float>(-1000 * version));
    }

    std::vector<float> weight = std::vector<float>(32);
    std::vector<float> bias = std::vector<float>(8);
    State state{{"weight", TensorView::of(weight, {8, 4})}, {"bias", TensorView::of(bias, {8})}};
};

CheckpointerOptions one_thread() {
    return {.engine = {.threads = 1}};
}

void save(const std::string& path, const std::string& format, std::int64_t version, bool overwrite) {
    Model model;
    model.become(version);
    Checkpointer(single_process(), one_thread()).save(model.state, path, {.format = format, .overwrite = overwrite});
}

void manage(const std::string& root, const std::string& format, std::int64_t last, int kept) {
    CheckpointManager manager(
        root, single_process(),
        {.format = format, .interval = Steps{1}, .keep = {.last = kept}, .checkpointer = one_thread()});
    Model model;
    const std::int64_t done = manager.maybe_restore(model.state).step;
    Model expected;
    if (done > 0) expected.become(done);
    if (model.weight != expected.weight || model.bias != expected.bias) std::abort();
    for (std::int64_t step = done + 1; step <= last; ++step) {
        model.become(step);
        manager.save(step, model.state);
        manager.wait();
    }
    manager.close();
}

void load(const std::string& path) {
    Model model;
    Checkpointer(single_process(), one_thread()).load(model.state, path);
    for (const auto* numbers : {&model.weight, &model.bias}) {
        for (const float number : *numbers) std::cout << number << ' ';
    }
}

}  // namespace

int main(int argc, char** argv) try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (words.at(0) == "save") {
        save(words.at(1), words.at(2), std::stoll(words.at(3)), words.back() == "--force");
    } else if (words.at(0) == "manage") {
        manage(words.at(1), words.at(2), std::stoll(words.at(3)), std::stoi(words.at(4)));
    } else {
        load(words.at(1));
    }
    return 0;
} catch (const shardwright::Error& failure) {
    std::cerr << failure.what() << '\n';
    return 2;
} catch (const std::exception& failure) {
    std::cerr << "not a shardwright::Error: " << failure.what() << '\n';
    return 3;
}
