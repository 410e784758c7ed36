#include "converters/model/layout/model_rules.h"
#include "converters/model/layout/saved_layout.h"
#include "tests/support/checkpoints.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

Layout told_of(const Checkpoint& checkpoint, Layout layout) {
    layout.model = rules_for(Model::of(checkpoint));
    return layout;
}

Placement placed(const Checkpoint& checkpoint, const Layout& layout) {
    return place(checkpoint, told_of(checkpoint, layout));
}

/// "RANK BOX" for each stored box of a tensor of `shape`.
Names boxes_of(const std::string& name, const Dims& shape, const Layout& layout) {
    Names boxes;
    const Placement placement = placed(checkpoint_with({name}, shape), layout);
    for (const auto& [box, rank] : placement.tensors[0]) boxes.push_back(std::to_string(rank) + " " + format_box(box));
    std::ranges::sort(boxes);
    return boxes;
}

Rules rules_from(const std::string& list) {
    return Rules::parse(R"({"rules": [)" + list + "]}", "rules.json");
}

Checkpoint from_corpus(const std::string& name) {
    return select(open_checkpoint(corpus_folder() / name / "ckpt"), {.weights_only = true});
}

Names holders_of(const Checkpoint& checkpoint, const std::string& name, const Layout& layout) {
    Names holders;
    const auto index = checkpoint.find_tensor(name) - checkpoint.tensors.data();
    for (int rank = 0; rank < layout.mesh.ranks(); ++rank) {
        const auto held = boxes_held(checkpoint, told_of(checkpoint, layout), rank);
        for (const Box& box : held[index]) holders.push_back(std::to_string(rank) + " " + format_box(box));
    }
    return holders;
}

Checkpoint numbered_layers(int count) {
    Names names{"model.embed_tokens.weight", "model.norm.weight"};
    for (int i = 0; i < count; ++i) names.push_back("model.layers." + std::to_string(i) + ".mlp.up_proj.weight");
    return checkpoint_with(names);
}

std::vector<int> ranks_in(const Placement& placement) {
    std::vector<int> ranks;
    for (const auto& boxes : placement.tensors) {
        for (const RankBox& box : boxes) ranks.push_back(box.rank);
    }
    return ranks;
}

}  // namespace

class LayoutTest : public QObject {
    Q_OBJECT

private slots:
    /// PyTorch itself cut the example, so its boxes and ranks are the reference.
    void llama_is_cut_as_pytorch_cuts_it() {
        const Checkpoint saved = open_checkpoint(tiny_llama());
        const Placement placement = placed(saved, {Mesh::parse("fsdp=2,tp=2")});
        int matrices = 0;
        for (std::size_t i = 0; i < saved.tensors.size(); ++i) {
            const auto theirs = saved.tensors[i].source->shards();
            const bool is_matrix = saved.tensors[i].shape.size() == 2;
            QCOMPARE(placement.tensors[i].size(), theirs.size());
            for (const RankBox& ours : placement.tensors[i]) {
                const auto same = std::ranges::find(theirs, ours.box, &Shard::box);
                QVERIFY2(same != theirs.end(), saved.tensors[i].name.c_str());
                if (is_matrix) QCOMPARE(ours.rank, same->rank);  // Of the others, either replica may be stored.
            }
            matrices += is_matrix ? 1 : 0;
        }
        QCOMPARE(matrices, 3 * (2 * 7 + 2));  // Weights and two moments, of two layers, the embedding and the head.
        QCOMPARE(placement.uncovered, Names{});
    }

