// What users write: layouts and rules.

#include <algorithm>

#include "converters/model/layout/model_rules.h"
#include "core/base/error.h"
#include "tests/fuzz/exercise.h"
#include "tests/fuzz/targets.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"

namespace shardwright::fuzz {
namespace {

/// Tensors of Hugging Face's, Megatron's and Tunix's names, with layers and experts both numbered and stacked.
const Checkpoint& model() {
    static const Checkpoint checkpoint = test::checkpoint_of({
        test::broadcast_tensor("model.embed_tokens.weight", {24, 8}),
        test::broadcast_tensor("model.layers.0.self_attn.q_proj.weight", {16, 8}),
        test::broadcast_tensor("model.layers.3.mlp.experts.1.down_proj.weight", {8, 16}),
        test::broadcast_tensor("optim.state.model.layers.0.self_attn.q_proj.weight.step", {}),
        test::broadcast_tensor("decoder.layers.mlp.linear_fc1.weight", {4, 32, 8}),
        test::broadcast_tensor("decoder.layers.mlp.linear_fc2.weight", {4, 8, 16}),
        test::broadcast_tensor("decoder.layers.mlp.experts.experts.linear_fc2.weight", {4, 2, 8, 16}),
        test::broadcast_tensor("layers.1.attn.q_proj.w.value", {8, 4, 2}),
        test::broadcast_tensor("empty", {0, 3}),
    });
    return checkpoint;
}

void place_model(Layout layout) {
    layout.model.rules = usual_rules();
    const Placement placement = place(model(), layout);
    for (std::size_t i = 0; i < model().tensors.size(); ++i) {
        const Dims& shape = model().tensors[i].shape;
        std::int64_t elements = 0;
        for (const auto& [box, rank] : placement.tensors[i]) {
            require(lies_inside(box, shape) && rank >= 0 && rank < placement.ranks, "a box is in its tensor and mesh");
            elements += volume(box.shape);
        }
        require(elements == volume(shape), "each element is stored once");
    }
    std::ignore = boxes_held(model(), layout, placement.ranks - 1);
}

Seeds layout_seeds() {
    return {"tp=2,pp=4",       "fsdp=2,tp=4",     "TP=2, PP=2, VPP=2", "tp=2,dp=2,pp=2,order=tp-pp-dp",
            "tp=2,ep=2,etp=1", "pp=2,layers=1+3", "data=2,model=4",    "cp=2,fsdp=3,dp=2"};
}

void run_layout(std::string_view input) {
    const Mesh mesh = Mesh::parse(input);
    const auto ordering_axes = [](const Mesh& whole) {
        std::vector<MeshAxis> axes = whole.axes();
        std::erase_if(axes, [](const MeshAxis& axis) { return axis.size == 1; });
        return axes;
    };
    try {
        const Mesh again = Mesh::parse(mesh.text());
        require(ordering_axes(again) == ordering_axes(mesh), "a layout's text gives the same ranks");
        require(ordering_axes(again.experts()) == ordering_axes(mesh.experts()), "and the same for experts");
    } catch (const Error& refusal) {
        require(false, refusal.what());
    }
    if (mesh.ranks() <= 64) place_model({mesh});
}

Seeds rules_seeds() {
    Seeds seeds{R"({"version": 1, "rules": [{"match": "q_proj.weight", "tp": -1, "fsdp": null, "stage": "last"}]})"};
    for (const auto& [name, text] : test::snapshot_of(test::corpus_folder() / "../../../converters/model/layout")) {
        if (name.ends_with(".json")) seeds.push_back(text);
    }
    return seeds;
}

void run_rules(std::string_view input) {
    const Rules rules = Rules::parse(input, "input");
    place_model({Mesh::parse(input.size() % 2 == 0 ? "tp=2,ep=2,pp=2" : "fsdp=2,tp=2"), rules});
}

}  // namespace

const Target layout_target{"layout", layout_seeds, run_layout};
const Target rules_target{"rules", rules_seeds, run_rules};

}  // namespace shardwright::fuzz
