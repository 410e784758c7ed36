#include "converters/model/config_json.h"
#include "converters/shardwright.h"
#include "converters/transforms/translate/recipe.h"
#include "converters/transforms/translate/translate.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/select.h"
#include "core/engine/tile_reader.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/stages.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// A model as transformers saved it, in "hf", and as a trainer that computes the same logits did.
fs::path twin_path(const std::string& family, const std::string& side) {
    return corpus_folder().parent_path() / "families" / family / side;
}

Checkpoint twin(const std::string& family, const std::string& side) {
    return open_checkpoint(twin_path(family, side));
}

Outcome export_twin(const std::string& family, const fs::path& source, const fs::path& target) {
    if (family != "qwen3_5_moe_text") return run_cli({"convert", source, target, "--to", "hf"});
    // To Megatron this is a Qwen3-Next.
    return run_cli({"convert", source, target, "--to", "hf", "--hf-assets", twin_path(family, "hf") / "config.json"});
}

std::map<std::string, std::string> weights_in(const Checkpoint& checkpoint) {
    std::map<std::string, std::string> weights;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor.name) == Role::model) weights[tensor.name] = format_shape(tensor.shape) + bytes_of(tensor);
    }
    return weights;
}

void add_copy(Checkpoint& checkpoint, const std::string& original, const std::string& name) {
    Tensor copy = *checkpoint.find_tensor(original);
    copy.rename(name);
    checkpoint.tensors.push_back(std::move(copy));
}

/// DeepSeek-V3 as it is published, with a layer for multi-token prediction after the last.
Checkpoint deepseek_with_mtp() {
    Checkpoint hf = twin("deepseek_v3", "hf");
    const std::string last = "model.layers.1.";
    const std::string added = "model.layers.2.";
    for (const std::string& name : names_of(hf)) {
        if (name.starts_with(last)) add_copy(hf, name, added + name.substr(last.size()));
    }
    add_copy(hf, last + "input_layernorm.weight", added + "enorm.weight");
    add_copy(hf, last + "post_attention_layernorm.weight", added + "hnorm.weight");
    add_copy(hf, "model.norm.weight", added + "shared_head.norm.weight");
    add_copy(hf, "model.embed_tokens.weight", added + "embed_tokens.weight");
    add_copy(hf, "lm_head.weight", added + "shared_head.head.weight");
    hf.tensors.push_back(broadcast_tensor(added + "eh_proj.weight", {16, 32}));
    set_in_config(hf, "num_nextn_predict_layers", "1");
    return hf;
}

/// The factors of each axis, by their numbers.
using FactorGroups = std::vector<std::vector<std::size_t>>;

FactorGroups random_groups(Dice& dice, const std::vector<std::size_t>& factors) {
    FactorGroups groups;
    for (const std::size_t factor : factors) {
        if (groups.empty() || dice.one_in(2)) groups.emplace_back();
        groups.back().push_back(factor);
    }
    return groups;
}

std::string side_of(const FactorGroups& groups) {
    std::string text;
    for (const auto& group : groups) {
        for (const std::size_t factor : group) {
            text += (factor == group.front() ? " (f" : " f") + std::to_string(factor);
        }
        text += ")";
    }
    return text;
}

/// Where the element with the digits `at` lies.
Dims index_in(const FactorGroups& groups, const Dims& extents, const Dims& at) {
    Dims index;
    for (const auto& group : groups) {
        index.push_back(0);
        for (const std::size_t factor : group) index.back() = index.back() * extents[factor] + at[factor];
    }
    return index;
}

Dims shape_in(const FactorGroups& groups, const Dims& extents) {
    Dims shape;
    for (const auto& group : groups) {
        shape.push_back(1);
        for (const std::size_t factor : group) shape.back() *= extents[factor];
    }
    return shape;
}

}  // namespace

class RulesTest : public QObject {
    Q_OBJECT

private slots:
    void gives_what_megatron_and_transformers_saved_data() {
        QTest::addColumn<QString>("family");
        for (const char* family : {"qwen3", "qwen2_moe", "glm4_moe", "gpt_oss", "deepseek_v3", "glm_moe_dsa",
                                   "qwen3_next", "qwen3_5_moe_text", "nemotron_h", "gemma3_text"}) {
            QTest::newRow(family) << family;
        }
    }

