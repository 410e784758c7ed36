#include "core/layout/bound_state.h"

#include <re2/re2.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/layout/saved_layout.h"

namespace shardwright {
namespace {

bool has_same_sizes(const Mesh& a, const Mesh& b, std::initializer_list<std::string_view> axes) {
    return std::ranges::all_of(axes, [&](std::string_view axis) { return a.size_of(axis) == b.size_of(axis); });
}

std::vector<std::string> names_with(const Checkpoint& checkpoint, Binding binding) {
    std::vector<std::string> names;
    const auto collect = [&](const Entry& entry) {
        if (binding_of(entry.name) == binding) names.push_back(entry.name);
    };
    std::ranges::for_each(checkpoint.tensors, collect);
    std::ranges::for_each(checkpoint.items, collect);
    return names;
}

}  // namespace

Binding binding_of(std::string_view name) {
    static const RE2 flat(R"((^|\.)optimizer\.(distributed\.dp_group_idx_\d|mp_rank_\d))");
    static const RE2 own(R"((^|\.)(rng_state|rerun_state_machine(_state)?)(/shard_\d|\.mp_rank_\d))");
    if (RE2::PartialMatch(name, flat)) return Binding::flat_optimizer;
    return RE2::PartialMatch(name, own) ? Binding::rank_state : Binding::none;
}

void release_bound_state(Checkpoint& checkpoint, const Mesh& mesh) {
    const std::optional<Mesh> saved = saved_mesh(checkpoint);
    const std::string old_layout = saved ? "the layout " + saved->text() : "a layout that it does not record";
    const bool has_same_ranks = saved && has_same_sizes(*saved, mesh, {"tp", "pp", "ep", "etp"});
    if (has_same_ranks && has_same_sizes(*saved, mesh, {"vpp"}) && saved->uneven_layers() == mesh.uneven_layers())
        return;

    if (const auto flat = names_with(checkpoint, Binding::flat_optimizer); !flat.empty()) {
        throw Error(
            ErrorKind::usage,
            "{} keeps its optimizer state in flat buckets, or rank by rank, for {}: {}. Nothing on disk maps it "
            "to parameters, so it cannot go to {}. Leave it out with --weights-only or --exclude '*optimizer.*', "
            "or have Megatron save it again with --dist-ckpt-optim-fully-reshardable.",
            checkpoint.label, old_layout, quote_some(flat, 2), mesh.text());
    }
    const std::vector<std::string> own = names_with(checkpoint, Binding::rank_state);
    if (has_same_ranks || own.empty()) return;
    const auto is_own = [](const Entry& entry) { return binding_of(entry.name) == Binding::rank_state; };
    std::erase_if(checkpoint.tensors, is_own);
    std::erase_if(checkpoint.items, is_own);
    checkpoint.omissions.push_back({"bound to the ranks of the old layout", own});
    checkpoint.notices.push_back(fmt::format(
        "The RNG state (rng_state) was saved for {}, so it is dropped. Training at {} starts from fresh seeds.",
        old_layout, mesh.text()));
}

}  // namespace shardwright
