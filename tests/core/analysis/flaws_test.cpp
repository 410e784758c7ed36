#include "core/analysis/flaws.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "converters/checks/model_facts.h"
#include "core/analysis/checks/byte_checks.h"
#include "core/analysis/statistics.h"
#include "core/checkpoint/cast.h"
#include "tests/support/matrices.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

constexpr const char* llama = R"({"model_type": "llama", "vocab_size": 64})";

/// "zeros fail w" for each tensor with a finding, or a complaint if `stats` does not flag just the same tensors.
Names verdicts(std::vector<Tensor> tensors, const std::string& config = "{}") {
    Checkpoint checkpoint = checkpoint_of(std::move(tensors));
    checkpoint.side_files = {memory_source(config, "config.json", "config.json")};
    const ModelFacts facts = checks::model_facts_of(Model::of(checkpoint));
    const EngineOptions small_tiles{2, 64 * kibibyte};
    Progress progress;
    std::set<std::string> lines;
    std::set<std::string> validated;
    for (const Check& check :
         checks::check_bytes(checkpoint, {.stored = checkpoint, .facts = facts}, small_tiles, progress)) {
        for (const Finding& finding : check.findings) {
            lines.insert(check.name + " " + std::string(name_of(check.status)) + " " + finding.tensor);
            validated.insert(finding.tensor);
        }
    }
    std::set<std::string> measured;
    for (const TensorStatistics& tensor :
         statistics_of(Engine(small_tiles, progress), checkpoint.tensors, {.facts = facts})) {
        if (!tensor.flaws.empty() || tensor.has_odd_shard()) measured.insert(tensor.name);
    }
    if (measured != validated) lines.insert("stats disagrees");
    return {lines.begin(), lines.end()};
}

/// 64 rows of 48 between 0.5 and 1.5, with `value` in the elements [begin, end).
Matrix weights_with(float value, std::int64_t begin, std::int64_t end) {
    Matrix matrix = Matrix::random(1, 64, 48).mapped([](float x) { return 1 + x / 2; });
    std::fill(matrix.values.begin() + begin, matrix.values.begin() + end, value);
    return matrix;
}

constexpr std::int64_t row_length = 48;
constexpr std::int64_t all_elements = 64 * row_length;

Tensor matrix_of(const std::string& name, float value) {
    return tensor_of(weights_with(value, 0, all_elements).array(name));
}

Tensor gains_of(const std::string& name, float value) {
    return tensor_of(array_of(name, DType::float32, {16}, std::vector<float>(16, value)));
}

/// The longest run of zeros, and of two alike the first.
Dims naive_zeros(const std::vector<float>& values) {
    Dims longest{0, 0};
    for (std::int64_t begin = 0, end = 0; end <= std::ssize(values); ++end) {
        if (end < std::ssize(values) && values[end] == 0) continue;
        if (end - begin > longest[1] - longest[0]) longest = {begin, end};
        begin = end + 1;
    }
    return longest;
}

}  // namespace

class FlawsTest : public QObject {
    Q_OBJECT

private slots:
    void the_longest_stretch_is_that_of_a_naive_loop_however_it_is_cut() {
        for (std::uint64_t seed = 0; seed < 200; ++seed) {
            Dice dice(seed);
            constexpr std::int64_t count = 3000;
            std::vector<float> values(count, 1);
            for (const std::int64_t least : {1, 1, 64}) {
                const std::int64_t length = dice.between(least, 200);
                std::fill_n(values.begin() + dice.between(0, count - length), length, dice.one_in(2) ? 0.0F : -0.0F);
            }
            const Elements elements{DType::float32, std::as_bytes(std::span(values)).data()};
            Stretches found(count);
            for (std::int64_t end = count; end > 0;) {
                const std::int64_t begin = std::max<std::int64_t>(0, end - dice.between(1, 300));
                Stretches part(count);
                part.scan(elements.from(begin), end - begin, begin);
                found.merge(part);
                end = begin;
            }
            found.finish();
            QCOMPARE((Dims{found.of_zeros().begin, found.of_zeros().end}), naive_zeros(values));
        }
    }

