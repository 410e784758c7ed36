#include "tests/faults/writers.h"

#include <cstring>

#include "converters/shardwright.h"
#include "tests/faults/scene.h"
#include "tests/faults/sweep.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// A writer's three rows together have more than 200.
constexpr int kills_in_a_row = 70;
/// Starting ranks takes a hundred times as long as a run without.
constexpr std::size_t trials_on_ranks = 10;

struct Situation {
    const char* name;
    bool has_old_target;
    const char* quirks;
};

constexpr Situation fresh{"fresh", false, ""};
constexpr Situation forced{"force", true, ""};
constexpr Situation forced_on_nfs{"force-nfs", true, "rename-flags descriptors"};

/// Each call in turn, but for those that the situation cannot affect and another row has.
std::vector<Fault> failures_of(const Scene& scene) {
    const Ending& clean = scene.clean_run();
    std::vector<Fault> faults;
    const auto each = [&](const char* call, const char* effect, int code) {
        for (std::int64_t number = 1; number <= clean.count(call); ++number) {
            faults.push_back({call, number, effect, code});
        }
    };
    const auto fail_each = [&](std::initializer_list<const char*> calls) {
        for (const char* call : calls) {
            each(call, "fail", EIO);
            each(call, "fail-from", ENOSPC);  // A full disk stays full.
        }
    };
    fail_each({"fsync", "rename", "create", "mkdir"});
    each("remove", "fail", EIO);
    if (scene.quirks().empty()) {
        fail_each({"write"});
        each("write", "short", 0);
    } else {
        each("close", "fail", EIO);
    }
    if (!scene.has_old_target()) {
        fail_each({"resize", "reserve"});
        for (const char* call : {"open", "read", "stat"}) each(call, "fail", EIO);
        each("read", "short", 0);
    }
    return faults;
}

/// Just before each call that changes a name or makes one last.
std::vector<Fault> kills_around_the_commit(const Ending& clean) {
    std::vector<Fault> faults;
    for (const char* call : {"rename", "fsync", "remove", "mkdir"}) {
        for (std::int64_t number = 1; number <= clean.count(call); ++number) faults.push_back({call, number, "kill"});
    }
    return faults;
}

void try_each(Scene& scene, const std::vector<Fault>& faults) {
    for (const Fault& fault : faults) {
        attempt(fault.text(), [&] {
            if (!scene.try_fault(fault)) return tally("trials in which the fault's turn never came");
            const std::string what = fault.value != 0 ? std::strerror(static_cast<int>(fault.value)) : fault.effect;
            tally(fault.call + ": " + what);
            tally(fault.effect == "kill" ? "kills in all" : "faults in all");
        });
    }
}

void kill_at_seeded_moments(Scene& scene, int wanted) {
    Dice dice = dice_of_this_row();
    int kills = 0;
    for (int trials = 0; kills < wanted && trials < 20 * wanted; ++trials) {
        const Fault fault{"any", dice.between(1, scene.clean_run().count("any")), "kill", dice.between(0, 200)};
        attempt(fault.text(), [&] {
            if (!scene.try_fault(fault)) return;
            ++kills;
            tally("seeded moment: kill");
            tally("kills in all");
        });
    }
    QCOMPARE(kills, wanted);
}

void add_rows(const std::vector<std::string>& writers, const std::vector<Situation>& situations) {
    QTest::addColumn<QString>("writer");
    QTest::addColumn<bool>("has_old_target");
    QTest::addColumn<QString>("quirks");
    for (const std::string& writer : writers) {
        for (const auto& [name, has_old_target, quirks] : situations) {
            QTest::addRow("%s/%s", writer.c_str(), name) << writer.c_str() << has_old_target << quirks;
        }
    }
}

Names writers_on_ranks(bool is_on_ranks) {
    Names names;
    for (const WriterCase& writer : all_writers()) {
        if (writer.is_on_ranks() == is_on_ranks) names.push_back(writer.name);
    }
    return names;
}

void in_the_scene_of_this_row(const std::function<void(Scene&)>& work) {
    QFETCH(QString, writer);
    QFETCH(bool, has_old_target);
    QFETCH(QString, quirks);
    attempt("the scene", [&] {
        Scene scene(writer_called(writer.toStdString()), has_old_target, quirks.toStdString());
        work(scene);
    });
}

}  // namespace

class WritersTest : public QObject {
    Q_OBJECT

private slots:
    void cleanupTestCase() { print_tallies(); }

    void every_format_that_can_be_written_is_swept() {
        for (const Format& format : formats()) {
            const std::string name(format.name);
            if (format.make_writer == nullptr) continue;
            QVERIFY2(std::ranges::count(writers_on_ranks(false), name), name.c_str());
        }
    }

