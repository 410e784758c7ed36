#include "converters/model/family_tensors.h"

#include <nlohmann/json.hpp>

#include "converters/checks/config_check.h"
#include "converters/model/expected_tensors.h"
#include "converters/model/hf_weights.h"
#include "converters/shardwright.h"
#include "converters/transforms/translate/translate.h"
#include "core/base/text.h"
#include "core/checkpoint/side_files.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

using recipes::WeightFault;

fs::path saved_folder(const std::string& family) {
    return corpus_folder() / ("megatron-hf-" + family) / "ckpt";
}

Checkpoint with_changed_config(Checkpoint checkpoint, const Json& changes) {
    const SharedSource file = side_file(checkpoint, "config.json");
    Json config = file ? parse_json(file->read_all(1 << 20), "config.json") : Json::object();
    config.merge_patch(changes);
    set_side_file(checkpoint, memory_source(dump_json(config), "config.json", "config.json"));
    return checkpoint;
}

/// What transformers saved.
Checkpoint saved_model(const std::string& family, const Json& changes = Json::object()) {
    return with_changed_config(open_checkpoint(saved_folder(family)), changes);
}

Checkpoint lacking_tensors(Checkpoint checkpoint, const std::string& glob) {
    std::erase_if(checkpoint.tensors, [&](const Tensor& tensor) { return glob_matches(glob, tensor.name); });
    return checkpoint;
}

Checkpoint with_further(Checkpoint checkpoint, const std::string& name, const Dims& shape = {4}) {
    checkpoint.tensors.push_back(broadcast_tensor(name, shape));
    return checkpoint;
}

/// "missing NAME", "shape NAME" or "unused NAME" for each.
Names weight_faults_of(const Checkpoint& checkpoint) {
    const auto report = recipes::compare_with_family(Model::of(checkpoint));
    if (!report) return {"not described"};
    Names faults;
    for (const WeightFault& fault : report->faults) {
        faults.push_back(Names{"missing ", "shape ", "unused "}[static_cast<std::size_t>(fault.kind)] + fault.name);
    }
    return faults;
}

Family family_with(const std::string& tensors) {
    return {nlohmann::ordered_json::parse(R"({"model_type": "mine", "tensors": )" + tensors + "}"), "mine.json"};
}

}  // namespace

class FamilyTensorsTest : public QObject {
    Q_OBJECT

private slots:
    void every_built_in_family_lists_a_model_from_its_defaults() {
        for (const Family* family : Families::with()->all()) {
            // These have no default for some sizes.
            const Json sizes{{"n_routed_experts", 2}, {"num_experts", 2}, {"num_local_experts", 2}};
            const Model model =
                Model::of(with_changed_config(with_changed_config({}, sizes), {{"model_type", family->model_type()}}));
            const FamilyTensors tensors(*family);
            const std::vector<ExpectedTensor> expected = expected_tensors(model);
            const bool reads_tokens = !model.config.value("vocab_size").is_null();
            QVERIFY2(std::ranges::count(expected, tensors.embedding(), &ExpectedTensor::name) == (reads_tokens ? 1 : 0),
                     family->label().c_str());
            const auto match = tensors.match(expected.back().name);
            QVERIFY(match && match->indices == expected.back().indices);
        }
    }

    void the_expected_tensors_are_those_that_transformers_saved() {
        for (const char* family : {"llama", "qwen2", "mixtral"}) {
            const Model model = Model::of(saved_model(family));
            std::map<std::string, Dims> saved;
            for (const Tensor& tensor : model.checkpoint.tensors) saved[tensor.name] = tensor.shape;
            std::map<std::string, Dims> expected;
            for (const ExpectedTensor& tensor : expected_tensors(model)) expected[tensor.name] = tensor.shape;
            QVERIFY2(expected == saved, family);
        }
    }

    void any_one_weight_is_missed_or_misshapen() {
        for (const char* family : {"llama", "qwen2", "mixtral"}) {
            const Checkpoint whole = saved_model(family);
            QCOMPARE(weight_faults_of(whole), Names());
            for (const Tensor& tensor : whole.tensors) {
                const Checkpoint rest = lacking_tensors(whole, tensor.name);
                QCOMPARE(weight_faults_of(rest), Names{"missing " + tensor.name});
                QCOMPARE(weight_faults_of(with_further(rest, tensor.name, {3})), Names{"shape " + tensor.name});
            }
        }
    }

    void any_one_weight_of_a_trainers_save_is_missed() {
        const Checkpoint whole = recipes::translate(saved_model("mixtral"), {.names = "megatron"});
        QCOMPARE(checks::check_config(Model::of(whole), true).status, CheckStatus::pass);
        for (const Tensor& tensor : whole.tensors) {
            const Check check = checks::check_config(Model::of(lacking_tensors(whole, tensor.name)), true);
            QVERIFY2(check.status == CheckStatus::fail, tensor.name.c_str());
        }
    }

    void a_name_finds_its_row_in_any_form() {
        const FamilyTensors tensors(*Families::with()->find("deepseek_v3"));
        const auto one = tensors.match("model.layers.12.mlp.experts.200.down_proj.weight");
        QVERIFY(one && one->row->tp == 1 && one->indices == Indices({{"layer", 12}, {"expert", 200}}));
        const auto fused = tensors.match("layers.3.mlp.experts.gate_up_proj");
        QVERIFY(fused && fused->row->ep == 0 && fused->row->segments.size() == 2);
        QVERIFY(!tensors.match("model.layers.x.mlp.gate.weight"));
        QCOMPARE(FamilyTensors(*Families::with()->find("gemma3")).layers(), "language_model.model.layers.");
        QCOMPARE(FamilyTensors(*Families::with()->find("qwen3_vl")).root(), "model.language_model.");
    }

