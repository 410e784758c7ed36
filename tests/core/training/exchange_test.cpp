// What moves shards between ranks: resharding a live state, and loading fully parallel.

#include <numeric>

#include "converters/training.h"
#include "core/training/collective.h"
#include "core/training/detail/exchange_plan.h"
#include "core/training/reshard.h"
#include "tests/core/training/scattering.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"
#include "tests/support/thread_ranks.h"

namespace shardwright::test {
namespace {

using namespace training;

const Log silence = [](const std::string&) {};

/// Part `index` of `count` along `axis` of a square matrix whose elements are 1, 2, 3 and so on.
template <typename Number>
struct Cut {
    Cut(std::int64_t side, std::size_t axis, int index, int count, int replica = 0) {
        Box box{{0, 0}, {side, side}};
        box.shape[axis] = side / count;
        box.origin[axis] = index * box.shape[axis];
        for (const Dims& at : indices_in(box)) right.push_back(static_cast<Number>(at[0] * side + at[1] + 1));
        numbers = right;
        state["w"] = ShardedTensor{TensorView::of(numbers, box.shape), {side, side}, box.origin, {.replica = replica}};
    }

    void wipe() { std::ranges::fill(numbers, -1); }
    void require_right() const {
        if (numbers != right) throw Error(ErrorKind::damaged, "the elements are wrong");
    }

    std::vector<Number> right;
    std::vector<Number> numbers;
    State state;
};

/// The plans of all ranks for turning a float32 matrix's columns into rows.
std::vector<std::vector<detail::Round>> plans_for_transposing(int ranks, std::int64_t side, std::int64_t memory) {
    detail::GlobalIndex wanted{{{"w", {}}, DType::float32, {side, side}, true}};
    std::vector<detail::SourceBox> supplies;
    const std::int64_t width = side / ranks;
    for (int rank = 0; rank < ranks; ++rank) {
        wanted[0].boxes.push_back({{{rank * width, 0}, {width, side}}, {{rank, 0, 0}}});
        supplies.push_back({0, {{0, rank * width}, {side, width}}, {rank}, true});
    }
    std::vector<std::vector<detail::Round>> plans(ranks);
    for (int rank = 0; rank < ranks; ++rank) plans[rank] = detail::plan_exchange(wanted, supplies, rank, ranks, memory);
    return plans;
}

}  // namespace

class ExchangeTest : public QObject {
    Q_OBJECT

private slots:
    void one_ranks_refusal_reaches_all_with_its_code_and_remedies() {
        const Diagnostic cause =
            refusal("no-room", "it is full.").about({"a", "b"}).with({"dtype", "bf16", "Halve it"});
        std::vector<Diagnostics> seen(3);
        std::ignore = on_ranks(3, [&](Communicator& ranks) {
            try {
                run_together(ranks, "saving", [&] {
                    if (ranks.rank() == 1) throw Error(ErrorKind::io, cause);
                });
            } catch (const Error& error) {
                seen[ranks.rank()].assign(error.causes().begin(), error.causes().end());
            }
        });
        Diagnostic expected = cause;
        expected.text = "rank 1: it is full.";
        QVERIFY(seen == std::vector(3, Diagnostics{expected}));
    }

    void any_scattering_becomes_any_other() {
        const std::array<ForeignDevice, 2> devices;
        for (int seed = 0; seed < 60; ++seed) {
            Dice dice(seed);
            const std::vector arrays{random_array(dice, "a", DType::bfloat16, random_shape(dice, 6)),
                                     random_array(dice, "b", DType::int64, {dice.between(20, 50), 37})};
            const int count = static_cast<int>(dice.between(1, 4));
            const Scattering source(dice, arrays, count, devices[0]);
            const std::deque<std::string> before = source.memory;
            Scattering target(dice, arrays, count, devices.at(seed % 2));
            const std::deque<std::string> wanted = target.wipe();
            const auto work = [&](Communicator& ranks) {
                const std::int64_t memory = ranks.rank() == seed % 3 ? 4096 : 1 << 20;
                reshard(source.states[ranks.rank()], target.states[ranks.rank()], ranks, {.memory = memory});
            };
            QCOMPARE(on_ranks(count, work), "");
            QVERIFY2(target.memory == wanted && source.memory == before, std::to_string(seed).c_str());
        }
    }

