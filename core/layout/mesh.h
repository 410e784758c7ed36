#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shardwright {

struct MeshAxis {
    std::string name;
    int size = 1;

    bool operator==(const MeshAxis&) const = default;
};

/// The trainers' axes, the fastest first, as Megatron and torchtitan order them.
inline constexpr auto usual_order = std::to_array<std::string_view>({"tp", "cp", "ep", "fsdp", "dp", "pp"});

/// The trainers' name for what an axis does: "tp" for "model", "dp" for "data". Other names stand for themselves.
[[nodiscard]] std::string_view usual_name(std::string_view axis);

/// Whether `axis` is in `usual_order`, or is another name for one of them.
[[nodiscard]] bool is_usual_axis(std::string_view axis);

/// Ranks arranged on named axes.
class Mesh {
public:
    static constexpr int max_ranks = 1 << 20;

    /// One rank.
    Mesh() = default;
    /// Just these axes, the slowest first, as in JAX.
    explicit Mesh(std::vector<MeshAxis> axes);

    /// Reads "fsdp=2,tp=4", "tp=2,dp=2,pp=2,order=tp-pp-dp" or "data=2,model=4". docs/models.md has the terms.
    [[nodiscard]] static Mesh parse(std::string_view text);
    /// Text that `parse` reads back.
    [[nodiscard]] std::string text() const;

    /// The slowest first: ranks are numbered in C order over them.
    [[nodiscard]] const std::vector<MeshAxis>& axes() const { return axes_; }
    [[nodiscard]] int ranks() const;

    /// The axis that has this name, or else this usual name.
    [[nodiscard]] std::optional<std::size_t> find(std::string_view axis) const;
    /// 1 if there is no such axis. It also knows "ep", "etp" and "vpp", which add no ranks.
    [[nodiscard]] int size_of(std::string_view axis) const;
    /// By how much the ranks of two neighbours on `axes()[axis]` differ.
    [[nodiscard]] int stride_of(std::size_t axis) const;
    /// 0 if there is no such axis.
    [[nodiscard]] int coordinate_of(int rank, std::string_view axis) const;

    /// The same ranks as experts use them. As in Megatron and torchtitan, `ep` is carved out of the other ranks of a
    /// stage, so it is an axis only here, and `tp` has the size `etp`.
    [[nodiscard]] Mesh experts() const;

    /// The layers in each part of the pipeline, in the model's order, if they are not equally many. Part `i` of the
    /// `pp * vpp` runs on stage `i % pp`.
    [[nodiscard]] const std::vector<int>& uneven_layers() const { return uneven_layers_; }
    /// The same for any pipeline. Throws, with what would do, unless the parts make up `layers`.
    [[nodiscard]] std::vector<int> layers_per_part(std::int64_t layers) const;
    /// The same pipeline for a model in which each layer has become `parts` of them.
    [[nodiscard]] Mesh with_layers_split(int parts) const;

private:
    friend class MeshParser;

    std::vector<MeshAxis> axes_;
    std::vector<MeshAxis> expert_axes_;  ///< Empty if they are `axes_`.
    int virtual_stages_ = 1;
    std::vector<int> uneven_layers_;
};

/// The names of the axes that order anything, the fastest first.
[[nodiscard]] std::vector<std::string> order_of(const std::vector<MeshAxis>& axes);

/// "1, 2, 4 or 8": the divisors of `count` that `is_allowed` takes, or the first dozen of them.
[[nodiscard]] std::string divisors_text(std::int64_t count, const std::function<bool(std::int64_t)>& is_allowed = {});

}  // namespace shardwright
