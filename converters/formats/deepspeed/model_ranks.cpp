#include "converters/formats/deepspeed/model_ranks.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "converters/formats/deepspeed/model_states.h"
#include "converters/formats/deepspeed/packing.h"
#include "converters/formats/replicas.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::deepspeed {
namespace {

/// Of the buffers and values, which each rank holds whole, by name.
std::map<std::string, std::string> fingerprints_in(const RankFile& file, const std::set<std::string>& buffers) {
    std::map<std::string, std::string> fingerprints;
    const ValueRef module = member(file.root(), "module");
    for (std::size_t i = 0; i < module.size(); ++i) {
        const std::string name = member_name(module, i);
        if (buffers.contains(name)) fingerprints[name] = file.fingerprint(module[i]);
    }
    for (std::size_t i = 0; i < file.root().size(); ++i) {
        const std::string name = member_name(file.root(), i);
        if (!describes_model(name)) fingerprints[name] = file.fingerprint(file.root()[i]);
    }
    return fingerprints;
}

std::vector<Tensor> fragments_in(const RankFile& file, std::span<const Parameter> frozen) {
    std::vector<Tensor> fragments;
    const ValueRef saved = optional_member(file.root(), "frozen_param_fragments");
    for (std::size_t i = 0; i < frozen.size(); ++i) {
        if (!saved || i >= saved.size() || saved.key(i).as_string() != frozen[i].name) {
            throw Error(ErrorKind::damaged, "{} lacks its fragment of '{}'", file.source()->label(), frozen[i].name);
        }
        fragments.push_back(file.tensor({frozen[i].name, {}}, saved[i]));
    }
    return fragments;
}

void require_alike(std::span<const Tensor> fragments, std::span<const Tensor> first) {
    for (std::size_t i = 0; i < first.size(); ++i) {
        if (fragments[i].dtype == first[i].dtype && fragments[i].shape == first[i].shape) continue;
        throw Error(ErrorKind::damaged, "its fragment of '{}' is {} {}, but that of rank 0 is {} {}", first[i].name,
                    name_of(fragments[i].dtype), format_shape(fragments[i].shape), name_of(first[i].dtype),
                    format_shape(first[i].shape));
    }
}

Tensor join_fragments(const Parameter& parameter, std::span<const Tensor> fragments) {
    // A parameter that ZeRO does not manage is whole on every rank.
    if (fragments.front().shape == parameter.shape) return fragments.front();
    const Packing packing =
        Packing::by_parameter({&parameter, 1}, {volume(fragments.front().shape)}, static_cast<int>(fragments.size()));
    return packing.join(packing.all_slots().front(), fragments, {parameter.name, {}});
}

}  // namespace

ModelRanks read_model_ranks(const RankFile& first, RankSet& files) {
    const ValueRef shapes = optional_member(first.root(), "frozen_param_shapes");
    const std::vector<Parameter> frozen = shapes ? parameters_in(shapes) : std::vector<Parameter>();
    const std::vector<Tensor> first_fragments = fragments_in(first, frozen);
    if (files.count() == 0) return {first_fragments};

    const std::set<std::string> buffers = buffer_names_in(first);
    const std::map<std::string, std::string> first_fingerprints = fingerprints_in(first, buffers);
    std::vector<std::vector<Tensor>> by_rank(static_cast<std::size_t>(files.count()));
    std::set<std::string> differing;
    std::mutex mutex;
    files.read([&](const RankFile& file) {
        const std::map<std::string, std::string> fingerprints = fingerprints_in(file, buffers);
        std::map<std::string, std::string> own;
        std::ranges::set_difference(fingerprints, first_fingerprints, std::inserter(own, own.end()));
        if (own.contains("global_steps")) {
            throw Error(ErrorKind::damaged,
                        "its 'global_steps' is not that of rank 0. Are the files from different saves?");
        }
        std::vector<Tensor> fragments = fragments_in(file, frozen);
        require_alike(fragments, first_fragments);
        const std::scoped_lock lock(mutex);
        by_rank[static_cast<std::size_t>(file.rank())] = std::move(fragments);
        for (const auto& [name, fingerprint] : own) differing.insert(name);
    });

    ModelRanks ranks;
    for (const std::string& name : differing) {
        if (buffers.contains(name) || is_step_number(name)) {
            ranks.differing.push_back(name);
        } else {
            ranks.own_keys.insert(name);
        }
    }
    for (std::size_t i = 0; i < frozen.size(); ++i) {
        const Tensor& model = first_fragments[i];
        std::vector<Tensor> fragments;
        for (std::vector<Tensor>& held : by_rank) {
            const auto rank = static_cast<int>(fragments.size());
            fragments.push_back(held.empty() ? files.stand_in(rank, model.dtype, volume(model.shape))
                                             : std::move(held[i]));
        }
        ranks.frozen.push_back(join_fragments(frozen[i], fragments));
    }
    return ranks;
}

void add_each_ranks_values(Checkpoint& checkpoint, RankSet& files, const std::set<std::string>& keys) {
    if (keys.empty()) return;
    std::vector<Checkpoint> by_rank(static_cast<std::size_t>(files.count()));
    files.read([&](RankFile file) {
        Checkpoint& own = by_rank[static_cast<std::size_t>(file.rank())];
        add_values(own, file, 3, [&](const std::string& key) { return keys.contains(key); });
    });
    for (int rank = 0; Checkpoint & own : by_rank) {
        const auto take = [&](auto& entries, auto& into) {
            for (auto& entry : entries) {
                name_by_rank(entry, rank);
                entry.position = next_entry(checkpoint, {}).position;
                into.push_back(std::move(entry));
            }
        };
        take(own.tensors, checkpoint.tensors);
        take(own.items, checkpoint.items);
        ++rank;
    }
}

}  // namespace shardwright::deepspeed
