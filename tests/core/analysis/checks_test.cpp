#include <algorithm>
#include <cmath>

#include "converters/checks/model_facts.h"
#include "core/analysis/checks/byte_checks.h"
#include "core/analysis/checks/finite_scan.h"
#include "core/analysis/checks/index_checks.h"
#include "core/checkpoint/stored_tensor.h"
#include "tests/support/floats.h"
#include "tests/support/matrices.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
constexpr float infinity = std::numeric_limits<float>::infinity();

/// Buffers so small that even a small tensor takes several tiles.
Check byte_check(std::string_view name, const Checkpoint& checkpoint, const checks::Reference* against = nullptr) {
    Progress progress;
    const checks::ByteCheckOptions options{.stored = checkpoint,

                                           .against = against,
                                           .facts = checks::model_facts_of(Model::of(checkpoint))};
    const std::vector<Check> all = checks::check_bytes(checkpoint, options, {2, 64 * kibibyte}, progress);
    return all.at(std::ranges::find(all, name, &Check::name) - all.begin());
}

/// The first index that is found on each rank.
std::map<int, Dims> firsts_in(const Check& check) {
    std::map<int, Dims> firsts;
    for (const Finding& finding : check.findings) firsts[finding.rank] = finding.index.value_or(Dims{-1});
    return firsts;
}

std::map<int, Dims> naive_firsts(const Tensor& tensor, const std::function<bool(const Dims&)>& is_wanted) {
    std::map<int, Dims> firsts;
    for (const Shard& shard : tensor.source->shards()) {
        for (const Dims& index : indices_in(shard.box)) {
            if (is_wanted(index)) firsts.try_emplace(shard.rank, index);
        }
    }
    return firsts;
}

Floats with_some(Dice& dice, Floats floats, float value) {
    for (std::int64_t left = dice.between(0, 4); left > 0; --left) {
        floats.values[dice.between(0, std::ssize(floats.values) - 1)] = value;
    }
    return floats;
}

Shard shard_holding(const std::vector<float>& values, std::int64_t origin, int rank) {
    const std::string name = "rank" + std::to_string(rank);
    const SharedSource file = memory_source(Floats{{}, values}.named("").bytes, name, name);
    return {{{origin}, {std::ssize(values)}}, file, rank, 0, file->size()};
}

Tensor vector_of(std::string name, std::int64_t length, std::vector<Shard> shards, std::vector<Shard> replicas = {}) {
    const Dims shape{length};
    auto source = std::make_shared<StoredTensor>(DType::float32, shape, std::move(shards), locate_bare_shard,
                                                 std::move(replicas));
    return {{std::move(name), {}}, DType::float32, shape, std::move(source), {}};
}

/// A bucket of Megatron's optimizer with one NaN. Its shards end at `ends`, and are all on one rank.
CheckStatus status_of_bucket(const Dims& ends, std::int64_t nan_at) {
    std::vector<float> values(ends.back(), 1);
    values[nan_at] = not_a_number;
    std::vector<Shard> shards;
    std::int64_t begin = 0;
    for (const std::int64_t end : ends) {
        shards.push_back(shard_holding({values.begin() + begin, values.begin() + end}, begin, 0));
        begin = end;
    }
    const char* name = "optimizer.distributed.dp_group_idx_0.gbuf_idx_0.dtype_(a, b).bucket_idx_0.exp_avg";
    return byte_check("nan", checkpoint_of({vector_of(name, ends.back(), shards)})).status;
}

}  // namespace

