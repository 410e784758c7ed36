#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <QScopeGuard>
#include <future>

#include "converters/training.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

class WriteJobTest : public QObject {
    Q_OBJECT

    static struct stat status_of(const fs::path& path) {
        struct stat status{};
        ::stat(path.c_str(), &status);
        return status;
    }

    static unsigned mode_of(const fs::path& path) { return status_of(path).st_mode & ALLPERMS; }

    static std::string default_acl_of(const fs::path& path) {
        std::string acl(256, '\0');
        const ssize_t size = ::getxattr(path.c_str(), "system.posix_acl_default", acl.data(), acl.size());
        return acl.substr(0, static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
    }

    /// Runs `work` on a thread for which chmod succeeds and does nothing, as on FAT or a mounted bucket.
    static std::string refusal_without_modes(const std::function<void()>& work) {
        std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
#ifdef SYS_chmod
        constexpr unsigned call = SYS_chmod;
#else
        constexpr unsigned call = SYS_fchmodat;
#endif
        filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
        filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO));
        filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
        const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
        return std::async(std::launch::async,
                          [&] {
                              const bool is_set = ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                                                  ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
                              return is_set ? refusal_of(work) : "(no filter)";
                          })
            .get();
    }

    Progress progress_;
    Engine engine_{{}, progress_};

