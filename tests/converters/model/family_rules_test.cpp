#include <nlohmann/json.hpp>

#include "converters/model/expected_tensors.h"
#include "converters/model/layout/model_rules.h"
#include "core/checkpoint/side_files.h"
#include "tests/support/checkpoints.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

Checkpoint with_config(std::vector<Tensor> tensors, const std::string& config) {
    Checkpoint checkpoint = checkpoint_of(std::move(tensors));
    set_side_file(checkpoint, memory_source(config, "config.json", "config.json"));
    return checkpoint;
}

/// What `rank` holds of the first tensor.
Names held_of_first(const Checkpoint& checkpoint, const char* mesh, int rank) {
    Names boxes;
    const auto held = boxes_held(checkpoint, layout_for(Model::of(checkpoint), Mesh::parse(mesh)), rank);
    std::ranges::transform(held.at(0), std::back_inserter(boxes), [](const Box& box) { return format_box(box); });
    return boxes;
}

}  // namespace

class FamilyRulesTest : public QObject {
    Q_OBJECT

private slots:
    void every_tensor_of_every_family_has_a_rule() {
        int families = 0;
        for (const Family* family : Families::with()->all()) {
            const Json config{{"model_type", family->model_type()},
                              {"num_hidden_layers", 4},
                              {"moe_intermediate_size", 64},
                              {"n_routed_experts", 2},
                              {"n_shared_experts", 1}};
            Checkpoint checkpoint = with_config({}, config.dump());
            for (const ExpectedTensor& tensor : expected_tensors(Model::of(checkpoint))) {
                if (tensor.indices.contains("expert") && tensor.indices.at("expert") > 1) continue;
                checkpoint.tensors.push_back(broadcast_tensor("module." + tensor.name, tensor.shape));
            }
            const Placement placement = place(checkpoint, layout_for(Model::of(checkpoint), Mesh::parse("tp=2,pp=2")));
            QCOMPARE(placement.uncovered, Names{});
            families += checkpoint.tensors.empty() ? 0 : 1;
        }
        QVERIFY(families >= 28);
    }

    void fused_queries_keys_and_values_are_cut_one_by_one() {
        const std::string config = R"({"model_type": "phi3", "hidden_size": 8, "num_attention_heads": 4,
                                       "num_key_value_heads": 2})";
        for (const char* name : {"model.layers.0.self_attn.qkv_proj.weight",
                                 "app._orig_mod.model.layers.0._checkpoint_wrapped_module.self_attn.qkv_proj.weight",
                                 "optim.state.model.layers.0.self_attn.qkv_proj.weight.exp_avg"}) {
            const Checkpoint model = with_config({broadcast_tensor(name, {16, 8})}, config);
            QCOMPARE(held_of_first(model, "tp=2", 1), (Names{"[4:8, 0:8]", "[10:12, 0:8]", "[14:16, 0:8]"}));
        }
    }

    void gpt_2s_weights_are_inputs_by_outputs() {
        const Checkpoint model = with_config({broadcast_tensor("transformer.h.0.attn.c_attn.weight", {4, 12}),
                                              broadcast_tensor("transformer.h.0.attn.c_proj.weight", {4, 4})},
                                             R"({"model_type": "gpt2", "n_embd": 4, "n_head": 2})");
        QCOMPARE(held_of_first(model, "tp=2", 0), (Names{"[0:4, 0:2]", "[0:4, 4:6]", "[0:4, 8:10]"}));
        VERIFY_REFUSED(held_of_first(model, "tp=4", 0), "2 attention heads");
    }

    void experts_of_one_name_are_cut_as_their_family_has_them() {
        const auto held = [](const char* type, const Dims& shape) {
            const Json config{
                {"model_type", type}, {"hidden_size", 6}, {"intermediate_size", 4}, {"num_local_experts", 2}};
            return held_of_first(
                with_config({broadcast_tensor("model.layers.0.mlp.experts.gate_up_proj", shape)}, config.dump()),
                "tp=2,ep=2", 3);
        };
        // gpt-oss alternates the columns of gate and up. Mixtral has this name only in memory.
        QCOMPARE(held("gpt_oss", {2, 6, 8}), Names{"[1:2, 0:6, 4:8]"});
        QCOMPARE(held("mixtral", {2, 8, 6}), (Names{"[1:2, 2:4, 0:6]", "[1:2, 6:8, 0:6]"}));
    }

    void a_tower_is_whole_on_the_first_stage_even_if_it_has_more_layers() {
        const Checkpoint model =
            with_config({broadcast_tensor("model.visual.blocks.2.mlp.up_proj.weight", {3, 4}),
                         broadcast_tensor("model.language_model.layers.1.mlp.up_proj.weight", {4, 4})},
                        R"({"model_type": "qwen2_5_vl"})");
        QCOMPARE(held_of_first(model, "tp=2,pp=2", 1), Names{"[0:3, 0:4]"});
        QCOMPARE(held_of_first(model, "tp=2,pp=2", 2), Names{});
    }

    void a_layer_for_multi_token_prediction_is_on_the_last_stage() {
        const Checkpoint model =
            with_config({broadcast_tensor("model.layers.2.input_layernorm.weight", {4})},
                        R"({"model_type": "deepseek_v3", "num_hidden_layers": 2, "num_nextn_predict_layers": 1})");
        QCOMPARE(held_of_first(model, "pp=2", 0), Names{});
        QCOMPARE(held_of_first(model, "pp=2", 1), Names{"[0:4]"});
    }
};

SHARDWRIGHT_SUITE(FamilyRulesTest)

}  // namespace shardwright::test

#include "family_rules_test.moc"
