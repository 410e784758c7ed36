#include "converters/formats/megatron/rank_parts.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace shardwright::megatron {
namespace {

std::vector<RankPart> parse_parts(const std::vector<RankState>& ranks) {
    std::vector<RankPart> parts;
    for (const RankState& rank : ranks) {
        for (std::size_t chunk = 0; chunk < rank.chunks.size(); ++chunk) {
            const auto has = [&](std::string_view module) {
                return std::ranges::any_of(rank.chunks[chunk],
                                           [&](const Tensor& tensor) { return tensor.name.ends_with(module); });
            };
            const bool has_separate_norms = has(".input_layernorm.weight") && has(".linear_qkv.weight");
            for (const Tensor& tensor : rank.chunks[chunk]) {
                parts.push_back({&tensor, &rank, chunk, ParameterName::parse(tensor.name, has_separate_norms)});
            }
        }
    }
    return parts;
}

/// Layers run through all stages of the first virtual chunk, then through those of the next. Counting what each stage
/// holds also covers stages of different lengths.
void number_across_ranks(std::vector<RankPart>& parts) {
    std::map<std::string, std::map<std::pair<std::size_t, int>, std::int64_t>> first_layers;
    std::int64_t experts_on_a_rank = 0;
    for (const RankPart& part : parts) {
        std::int64_t& count = first_layers[part.name.block][{part.chunk, part.holder->pp}];
        count = std::max(count, part.name.layer + 1);
        experts_on_a_rank = std::max(experts_on_a_rank, part.name.expert.value_or(0) + 1);
    }
    for (auto& [block, stages] : first_layers) {
        std::int64_t before = 0;
        for (auto& [stage, count] : stages) before += std::exchange(count, before);
    }
    for (RankPart& part : parts) {
        if (!part.name.block.empty()) part.name.layer += first_layers[part.name.block][{part.chunk, part.holder->pp}];
        if (part.name.expert) *part.name.expert += part.holder->ep * experts_on_a_rank;
    }
}

void mark_stacked(std::vector<RankPart>& parts) {
    using Contents = std::set<std::pair<std::string_view, Dims>>;
    std::map<std::string_view, std::map<std::int64_t, Contents>> blocks;
    for (const RankPart& part : parts) {
        blocks[part.name.block][part.name.layer].emplace(part.name.key, part.tensor->shape);
    }
    std::set<std::string_view> alike;
    for (const auto& [block, layers] : blocks) {
        const Contents& first = layers.begin()->second;
        if (std::ranges::all_of(layers, [&](const auto& layer) { return layer.second == first; })) alike.insert(block);
    }
    for (RankPart& part : parts) part.is_stacked = !part.name.block.empty() && alike.contains(part.name.block);
}

}  // namespace

std::string RankPart::logical_name(const std::string& key) const {
    return name.block.empty() || is_stacked ? name.block + key : fmt::format("{}{}.{}", name.block, name.layer, key);
}

Dims RankPart::place_in_stack() const {
    Dims place;
    if (is_stacked) place.push_back(name.layer);
    if (name.expert) place.push_back(*name.expert);
    return place;
}

std::vector<RankPart> parts_of(const std::vector<RankState>& ranks, const ModelFacts& facts) {
    std::vector<RankPart> parts = parse_parts(ranks);
    number_across_ranks(parts);
    if (!facts.has_unlike_layers) mark_stacked(parts);
    for (RankPart& part : parts) {
        part.tp_count = part.is_of_experts() ? facts.expert_tp.value_or(facts.tp) : facts.tp;
        part.tp_index = part.holder->tp % part.tp_count;
    }
    return parts;
}

}  // namespace shardwright::megatron
