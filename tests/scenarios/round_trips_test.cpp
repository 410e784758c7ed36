#include <QJsonDocument>
#include <QProcess>
#include <csignal>
#include <set>

#include "app/operations/ranks/round_trip.h"
#include "core/base/text.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

using operations::RankEvent;
using operations::RoundTripReport;
using operations::RoundTripRequest;

const Names eight_ranks{"--synthetic", "4MB", "--save-as", "tp=2,pp=4", "--load-as", "tp=4,pp=2"};
const Names two_ranks{"--synthetic", "1MB", "--save-as", "tp=2", "--load-as", "pp=2"};
const Names replicas{"--synthetic", "1MB", "--save-as", "tp=2,dp=2", "--load-as", "pp=2,dp=2", "--fully-parallel"};

fs::path simulated_module() {
    return built_program("libshardwright-cuda-simulated.so");
}

Names simulated_gpus(int count) {
    return {"SHARDWRIGHT_CUDA_MODULE=" + simulated_module().string(), fmt::format("SIMULATED_GPUS={}", count)};
}

/// The processes whose command line names `path`, and `word` too.
std::vector<pid_t> processes_naming(const fs::path& path, std::string_view word = "") {
    std::vector<pid_t> found;
    for (const std::string& name : names_in("/proc")) {
        QFile file(QString::fromStdString("/proc/" + name + "/cmdline"));
        const auto number = parse_integer(name);
        if (!number || !file.open(QIODevice::ReadOnly)) continue;
        const std::string line = file.readAll().toStdString();
        if (line.find(path.string()) == std::string::npos || line.find(word) == std::string::npos) continue;
        found.push_back(static_cast<pid_t>(*number));
    }
    return found;
}

pid_t parent_of(pid_t process) {
    QFile file(QString("/proc/%1/stat").arg(process));
    return file.open(QIODevice::ReadOnly) ? file.readAll().split(')').last().split(' ').at(2).toInt() : 0;
}

/// The process that a rank's first line of output names, or 0.
pid_t process_in(const RankEvent& event) {
    if (event.kind != RankEvent::Kind::output || !event.text.starts_with("started on")) return 0;
    return std::stoi(event.text.substr(event.text.rfind(' ')));
}

std::string text_of(const QJsonValue& value) {
    return value.toString().toStdString();
}

QJsonObject last_check(const Outcome& outcome) {
    return outcome.json()["checks"].toArray().last().toObject();
}

std::set<std::string> statuses_of(const Outcome& outcome) {
    std::set<std::string> statuses;
    const QJsonArray checks = outcome.json()["checks"].toArray();
    for (const QJsonValueConstRef check : checks) {
        if (text_of(check[u"name"]).starts_with("round-trip")) statuses.insert(text_of(check[u"status"]));
    }
    return statuses;
}

/// A scratch folder, and a place for scripts beside it.
class Site {
public:
    Site() { fs::create_directory(scratch()); }

    [[nodiscard]] fs::path scratch() const { return folder_ / "scratch"; }
    [[nodiscard]] fs::path operator/(const fs::path& name) const { return folder_ / name; }
    [[nodiscard]] bool is_clean() const { return names_in(scratch()).empty() && processes_naming(scratch()).empty(); }

    [[nodiscard]] Names arguments(Names words, const Names& more = {}) const {
        words.insert(words.begin(), {"validate", "--json", "--scratch", scratch().string()});
        words.insert(words.end(), more.begin(), more.end());
        return words;
    }

    [[nodiscard]] Outcome validate(const Names& words, const Names& more = {}) const {
        return run_cli(arguments(words, more));
    }

    /// `variables` are "NAME=value".
    [[nodiscard]] Outcome validate_with(Names variables, const Names& words, const Names& more = {}) const {
        variables.push_back(built_program("shardwright").string());
        std::ranges::copy(arguments(words, more), std::back_inserter(variables));
        return run_program("env", variables);
    }

