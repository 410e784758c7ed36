#include <cstring>
#include <future>

#include "converters/containers/python_json.h"
#include "converters/training.h"
#include "core/checkpoint/value_walk.h"
#include "tests/core/training/scattering.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"
#include "tests/support/thread_ranks.h"

namespace shardwright::test {
namespace {

using namespace training;

ShardedTensor half_of(std::vector<float>& numbers, std::int64_t index, int replica = 0) {
    return ShardedTensor::from_rank_offsets(TensorView::of(numbers, {std::ssize(numbers)}), {{0, index, 2}},
                                            {.replica = replica});
}

/// A state that asks for every tensor of `model`, whole.
struct Receiver {
    explicit Receiver(const Checkpoint& model) {
        for (const Tensor& tensor : model.tensors) {
            std::string& bytes = memory[tensor.name] = std::string(tensor.byte_count(), 'x');
            state[tensor.name] = TensorView{bytes.data(), tensor.dtype, tensor.shape};
        }
    }

    [[nodiscard]] bool holds(const Checkpoint& model) const {
        return std::ranges::all_of(model.tensors,
                                   [&](const Tensor& one) { return memory.at(one.name) == bytes_of(one); });
    }

    State state;
    std::map<std::string, std::string> memory;
};

}  // namespace

class CheckpointerTest : public QObject {
    Q_OBJECT

private slots:
    void any_scattering_loads_what_any_other_saved_data() {
        QTest::addColumn<QString>("format");
        for (const char* format : {"dcp", "megatron-dist", "orbax", "hdf5", "torch", "safetensors"}) {
            QTest::newRow(format) << format;
        }
    }
    void any_scattering_loads_what_any_other_saved() {
        QFETCH(QString, format);
        const ForeignDevice device;
        const CheckpointerOptions small{.engine = {.threads = 2, .memory = 60'000}, .log = [](const std::string&) {}};
        for (int seed = 0; seed < 8; ++seed) {
            Dice dice(seed);
            const TemporaryFolder folder;
            const std::vector arrays{random_array(dice, "a", DType::bfloat16, random_shape(dice, 6)),
                                     random_array(dice, "b.c", DType::int64, {dice.between(20, 50), 37})};
            const int savers = static_cast<int>(dice.between(1, 4));
            const Scattering saved(dice, arrays, savers, device);
            const SaveOptions options{.format = format.toStdString(), .fully_parallel = dice.one_in(2)};
            const auto save = [&](Communicator& ranks) {
                Checkpointer checkpointer(ranks, small);
                const State& state = saved.states[ranks.rank()];
                seed % 2 == 0 ? checkpointer.save(state, folder / "out", options)
                              : checkpointer.async_save(state, folder / "out", options).wait();
            };
            QCOMPARE(on_ranks(savers, save), "");
            const Checkpoint written = open_checkpoint(folder / names_in(folder.path()).at(0));
            for (const Array& array : arrays) QVERIFY(bytes_of(*written.find_tensor(array.name)) == array.bytes);

            Scattering loaded(dice, arrays, 3, device);
            const std::deque<std::string> wanted = loaded.wipe();
            const auto load = [&](Communicator& ranks) {
                Checkpointer(ranks, small)
                    .load(loaded.states[ranks.rank()], folder / "out", {.fully_parallel = seed % 4 < 2});
            };
            QCOMPARE(on_ranks(3, load), "");
            QVERIFY(loaded.memory == wanted);
        }
    }

    void ranks_that_do_not_hold_every_element_once_save_nothing() {
        const TemporaryFolder folder;
        std::vector<float> three(3);
        std::vector<float> four(4);
        const auto refusal = [&](const State& first, const State& second) {
            return on_ranks(2, [&](Communicator& ranks) {
                Checkpointer(ranks).save({{"w", ranks.rank() == 0 ? first : second}}, folder / "out");
            });
        };
        VERIFY_MENTIONS(refusal(half_of(three, 0), half_of(three, 0)), "'w'", "ranks 0 and 1", "[0:3]", "replica 0");
        VERIFY_MENTIONS(refusal(half_of(three, 0), half_of(three, 1, 1)), "'w'", "3 of its 6", "Rank 1 holds [3:6]");
        VERIFY_MENTIONS(refusal(half_of(three, 0), half_of(four, 1)), "'w'", "6 on rank 0", "8 on rank 1");
        VERIFY_MENTIONS(refusal(half_of(three, 0), ShardedTensor{TensorView::of(three, {3}), {6}, {2}}), "overlap");
        VERIFY_MENTIONS(refusal(half_of(three, 0), ShardedTensor{TensorView::of(three, {3}), {6}, {4}}), "rank 1: 'w'",
                        "does not fit");
        VERIFY_MENTIONS(refusal(TensorView::of(three, {3}), 5), "'w'", "a tensor on one rank");
        VERIFY_MENTIONS(refusal(ShardedObject{{}, {3}, {0}}, ShardedObject{{}, {3}, {1}}), "'w'", "2 of its 3 cells");
        VERIFY_MENTIONS(refusal(ShardedObject{{}, {1}, {0}}, ShardedObject{{}, {1}, {0}}), "ranks 0 and 1");
        QCOMPARE(names_in(folder.path()), Names{});
    }

    void ranks_that_make_different_calls_are_told_so() {
        const TemporaryFolder folder;
        const auto to_own_path = [&](Communicator& ranks) {
            Checkpointer(ranks).save({{"step", 1}}, folder / std::to_string(ranks.rank()));
        };
        VERIFY_MENTIONS(on_ranks(2, to_own_path), "rank 0 saves to", "but rank 1");
        const auto save_or_load = [&](Communicator& ranks) {
            State state{{"step", 1}};
            Checkpointer checkpointer(ranks);
            ranks.rank() == 0 ? void(checkpointer.save(state, folder / "a"))
                              : void(checkpointer.load(state, folder / "a"));
        };
        VERIFY_MENTIONS(on_ranks(2, save_or_load), "beginning a save", "rank 1 is beginning a load");
    }

    void mistakes_in_a_state_are_refused() {
        const TemporaryFolder folder;
        std::vector<float> numbers(6);
        const TensorView view = TensorView::of(numbers, {2, 3});
        VERIFY_REFUSED(TensorView::of(numbers, {2, 4}), "6 elements", "2×4");
        VERIFY_REFUSED(ShardedTensor::from_rank_offsets(view, {{0, 2, 2}}), "no part 2 of 2");
        VERIFY_REFUSED(ShardedTensor::from_rank_offsets(view, {{0, 0, 2}, {0, 1, 2}}), "axis 0 has two");
        VERIFY_REFUSED(State(view)["key"], "a whole tensor, not a dict");
        Checkpointer checkpointer;
        VERIFY_REFUSED(checkpointer.save({}, folder / "a"), "empty");
        VERIFY_REFUSED(checkpointer.save(view, folder / "a"), "must be a dict");
        VERIFY_REFUSED(checkpointer.save({{"a.b", 1}, {"a", {{"b", view}}}}, folder / "a"), "two entries", "'a.b'");
        VERIFY_REFUSED(checkpointer.save({{"w", view}, {"step", 1}}, folder / "a", {.format = "safetensors"}),
                       "would lose 'step'");
        VERIFY_REFUSED(checkpointer.save({{"w", view}}, folder / "a", {.format = "tunix"}), "'w'", "model_params");
        VERIFY_REFUSED(checkpointer.save({{"w", view}}, folder / "a", {.format = "hf"}), "cannot write", "orbax");
        QCOMPARE(names_in(folder.path()), Names{});
    }

    void replicas_share_the_writing_and_the_plan_is_kept_until_a_rank_changes() {
        const TemporaryFolder folder;
        std::vector<float> numbers(100);
        std::array<std::vector<SaveReport>, 2> reports;
        const auto work = [&](Communicator& ranks) {
            State state;
            for (const auto& [name, count] : {std::pair("a", 100), std::pair("b", 60), std::pair("c", 40)}) {
                state[name] = ShardedTensor::from_rank_offsets(TensorView::of(std::span(numbers).first(count), {count}),
                                                               {}, {.replica = ranks.rank()});
            }
            Checkpointer checkpointer(ranks);
            std::vector<SaveReport>& own = reports[ranks.rank()];
            own.push_back(checkpointer.save(state, folder / "1"));
            own.push_back(checkpointer.save(state, folder / "2", {.fully_parallel = false}));
            if (ranks.rank() == 1) state["d"] = TensorView::of(numbers, {100});
            own.push_back(checkpointer.save(state, folder / "3"));
        };
        QCOMPARE(on_ranks(2, work), "");
        QCOMPARE((Dims{reports[0][0].bytes_written, reports[1][0].bytes_written}), (Dims{400, 400}));
        QCOMPARE((Dims{reports[0][1].bytes_written, reports[1][1].bytes_written}), (Dims{800, 0}));
        QVERIFY(!reports[0][0].reused_plan && reports[0][1].reused_plan && !reports[0][2].reused_plan);
        QCOMPARE(names_of(open_checkpoint(folder / "3")), (Names{"a", "b", "c", "d"}));
    }

    void values_come_back_from_every_format_data() {
        QTest::addColumn<QString>("format");
        for (const char* format : {"dcp", "megatron-dist", "orbax", "tunix", "hdf5", "torch"}) {
            QTest::newRow(format) << format;
        }
    }
    void values_come_back_from_every_format() {
        QFETCH(QString, format);
        const TemporaryFolder folder;
        std::vector<float> numbers(2);
        const Value config = parse_python_json(R"({"betas": [0.5, 0.25], "deep": {"name": "x", "off": null}})", "");
        const auto state_with = [&](const State& step, const State& settings, const Value& seed) {
            return State{{"model_params", {{"w", TensorView::of(numbers, {2})}}},
                         {"step", step},
                         {"settings", settings},
                         {"rng", ShardedObject{seed, {1, 1}, {0, 0}}}};
        };
        Checkpointer checkpointer(single_process(), {.log = [](const std::string&) {}});
        checkpointer.save(state_with(-7, config, State(42U).value()), folder / "out", {.format = format.toStdString()});
        State whole = state_with(Value(), Value(), {});
        checkpointer.load(whole, folder / "out", {.strictness = Strictness::raise_all});
        QCOMPARE(whole.at("step").value().as_integer(), -7);
        QCOMPARE(describe(whole.at("settings").value()), "{'betas': [0.5, 0.25], 'deep': {'name': 'x', 'off': None}}");
        QCOMPARE(whole.at("rng").objects()[0].value.as_integer(), 42);
        State part{{"settings", {{"deep", {{"name", ""}}}}}};
        checkpointer.load(part, folder / "out");
        QCOMPARE(part["settings"]["deep"]["name"].value().as_string(), "x");
    }

    void megatrons_arguments_and_generators_survive_a_load_and_a_save() {
        const TemporaryFolder folder;
        const fs::path source = corpus_folder() / "megatron-llama-tp2pp2/ckpt";
        Checkpointer checkpointer;
        const State plain = checkpointer.load_plain(source);
        const Value& generators = plain.at("rng_state/shard_0.1_2.2").value();
        checkpointer.save({{"args", plain.at("args")}, {"rng", ShardedObject{generators, {1}, {0}}}}, folder / "out");
        State again{{"args", Value()}, {"rng", ShardedObject{{}, {1}, {0}}}};
        checkpointer.load(again, folder / "out");
        QCOMPARE(describe(again.at("args").value(), 1 << 20), describe(plain.at("args").value(), 1 << 20));
        const auto storage_of = [](ValueRef value) {
            const ByteRange bytes = blobs_in(value).at(0).as_blob();
            return bytes.source->read(bytes.offset, bytes.length);
        };
        QVERIFY(storage_of(again.at("rng").objects()[0].value) == storage_of(generators));
        const TensorView& norm = plain.at("decoder.final_layernorm.weight").tensor();
        QVERIFY(std::string(static_cast<const char*>(norm.data), 64) ==
                bytes_of(*open_checkpoint(source).find_tensor("decoder.final_layernorm.weight")));
    }

    void a_position_in_the_data_on_which_ranks_disagree_is_a_harm() {
        const TemporaryFolder folder;
        const auto save = [&](const Names& allowed) {
            return on_ranks(2, [&](Communicator& ranks) {
                State state{{"dataloader", State{{"offset", 100 + ranks.rank()}}}};
                Checkpointer(ranks, {.log = [](const std::string&) {}}).save(state, folder / "a", {.allow = allowed});
            });
        };
        VERIFY_MENTIONS(save({}), "dataloader.offset", "replicas-differ");
        QCOMPARE(names_in(folder.path()), Names());
        QCOMPARE(save({"replicas-differ"}), "");
    }

    void values_on_which_ranks_disagree_are_a_warning() {
        const TemporaryFolder folder;
        Names warnings;
        const auto work = [&](Communicator& ranks) {
            State state{{"seed", ranks.rank() + 5}, {"step", 1}};
            if (ranks.rank() == 1) state["loss"] = 0.5;
            Checkpointer(ranks, {.log = [&](const std::string& text) { warnings.push_back(text); }})
                .save(state, folder / "a");
        };
        QCOMPARE(on_ranks(2, work), "");
        QCOMPARE(warnings.size(), 1U);
        VERIFY_MENTIONS(warnings[0], "disagree on 'seed', and", "ShardedObject");
        const State saved = Checkpointer().load_plain(folder / "a");
        QCOMPARE(saved.at("seed").value().as_integer(), 5);
        QCOMPARE(saved.at("loss").value().as_real(), 0.5);
    }

    void each_strictness_raises_logs_or_returns() {
        const TemporaryFolder folder;
        std::vector<float> saved{1};
        Checkpointer().save({{"both", TensorView::of(saved, {1})}, {"old", TensorView::of(saved, {1})}}, folder / "a");
        const auto outcome = [&](Strictness mode, bool asks_for_more) -> std::string {
            std::vector<float> both{0};
            std::vector<float> more{0};
            State state{{"both", TensorView::of(both, {1})}};
            if (asks_for_more) state["new"] = TensorView::of(more, {1});
            bool has_logged = false;
            try {
                const LoadReport report =
                    Checkpointer(single_process(), {.log = [&](const auto&) { has_logged = true; }})
                        .load(state, folder / "a", {.strictness = mode});
                const bool is_right = both[0] == 1 && more[0] == 0 && report.only_in_checkpoint == Names{"old"} &&
                                      report.only_in_state == (asks_for_more ? Names{"new"} : Names{});
                return !is_right ? "wrong" : has_logged ? "logs" : "returns";
            } catch (const Error&) {
                return both[0] == 0 ? "raises" : "raises too late";
            }
        };
        const auto outcomes = [&](Strictness mode) { return outcome(mode, false) + " " + outcome(mode, true); };
        using enum Strictness;
        for (const Strictness mode : {assume_ok_unexpected, raise_unexpected}) {
            QCOMPARE(outcomes(mode), "returns raises");
        }
        QCOMPARE(outcomes(raise_all), "raises raises");
        QCOMPARE(outcomes(log_unexpected), "returns logs");
        QCOMPARE(outcomes(log_all), "logs logs");
        for (const Strictness mode : {return_unexpected, return_all, ignore_all}) {
            QCOMPARE(outcomes(mode), "returns returns");
        }
    }

    void another_shape_or_dtype_needs_permission() {
        const TemporaryFolder folder;
        std::vector<double> saved{1.5, 1e300};
        Checkpointer checkpointer;
        checkpointer.save({{"w", TensorView::of(std::span(saved).first(1), {1})}, {"huge", TensorView::of(saved, {2})}},
                          folder / "a");
        std::vector<float> narrow(2);
        const auto load = [&](State state, bool cast) { checkpointer.load(state, folder / "a", {.cast = cast}); };
        const State one{{"w", TensorView::of(std::span(narrow).first(1), {1})}};
        VERIFY_REFUSED(load({{"w", TensorView::of(saved, {2})}}, false), "a.ckpt", "'w'", "allow_shape_mismatch");
        VERIFY_REFUSED(load(one, false), "'w'", "float64", "float32", "`cast`");
        VERIFY_REFUSED(load({{"w", 0}}, false), "'w' is stored as a tensor");
        load(one, true);
        QCOMPARE(narrow[0], 1.5F);
        VERIFY_REFUSED(load({{"huge", TensorView::of(narrow, {2})}}, true), "too narrow");
    }

    void a_flipped_bit_fails_only_the_loads_that_need_it() {
        const TemporaryFolder folder;
        std::string good = "sound elements";
        std::string bad = "rotten elements";
        State state{{"good", TensorView::of(good, {14})}, {"bad", TensorView::of(bad, {15})}};
        Checkpointer checkpointer;
        checkpointer.save(state, folder / "a", {.format = "dcp"});
        flip_bit_within(folder / "a/__0_0.distcp", bad);
        VERIFY_REFUSED(checkpointer.load(state, folder / "a"), "'bad'", "__0_0.distcp");
        State sound = state.only("good");
        QCOMPARE(checkpointer.load(sound, folder / "a").only_in_checkpoint, Names{"bad"});
    }

    void nothing_is_replaced_unasked_or_left_to_be_mistaken() {
        const TemporaryFolder folder;
        Checkpointer checkpointer;
        checkpointer.save({{"step", 1}}, folder / "a");
        VERIFY_REFUSED(checkpointer.save({{"step", 2}}, folder / "a"), "a.ckpt already exists", "`overwrite`");
        VERIFY_REFUSED(checkpointer.save({{"step", 2}}, folder / "a", {.format = "dcp", .overwrite = true}),
                       "a.ckpt exists");
        checkpointer.async_save({{"step", 2}}, folder / "a", {.overwrite = true});
        QCOMPARE(names_in(folder.path()), (Names{".a.ckpt.shardwright-partial", "a.ckpt", "a.new-unfinished"}));
        QCOMPARE(checkpointer.load_plain(folder / "a").at("step").value().as_integer(), 1);
        checkpointer.async_save({{"step", 3}}, folder / "a", {.overwrite = true}).wait();
        QCOMPARE(checkpointer.load_plain(folder / "a").at("step").value().as_integer(), 3);
        QCOMPARE(names_in(folder.path()), Names{"a.ckpt"});
    }

    void saves_are_finalised_in_order_and_a_poll_does_not_wait() {
        const TemporaryFolder folder;
        std::promise<void> release;
        const std::future<void> released = release.get_future();
        Names committed;
        const auto note = [&](const fs::path& path) {
            if (committed.empty()) released.wait();
            committed.push_back(path.filename());
        };
        Checkpointer checkpointer;
        checkpointer.async_save({{"step", 0}}, folder / "first", {.format = "dcp", .on_commit = note});
        PendingSave second = checkpointer.async_save({{"step", 1}}, folder / "second", {.on_commit = note});
        while (!fs::exists(folder / "first")) QVERIFY(!second.poll());
        QVERIFY(!checkpointer.poll());
        VERIFY_REFUSED(checkpointer.load_plain(folder / "second"), "unfinished");
        release.set_value();
        second.wait();
        QCOMPARE(committed, (Names{"first", "second.ckpt"}));
        QCOMPARE(names_in(folder.path()), (Names{"first", "second.ckpt"}));
    }

    void a_cached_buffer_is_not_overwritten_while_it_is_held() {
        BlockingStager stager({.cache = true});
        std::byte source{1};
        const std::array<Memory, 1> sources{{{&source, 1}}};
        Snapshot first = stager.stage(sources);
        source = std::byte{2};
        std::future<Snapshot> second = std::async(std::launch::async, [&] { return stager.stage(sources); });
        const bool has_waited = second.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout;
        const std::byte held = *first.copies[0];
        first.owner.reset();
        QVERIFY(has_waited && held == std::byte{1});
        QVERIFY(second.get().copies == first.copies && *first.copies[0] == std::byte{2});
    }

    void a_stager_copies_any_length_from_any_address() {
        std::string bytes = Dice(1).bytes(300);
        while (bytes.size() < 40'000'000) bytes += bytes;
        std::vector<Memory> sources;
        for (const std::int64_t size : {0, 1, 15, 16, 17, 127, 39'999'001}) {
            sources.push_back({reinterpret_cast<std::byte*>(bytes.data()) + size % 7, size});
        }
        const Snapshot snapshot = BlockingStager().stage(sources);
        for (std::size_t i = 0; i < sources.size(); ++i) {
            QCOMPARE(std::memcmp(snapshot.copies[i], sources[i].data, sources[i].size), 0);
        }
    }

    void a_checkpointer_finishes_its_saves_unless_an_exception_passes() {
        const TemporaryFolder folder;
        const auto save = [&](const char* name, bool fails) {
            Checkpointer checkpointer;
            checkpointer.async_save({{"step", 1}}, folder / name);
            if (fails) throw Error(ErrorKind::io, "the trainer failed");
        };
        save("kept", false);
        VERIFY_REFUSED(save("dropped", true), "the trainer failed");
        QCOMPARE(names_in(folder.path()), Names{"kept.ckpt"});
    }

    void a_new_run_takes_only_the_weights_of_what_resume_chose() {
        const Checkpoint all = open_checkpoint(tiny_llama());
        const Checkpoint weights = select(all, {.weights_only = true});
        Receiver receiver(all);
        receiver.state["step"] = -1;
        Checkpointer().restore(receiver.state, resume({.restore = tiny_llama()}),
                               {.strictness = Strictness::raise_all});
        QVERIFY(receiver.holds(weights));
        const auto is_untouched = [](const auto& entry) {
            return entry.second.find_first_not_of('x') == std::string::npos;
        };
        QCOMPARE(std::ranges::count_if(receiver.memory, is_untouched), std::ssize(all.tensors) - 21);
        QCOMPARE(receiver.state.at("step").value().as_integer(), -1);
    }

    void a_megatron_model_starts_from_hugging_faces_weights() {
        const Checkpoint twin = open_checkpoint(corpus_folder() / "megatron-llama-tp2pp2/ckpt");
        Receiver receiver(twin);
        receiver.state["iteration"] = 0;
        Checkpointer().restore(receiver.state, resume({.restore = corpus_folder() / "megatron-hf-llama/ckpt"}),
                               {.transform = translated({.names = "megatron"})});
        QVERIFY(receiver.holds(twin));
    }

    void an_adapter_is_restored_over_its_base() {
        const fs::path corpus_case = corpus_folder() / "nemo-lora";
        Checkpoint both = open_checkpoint(corpus_case / "base");
        std::ranges::copy(open_checkpoint(corpus_case / "adapter").tensors, std::back_inserter(both.tensors));
        Receiver receiver(both);
        const runs::Resumption chosen = resume({.from = corpus_case / "adapter", .restore = corpus_case / "base"});
        Checkpointer().restore(receiver.state, chosen, {.strictness = Strictness::raise_all});
        QVERIFY(receiver.holds(both));
    }

    void an_adapter_whose_base_is_not_at_hand_is_restored_alone() {
        const fs::path path = tiny_llama().parent_path() / "tiny-lora/adapter";
        const Checkpoint adapter = open_checkpoint(path);
        const TemporaryFolder folder;
        const runs::Resumption chosen = resume({.restore = folder.copy(path, "adapter")});
        QVERIFY(chosen.base.empty() && !chosen.adapter.empty());
        Receiver receiver(adapter);
        Checkpointer().restore(receiver.state, chosen, {.strictness = Strictness::raise_all});
        QVERIFY(receiver.holds(adapter));

        // A state that also asks for the base's weights must not go on with those that it was initialised with.
        std::vector<float> weight{5};
        receiver.state["lm_head.weight"] = TensorView::of(weight, {1});
        VERIFY_REFUSED(Checkpointer().restore(receiver.state, chosen), "lacks 'lm_head.weight'");
    }
};

SHARDWRIGHT_SUITE(CheckpointerTest)

}  // namespace shardwright::test

#include "checkpointer_test.moc"