    void the_class_decides_the_head() {
        const Checkpoint reward = saved_model("llama", {{"architectures", {"LlamaForSequenceClassification"}}});
        QCOMPARE(weight_faults_of(reward), Names{"missing score.weight"});
        QCOMPARE(weight_faults_of(with_further(reward, "score.weight", {2, 32})), Names());
        QCOMPARE(weight_faults_of(with_further(saved_model("llama"), "score.weight")), Names{"unused score.weight"});
        QCOMPARE(weight_faults_of(saved_model("llama", {{"architectures", {"LlamaWithValueHead"}}})),
                 Names{"not described"});
    }

    void a_further_layer_is_unused_unless_it_drafts_tokens() {
        const Checkpoint longer = with_further(saved_model("llama"), "model.layers.9.input_layernorm.weight");
        QCOMPARE(weight_faults_of(longer), Names{"unused model.layers.9.input_layernorm.weight"});
        QCOMPARE(weight_faults_of(with_further(longer, "model.layers.9.eh_proj.weight")), Names());
        QCOMPARE(weight_faults_of(with_further(saved_model("llama"), "model.layers.0.self_attn.rotary_emb.inv_freq")),
                 Names());
    }

    void packed_numbers_stand_for_a_weight_and_scales_do_not() {
        const std::string module = "model.layers.1.mlp.up_proj.";
        const Checkpoint quantized = saved_model("llama", {{"quantization_config", {{"quant_method", "gptq"}}}});
        const Checkpoint scaled = with_further(lacking_tensors(quantized, module + "*"), module + "scales");
        QCOMPARE(weight_faults_of(scaled), Names{"missing " + module + "weight"});
        QCOMPARE(weight_faults_of(with_further(scaled, module + "qweight")), Names());
    }

    void any_count_in_a_config_ends_soon() {
        const Checkpoint huge =
            saved_model("mixtral", {{"num_hidden_layers", 1'000'000'000'000}, {"num_local_experts", 1'000'000'000}});
        QCOMPARE(checks::check_config(Model::of(huge)).status, CheckStatus::fail);
        QCOMPARE(refusal_of([&] { std::ignore = expected_tensors(Model::of(huge)); }), "too-many-tensors");
        QCOMPARE(checks::check_config(Model::of(saved_model("llama", {{"hidden_size", "wide"}}))).status,
                 CheckStatus::fail);
    }

    void a_mistake_in_a_file_is_named() {
        VERIFY_REFUSED(FamilyTensors(family_with(R"({"a.": {"w": {"shape": [], "cut": 0}}})")), "mine.json", "'w'",
                       "cut");
        VERIFY_REFUSED(FamilyTensors(family_with(R"({"w": {"shape": ["n"], "tp": 1}})")), "mine.json", "tp");
        VERIFY_REFUSED(FamilyTensors(family_with(R"({"w": {"shape": ["n +"]}})")), "mine.json", "n +");
        VERIFY_REFUSED(FamilyTensors(family_with(R"({"w": {}})")), "mine.json", "shape");
        VERIFY_REFUSED(FamilyTensors(family_with(R"({"a.": {"like": "llama"}})")), "mine.json", "like");
        VERIFY_REFUSED(FamilyTensors(family_with("[]")), "mine.json", "tensors");
    }

    void a_printed_family_can_be_edited_and_passed() {
        const TemporaryFolder folder;
        const Outcome printed = run_cli({"families", "mixtral"});
        VERIFY_STATUS(printed, 0);
        Json file = parse_json(printed.out, "the output");
        file["tensors"]["model."]["layers.{layer}."]["gain"] = {{"shape", {"hidden_size"}}};
        write_file(folder / "mine.json", dump_json(file));
        VERIFY_STATUS(run_cli({"validate", saved_folder("mixtral")}), 0);
        const Outcome checked = run_cli({"validate", saved_folder("mixtral"), "--family", folder / "mine.json"});
        VERIFY_STATUS(checked, 1);
        VERIFY_MENTIONS(checked.out, "model.layers.1.gain");

        write_file(folder / "wrong.json", R"({"model_type": "mixtral", "tensors": {"w": {"shap": []}}})");
        VERIFY_STATUS(run_cli({"validate", saved_folder("mixtral"), "--family", folder / "wrong.json"}), 2);
        write_file(folder / "typo.json", R"({"model_type": "mixtral", "extends": "mixtral", "tensor": {}})");
        VERIFY_MENTIONS(run_cli({"families", "--family", folder / "typo.json"}).err, "typo.json", "'tensors'");
        VERIFY_MENTIONS(run_cli({"families", "--json"}).out, R"("model_type": "qwen3_moe")", R"("hf")");
        VERIFY_MENTIONS(run_cli({"families", "mixtrl"}).err, "mixtral");
    }
};

SHARDWRIGHT_SUITE(FamilyTensorsTest)

}  // namespace shardwright::test

#include "family_tensors_test.moc"
