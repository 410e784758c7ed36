#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "core/analysis/hash.h"
#include "core/checkpoint/role.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"
#include "tests/support/watched_store.h"

namespace shardwright::test {
namespace {

using namespace std::chrono_literals;

/// `count` random matrices named `prefix`N.weight.
std::vector<Tensor> matrices(const std::string& prefix, int count, const Dims& shape) {
    Dice dice(prefix.size());
    std::vector<Tensor> tensors;
    for (int i = 0; i < count; ++i) {
        tensors.push_back(tensor_of(random_array(dice, fmt::format("{}{}.weight", prefix, i), DType::float32, shape)));
        tensors.back().position = static_cast<std::size_t>(i);
    }
    return tensors;
}

/// Cuts every tensor into `ranks` along `axis`. With one rank there is no layout.
ConversionOptions split(int ranks, int axis) {
    if (ranks == 1) return {};
    return {Layout{Mesh({{"tp", ranks}}),
                   Rules::parse(fmt::format(R"({{"rules": [{{"match": "*", "tp": {}}}]}})", axis), "rules")}};
}

bool have_same_tensors(const Checkpoint& a, const Checkpoint& b) {
    return a.tensors.size() == b.tensors.size() && std::ranges::all_of(a.tensors, [&](const Tensor& tensor) {
               const auto other = std::ranges::find(b.tensors, tensor.name, &Tensor::name);
               return other != b.tensors.end() && bytes_of(*other) == bytes_of(tensor);
           });
}

/// Knows optimizer state by its content, wherever a format puts it.
class OptimizerDetector {
public:
    explicit OptimizerDetector(const Checkpoint& checkpoint) {
        std::vector<std::string> weights;
        for (const Tensor& tensor : checkpoint.tensors) {
            if (role_of(tensor.name) != Role::optimizer) {
                weights.push_back(bytes_of(tensor));
                continue;
            }
            const std::string bytes = bytes_of(tensor);
            for (std::size_t at = 0; at + length <= bytes.size(); at += length) {
                std::string sample = bytes.substr(at, length);
                if (std::set(sample.begin(), sample.end()).size() >= length - 2) samples_.insert(std::move(sample));
            }
        }
        // A master copy of a weight may equal it.
        for (const std::string& bytes : weights) {
            for (std::size_t at = 0; at + length <= bytes.size(); at += length) {
                samples_.erase(bytes.substr(at, length));
            }
        }
    }

    /// The first of the reads that took any, or "".
    [[nodiscard]] std::string find_in(const WatchedStorage::Traffic& traffic) const {
        std::map<std::string, std::string> files;
        for (const auto& [file, offset, count] : traffic.reads) {
            if (!files.contains(file)) files[file] = read_file(file);
            const std::string bytes = files[file].substr(offset, count);
            for (std::size_t at = 0; at + length <= bytes.size(); ++at) {
                if (samples_.contains(bytes.substr(at, length))) return fmt::format("{}: {}+{}", file, offset, count);
            }
        }
        return "";
    }

private:
    static constexpr std::size_t length = 16;

    std::unordered_set<std::string> samples_;
};

void add_a_row_for_each_source() {
    QTest::addColumn<std::string>("format");
    QTest::addColumn<int>("ranks");
    QTest::addColumn<int>("axis");
    const auto add = [](const char* format, int ranks, int axis) {
        QTest::newRow(fmt::format("{}, {} on axis {}", format, ranks, axis).c_str())
            << std::string(format) << ranks << axis;
    };
    for (const char* format : {"safetensors", "torch"}) add(format, 1, 0);
    for (const char* format : {"dcp", "orbax"}) {
        for (const int axis : {0, 1}) add(format, 4, axis);
    }
}

/// Fails unless the weights of `path` can be exported without a look at its optimizer's state.
void verify_optimizer_is_spared(const fs::path& path) {
    const OptimizerDetector detector(open_checkpoint(path));
    const TemporaryFolder folder;
    WatchedStorage storage;
    const Checkpoint all = storage.open(path);
    storage.take_traffic();
    write(select(all, {.weights_only = true}), "safetensors", folder / "weights");
    QCOMPARE(detector.find_in(storage.take_traffic()), "");

    Progress progress;
    std::ignore = sha256_of_tensors(Engine({}, progress), all);
    QVERIFY2(!detector.find_in(storage.take_traffic()).empty(), "the detector is blind to this format");
}

}  // namespace

/// What reading asks of the storage.
class TrafficTest : public QObject {
    Q_OBJECT

private slots:
    void each_byte_is_read_once_data() { add_a_row_for_each_source(); }
    void each_byte_is_read_once() {
        QFETCH(std::string, format);
        QFETCH(int, ranks);
        QFETCH(int, axis);
        const TemporaryFolder folder;
        // Tensors of several tiles, of one tile in small shards, and so small that they go in batches.
        std::vector<Tensor> tensors = matrices("large.", 1, {700, 512});
        std::ranges::move(matrices("middling.", 2, {200, 256}), std::back_inserter(tensors));
        std::ranges::move(matrices("small.", 6, {64, 256}), std::back_inserter(tensors));
        const Checkpoint original = checkpoint_of(tensors);
        write(original, format, folder / "source/", split(ranks, axis));
        std::int64_t stored = 0;
        for (const auto& [name, content] : snapshot_of(folder / "source/")) stored += std::ssize(content);

        for (const int target_axis : {0, 1}) {
            WatchedStorage storage;
            const fs::path target = folder / fmt::format("on-axis-{}", target_axis);
            write(storage.open(folder / "source/"), "dcp", target, split(2, target_axis));
            const std::int64_t read = storage.take_traffic().bytes();
            QVERIFY2(read >= stored * 9 / 10 && read <= stored * 102 / 100,
                     fmt::format("{} bytes read of {}", read, stored).c_str());
            QVERIFY(have_same_tensors(original, open_checkpoint(target)));
        }
    }

