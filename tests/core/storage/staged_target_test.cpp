#include "core/storage/staged_target.h"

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
