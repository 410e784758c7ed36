#include <nlohmann/json.hpp>

#include <cstring>
#include <random>
#include <set>

#include "app/launch/launcher_command.h"
#include "app/launch/mpi_launcher.h"
#include "app/launch/rank_watch.h"
#include "app/launch/request_json.h"
#include "app/launch/round_trip/result.h"
#include "app/launch/round_trip/suite.h"
#include "app/launch/round_trip/synthetic.h"
#include "converters/model/layout/model_rules.h"
#include "tests/support/files.h"
#include "tests/support/naive.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

using namespace api;
using namespace launch;
using Kind = RankMessage::Kind;

/// Three ranks with a timeout of 10 seconds, on a clock that the test moves.
struct Watched {
    Watched() {
        for (int rank = 0; rank < 3; ++rank) say(Kind::opened, rank);
    }

    void say(Kind kind, int rank, const std::string& text = "") {
        const std::string line = RankMessage{kind, rank, text}.line();
        watch.hear(std::string_view(line).substr(0, line.size() - 1));
    }

    /// Each letter is a rank that works, waits for others, is stuck although it sends pulses, or is frozen.
    void pass(int seconds, std::string_view states) {
        for (int second = 0; second < seconds; ++second) {
            time += 1;
            for (int rank = 0; rank < 3; ++rank) {
                const std::int64_t activity = states[rank] == 'W' ? static_cast<std::int64_t>(time) : 0;
                if (states[rank] != 'F') say(Kind::pulse, rank, Pulse{activity, states[rank] == '.'}.text());
            }
            watch.look_for_hang();
        }
    }

    [[nodiscard]] RankFailure failure() const { return watch.failure().value_or(RankFailure{-2, "none", ""}); }

    double time = 0;
    Progress progress;
    RankWatch watch{3, 10, progress, {}, [this] { return time; }};
};

std::string synthesized(const Tensor& tensor, const Box& box, std::uint64_t seed = 1) {
    std::string bytes(volume(box.shape) * width_of(tensor.dtype), '\0');
    synthesize(tensor, box, seed, reinterpret_cast<std::byte*>(bytes.data()));
    return bytes;
}

TripSuite suite_of(const std::string& runs) {
    return TripSuite::parse(R"({"version": 1, "runs": [)" + runs + "]}", "s.json");
}

}  // namespace

class RanksTest : public QObject {
    Q_OBJECT

private slots:
    void messages_survive_any_text_and_any_cuts_of_the_stream() {
        std::mt19937 random(1);
        Names sent;
        std::string stream;
        for (int i = 0; i < 200; ++i) {
            std::string& text = sent.emplace_back();
            for (auto left = random() % 12; left > 0; --left) text += "\n\\n @\xff"[random() % 6];
            stream += "3: " + RankMessage{Kind::output, i, text}.line();
        }
        Names heard;
        LineSplitter lines;
        for (std::size_t at = 0, length = 0; at < stream.size(); at += length) {
            length = 1 + random() % 40;
            lines.add(std::string_view(stream).substr(at, length), [&](std::string_view line) {
                const auto message = RankMessage::take_from(line);
                if (message && message->rank == std::ssize(heard) && line == "3: ") heard.push_back(message->text);
            });
        }
        QCOMPARE(heard, sent);
    }

    void blames_the_rank_that_hangs_data() {
        QTest::addColumn<QString>("states");
        QTest::addColumn<int>("rank");
        QTest::newRow("others wait for a slow one") << "..W" << -2;
        QTest::newRow("stuck") << ".S." << 1;
        QTest::newRow("stuck while another works") << "W.S" << 2;
        QTest::newRow("frozen inside a collective") << "..F" << 2;
        QTest::newRow("deadlock") << "..." << -1;
    }

    void blames_the_rank_that_hangs() {
        QFETCH(QString, states);
        QFETCH(int, rank);
        Watched ranks;
        ranks.pass(1, "...");
        ranks.pass(8, states.toStdString());
        QVERIFY(!ranks.watch.failure());
        ranks.pass(100, states.toStdString());
        QCOMPARE(ranks.failure().rank, rank);
    }

    void time_that_the_program_itself_was_stopped_is_no_hang() {
        Watched ranks;
        ranks.time += 1000;
        ranks.watch.look_for_hang();
        QVERIFY(!ranks.watch.failure());
    }

    void takes_a_dead_ranks_number_from_the_launcher_data() {
        QTest::addColumn<QString>("line");
        QTest::addColumn<int>("rank");
        QTest::newRow("signal") << "mpirun noticed that process rank 2 with PID 0 on node a exited on signal 9" << 2;
        QTest::newRow("status") << "  Process name: [[4711,1],2]" << 2;
        QTest::newRow("srun") << "srun: error: node7: task 1: Killed" << 1;
        QTest::newRow("srun, several") << "srun: error: node7: tasks 1-2: Out Of Memory" << 1;
        QTest::newRow("no number") << "the job was cancelled" << -1;
    }

