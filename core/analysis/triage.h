#pragma once

#include <array>
#include <limits>

#include "core/analysis/diff.h"
#include "core/analysis/model_map.h"

/// A comparison arranged for a person: weights, optimizer and settings apart, and each layer and expert on its own.
namespace shardwright {

enum class DiffSection : std::uint8_t { weights, optimizer, settings };
inline constexpr std::array diff_sections{DiffSection::weights, DiffSection::optimizer, DiffSection::settings};

/// What became of a name, in the order in which they are listed.
enum class DiffStatus : std::uint8_t { differs, unreadable, renamed, only_left, only_right, equal };
inline constexpr std::size_t diff_status_count = 6;

/// "weights"
[[nodiscard]] std::string_view name_of(DiffSection section);
/// "only left"
[[nodiscard]] std::string_view name_of(DiffStatus status);

/// A value, a tensor, or one layer or expert of a stacked tensor, which is then named as `ModelMap::name_of` has it.
struct DiffEntry : Comparison {
    DiffStatus status = DiffStatus::equal;
    DiffSection section = DiffSection::weights;
    /// What the sides call it, or the tensor that stacks it. Empty for a side that lacks it.
    std::string left_name = {};
    std::string right_name = {};
    /// A position in `Triage::map.cells`, if it is just one cell of the left.
    std::optional<std::size_t> cell = std::nullopt;
    /// Its relative L2 over the median of the same weight in all layers and experts. NaN if there is no such median.
    double against_peers = std::numeric_limits<double>::quiet_NaN();

    /// The explanation or the remark, or else what little is known.
    [[nodiscard]] std::string reason() const;
};

struct Triage {
    ModelMap map;  ///< Of the left.
    /// By section, then by status, and then the worst first.
    std::vector<DiffEntry> entries;
    std::array<std::array<std::size_t, diff_status_count>, diff_sections.size()> counts = {};

    /// `diff` is of `left` and `right`, and may be a part of the results. It reads values, but no tensor.
    [[nodiscard]] static Triage of(Diff diff, const Checkpoint& left, const Checkpoint& right);

    [[nodiscard]] std::span<const DiffEntry> in(DiffSection section) const;
    [[nodiscard]] std::size_t count(DiffSection section, DiffStatus status) const;
    /// How many of its entries are anything but equal.
    [[nodiscard]] std::size_t differences(DiffSection section) const;
    /// The weight to look at first: one that is not finite, far from its peers, or else the worst. Null if none
    /// differs.
    [[nodiscard]] const DiffEntry* standout() const;
    /// "all 272 weights are equal", or "3 of 272 weights differ, 1 is only on the left". Empty if it has no entries.
    [[nodiscard]] std::string summary(DiffSection section) const;
};

/// From this ratio on, a layer's change stands out among its peers.
inline constexpr double notable_ratio_to_peers = 4;

}  // namespace shardwright