    void a_rank_takes_what_it_has_from_itself_and_replicas_share_the_sending() {
        Dims sent(4);
        Dims received(4);
        const auto work = [&](Communicator& ranks) {
            const int rank = ranks.rank();
            const Cut<float> source(8, 0, rank % 2, 2, rank / 2);
            Cut<float> target(8, 1, rank, 4);
            target.wipe();
            const ReshardReport report = reshard(source.state, target.state, ranks);
            target.require_right();
            sent[rank] = report.bytes_sent;
            received[rank] = report.bytes_received;
        };
        QCOMPARE(on_ranks(4, work), "");
        QCOMPARE(received, Dims(4, 32));  // Four rows of two floats.
        QCOMPARE(sent, Dims(4, 32));
    }

    void rounds_stay_within_their_memory() {
        const auto plans = plans_for_transposing(4, 512, 65536);
        for (const std::vector<detail::Round>& rounds : plans) {
            QCOMPARE(rounds.size(), plans[0].size());
            QVERIFY(
                std::ranges::all_of(rounds, [](const detail::Round& round) { return round.buffer_bytes <= 65536; }));
        }
    }

    void a_cast_happens_before_the_sending() {
        const auto work = [&](Communicator& ranks) {
            Cut<double> source(64, 1, ranks.rank(), 2);
            Cut<float> target(64, 0, ranks.rank(), 2);
            target.wipe();
            const ReshardReport report = reshard(source.state, target.state, ranks, {.cast = true, .memory = 4096});
            target.require_right();
            if (report.bytes_sent != 4096) throw Error(ErrorKind::io, "{} bytes were sent", report.bytes_sent);
            if (ranks.rank() == 1) source.numbers[5] = 1e300;
            reshard(source.state, target.state, ranks, {.cast = true});
        };
        QCOMPARE(on_ranks(2, work), "rank 1: 'w': float32 is too narrow for 1 value");
    }

    void a_vocabulary_grows_with_zeros_or_shrinks() {
        const Cut<float> source(2, 0, 0, 1);
        const auto resized = [&](const Dims& shape) {
            std::vector<float> numbers(volume(shape), -1);
            State target{
                {"w", ShardedTensor{TensorView::of(numbers, shape), shape, {0, 0}, {.allow_shape_mismatch = true}}}};
            reshard(source.state, target, single_process(), {.log = silence});
            return numbers;
        };
        QCOMPARE(resized({3, 3}), (std::vector<float>{1, 2, 0, 3, 4, 0, 0, 0, 0}));
        QCOMPARE(resized({3, 1}), (std::vector<float>{1, 3, 0}));
    }

    void values_and_objects_go_to_whoever_asks() {
        Names seen(2);
        const auto work = [&](Communicator& ranks) {
            const int rank = ranks.rank();
            State source{{"rng", ShardedObject{State(10 + rank).value(), {2}, {rank}}}};
            if (rank == 1) source["step"] = 7;
            State target{{"rng", ShardedObject{{}, {2}, {1 - rank}}}, {"step", 0}, {"new", 3}};
            const ReshardReport report = reshard(source, target, ranks, {.strictness = Strictness::return_all});
            seen[rank] = fmt::format("{} {} {}", target.at("rng").objects()[0].value.as_integer(),
                                     target.at("step").value().as_integer(), report.only_in_target.at(0));
        };
        QCOMPARE(on_ranks(2, work), "");
        QCOMPARE(seen, (Names{"11 7 new", "10 7 new"}));
    }