    void a_blank_or_infinite_weight_fails_in_any_dtype() {
        for (const auto& [dtype, tiny] : {std::pair(DType::float32, 1e-42F),
                                          {DType::bfloat16, 1e-39F},
                                          {DType::float16, 1e-6F},
                                          {DType::float8_e4m3fn, 0x1p-8F},
                                          {DType::float8_e5m2, 0x1p-15F}}) {
            const auto judged = [as = dtype](float value) {
                return verdicts({cast(matrix_of("up.weight", value), as)});
            };
            QCOMPARE(judged(1), Names{});
            QCOMPARE(judged(0), Names{"zeros fail up.weight"});
            QCOMPARE(judged(tiny), Names{"subnormals fail up.weight"});
        }
        QCOMPARE(verdicts({tensor_of(array_of("w", DType::float64, {2, 4}, std::vector<double>(8, 1e-310)))}),
                 Names{"subnormals fail w"});
        QCOMPARE(verdicts({tensor_of(array_of("q.qweight", DType::int32, {2, 4}, std::vector<int>(8, 0)))}),
                 Names{"zeros fail q.qweight"});
        QCOMPARE(verdicts({tensor_of(weights_with(-INFINITY, 7, 8).array("w"))}), Names{"infinities fail w"});
        QCOMPARE(verdicts({matrix_of("optimizer.state.fp32_param.fc1.weight", 0)}),
                 Names{"zeros fail optimizer.state.fp32_param.fc1.weight"});
    }

    void a_stretch_is_judged_by_its_shape_and_share_data() {
        QTest::addColumn<std::string>("name");
        QTest::addColumn<float>("value");
        QTest::addColumn<Dims>("range");
        QTest::addColumn<std::string>("verdict");
        const auto add = [](const char* title, const char* name, float value, const Dims& range, const char* verdict) {
            QTest::newRow(title) << std::string(name) << value << range << std::string(verdict);
        };
        add("a hole", "fc.weight", 0, {1000, 1128}, "zeros fail");
        add("a tail", "lm_head.weight", 0, {all_elements - 200, all_elements}, "zeros fail");
        add("half of the rows", "fc.weight", 0, {32 * row_length, all_elements}, "zeros fail");
        add("many rows", "fc.weight", 0, {8 * row_length, 24 * row_length}, "zeros warn");
        add("pruned rows", "fc.weight", 0, {8 * row_length, 11 * row_length}, "");
        add("padding rows", "fc.weight", 0, {56 * row_length, all_elements}, "");
        add("untrained tokens", "lm_head.weight", 0, {52 * row_length, all_elements}, "");
        add("a quarter of the tokens, ending the file", "lm_head.weight", 0, {48 * row_length, all_elements},
            "zeros fail");
        add("half of the tokens, inside the file", "lm_head.weight", 0, {16 * row_length, 48 * row_length}, "");
        add("most of a table of unknown size", "shared.weight", 0, {16 * row_length, all_elements}, "zeros fail");
        add("most tokens", "lm_head.weight", 0, {4 * row_length, 60 * row_length}, "zeros fail");
        add("sines of 0", "embed_positions.weight", 0, {0, row_length / 2}, "");
        add("subnormals", "output_layer.weight", 1e-42F, {1000, 1070}, "subnormals warn");
        add("a few subnormals", "fc.weight", 1e-42F, {1000, 1003}, "");
    }
    void a_stretch_is_judged_by_its_shape_and_share() {
        QFETCH(std::string, name);
        QFETCH(float, value);
        QFETCH(Dims, range);
        QFETCH(std::string, verdict);
        const Tensor tensor = tensor_of(weights_with(value, range[0], range[1]).array(name));
        QCOMPARE(verdicts({tensor}, llama), verdict.empty() ? Names{} : Names{verdict + " " + name});
    }

    void padding_is_alike_in_the_embedding_and_the_head() {
        const auto table = [](const char* name, std::int64_t tokens) {
            Matrix matrix = Matrix::random(1, 512, row_length);
            std::fill(matrix.values.begin() + tokens * row_length, matrix.values.end(), 0.0F);
            return tensor_of(matrix.array(name));
        };
        for (const char* config : {"{}", R"({"model_type": "llama", "vocab_size": 512})"}) {
            QCOMPARE(verdicts({table("embed_tokens.weight", 131), table("lm_head.weight", 131)}, config), Names{});
            QCOMPARE(verdicts({table("embed_tokens.weight", 512), table("lm_head.weight", 131)}, config),
                     Names{"zeros fail lm_head.weight"});
        }
    }

    void a_shard_of_zeros_fails() {
        QCOMPARE(verdicts({sharded(weights_with(0, 16 * row_length, 32 * row_length).array("fc.weight"), 0, 4)}),
                 (Names{"odd-shards warn fc.weight", "zeros fail fc.weight"}));
    }