    /// Returns the command that runs `body` in a shell.
    [[nodiscard]] std::string script(const std::string& body) const {
        write_file(folder_ / "launcher.sh", fmt::format("on_ranks={}\ncd {}\n{}\n", shell_quote(ON_RANKS),
                                                        shell_quote(folder_.path().string()), body));
        return "sh " + shell_quote((folder_ / "launcher.sh").string());
    }

    [[nodiscard]] RoundTripRequest request(const std::string& size = "4MB") const {
        return {.trip = {"tp=2,pp=4", "tp=4,pp=2"}, .synthetic = size, .scratch = scratch(), .device = "cpu"};
    }

    /// Runs `request`, and holds the second launch back until `meddle` has had the saved checkpoint.
    [[nodiscard]] RoundTripReport run_with_pause(RoundTripRequest request,
                                                 const std::function<void(const fs::path&)>& meddle) const {
        request.launch.launcher = script(R"(if [ -e saved ]; then echo paused; until [ -e go ]; do sleep 0.05; done; fi
touch saved
exec "$on_ranks" "$@")") + " {ranks}";
        return run(request, [&](const RankEvent& event) {
            if (event.text != "paused") return;
            meddle(scratch() / names_in(scratch()).at(0) / "saved-0");
            write_file(folder_ / "go", "");
        });
    }

    static RoundTripReport run(const RoundTripRequest& request, const operations::RankListener& on_event) {
        Progress progress;
        return operations::run_round_trips({}, request, {}, progress, {}, on_event);
    }

    /// Calls `strike` with the process of `rank`, as that begins its work in the first launch.
    static RoundTripReport run_striking(const RoundTripRequest& request, int rank,
                                        const std::function<void(pid_t)>& strike) {
        pid_t process = 0;
        bool has_struck = false;
        return run(request, [&](const RankEvent& event) {
            if (event.rank != rank || has_struck) return;
            if (process == 0) process = process_in(event);
            has_struck = event.kind == RankEvent::Kind::phase_began && process > 0;
            if (has_struck) strike(process);
        });
    }

private:
    TemporaryFolder folder_;
};

constexpr std::string_view victim = "decoder.layers.1.self_attention.linear_proj.weight";

/// The shard of `victim` that does not hold its first column.
Shard second_shard(const Checkpoint& saved) {
    const auto shards = saved.find_tensor(victim)->source->shards();
    return shards[0].box.origin[1] > 0 ? shards[0] : shards[1];
}

}  // namespace

class RoundTripsTest : public QObject {
    Q_OBJECT

private slots:
    void a_state_survives_a_change_of_layout_on_eight_ranks() {
        const Site site;
        const Outcome outcome = site.validate(eight_ranks, {"--device", "cpu"});
        VERIFY_STATUS(outcome, 0);
        const QJsonObject report = outcome.json();
        QCOMPARE(report["ranks"].toInt(), 8);
        QCOMPARE(report["device"], "cpu");
        QCOMPARE(report["transport"], "mpi");
        QCOMPARE(last_check(outcome)["status"], "pass");
        VERIFY_MENTIONS(text_of(last_check(outcome)["message"]), "bit for bit", "4 values", "loaded by 8 ranks");
        QVERIFY(site.is_clean());
    }

    void every_rank_streams_its_phases_in_order() {
        const Site site;
        RoundTripRequest request = site.request("1MB");
        request.trip = {"tp=2", "pp=3", "", true};
        std::size_t ended = 0;
        const RoundTripReport report =
            Site::run(request, [&](const RankEvent& event) { ended += event.kind == RankEvent::Kind::phase_ended; });
        QCOMPARE(report.checks.at(0).status, CheckStatus::pass);
        QCOMPARE(report.ranks, 3);
        QCOMPARE(ended, report.phases.size());
        std::vector<Names> phases(3);
        std::vector<double> clocks(3);
        for (const auto& [rank, name, began, end] : report.phases) {
            QVERIFY(clocks.at(rank) <= began && began <= end);
            clocks[rank] = end;
            if (name != "wait" && (phases[rank].empty() || phases[rank].back() != name)) phases[rank].push_back(name);
        }
        QCOMPARE(phases[1], (Names{"prepare", "stage", "write", "prepare", "read", "compare"}));
        QCOMPARE(phases[2], (Names{"prepare", "read", "compare"}));
    }