    void gives_what_megatron_and_transformers_saved() {
        QFETCH(QString, family);
        const std::string name = family.toStdString();
        const TemporaryFolder folder;
        VERIFY_STATUS(export_twin(name, twin_path(name, "megatron"), folder / "hf"), 0);
        QVERIFY(weights_in(open_checkpoint(folder / "hf")) == weights_in(twin(name, "hf")));
        VERIFY_STATUS(run_cli({"convert", twin_path(name, "hf"), folder / "megatron", "--to", "megatron-dist", "--like",
                               twin_path(name, "megatron")}),
                      0);
        QVERIFY(weights_in(open_checkpoint(folder / "megatron")) == weights_in(twin(name, "megatron")));
    }

    void gives_what_maxtext_and_transformers_saved() {
        const fs::path hf = twin_path("llama", "hf");
        const Checkpoint maxtext = twin("llama", "maxtext");
        QVERIFY(weights_in(recipes::translate(maxtext, {.names = "hf", .hf_assets = hf})) ==
                weights_in(open_checkpoint(hf)));
        QVERIFY(weights_in(recipes::translate(open_checkpoint(hf), {.names = "maxtext"})) == weights_in(maxtext));
    }

    void like_turns_one_of_megatrons_forms_into_the_other_data() {
        QTest::addColumn<QString>("family");
        for (const char* family : {"qwen3", "qwen3_5_moe_text", "glm_moe_dsa"}) QTest::newRow(family) << family;
    }

    void like_turns_one_of_megatrons_forms_into_the_other() {
        QFETCH(QString, family);
        const std::string name = family.toStdString();
        const fs::path hybrid = twin_path(name, "megatron");
        const TemporaryFolder folder;
        VERIFY_STATUS(run_cli({"convert", twin_path(name, "hf"), folder / "gpt", "--to", "megatron-dist"}), 0);
        QVERIFY(open_checkpoint(folder / "gpt").find_tensor("decoder.final_layernorm.weight") != nullptr);

        VERIFY_STATUS(run_cli({"convert", folder / "gpt", folder / "there", "--like", hybrid}), 0);
        QVERIFY(weights_in(open_checkpoint(folder / "there")) == weights_in(open_checkpoint(hybrid)));
        VERIFY_STATUS(run_cli({"convert", hybrid, folder / "back", "--like", folder / "gpt"}), 0);
        QVERIFY(weights_in(open_checkpoint(folder / "back")) == weights_in(open_checkpoint(folder / "gpt")));
        for (const std::string result : {"there", "back"}) {
            VERIFY_STATUS(export_twin(name, folder / result, folder / (result + "-hf")), 0);
            QVERIFY(weights_in(open_checkpoint(folder / (result + "-hf"))) == weights_in(twin(name, "hf")));
        }
    }

    void a_dense_model_does_not_choose_the_norms_before_experts() {
        const TemporaryFolder folder;
        const fs::path dense = corpus_folder() / "megatron-vocab131-tp1/ckpt";
        VERIFY_STATUS(run_cli({"convert", twin_path("qwen2_moe", "megatron"), folder / "out", "--like", dense}), 0);
        QVERIFY(open_checkpoint(folder / "out").find_tensor("decoder.layers.pre_mlp_layernorm.weight") != nullptr);
    }

    void latent_attention_gets_the_names_that_megatron_can_build() {
        const auto dense = std::make_shared<const Checkpoint>(twin("gemma3_text", "megatron"));
        const Checkpoint hf = twin("deepseek_v3", "hf");
        const std::string fused = "decoder.layers.0.self_attention.linear_kv_up_proj.layer_norm_weight";
        QVERIFY(weights_in(recipes::translate(hf, {.names = "megatron"})).contains(fused));
        QVERIFY(weights_in(recipes::translate(hf, {.names = "megatron", .like = dense})).contains(fused));
        QVERIFY(!weights_in(recipes::translate(hf, {.recipe = "megatron-deepseek-v3-local"})).contains(fused));
    }

