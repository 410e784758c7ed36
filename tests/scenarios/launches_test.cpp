#include <QFile>
#include <QProcess>
#include <csignal>

#include "tests/scenarios/site.h"
#include "tests/support/checkpoints.h"
#include "tests/support/places.h"

namespace shardwright::test {
namespace {

using api::RankEvent;
using api::RoundTripReport;
using api::RoundTripRequest;

pid_t parent_of(pid_t process) {
    QFile file(QString("/proc/%1/stat").arg(process));
    return file.open(QIODevice::ReadOnly) ? file.readAll().split(')').last().split(' ').at(2).toInt() : 0;
}

/// The process that a rank's first line of output names, or 0.
pid_t process_in(const RankEvent& event) {
    if (event.kind != RankEvent::Kind::output || !event.text.starts_with("started on")) return 0;
    return std::stoi(event.text.substr(event.text.rfind(' ')));
}

/// Calls `strike` with the process of `rank`, as that begins its work in the first launch.
RoundTripReport run_striking(const RoundTripRequest& request, int rank, const std::function<void(pid_t)>& strike) {
    pid_t process = 0;
    bool has_struck = false;
    return Site::run(request, [&](const RankEvent& event) {
        if (event.rank != rank || has_struck) return;
        if (process == 0) process = process_in(event);
        has_struck = event.kind == RankEvent::Kind::phase_began && process > 0;
        if (has_struck) strike(process);
    });
}

}  // namespace

class LaunchesTest : public QObject {
    Q_OBJECT

private slots:
    void a_killed_rank_ends_the_run_with_its_number_and_last_output() {
        const Site site;
        const auto report = run_striking(site.request("200MB"), 5, [](pid_t rank) { kill(rank, SIGKILL); });
        QCOMPARE(report.checks.at(0).status, CheckStatus::fail);
        const Finding& finding = report.checks.at(0).findings.at(0);
        QCOMPARE(finding.rank, 5);
        VERIFY_MENTIONS(finding.message, "rank 5", "signal 9", "Last output:\nstarted on");
        QVERIFY(site.is_clean());
    }

    void the_launcher_names_a_rank_that_could_say_nothing() {
        const Site site;
        const auto report = run_striking(site.request("200MB"), 6, [](pid_t rank) {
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
        const auto report = run_striking(request, 2, [](pid_t rank) { kill(rank, SIGSTOP); });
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

    void a_source_that_is_saved_again_while_the_ranks_queue_is_refused() {
        for (const std::string format : {"dcp", "torch", "orbax", "hdf5", "safetensors"}) {
            const Site site;
            for (const char* name : {"source", "next"}) {
                write(checkpoint_with({"a", "b"}, {4, 4}), format, site / name);
            }
            const std::string launcher = site.script(R"(mv source old && mv next source && exec "$on_ranks" "$@")");
            const Outcome outcome = run_cli({"convert", site / "source", site / "out", "--to", "dcp", "--ranks", "2",
                                             "--launcher", launcher + " {ranks}"});
            VERIFY_STATUS(outcome, 2);
            VERIFY_MENTIONS(outcome.err, "/source", "has changed");
            QVERIFY(!fs::exists(site / "out"));
        }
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
};

SHARDWRIGHT_SUITE(LaunchesTest)

}  // namespace shardwright::test

#include "launches_test.moc"
