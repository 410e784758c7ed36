#include "converters/api/scan.h"

#include <fstream>
#include <thread>

#include "converters/api/list.h"
#include "converters/api/run_follower.h"
#include "core/storage/local/cache_folder.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// One file with three layers, in which every number is 1.5.
fs::path save_three_layers(const fs::path& file) {
    std::vector<Tensor> tensors;
    std::string bytes;
    for (int i = 0; i < 16; ++i) bytes += std::string("\0\0\xc0\x3f", 4);
    for (const char* name : {"layers.0.w.weight", "layers.1.w.weight", "layers.2.w.weight"}) {
        tensors.push_back(tensor_of({name, DType::float32, {4, 4}, bytes}));
    }
    write(checkpoint_of(std::move(tensors)), "safetensors", file);
    return file;
}

/// In place, and with its old time, as `rsync --inplace --times` leaves a file.
void end_with_nan(const fs::path& file) {
    const auto time = fs::last_write_time(file);
    QTest::qSleep(20);  // A file system's clock ticks.
    std::fstream(file, std::ios::in | std::ios::out | std::ios::binary)
        .seekp(-4, std::ios::end)
        .write("\0\0\xc0\x7f", 4);
    fs::last_write_time(file, time);
}

}  // namespace

class ScanTest : public QObject {
    Q_OBJECT

    std::unique_ptr<TemporaryFolder> folder_;
    fs::path file_;

    [[nodiscard]] fs::path entries() const { return *folder_ / "cache/shardwright/figures"; }
    [[nodiscard]] SharedFigures known() const { return api::known_figures(open_checkpoint(file_)); }
    [[nodiscard]] std::string verdict() const { return api::known_verdict(file_).value_or(api::Verdict()).word; }

private slots:
    void init() {
        folder_ = std::make_unique<TemporaryFolder>();
        qputenv("XDG_CACHE_HOME", (*folder_ / "cache").c_str());
        file_ = save_three_layers(*folder_ / "model.safetensors");
    }

    void stats_leaves_figures_that_need_no_tensor() {
        QCOMPARE(known()->unread_bytes, 3 * 64);
        VERIFY_STATUS(run_cli({"stats", file_, "--include", "layers.1.*"}), 0);
        QCOMPARE(known()->unread_bytes, 2 * 64);
        QCOMPARE(verdict(), std::string());
        VERIFY_STATUS(run_cli({"stats", file_}), 0);
        QCOMPARE(verdict(), std::string("sound"));

        const Checkpoint checkpoint = open_checkpoint(file_);
        Progress progress;
        const SharedFigures figures = api::run_scan(checkpoint, {}, {}, progress);
        QCOMPARE(progress.snapshot().done, 0);
        QCOMPARE(figures->cells.at(2), (Figures{16, 0, 0, 0, 24, 6, 1.5, 1.5}));
        QVERIFY(!api::known_figures(checkpoint, {.path = {}, .names = "hf"})->time);
    }

    void all_expires_when_a_file_changes() {
        VERIFY_STATUS(run_cli({"stats", file_}), 0);
        VERIFY_STATUS(run_cli({"validate", file_}), 0);
        QCOMPARE(verdict(), std::string("passed"));
        const Checkpoint before = open_checkpoint(file_);
        end_with_nan(file_);
        QVERIFY(!known()->time);
        api::keep_verdict(before, {.word = "stale"});
        QCOMPARE(verdict(), std::string());
        VERIFY_STATUS(run_cli({"validate", file_}), 1);
        QCOMPARE(verdict(), std::string("failed"));
    }

    void validate_does_not_believe_the_cache() {
        end_with_nan(file_);
        api::keep_verdict(open_checkpoint(file_), {api::Verdict::By::validate, CheckStatus::pass, "passed"});
        QCOMPARE(verdict(), std::string("passed"));
        VERIFY_STATUS(run_cli({"validate", file_}), 1);
    }