    void the_target_is_whole_or_as_it_was_data() { add_rows(writers_on_ranks(false), {fresh, forced, forced_on_nfs}); }
    void the_target_is_whole_or_as_it_was() {
        in_the_scene_of_this_row([](Scene& scene) {
            attempt("a power cut", [&] { judge_order_of_syncs(scene.clean_run().calls); });
            try_each(scene, sample(failures_of(scene), 3));
            try_each(scene, sample(kills_around_the_commit(scene.clean_run()), 0));
            if (is_full_sweep() || dice_of_this_row().one_in(3)) {
                kill_at_seeded_moments(scene, is_full_sweep() ? kills_in_a_row : 1);
            }
        });
    }

    /// The commit is the same code for all writers, so the sample has all of it for a folder and for a manager.
    void no_step_of_a_commit_loses_anything_data() { add_rows({"save-dcp", "manager-keep-1"}, {forced_on_nfs}); }
    void no_step_of_a_commit_loses_anything() {
        in_the_scene_of_this_row([](Scene& scene) {
            std::vector<Fault> faults = failures_of(scene);
            std::erase_if(faults, [](const Fault& fault) { return fault.call != "rename" && fault.call != "fsync"; });
            try_each(scene, faults);
            try_each(scene, kills_around_the_commit(scene.clean_run()));
        });
    }

    void a_write_that_fails_only_at_an_early_close_is_not_lost_data() { add_rows({"safetensors"}, {forced_on_nfs}); }
    void a_write_that_fails_only_at_an_early_close_is_not_lost() {
        in_the_scene_of_this_row([](Scene& scene) {
            std::vector<Fault> faults;
            std::set<std::string> written;
            std::int64_t closes = 0;
            for (const Call& call : scene.clean_run().calls) {
                if (call.name == "write") written.insert(call.path);
                if (call.name == "close") ++closes;
                const bool is_unsaved = (call.name == "close" || call.name == "fsync") && written.erase(call.path) > 0;
                if (is_unsaved && call.name == "close") faults.push_back({"close", closes, "fail", EDQUOT});
            }
            QVERIFY(!faults.empty());
            try_each(scene, faults);
        });
    }

    void ranks_leave_the_target_whole_or_as_it_was_data() {
        if (writers_on_ranks(true).empty()) QSKIP("This build has no MPI.");
        add_rows(writers_on_ranks(true), is_full_sweep() ? std::vector{fresh, forced_on_nfs} : std::vector{fresh});
    }
    void ranks_leave_the_target_whole_or_as_it_was() {
        in_the_scene_of_this_row([](Scene& scene) {
            std::vector<Fault> faults = failures_of(scene);
            std::erase_if(faults, [&](const Fault& fault) {
                // The calls of two workers are logged together, and counted by each.
                return (fault.call != "write" && fault.call != "fsync") ||
                       3 * fault.number > scene.clean_run().count(fault.call);
            });
            try_each(scene, sample(faults, 1, trials_on_ranks));
            if (is_full_sweep()) kill_at_seeded_moments(scene, trials_on_ranks);
        });
    }

    void two_runs_at_one_target_do_not_mix_data() {
        add_rows({"safetensors", "torch", "save-dcp"},
                 {fresh,
                  forced,
                  {"force-no-locks", true, "locks"},
                  {"force-nfs-no-locks", true, "locks rename-flags descriptors"}});
    }
    void two_runs_at_one_target_do_not_mix() {
        in_the_scene_of_this_row([](Scene& scene) {
            Dice dice = dice_of_this_row();
            const std::int64_t calls = scene.clean_run().count("any");
            for (int trial = 0; trial < (is_full_sweep() ? 100 : 3); ++trial) {
                // The second gets this far while the first stands still, and either may then end before the other.
                const Fault first_pause{"any", dice.between(1, calls), "pause"};
                const Fault second_pause{"any", dice.between(1, calls + calls / 4), "pause"};
                const bool second_ends_first = dice.one_in(2);
                attempt(first_pause.text() + ", " + second_pause.text(), [&] {
                    scene.reset();
                    FaultyRun first = scene.start(2, first_pause);
                    first.await_pause();
                    FaultyRun second = scene.start(3, second_pause);
                    second.await_pause();
                    if (second_ends_first) second.finish();
                    const Ending of_first = first.finish();
                    scene.judge_race(of_first, second.finish());
                    tally("pairs of runs at one target");
                });
            }
        });
    }
};

SHARDWRIGHT_SUITE(WritersTest)

}  // namespace shardwright::test

#include "writers_test.moc"
