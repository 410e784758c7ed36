#include <algorithm>
#include <iostream>
#include <numeric>
#include <thread>

#include "core/base/checked.h"
#include "core/base/text.h"
#include "tests/scenarios/rank/acts.h"

namespace shardwright::test {
namespace {

namespace fs = std::filesystem;

std::string name_for(const std::string& format, bool fully_parallel) {
    return fully_parallel ? format + "-parallel" : format;
}

/// Copies only when it is synchronised, as a stream would that nobody waits for.
class LateStager final : public Stager {
public:
    Snapshot stage(std::span<const Memory> sources) override {
        sources_.assign(sources.begin(), sources.end());
        const auto buffers = std::make_shared<std::deque<std::vector<std::byte>>>();
        copies_.clear();
        for (const Memory& source : sources) copies_.push_back(buffers->emplace_back(source.size).data());
        return {copies_, buffers};
    }

    void synchronize() override {
        for (std::size_t i = 0; i < sources_.size(); ++i) sources_[i].copy_to_host(copies_[i]);
    }

private:
    std::vector<Memory> sources_;
    std::vector<std::byte*> copies_;
};

/// A cached BlockingStager that notes where its copies are.
class WatchedStager final : public Stager {
public:
    Snapshot stage(std::span<const Memory> sources) override {
        Snapshot snapshot = inner_.stage(sources);
        addresses.push_back(snapshot.copies);
        // Were the buffer freed, this would take its place.
        decoys_.push_back(cpu_device().allocate(std::transform_reduce(
            sources.begin(), sources.end(), std::int64_t{0}, std::plus(), [](const Memory& one) { return one.size; })));
        return snapshot;
    }
    [[nodiscard]] bool should_synchronize_after_execute() const override {
        return inner_.should_synchronize_after_execute();
    }
    void synchronize() override { require(false, "a blocking stager was synchronised"); }
    void close() override { is_closed = true; }

    std::vector<std::vector<std::byte*>> addresses;
    bool is_closed = false;

private:
    BlockingStager inner_{{.cache = true}};
    std::vector<Device::Buffer> decoys_;
};

/// A position for each rank, and an epoch for all.
class Loader final : public Stateful {
public:
    explicit Loader(const Communicator& ranks) : ranks_(ranks) {}

    State state_dict() override {
        return {{"epoch", epoch},
                {"position", ShardedObject{State(position).value(), {ranks_.size()}, {ranks_.rank()}}}};
    }
    void load_state_dict(const State& state) override {
        epoch = state.at("epoch").value().as_integer();
        position = state.at("position").objects().at(0).value.as_integer();
    }