private slots:
    void initTestCase() { ::umask(022); }

    void a_private_source_is_not_written_where_modes_are_not_kept() {
        const TemporaryFolder folder;
        write(checkpoint_with({"weight"}), "safetensors", folder / "source.safetensors");
        const Checkpoint source = open_checkpoint(folder / "source.safetensors");
        const auto refusal = [&](const char* target, const ConversionOptions& options = {}) {
            return refusal_without_modes([&] { write(source, "dcp", folder / target, options); });
        };
        QCOMPARE(refusal("public"), "(no error)");
        fs::permissions(folder / "source.safetensors", fs::perms::owner_read);
        QCOMPARE(refusal("private"), "modes-not-kept");
        QVERIFY(!fs::exists(folder / "private"));
        QCOMPARE(refusal("private", {.allow = {"modes-not-kept"}}), "(no error)");
    }

    void a_new_target_is_no_more_readable_than_its_source_data() {
        QTest::addColumn<QString>("narrowed");
        QTest::addColumn<int>("mode");
        QTest::addColumn<unsigned>("of_files");
        QTest::newRow("public") << "home" << 0755 << 0644U;
        QTest::newRow("a file") << "home/source/model.safetensors" << 0600 << 0600U;
        QTest::newRow("for the group") << "home/source/model.safetensors" << 0640 << 0640U;
        QTest::newRow("its folder") << "home/source" << 0700 << 0600U;
        QTest::newRow("a folder above") << "home" << 0700 << 0600U;
        QTest::newRow("an adapter") << "adapter" << 0600 << 0600U;
    }
    void a_new_target_is_no_more_readable_than_its_source() {
        QFETCH(QString, narrowed);
        QFETCH(int, mode);
        QFETCH(unsigned, of_files);
        const TemporaryFolder folder;
        write(checkpoint_with({"weight"}), "safetensors", folder / "home/source");
        write_file(folder / "adapter", "");
        fs::permissions(folder / narrowed.toStdString(), static_cast<fs::perms>(mode));
        const Checkpoint source = open_checkpoint(folder / "home/source");
        const ConversionOptions options{.other_inputs = {folder / "adapter"}};
        write(source, "torch", folder / "out.pt", options);
        QCOMPARE(mode_of(folder / "out.pt"), of_files);

        const Conversion conversion(source, writable_format("dcp"), folder / "out", options);
        unsigned while_staged = 0;
        std::ignore = conversion.run(engine_, [&](const fs::path& staged) {
            while_staged = mode_of(staged.parent_path());
            return Names{conversion.job().write_share(engine_, staged, 0, 1)};
        });
        QCOMPARE(while_staged, of_files == 0644 ? 0755U : 0700U);
        QCOMPARE(mode_of(folder / "out") & 0666, of_files);
        QCOMPARE(mode_of(folder / "out/.metadata"), of_files);
    }

    void the_sources_group_is_not_taken_for_the_targets() {
        const TemporaryFolder folder;
        write(checkpoint_with({"weight"}), "safetensors", folder / "in.safetensors");
        if (::chown((folder / "in.safetensors").c_str(), ::geteuid(), ::getegid() + 1) != 0) QSKIP("No other group.");
        fs::permissions(folder / "in.safetensors", static_cast<fs::perms>(0640));
        write(open_checkpoint(folder / "in.safetensors"), "torch", folder / "out.pt");
        QCOMPARE(mode_of(folder / "out.pt"), 0600U);
    }

    void a_private_file_stays_private_when_it_is_replaced() {
        const TemporaryFolder folder;
        write(checkpoint_with({"old"}), "torch", folder / "out.pt");
        fs::permissions(folder / "out.pt", static_cast<fs::perms>(0600));
        write(checkpoint_with({"new"}), "torch", folder / "out.pt", {.force = true});
        QCOMPARE(mode_of(folder / "out.pt"), 0600U);
    }

    void a_given_folder_keeps_its_permissions_and_they_decide() {
        const TemporaryFolder folder;
        write(checkpoint_with({"weight"}), "safetensors", folder / "source");
        fs::permissions(folder / "source", static_cast<fs::perms>(0700));
        const fs::path out = folder / "out";
        fs::create_directory(out);
        [[maybe_unused]] const int only_for_root = ::chown(out.c_str(), ::geteuid(), ::getegid() + 1);
        fs::permissions(out, static_cast<fs::perms>(02770));
        // user::rwx, group::rwx, other::---, as the kernel stores them.
        const std::string acl("\2\0\0\0\1\0\7\0\xff\xff\xff\xff\4\0\7\0\xff\xff\xff\xff\x20\0\0\0\xff\xff\xff\xff", 28);
        const bool has_acl = ::setxattr(out.c_str(), "system.posix_acl_default", acl.data(), acl.size(), 0) == 0;
        const gid_t group = status_of(out).st_gid;
        for (const bool force : {false, true}) {
            write(open_checkpoint(folder / "source"), "dcp", out, {.force = force});
            QCOMPARE(mode_of(out), 02770U);
            QCOMPARE(status_of(out).st_gid, group);
            QCOMPARE(default_acl_of(out), has_acl ? acl : "");
            QCOMPARE(status_of(out / ".metadata").st_gid, group);
            QCOMPARE(mode_of(out / ".metadata"), has_acl ? 0660U : 0644U);
        }
    }

    void the_working_folder_is_filled_in_place() {
        const TemporaryFolder folder;
        const auto back = qScopeGuard([before = fs::current_path()] { fs::current_path(before); });
        fs::current_path(folder.path());
        write(checkpoint_with({"old"}), "dcp", ".");
        QCOMPARE(names_in("."), (Names{".metadata", "__0_0.distcp"}));
        QCOMPARE(refusal_of([] { write(checkpoint_with({"new"}), "safetensors", "."); }), "target-exists");
        write(checkpoint_with({"new"}), "safetensors", ".", {.force = true, .verify = true});
        QCOMPARE(names_in("."), Names{"model.safetensors"});
        QCOMPARE(names_of(open_checkpoint(folder.path())), Names{"new"});
    }

    void a_folder_that_was_half_filled_is_not_read_and_is_put_back() {
        const TemporaryFolder folder;
        write(checkpoint_with({"new"}), "safetensors", folder / "out");
        write(checkpoint_with({"old"}), "dcp", folder / "old");
        write_file(folder / "out/.shardwright-replaced/new/model.safetensors", "");
        write_file(folder / "out/.shardwright-replaced/new/config.json", "");
        fs::rename(folder / "old", folder / "out/.shardwright-replaced/old");
        VERIFY_REFUSED(open_checkpoint(folder / "out"), "not whole");
        QCOMPARE(refusal_of([&] { write(checkpoint_with({"next"}), "dcp", folder / "out"); }), "target-exists");
        QCOMPARE(names_in(folder / "out"), (Names{".metadata", "__0_0.distcp"}));
        QCOMPARE(names_of(open_checkpoint(folder / "out")), Names{"old"});
    }

    void lack_of_room_stops_the_run_and_not_the_plan() {
        const TemporaryFolder folder;
        const Conversion conversion(checkpoint_of({broadcast_tensor("weight", {1'000'000'000, 100'000'000})}),
                                    writable_format("safetensors"), folder / "out");
        QVERIFY(conversion.plan().total_bytes() > conversion.job().free_space());
        QCOMPARE(refusal_of([&] { std::ignore = conversion.run(engine_); }), "no-room");
    }

    void a_retry_has_the_room_of_its_own_leftover_also_on_a_mount_point() {
        const TemporaryFolder folder;
        write(checkpoint_of({broadcast_tensor("weight", {600, 1024})}), "safetensors", folder / "in.safetensors");
        fs::create_directory(folder / "disk");
        const auto on_a_small_disk = [&](const std::string& script) {
            return run_program("unshare",
                               {"-rm", "sh", "-c", R"(mount -t tmpfs -o size=4m none "$1" && cd "$1/.." && )" + script,
                                built_program("shardwright"), folder / "disk"});
        };
        if (on_a_small_disk("true").status != 0) QSKIP("No private mounts.");
        for (const auto& [target, leftover] :
             {std::pair("disk/out", "disk/.out.shardwright-partial"), std::pair("disk", "disk/.shardwright-partial")}) {
            VERIFY_STATUS(on_a_small_disk(fmt::format(R"(mkdir -p {1}/1 && cp in.safetensors {1}/1/new && )"
                                                      R"("$0" convert in.safetensors {0} && [ ! -e {1} ] && )"
                                                      R"(cmp in.safetensors {0}/model.safetensors)",
                                                      target, leftover)),
                          0);
        }
    }

    void writes_that_a_file_system_loses_are_found_data() {
        QTest::addColumn<QString>("format");
        QTest::addColumn<int>("block");
        for (const char* format : {"safetensors", "torch", "dcp"}) {
            QTest::addRow("%s, the whole file", format) << format << (1 << 30);
            QTest::addRow("%s, a page", format) << format << 4096;
        }
    }
    /// The second rank's host puts back each block that it touched, as it was before the first rank wrote.
    void writes_that_a_file_system_loses_are_found() {
        QFETCH(QString, format);
        QFETCH(int, block);
        const TemporaryFolder folder;
        Dice dice(1);
        const Conversion conversion(checkpoint_of({tensor_of(random_array(dice, "weight", DType::int16, {101, 303}))}),
                                    writable_format(format.toStdString()), folder / "out/");
        const auto write_on_two_hosts = [&](const fs::path& staged) {
            const fs::path other = folder / "other/new";
            fs::create_directories(other);
            const Names receipts{conversion.job().write_share(engine_, staged, 0, 2),
                                 conversion.job().write_share(engine_, other, 1, 2)};
            for (const auto& [name, theirs] : snapshot_of(other)) {
                std::string stored = read_file(staged / name);
                for (std::size_t at = 0; at < theirs.size(); at += block) {
                    const std::string piece = theirs.substr(at, block);
                    if (piece.find_first_not_of('\0') != std::string::npos) stored.replace(at, piece.size(), piece);
                }
                write_file(staged / name, stored);
            }
            return receipts;
        };
        QCOMPARE(refusal_of([&] { std::ignore = conversion.run(engine_, write_on_two_hosts); }), "writes-lost");
        QCOMPARE(names_in(folder.path()), Names{"other"});
    }

    void a_trainers_load_stops_at_a_harm_to_what_it_asks_for() {
        using namespace training;
        const TemporaryFolder folder;
        write(checkpoint_with({"sound", "harmed"}, {1}), "safetensors", folder / "in");
        std::vector<float> number{0};
        LoadOptions options{.transform = [](Checkpoint checkpoint) {
            checkpoint.notices.push_back(harm("cast-overflow", "It is wrong.").about({"harmed"}));
            return checkpoint;
        }};
        const auto load = [&](const char* name) {
            State state{{name, TensorView::of(number, {1})}};
            Checkpointer().load(state, folder / "in", options);
        };
        QCOMPARE(error_of([&] { load("sound"); }), "(no error)");
        QCOMPARE(refusal_of([&] { load("harmed"); }), "cast-overflow");
        options.allow = {"cast-overflow"};
        QCOMPARE(error_of([&] { load("harmed"); }), "(no error)");
    }
};

SHARDWRIGHT_SUITE(WriteJobTest)

}  // namespace shardwright::test

#include "write_job_test.moc"