    void gives_the_tower_that_megatron_bridge_saved() {
        const fs::path hf = twin_path("qwen3_vl", "hf");
        const auto saved = weights_in(twin("qwen3_vl", "megatron"));
        QVERIFY(weights_in(recipes::translate(open_checkpoint(hf), {.names = "megatron"})) == saved);
        QVERIFY(weights_in(recipes::translate(twin("qwen3_vl", "megatron"), {.names = "hf", .hf_assets = hf})) ==
                weights_in(open_checkpoint(hf)));
    }

    void a_tower_that_the_trainer_lacks_is_a_harm_or_filled_in() {
        const TemporaryFolder folder;
        const fs::path hf = twin_path("qwen3_vl", "hf");
        VERIFY_STATUS(run_cli({"convert", hf, folder / "whole", "--to", "megatron-dist"}), 0);
        VERIFY_STATUS(run_cli({"convert", folder / "whole", folder / "text", "--to", "dcp", "--exclude",
                               "vision_model.*", "--strip-prefix", "language_model."}),
                      0);
        const Outcome lacking = run_cli({"convert", folder / "text", folder / "out", "--to", "hf"});
        VERIFY_STATUS(lacking, 2);
        VERIFY_MENTIONS(lacking.err, "model.visual.", "--fill-from");
        VERIFY_STATUS(run_cli({"convert", folder / "text", folder / "out", "--to", "hf", "--fill-from", hf}), 0);
        QVERIFY(weights_in(open_checkpoint(folder / "out")) == weights_in(open_checkpoint(hf)));
    }

    void fills_in_only_what_a_trainer_never_had() {
        const TemporaryFolder folder;
        const Checkpoint published = deepseek_with_mtp();
        write(published, "safetensors", folder / "base");
        const auto exported = [&](const char* target, Names options) {
            options.insert(options.begin(),
                           {"convert", twin_path("deepseek_v3", "megatron"), folder / target, "--to", "hf"});
            return run_cli(options);
        };
        const Outcome unfilled = exported("unfilled", {"--hf-assets", folder / "base"});
        VERIFY_STATUS(unfilled, 0);
        VERIFY_MENTIONS(unfilled.err, "model.layers.2.", "--fill-from");
        VERIFY_STATUS(exported("filled", {"--fill-from", folder / "base"}), 0);
        const Checkpoint filled = open_checkpoint(folder / "filled");
        QVERIFY(weights_in(filled) == weights_in(published));
        QCOMPARE(config_of(filled).value("num_nextn_predict_layers", 0), 1);

        const Outcome lacking = exported("lacking", {"--fill-from", folder / "base", "--exclude", "*final_layernorm*"});
        VERIFY_STATUS(lacking, 2);
        VERIFY_MENTIONS(lacking.err, "model.norm.weight");
        const Outcome other =
            exported("other", {"--fill-from", twin_path("glm4_moe", "hf"), "--hf-assets", folder / "base"});
        VERIFY_STATUS(other, 2);
        VERIFY_MENTIONS(other.err, "another model");
    }

    void an_excerpt_of_a_hybrid_model_keeps_its_layers_numbers() {
        Checkpoint excerpt = select(twin("qwen3", "megatron"), {.include = {"decoder.layers.1.*"}});
        excerpt = recipes::translate(excerpt, {.names = "hf"});
        const std::string name = "model.layers.0.mlp.down_proj.weight";
        QVERIFY(weights_in(excerpt).at(name) == weights_in(twin("qwen3", "hf")).at(name));
    }

    void a_part_of_a_fused_tensor_cannot_be_missing() {
        const Checkpoint lacking = select(twin("nemotron_h", "megatron"), {.exclude = {"*.in_proj.weight.B"}});
        VERIFY_REFUSED(recipes::translate(lacking, {.names = "hf"}),
                       "it needs 'decoder.layers.0.mixer.in_proj.weight.B'");
    }

