#include "converters/formats/megatron/stored_buckets.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "converters/formats/megatron/common_state.h"
#include "core/base/elastic_thread_pool.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/tensor_composer.h"
#include "core/checkpoint/value_builder.h"
#include "core/layout/mesh.h"

namespace shardwright::megatron {
namespace {

/// What one model-parallel rank saved of one optimizer.
struct RankEntries {
    struct Buffer {
        std::string dtype;
        std::map<int, std::map<std::string, const Tensor*>> buckets;
    };

    std::string prefix;
    std::map<int, Buffer> buffers;
    std::map<std::string, const Item*> items;
    /// What those hold.
    std::map<std::string, Value> objects;

    [[nodiscard]] ValueRef object(const std::string& name) const {
        const auto found = objects.find(name);
        if (found != objects.end()) return found->second;
        throw Error(ErrorKind::unsupported, "'{}{}' is missing.", prefix, name);
    }
};

/// By the optimizer's place in the chain, and then by rank.
using EntriesByRank = std::map<int, std::map<int, RankEntries>>;

[[noreturn]] void refuse_as_no_bucket(const std::string& name) {
    throw Error(ErrorKind::unsupported, "'{}' is state of another kind than buckets, as Muon's is.", name);
}

/// The rank that `name` is of, and the rest of the name.
std::pair<RankEntries*, std::string> rank_entries_for(const std::string& name, EntriesByRank& all) {
    static const RE2 keys(R"(((?:chained_(\d)\.)?optimizer\.distributed\.dp_group_idx_(\d+)\.)(.*))");
    std::string prefix;
    std::string chained;
    int rank = 0;
    std::string rest;
    if (!RE2::FullMatch(name, keys, &prefix, &chained, &rank, &rest) || rank >= Mesh::max_ranks) {
        refuse_as_no_bucket(name);
    }
    RankEntries& entries = all[static_cast<int>(parse_integer(chained).value_or(0))][rank];
    entries.prefix = std::move(prefix);
    return {&entries, std::move(rest)};
}

EntriesByRank entries_by_rank(const Checkpoint& checkpoint) {
    // Checkpoint version 3.1 turned "(torch.bfloat16, torch.float32)" into "param_torch:bfloat16".
    static const RE2 bucket_keys(R"(gbuf_idx_(\d+)\.dtype_.*?torch[.:](\w+).*\.bucket_idx_(\d+)\.(\w+))");
    EntriesByRank all;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor) != Role::optimizer) continue;
        const auto [rank, rest] = rank_entries_for(tensor.name, all);
        int buffer = 0;
        std::string dtype;
        int bucket = 0;
        std::string kind;
        if (!RE2::FullMatch(rest, bucket_keys, &buffer, &dtype, &bucket, &kind) || tensor.shape.size() != 1) {
            refuse_as_no_bucket(tensor.name);
        }
        rank->buffers[buffer].dtype = dtype;
        rank->buffers[buffer].buckets[bucket][kind] = &tensor;
    }
    std::vector<RankEntries*> ranks;
    for (const Item& item : checkpoint.items) {
        if (!is_of_buckets(item.name)) continue;
        const auto [rank, rest] = rank_entries_for(item.name, all);
        if (rank->items.empty()) ranks.push_back(rank);
        rank->items[rest.substr(0, rest.find('/'))] = &item;
    }
    overlapped_for(ranks.size(), [&](std::size_t i) {
        // An object is stored as a list of one value. The padded lengths are of no use without the padding.
        for (const auto& [name, item] : ranks[i]->items) {
            if (name != "per_bucket_numel") ranks[i]->objects[name] = Value(item->load()[0]);
        }
    });
    return all;
}

