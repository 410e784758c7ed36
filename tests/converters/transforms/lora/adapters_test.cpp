#include <cmath>

#include "converters/transforms/lora/merge.h"
#include "tests/support/floats.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

using Shapes = std::vector<std::pair<std::string, Dims>>;

constexpr const char* usual_config = R"({"peft_type": "LORA", "r": 2, "lora_alpha": 4})";

/// The numbers depend on the shape and on the place in the list only.
Checkpoint random_model(const Shapes& shapes, const std::string& label = "base") {
    Checkpoint checkpoint;
    checkpoint.label = label;
    Dice dice(label.size());
    for (const auto& [name, shape] : shapes) {
        checkpoint.tensors.push_back(tensor_of(random_floats(dice, shape).named(name)));
    }
    return checkpoint;
}

lora::Adapter adapter_of(const Shapes& shapes, const std::string& settings = usual_config,
                         const std::string& file = "adapter_config.json") {
    Checkpoint checkpoint = random_model(shapes, "adapter");
    if (!settings.empty()) checkpoint.side_files.push_back(memory_source(settings, file, file));
    return {std::move(checkpoint)};
}

lora::Adapter with_alpha(const Shapes& shapes) {
    return {random_model(shapes, "adapter"), 1, 4};
}

Shapes peft_pair(const std::string& module = "model.layers.0.q_proj", const Dims& a = {2, 6}, const Dims& b = {4, 2}) {
    return {{"base_model.model." + module + ".lora_A.weight", a}, {"base_model.model." + module + ".lora_B.weight", b}};
}

Shapes operator+(Shapes first, const Shapes& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

Checkpoint usual_base() {
    return random_model({{"model.layers.0.q_proj.weight", {4, 6}}, {"model.norm.weight", {6}}});
}

lora::Merge merged(const Checkpoint& base, const std::vector<lora::Adapter>& adapters,
                   const lora::MergeOptions& options = {}) {
    lora::Merge merge = lora::merge(Model::of(base), adapters, options);
    merge.require_fit();
    return merge;
}

/// `weight + 2 * sum over k < 2 of term(index, k)`.
std::vector<float> naive_merge(const Tensor& weight, const std::function<float(const Dims&, std::int64_t)>& term) {
    const Floats values = floats_of(weight);
    return tabulated(Box::whole(weight.shape),
                     [&](const Dims& at) { return values.at(at) + 2 * (term(at, 0) + term(at, 1)); });
}

std::vector<float> naive_matrix_merge(const Tensor& weight, const lora::Adapter& adapter) {
    const Floats a = floats_of(adapter.checkpoint.tensors[0]);
    const Floats b = floats_of(adapter.checkpoint.tensors[1]);
    return naive_merge(weight, [&](const Dims& at, std::int64_t k) { return b.at({at[0], k}) * a.at({k, at[1]}); });
}

std::vector<float> result_of(const lora::Merge& merge, std::size_t index = 0) {
    return floats_of(merge.model.checkpoint.tensors.at(index)).values;
}

/// Gives the element at `index` of `tensor` another value.
void set_element(Tensor& tensor, std::size_t index, float value) {
    Floats floats = floats_of(tensor);
    floats.values.at(index) = value;
    tensor = tensor_of(floats.named(tensor.name));
}

lora::Report measured(const lora::Merge& merge) {
    for (const Tensor& weight : merge.updated) std::ignore = bytes_of(weight);
    merge.require_effect();
    return merge.report();
}

std::string config_with(const std::string& setting) {
    return R"({"r": 2, "lora_alpha": 4, )" + setting + "}";
}

}  // namespace