    void a_broken_entry_is_a_miss() {
        Dice dice(1);
        for (int round = 0; round < 12; ++round) {
            Progress progress;
            QVERIFY(api::run_scan(open_checkpoint(file_), {}, {}, progress)->is_complete());
            QVERIFY(known()->is_complete());
            for (auto [name, bytes] : snapshot_of(entries())) {
                const auto at = static_cast<std::size_t>(dice.between(0, std::ssize(bytes) - 1));
                round % 2 == 0 ? bytes.resize(at) : void(bytes[at] ^= 1);
                write_file(entries() / name, bytes);
            }
            QVERIFY(!known()->time);
            QCOMPARE(verdict(), std::string());
        }
        fs::remove_all(*folder_ / "cache");
        write_file(*folder_ / "cache", "no folder");
        VERIFY_STATUS(run_cli({"stats", file_}), 0);
    }

    void a_cancelled_scan_keeps_what_it_finished() {
        const Checkpoint checkpoint = open_checkpoint(tiny_llama());
        Progress progress;
        const api::ScanOptions options{.engine = {.threads = 1},
                                       .on_partial = [&](const SharedFigures&) { progress.cancel(); }};
        QVERIFY_THROWS_EXCEPTION(Error, std::ignore = api::run_scan(checkpoint, {}, options, progress));
        const SharedFigures kept = api::known_figures(checkpoint);
        QVERIFY(kept->unread_bytes > 0 && kept->unread_bytes < totals_of(checkpoint).bytes);
        Progress again;
        QVERIFY(api::run_scan(checkpoint, {}, {}, again)->is_complete());
        QCOMPARE(again.snapshot().done, kept->unread_bytes);
    }

    void over_steps_reads_only_what_is_new() {
        const fs::path run = *folder_ / "run";
        for (const char* step : {"step-1", "step-2", "step-3"}) {
            fs::create_directories(run / step);
            save_three_layers(run / step / "model.safetensors");
        }
        const QJsonObject first = run_cli({"stats", run, "--over-steps", "--json"}).json();
        const Outcome second = run_cli({"stats", run, "--over-steps", "--json"});
        QCOMPARE(second.json()["tensors"], first["tensors"]);
        QCOMPARE(first["last_sound_step"].toInt(), 3);
        VERIFY_MENTIONS(second.out, "figures-recalled", "3 steps");
        QVERIFY(run_cli({"stats", run, "--over-steps", "--json", "--reread"}).out.find("figures-recalled") ==
                std::string::npos);

        end_with_nan(run / "step-3/model.safetensors");
        const Outcome third = run_cli({"stats", run, "--over-steps", "--json"});
        VERIFY_STATUS(third, 1);
        QCOMPARE(third.json()["last_sound_step"].toInt(), 2);
        QCOMPARE(third.json()["departures"].toArray().at(0)["name"].toString(), "layers.2.w.weight");
    }

    void a_cancelled_scan_does_not_spare_the_next_its_checksums() {
        Checkpoint checkpoint = open_checkpoint(tiny_llama());
        checkpoint.checksums.push_back({checkpoint.files.front(), "a manifest", std::string(64, '0')});
        Progress progress;
        const api::ScanOptions options{.engine = {.threads = 1},
                                       .on_partial = [&](const SharedFigures&) { progress.cancel(); }};
        QVERIFY_THROWS_EXCEPTION(Error, std::ignore = api::run_scan(checkpoint, {}, options, progress));
        QCOMPARE(api::known_figures(checkpoint)->unread_bytes, totals_of(checkpoint).bytes);
    }

    void a_name_that_another_selection_gave_to_another_tensor_is_not_recalled() {
        const fs::path run = *folder_ / "run";
        for (const char* step : {"step-1", "step-2"}) {
            fs::create_directories(run / step);
            save_three_layers(run / step / "model.safetensors");
        }
        end_with_nan(run / "step-2/model.safetensors");
        const auto stats = [&](const char* pattern) {
            return run_cli({"stats", run, "--over-steps", "--include", pattern, "--rename", R"(layers\.\d\.=)"});
        };
        VERIFY_STATUS(stats("layers.1.*"), 0);
        VERIFY_STATUS(stats("layers.2.*"), 1);
    }

