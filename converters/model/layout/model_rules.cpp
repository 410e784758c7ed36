#include "converters/model/layout/model_rules.h"

#include "converters/model/layout/saved_layout.h"

namespace shardwright {
namespace {

constexpr std::string_view megatron_rules =
#include "converters/model/layout/megatron.json.inc"
    ;
constexpr std::string_view llama_rules =
#include "converters/model/layout/llama.json.inc"
    ;
constexpr std::string_view tunix_rules =
#include "converters/model/layout/tunix.json.inc"
    ;

}  // namespace

const Rules& usual_rules() {
    static const Rules rules = [] {
        Rules all;
        for (const std::string_view json : {megatron_rules, llama_rules, tunix_rules}) {
            all.append(Rules::parse(json, "the built-in rules"));
        }
        return all;
    }();
    return rules;
}

ModelRules rules_for(const Model& model) {
    const ModelSizes sizes = sizes_of(model.checkpoint);
    ModelRules told{.rules = usual_rules(), .is_gated = sizes.is_gated};
    if (sizes.heads) told.counts["attention heads"] = {*sizes.heads};
    if (sizes.query_groups) told.counts["query groups"] = {*sizes.query_groups, true};
    return told;
}

Layout layout_for(const Checkpoint& checkpoint, Mesh mesh) {
    return {.mesh = std::move(mesh), .model = rules_for(Model::of(checkpoint))};
}

}  // namespace shardwright