    /// Megatron itself cut these. Of replicas it may have stored another, but only one that the rank holds.
    void megatrons_keys_are_cut_as_megatron_cuts_them_data() {
        QTest::addColumn<QString>("name");
        for (const char* name :
             {"llama-tp2pp2", "llama-tp2dp2", "llama-tp1pp4", "moe-ep2", "tied-tp2pp2", "optim-fully-reshardable"}) {
            QTest::newRow(name) << QString("megatron-") + name;
        }
    }
    void megatrons_keys_are_cut_as_megatron_cuts_them() {
        QFETCH(QString, name);
        const Checkpoint saved = open_checkpoint(corpus_folder() / name.toStdString() / "ckpt");
        const Layout layout = told_of(saved, layout_of(saved).value_or(Layout()));
        const Placement placement = place(saved, layout);
        QCOMPARE(placement.uncovered, Names{});
        for (std::size_t i = 0; i < saved.tensors.size(); ++i) {
            const auto theirs = saved.tensors[i].source->shards();
            QCOMPARE(placement.tensors[i].size(), theirs.size());
            for (const RankBox& ours : placement.tensors[i]) {
                const auto same = std::ranges::find(theirs, ours.box, &Shard::box);
                QVERIFY2(same != theirs.end(), saved.tensors[i].name.c_str());
                for (const int rank : {same->rank, ours.rank}) {
                    QCOMPARE(std::ranges::count(boxes_held(saved, layout, rank)[i], ours.box), 1);
                }
            }
        }
    }

    void numbered_layers_go_to_their_stages() {
        const auto stages = [](int layers, const char* mesh) {
            return ranks_in(placed(numbered_layers(layers), {Mesh::parse(mesh)}));
        };
        QCOMPARE(stages(4, "pp=2"), (std::vector{0, 1, 0, 0, 1, 1}));
        QCOMPARE(stages(8, "pp=2,vpp=2"), (std::vector{0, 1, 0, 0, 1, 1, 0, 0, 1, 1}));
        QCOMPARE(stages(4, "pp=3,layers=1+3+0"), (std::vector{0, 2, 0, 1, 1, 1}));
    }

    void a_rank_holds_replicas_and_the_tied_copy() {
        const Layout layout{Mesh::parse("tp=2,dp=2,pp=2,order=tp-pp-dp")};
        QCOMPARE(holders_of(numbered_layers(2), "model.layers.1.mlp.up_proj.weight", layout),
                 (Names{"2 [0:2, 0:4]", "3 [2:4, 0:4]", "6 [0:2, 0:4]", "7 [2:4, 0:4]"}));
        QCOMPARE(holders_of(numbered_layers(3), "model.embed_tokens.weight", {Mesh::parse("pp=3")}),
                 (Names{"0 [0:4, 0:4]", "2 [0:4, 0:4]"}));
    }

    void experts_go_to_expert_ranks_that_are_carved_out_of_the_others() {
        const Checkpoint model = checkpoint_with({"experts.0.w1.weight", "experts.1.w1.weight"});
        QCOMPARE(holders_of(model, "experts.1.w1.weight", {Mesh::parse("dp=4,ep=2")}),
                 (Names{"1 [0:4, 0:4]", "3 [0:4, 0:4]"}));
        QCOMPARE(holders_of(model, "experts.1.w1.weight", {Mesh::parse("fsdp=4,ep=2")}),
                 (Names{"1 [0:2, 0:4]", "3 [2:4, 0:4]"}));
        QCOMPARE(holders_of(model, "experts.1.w1.weight", {Mesh::parse("tp=2,ep=2,etp=1")}), Names{"1 [0:4, 0:4]"});
    }

    void replicas_are_spread_evenly() {
        const Checkpoint model = numbered_layers(14);
        const std::vector<int> ranks = ranks_in(placed(model, {Mesh::parse("cp=2,dp=4")}));
        for (int rank = 0; rank < 8; ++rank) QCOMPARE(std::ranges::count(ranks, rank), 2);
    }

