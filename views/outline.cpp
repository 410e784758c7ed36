#include "views/outline.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/name_tree.h"
#include "views/name_filter.h"

namespace shardwright::views {
namespace {

using Kind = OutlineRow::Kind;
using Names = std::unordered_set<std::string_view>;

/// A view lays out all children of a row at once.
constexpr std::size_t most_children = 1024;
constexpr std::size_t rows_in_range = 1000;

void add_child(OutlineRow& parent, OutlineRow child) {
    parent.bytes += child.bytes;
    parent.tensor_count += child.tensor_count;
    parent.value_count += child.value_count;
    parent.is_damaged = parent.is_damaged || child.is_damaged;
    parent.children.push_back(std::move(child));
}

/// The "key" of values that are named "key/shard_…": pieces of one object, one for each layer or rank. Otherwise empty.
std::string object_of(const OutlineRow& row) {
    const std::size_t slash =
        row.tensor_count == 0 && row.tensor == nullptr ? row.label.find("/shard_") : std::string::npos;
    return slash == std::string::npos ? "" : row.label.substr(0, slash);
}

void gather_pieces(OutlineRow& row) {
    for (OutlineRow& child : row.children) gather_pieces(child);
    if (std::ranges::all_of(row.children, [](const OutlineRow& child) { return object_of(child).empty(); })) return;
    std::vector<OutlineRow> rows;
    for (OutlineRow& child : row.children) {
        const std::string label = object_of(child) + "/…";
        if (object_of(child).empty()) {
            rows.push_back(std::move(child));
            continue;
        }
        if (rows.empty() || rows.back().label != label) rows.push_back({.kind = Kind::range, .label = label});
        add_child(rows.back(), std::move(child));
    }
    row.children = std::move(rows);
}

void split_into_ranges(OutlineRow& row) {
    for (OutlineRow& child : row.children) split_into_ranges(child);
    if (row.children.size() <= most_children) return;
    std::vector<OutlineRow> ranges;
    for (OutlineRow& child : row.children) {
        if (ranges.empty() || ranges.back().children.size() == rows_in_range) ranges.push_back({.kind = Kind::range});
        add_child(ranges.back(), std::move(child));
    }
    for (OutlineRow& range : ranges) {
        range.label = range.children.front().title() + " … " + range.children.back().title();
    }
    row.children = std::move(ranges);
}

void link_children(OutlineRow& row) {
    for (OutlineRow& child : row.children) {
        child.parent = &row;
        link_children(child);
    }
}

OutlineRow finished(OutlineRow root) {
    gather_pieces(root);
    split_into_ranges(root);
    for (OutlineRow& top : root.children) link_children(top);
    return root;
}

Names damaged_names(const Checkpoint& checkpoint) {
    Names names;
    for (const Damage& damage : checkpoint.damage) names.insert(damage.names.begin(), damage.names.end());
    return names;
}

void add_names(OutlineRow& parent, NameNode& node, const std::string& prefix, const Names& damaged) {
    parent.children.reserve(node.children.size());
    for (NameNode& child : node.children) {
        OutlineRow row{.label = std::move(child.label), .tensor = child.tensor, .value = child.value};
        if (child.children.empty()) {
            row.kind = child.tensor != nullptr ? Kind::tensor : Kind::value;
            row.is_damaged = damaged.contains(row.name());
            row.bytes = child.bytes;
            row.tensor_count = child.tensor_count;
            row.value_count = child.value_count;
        } else {
            row.group = prefix + row.label;
            add_names(row, child, row.group + '.', damaged);
        }
        add_child(parent, std::move(row));
    }
}

/// `row` has one cell for each position of `members`, or as many as `inner` has.
void add_members(OutlineRow& row, const ModelMap& map, const Members& members, const Members* inner) {
    const bool is_of_layers = &members == &map.tensor_of(row.cell).layers;
    const std::size_t each = row.cell_count / members.count;
    for (std::int64_t i = 0; i < members.count; ++i) {
        const std::string number = std::to_string(members.number_at(i).value_or(i));
        OutlineRow member{
            .kind = Kind::cells, .label = (is_of_layers ? "layer " : "expert ") + number, .tensor = row.tensor};
        member.cell = row.cell + i * each;
        member.cell_count = each;
        member.bytes = row.bytes / members.count;
        member.group = inner == nullptr ? map.name_of(member.cell) : map.module_of(member.cell).name;
        if (inner != nullptr) {
            member.group.replace(std::min(member.group.find('*'), member.group.size()), 1, number);
            add_members(member, map, *inner, nullptr);
        }
        row.children.push_back(std::move(member));
    }
}

void add_cells(OutlineRow& row, const ModelMap& map, const Tensor* first_tensor) {
    for (OutlineRow& child : row.children) add_cells(child, map, first_tensor);
    if (row.tensor == nullptr) return;
    const MappedTensor& mapped = map.tensors[row.tensor - first_tensor];
    row.cell = mapped.first_cell;
    row.cell_count = mapped.cell_count();
    if (mapped.layers.axis) {
        return add_members(row, map, mapped.layers, mapped.experts.axis ? &mapped.experts : nullptr);
    }
    if (mapped.experts.axis) add_members(row, map, mapped.experts, nullptr);
}

void add_texts(OutlineRow& root, const Checkpoint& checkpoint) {
    std::vector<SharedSource> files = checkpoint.side_files;
    std::ranges::sort(files, natural_less, &ByteSource::name);
    std::string metadata;
    for (const auto& [key, text] : checkpoint.metadata) metadata += fmt::format("{}: {}\n", key, text);
    if (!metadata.empty()) files.push_back(memory_source(std::move(metadata), "metadata", checkpoint.label));
    OutlineRow texts{.label = "side files"};
    for (const SharedSource& file : files) {
        add_child(files.size() > 1 ? texts : root, {.kind = Kind::text, .label = file->name(), .file = file});
    }
    if (!texts.children.empty()) add_child(root, std::move(texts));
}

bool is_in_its_file(const Shard& shard) {
    try {
        shard.file->require(shard.offset, shard.length);
        return true;
    } catch (const Error&) {
        return false;
    }
}

OutlineRow row_of(const Tensor& tensor, const Shard& shard, bool is_suspect) {
    const bool is_inside = lies_inside(shard.box, tensor.shape);
    return {.kind = Kind::shard,
            .is_damaged = !is_inside || (is_suspect && !is_in_its_file(shard)),
            .tensor = &tensor,
            .shard = &shard,
            .bytes = is_inside ? volume(shard.box.shape) * width_of(tensor.dtype) : 0,
            .tensor_count = 1};
}

/// In natural order. Of tied tensors, which are stored once, only one.
std::vector<const Tensor*> stored_tensors(const Checkpoint& checkpoint) {
    std::vector<const Tensor*> tensors;
    std::unordered_set<const TensorSource*> seen;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (seen.insert(tensor.source.get()).second) tensors.push_back(&tensor);
    }
    std::ranges::sort(tensors, natural_less, &Tensor::name);
    return tensors;
}

void add_rank(OutlineRow& root, int rank, std::unordered_map<std::string_view, OutlineRow>& files) {
    std::vector<OutlineRow> rows;
    rows.reserve(files.size());
    for (auto& [name, file] : files) {
        file.kind = Kind::file;
        file.label = name;
        file.file = file.children.front().shard->file;
        rows.push_back(std::move(file));
    }
    std::ranges::sort(rows, natural_less, &OutlineRow::label);
    OutlineRow of_rank{.kind = Kind::rank, .label = fmt::format("rank {}", rank)};
    if (rank != unknown_rank && rows.size() == 1) {
        rows.front().kind = Kind::rank;
        rows.front().label = of_rank.label + " · " + rows.front().label;
        return add_child(root, std::move(rows.front()));
    }
    for (OutlineRow& row : rows) add_child(rank == unknown_rank ? root : of_rank, std::move(row));
    if (rank != unknown_rank) add_child(root, std::move(of_rank));
}

/// What the filter looks at besides the name.
std::string search_text(const OutlineRow& leaf) {
    if (leaf.tensor == nullptr) return {};
    const Tensor& tensor = *leaf.tensor;
    std::string text =
        fmt::format("{} {} {} ", name_of(tensor.dtype), short_name_of(tensor.dtype), format_shape(tensor.shape));
    for (const std::int64_t extent : tensor.shape) text += std::to_string(extent) + 'x';
    if (!tensor.shape.empty()) text.pop_back();
    return leaf.shard != nullptr ? text + ' ' + leaf.shard->file->name() : text;
}

/// Without what is below it, and without totals unless they are its own.
OutlineRow stand_in_for(const OutlineRow& row) {
    const bool is_sum = row.tensor == nullptr && !row.children.empty();
    if (is_sum) return {.kind = row.kind, .label = row.label, .group = row.group, .original = &row};
    return {row.kind, row.is_damaged, row.label,      row.group, row.tensor,       row.shard,       row.value, row.file,
            nullptr,  row.cell,       row.cell_count, row.bytes, row.tensor_count, row.value_count, nullptr,   &row};
}

/// A tensor that matches keeps all of its layers and experts.
void add_matches(OutlineRow& to, const OutlineRow& from, const RowTest& matches) {
    static const RowTest everything = [](const OutlineRow&) { return true; };
    for (const OutlineRow* member : members_of(from)) {
        const bool is_named = member->tensor != nullptr || member->children.empty();
        const bool is_match = is_named && matches(*member);
        if (!is_match && member->children.empty()) continue;
        OutlineRow row = stand_in_for(*member);
        if (!member->children.empty()) row.bytes = 0;
        add_matches(row, *member, is_match ? everything : matches);
        if (is_match || !row.children.empty()) add_child(to, std::move(row));
    }
}

void sort_rows(OutlineRow& parent, const RowOrder& order) {
    using Key = RowOrder::Key;
    for (OutlineRow& child : parent.children) sort_rows(child, order);
    if (order.key == Key::name) {
        if (order.is_descending) std::ranges::reverse(parent.children);
        return;
    }
    const auto key_of = [&](const OutlineRow& row) -> std::pair<std::string_view, std::int64_t> {
        if (order.key == Key::bytes) return {{}, row.bytes};
        if (row.tensor == nullptr) return {};
        if (order.key == Key::dtype) return {name_of(row.tensor->dtype), 0};
        return {{}, row.bytes / width_of(row.tensor->dtype)};
    };
    std::ranges::stable_sort(parent.children, [&](const OutlineRow& a, const OutlineRow& b) {
        return order.is_descending ? key_of(b) < key_of(a) : key_of(a) < key_of(b);
    });
}

}  // namespace