class AdaptersTest : public QObject {
    Q_OBJECT

private slots:
    void wrappers_are_recognised_and_reported() {
        const lora::Adapter adapter = adapter_of(peft_pair());
        for (const char* name :
             {"module.model.layers.0.q_proj.weight", "layers.0.q_proj.weight",
              "_orig_mod.model.layers.0._checkpoint_wrapped_module.q_proj.weight",
              "language_model.model.layers.0.q_proj.weight", "model_params.model.layers.0.q_proj.weight.value"}) {
            const Checkpoint base = random_model({{name, {4, 6}}});
            const lora::Merge merge = merged(base, {adapter});
            QVERIFY(result_of(merge) == naive_matrix_merge(base.tensors[0], adapter));
            VERIFY_MENTIONS(merge.plan.notices.at(0).text, "prefix", name);
        }
        const lora::Adapter raw =
            adapter_of({{"module.base_model.model.model.layers.0.q_proj.lora_A.default.weight", {2, 6}},
                        {"module.base_model.model.model.layers.0.q_proj.lora_B.default.weight", {4, 2}}});
        QVERIFY(result_of(merged(usual_base(), {raw})) == naive_matrix_merge(usual_base().tensors[0], raw));
    }

    void an_unknown_prefix_is_not_guessed_but_can_be_stripped() {
        const Checkpoint base = random_model({{"decoder.layers.0.q_proj.weight", {4, 6}}});
        const lora::Adapter adapter = adapter_of(peft_pair());
        VERIFY_REFUSED(merged(base, {adapter}), "q_proj.lora_A.weight", "--strip-prefix decoder.");
        QVERIFY(result_of(merged(base, {adapter}, {.renaming = {{"decoder."}}})) ==
                naive_matrix_merge(base.tensors[0], adapter));
        const Checkpoint twice =
            random_model({{"layers.0.q_proj.weight", {4, 6}}, {"module.layers.0.q_proj.weight", {4, 6}}});
        VERIFY_REFUSED(merged(twice, {adapter}), "could be", "'module.layers.0.q_proj.weight'");
    }

    void a_tensor_that_does_not_fit_is_named_with_the_cause() {
        const auto merge = [](const Shapes& shapes) { return merged(usual_base(), {adapter_of(shapes)}); };
        VERIFY_REFUSED(merge(peft_pair() + peft_pair("model.layers.1.q_proj")), "layers.1.q_proj.lora_A",
                       "more layers");
        VERIFY_REFUSED(merge(peft_pair("model.layers.0.q_proj", {2, 7})), "lora_A", "2×7", "4×6", "another model");
        VERIFY_REFUSED(merge(peft_pair("model.layers.0.q_proj", {3, 6}, {4, 3})), "rank is 3", "says 2");
        VERIFY_REFUSED(merge(peft_pair("model.layers.0.q_proj", {0})), "lora_A", "empty", "ZeRO-3");
        VERIFY_REFUSED(merge(peft_pair("model.layers.0.q_proj", {12}, {8})), "lora_A", "flat");
        VERIFY_REFUSED(merge({peft_pair()[0]}), "lora_A", "B is missing");
        VERIFY_REFUSED(merge(peft_pair() + Shapes{{"base_model.model.score.weight", {2, 6}}}), "score.weight",
                       "new head");
        VERIFY_REFUSED(merge(peft_pair() + Shapes{{"model.layers.0.q_proj.lora_E", {2, 1}}}), "lora_E", "variant");
        VERIFY_REFUSED(merge(peft_pair() + Shapes{{"model.norm.weight", {6, 2}}}), "model.norm.weight", "6×2");
        VERIFY_REFUSED(merge(peft_pair() + Shapes{{"model.norm.weight", {7}}}), "model.norm.weight", "another model");
        VERIFY_REFUSED(merge({}), "adapter", "empty");
        VERIFY_REFUSED(merged(random_model(peft_pair()), {{usual_base()}}), "not a LoRA adapter", "swapped");
        VERIFY_REFUSED(merged(random_model({{"conv.weight", {4, 3, 3, 3}}}),
                              {adapter_of(peft_pair("conv", {2, 6, 3, 3}, {4, 1, 1, 1}))}),
                       "conv.lora_A", "groups");
        for (const DType dtype : {DType::int8, DType::float8_e4m3fn}) {
            const Array weight{"model.layers.0.q_proj.weight", dtype, {4, 6}, std::string(24, '\1')};
            VERIFY_REFUSED(merged(checkpoint_of({tensor_of(weight)}), {adapter_of(peft_pair())}), "q_proj.weight",
                           "quantised");
        }
    }

