#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/analysis/model_map.h"
#include "core/base/progress.h"
#include "core/checkpoint/listing.h"
#include "views/colors.h"

namespace shardwright::views {

/// A row of one of Browse's trees, with all below it. The root is no row itself. An outline points into its Listing.
///
/// Making one takes time in proportion to the checkpoint, and showing it does not: no row has many children.
struct OutlineRow {
    enum class Kind : std::uint8_t {
        group,  ///< Names with a common start.
        range,  ///< Some of very many siblings, or the pieces of one object.
        tensor,
        cells,  ///< A layer or an expert of a tensor that stacks them.
        value,
        text,  ///< A side file, or the header's metadata.
        rank,
        file,
        shard,
    };

    Kind kind = Kind::group;
    /// Whether it, or anything below it, cannot be read.
    bool is_damaged = false;
    std::string label = {};  ///< Empty for a shard, which `title` names.
    std::string group = {};  ///< The start of the names in a group, or the name of cells.
    const Tensor* tensor = nullptr;
    const Shard* shard = nullptr;
    const NamedValue* value = nullptr;
    SharedSource file = nullptr;  ///< Of a text, a file, or a rank that has only one.

    std::shared_ptr<const ModelMap> map = nullptr;  ///< Only at the root of an outline by name.
    /// Of a tensor or cells in such an outline: the first of its cells in that map, and how many follow from there.
    std::size_t cell = 0;
    std::size_t cell_count = 0;

    /// Totals of this row and all below it. By file, each shard counts as a tensor.
    std::int64_t bytes = 0;
    std::size_t tensor_count = 0;
    std::size_t value_count = 0;

    const OutlineRow* parent = nullptr;    ///< Null at the top, so that a root can be moved.
    const OutlineRow* original = nullptr;  ///< In a filtered outline: the row that this stands for.
    std::vector<OutlineRow> children = {};

    /// What its first column shows.
    [[nodiscard]] const std::string& title() const { return shard != nullptr ? tensor->name : label; }
    /// The whole name of a tensor, cells, value, text or group. Empty for the other kinds.
    [[nodiscard]] std::string_view name() const;
    [[nodiscard]] bool has_cell(std::size_t wanted) const { return wanted >= cell && wanted < cell + cell_count; }
};

/// What is amiss with a row, or with the worst below it.
struct RowMark {
    Tone tone = Tone::bad;
    std::string text = {};
};

using RowMarks = std::unordered_map<const OutlineRow*, RowMark>;

/// An order of siblings other than the natural one.
struct RowOrder {
    enum class Key : std::uint8_t { name, elements, dtype, bytes };

    Key key = Key::name;
    bool is_descending = false;

    bool operator==(const RowOrder&) const = default;
};

using RowTest = std::function<bool(const OutlineRow&)>;

/// Tensors and values as `ls` arranges them, and then the texts. Below a stacked tensor are its layers and experts.
[[nodiscard]] OutlineRow outline_by_name(const Listing& listing);

/// The shards by rank, where that is known, and then by file.
[[nodiscard]] OutlineRow outline_by_file(const Checkpoint& checkpoint);

/// The leaves whose name, dtype, shape or file pass `words` as a NameFilter, and the rows above them. Totals count
/// only those. It points into `root`.
[[nodiscard]] OutlineRow filtered(const OutlineRow& root, std::string_view words, const Progress& progress,
                                  const RowOrder& order = {});

/// The first row below `root`, from the top down, that passes `test`. Null if none does.
[[nodiscard]] const OutlineRow* find_row(const OutlineRow& root, const RowTest& test);

/// The children of `row`, with those of its ranges in their place.
[[nodiscard]] std::vector<const OutlineRow*> members_of(const OutlineRow& row);

}  // namespace shardwright::views