    void a_constant_is_added_to_master_weights_and_not_to_moments() {
        Checkpoint native = twin("qwen3_next", "megatron");
        const std::string norm = "decoder.layers.0.self_attention.out_norm.weight";
        for (const std::string state : {"param", "exp_avg"}) {
            add_copy(native, norm, fmt::format("optimizer.state.{}.{}", state, norm));
        }
        const Checkpoint hf = recipes::translate(native, {.names = "hf"});
        const std::string name = "model.layers.0.linear_attn.norm.weight";
        QVERIFY(bytes_of(*hf.find_tensor("optimizer.state.param." + name)) ==
                bytes_of(*twin("qwen3_next", "hf").find_tensor(name)));
        QVERIFY(bytes_of(*hf.find_tensor("optimizer.state.exp_avg." + name)) == bytes_of(*native.find_tensor(norm)));
        add_copy(native, norm, "optimizer.state.slow_buffer." + norm);
        VERIFY_REFUSED(recipes::translate(native, {.names = "hf"}), "slow_buffer", "--weights-only");
    }

    void layers_for_multi_token_prediction_go_both_ways_data() {
        QTest::addColumn<QString>("recipe");
        QTest::addColumn<QString>("router");
        QTest::newRow("gpt") << "megatron-deepseek-v3" << "mtp.layers.0.transformer_layer.mlp.router.weight";
        QTest::newRow("hybrid") << "megatron-deepseek-v3-hybrid"
                                << "mtp.layers.0.mtp_model_layer.layers.1.mlp.router.weight";
        QTest::newRow("torchtitan") << "torchtitan-deepseek-v3" << "mtp_layers.0.feed_forward.router.gate.weight";
    }

    void layers_for_multi_token_prediction_go_both_ways() {
        QFETCH(QString, recipe);
        QFETCH(QString, router);
        const Checkpoint hf = deepseek_with_mtp();
        const Checkpoint native = recipes::translate(hf, {.recipe = recipe.toStdString()});
        QVERIFY(weights_in(native).at(router.toStdString()) == weights_in(hf).at("model.layers.2.mlp.gate.weight"));
        QVERIFY(find_code(native.notices, "weights-unused") == nullptr);
        QVERIFY(weights_in(recipes::translate(native, {.names = "hf"})) == weights_in(hf));
    }

    void a_head_of_its_own_for_multi_token_prediction_is_not_dropped_silently() {
        Checkpoint hf = select(deepseek_with_mtp(), {.exclude = {"*.shared_head.head.weight"}});
        add_copy(hf, "model.embed_tokens.weight", "model.layers.2.shared_head.head.weight");
        QVERIFY(find_code(recipes::translate(hf, {.names = "megatron"}).notices, "weights-unused") != nullptr);
    }

    void a_rearrangement_gives_the_elements_of_a_naive_loop() {
        TileReader reader;
        for (int seed = 0; seed < 200; ++seed) {
            Dice dice(seed);
            const Dims extents = {dice.between(1, 4), dice.between(1, 4), dice.between(1, 4), dice.between(1, 4)};
            std::vector<std::size_t> factors{0, 1, 2, 3};
            const FactorGroups from = random_groups(dice, factors);
            dice.shuffle(factors);
            const FactorGroups to = random_groups(dice, factors);
            const Array array = random_array(dice, "t", DType::int16, shape_in(from, extents));
            std::map<Dims, std::string> elements;
            for (const Dims& at : indices_in(Box::whole(extents))) {
                elements[index_in(to, extents, at)] = array.element(index_in(from, extents, at));
            }

            const recipes::Rearrangement pattern(side_of(from) + " ->" + side_of(to));
            const auto size_of = [&](const std::string& word) { return extents[std::stoul(word.substr(1))]; };
            const Tensor result = pattern.applied_to(scattered(dice, array), size_of);
            QCOMPARE(result.shape, shape_in(to, extents));
            const Box box = random_box(dice, result.shape);
            std::string wanted;
            for (const Dims& index : indices_in(box)) wanted += elements.at(index);
            QVERIFY2(std::ranges::equal(reader.read(result, box), std::as_bytes(std::span(wanted))),
                     QByteArray::number(seed));
            QVERIFY2(bytes_of(pattern.inverse().applied_to(result, size_of)) == array.bytes, QByteArray::number(seed));
        }
    }