    void takes_a_dead_ranks_number_from_the_launcher() {
        QFETCH(QString, line);
        QFETCH(int, rank);
        Watched ranks;
        ranks.watch.hear(line.toStdString());
        ranks.watch.hear_of_exit(137);
        QCOMPARE(ranks.failure().rank, rank);
        VERIFY_MENTIONS(ranks.failure().last_output, line.trimmed().toStdString());
    }

    void a_failure_has_the_rank_that_caused_it_and_that_ranks_output() {
        Watched ranks;
        for (int i = 0; i < 100; ++i) ranks.say(Kind::output, i % 3, fmt::format("line {}\x1b", i));
        ranks.say(Kind::failed, 0, error_text(Error(ErrorKind::damaged, "rank 2: the disk is full").at({.rank = 2})));
        QCOMPARE(ranks.failure().rank, 2);
        QCOMPARE(ranks.failure().kind, ErrorKind::damaged);
        QVERIFY(ranks.failure().last_output.ends_with("line 95\\x1b\nline 98\\x1b"));
    }

    void adds_up_the_ranks_progress() {
        Watched ranks;
        ranks.say(Kind::pulse, 1, Pulse{0, false, 5, 50, "Writing"}.text());
        ranks.say(Kind::pulse, 0, Pulse{0, false, 10, 100, "Writing"}.text());
        QCOMPARE(ranks.progress.snapshot().done, 15);
        ranks.say(Kind::pulse, 1, Pulse{0, false, 1, 7, "Verifying"}.text());
        QCOMPARE(ranks.progress.snapshot().stage, "Writing");
        QCOMPARE(ranks.progress.snapshot().done, 60);
        QCOMPARE(ranks.progress.snapshot().total, 150);
    }

    void tells_a_launcher_the_number_of_ranks_once() {
        const auto line = [](const std::string& launcher) { return launcher_command({launcher}, 6).words.at(2); };
        QCOMPARE(line("srun -N4"), R"(srun -N4 -n 6 "$@")");
        QCOMPARE(line("srun -n8"), R"(srun -n8 "$@")");
        QCOMPARE(line("srun --ntasks=8"), R"(srun --ntasks=8 "$@")");
        QCOMPARE(line("srun --ntasks-per-node=8"), R"(srun --ntasks-per-node=8 -n 6 "$@")");
        QCOMPARE(line("jsrun -p {ranks}"), R"(jsrun -p 6 "$@")");
    }

    void a_request_reaches_the_ranks_whole() {
        InputRequest request{"run/\xff\xc3\xa9",
                             {{"a*"}, {"b*"}, true},
                             {{"model"}, {"x=y"}},
                             7,
                             "hf",
                             "megatron-llama",
                             "assets",
                             32000,
                             {{"lora", 0.1, 16, true}, {"/other"}}};
        const InputRequest arrived = input_from_json(decode_message(encode_message(json_of(request))));
        for (fs::path* path : {&request.path, &request.hf_assets, &request.adapters[0].path}) {
            *path = fs::absolute(*path);
        }
        QCOMPARE(arrived.path.string(), request.path.string());
        QCOMPARE(shell_words_of(arrived), shell_words_of(request));
    }

    void a_synthetic_state_has_about_its_size_and_suits_its_layouts() {
        const std::vector<Names> pairs{{"tp=2,pp=4", "tp=4,pp=2"},
                                       {"tp=3,pp=2,vpp=3", "fsdp=7"},
                                       {"tp=2,ep=4", "ep=2,etp=1,pp=2"},
                                       {"pp=2,layers=1+3", "data=2,model=4"}};
        for (const std::int64_t size : {20'000'000L, 2'000'000'000L, 300'000'000'000L}) {
            for (const Names& pair : pairs) {
                const std::array meshes{Mesh::parse(pair[0]), Mesh::parse(pair[1])};
                const Checkpoint model = synthetic_model(size, meshes);
                std::int64_t bytes = 0;
                for (const Tensor& tensor : model.tensors) bytes += tensor.byte_count();
                QVERIFY2(std::abs(bytes - size) < size / 10, std::to_string(bytes).c_str());
                for (const Mesh& mesh : meshes) {
                    QCOMPARE(place(model, layout_for(Model::of(model), mesh)).uncovered, Names{});
                }
            }
        }
    }

