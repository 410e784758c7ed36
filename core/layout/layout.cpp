#include "core/layout/layout.h"

#include <algorithm>
#include <queue>

#include "core/base/error.h"
#include "core/layout/cuts.h"

namespace shardwright {
namespace {

/// The ranks that have the coordinates of `first` on some axes of a mesh, and any on the others.
struct Holders {
    int count;
    bool is_on_expert_mesh;
    std::uint64_t fixed_axes = 0;
    int first = 0;

    auto operator<=>(const Holders&) const = default;
};

struct HeldBox {
    Box box;
    Holders holders;
};

/// Carries out the cuts of tensors, for all ranks or for one.
class BoxMaker {
public:
    BoxMaker(const Mesh& mesh, const Cuts& cuts, std::optional<int> only_rank)
        : meshes_{mesh, mesh.experts()}, stage_of_layer_(cuts.stage_of_layer), only_rank_(only_rank) {}

    std::vector<HeldBox> boxes_of(const Tensor& tensor, const TensorCut& cut) {
        mesh_ = &meshes_[cut.is_of_experts ? 1 : 0];
        boxes_ = {{Box::whole(tensor.shape), {mesh_->ranks(), cut.is_of_experts}}};
        const auto stages = mesh_->find("pp");
        const auto expert_ranks = mesh_->find("ep");
        const auto expert_rank = [&](std::int64_t expert) {
            return expert / (cut.experts.count / mesh_->size_of("ep"));
        };
        if (cut.stage && !is_tied_copy(cut)) keep_on(stages, *cut.stage);
        if (cut.experts.number) keep_on(expert_ranks, expert_rank(*cut.experts.number));
        if (volume(tensor.shape) == 0) return std::move(boxes_);

        if (cut.layers.axis) {
            divide(*cut.layers.axis, cut.layers.count, cut.stage ? std::nullopt : stages,
                   [&](std::int64_t layer) { return stage_of_layer_[layer]; });
        }
        if (cut.experts.axis) divide(*cut.experts.axis, cut.experts.count, expert_ranks, expert_rank);
        if (!cut.segments.empty()) separate(cut.fused_axis, cut.segments);
        for (const auto& [mesh_axis, axis] : cut.steps) {
            divide(axis, mesh_->axes()[mesh_axis].size, mesh_axis, std::identity());
        }
        return std::move(boxes_);
    }

    [[nodiscard]] std::vector<int> ranks_of(const Holders& holders) const {
        const Mesh& mesh = meshes_[holders.is_on_expert_mesh ? 1 : 0];
        std::vector<int> ranks{holders.first};
        ranks.reserve(holders.count);
        for (std::size_t axis = 0; axis < mesh.axes().size(); ++axis) {
            if ((holders.fixed_axes >> axis & 1U) != 0) continue;
            const int stride = mesh.stride_of(axis);
            const std::size_t known = ranks.size();
            for (std::size_t i = 0; i < known * (mesh.axes()[axis].size - 1); ++i) ranks.push_back(ranks[i] + stride);
        }
        return ranks;
    }

private:
    [[nodiscard]] bool is_tied_copy(const TensorCut& cut) const {
        return cut.is_tied && only_rank_ && mesh_->coordinate_of(*only_rank_, "pp") == mesh_->size_of("pp") - 1;
    }

    /// Narrows `holders` to one place on `mesh_axis`. Nothing if the rank that is asked about is not there.
    [[nodiscard]] std::optional<Holders> narrowed(Holders holders, std::size_t mesh_axis, std::int64_t place) const {
        const int size = mesh_->axes()[mesh_axis].size;
        const int stride = mesh_->stride_of(mesh_axis);
        if (size == 1) return holders;
        if (only_rank_ && *only_rank_ / stride % size != place) return std::nullopt;
        holders.count /= size;
        holders.fixed_axes |= std::uint64_t{1} << mesh_axis;
        holders.first += static_cast<int>(place) * stride;
        return holders;
    }

    void keep_on(std::optional<std::size_t> mesh_axis, std::int64_t place) {
        if (!mesh_axis || boxes_.empty()) return;
        if (const auto holders = narrowed(boxes_.front().holders, *mesh_axis, place)) {
            boxes_.front().holders = *holders;
        } else {
            boxes_.clear();
        }
    }

    /// Cuts every box in `count` along `axis`. Part `i` goes to `place_of(i)` on `mesh_axis`.
    template <typename PlaceOf>
    void divide(std::size_t axis, std::int64_t count, std::optional<std::size_t> mesh_axis, PlaceOf place_of) {
        std::vector<HeldBox> parts;
        for (const HeldBox& whole : boxes_) {
            const std::int64_t longest = (whole.box.shape[axis] + count - 1) / count;
            for (std::int64_t i = 0; i * longest < whole.box.shape[axis]; ++i) {
                const auto holders = mesh_axis ? narrowed(whole.holders, *mesh_axis, place_of(i)) : whole.holders;
                if (holders) parts.push_back({chunk(whole.box, axis, i, count), *holders});
            }
        }
        boxes_ = std::move(parts);
    }