    void states_that_do_not_fit_are_refused_before_anything_changes() {
        const Cut<float> source(4, 0, 0, 1);
        Cut<float> target(4, 0, 0, 1);
        target.wipe();
        VERIFY_REFUSED(reshard(Cut<double>(4, 0, 0, 1).state, target.state), "the source", "'w'", "float64", "`cast`");
        VERIFY_REFUSED(reshard(Cut<float>(8, 0, 0, 1).state, target.state), "'w'", "8×8", "4×4");
        VERIFY_REFUSED(reshard(Cut<float>(4, 0, 0, 2).state, target.state), "the source", "'w'", "replica 0");
        VERIFY_REFUSED(reshard(source.state, target.state, single_process(), {.memory = 0}), "at least");
        target.state["more"] = 1;
        VERIFY_REFUSED(reshard(source.state, target.state), "the source", "lacks 'more'");
        QCOMPARE(target.numbers, std::vector<float>(16, -1));
    }

    void only_a_part_that_stays_as_it_is_may_share_its_memory() {
        std::vector<float> numbers{1, 2, 3, 4, 5, 6};
        const auto pair_at = [&](int first) { return TensorView::of(std::span(numbers).subspan(first, 2), {2}); };
        const State source{{"a", pair_at(0)}, {"tied", pair_at(0)}, {"b", pair_at(4)}};
        for (const int first : {0, 1, 3}) {
            State target{{"b", pair_at(first)}};
            VERIFY_REFUSED(reshard(source, target), "'b' of the target shares memory");
        }
        State target{{"a", pair_at(0)}, {"tied", pair_at(0)}, {"b", pair_at(2)}};
        reshard(source, target);
        QCOMPARE(numbers, (std::vector<float>{1, 2, 5, 6, 5, 6}));
    }