    void the_saved_files_have_the_layout_and_format_that_were_asked_for() {
        for (const bool is_fully_parallel : {false, true}) {
            const Site site;
            RoundTripRequest request = site.request("1MB");
            request.trip = {"tp=2,dp=2", "tp=1", "megatron-dist", false, is_fully_parallel};
            Checkpoint saved;
            const auto report =
                site.run_with_pause(request, [&](const fs::path& path) { saved = open_checkpoint(path); });
            QCOMPARE(report.checks.at(0).status, CheckStatus::pass);
            QCOMPARE(saved.format, "megatron-dist");
            QCOMPARE(saved.find_tensor(victim)->source->shards().size(), 2U);
            QCOMPARE(totals_of(saved).ranks, is_fully_parallel ? 4 : 2);
        }
    }

    void a_real_checkpoint_goes_through_each_format_and_mode() {
        const Site site;
        write_file(site / "suite.json", R"({"version": 1, "runs": [
            {"save_as": "fsdp=2,tp=2", "load_as": "fsdp=3",
             "to": ["dcp", "megatron-dist", "orbax", "tunix", "hdf5", "safetensors", "torch"]},
            {"save_as": "dp=2,tp=2", "load_as": "dp=2", "to": ["dcp", "orbax"], "async": true, "fully_parallel": true}]})");
        const Outcome outcome = site.validate({tiny_llama().string(), "--suite", (site / "suite.json").string()});
        VERIFY_STATUS(outcome, 0);
        QCOMPARE(statuses_of(outcome), std::set<std::string>{"pass"});
        VERIFY_MENTIONS(outcome.out, "fsdp=2,tp=2 to fsdp=3 (tunix)", "(orbax, async, fully parallel)");
        QVERIFY(site.is_clean());
    }

    void the_built_in_suite_passes() {
        const Site site;
        Progress progress;
        const RoundTripRequest request{.suite = "builtin", .synthetic = "1MB", .scratch = site.scratch()};
        const RoundTripReport report = operations::run_round_trips({}, request, {}, progress, {}, {});
        QCOMPARE(report.checks.size(), 19U);
        for (const Check& check : report.checks) QVERIFY2(check.status == CheckStatus::pass, check.message.c_str());
        QVERIFY(site.is_clean());
    }

    void a_state_that_does_not_fit_goes_through_in_groups() {
        const Site site;
        const Names words{"--synthetic", "2MB", "--save-as", "tp=2,pp=2", "--load-as", "tp=1", "--rank-memory"};
        const Outcome outcome = site.validate(words, {"200kB"});
        VERIFY_STATUS(outcome, 0);
        VERIFY_MENTIONS(text_of(last_check(outcome)["message"]), "bit for bit", " groups");

        const Outcome refused = site.validate(words, {"1kB"});
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, "its part of '", "room for 1.0", "--rank-memory");
        QVERIFY(site.is_clean());
    }

    void a_bit_flipped_between_save_and_load_is_traced() {
        // The second has no checksums, so only the comparison can find it.
        for (const std::string format : {"dcp", "hdf5"}) {
            const Site site;
            RoundTripRequest request = site.request();
            request.trip.format = format;
            Shard shard;
            const RoundTripReport report = site.run_with_pause(request, [&](const fs::path& path) {
                const Checkpoint saved = open_checkpoint(path);
                shard = second_shard(saved);
                const std::string bytes = bytes_of(*saved.find_tensor(victim));
                flip_bit_within(path / shard.file->name(), bytes.substr(2 * shard.box.origin[1], 8));
            });
            const Check& check = report.checks.at(0);
            QCOMPARE(check.status, CheckStatus::fail);
            for (const Finding& finding : check.findings) {
                QCOMPARE(finding.tensor, victim);
                QCOMPARE(finding.file, shard.file->name());
            }
            // Layer 1 is on the first of the two stages, and the second half of its columns begins on tp rank 2.
            QCOMPARE(check.findings.back().rank, 2);
            QCOMPARE(check.findings.back().index, (Dims{0, shard.box.origin[1] + 2}));
            VERIFY_MENTIONS(check.findings.back().message, "1 element ");
            QVERIFY(site.is_clean());
        }
    }

    void a_file_cut_short_between_save_and_load_is_named() {
        const Site site;
        std::string file;
        const RoundTripReport report = site.run_with_pause(site.request(), [&](const fs::path& path) {
            file = second_shard(open_checkpoint(path)).file->name();
            fs::resize_file(path / file, 10);
        });
        const Check& check = report.checks.at(0);
        QCOMPARE(check.status, CheckStatus::fail);
        const auto finding = std::ranges::find(check.findings, victim, &Finding::tensor);
        QVERIFY(finding != check.findings.end());
        QCOMPARE(finding->file, file);
        QCOMPARE(finding->rank, 3);
        QVERIFY(site.is_clean());
    }

    void a_damaged_source_is_traced_too() {
        const Site site;
        fs::copy(tiny_llama(), site / "source", fs::copy_options::recursive);
        const Checkpoint source = open_checkpoint(site / "source");
        const Tensor& tensor = *std::ranges::max_element(source.tensors, {}, &Tensor::byte_count);
        const Shard shard =
            *std::ranges::find(tensor.source->shards(), Dims{0, 0}, [](const Shard& one) { return one.box.origin; });
        flip_bit_within(site / "source" / shard.file->name(), bytes_of(tensor).substr(0, 16));
        const Outcome outcome =
            site.validate({(site / "source").string(), "--quick", "--save-as", "tp=1", "--load-as", "tp=1"});
        VERIFY_STATUS(outcome, 1);
        const QJsonValue finding = last_check(outcome)["findings"].toArray().at(0);
        QCOMPARE(text_of(finding["tensor"]), tensor.name);
        QCOMPARE(text_of(finding["file"]), shard.file->name());
    }

    void state_that_is_bound_to_its_layout_does_not_survive_another() {
        const Site site;
        const Names words{(corpus_folder() / "megatron-optim-dp-reshardable/ckpt").string(), "--quick", "--save-as",
                          "tp=2", "--load-as"};
        VERIFY_STATUS(site.validate(words, {"tp=2,dp=2"}), 0);
        const Outcome outcome = site.validate(words, {"pp=2"});
        VERIFY_STATUS(outcome, 1);
        VERIFY_MENTIONS(text_of(last_check(outcome)["message"]), "--weights-only");
        VERIFY_STATUS(site.validate(words, {"pp=2", "--weights-only"}), 0);
    }

    void a_suite_in_which_nothing_runs_does_not_pass() {
        const Site site;
        write_file(site / "suite.json", R"({"runs": [{"save_as": "tp=1", "load_as": "tp=1", "other_seed": true}]})");
        const Outcome outcome = site.validate({tiny_llama().string(), "--suite", (site / "suite.json").string()});
        VERIFY_STATUS(outcome, 2);
        VERIFY_MENTIONS(outcome.err, "no round trip", "synthetic");
    }

    void a_killed_rank_ends_the_run_with_its_number_and_last_output() {
        const Site site;
        const auto report = Site::run_striking(site.request("200MB"), 5, [](pid_t rank) { kill(rank, SIGKILL); });
        QCOMPARE(report.checks.at(0).status, CheckStatus::fail);
        const Finding& finding = report.checks.at(0).findings.at(0);
        QCOMPARE(finding.rank, 5);
        VERIFY_MENTIONS(finding.message, "rank 5", "signal 9", "Last output:\nstarted on");
        QVERIFY(site.is_clean());
    }

    void the_launcher_names_a_rank_that_could_say_nothing() {
        const Site site;
        const auto report = Site::run_striking(site.request("200MB"), 6, [](pid_t rank) {
            if (const pid_t watcher = parent_of(rank); watcher > 1) kill(watcher, SIGKILL);
        });
        QCOMPARE(report.checks.at(0).findings.at(0).rank, 6);
        QVERIFY(site.is_clean());
    }

    void a_hung_rank_is_told_from_those_that_wait_for_it() {
        const Site site;
        RoundTripRequest request = site.request("100MB");
        request.trip = {"tp=2,pp=2", "tp=1"};
        request.launch.timeout_seconds = 5;
        const auto report = Site::run_striking(request, 2, [](pid_t rank) { kill(rank, SIGSTOP); });
        const Finding& finding = report.checks.at(0).findings.at(0);
        QCOMPARE(finding.rank, 2);
        VERIFY_MENTIONS(finding.message, "rank 2", "hangs", "--timeout", "started on");
        QVERIFY(site.is_clean());
    }

    void nothing_is_left_when_the_program_is_interrupted_or_killed() {
        for (const int number : {SIGINT, SIGKILL}) {
            const Site site;
            QStringList words;
            for (const std::string& word :
                 site.arguments({"--synthetic", "200MB", "--save-as", "tp=2", "--load-as", "tp=2"})) {
                words << QString::fromStdString(word);
            }
            QProcess program;
            program.start(QString::fromStdString(built_program("shardwright").string()), words);
            // The keeper, mpirun, and for each rank a watcher and its child, which cannot end once it is stopped.
            std::vector<pid_t> processes;
            const auto have_all_started = [&] {
                processes = processes_naming(site.scratch(), "--job");
                return processes.size() == 6;
            };
            QVERIFY(QTest::qWaitFor(have_all_started, 60'000));
            for (const pid_t process : processes) {
                if (parent_of(parent_of(parent_of(parent_of(process)))) == program.processId()) kill(process, SIGSTOP);
            }
            kill(static_cast<pid_t>(program.processId()), number);
            QVERIFY(program.waitForFinished(60'000));
            if (number == SIGKILL) QTRY_VERIFY_WITH_TIMEOUT(site.is_clean(), 60'000);
            QVERIFY(site.is_clean());
        }
    }

    void a_launcher_gets_the_number_of_ranks_and_may_start_more() {
        const Site site;
        const std::string srun = site.script(R"(echo "$1 $2 $3" >>calls; shift 3; exec "$on_ranks" 4 "$@")") + " -N4";
        VERIFY_STATUS(
            site.validate({"--synthetic", "1MB", "--save-as", "tp=2", "--load-as", "pp=3", "--launcher", srun}), 0);
        QCOMPARE(read_file(site / "calls"), "-N4 -n 2\n-N4 -n 3\n");

        const Outcome too_few = site.validate(eight_ranks, {"--launcher", srun});
        VERIFY_STATUS(too_few, 2);
        VERIFY_MENTIONS(too_few.err, "8 ranks are needed", "has 4");
        QVERIFY(site.is_clean());
    }

    void a_launcher_that_starts_nothing_is_an_error_and_leaves_no_process() {
        const Site site;
        const Outcome missing = site.validate(two_ranks, {"--launcher", (site / "no-launcher").string()});
        VERIFY_STATUS(missing, 2);
        VERIFY_MENTIONS(missing.err, "no rank could be started", "no-launcher", "not found");

        const std::string stubborn = site.script("trap '' TERM; echo waiting in the queue; while :; do sleep 1; done");
        const Outcome queued = site.validate(two_ranks, {"--launcher", stubborn, "--timeout", "2"});
        VERIFY_STATUS(queued, 2);
        VERIFY_MENTIONS(queued.err, "no rank could be started", "--timeout", "waiting in the queue");
        QVERIFY(site.is_clean());
    }

    void a_host_file_goes_to_mpirun() {
        const Site site;
        const auto run = [&](const std::string& hosts) {
            write_file(site / "host file", hosts);
            return site.validate_with({"OMPI_MCA_plm=isolated", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader",
                                       "OMPI_MCA_oob_tcp_if_include=lo"},
                                      two_ranks, {"--hostfile", (site / "host file").string()});
        };
        VERIFY_STATUS(run("localhost slots=2\n"), 0);
        const Outcome crowded = run("localhost slots=1\n");
        VERIFY_STATUS(crowded, 2);
        VERIFY_MENTIONS(crowded.err, "no rank could be started", "slots");
    }

    void a_worker_joins_the_job_that_it_is_started_in() {
        const Site site;
        const auto on_four_ranks = [&](const char* program, const Names& more) {
            Names words{"4", built_program(program).string()};
            std::ranges::copy(site.arguments(more), std::back_inserter(words));
            return run_program(ON_RANKS, words);
        };
        const Outcome joined =
            on_four_ranks("shardwright-worker", {"--synthetic", "1MB", "--save-as", "tp=4", "--load-as", "pp=3"});
        VERIFY_STATUS(joined, 0);
        VERIFY_MENTIONS(text_of(last_check(joined)["message"]), "saved by 4 ranks", "loaded by 3 ranks");

        const Outcome too_few = on_four_ranks("shardwright-worker", eight_ranks);
        VERIFY_STATUS(too_few, 2);
        VERIFY_MENTIONS(too_few.err, "8 ranks are needed");
        QVERIFY(site.is_clean());

        const Outcome nested = on_four_ranks("shardwright", two_ranks);
        VERIFY_STATUS(nested, 2);
        VERIFY_MENTIONS(nested.err, "shardwright-worker in its place");
    }

    void without_a_worker_the_program_says_so() {
        const Site site;
        fs::copy_file(built_program("shardwright"), site / "shardwright");
        const Outcome outcome = run_program((site / "shardwright").string(), site.arguments(two_ranks));
        VERIFY_STATUS(outcome, 2);
        VERIFY_MENTIONS(outcome.err, "shardwright-worker", "MPI");
        QVERIFY(site.is_clean());
    }

    void only_auto_falls_back_from_the_gpu() {
        const Site site;
        const Names no_module{"SHARDWRIGHT_CUDA_MODULE=" + (site / "no-module.so").string()};
        const Outcome fallen = site.validate_with(no_module, two_ranks);
        VERIFY_STATUS(fallen, 0);
        VERIFY_MENTIONS(text_of(last_check(fallen)["message"]), "host memory and MPI (", "module");
        const Outcome refused = site.validate_with(no_module, two_ranks, {"--device", "cuda"});
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, "--device cuda", "module");
    }

    void each_rank_takes_a_simulated_gpu_if_all_can_have_one() {
        if (!fs::exists(simulated_module())) QSKIP("This build has no CUDA module.");
        const Site site;
        const Outcome enough = site.validate_with(simulated_gpus(4), replicas, {"--async"});
        VERIFY_STATUS(enough, 0);
        QCOMPARE(enough.json()["device"], "cuda");
        QCOMPARE(enough.json()["transport"], "nccl");

        const Outcome too_few = site.validate_with(simulated_gpus(3), replicas);
        VERIFY_STATUS(too_few, 0);
        QCOMPARE(too_few.json()["device"], "cpu");
        VERIFY_MENTIONS(text_of(last_check(too_few)["message"]), "4 ranks have 3 GPUs");
        const Outcome refused = site.validate_with(simulated_gpus(3), replicas, {"--device", "cuda"});
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, "--device cuda", "4 ranks have 3 GPUs");
    }

    void a_fault_of_simulated_nccl_fails_the_check_and_does_not_fall_back() {
        if (!fs::exists(simulated_module())) QSKIP("This build has no CUDA module.");
        // The second arises only once parts are on their way, which shows that they do go by NCCL.
        for (const std::string fault : {"absent:1", "async:1"}) {
            const Site site;
            Names variables = simulated_gpus(4);
            variables.push_back("SIMULATED_NCCL_FAULT=" + fault);
            const Outcome outcome = site.validate_with(variables, replicas, {"--timeout", "8"});
            VERIFY_STATUS(outcome, 1);
            VERIFY_MENTIONS(text_of(last_check(outcome)["message"]),
                            fault == "absent:1" ? "NCCL was still connecting" : "rank 1: a group of ncclSend");
            QCOMPARE(outcome.json()["transport"], "nccl");
            QVERIFY(site.is_clean());
        }
    }
};

SHARDWRIGHT_SUITE(RoundTripsTest)

}  // namespace shardwright::test

#include "round_trips_test.moc"