    std::int64_t epoch = 0;
    std::int64_t position = 0;

private:
    const Communicator& ranks_;
};

void save_with_stagers(Communicator& ranks, Model& model, const fs::path& folder) {
    model.fill(1);
    Checkpointer late(ranks, {.stager = std::make_shared<LateStager>()});
    late.async_save(model.state, folder / "late");
    model.fill(2);
    late.close();

    const auto stager = std::make_shared<WatchedStager>();
    Checkpointer cached(ranks, {.stager = stager});
    model.fill(1);
    PendingSave first = cached.async_save(model.state, folder / "cached-1");
    model.fill(2);
    PendingSave second = cached.async_save(model.state, folder / "cached-2");
    model.fill(3);
    require(second.wait().reused_plan && first.poll() && !first.wait().reused_plan);
    require(stager->addresses.at(0) == stager->addresses.at(1));
    cached.close();
    require(stager->is_closed);
}

}  // namespace

void save_gpt(Communicator& ranks, const Words& words) {
    Model model;
    build_gpt(model, Grid(words.at(1), ranks.rank()), std::stoi(words.at(2)));
    model.fill(std::stoi(words.at(3)));
    model.state["iteration"] = 10;
    Checkpointer checkpointer(ranks);
    for (const std::string& format : std::span(words).subspan(4)) {
        for (const bool parallel : {false, true}) {
            checkpointer.save(model.state, fs::path(words[0]) / name_for(format, parallel),
                              {.format = format, .fully_parallel = parallel});
        }
    }
}

void reshard_gpt(Communicator& ranks, const Words& words) {
    const ForeignDevice device;
    Checkpointer checkpointer(ranks);
    for (const std::string& format : std::span(words).subspan(5)) {
        for (const bool parallel : {false, true}) {
            Model model;
            model.device = ranks.rank() % 2 == 1 ? &device : nullptr;
            build_gpt(model, Grid(words[2], ranks.rank()), std::stoi(words[3]));
            model.state["iteration"] = 0;
            const std::string name = name_for(format, parallel);
            const LoadReport loaded =
                checkpointer.load(model.state, fs::path(words[0]) / name,
                                  {.strictness = Strictness::raise_all, .fully_parallel = parallel});
            model.check(1, "*", std::stoi(words[4]));
            require(model.state.at("iteration").value().as_integer() == 10);
            const SaveReport saved = checkpointer.save(model.state, fs::path(words[1]) / name,
                                                       {.format = format, .fully_parallel = parallel});
            const std::int64_t read = sum_over(ranks, loaded.bytes_read);
            const bool is_padded_alike = round_up(131, std::stoi(words[3])) == std::stoi(words[4]);
            require(!parallel || !is_padded_alike || read == sum_over(ranks, saved.bytes_written),
                    "each byte is read once");
        }
    }
}

void load_other_spec(Communicator& ranks, const Words& words) {
    Model model;
    build_gpt(model, Grid(words.at(1), ranks.rank()), 64,
              {"self_attention.linear_qkv", "self_attention.core_attention", "mlp.linear_fc1", "input_layernorm"});
    const LoadReport report = Checkpointer(ranks).load(model.state, words[0], {.strictness = Strictness::return_all});
    model.check(1);
    const std::string lists = join(report.only_in_state, " ") + "\n" + join(report.only_in_checkpoint, " ") + "\n";
    require(std::ranges::count(ranks.all_gather(lists), lists) == ranks.size());
    if (ranks.rank() == 0) std::cout << lists;
}

void save_async(Communicator& ranks, const Words& words) {
    const fs::path folder = words.at(0);
    Model model;
    build_gpt(model, Grid("tp2-dp2", ranks.rank()), 64);
    Loader loader(ranks);
    loader.epoch = 3;
    loader.position = 100 + ranks.rank();
    model.state["loader"] = &loader;
    model.state["scheduler"] = {{"lr", 0.25}, {"name", "cosine"}, {"is_warm", true}};
    model.fill(1);

    Checkpointer checkpointer(ranks);
    require(checkpointer.save(model.state, folder / "sync.ckpt").path == folder / "sync");
    PendingSave pending = checkpointer.async_save(model.state, folder / "async");
    model.fill(2);
    model.state["scheduler"]["lr"] = 0.5;
    loader.epoch = loader.position = 0;
    require(fs::exists(folder / "async-unfinished") && !fs::exists(folder / "async"));
    while (!pending.poll()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    require(!fs::exists(folder / "async-unfinished") && fs::exists(folder / "async"));

    checkpointer.load(model.state, folder / "async", {.strictness = Strictness::raise_all});
    model.check(1);
    require(loader.epoch == 3 && loader.position == 100 + ranks.rank());
    require(model.state.at("scheduler").at("lr").value().as_real() == 0.25);
    save_with_stagers(ranks, model, folder);

    std::vector<float> whole{1, 2, 3};
    State plain{{"weight", TensorView::of(whole, {3})}, {"step", 7}};
    const SaveReport report = checkpointer.async_save(plain, folder / "plain").wait();
    require(report.path == folder / "plain.ckpt" && report.bytes_written == (ranks.rank() == 0 ? 12 : 0));
    std::ranges::fill(whole, 0);
    checkpointer.load(plain, folder / "plain");
    require(whole == std::vector<float>{1, 2, 3});
}

void fail_on_one_rank(Communicator& ranks, const Words& words) {
    const fs::path folder = words.at(0);
    ForeignDevice device;
    Model model;
    model.device = &device;
    build_gpt(model, Grid("tp2-pp2", ranks.rank()), 64);
    model.fill(1);
    Checkpointer checkpointer(ranks);
    checkpointer.save(model.state, folder / "good");
    if (ranks.rank() == 2) device.before_copy = [] { throw std::runtime_error("the device is lost"); };
    for (const std::string& failure : {
             failure_of([&] { checkpointer.save(model.state, folder / "sync"); }),
             failure_of([&] { checkpointer.async_save(model.state, folder / "async"); }),
             failure_of([&] { checkpointer.save(model.state, folder / "good", {.overwrite = true}); }),
             failure_of([&] { checkpointer.load(model.state, folder / "good", {.fully_parallel = true}); }),
         }) {
        require(failure.starts_with("rank 2: ") && failure.ends_with("the device is lost"), failure);
    }
    device.before_copy = [] {};
    model.fill(2);
    checkpointer.load(model.state, folder / "good");
    model.check(1);
}

}  // namespace shardwright::test
