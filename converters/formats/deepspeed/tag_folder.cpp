#include "converters/formats/deepspeed/tag_folder.h"

#include <fmt/core.h>
#include <re2/re2.h>

namespace shardwright::deepspeed {
namespace {

constexpr const char* pipeline = "a pipeline-parallel";
constexpr const char* model_parallel = "a model-parallel";

bool exceeds_one(ValueRef size) {
    return size.is(ValueKind::integer) && size.as_integer() > 1;
}

}  // namespace

TagFolder TagFolder::of(const std::vector<std::string>& names) {
    // Despite the "pp", the number is the data-parallel rank.
    static const RE2 optim_states(R"((bf16_|)zero_pp_rank_(0|[1-9]\d{0,5})_mp_rank_(\d{2,6})_optim_states\.pt)");
    static const RE2 own_model_states(R"(zero_pp_rank_(0|[1-9]\d{0,5})_mp_rank_(\d{2,6})_model_states\.pt)");
    static const RE2 model_states(R"(mp_rank_(\d{2,6})_model_states\.pt)");
    static const RE2 layer_states(R"(layer_\d+-(?:.+-)?model_states\.pt)");
    static const RE2 expert_states(R"((?:layer_\d+_)?expert_\d+_mp_rank_(\d{2,6})_model_states\.pt)");
    static const RE2 expert_optim_states(R"(expp_rank_(0|[1-9]\d{0,3})_mp_rank_(\d{2,6})_optim_states\.pt)");

    TagFolder tag;
    for (const std::string& name : names) {
        std::string prefix;
        int rank = 0;
        int slice = 0;
        if (RE2::FullMatch(name, optim_states, &prefix, &rank, &slice)) {
            tag.optim_prefixes.insert(prefix);
            tag.optim_ranks.insert(rank);
        } else if (RE2::FullMatch(name, own_model_states, &rank, &slice)) {
            tag.model_ranks.insert(rank);
        } else if (RE2::FullMatch(name, layer_states)) {
            tag.unmerged_kind = pipeline;
        } else if (RE2::FullMatch(name, expert_states, &slice)) {
            tag.expert_files.insert(name);
        } else if (RE2::FullMatch(name, expert_optim_states, &rank, &slice)) {
            tag.expert_optim_ranks.insert(rank);
        } else if (!RE2::FullMatch(name, model_states, &slice)) {
            continue;
        }
        tag.files.insert(name);
        // Pipeline stages are numbered as model-parallel ranks too.
        if (slice > 0 && tag.unmerged_kind.empty()) tag.unmerged_kind = model_parallel;
    }
    return tag;
}

TagFolder TagFolder::scan(const Store& folder) {
    TagFolder tag = of(folder.list().files);
    if (!tag.files.empty() && tag.optim_ranks.empty()) {
        if (folder.has_folder("zero")) tag.unmerged_kind = "a universal";
    } else if (folder.has_folder("offloaded_tensors")) {
        tag.unmerged_kind = "an NVMe-offloaded";
    }
    return tag;
}

std::string TagFolder::optim_file(int rank) const {
    return fmt::format("{}zero_pp_rank_{}_mp_rank_00_optim_states.pt",
                       optim_prefixes.empty() ? "" : *optim_prefixes.begin(), rank);
}

std::string TagFolder::model_file(int rank) {
    return fmt::format("zero_pp_rank_{}_mp_rank_00_model_states.pt", rank);
}

std::string TagFolder::expert_file(std::optional<std::size_t> layer, std::int64_t expert) {
    return fmt::format("{}expert_{}_mp_rank_00_model_states.pt", layer ? fmt::format("layer_{}_", *layer) : "", expert);
}

std::string TagFolder::expert_optim_file(int rank) {
    return fmt::format("expp_rank_{}_mp_rank_00_optim_states.pt", rank);
}

std::string unmerged_kind_of(ValueRef model_states) {
    const ValueRef root = model_states.plain();
    const ValueRef degrees = root.find("checkpoint_parallel_dimensions");
    if (root.find("module").is(ValueKind::none) || exceeds_one(degrees.find("pp_degree"))) return pipeline;
    // `mp_world_size` also counts sequence-parallel ranks, which hold no slices.
    if (exceeds_one(degrees ? degrees.find("tp_degree") : root.find("mp_world_size"))) return model_parallel;
    for (const char* key : {"ds_autoep_layers", "autoep_layers"}) {
        if (root.find(key).is(ValueKind::list) && root.find(key).size() > 0) return "an AutoEP mixture-of-experts";
    }
    return "";
}

}  // namespace shardwright::deepspeed
