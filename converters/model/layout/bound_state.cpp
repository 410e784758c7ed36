#include "converters/model/layout/bound_state.h"

#include <re2/re2.h>

#include <algorithm>

#include "converters/model/layout/saved_layout.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright {
namespace {

/// A mesh's text leaves out the axes of size 1, so it may not show what stands in the way.
std::string first_change(const Mesh& saved, const Mesh& mesh) {
    for (const std::string_view axis : {"tp", "pp", "ep", "etp", "vpp"}) {
        if (saved.size_of(axis) == mesh.size_of(axis)) continue;
        return fmt::format(", where {} is {} and not {}", axis, mesh.size_of(axis), saved.size_of(axis));
    }
    return "";
}

bool has_same_sizes(const Mesh& a, const Mesh& b, std::initializer_list<std::string_view> axes) {
    return std::ranges::all_of(axes, [&](std::string_view axis) { return a.size_of(axis) == b.size_of(axis); });
}

std::vector<std::string> names_where(const Checkpoint& checkpoint, const std::function<bool(const Entry&)>& test) {
    std::vector<std::string> names;
    const auto collect = [&](const Entry& entry) {
        if (test(entry)) names.push_back(entry.name);
    };
    std::ranges::for_each(checkpoint.tensors, collect);
    std::ranges::for_each(checkpoint.items, collect);
    return names;
}

/// Older releases keep one RNG state for each stage and tensor-parallel rank, and newer ones one for each rank.
bool is_shared_by_replicas(std::string_view name) {
    static const RE2 shared(R"(rng_state(/shard_\d+\.\d+_|\.mp_rank_))");
    return RE2::PartialMatch(name, shared);
}

[[noreturn]] void refuse_optimizer(const std::string& cause) {
    throw Error(ErrorKind::usage, refusal("optimizer-bound", "{}", cause)
                                      .with({"weights-only", "", "Leave the training state out"})
                                      .with({"exclude", "*optimizer.*", "Leave only the optimizer out"}));
}

/// With these settings Megatron saves the weights in their usual order, but the optimizer's copies in one that depends
/// on how many ranks share a gated layer. It then refuses another number, unless the saved arguments have that too.
void refuse_interleaved_rows(const Checkpoint& checkpoint, const std::optional<Mesh>& saved, const Mesh& mesh) {
    struct Interleaving {
        std::string_view setting;
        std::string_view axis;
        std::string_view modules;
    };
    for (const auto& [setting, axis, modules] :
         {Interleaving{"moe_mlp_glu_interleave_size", "etp", ".experts."},
          Interleaving{"moe_shared_expert_glu_interleave_size", "tp", ".shared_experts."}}) {
        if (!checkpoint.settings.plain().find(setting).is(ValueKind::integer)) continue;
        if (saved && saved->size_of(axis) == mesh.size_of(axis)) continue;
        for (const Tensor& tensor : checkpoint.tensors) {
            if (role_of(tensor) != Role::optimizer || tensor.name.find(modules) == std::string::npos ||
                tensor.name.find("linear_fc1") == std::string::npos) {
                continue;
            }
            refuse_optimizer(
                fmt::format("{} was trained with {}, so the rows of '{}' are interleaved for the {} that saved them. "
                            "They cannot go "
                            "to {}={}.",
                            checkpoint.label, setting, tensor.name, axis, axis, mesh.size_of(axis)));
        }
    }
}

}  // namespace

LayoutDependence layout_dependence_of(std::string_view name) {
    static const RE2 flat(R"((^|\.)optimizer\.(distributed\.dp_group_idx_\d|mp_rank_\d))");
    static const RE2 own(R"((^|\.)rng_state(/shard_\d|\.mp_rank_\d)|^rerun_state_machine(_state/|\.|$))");
    if (RE2::PartialMatch(name, flat)) return LayoutDependence::flat_optimizer;
    return RE2::PartialMatch(name, own) ? LayoutDependence::rank_state : LayoutDependence::none;
}

void drop_layout_bound_state(Checkpoint& checkpoint, const Mesh& mesh) {
    const std::optional<Mesh> saved = saved_mesh(checkpoint);
    const std::string old_layout = saved ? "the layout " + saved->text() : "a layout that it does not record";
    const bool has_same_parts = saved && has_same_sizes(*saved, mesh, {"tp", "pp", "ep", "etp"});
    const bool has_same_layers =
        saved && has_same_sizes(*saved, mesh, {"vpp"}) && saved->uneven_layers() == mesh.uneven_layers();
    const auto flat = names_where(checkpoint, [](const Entry& entry) {
        return layout_dependence_of(entry.name) == LayoutDependence::flat_optimizer;
    });
    if (!flat.empty() && !(has_same_parts && has_same_layers)) {
        const Diagnostic* why = find_code(checkpoint.notices, "unproven-state");
        refuse_optimizer(fmt::format(
            "{} keeps its optimizer state in flat buckets, or rank by rank, for {}: {}. So it cannot go to {}{}. {}"
            "Megatron can save it again with --dist-ckpt-optim-fully-reshardable.",
            checkpoint.label, old_layout, quote_some(flat, 1), mesh.text(), saved ? first_change(*saved, mesh) : "",
            why != nullptr ? why->text + " " : ""));
    }
    refuse_interleaved_rows(checkpoint, saved, mesh);

    const bool has_same_ranks = saved && saved->ranks() == mesh.ranks();
    const auto is_lost = [&](const Entry& entry) {
        if (layout_dependence_of(entry.name) != LayoutDependence::rank_state) return false;
        return !has_same_parts || (!has_same_ranks && !is_shared_by_replicas(entry.name));
    };
    const std::vector<std::string> lost = names_where(checkpoint, is_lost);
    if (lost.empty()) return;
    std::erase_if(checkpoint.tensors, is_lost);
    std::erase_if(checkpoint.items, is_lost);
    for (const std::string& name : lost) {
        if (name.find("rng_state") != std::string::npos) {
            omit(checkpoint.omissions, "bound to the ranks of the old layout, so training starts from fresh seeds",
                 name, Omission::Kind::asked);
        } else {
            omit(checkpoint.omissions, "bound to the ranks of the old layout, and made anew", name,
                 Omission::Kind::redundant);
        }
    }
}

}  // namespace shardwright