    void a_layout_that_does_not_divide_the_model_is_refused_with_the_sizes_that_would() {
        const Checkpoint llama = from_corpus("megatron-llama-tp2pp2");
        VERIFY_REFUSED(placed(llama, {Mesh::parse("tp=3")}), "tp=3", "1, 2, 4 or 8");
        VERIFY_REFUSED(placed(llama, {Mesh::parse("tp=16")}), "8 attention heads");
        VERIFY_REFUSED(placed(llama, {Mesh::parse("pp=3")}), "4 layers", "1, 2 or 4", "layers=1+2+1");
        VERIFY_REFUSED(placed(llama, {Mesh::parse("pp=2,layers=1+2")}), "makes 3 layers");
        VERIFY_REFUSED(placed(llama, {Mesh::parse("ep=2")}), "needs experts");
        VERIFY_REFUSED(placed(from_corpus("megatron-moe-ep2"), {Mesh::parse("ep=3")}), "4 experts", "1, 2 or 4");
        VERIFY_REFUSED(placed(open_checkpoint(tiny_llama()), {Mesh::parse("tp=8")}), "4 attention heads", "1, 2 or 4");
        VERIFY_MENTIONS(placed(llama, {Mesh::parse("tp=8")}).notices.at(0).text, "4 query groups");
    }

    void named_axes_mean_what_the_rules_say() {
        const Checkpoint model = checkpoint_with({"layers.0.mlp.up_proj.kernel.value"});
        const auto spec = [&](const Layout& layout) {
            return placed(model, layout).specs.at(0).value_or(TensorSpec()).axes;
        };
        QCOMPARE(spec({Mesh::parse("fsdp=1,tp=2")}), (PartitionSpec{{"fsdp"}, {"tp"}}));
        QCOMPARE(spec({Mesh::parse("data=2,model=2")}), (PartitionSpec{{}, {"model"}}));
        const Layout own{Mesh::parse("x=2,Y=2"), rules_from(R"({"match": "kernel", "x": 1, "Y": 1})")};
        QCOMPARE(spec(own), (PartitionSpec{{}, {"x", "Y"}}));
        QCOMPARE(boxes_of("kernel", {1, 4}, own),
                 (Names{"0 [0:1, 0:1]", "1 [0:1, 1:2]", "2 [0:1, 2:3]", "3 [0:1, 3:4]"}));
        VERIFY_REFUSED(spec({Mesh::parse("pt=2")}), "'pt'", "no rule uses");
    }

    void a_tensor_keeps_the_spec_that_it_was_saved_with() {
        const Checkpoint saved = from_corpus("orbax-tunix-4x2");
        const auto kernel = saved.find_tensor("model_params.w1.kernel.value") - saved.tensors.data();
        for (const Placement& placement :
             {place_as_stored(saved, saved_mesh(saved)), placed(saved, {Mesh::parse("fsdp=2,tp=4")})}) {
            QCOMPARE(placement.specs.at(kernel).value_or(TensorSpec()).axes, (PartitionSpec{{"fsdp"}, {"tp"}}));
        }
        QCOMPARE(place_as_stored(saved, saved_mesh(saved)).mesh.value_or(Mesh()).text(), "fsdp=4,tp=2");
    }

    void without_a_mesh_like_takes_the_boxes() {
        const Checkpoint model = open_checkpoint(tiny_llama());
        const Tensor& saved = *std::ranges::find(model.tensors, Dims{64, 16}, &Tensor::shape);
        const Placement placement = place_like(checkpoint_with({"ema." + saved.name, "other"}, saved.shape), model);
        QCOMPARE(placement.tensors[0].size(), 4U);
        QCOMPARE(placement.tensors[0][3].box, saved.source->shards()[3].box);
        VERIFY_MENTIONS(placement.notices.at(0).text, "'other'");
        VERIFY_REFUSED(place_like(checkpoint_with({"other"}), model), "no mesh", "'other'");
    }

    void a_rule_matches_whole_keys_only() {
        const Layout layout{Mesh::parse("tp=2")};
        QCOMPARE(boxes_of("a.up_proj.weight", {4, 6}, layout), (Names{"0 [0:2, 0:6]", "1 [2:4, 0:6]"}));
        QCOMPARE(boxes_of("a.gate_up_proj.weight", {4, 6}, layout), Names{"0 [0:4, 0:6]"});
    }

