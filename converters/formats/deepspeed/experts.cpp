#include "converters/formats/deepspeed/experts.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <unordered_set>

#include "converters/formats/deepspeed/rank_file.h"
#include "converters/formats/model_folder.h"
#include "converters/formats/torch/state_walk.h"
#include "core/base/parallel.h"
#include "core/base/sentence.h"
#include "core/base/text.h"
#include "core/checkpoint/value_walk.h"
#include "core/storage/open_all.h"

namespace shardwright::deepspeed {
namespace {

/// The number of expert-parallel ranks that the groups of a wrapped optimizer are named for, or 0.
int expert_ranks_named_in(ValueRef optimizer) {
    static const RE2 group_name(R"(ep_size_(\d{1,3}))");
    const ValueRef inner = optional_member(optimizer, "optimizer_state_dict");
    const ValueRef groups = optional_member(inner ? inner : optimizer, "param_groups");
    int most = 0;
    for (std::size_t i = 0; groups && i < groups.size(); ++i) {
        const ValueRef name = optional_member(groups[i], "name");
        int size = 0;
        if (name.is(ValueKind::text) && RE2::FullMatch(name.as_string(), group_name, &size)) {
            most = std::max(most, size);
        }
    }
    return most;
}

}  // namespace

std::optional<ExpertName> ExpertName::of(std::string_view name) {
    static const RE2 pattern(R"(((?:.*\.)?deepspeed_moe\.)experts\.deepspeed_experts\.(\d{1,9})(\..*))");
    if (name.find("deepspeed_experts.") == std::string_view::npos) return std::nullopt;
    ExpertName parts;
    return RE2::FullMatch(name, pattern, &parts.layer, &parts.number, &parts.rest) ? std::optional(parts)
                                                                                   : std::nullopt;
}

std::string ExpertName::numbered(std::int64_t other) const {
    return fmt::format("{}experts.deepspeed_experts.{}{}", layer, other, rest);
}

bool has_experts(const TagFolder& tag, ValueRef model_states) {
    if (!tag.expert_files.empty()) return true;
    const ValueRef module = optional_member(model_states, "module");
    // The key alone could be the caller's.
    if (!optional_member(model_states, "num_experts") || !module.is(ValueKind::dict)) return false;
    for (std::size_t i = 0; i < module.size(); ++i) {
        if (member_name(module, i).ends_with("deepspeed_moe.gate.wg.weight")) return true;
    }
    return false;
}

ExpertFiles::ExpertFiles(const Store& folder, const TagFolder& tag, ValueRef model_states) {
    if (!has_experts(tag, model_states)) return;
    const ValueRef counts = optional_member(model_states, "num_experts");
    if (!counts) {
        throw Error(ErrorKind::damaged, "its model has no experts, but {} lies beside it. Move one save elsewhere.",
                    *tag.expert_files.begin());
    }
    list(folder, tag, counts);
    std::vector<Checkpoint> states(files_.size());
    parallel_for(files_.size(), available_cores(), [&](std::size_t i) {
        try {
            states[i] = read(files_[i]);
        } catch (const Error& error) {
            if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
            files_[i].loss = as_sentence(error.within(files_[i].source->label()).what());
        }
    });
    for (Checkpoint& state : states) append_entries(state_, std::move(state));
}

/// Early releases have one count for all layers, and one file for an expert of all layers.
void ExpertFiles::list(const Store& folder, const TagFolder& tag, ValueRef counts) {
    const bool is_by_layer = counts.has_members();
    const Dims by_layer = integers_in(counts);
    std::vector<std::string> names;
    for (std::size_t layer = 0; layer < by_layer.size(); ++layer) {
        for (std::int64_t expert = 0; expert < by_layer[layer]; ++expert) {
            if (std::ssize(names) >= std::ssize(tag.expert_files) + max_missing_ranks) {
                throw Error(ErrorKind::damaged, "its 'num_experts' is {}, but the files of only {} are there",
                            describe(counts), tag.expert_files.size());
            }
            names.push_back(TagFolder::expert_file(is_by_layer ? std::optional(layer) : std::nullopt, expert));
            files_.push_back({layer, expert});
        }
    }
    std::vector<SharedSource> sources = open_all(folder, names);
    for (std::size_t i = 0; i < files_.size(); ++i) files_[i].source = std::move(sources[i]);
}

Checkpoint ExpertFiles::read(File& file) {
    if (is_placeholder(*file.source)) {
        throw Error(ErrorKind::damaged, "{}, the file of expert {}, is missing. Was the save or the copy interrupted?",
                    file.source->label(), file.expert);
    }
    RankFile content(file.source, 0);
    if (!content.root().is(ValueKind::dict)) throw Error(ErrorKind::damaged, "it is not a state dict");
    Checkpoint state;
    std::vector<std::string> names;
    for (torch::SavedEntry& saved : torch::saved_entries(content.root(), {})) {
        // DeepSpeed puts a dot after the layer's name even if that is empty.
        const std::string& key = saved.path.front().text;
        saved.path.front() = {key.substr(key.starts_with('.') ? 1 : 0)};
        const std::string& name = names.emplace_back(name_of(saved.path));
        if (const auto parts = ExpertName::of(name); !parts || parts->number != file.expert) {
            throw Error(ErrorKind::damaged, "it should hold expert {}, but has '{}'", file.expert, name);
        }
        content.add_to(state, std::move(saved.path), saved.value);
    }
    file.names = std::move(names);
    return state;
}

void ExpertFiles::report_to(Checkpoint& checkpoint) const {
    std::map<std::size_t, const File*> examples;
    for (const File& file : files_) {
        checkpoint.files.push_back(file.source);
        if (file.loss.empty()) examples.emplace(file.layer, &file);
    }
    std::unordered_set<std::string_view> present;
    for (const Tensor& tensor : checkpoint.tensors) present.insert(tensor.name);
    for (const File& file : files_) {
        if (file.loss.empty()) continue;
        Damage& damage =
            checkpoint.damage.emplace_back(Damage{file.loss, {}, DamageKind::file, {file.source->label()}});
        // The experts of a layer are copies of one module.
        const auto example = examples.find(file.layer);
        if (example == examples.end()) continue;
        for (const std::string& name : example->second->names) {
            const std::string own = ExpertName::of(name).value_or(ExpertName()).numbered(file.expert);
            if (!present.contains(own)) damage.names.push_back(own);
        }
        if (damage.names.empty()) {
            damage.message += " Its weights are in ZeRO's files too, and can be read with --weights-only.";
            damage.names = {"extra_state.*"};
        } else {
            damage.message += fmt::format(" So {} cannot be read.", quote_some(damage.names));
        }
    }
}

void add_expert_optimizers(Checkpoint& checkpoint, const Store& folder, const TagFolder& tag) {
    int count = tag.expert_optim_ranks.empty() ? 1 : *tag.expert_optim_ranks.rbegin() + 1;
    for (int rank = 0; rank < count; ++rank) {
        const KeyPath root{{"optimizer"}, {fmt::format("expp_rank_{}", rank)}};
        open_part(checkpoint, folder, TagFolder::expert_optim_file(rank), {name_of(root)},
                  [&](const SharedSource& source) {
                      RankFile file(source, rank);
                      const ValueRef optimizer = optional_member(file.root(), "optimizer");
                      if (!optimizer) return;
                      count = std::max(count, expert_ranks_named_in(optimizer));
                      for (torch::SavedEntry& saved : torch::saved_entries(optimizer, root)) {
                          file.add_to(checkpoint, std::move(saved.path), saved.value);
                      }
                  });
    }
}

}  // namespace shardwright::deepspeed
