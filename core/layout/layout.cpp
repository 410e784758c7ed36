#include "core/layout/layout.h"

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

/// The tensor axis that each mesh axis cuts, if any.
struct Cuts {
    std::optional<std::size_t> tp;
    std::optional<std::size_t> fsdp;
};

class Placer {
public:
    explicit Placer(const Layout& layout)
        : mesh_(layout.mesh),
          own_rule_count_(layout.rules.all().size()),
          rules_(layout.rules),
          load_(static_cast<std::size_t>(mesh_.ranks())) {
        rules_.append(Rules::built_in());
        placement_.ranks = mesh_.ranks();
    }

    void add(const Tensor& tensor) {
        const Cuts cuts = cuts_for(tensor);
        std::vector<RankBox>& boxes = placement_.tensors.emplace_back();
        const Box whole = Box::whole(tensor.shape);
        if (cuts.tp && tensor.shape[*cuts.tp] % mesh_.tp != 0) uneven_.push_back(tensor.name);
        for (int t = 0; t < (cuts.tp ? mesh_.tp : 1); ++t) {
            const Box tp_part = cuts.tp ? chunk(whole, *cuts.tp, t, mesh_.tp) : whole;
            for (int f = 0; f < (cuts.fsdp ? mesh_.fsdp : 1); ++f) {
                Box box = cuts.fsdp ? chunk(tp_part, *cuts.fsdp, f, mesh_.fsdp) : tp_part;
                if (volume(box.shape) == 0 && !boxes.empty()) break;
                const int rank = lightest_holder(cuts, f, t);
                load_of(rank) += volume(box.shape) * width_of(tensor.dtype);
                boxes.push_back({std::move(box), rank});
            }
        }
    }

    Placement finish() && {
        for (const SplitRule& rule : std::span(rules_.all()).first(own_rule_count_)) {
            if (used_.contains(&rule)) continue;
            placement_.notices.push_back(fmt::format("The rule '{}' is the first match for no tensor.", rule.match));
        }
        if (!uneven_.empty()) {
            placement_.notices.push_back(
                fmt::format("tp={} does not divide {}, so the last shards are smaller, as DTensor makes them.",
                            mesh_.tp, quote_some(uneven_)));
        }
        return std::move(placement_);
    }

private:
    Cuts cuts_for(const Tensor& tensor) {
        const auto match = rules_.find(tensor.name);
        if (match) used_.insert(match->rule);
        if (tensor.shape.empty() || volume(tensor.shape) == 0) return {};
        if (!match) {
            if (mesh_.tp > 1) placement_.uncovered.push_back(tensor.name);
            return {std::nullopt, 0};
        }
        return {mesh_.tp > 1 ? axis_in(tensor, *match, match->rule->tp) : std::nullopt,
                mesh_.fsdp > 1 ? axis_in(tensor, *match, match->rule->fsdp) : std::nullopt};
    }

    /// A parameter's state may have fewer axes than the parameter, as Adafactor's has. It then stays whole.
    static std::optional<std::size_t> axis_in(const Tensor& tensor, const Rules::Match& match,
                                              std::optional<int> axis) {
        if (!axis) return std::nullopt;
        const std::int64_t from_start = *axis < 0 ? *axis + std::ssize(tensor.shape) : *axis;
        if (from_start >= 0 && from_start < std::ssize(tensor.shape)) return static_cast<std::size_t>(from_start);
        if (match.is_follower) return std::nullopt;
        throw Error(ErrorKind::usage,
                    "the rule '{}' cuts axis {}, but '{}' has the shape {}. Give it a rule with --rules.",
                    match.rule->match, *axis, tensor.name, format_shape(tensor.shape));
    }

    /// Along a mesh axis that does not cut the tensor, every rank holds the box.
    int lightest_holder(const Cuts& cuts, int fsdp_index, int tp_index) {
        int lightest = mesh_.rank_at(fsdp_index, tp_index);
        for (int f = fsdp_index; f < (cuts.fsdp ? fsdp_index + 1 : mesh_.fsdp); ++f) {
            for (int t = tp_index; t < (cuts.tp ? tp_index + 1 : mesh_.tp); ++t) {
                if (load_of(mesh_.rank_at(f, t)) < load_of(lightest)) lightest = mesh_.rank_at(f, t);
            }
        }
        return lightest;
    }

    std::int64_t& load_of(int rank) { return load_[static_cast<std::size_t>(rank)]; }

    Mesh mesh_;
    std::size_t own_rule_count_;
    Rules rules_;
    std::vector<std::int64_t> load_;
    std::set<const SplitRule*> used_;
    std::vector<std::string> uneven_;
    Placement placement_;
};

}  // namespace

Placement place(const Checkpoint& checkpoint, const Layout& layout) {
    Placer placer(layout);
    for (const Tensor& tensor : checkpoint.tensors) placer.add(tensor);
    return std::move(placer).finish();
}

Placement place_as_stored(const Checkpoint& checkpoint) {
    Placement placement;
    for (const Tensor& tensor : checkpoint.tensors) {
        std::vector<RankBox>& boxes = placement.tensors.emplace_back();
        for (const Shard& shard : tensor.source->shards()) {
            if (volume(shard.box.shape) > 0) boxes.push_back({shard.box, std::max(shard.rank, 0)});
            placement.ranks = std::max(placement.ranks, shard.rank + 1);
        }
        if (boxes.empty()) boxes.push_back({Box::whole(tensor.shape), 0});
    }
    return placement;
}

}  // namespace shardwright