    void llama_4s_experts_are_cut_as_inputs_by_outputs() {
        const Checkpoint model = checkpoint_of({broadcast_tensor("feed_forward.experts.gate_up_proj", {1, 6, 8}),
                                                broadcast_tensor("feed_forward.experts.down_proj", {1, 4, 6})});
        const Placement placement = placed(model, {Mesh::parse("tp=2")});
        QCOMPARE(placement.tensors[0].size(), 4U);  // Each rank has a part of the gate and of the up projection.
        QCOMPARE(placement.tensors[0][0].box.shape, Dims({1, 6, 2}));
        QCOMPARE(placement.tensors[1][0].box.shape, Dims({1, 2, 6}));
    }

    void a_fused_axis_is_cut_by_its_segments() {
        const Rules rules = rules_from(R"({"match": "qkv", "tp": 0, "segments": [2, 1, 1]})");
        QCOMPARE(boxes_of("qkv", {8}, {Mesh::parse("tp=2"), rules}),
                 (Names{"0 [0:2]", "0 [4:5]", "0 [6:7]", "1 [2:4]", "1 [5:6]", "1 [7:8]"}));
        QCOMPARE(boxes_of("qkv", {8}, {Mesh::parse("fsdp=2"), rules}), (Names{"0 [0:4]", "1 [4:8]"}));
        VERIFY_REFUSED(boxes_of("qkv", {6}, {Mesh::parse("tp=2"), rules}), "2+1+1", "'qkv'");
        VERIFY_REFUSED(rules_from(R"({"match": "a", "segments": [1, 0]})"), "rule 1", "segments");
    }

