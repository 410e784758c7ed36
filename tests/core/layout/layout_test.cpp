#include "core/layout/layout.h"

#include "tests/support/checkpoints.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// "RANK BOX" for each stored box of a tensor of `shape`.
Names boxes_of(const std::string& name, const Dims& shape, const Layout& layout) {
    Names boxes;
    const Placement placement = place(checkpoint_with({name}, shape), layout);
    for (const auto& [box, rank] : placement.tensors[0]) boxes.push_back(std::to_string(rank) + " " + format_box(box));
    std::ranges::sort(boxes);
    return boxes;
}

Rules rules_from(const std::string& list) {
    return Rules::parse(R"({"rules": [)" + list + "]}", "rules.json");
}

}  // namespace

class LayoutTest : public QObject {
    Q_OBJECT

private slots:
    void a_mesh_is_read_in_any_order_and_case() {
        const Mesh mesh = Mesh::parse(" TP = 4, fsdp=2 ");
        QCOMPARE(mesh.fsdp, 2);
        QCOMPARE(mesh.tp, 4);
        QCOMPARE(mesh.text(), "fsdp=2,tp=4");
    }

    void a_bad_mesh_is_refused_with_the_reason() {
        VERIFY_REFUSED(Mesh::parse("tp"), "AXIS=SIZE");
        VERIFY_REFUSED(Mesh::parse("tp=0"), "from 1");
        VERIFY_REFUSED(Mesh::parse("tp=2,tp=4"), "twice");
        VERIFY_REFUSED(Mesh::parse("zz=2"), "'zz'");
        VERIFY_REFUSED(Mesh::parse("tp=65536,fsdp=65536"), "more than");
    }

    /// PyTorch itself cut the example, so its boxes and ranks are the reference.
    void llama_is_cut_as_pytorch_cuts_it() {
        const Checkpoint saved = open_checkpoint(tiny_llama());
        const Placement placement = place(saved, {Mesh::parse("fsdp=2,tp=2")});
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

    void a_rule_matches_whole_keys_only() {
        const Layout layout{Mesh::parse("tp=2")};
        QCOMPARE(boxes_of("a.up_proj.weight", {4, 6}, layout), (Names{"0 [0:2, 0:6]", "1 [2:4, 0:6]"}));
        QCOMPARE(boxes_of("a.gate_up_proj.weight", {4, 6}, layout), Names{"0 [0:4, 0:6]"});
    }

    void the_users_rules_count_before_the_built_in_ones() {
        const Layout layout{Mesh::parse("tp=2"), rules_from(R"({"match": "q_proj.weight", "tp": -1})")};
        QCOMPARE(boxes_of("q_proj.weight", {4, 6}, layout), (Names{"0 [0:4, 0:3]", "1 [0:4, 3:6]"}));
        QCOMPARE(boxes_of("k_proj.weight", {4, 6}, layout), (Names{"0 [0:2, 0:6]", "1 [2:4, 0:6]"}));
    }

    void uncovered_tensors_are_stored_once_and_spread_over_the_ranks() {
        const Names names{"a", "b", "c", "d"};
        const Placement placement = place(checkpoint_with(names), {Mesh::parse("tp=2")});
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
        const Names notices = place(checkpoint_with({"q_proj.weight"}), layout).notices;
        QCOMPARE(notices.size(), 2U);
        VERIFY_MENTIONS(notices[0], "q_porj.weight", "no tensor");
        VERIFY_MENTIONS(notices[1], "tp=3 does not divide", "q_proj.weight");
    }

    void a_rule_for_an_axis_that_is_not_there_is_refused() {
        const Layout layout{Mesh::parse("tp=2")};
        VERIFY_REFUSED(boxes_of("o_proj.weight", {8}, layout), "axis 1", "'o_proj.weight'");
        QCOMPARE(boxes_of("state.o_proj.weight.row_var", {8}, layout), Names{"0 [0:8]"});
    }

    void bad_rules_are_refused_with_file_and_place() {
        VERIFY_REFUSED(rules_from(R"({"match": "a"}, {"match": "b", "tpp": 0})"), "rules.json", "rule 2", "'tpp'");
        VERIFY_REFUSED(rules_from(R"({"match": "a", "tp": "rows"})"), "rules.json", "rule 1", "axis");
        VERIFY_REFUSED(rules_from(R"({"tp": 0})"), "rules.json", "match");
        VERIFY_REFUSED(rules_from("{"), "rules.json", "line 1");
        VERIFY_REFUSED(Rules::parse(R"({"version": 2, "rules": []})", "rules.json"), "rules.json", "\"version\" is 2");
    }
};

SHARDWRIGHT_SUITE(LayoutTest)

}  // namespace shardwright::test

#include "layout_test.moc"