    void a_variant_that_must_not_merge_is_refused_data() {
        QTest::addColumn<QString>("setting");
        QTest::addColumn<QString>("reason");
        const auto row = [](const char* setting, const char* reason) { QTest::newRow(setting) << setting << reason; };
        for (const char* start : {"pissa_niter_4", "OLoRA", "corda", "loftq", "astra", "lora_ga"}) {
            QTest::newRow(start) << QString(R"("init_lora_weights": "%1")").arg(start) << "rewrites the base";
        }
        row(R"("alora_invocation_tokens": [1])", "invocation");
        row(R"("arrow_config": {"top_k": 3})", "routes");
        row(R"("use_qalora": true)", "QA-LoRA");
        row(R"("layer_replication": [[0, 1], [0, 1]])", "longer model");
        row(R"("use_bdlora": {"nblocks": 2})", "use_bdlora");
        row(R"("kasa_config": {"beta": 1})", "kasa_config");
        row(R"("lora_ga_config": {"scale": "stable"})", "lora_ga_config");
        row(R"("velora_config": {"scale": 1})", "velora_config");
        row(R"("monteclora_config": {"num_samples": 8})", "monteclora_config");
        row(R"("peft_type": "ADALORA")", "ADALORA");
        row(R"("use_dora": true)", "lora_magnitude_vector");
        row("\"alpha_pattern\": {\"(q\": 1}", "alpha_pattern");
    }
    void a_variant_that_must_not_merge_is_refused() {
        QFETCH(QString, setting);
        QFETCH(QString, reason);
        const std::string config = config_with(setting.toStdString());
        VERIFY_REFUSED(merged(usual_base(), {adapter_of(peft_pair(), config)}), reason.toStdString());
    }

    void alpha_is_never_guessed() {
        VERIFY_REFUSED(merged(usual_base(), {adapter_of(peft_pair(), "")}), "adapter_config.json", "--alpha");
        VERIFY_REFUSED(merged(usual_base(), {adapter_of(peft_pair(), R"({"r": 2})")}), "lora_alpha", "--alpha");
        VERIFY_REFUSED(merged(usual_base(), {adapter_of({{"w_lora_a", {6, 2}}}, "")}), "qwix", "--alpha");
        const lora::Adapter told = with_alpha(peft_pair());
        QVERIFY(result_of(merged(usual_base(), {told})) == naive_matrix_merge(usual_base().tensors[0], told));
    }

    void overlapping_patterns_are_a_warning_where_their_order_is_lost() {
        const auto with = [](const char* patterns) {
            return merged(usual_base(),
                          {adapter_of(peft_pair(), fmt::format(R"({{"r": 2, "lora_alpha": 1, {}}})", patterns))});
        };
        const lora::Merge sorted = with(R"("alpha_pattern": {"0.q_proj": 4, "proj": 9, "q_proj": 40})");
        QCOMPARE(sorted.plan.weights.at(0).contributions.at(0).scale, 2);
        const Diagnostic* overlap = find_code(sorted.plan.notices, "patterns-overlap");
        QVERIFY(overlap != nullptr);
        QCOMPARE(overlap->severity, Severity::warning);
        VERIFY_MENTIONS(overlap->text, "'0.q_proj'", "'q_proj'");

        const lora::Merge ordered = with(R"("alpha_pattern": {"q_proj": 40, "0.q_proj": 4})");
        QCOMPARE(ordered.plan.weights.at(0).contributions.at(0).scale, 20);
        QVERIFY(find_code(ordered.plan.notices, "patterns-overlap") == nullptr);
        const lora::Merge ranked = with(R"("rank_pattern": {"0.q_proj": 4, "q_proj": 2})");
        QVERIFY(find_code(ranked.plan.notices, "patterns-overlap") == nullptr);
    }