    void a_version_1_file_with_every_field_loads() {
        const Rules rules = Rules::parse(R"({"version": 1, "description": "A model",
            "layers": {"numbered": ["stack"], "stacked": []}, "experts": {"numbered": ["e"]},
            "rules": [{"match": "words", "tp": 0, "fsdp": null, "stage": "first", "tied_to": "head"},
                      {"match": "in", "tp": -2, "divides": "MLP width", "gated_before": "out"},
                      {"match": "out", "tp": 1}]})",
                                         "rules.json");
        const Checkpoint model =
            checkpoint_of({broadcast_tensor("words", {4, 2}), broadcast_tensor("stack.1.in", {4, 2}),
                           broadcast_tensor("stack.1.out", {2, 2})});
        const Layout layout{Mesh::parse("tp=2,pp=2"), rules};
        QCOMPARE(holders_of(model, "words", layout),
                 (Names{"0 [0:2, 0:2]", "1 [2:4, 0:2]", "2 [0:2, 0:2]", "3 [2:4, 0:2]"}));
        QCOMPARE(holders_of(model, "stack.1.in", layout),
                 (Names{"2 [0:1, 0:2]", "2 [2:3, 0:2]", "3 [1:2, 0:2]", "3 [3:4, 0:2]"}));
    }

    /// The axes are those of the `sharded_state_dict` of each of Megatron's modules.
    void megatrons_newer_modules_are_cut_as_they_save_themselves() {
        const std::vector<std::tuple<std::string, Dims, Dims>> parts{
            {"self_attention.linear_q_down_proj.weight", {4, 4}, {4, 4}},
            {"self_attention.linear_kv_up_proj.weight", {4, 4}, {2, 4}},
            {"self_attention.core_attention.indexer.linear_wq_b.weight", {4, 4}, {4, 4}},
            {"self_attention.core_attention.softmax_offset", {4}, {2}},
            {"self_attention.in_proj.weight.beta", {4, 4}, {2, 4}},
            {"self_attention.conv1d.weight.key", {4, 1, 4}, {2, 1, 4}},
            {"self_attention.A_log", {4}, {2}},
            {"self_attention.out_norm.weight", {4}, {4}},
            {"self_attention.out_proj.weight", {4, 4}, {4, 2}},
            {"mixer.in_proj.weight.B", {4, 4}, {2, 4}},
            {"mixer.conv1d.bias.x", {4}, {2}},
            {"mixer.D", {4}, {2}},
            {"mixer.norm.weight", {4}, {2}},
            {"mlp.shared_experts.linear_fc2.weight", {4, 4}, {4, 2}}};
        for (const auto& [name, shape, part] : parts) {
            const Placement placement =
                placed(checkpoint_with({"decoder.layers.0." + name}, shape), {Mesh::parse("tp=2")});
            QVERIFY2(placement.tensors[0][0].box.shape == part && placement.uncovered.empty(), name.c_str());
        }
        const Checkpoint model = checkpoint_with({"decoder.layers.1.mlp.router.weight", "mtp.layers.0.eh_proj.weight"});
        QCOMPARE(holders_of(model, "mtp.layers.0.eh_proj.weight", {Mesh::parse("tp=2,pp=2")}),
                 (Names{"2 [0:2, 0:4]", "3 [2:4, 0:4]"}));
    }

    void the_users_rules_count_before_the_built_in_ones() {
        const Layout layout{Mesh::parse("tp=2"), rules_from(R"({"match": "q_proj.weight", "tp": -1})")};
        QCOMPARE(boxes_of("q_proj.weight", {4, 6}, layout), (Names{"0 [0:4, 0:3]", "1 [0:4, 3:6]"}));
        QCOMPARE(boxes_of("k_proj.weight", {4, 6}, layout), (Names{"0 [0:2, 0:6]", "1 [2:4, 0:6]"}));
    }

    void uncovered_tensors_are_stored_once_and_spread_over_the_ranks() {
        const Names names{"a", "b", "c", "d"};
        const Placement placement = placed(checkpoint_with(names), {Mesh::parse("tp=2")});
        QCOMPARE(placement.uncovered, names);
        Dims stored(2);
        for (const auto& boxes : placement.tensors) {
            QCOMPARE(boxes.size(), 1U);
            ++stored.at(boxes[0].rank);
        }
        QCOMPARE(stored, (Dims{2, 2}));
    }

    void an_unused_rule_and_an_uneven_cut_are_pointed_out() {
        const Layout layout{Mesh::parse("tp=3"), rules_from(R"({"match": "q_porj.weight", "tp": 0})")};
        const Diagnostics notices = placed(checkpoint_with({"lm_head.weight"}), layout).notices;
        QCOMPARE(notices.size(), 2U);
        VERIFY_MENTIONS(notices[0].text, "q_porj.weight", "no tensor");
        VERIFY_MENTIONS(notices[1].text, "tp=3 does not divide", "lm_head.weight");
    }

    void a_rule_for_an_axis_that_is_not_there_is_refused() {
        const Layout layout{Mesh::parse("tp=2")};
        VERIFY_REFUSED(boxes_of("o_proj.weight", {8}, layout), "axis 1", "'o_proj.weight'");
        QCOMPARE(boxes_of("state.o_proj.weight.row_var", {8}, layout), Names{"0 [0:8]"});
    }

    void bad_rules_are_refused_with_file_and_place() {
        VERIFY_REFUSED(boxes_of("b", {4}, {Mesh::parse("tp=2"), rules_from(R"({"match": "b", "tpp": 0})")}),
                       "rules.json", "'tpp'", "Did you mean 'tp'");
        VERIFY_REFUSED(rules_from(R"({"match": "a"}, {"match": "b", "stge": "last"})"), "rule 2", "'stage'");
        VERIFY_REFUSED(rules_from(R"({"match": "a", "tp": "rows"})"), "rules.json", "rule 1", "axis");
        VERIFY_REFUSED(rules_from(R"({"tp": 0})"), "rules.json", "match");
        VERIFY_REFUSED(rules_from("{"), "rules.json", "line 1");
        VERIFY_REFUSED(Rules::parse(R"({"version": 2, "rules": []})", "rules.json"), "rules.json", "\"version\" is 2");
    }
};

SHARDWRIGHT_SUITE(LayoutTest)

}  // namespace shardwright::test

#include "layout_test.moc"
