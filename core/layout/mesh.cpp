#include "core/layout/mesh.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

constexpr auto other_names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"model", "tp"},
    {"tensor", "tp"},
    {"data", "dp"},
    {"replica", "dp"},
    {"dp_replicate", "dp"},
    {"dp_shard", "fsdp"},
    {"expert", "ep"},
    {"context", "cp"},
    {"sequence", "cp"},
});

int size_among(const std::vector<MeshAxis>& axes, std::string_view name) {
    const auto found = std::ranges::find(axes, name, &MeshAxis::name);
    return found == axes.end() ? 1 : found->size;
}

/// Near-equal parts, of which the ends are the smaller, since they also hold the embedding and the loss.
std::vector<std::int64_t> balanced_parts(std::int64_t layers, int parts) {
    std::vector<std::int64_t> counts(parts, layers / parts);
    const std::int64_t extra = layers % parts;
    for (std::int64_t i = 0; i < extra; ++i) ++counts[(parts - extra + 1) / 2 + i];
    return counts;
}

}  // namespace

std::string_view usual_name(std::string_view axis) {
    const auto found = std::ranges::find(other_names, axis, [](const auto& names) { return names.first; });
    return found == other_names.end() ? axis : found->second;
}

bool is_usual_axis(std::string_view axis) {
    return std::ranges::count(usual_order, usual_name(axis)) > 0;
}

Mesh::Mesh(std::vector<MeshAxis> axes) : axes_(std::move(axes)) {
    int ranks = 1;
    for (const MeshAxis& axis : axes_) {
        if (axis.size < 1 || axis.size > max_ranks / ranks) {
            throw Error(ErrorKind::usage, "a mesh cannot have fewer than 1 or more than {} ranks", max_ranks);
        }
        ranks *= axis.size;
    }
}

int Mesh::ranks() const {
    return axes_.empty() ? 1 : axes_.front().size * stride_of(0);
}

std::optional<std::size_t> Mesh::find(std::string_view axis) const {
    auto found = std::ranges::find(axes_, axis, &MeshAxis::name);
    if (found == axes_.end()) {
        found = std::ranges::find(axes_, axis, [](const MeshAxis& own) { return usual_name(own.name); });
    }
    return found == axes_.end() ? std::nullopt : std::optional<std::size_t>(found - axes_.begin());
}

int Mesh::size_of(std::string_view axis) const {
    if (axis == "vpp") return virtual_stages_;
    if (axis == "etp") return expert_axes_.empty() ? size_of("tp") : size_among(expert_axes_, "tp");
    if (const auto index = find(axis)) return axes_[*index].size;
    return axis == "ep" ? size_among(expert_axes_, axis) : 1;
}

int Mesh::stride_of(std::size_t axis) const {
    int stride = 1;
    while (++axis < axes_.size()) stride *= axes_[axis].size;
    return stride;
}

int Mesh::coordinate_of(int rank, std::string_view axis) const {
    const auto index = find(axis);
    return index ? rank / stride_of(*index) % axes_[*index].size : 0;
}

Mesh Mesh::experts() const {
    Mesh mesh = *this;
    if (!expert_axes_.empty()) mesh.axes_ = std::exchange(mesh.expert_axes_, {});
    return mesh;
}

std::vector<int> Mesh::layers_per_part(std::int64_t layers) const {
    const int parts = size_of("pp") * virtual_stages_;
    if (!uneven_layers_.empty()) {
        const auto given = std::accumulate(uneven_layers_.begin(), uneven_layers_.end(), std::int64_t{0});
        if (given == layers) return uneven_layers_;
        throw Error(ErrorKind::usage, "layers={} makes {} layers, but the model has {}", fmt::join(uneven_layers_, "+"),
                    given, layers);
    }
    if (layers % parts == 0) {
        std::vector<int> even(parts, static_cast<int>(layers / parts));
        return even;
    }
    const std::string_view product = virtual_stages_ > 1 ? "pp*vpp" : "pp";
    throw Error(ErrorKind::usage, "{0}={1} does not divide the model's {2} layers. {0} can be {3}{4}.", product, parts,
                layers, divisors_text(layers),
                parts > layers ? ""
                               : fmt::format("; or make the stages uneven, as with layers={}",
                                             fmt::join(balanced_parts(layers, parts), "+")));
}

Mesh Mesh::with_layers_split(int parts) const {
    Mesh split = *this;
    for (int& layers : split.uneven_layers_) layers *= parts;
    return split;
}

std::vector<std::string> order_of(const std::vector<MeshAxis>& axes) {
    std::vector<std::string> names;
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
        if (axis->size > 1) names.push_back(axis->name);
    }
    return names;
}

std::string divisors_text(std::int64_t count, const std::function<bool(std::int64_t)>& is_allowed) {
    constexpr std::size_t most_shown = 12;
    std::vector<std::string> divisors;
    for (std::int64_t size = 1; size <= std::min<std::int64_t>(count, Mesh::max_ranks); ++size) {
        if (count % size != 0 || (is_allowed && !is_allowed(size))) continue;
        if (divisors.size() == most_shown) return join(divisors, ", ") + " and so on";
        divisors.push_back(std::to_string(size));
    }
    if (divisors.size() < 2) return "1";
    return join(std::span(divisors).first(divisors.size() - 1), ", ") + " or " + divisors.back();
}

}  // namespace shardwright
