#include "converters/formats/megatron/rank_folders.h"

#include <re2/re2.h>

#include <algorithm>

#include "converters/formats/megatron/common_state.h"
#include "converters/formats/model_folder.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/layout/mesh.h"

namespace shardwright::megatron {
namespace {

/// A second number is the stage, unless the first rank has both ends of the model: then it is the expert rank.
ModelFacts facts_from_folders(ValueRef state, const Store& folder) {
    std::array sizes{1, 1, 1};
    for (const std::string& name : rank_folders_in(folder)) {
        const std::vector<int> numbers = numbers_in(name);
        for (std::size_t i = 0; i < numbers.size(); ++i) sizes[i] = std::max(sizes[i], numbers[i] + 1);
    }
    const ValueRef model = state.plain().find("model").plain();
    const bool has_both_ends =
        model.find("embedding.word_embeddings.weight") && model.find("decoder.final_layernorm.weight");
    if (has_both_ends && sizes[2] == 1) std::swap(sizes[1], sizes[2]);
    return {sizes[0], sizes[1], sizes[2]};
}

}  // namespace

std::vector<int> numbers_in(const std::string& name) {
    static const RE2 rank_folder(R"(mp_rank(_\d{2,4}){1,3})");
    std::vector<int> numbers;
    if (!RE2::FullMatch(name, rank_folder)) return numbers;
    for (const std::string_view part : split(name, '_')) {
        if (const auto number = parse_integer(part)) numbers.push_back(static_cast<int>(*number));
    }
    return numbers;
}

std::vector<std::string> rank_folders_in(const Store& folder) {
    std::vector<std::string> names = folder.list().folders;
    std::erase_if(names, [](const std::string& name) { return numbers_in(name).empty(); });
    return names;
}

ModelFacts facts_from(ValueRef state, const Store& folder) {
    const ValueRef args = state.plain().find("args");
    const auto tp = size_in(args, "tensor_model_parallel_size");
    const auto pp = size_in(args, "pipeline_model_parallel_size");
    ModelFacts facts = tp && pp ? ModelFacts{*tp, *pp, size_in(args, "expert_model_parallel_size").value_or(1)}
                                : facts_from_folders(state, folder);
    if (std::int64_t{facts.tp} * facts.pp > Mesh::max_ranks / facts.ep) {
        throw Error(ErrorKind::damaged, "it claims more than {} ranks", Mesh::max_ranks);
    }
    if (size_in(args, "num_experts")) facts.expert_tp = size_in(args, "expert_tensor_parallel_size");
    if (facts.tp % facts.expert_tp.value_or(1) != 0) {
        throw Error(ErrorKind::unsupported,
                    "its experts' tensor-parallel size does not divide the model's, so its files cannot be joined. "
                    "Save it as torch_dist.");
    }
    facts.is_tied = !flag_in(args, "untie_embeddings_and_output_weights").value_or(true);
    facts.has_unlike_layers =
        args.plain().find("moe_layer_freq").is(ValueKind::list) || size_in(args, "moe_layer_freq").value_or(1) > 1;
    facts.layers =
        size_in(args, "decoder_num_layers") ? size_in(args, "decoder_num_layers") : size_in(args, "num_layers");
    return facts;
}

std::vector<RankState> writing_ranks(const ModelFacts& facts) {
    // Within a stage, the first ranks of the dense layers and the first ranks of the experts write.
    const int expert_tp = facts.expert_tp.value_or(facts.tp);
    std::vector<RankState> ranks;
    for (int pp = 0; pp < facts.pp; ++pp) {
        for (int i = 0; i < std::max(facts.tp, expert_tp * facts.ep); ++i) {
            ranks.push_back({.tp = i % facts.tp,
                             .pp = pp,
                             .ep = i / expert_tp % facts.ep,
                             .rank = i,
                             .is_dense_replica = i >= facts.tp});
        }
    }
    return ranks;
}

void require_few_missing(const Store& folder, std::int64_t ranks) {
    if (ranks - std::ssize(folder.list().folders) <= max_missing_ranks) return;
    throw Error(ErrorKind::damaged, "{} is of a save with a folder for each of {} ranks, but has only {}",
                folder.label(""), ranks, counted(folder.list().folders.size(), "folder"));
}

std::string folder_of(const RankState& rank, const ModelFacts& facts) {
    std::string name = fmt::format("mp_rank_{:02}", rank.tp);
    if (facts.pp > 1) name += fmt::format("_{:03}", rank.pp);
    if (facts.ep > 1) name += fmt::format("_{:03}", rank.ep);
    return name;
}

void require_same_save(ValueRef state, ValueRef other) {
    const auto compare = [](ValueRef own, ValueRef others, const char* key) {
        const std::string here = describe(own.plain().find(key));
        const std::string there = describe(others.plain().find(key));
        if (here == there) return;
        throw Error(ErrorKind::damaged, "its {} is {}, and another rank's {}. Are two saves mixed?", key, here, there);
    };
    compare(state, other, "iteration");
    for (const char* key :
         {"num_layers", "hidden_size", "ffn_hidden_size", "num_experts", "padded_vocab_size", "consumed_train_samples",
          "tensor_model_parallel_size", "pipeline_model_parallel_size", "expert_model_parallel_size"}) {
        compare(state.plain().find("args"), other.plain().find("args"), key);
    }
}

}  // namespace shardwright::megatron