    void patterns_that_compile_to_megabytes_are_refused() {
        const std::string config = config_with(R"("rank_pattern": {"\\pL{200}": 2})");
        VERIFY_REFUSED(merged(usual_base(), {adapter_of(peft_pair(), config)}), "adapter_config.json",
                       "repeat too much");
    }

    void a_vast_number_of_heads_is_refused() {
        const std::string owner = "layers.0.attn.attn_vec_einsum.w_lora_";
        const lora::Adapter adapter = with_alpha({{owner + "a", {16'385, 1, 1}}, {owner + "b", {1, 4}}});
        const Checkpoint base = random_model({{"model.layers.0.self_attn.o_proj.weight", {4, 16'385}}});
        VERIFY_REFUSED(merged(base, {adapter}), "w_lora_a", "16385 heads");
    }

    void a_merge_that_would_change_nothing_is_refused() {
        lora::Adapter untrained = adapter_of(peft_pair());
        untrained.checkpoint.tensors[1] = tensor_of(Floats{{4, 2}, std::vector<float>(8)}.named(peft_pair()[1].first));
        VERIFY_REFUSED(merged(usual_base(), {untrained}), "changes no weight", "q_proj", "all zeros");
        lora::Adapter opposite = adapter_of(peft_pair());
        opposite.scale = -1;
        VERIFY_REFUSED(merged(usual_base(), {adapter_of(peft_pair()), opposite}).probe_effect(), "changes no weight",
                       "cancel");
        opposite.scale = 0;
        VERIFY_REFUSED(merged(usual_base(), {opposite}), "changes no weight", "of 0");
    }

    void an_update_that_is_not_finite_is_refused() {
        lora::Adapter diverged = adapter_of(peft_pair());
        diverged.checkpoint.tensors[1] =
            tensor_of(Floats{{4, 2}, {1, 1, 1, NAN, 1, 1, 1, 1}}.named(peft_pair()[1].first));
        VERIFY_REFUSED(merged(usual_base(), {diverged}), "q_proj.lora_B", "NaN");
        lora::Adapter saved = adapter_of(peft_pair() + Shapes{{"model.norm.weight", {6}}});
        set_element(saved.checkpoint.tensors[2], 5, -INFINITY);
        VERIFY_REFUSED(merged(usual_base(), {saved}), "model.norm.weight", "NaN");
        Checkpoint masked = usual_base();
        set_element(masked.tensors[1], 5, -INFINITY);
        QCOMPARE(merged(masked, {saved}).plan.weights.size(), 2U);
    }

    void a_nan_in_the_base_is_reported_and_hides_nothing() {
        for (const float odd : {NAN, INFINITY}) {
            Checkpoint base = usual_base();
            set_element(base.tensors[0], 7, odd);
            lora::Adapter adapter = adapter_of(peft_pair());
            const lora::Report report = measured(merged(base, {adapter}));
            QCOMPARE(report.notices.size(), 1U);
            VERIFY_MENTIONS(report.notices[0].text, "The base has infinite or NaN", "q_proj");
            adapter.scale = 1e39;
            VERIFY_REFUSED(measured(merged(base, {adapter})), "q_proj.weight", "infinite or NaN");
        }
    }

    void a_cast_does_not_count_as_a_change() {
        Checkpoint base = usual_base();
        base.tensors[0] = tensor_of(Floats{{4, 6}, std::vector(24, 1.001F)}.named(base.tensors[0].name));
        lora::Adapter faint = adapter_of(peft_pair());
        faint.scale = 1e-5;
        QCOMPARE(measured(merged(base, {faint})).weights.size(), 1U);
        VERIFY_REFUSED(measured(merged(base, {faint}, {DType::bfloat16})), "changes no weight", "rounding");
        VERIFY_REFUSED(merged(base, {adapter_of(peft_pair()), faint}, {DType::bfloat16}), "this adapter changes no");
    }

    void dora_may_have_trained_its_magnitudes_alone() {
        Checkpoint base = usual_base();
        base.tensors[0] = tensor_of(Floats{{4, 4}, std::vector(16, 1.0F)}.named(base.tensors[0].name));
        lora::Adapter dora = adapter_of(peft_pair("model.layers.0.q_proj", {2, 4}) +
                                        Shapes{{"model.layers.0.q_proj.lora_magnitude_vector", {4}}});
        std::vector<Tensor>& tensors = dora.checkpoint.tensors;
        tensors[1] = tensor_of(Floats{{4, 2}, std::vector<float>(8)}.named(tensors[1].name));
        tensors[2] = tensor_of(Floats{{4}, {2, 2, 2.000001F, 2}}.named(tensors[2].name));
        VERIFY_REFUSED(merged(base, {dora}), "changes no weight", "all zeros");
        set_element(tensors[2], 3, 3);
        QCOMPARE(result_of(merged(base, {dora})).back(), 1.5F);
        dora.scale = 0.5;
        VERIFY_MENTIONS(merged(base, {dora}).plan.notices.at(0).text, "scale", "magnitudes apply in full");
    }

    void fan_in_fan_out_yields_to_the_shapes() {
        const Checkpoint base = random_model({{"q_proj.weight", {6, 6}}, {"v_proj.weight", {4, 6}}});
        const std::string config = config_with(R"("fan_in_fan_out": true)");
        const Shapes square = peft_pair("q_proj", {2, 6}, {6, 2});
        const lora::Adapter both = adapter_of(square + peft_pair("v_proj"), config);
        const lora::Merge merge = merged(base, {both});
        QVERIFY(result_of(merge) == naive_matrix_merge(base.tensors[0], both));
        VERIFY_MENTIONS(merge.plan.notices.at(0).text, "fan_in_fan_out", "ignored");
        QVERIFY(result_of(merged(base, {adapter_of(square, config)})) != result_of(merge));
    }

    void what_the_config_promises_must_be_there() {
        const auto harm_of = [](const std::string& setting) {
            const lora::Merge merge = merged(usual_base(), {adapter_of(peft_pair(), config_with(setting))});
            const Diagnostic* found = find_code(merge.model.checkpoint.notices, "adapter-incomplete");
            return found != nullptr && found->severity == Severity::harm ? found->text : "";
        };
        VERIFY_MENTIONS(harm_of(R"("lora_bias": true)"), "lora_bias");
        VERIFY_MENTIONS(harm_of(R"("trainable_token_indices": [1])"), "trainable_token_indices");
        VERIFY_MENTIONS(harm_of(R"("modules_to_save": ["classifier", "norm"])"), "'norm' in modules_to_save");
        QCOMPARE(harm_of(R"("modules_to_save": ["classifier"])"), "");
        VERIFY_REFUSED(merged(usual_base(), {adapter_of(peft_pair() + Shapes{{"foo.original_module.weight", {6}}})}),
                       "foo.weight");
    }

    void each_reason_is_a_sentence() {
        lora::Adapter adapter = adapter_of(peft_pair());
        adapter.checkpoint.tensors[0] = tensor_of({peft_pair()[0].first, DType::int8, {2, 6}, std::string(12, '\1')});
        VERIFY_REFUSED(merged(usual_base(), {adapter}), "are needed.");
    }

    void a_renamed_weight_comes_before_its_namesake() {
        const Checkpoint base = random_model({{"q.weight", {4, 6}}, {"ema.q.weight", {4, 6}}});
        QCOMPARE(merged(base, {adapter_of(peft_pair("q"))}, {.renaming = {{"ema."}}}).plan.weights.at(0).name,
                 "ema.q.weight");
    }

    void what_cannot_be_taken_out_or_combined_is_refused() {
        lora::Adapter saved = adapter_of(peft_pair() + Shapes{{"model.norm.weight", {6}}});
        const lora::Adapter other = adapter_of(Shapes{{"model.norm.weight", {6}}} + peft_pair());
        VERIFY_REFUSED(merged(usual_base(), {saved, other}), "model.norm.weight", "other values");
        QCOMPARE(merged(usual_base(), {saved, saved}).plan.weights.size(), 2U);
        saved.scale = -1;
        VERIFY_REFUSED(merged(usual_base(), {saved}), "model.norm.weight", "negative");
        lora::Adapter dora = adapter_of(peft_pair() + Shapes{{"model.layers.0.q_proj.lora_magnitude_vector", {4}}});
        dora.scale = -1;
        VERIFY_REFUSED(merged(usual_base(), {dora}), "DoRA", "negative");
    }

    void dora_takes_whole_rows_whatever_the_tiles() {
        Dice dice(3);
        const Floats weight = random_floats(dice, {5, 3000});
        const lora::Adapter adapter =
            adapter_of(peft_pair("q", {2, 3000}, {5, 2}) + Shapes{{"q.lora_magnitude_vector", {5}}});
        const Checkpoint base = checkpoint_of({scattered(dice, weight.named("q.weight"))});
        const std::vector<float> direction = naive_matrix_merge(base.tensors[0], adapter);
        const std::vector<float> lengths = floats_of(adapter.checkpoint.tensors[2]).values;
        const std::vector<float> found =
            result_of(merged(base, {adapter}, {.engine = {.threads = 3, .memory = 100'000}}));
        for (std::size_t row = 0; row < 5; ++row) {
            double squares = 0;
            for (std::size_t i = row * 3000; i < (row + 1) * 3000; ++i) squares += direction[i] * direction[i];
            for (std::size_t i = row * 3000; i < (row + 1) * 3000; ++i) {
                QVERIFY(std::abs(found[i] - direction[i] * lengths[row] / std::sqrt(squares)) < 1e-7);
            }
        }
    }

    void nemo_layers_meet_whether_stacked_or_not() {
        const Checkpoint stack = random_model({{"decoder.layers.mlp.linear_fc2.weight", {3, 4, 6}}});
        const std::string old_layer = "model.decoder.layers.1.mlp.adapter_layer.lora_4htoh_adapter.";
        const lora::Adapter one =
            adapter_of({{old_layer + "linear_in.weight", {2, 6}}, {old_layer + "linear_out.weight", {4, 2}}},
                       "peft:\n  lora_tuning:\n    adapter_dim: 2\n    alpha: 4\n", "model_config.yaml");
        Floats a = floats_of(one.checkpoint.tensors[0]);
        Floats b = floats_of(one.checkpoint.tensors[1]);
        QVERIFY(result_of(merged(stack, {one})) == naive_merge(stack.tensors[0], [&](const Dims& at, std::int64_t k) {
                    return at[0] == 1 ? b.at({at[1], k}) * a.at({k, at[2]}) : 0;
                }));

        const Checkpoint layers =
            random_model({{"layers.0.linear_fc2.weight", {4, 6}}, {"layers.1.linear_fc2.weight", {4, 6}}});
        const lora::Adapter all = adapter_of({{"layers.linear_fc2.adapter.linear_in.weight", {2, 2, 6}},
                                              {"layers.linear_fc2.adapter.linear_out.weight", {2, 4, 2}}},
                                             "peft: {dim: 2, alpha: 4}", "run_config.yaml");
        a = floats_of(all.checkpoint.tensors[0]);
        b = floats_of(all.checkpoint.tensors[1]);
        QVERIFY(result_of(merged(layers, {all}), 1) ==
                naive_merge(layers.tensors[1],
                            [&](const Dims& at, std::int64_t k) { return b.at({1, at[0], k}) * a.at({1, k, at[1]}); }));
    }

    void nemo_adapters_whose_rows_are_in_doubt_are_refused() {
        const Checkpoint base = random_model({{"mlp.linear_fc1.weight", {4, 6}}});
        VERIFY_REFUSED(merged(base, {with_alpha({{"mlp.linear_fc1.adapter.adapter_up.linear_in.weight", {2, 6}}})}),
                       "CanonicalLoRA");
        const char* settings =
            "model_transform: {dim: 2}\nconfig: {gated_linear_unit: false, tensor_model_parallel_size: 2}";
        const Shapes pair{{"mlp.linear_fc1.adapter.linear_in.weight", {2, 6}},
                          {"mlp.linear_fc1.adapter.linear_out.weight", {4, 2}}};
        VERIFY_REFUSED(merged(base, {adapter_of(pair, settings, "context/model.yaml")}), "linear_out",
                       "gated_linear_unit");
    }

    void an_ambiguous_einsum_goes_by_its_name_or_is_refused() {
        const auto pair = [](const std::string& layer) {
            return with_alpha({{layer + ".w_lora_a.value", {3, 2}}, {layer + ".w_lora_b.value", {2, 3, 3}}});
        };
        const Checkpoint base = random_model({{"q_einsum.w.value", {3, 3, 3}}, {"mystery.w.value", {3, 3, 3}}});
        const Floats a = floats_of(pair("q_einsum").checkpoint.tensors[0]);
        const Floats b = floats_of(pair("q_einsum").checkpoint.tensors[1]);
        QVERIFY(result_of(merged(base, {pair("q_einsum")})) ==
                naive_merge(base.tensors[0], [&](const Dims& at, std::int64_t k) {
                    return a.at({at[1], k}) * b.at({k, at[0], at[2]});
                }));
        VERIFY_REFUSED(merged(base, {pair("mystery")}), "mystery.w.value", "several ways");
    }

    void a_flattened_dot_general_is_unflattened() {
        const Checkpoint base = random_model({{"out.kernel.value", {2, 3, 5}}});
        const lora::Adapter adapter =
            with_alpha({{"out.kernel_lora_a.value", {6, 2}}, {"out.kernel_lora_b.value", {2, 5}}});
        const Floats a = floats_of(adapter.checkpoint.tensors[0]);
        const Floats b = floats_of(adapter.checkpoint.tensors[1]);
        QVERIFY(result_of(merged(base, {adapter})) == naive_merge(base.tensors[0], [&](const Dims& at, std::int64_t k) {
                    return a.at({at[0] * 3 + at[1], k}) * b.at({k, at[2]});
                }));
    }

    void a_tunix_adapter_merges_into_hugging_face_weights() {
        const Checkpoint base = random_model(
            {{"model.layers.0.self_attn.k_proj.weight", {6, 5}}, {"model.layers.0.self_attn.v_proj.weight", {6, 5}}});
        const lora::Adapter adapter =
            with_alpha({{"model_params.layers.0.attn.kv_einsum.w_lora_a.value", {5, 2}},
                        {"model_params.layers.0.attn.kv_einsum.w_lora_b.value", {2, 2, 2, 3}}});
        const Floats a = floats_of(adapter.checkpoint.tensors[0]);
        const Floats b = floats_of(adapter.checkpoint.tensors[1]);
        for (const std::int64_t which : {0, 1}) {
            QVERIFY(result_of(merged(base, {adapter}), which) ==
                    naive_merge(base.tensors[which], [&](const Dims& at, std::int64_t k) {
                        return a.at({at[1], k}) * b.at({k, which, at[0] / 3, at[0] % 3});
                    }));
        }
    }

    void a_full_save_is_its_own_base_and_loses_its_factors() {
        const Checkpoint save =
            random_model({{"w1.kernel", {6, 4}}, {"w1.kernel_lora_a", {6, 2}}, {"w1.kernel_lora_b", {2, 4}}});
        const lora::Merge merge = merged(save, {{save, 1, 4}});
        QCOMPARE(names_of(merge.model.checkpoint), Names{"w1.kernel"});
        const Floats a = floats_of(save.tensors[1]);
        const Floats b = floats_of(save.tensors[2]);
        QVERIFY(result_of(merge) == naive_merge(save.tensors[0], [&](const Dims& at, std::int64_t k) {
                    return a.at({at[0], k}) * b.at({k, at[1]});
                }));
    }
};

SHARDWRIGHT_SUITE(AdaptersTest)

}  // namespace shardwright::test

#include "adapters_test.moc"