    void a_fully_parallel_load_reads_each_stored_byte_once_data() {
        QTest::addColumn<QString>("format");
        for (const char* format : {"dcp", "megatron-dist", "orbax", "hdf5", "torch", "safetensors"}) {
            QTest::newRow(format) << format;
        }
    }
    void a_fully_parallel_load_reads_each_stored_byte_once() {
        QFETCH(QString, format);
        const ForeignDevice device;
        for (int seed = 0; seed < 4; ++seed) {
            Dice dice(seed);
            const TemporaryFolder folder;
            const std::vector arrays{random_array(dice, "a", DType::bfloat16, random_shape(dice, 6)),
                                     random_array(dice, "b", DType::int64, {dice.between(150, 200), 67})};
            Checkpointer().save(Scattering(dice, arrays, 1, device).states[0], folder / "out",
                                {.format = format.toStdString()});
            Scattering target(dice, arrays, 3, device);
            const std::deque<std::string> wanted = target.wipe();
            std::atomic<std::int64_t> bytes = 0;
            const auto load = [&](Communicator& ranks) {
                Checkpointer checkpointer(ranks, {.engine = {.threads = 2, .memory = 60'000}});
                bytes +=
                    checkpointer.load(target.states[ranks.rank()], folder / "out", {.fully_parallel = true}).bytes_read;
            };
            QCOMPARE(on_ranks(3, load), "");
            QVERIFY(target.memory == wanted);
            QCOMPARE(bytes.load(), std::ssize(arrays[0].bytes) + std::ssize(arrays[1].bytes));
        }
    }

    void what_is_read_only_for_a_checksum_is_counted_and_checked() {
        const TemporaryFolder folder;
        const Cut<std::int32_t> saved(128, 0, 0, 1);
        Checkpointer().save(saved.state, folder / "a");
        // The two ranks want only the upper half, and the damage is in the last row.
        Dims bytes(2);
        const auto load = [&](bool fully_parallel) {
            return on_ranks(2, [&](Communicator& ranks) {
                Cut<std::int32_t> own(128, 0, ranks.rank(), 4);
                own.wipe();
                Checkpointer checkpointer(ranks, {.engine = {.memory = 33'000}});
                bytes[ranks.rank()] =
                    checkpointer.load(own.state, folder / "a", {.fully_parallel = fully_parallel}).bytes_read;
                own.require_right();
            });
        };
        QCOMPARE(load(false), "");
        QCOMPARE(bytes, (Dims{65536, 65536}));
        QCOMPARE(load(true), "");
        QCOMPARE(bytes, (Dims{65536, 0}));
        flip_bit_within(folder / "a/__0_0.distcp",
                        std::string(reinterpret_cast<const char*>(&saved.right[16'300]), 16));
        VERIFY_MENTIONS(load(true), "'w'", "checksum mismatch");
    }

    void a_shard_that_is_read_over_many_rounds_has_its_checksum_checked() {
        const TemporaryFolder folder;
        const Cut<std::int32_t> saved(128, 0, 0, 1);
        Checkpointer().save(saved.state, folder / "a");
        flip_bit_within(folder / "a/__0_0.distcp", std::string(reinterpret_cast<const char*>(&saved.right[9000]), 16));
        const auto load = [&](Communicator& ranks) {
            Cut<std::int32_t> own(128, 1, ranks.rank(), 2);
            Checkpointer(ranks, {.engine = {.memory = 33'000}}).load(own.state, folder / "a", {.fully_parallel = true});
        };
        VERIFY_MENTIONS(on_ranks(2, load), "rank 0: 'w'", "__0_0.distcp", "checksum mismatch");
    }

    void real_checkpoints_load_fully_parallel_through_transforms_data() {
        QTest::addColumn<QString>("names");
        QTest::newRow("megatron-llama-tp2pp2") << "";
        QTest::newRow("megatron-hf-llama") << "megatron";
        QTest::newRow("orbax-tunix-unsharded") << "";
    }
    void real_checkpoints_load_fully_parallel_through_transforms() {
        QFETCH(QString, names);
        const fs::path path = corpus_folder() / QTest::currentDataTag() / "ckpt";
        const LoadOptions options{.fully_parallel = true,
                                  .transform = names.isEmpty() ? nullptr : translated({.names = names.toStdString()})};
        const Checkpoint stored = open_checkpoint(path);
        std::vector<Array> arrays;
        for (const Tensor& tensor : (options.transform ? options.transform(stored) : stored).tensors) {
            arrays.push_back({tensor.name, tensor.dtype, tensor.shape, bytes_of(tensor)});
        }
        Dice dice(1);
        const ForeignDevice device;
        Scattering target(dice, arrays, 3, device);
        const std::deque<std::string> wanted = target.wipe();
        const auto load = [&](Communicator& ranks) {
            Checkpointer(ranks, {.engine = {.memory = 33'000}}).load(target.states[ranks.rank()], path, options);
        };
        QCOMPARE(on_ranks(3, load), "");
        QVERIFY(target.memory == wanted);
    }

    void ranks_that_find_different_tensors_do_not_load_together() {
        const TemporaryFolder folder;
        const Cut<float> saved(4, 0, 0, 1);
        Checkpointer().save({{"a", saved.state}, {"b", saved.state}}, folder / "out");
        const auto load = [&](Communicator& ranks) {
            Cut<float> own(4, 0, ranks.rank(), 2);
            const auto take_own = [&](Checkpoint checkpoint) {
                checkpoint.tensors.at(ranks.rank()).rename("w");
                return checkpoint;
            };
            Checkpointer(ranks).load(own.state, folder / "out", {.fully_parallel = true, .transform = take_own});
        };
        VERIFY_MENTIONS(on_ranks(2, load), "rank 1 finds other tensors", "`transform`");
    }
};

SHARDWRIGHT_SUITE(ExchangeTest)

}  // namespace shardwright::test

#include "exchange_test.moc"
