#include "app/cli/array_text.h"

#include <algorithm>

#include "converters/api/show.h"
#include "core/tensor/element.h"

namespace shardwright::cli {
namespace {

constexpr std::int64_t max_shown_whole = 1000;
constexpr std::int64_t edge = 3;
constexpr std::size_t line_width = 100;
constexpr std::string_view gap = "...";

/// The elements to show, nested as the slice is. A node without children is an element or a gap.
struct Cell {
    std::string text;
    std::vector<Cell> children;
};

class ArrayReader {
public:
    ArrayReader(const Tensor& tensor, const Slice& slice)
        : tensor_(tensor), slice_(slice), is_abridged_(volume(slice.shape) > max_shown_whole) {
        // A small slice is read at once, so that its checksum is checked if it has one of its own.
        if (!is_abridged_) read(slice.box);
    }

    /// `first` is the C-order number in the slice of the cell's first element.
    Cell cell(std::size_t axis, std::int64_t first) {
        if (axis == slice_.shape.size()) return {element(first), {}};
        const std::int64_t length = slice_.shape[axis];
        const std::int64_t stride = c_strides(slice_.shape)[axis];
        Cell list;
        for (std::int64_t i = 0; i < length; ++i) {
            if (is_abridged_ && length > 2 * edge && i == edge) {
                list.children.push_back({std::string(gap), {}});
                i = length - edge;
            }
            list.children.push_back(cell(axis + 1, first + i * stride));
            if (shown_ > 2 * max_shown_whole && i + 1 < length) {  // Many short axes have no edges to keep.
                list.children.push_back({std::string(gap), {}});
                break;
            }
        }
        return list;
    }

    [[nodiscard]] std::size_t widest() const { return widest_; }

private:
    void read(const Box& box) {
        bytes_.clear();
        Progress progress;
        api::read_box(tensor_, box, false, progress,
                      [&](auto bytes) { bytes_.insert(bytes_.end(), bytes.begin(), bytes.end()); });
    }

    std::string element(std::int64_t number) {
        if (is_abridged_) {
            Box one{slice_.box.origin, Dims(slice_.box.axes(), 1)};
            for (std::size_t axis = one.axes(); axis-- > 0; number /= slice_.box.shape[axis]) {
                one.origin[axis] += number % slice_.box.shape[axis];
            }
            read(one);
        }
        std::string text =
            format_element(tensor_.dtype, bytes_.data() + (is_abridged_ ? 0 : number) * width_of(tensor_.dtype));
        widest_ = std::max(widest_, text.size());
        ++shown_;
        return text;
    }

    const Tensor& tensor_;
    const Slice& slice_;
    bool is_abridged_;
    std::vector<std::byte> bytes_;
    std::size_t widest_ = 0;
    std::int64_t shown_ = 0;
};

void write(const Cell& cell, std::size_t depth, std::size_t axes, std::size_t width, std::string& out) {
    if (cell.children.empty()) {
        if (cell.text != gap) out.append(width - cell.text.size(), ' ');
        out += cell.text;
        return;
    }
    const std::size_t axes_below = axes - depth - 1;
    const std::size_t per_line = std::max<std::size_t>(line_width / (width + 1), 2 * edge + 1);
    out += '[';
    for (std::size_t i = 0; i < cell.children.size(); ++i) {
        if (i > 0 && axes_below == 0 && i % per_line != 0) {
            out += ' ';
        } else if (i > 0) {
            out.append(axes_below > 1 ? 2 : 1, '\n').append(depth + 1, ' ');
        }
        write(cell.children[i], depth + 1, axes, width, out);
    }
    out += ']';
}

}  // namespace

std::string array_text(const Tensor& tensor, const Slice& slice) {
    if (volume(slice.shape) == 0) return "[]";
    ArrayReader reader(tensor, slice);
    const Cell all = reader.cell(0, 0);
    std::string text;
    write(all, 0, slice.shape.size(), reader.widest(), text);
    return text;
}

}  // namespace shardwright::cli