    void sparse_weights_and_small_rows_of_float16_pass() {
        Matrix pruned = weights_with(0, 1000, 1128);
        for (std::int64_t i = 0; i < all_elements; i += 2) pruned.values[i] = 0;
        QCOMPARE(verdicts({tensor_of(pruned.array("fc.weight"))}), Names{});
        const Tensor faint = tensor_of(weights_with(1e-6F, row_length, 4 * row_length).array("fc.weight"));
        QCOMPARE(verdicts({cast(faint, DType::float16)}), Names{});
    }

    void what_may_be_zeros_passes() {
        for (const char* name : {"q_proj.bias", "bn3.weight", "bn1.running_mean", "attn.gate", "dense.vars.1"}) {
            QCOMPARE(verdicts({gains_of(name, 0)}, llama), Names{});
        }
        for (const char* name :
             {"q.lora_B.weight", "q.lora_B.default.weight", "q.kernel_lora_b.value", "embed.lora_embedding_A",
              "fc1.adapter.linear_out.weight", "optimizer.state.0.exp_avg", "pos_embed",
              "projector.mm_input_projection_weight", "controlnet_down_blocks.0.weight"}) {
            QCOMPARE(verdicts({matrix_of(name, 0)}), Names{});
        }
        QCOMPARE(verdicts({matrix_of("q.lora_A.weight", 0)}), Names{"zeros fail q.lora_A.weight"});
        QCOMPARE(verdicts({matrix_of("layers.0.gate_proj.weight", 0)}), Names{"zeros fail layers.0.gate_proj.weight"});
    }

    void a_norm_may_be_zeros_if_it_is_zero_centred() {
        const auto norms = [](float first, float second, float last) {
            return std::vector{gains_of("h.0.norm.weight", first), gains_of("h.1.norm.weight", second),
                               gains_of("norm.weight", last)};
        };
        QCOMPARE(verdicts(norms(0, 0, 0)), Names{});
        QCOMPARE(verdicts(norms(0, 0, 0), llama).size(), 3);
        QCOMPARE(verdicts(norms(1, 0, 1), R"({"model_type": "gemma2"})"), Names{});
        QCOMPARE(verdicts(norms(1, 0, 1)), Names{"zeros fail h.1.norm.weight"});
        QCOMPARE(verdicts(norms(1, 1, 0)), Names{"zeros fail norm.weight"});
    }

    void a_projection_starts_at_zero_in_every_layer_or_in_a_whole_new_one() {
        const auto zeroed = [](const Names& names) {
            std::vector<Tensor> tensors;
            for (const char* name : {"h.0.o_proj.weight", "h.0.down_proj.weight", "h.1.o_proj.weight",
                                     "h.1.down_proj.weight", "h.1.up_proj.weight"}) {
                tensors.push_back(matrix_of(name, std::ranges::count(names, name) > 0 ? 0 : 1));
            }
            return verdicts(tensors, llama);
        };
        QCOMPARE(zeroed({"h.0.o_proj.weight", "h.1.o_proj.weight"}), Names{});
        QCOMPARE(zeroed({"h.1.o_proj.weight", "h.1.down_proj.weight"}), Names{});
        QCOMPARE(zeroed({"h.1.down_proj.weight"}), Names{"zeros fail h.1.down_proj.weight"});
        QCOMPARE(zeroed({"h.1.o_proj.weight", "h.1.down_proj.weight", "h.1.up_proj.weight"}).size(), 3);
    }

    void a_mask_may_be_infinite() {
        const auto causal = [](const char* name, float kept) {
            return sharded(Matrix::of(32, 32, [=](auto i, auto j) { return j > i ? -INFINITY : kept; }).array(name), 1,
                           4);
        };
        QCOMPARE(verdicts({causal("h.0.attn.bias", 1), causal("causal_mask", 1)}), Names{});
        QCOMPARE(verdicts({causal("future", 0)}), Names{});
        QCOMPARE(verdicts({causal("fc.weight", 0)}).front(), "infinities fail fc.weight");
        QCOMPARE(verdicts({gains_of("observer.min_val", INFINITY), gains_of("callbacks.kth_value", INFINITY)}),
                 Names{});
        QCOMPARE(verdicts({gains_of("optimizer.state.0.exp_avg_sq", INFINITY)}),
                 Names{"infinities warn optimizer.state.0.exp_avg_sq"});
    }
};

SHARDWRIGHT_SUITE(FlawsTest)

}  // namespace shardwright::test

#include "flaws_test.moc"
