#include "core/storage/local/staged_target.h"

#include <fcntl.h>
#include <unistd.h>

#include "core/storage/store.h"
#include "tests/support/files.h"
#include "tests/support/suite.h"

namespace shardwright::test {

class StagedTargetTest : public QObject {
    Q_OBJECT

private slots:
    void the_target_appears_only_on_commit() {
        const TemporaryFolder folder;
        {
            StagedTarget staged(folder / "runs/out", false);
            write_file(staged.path() / "data", "new");
            QVERIFY(!fs::exists(folder / "runs/out"));
            staged.commit();
        }
        QCOMPARE(read_file(folder / "runs/out/data"), "new");
        QCOMPARE(names_in(folder / "runs"), Names{"out"});
    }

    void without_a_commit_the_old_target_stays_and_nothing_else() {
        const TemporaryFolder folder;
        write_file(folder / "out/data", "old");
        write_file(StagedTarget(folder / "out", true).path() / "data", "new");
        QCOMPARE(read_file(folder / "out/data"), "old");
        QCOMPARE(names_in(folder.path()), Names{"out"});
    }

    void a_replacement_keeps_nothing_of_the_old_target() {
        const TemporaryFolder folder;
        write_file(folder / "out/stale", "old");
        {
            StagedTarget staged(folder / "out", true);
            write_file(staged.path() / "data", "new");
            staged.commit();
        }
        QCOMPARE(names_in(folder / "out"), Names{"data"});
        QCOMPARE(names_in(folder.path()), Names{"out"});
    }

    void replacing_a_link_leaves_what_it_points_to() {
        const TemporaryFolder folder;
        write_file(folder / "step-100/data", "old");
        fs::create_directory_symlink("step-100", folder / "latest");
        {
            StagedTarget staged(folder / "latest", true);
            write_file(staged.path() / "data", "new");
            staged.commit();
        }
        QCOMPARE(read_file(folder / "latest/data"), "new");
        QCOMPARE(read_file(folder / "step-100/data"), "old");
    }

    void a_target_that_turns_up_meanwhile_is_not_replaced() {
        const TemporaryFolder folder;
        StagedTarget staged(folder / "out", false);
        write_file(staged.path(), "ours");
        write_file(folder / "out", "theirs");
        VERIFY_REFUSED(staged.commit(), "out", "already exists");
        QCOMPARE(read_file(folder / "out"), "theirs");
    }

    void a_second_writer_is_turned_away() {
        const TemporaryFolder folder;
        StagedTarget first(folder / "out", false);
        write_file(first.path(), "first");
        VERIFY_REFUSED(StagedTarget(folder / "out", true), "another process");
        first.commit();
        QCOMPARE(read_file(folder / "out"), "first");
    }

    void what_a_killed_run_left_is_cleared() {
        const TemporaryFolder folder;
        const fs::path workspace = StagedTarget(folder / "out", false).path();
        write_file(workspace / "left over", "");
        QVERIFY(!fs::exists(StagedTarget(folder / "out", false).path()));
        QCOMPARE(names_in(folder.path()), Names{});
    }

    void the_job_folder_of_killed_ranks_is_cleared_too() {
        const TemporaryFolder folder;
        write_file(StagedTarget(folder / "out", false).path().parent_path() / ".shardwright-ranks-1/job", "");
        std::ignore = StagedTarget(folder / "out", false);
        QCOMPARE(names_in(folder.path()), Names{});
    }

    void a_run_that_has_lost_its_lock_cannot_commit_the_next_ones_files() {
        const TemporaryFolder folder;
        StagedTarget first(folder / "out", false);
        write_file(first.path() / "data", "first");
        fs::remove(folder / ".out.shardwright-partial/lock");
        StagedTarget second(folder / "out", false);
        write_file(second.path() / "data", "sec");
        VERIFY_REFUSED(first.commit(), "another process", "out");
        QVERIFY(!fs::exists(folder / "out"));
    }

    void an_old_target_that_was_set_aside_is_put_back() {
        const TemporaryFolder folder;
        write_file(folder / ".out.shardwright-replaced/data", "old");
        QCOMPARE(folder_store(folder.path())->list().folders, Names{});
        VERIFY_REFUSED(StagedTarget(folder / "out", false), "out already exists");
        QCOMPARE(read_file(folder / "out/data"), "old");
        QCOMPARE(names_in(folder.path()), Names{"out"});
    }

    void an_old_target_is_kept_if_something_else_has_taken_its_name() {
        const TemporaryFolder folder;
        write_file(folder / ".out.shardwright-replaced/data", "old");
        write_file(folder / ".out.shardwright-partial/1/new/data", "never committed");
        write_file(folder / "out/data", "a trainer's");
        for (int run = 0; run < 2; ++run) {
            VERIFY_REFUSED(StagedTarget(folder / "out", true), ".out.shardwright-replaced", "Rename or remove");
        }
        QCOMPARE(read_file(folder / ".out.shardwright-replaced/data"), "old");
    }

    void a_whole_file_is_written_through_a_link_or_to_a_device_and_never_over_a_folder() {
        const TemporaryFolder folder;
        write_file(folder / "reports/1.xml", "an older and longer one");
        fs::create_symlink("reports/1.xml", folder / "latest.xml");
        write_whole_file(folder / "latest.xml", "new");
        QCOMPARE(read_file(folder / "reports/1.xml"), "new");
        VERIFY_REFUSED(write_whole_file(folder / "reports", "new"), "reports", "directory");
        QCOMPARE(names_in(folder / "reports"), Names{"1.xml"});

        QCOMPARE(::mkfifo((folder / "pipe").c_str(), 0600), 0);
        const Descriptor pipe(folder / "pipe", O_RDONLY | O_NONBLOCK);
        write_whole_file(folder / "pipe", "new");
        std::string heard(3, ' ');
        QCOMPARE(::read(pipe.get(), heard.data(), heard.size()), 3);
        QCOMPARE(heard, "new");
    }

    void overlap_is_seen_through_links_and_dots_data() {
        QTest::addColumn<QString>("target");
        QTest::addColumn<bool>("is_overlap");
        QTest::newRow("the source") << "run/ckpt" << true;
        QTest::newRow("with a slash") << "run/ckpt/" << true;
        QTest::newRow("inside") << "run/ckpt/new/out" << true;
        QTest::newRow("around") << "run" << true;
        QTest::newRow("by way of dots") << "run/ckpt/../ckpt" << true;
        QTest::newRow("inside, by a link") << "link/out" << true;
        QTest::newRow("a longer name") << "run/ckpt-tp2" << false;
    }
    void overlap_is_seen_through_links_and_dots() {
        QFETCH(QString, target);
        const TemporaryFolder folder;
        write_file(folder / "run/ckpt/data", "");
        fs::create_directory_symlink("run/ckpt", folder / "link");
        QTEST(overlaps(folder / target.toStdString(), folder / "run/ckpt"), "is_overlap");
    }
};

SHARDWRIGHT_SUITE(StagedTargetTest)

}  // namespace shardwright::test

#include "staged_target_test.moc"
