/// Indexes that are small, or sound, but would lead naive code into endless work or out of bounds.

#include <atomic>

#include "core/analysis/checks/file_finder.h"
#include "core/analysis/diff.h"
#include "core/analysis/statistics.h"
#include "core/checkpoint/name_tree.h"
#include "core/checkpoint/soundness.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/checkpoint/tensor_composer.h"
#include "core/checkpoint/tile_program.h"
#include "core/checkpoint/value_builder.h"
#include "tests/support/checkpoints.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// A shard of a vector of bytes, whose file has four of them.
Shard shard_at(std::int64_t origin, std::int64_t length, int rank = 0) {
    return {{{origin}, {length}}, memory_source("1234", "file", "file"), rank, 0, length};
}

Tensor vector_in_shards(std::int64_t length, std::vector<Shard> shards, std::vector<Shard> replicas = {}) {
    const Dims shape{length};
    auto source =
        std::make_shared<StoredTensor>(DType::uint8, shape, std::move(shards), locate_bare_shard, std::move(replicas));
    return {{"w", {}}, DType::uint8, shape, std::move(source), {}};
}

/// Counts the shards that it has shown.
class CountingTensorSource final : public TensorSource {
public:
    explicit CountingTensorSource(std::shared_ptr<const TensorSource> inner) : inner_(std::move(inner)) {}

    [[nodiscard]] std::span<const Shard> shards() const override {
        shown += std::ssize(inner_->shards());
        return inner_->shards();
    }
    [[nodiscard]] std::span<const Shard> replicas() const override { return {}; }
    [[nodiscard]] TileProgram lower(const Box& box) const override { return inner_->lower(box); }
    [[nodiscard]] AccessPattern access_pattern() const override { return inner_->access_pattern(); }

    mutable std::atomic<std::int64_t> shown = 0;

private:
    std::shared_ptr<const TensorSource> inner_;
};

Checkpoint with_values(const Names& names) {
    Checkpoint checkpoint;
    for (const std::string& name : names) {
        ValueBuilder builder;
        const auto one = builder.integer(1);
        checkpoint.items.push_back(make_item({name, {}}, std::move(builder).finish(one)));
    }
    return checkpoint;
}

Names folded_labels(const Names& names) {
    const Listing listing = list(with_values(names));
    NameNode root = make_name_tree(listing);
    fold_repeats(root);
    Names labels;
    for (const NameNode& child : root.children) labels.push_back(child.label);
    return labels;
}

}  // namespace

class OddIndexTest : public QObject {
    Q_OBJECT

    Progress progress_;
    const Engine engine_{{.threads = 2}, progress_};

private slots:
    void a_vast_shard_with_no_bytes_behind_it_ends_at_its_first_band() {
        constexpr std::int64_t vast = std::int64_t{1} << 60;
        const Tensor tensor = vector_in_shards(vast + 4, {shard_at(0, 4), shard_at(4, vast)});
        for (const bool is_ordered : {false, true}) {
            const TensorJob job{&tensor, is_ordered};
            int told = 0;
            engine_.run("", {&job, 1}, [](const Tile&) {}, [&](std::size_t, const std::string&) { ++told; });
            QCOMPARE(told, 1);
        }
        QCOMPARE(statistics_of(engine_, {&tensor, 1}).front().statistics.count, 4);
    }

    void the_shards_around_a_lost_one_are_read_in_linear_time() {
        constexpr std::int64_t count = 500;
        std::vector<Shard> shards;
        shards.reserve(count);
        for (std::int64_t i = 0; i < count; ++i) shards.push_back(shard_at(4 * i, 4));
        shards[77].offset = 100;
        Tensor tensor = vector_in_shards(4 * count, shards);
        const auto source = std::make_shared<CountingTensorSource>(tensor.source);
        tensor.source = source;
        QCOMPARE(statistics_of(engine_, {&tensor, 1}).front().statistics.count, 4 * (count - 1));
        const Checkpoint checkpoint = checkpoint_of({tensor});
        QCOMPARE(diff(engine_, checkpoint, checkpoint).undecided.at(0).compared, 4 * (count - 1));
        QVERIFY(source->shown < 100 * count);
    }