class ChecksTest : public QObject {
    Q_OBJECT

private slots:
    void screening_gives_what_a_naive_loop_does() {
        for (std::uint64_t seed = 0; seed < 90; ++seed) {
            Dice dice(seed);
            const DType dtype = dice.pick<DType>({DType::float32, DType::bfloat16, DType::float16, DType::float64});
            // Eighths times a power of two are exact in each of these.
            const float scale =
                dtype == DType::float16 ? 0x1p-20F : dice.pick<float>({1, 0x1p-100F, 0x1p120F, 0x1p-128F});
            Floats floats = random_floats(dice, {dice.between(1, 20'000)});
            for (float& value : floats.values) value *= scale;
            if (dice.one_in(2)) floats = with_some(dice, with_some(dice, floats, not_a_number), -infinity);
            checks::FiniteScan naive;
            for (const long double value : floats.values) {
                naive.nans += std::isnan(value) ? 1 : 0;
                naive.infinities += std::isinf(value) ? 1 : 0;
                naive.peak = std::isfinite(value) ? std::max(naive.peak, std::abs(value)) : naive.peak;
                naive.squares += std::isfinite(value) ? value * value : 0;
            }
            const std::string bytes = " " + bytes_of(cast(tensor_of(floats.named("w")), dtype));
            const Elements elements{dtype, std::as_bytes(std::span(bytes)).data() + 1};
            const checks::FiniteScan found = checks::screen(cpu_device(), elements, floats.shape[0]);
            QCOMPARE(Dims({found.count, found.nans, found.infinities}),
                     Dims({floats.shape[0], naive.nans, naive.infinities}));
            QVERIFY2(found.peak == naive.peak, std::to_string(seed).c_str());
            QVERIFY2(std::abs(found.squares - naive.squares) <= 1e-5 * naive.squares, std::to_string(seed).c_str());
        }
    }

    void the_first_nan_and_infinity_of_every_shard_are_found() {
        for (std::uint64_t seed = 0; seed < 40; ++seed) {
            Dice dice(seed);
            const Floats sound = random_floats(dice, random_shape(dice, 9));
            const Floats floats = with_some(dice, with_some(dice, sound, not_a_number), infinity);
            const Checkpoint checkpoint = checkpoint_of({scattered(dice, floats.named("w"))});
            const auto nans =
                naive_firsts(checkpoint.tensors[0], [&](const Dims& i) { return std::isnan(floats.at(i)); });
            const Check nan = byte_check("nan", checkpoint);
            QCOMPARE(firsts_in(nan), nans);
            QCOMPARE(nan.status, nans.empty() ? CheckStatus::pass : CheckStatus::fail);
            QCOMPARE(firsts_in(byte_check("infinities", checkpoint)),
                     naive_firsts(checkpoint.tensors[0], [&](const Dims& i) { return std::isinf(floats.at(i)); }));
        }
    }

    void a_difference_from_a_reference_is_placed_whatever_the_layouts() {
        for (std::uint64_t seed = 0; seed < 40; ++seed) {
            Dice dice(seed);
            const Floats original = random_floats(dice, random_shape(dice, 9));
            const Floats changed = with_some(dice, original, 7);
            const checks::Reference reference(checkpoint_of({scattered(dice, original.named("w"))}));
            const Checkpoint checkpoint = checkpoint_of({scattered(dice, changed.named("w"))});
            const auto wanted = naive_firsts(checkpoint.tensors[0], [&](const Dims& i) { return changed.at(i) == 7; });
            const Check check = byte_check("against", checkpoint, &reference);
            QCOMPARE(firsts_in(check), wanted);
            QCOMPARE(check.status, wanted.empty() ? CheckStatus::pass : CheckStatus::fail);
        }
    }

    void a_shard_of_zeros_or_of_another_scale_is_odd() {
        const Matrix sound = Matrix::random(1, 64, 256);
        const auto scaled = [&](float factor) {
            const auto value = [&](auto row, auto column) {
                return sound.at(row, column) * (column / 64 == 2 ? factor : 1);
            };
            return byte_check("odd-shards", checkpoint_of({sharded(Matrix::of(64, 256, value).array(), 1, 4)}));
        };
        QCOMPARE(scaled(1).status, CheckStatus::pass);
        for (const auto& [factor, words] :
             {std::pair(0.0F, "all zeros"), {1e-40F, "all subnormal"}, {1e3F, "as large"}}) {
            const Check check = scaled(factor);
            QCOMPARE(check.status, CheckStatus::warn);
            QCOMPARE(check.findings.size(), 1);
            QCOMPARE(check.findings[0].file, "rank2");
            VERIFY_MENTIONS(check.findings[0].message, words);
        }
    }

    void a_shard_of_a_vocabularys_padding_is_not_odd() {
        // Each of the four shards has 128 rows.
        const auto odd_ranks = [](const char* name, std::int64_t filled, const std::string& config) {
            const Matrix matrix = Matrix::of(512, 8, [&](auto row, auto) { return row < filled ? 1.0F : 0.0F; });
            Checkpoint checkpoint = checkpoint_of({sharded(matrix.array(name), 0, 4)});
            checkpoint.side_files = {memory_source(config, "config.json", "config.json")};
            Dims ranks;
            for (const Finding& finding : byte_check("odd-shards", checkpoint).findings) ranks.push_back(finding.rank);
            return ranks;
        };
        const char* embedding = "embedding.word_embeddings.weight";
        QCOMPARE(odd_ranks(embedding, 257, R"({"model_type": "llama", "vocab_size": 257})"), Dims{});
        QCOMPARE(odd_ranks(embedding, 256, R"({"model_type": "llama", "vocab_size": 257})"), Dims{2});
        QCOMPARE(odd_ranks(embedding, 256, "{}"), (Dims{2, 3}));
        QCOMPARE(odd_ranks(embedding, 256, "{"), (Dims{2, 3}));
        QCOMPARE(odd_ranks("linear_fc1.weight", 256, R"({"model_type": "llama", "vocab_size": 256})"), (Dims{2, 3}));
    }

    void a_replica_is_compared_to_its_last_element() {
        const std::vector<float> values(50'000, 1);
        std::vector<float> drifted = values;
        drifted.back() = 2;
        const auto check_of = [&](const char* name, const std::vector<float>& copy) {
            const Tensor tensor =
                vector_of(name, 100'000, {shard_holding(values, 0, 0), shard_holding(values, 50'000, 1)},
                          {shard_holding(values, 0, 2), shard_holding(copy, 50'000, 3)});
            return byte_check("replicas", checkpoint_of({tensor}));
        };
        QCOMPARE(check_of("w", values).status, CheckStatus::pass);
        const Check check = check_of("w", drifted);
        QCOMPARE(check.status, CheckStatus::fail);
        QCOMPARE(firsts_in(check), (std::map<int, Dims>{{3, {99'999}}}));
        VERIFY_MENTIONS(check.findings[0].message, "1 element", "rank 1");
        QCOMPARE(check_of("bn.running_mean", drifted).status, CheckStatus::warn);
        QCOMPARE(check_of("rng_state", drifted).status, CheckStatus::skip);
    }

    void a_wrong_record_is_blamed_on_every_tensor_in_it() {
        const SharedSource file = memory_source(std::string(64, '\0'), "flat", "flat");
        const auto view = [&](const char* name, std::int64_t start, std::uint32_t crc) {
            const auto locate = [=](const Shard&, std::size_t) {
                return StoredArray{{file, start / 8 * 32, 32, crc}, start % 8, {1}};
            };
            const std::vector<Shard> shards{{Box::whole({4}), file, 5}};
            return Tensor{{name, {}},
                          DType::float32,
                          {4},
                          std::make_shared<StoredTensor>(DType::float32, Dims{4}, shards, locate),
                          {}};
        };
        constexpr std::uint32_t right = 0x190a55ad;  // zlib.crc32(bytes(32))
        const Check check =
            byte_check("checksums", checkpoint_of({view("a", 0, 1), view("b", 4, 1), view("c", 8, right)}));
        Names blamed;
        for (const Finding& finding : check.findings) {
            blamed.push_back(finding.tensor + " " + std::to_string(finding.rank));
        }
        QCOMPARE(blamed, (Names{"a 5", "b 5"}));
    }

    void a_hole_does_not_hide_the_shards_around_it() {
        const Tensor tensor = vector_of("w", 6, {shard_holding({1, 2}, 0, 0), shard_holding({3, not_a_number}, 4, 2)});
        QCOMPARE(firsts_in(byte_check("nan", checkpoint_of({tensor}))), (std::map<int, Dims>{{2, {5}}}));
    }

    void nan_in_a_buckets_padding_is_no_failure() {
        const Dims as_megatron_cuts{16, 64, 256, 272, 300, 320, 330};
        QCOMPARE(status_of_bucket(as_megatron_cuts, 20), CheckStatus::pass);
        QCOMPARE(status_of_bucket(as_megatron_cuts, 280), CheckStatus::pass);
        QCOMPARE(status_of_bucket(as_megatron_cuts, 319), CheckStatus::pass);
        for (const std::int64_t parameter : {15, 64, 255, 271, 329}) {
            QCOMPARE(status_of_bucket(as_megatron_cuts, parameter), CheckStatus::fail);
        }
        QCOMPARE(status_of_bucket({330}, 20), CheckStatus::warn);
        QCOMPARE(status_of_bucket({330}, 128), CheckStatus::fail);
    }

    void gaps_in_layers_and_experts_are_named() {
        const Check check = checks::check_numbering(checkpoint_with(
            {"layers.0.experts.0.w", "layers.0.experts.2.w", "layers.4.w", "layers.6.w", "vision.blocks_0.w",
             "vision.blocks_1.w", "mlp.2.weight", "optimizer.layers.9.w", "x.layers.3.lora_A.weight"}));
        QCOMPARE(check.status, CheckStatus::warn);
        Names found;
        for (const Finding& finding : check.findings) found.push_back(finding.tensor + ": " + finding.message);
        QCOMPARE(found, (Names{"layers.*: the numbers go up to 6 but lack 1 to 3, 5",
                               "layers.0.experts.*: the numbers go up to 2 but lack 1"}));
        QCOMPARE(checks::check_numbering(checkpoint_with({"h.0.w", "h.1.w"})).status, CheckStatus::pass);
        QCOMPARE(checks::check_numbering(checkpoint_with({"w"})).status, CheckStatus::skip);
    }

    void only_an_empty_weight_fails() {
        const auto status_of = [](const char* name) {
            const Tensor empty = tensor_of({name, DType::float32, {0}, ""});
            return checks::check_empty_weights(checkpoint_of({empty, broadcast_tensor("w", {4})})).status;
        };
        QCOMPARE(status_of("q_proj.weight"), CheckStatus::fail);
        QCOMPARE(status_of("queue"), CheckStatus::pass);
        QCOMPARE(checks::check_empty_weights({}).status, CheckStatus::fail);
        QCOMPARE(status_of("q_proj._extra_state"), CheckStatus::pass);
        QCOMPARE(status_of("optimizer.state.0.exp_avg"), CheckStatus::pass);
    }
};

SHARDWRIGHT_SUITE(ChecksTest)

}  // namespace shardwright::test

#include "checks_test.moc"