/// `lengths` is the rank's record of the buffer: for its one dtype, a list.
StoredBuffer checked_buffer(const RankEntries& rank, int number, ValueRef lengths) {
    const auto found = rank.buffers.find(number);
    StoredBuffer buffer;
    for (std::size_t i = 0; i < lengths[0].size(); ++i) {
        const auto bucket = static_cast<int>(i);
        if (found == rank.buffers.end() || !found->second.buckets.contains(bucket) ||
            !found->second.buckets.at(bucket).contains("param")) {
            throw Error(ErrorKind::unsupported, "The master weights of bucket {} of '{}gbuf_idx_{}' are missing.", i,
                        rank.prefix, number);
        }
        buffer.dtype = dtype_named(found->second.dtype).value_or(DType::uint8);
        auto& kinds = buffer.buckets.emplace_back();
        for (const auto& [kind, tensor] : found->second.buckets.at(bucket)) {
            kinds.emplace(kind, sliced(*tensor, {{0}, {lengths[0][i].as_integer()}}));
        }
    }
    return buffer;
}

/// What Megatron knows a group by when it loads.
std::string identity_of_group(ValueRef group) {
    std::string identity;
    for (const char* key : {"wd_mult", "lr_mult", "pre_wd_mult", "pre_lr_mult", "max_lr", "min_lr", "start_wd",
                            "end_wd", "optimizer", "is_decoupled_lr", "is_dsa_indexer"}) {
        if (const ValueRef value = group.plain().find(key)) identity += fmt::format("{}={};", key, describe(value));
    }
    return identity;
}

/// In older releases a rank has only the groups that it has parameters of.
void join_rank_states(const std::map<int, RankEntries>& ranks, StoredOptimizer& optimizer) {
    ValueBuilder builder;
    std::vector<ValueBuilder::Id> groups;
    std::set<std::string> identities;
    std::set<std::string> steps;
    for (const auto& [number, rank] : ranks) {
        const ValueRef own = rank.object("optimizer").plain().find("param_groups");
        for (std::size_t i = 0; i < own.size(); ++i) {
            if (const ValueRef step = own[i].plain().find("step")) steps.insert(describe(step));
            if (identities.insert(identity_of_group(own[i])).second) groups.push_back(builder.copy(own[i]));
            if (flag_in(own[i], "is_expert_parallel") == true) optimizer.is_of_experts = true;
        }
        if (steps.size() < 2) continue;
        throw Error(ErrorKind::unsupported, "'{}optimizer' is at another step than the ranks before it.", rank.prefix);
    }
    std::vector<ValueBuilder::Member> members;
    for (const auto& [name, value] : ranks.begin()->second.objects) {
        if (name == "optimizer") {
            members.emplace_back(name, builder.edited(value, {{"param_groups", builder.list(groups)}}));
        } else if (name != "per_bucket_numel_unpadded") {
            members.emplace_back(name, builder.copy(value));
        }
    }
    const ValueBuilder::Id state = builder.dict(members);
    optimizer.state = std::move(builder).finish(state);
}

}  // namespace

bool is_of_buckets(std::string_view name) {
    return name.find("optimizer.distributed.dp_group_idx_") != std::string_view::npos;
}

std::vector<StoredOptimizer> stored_optimizers(const Checkpoint& checkpoint) {
    std::vector<StoredOptimizer> chain;
    for (const auto& [place, ranks] : entries_by_rank(checkpoint)) {
        if (place != std::ssize(chain)) {
            throw Error(ErrorKind::unsupported, "The chained optimizer {} has no buckets.", chain.size());
        }
        StoredOptimizer& optimizer = chain.emplace_back();
        join_rank_states(ranks, optimizer);
        for (const auto& [number, rank] : ranks) {
            const ValueRef lengths = rank.object("per_bucket_numel_unpadded");
            std::size_t buckets = 0;
            for (const auto& [index, buffer] : rank.buffers) buckets += buffer.buckets.size();
            for (std::size_t i = 0; i < lengths.size(); ++i) {
                optimizer.ranks[number].push_back(checked_buffer(rank, static_cast<int>(i), lengths[i]));
                buckets -= lengths[i][0].size();
            }
            if (buckets > 0) {
                throw Error(ErrorKind::unsupported, "'{}*' has buckets that it did not record.", rank.prefix);
            }
        }
    }
    return chain;
}

}  // namespace shardwright::megatron
