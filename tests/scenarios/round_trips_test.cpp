#include <set>

#include "tests/scenarios/site.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

using api::RankEvent;
using api::RoundTripReport;
using api::RoundTripRequest;

std::set<std::string> statuses_of(const Outcome& outcome) {
    std::set<std::string> statuses;
    const QJsonArray checks = outcome.json()["checks"].toArray();
    for (const QJsonValueConstRef check : checks) {
        if (text_of(check[u"name"]).starts_with("round-trip")) statuses.insert(text_of(check[u"status"]));
    }
    return statuses;
}

/// Runs `request`, and holds the second launch back until `meddle` has had the saved checkpoint.
RoundTripReport run_with_pause(const Site& site, RoundTripRequest request,
                               const std::function<void(const fs::path&)>& meddle) {
    request.launch.launcher = site.script(R"(if [ -e saved ]; then echo paused; until [ -e go ]; do sleep 0.05; done; fi
touch saved
exec "$on_ranks" "$@")") + " {ranks}";
    return Site::run(request, [&](const RankEvent& event) {
        if (event.text != "paused") return;
        meddle(site.scratch() / names_in(site.scratch()).at(0) / "saved-0");
        write_file(site / "go", "");
    });
}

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
                run_with_pause(site, request, [&](const fs::path& path) { saved = open_checkpoint(path); });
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
        const RoundTripReport report = launch::run_round_trips({}, request, {}, progress, {}, {});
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
            const RoundTripReport report = run_with_pause(site, request, [&](const fs::path& path) {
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
        const RoundTripReport report = run_with_pause(site, site.request(), [&](const fs::path& path) {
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
        Names words{(corpus_folder() / "megatron-optim-dp-reshardable/ckpt").string(), "--quick", "--save-as", "tp=2",
                    "--load-as"};
        VERIFY_STATUS(site.validate(words, {"pp=2"}), 0);
        // A pattern for the buckets' own names keeps them from being read by parameter.
        words.insert(words.begin() + 1, {"--exclude", "*bucket_idx_0.exp_avg_sq"});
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
};

SHARDWRIGHT_SUITE(RoundTripsTest)

}  // namespace shardwright::test

#include "app/launch/mpi_launcher.h"

#include "round_trips_test.moc"