    void shards_that_all_overlap_are_not_paired_with_each_other() {
        const Checkpoint checkpoint = checkpoint_of({vector_in_shards(4, std::vector(30'000, shard_at(0, 4)))});
        VERIFY_MENTIONS(diff(engine_, checkpoint, checkpoint).undecided.at(0).unreadable, "'w'", "overlap");
    }

    void a_replica_of_a_stray_shard_goes_with_it() {
        Shard stray = shard_at(0, 4);
        stray.box = Box::whole({2, 2});
        const Tensor tensor = vector_in_shards(4, {shard_at(0, 4), stray}, {stray, shard_at(0, 4, 1)});
        QCOMPARE(tensor.source->replicas().size(), 1);
        QCOMPARE(sliced(tensor, {{1}, {2}}).source->replicas().front().box, Box::whole({2}));
    }

    void the_highest_rank_does_not_overflow() {
        constexpr int highest = std::numeric_limits<int>::max();
        QCOMPARE(totals_of(checkpoint_of({vector_in_shards(4, {shard_at(0, 4, highest)})})).ranks, highest);
    }

    void entries_of_one_name_are_numbered() {
        Names names(50'000, "a");
        names[0] = "a#3";
        Checkpoint checkpoint = with_values(names);
        const Names unchecked = diff(engine_, checkpoint, {}).only_left;
        check_index(checkpoint);
        names = names_of(checkpoint);
        QCOMPARE(Names(names.begin(), names.begin() + 4), (Names{"a#3", "a", "a#2", "a#4"}));
        QCOMPARE(names.back(), "a#50000");
        QCOMPARE(checkpoint.notices.size(), 1);
        VERIFY_MENTIONS(checkpoint.notices[0].text, "'a#2'");
        QCOMPARE(unchecked.size(), names.size());
        QCOMPARE(unchecked.back(), "a#50000");
    }

    void many_equal_tensors_are_matched_by_their_numbers() {
        const auto steps = [](const std::string& prefix) {
            std::vector tensors(1000, vector_in_shards(4, {shard_at(0, 4)}));
            for (std::size_t i = 0; i < tensors.size(); ++i) tensors[i].name = prefix + std::to_string(i) + ".step";
            return checkpoint_of(tensors);
        };
        const Diff found = diff(engine_, steps("x."), steps("y."));
        QCOMPARE(found.renamed.size(), 1000);
        for (const Renamed& pair : found.renamed) QCOMPARE(pair.left.substr(1), pair.right.substr(1));
    }

    void a_file_is_found_by_its_field_whatever_the_words_around_it() {
        Checkpoint checkpoint;
        for (int i = 0; i < 100; ++i) {
            checkpoint.files.push_back(memory_source("", std::to_string(i), "my run/" + std::to_string(i)));
        }
        const auto file_of = [&](const Error& error) {
            return checks::FileFinder(checkpoint).findings_of(Damage::of(error)).at(0).file;
        };
        const Error misleading(ErrorKind::damaged, "'{}' is bad", "my run/7");
        QCOMPARE(file_of(misleading), "");
        QCOMPARE(file_of(misleading.within(checkpoint.files[42]->label()).within_entry("w")), "42");
        QCOMPARE(file_of(Error(ErrorKind::damaged, "{} is bad", FileLabel("my run/42: chunk 3"))), "42");
    }

    void only_like_nodes_with_following_numbers_are_folded() {
        QCOMPARE(folded_labels({"0.k/…", "1.k/shard_0"}), (Names{"0.k/…", "1.k/…"}));
        QCOMPARE(folded_labels({"-1", "-9223372036854775808"}).size(), 2);
        QCOMPARE(folded_labels({"9223372036854775806", "9223372036854775807"}),
                 Names{"{9223372036854775806..9223372036854775807}"});
    }
};

SHARDWRIGHT_SUITE(OddIndexTest)

}  // namespace shardwright::test

#include "odd_index_test.moc"