    void weights_only_reads_no_optimizer_state_data() { add_a_row_for_each_source(); }
    void weights_only_reads_no_optimizer_state() {
        QFETCH(std::string, format);
        QFETCH(int, ranks);
        QFETCH(int, axis);
        // Weights and state take turns in the files, so that any read across a gap would be seen.
        const std::vector<Tensor> weights = matrices("model.", 6, {32, 64});
        const std::vector<Tensor> state = matrices("optimizer.state.", 6, {32, 64});
        std::vector<Tensor> tensors;
        for (std::size_t i = 0; i < weights.size(); ++i) tensors.insert(tensors.end(), {weights[i], state[i]});
        const TemporaryFolder folder;
        write(checkpoint_of(tensors), format, folder / "source/", split(ranks, axis));
        verify_optimizer_is_spared(folder / "source/");
    }

    void weights_only_spares_the_optimizers_of_real_trainers_data() {
        QTest::addColumn<std::string>("path");
        QTest::newRow("FSDP and TP") << tiny_llama().string();
        for (const char* name :
             {"megatron-optim-dp-reshardable/ckpt/iter_0000010", "megatron-optim-fully-reshardable/ckpt/iter_0000010",
              "megatron-v09-optim-flattened/ckpt/iter_0000010", "torch-lightning/epoch=1-step=4.ckpt",
              "dcp-fsdp2/ckpt"}) {
            QTest::newRow(name) << (corpus_folder() / name).string();
        }
    }
    void weights_only_spares_the_optimizers_of_real_trainers() {
        QFETCH(std::string, path);
        verify_optimizer_is_spared(path);
    }

    void neighbouring_small_tensors_come_in_one_call_data() { add_a_row_for_each_source(); }
    void neighbouring_small_tensors_come_in_one_call() {
        QFETCH(std::string, format);
        QFETCH(int, ranks);
        QFETCH(int, axis);
        constexpr int count = 200;
        const TemporaryFolder folder;
        const Checkpoint original = checkpoint_of(matrices("block.", count, {32, 64}));
        write(original, format, folder / "source/", split(ranks, axis));
        WatchedStorage storage;
        const Checkpoint source = storage.open(folder / "source/");
        storage.take_traffic();
        write(source, "safetensors", folder / "out", {}, {.threads = 1});
        const int calls = storage.take_traffic().calls;
        QVERIFY2(calls <= count * ranks / 10, fmt::format("{} calls", calls).c_str());
        QVERIFY(have_same_tensors(original, open_checkpoint(folder / "out")));
    }

    void a_slow_store_gets_many_calls_at_once_unless_the_threads_are_given() {
        const TemporaryFolder folder;
        const Checkpoint original = checkpoint_of(matrices("block.", 60, {256, 256}));
        write(original, "dcp", folder / "source/", split(64, 0));
        WatchedStorage storage(2ms);
        const Checkpoint source = storage.open(folder / "source/");
        QVERIFY(storage.take_traffic().most_in_flight >= 4);

        write(source, "safetensors", folder / "out");
        const WatchedStorage::Traffic traffic = storage.take_traffic();
        QVERIFY2(traffic.most_in_flight >= 8, std::to_string(traffic.most_in_flight).c_str());
        QVERIFY2(traffic.calls <= 64 * 60 * 11 / 10, std::to_string(traffic.calls).c_str());
        QVERIFY(have_same_tensors(original, open_checkpoint(folder / "out")));

        write(select(source, {.include = {"block.1?.*"}}), "safetensors", folder / "alone", {}, {.threads = 1});
        QCOMPARE(storage.take_traffic().most_in_flight, 1);
    }
};

SHARDWRIGHT_SUITE(TrafficTest)

}  // namespace shardwright::test

#include "traffic_test.moc"