    void separate(std::size_t axis, const std::vector<std::int64_t>& lengths) {
        std::vector<HeldBox> parts;
        for (HeldBox part : boxes_) {
            for (const std::int64_t length : lengths) {
                part.box.shape[axis] = length;
                parts.push_back(part);
                part.box.origin[axis] += length;
            }
        }
        boxes_ = std::move(parts);
    }

    std::array<Mesh, 2> meshes_;
    const std::vector<int>& stage_of_layer_;
    std::optional<int> only_rank_;
    const Mesh* mesh_ = nullptr;
    std::vector<HeldBox> boxes_;
};

/// A box that any of several ranks could store.
struct Replicated {
    RankBox* stored;
    std::int64_t bytes;
};

/// As in Megatron's fully parallel save, the largest box goes first, to the rank that has least so far.
void spread(std::vector<Replicated>& boxes, const std::vector<int>& ranks, std::vector<std::int64_t>& loads) {
    std::ranges::stable_sort(boxes, std::greater(), &Replicated::bytes);
    using Load = std::pair<std::int64_t, int>;
    std::priority_queue<Load, std::vector<Load>, std::greater<>> lightest;
    for (const int rank : ranks) lightest.emplace(loads[rank], rank);
    for (const Replicated& box : boxes) {
        const int rank = lightest.top().second;
        lightest.pop();
        box.stored->rank = rank;
        lightest.emplace(loads[rank] += box.bytes, rank);
    }
}

TensorSpec spec_of(const Tensor& tensor, const TensorCut& cut, const Mesh& mesh) {
    TensorSpec spec{PartitionSpec(tensor.shape.size()), cut.is_of_experts};
    const bool has_plain_stages = mesh.size_of("vpp") == 1 && mesh.uneven_layers().empty();
    if (cut.layers.axis && !cut.stage && has_plain_stages && mesh.find("pp")) {
        spec.axes[*cut.layers.axis].emplace_back("pp");
    }
    if (const auto expert_ranks = mesh.find("ep"); expert_ranks && cut.experts.axis) {
        spec.axes[*cut.experts.axis].push_back(mesh.axes()[*expert_ranks].name);
    }
    for (const auto& [mesh_axis, axis] : cut.steps) spec.axes[axis].push_back(mesh.axes()[mesh_axis].name);
    return spec;
}

}  // namespace

Placement place(const Checkpoint& checkpoint, const Layout& layout) {
    Cuts cuts = cuts_of(checkpoint, layout);
    Placement placement{layout.mesh.ranks(), {}, std::move(cuts.uncovered), std::move(cuts.notices), layout.mesh};
    placement.tensors.resize(checkpoint.tensors.size());
    placement.specs.reserve(checkpoint.tensors.size());
    const Mesh expert_mesh = layout.mesh.experts();
    BoxMaker maker(layout.mesh, cuts, std::nullopt);
    std::vector<std::int64_t> loads(placement.ranks);
    // Those that the fewest ranks hold come first, since they leave the least choice.
    std::map<Holders, std::vector<Replicated>> replicated;
    for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
        const Tensor& tensor = checkpoint.tensors[i];
        const TensorCut& cut = cuts.tensors[i];
        std::vector<HeldBox> boxes = maker.boxes_of(tensor, cut);
        placement.tensors[i].reserve(boxes.size());
        for (auto& [box, holders] : boxes) {
            const std::int64_t bytes = volume(box.shape) * width_of(tensor.dtype);
            RankBox& stored = placement.tensors[i].emplace_back(RankBox{std::move(box), holders.first});
            if (holders.count == 1) {
                loads[holders.first] += bytes;
            } else {
                replicated[holders].push_back({&stored, bytes});
            }
        }
        placement.specs.emplace_back(spec_of(tensor, cut, cut.is_of_experts ? expert_mesh : layout.mesh));
    }
    for (auto& [holders, boxes] : replicated) spread(boxes, maker.ranks_of(holders), loads);
    return placement;
}

std::vector<std::vector<Box>> boxes_held(const Checkpoint& checkpoint, const Layout& layout, int rank) {
    if (rank < 0 || rank >= layout.mesh.ranks()) {
        throw Error(ErrorKind::usage, "the layout {} has {} ranks, so there is no rank {}", layout.mesh.text(),
                    layout.mesh.ranks(), rank);
    }
    const Cuts cuts = cuts_of(checkpoint, layout);
    BoxMaker maker(layout.mesh, cuts, rank);
    std::vector<std::vector<Box>> held(checkpoint.tensors.size());
    for (std::size_t i = 0; i < held.size(); ++i) {
        std::vector<HeldBox> boxes = maker.boxes_of(checkpoint.tensors[i], cuts.tensors[i]);
        held[i].reserve(boxes.size());
        for (HeldBox& box : boxes) held[i].push_back(std::move(box.box));
    }
    return held;
}

}  // namespace shardwright