    void the_recipes_of_the_first_release_keep_their_names_data() {
        QTest::addColumn<QString>("hf");
        QTest::addColumn<QString>("written");
        const auto row = [](const char* recipe, const char* hf, const char* written) {
            QTest::newRow(recipe) << hf << written;
        };
        row("megatron-llama", "llama", "decoder.layers.mlp.linear_fc1.layer_norm_weight");
        row("megatron-llama-bias", "qwen2", "decoder.layers.self_attention.linear_qkv.bias");
        row("megatron-qwen2", "qwen2", "decoder.layers.self_attention.linear_qkv.bias");
        row("megatron-qwen3", "llama", "decoder.layers.self_attention.linear_qkv.weight");
        row("megatron-qwen3-moe", "llama", "decoder.layers.self_attention.linear_qkv.weight");
        row("megatron-qwen3-moe-te", "llama", "decoder.layers.self_attention.linear_qkv.weight");
        row("megatron-mixtral", "mixtral", "decoder.layers.mlp.linear_fc1.layer_norm_weight");
        row("megatron-mixtral-te", "mixtral", "decoder.layers.pre_mlp_layernorm.weight");
        row("torchtitan-llama", "llama", "layers.0.attention.qkv_linear.wqkv.weight");
        row("torchtitan-llama-0.3", "llama", "layers.0.attention.qkv_linear.wq.weight");
        row("torchtitan-llama-0.2", "llama", "layers.0.attention.wq.weight");
    }

    void the_recipes_of_the_first_release_keep_their_names() {
        QFETCH(QString, hf);
        QFETCH(QString, written);
        const Checkpoint model = open_checkpoint(corpus_folder() / ("megatron-hf-" + hf.toStdString()) / "ckpt");
        const auto named = weights_in(recipes::translate(model, {.recipe = QTest::currentDataTag()}));
        QVERIFY(named.contains(written.toStdString()));
        const TemporaryFolder folder;
        write_file(folder / "r.json", fmt::format(R"({{"version": 1, "extends": "{}"}})", QTest::currentDataTag()));
        QVERIFY(weights_in(recipes::translate(model, {.recipe = folder / "r.json"})) == named);
    }

    void a_recipe_file_names_the_model_type_of_the_config_that_is_made() {
        const TemporaryFolder folder;
        write_file(folder / "r.json", R"({"version": 1, "extends": "megatron-llama", "model_type": "my_llama",
            "architecture": "MyLlamaForCausalLM", "rules": [{"native": "value_head.weight", "hf": "score.weight"}]})");
        Checkpoint native = open_checkpoint(corpus_folder() / "megatron-llama-tp2pp2/ckpt");
        native.tensors.push_back(broadcast_tensor("value_head.weight", {1, 32}));
        const Checkpoint hf = recipes::translate(native, {.recipe = folder / "r.json"});
        QVERIFY(hf.find_tensor("score.weight") != nullptr);
        const Json config = config_of(hf);
        QVERIFY(config["model_type"] == "my_llama");
        QVERIFY(config["architectures"][0] == "MyLlamaForCausalLM");
    }

    void a_slip_in_a_familys_rules_names_its_place_data() {
        QTest::addColumn<QString>("rule");
        QTest::addColumn<QString>("cause");
        QTest::newRow("key") << R"({"hf": "b", "opps": []})" << "Did you mean 'ops'";
        QTest::newRow("operation") << R"({"hf": "b", "ops": [{"rotery": 2}]})" << "Did you mean 'rotary'";
        QTest::newRow("count") << R"({"hf": "{a,b}", "ops": ["transpose"]})" << "make 2 tensors";
        QTest::newRow("pattern") << R"x({"hf": "b", "ops": [{"rearrange": "(a b) -> b a"}]})x" << "one single letter";
        QTest::newRow("kind") << R"({"hf": 3})" << "must be text";
    }

    void a_slip_in_a_familys_rules_names_its_place() {
        QFETCH(QString, rule);
        QFETCH(QString, cause);
        const TemporaryFolder folder;
        write_file(folder / "f.json", R"({"model_type": "mine", "extends": "llama", "megatron": {"rules": {"a.w": )" +
                                          rule.toStdString() + "}}}");
        VERIFY_REFUSED(recipes::translate(twin("llama", "hf"), {.names = "megatron", .families = {folder / "f.json"}}),
                       "f.json", "a.w", cause.toStdString());
    }
};

SHARDWRIGHT_SUITE(RulesTest)

}  // namespace shardwright::test

#include "rules_test.moc"