std::string_view OutlineRow::name() const {
    if (tensor != nullptr && kind != Kind::cells) return tensor->name;
    if (value != nullptr) return value->name;
    return kind == Kind::text ? label : group;
}

OutlineRow outline_by_name(const Listing& listing) {
    NameNode tree = make_name_tree(listing);
    OutlineRow root;
    add_names(root, tree, "", damaged_names(listing.checkpoint));
    root.map = std::make_shared<ModelMap>(ModelMap::of(listing.checkpoint.tensors));
    add_cells(root, *root.map, listing.checkpoint.tensors.data());
    add_texts(root, listing.checkpoint);
    return finished(std::move(root));
}

OutlineRow outline_by_file(const Checkpoint& checkpoint) {
    const Names damaged = damaged_names(checkpoint);
    std::map<int, std::unordered_map<std::string_view, OutlineRow>> files_by_rank;
    for (const Tensor* tensor : stored_tensors(checkpoint)) {
        const bool is_suspect = damaged.contains(tensor->name);
        for (const auto shards : {tensor->source->shards(), tensor->source->replicas()}) {
            for (const Shard& shard : shards) {
                add_child(files_by_rank[shard.rank][shard.file->name()], row_of(*tensor, shard, is_suspect));
            }
        }
    }
    OutlineRow root;
    for (auto& [rank, files] : files_by_rank) add_rank(root, rank, files);
    return finished(std::move(root));
}

OutlineRow filtered(const OutlineRow& root, std::string_view words, const Progress& progress, const RowOrder& order) {
    const NameFilter filter(words);
    OutlineRow kept;
    add_matches(kept, root, [&](const OutlineRow& leaf) {
        progress.throw_if_cancelled();
        return filter.is_empty() || filter.keeps(leaf.name(), search_text(leaf));
    });
    if (order != RowOrder()) sort_rows(kept, order);
    return finished(std::move(kept));
}

const OutlineRow* find_row(const OutlineRow& root, const RowTest& test) {
    for (const OutlineRow& child : root.children) {
        if (test(child)) return &child;
        if (const OutlineRow* found = find_row(child, test)) return found;
    }
    return nullptr;
}

std::vector<const OutlineRow*> members_of(const OutlineRow& row) {
    std::vector<const OutlineRow*> members;
    for (const OutlineRow& child : row.children) {
        if (child.kind != Kind::range) {
            members.push_back(&child);
            continue;
        }
        std::ranges::copy(members_of(child), std::back_inserter(members));
    }
    return members;
}

}  // namespace shardwright::views