    void a_look_at_the_weights_does_not_clear_a_nan_in_the_optimizers_file() {
        const fs::path run = folder_->copy(corpus_folder().parent_path() / "trainers/trainer-plain/run", "run");
        const fs::path step = run / "checkpoint-10";
        Progress progress;
        const Checkpoint entries = api::run_list({{step}}, progress).listing.checkpoint;
        const auto moment = std::ranges::find_if(entries.tensors,
                                                 [](const Tensor& tensor) { return tensor.name.ends_with("exp_avg"); });
        QVERIFY(moment != entries.tensors.end());
        std::string bytes = read_file(step / "optimizer.pt");
        write_file(step / "optimizer.pt", bytes.replace(bytes.find(bytes_of(*moment)), 4, "\xff\xff\xff\x7f"));
        const auto word = [&] { return api::known_verdict(step).value_or(api::Verdict()).word; };
        VERIFY_STATUS(run_cli({"stats", step}), 1);
        QCOMPARE(word(), std::string("NaN"));
        std::ignore = api::RunFollower(run).follow(api::RunFollower::Reading::all, {}, progress, {});
        QCOMPARE(word(), std::string("NaN"));
        VERIFY_STATUS(run_cli({"stats", run, "--over-steps", "--reread"}), 1);
        QCOMPARE(word(), std::string("NaN"));
    }

    void a_trackers_fault_is_no_verdict_on_a_step() {
        const fs::path run = folder_->copy(corpus_folder() / "megatron-llama-tp2pp2/ckpt", "run");
        const fs::path step = open_checkpoint(run).label;
        write_file(run / "latest_checkpointed_iteration.txt", "999");
        VERIFY_STATUS(run_cli({"validate", run}), 1);
        QVERIFY(!api::known_verdict(step));
        VERIFY_STATUS(run_cli({"validate", step}), 0);
        QVERIFY(api::known_verdict(step));
    }

    void padding_in_buckets_is_no_finding() {
        Progress progress;
        const Checkpoint saved = open_checkpoint(corpus_folder() / "megatron-optim-dp-reshardable/ckpt");
        const SharedFigures figures = api::run_scan(saved, {}, {}, progress);
        QVERIFY(figures->is_complete() && figures->anomalies.empty());
    }

    void the_folder_is_bounded_and_keeps_what_is_used() {
        const CacheFolder cache(entries(), 16'000);
        for (int entry = 0; entry < 12; ++entry) {
            cache.keep(std::to_string(entry), std::string(3000, 'x'));
            QTest::qSleep(10);
            QVERIFY(cache.find("0"));
        }
        QCOMPARE(names_in(entries()).size(), 5U);
        QVERIFY(cache.find("11") && !cache.find("1"));
        QCOMPARE(fs::status(entries()).permissions(), fs::perms::owner_all);
    }

    void writers_at_once_leave_one_whole_entry() {
        const CacheFolder cache(entries(), gibibyte);
        std::atomic<int> mixed = 0;
        const auto work = [&](char letter) {
            for (int round = 0; round < 50; ++round) {
                cache.keep("a", std::string(100'000, letter));
                const std::string found = cache.find("a").value_or(std::string(100'000, letter));
                if (found != std::string(100'000, found.front())) ++mixed;
            }
        };
        std::thread other(work, 'x');
        work('y');
        other.join();
        QCOMPARE(mixed.load(), 0);
        QVERIFY(cache.find("a"));
        QCOMPARE(names_in(entries()).size(), 1U);
    }
};

SHARDWRIGHT_SUITE(ScanTest)

}  // namespace shardwright::test

#include "scan_test.moc"