    void synthetic_elements_depend_on_name_index_and_seed_alone() {
        Tensor tensor{{"w", {}}, DType::float32, {3, 5, 7}, {}, {}};
        const std::string whole = synthesized(tensor, Box::whole(tensor.shape));
        std::set<float> numbers;
        for (std::size_t at = 0; at < whole.size(); at += 4) {
            float number = 0;
            std::memcpy(&number, &whole[at], 4);
            QVERIFY(std::isnormal(number));
            numbers.insert(number);
        }
        QCOMPARE(numbers.size(), 105U);

        const Box box{{1, 2, 3}, {2, 3, 2}};
        std::string wanted;
        for (const Dims& index : indices_in(box)) {
            wanted += whole.substr(4 * (index[0] * 35 + index[1] * 7 + index[2]), 4);
        }
        QCOMPARE(synthesized(tensor, box), wanted);
        QVERIFY(synthesized(tensor, box, 2) != wanted);
        tensor.name = "v";
        QVERIFY(synthesized(tensor, box) != wanted);
    }

    void a_suite_runs_every_combination_of_its_lists() {
        Names names;
        for (const RoundTrip& trip :
             suite_of(R"({"save_as": ["tp=2", "pp=2"], "load_as": "dp=2", "async": [false, true]},
                                                 {"name": "mine", "save_as": "tp=1", "load_as": "tp=1", "to": "hdf5"})")
                 .trips) {
            names.push_back(trip.name);
        }
        QCOMPARE(names, (Names{"tp=2 to dp=2 (dcp)", "pp=2 to dp=2 (dcp)", "tp=2 to dp=2 (dcp, async)",
                               "pp=2 to dp=2 (dcp, async)", "mine"}));
    }

    void refuses_slips_in_a_suite() {
        const std::string layouts = R"({"save_as": "tp=2", "load_as": "tp=2")";
        VERIFY_REFUSED(suite_of(""), "s.json", "at least one");
        VERIFY_REFUSED(suite_of(layouts + "}, " + layouts + R"(, "asnyc": true})"), "s.json", "run 2", "'async'?");
        VERIFY_REFUSED(suite_of(layouts + R"(, "async": "no"})"), "true or false");
        VERIFY_REFUSED(suite_of(layouts + R"(, "to": []})"), "empty list");
        VERIFY_REFUSED(suite_of(layouts + R"(, "to": "nemo"})"), "nemo", "megatron-dist");
        VERIFY_REFUSED(suite_of(layouts + R"(, "stager": "cached"})"), "async");
        VERIFY_REFUSED(suite_of(layouts + "}, " + layouts + "}"), "twice");
        VERIFY_REFUSED(suite_of(R"({"save_as": 2, "load_as": "tp=2"})"), "save_as", "text");
        VERIFY_REFUSED(TripSuite::parse(R"({"version": 2, "matrix": []})", "s.json"), "version");
    }

    void refuses_a_request_before_any_rank_starts() {
        const TemporaryFolder folder;
        const auto run = [&](const fs::path& source, RoundTripRequest request) {
            Progress progress;
            request.launch.launcher = "false";
            return run_round_trips({source}, request, {}, progress, {}, {});
        };
        const RoundTrip trip{"tp=2", "tp=1"};
        VERIFY_REFUSED(run("", {.trip = {"tp=2"}, .synthetic = "1MB"}), "--load-as");
        VERIFY_REFUSED(run("", {.trip = trip}), "--synthetic");
        VERIFY_REFUSED(run("", {.trip = trip, .suite = "builtin"}), "its own layouts");
        VERIFY_REFUSED(run("", {.trip = trip, .synthetic = "1MB", .scratch = folder / "absent"}), "not a folder");
        VERIFY_REFUSED(run("", {.trip = trip, .synthetic = "1MB", .device = "tpu"}), "tpu");
        VERIFY_REFUSED(run("", {.trip = trip, .synthetic = "900TB", .scratch = folder.path()}), "free", "--scratch");
        VERIFY_REFUSED(run(tiny_llama(), {.trip = {"pp=7", "tp=1"}}), "pp=7", "layers");
        const fs::path copy = folder.copy(tiny_llama(), "copy");
        VERIFY_REFUSED(run(copy, {.trip = trip, .scratch = copy}), "--scratch", "source");
    }

    void the_control_fails_if_a_tensor_passes_for_another_seeds() {
        TripOrder order{.trip = {.save_as = "tp=1", .load_as = "tp=1", .expects_other_seed = true},
                        .synthetic_bytes = 1};
        const Checkpoint model = order.open_model();
        TripRecord record{{TripResult{}}, {TripResult{}}};
        for (const Tensor& tensor : model.tensors) record.loaded[0].differences.push_back({"", tensor.name});
        Check check;
        judge(order, model, record, check);
        QCOMPARE(check.status, CheckStatus::pass);
        record.loaded[0].differences.pop_back();
        judge(order, model, record, check);
        QCOMPARE(check.status, CheckStatus::fail);
        QCOMPARE(check.findings.at(0).tensor, model.tensors.back().name);
    }
};

SHARDWRIGHT_SUITE(RanksTest)

}  // namespace shardwright::test

#include "converters/api/options.h"

#include "ranks_test.moc"
