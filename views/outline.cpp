#include "views/outline.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/name_tree.h"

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
    const std::size_t slash = row.tensor_count == 0 ? row.label.find("/shard_") : std::string::npos;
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

std::string search_text(const OutlineRow& leaf) {
    std::string text = lower_case(leaf.name());
    if (leaf.tensor == nullptr) return text;
    const Tensor& tensor = *leaf.tensor;
    text += fmt::format(" {} {} {} ", name_of(tensor.dtype), short_name_of(tensor.dtype), format_shape(tensor.shape));
    for (const std::int64_t extent : tensor.shape) text += std::to_string(extent) + 'x';
    if (!tensor.shape.empty()) text.pop_back();
    return leaf.shard != nullptr ? text + ' ' + lower_case(leaf.shard->file->name()) : text;
}

void add_matches(OutlineRow& to, const OutlineRow& from, const RowTest& matches) {
    for (const OutlineRow* member : members_of(from)) {
        OutlineRow row{.kind = member->kind};
        if (!member->children.empty()) {
            add_matches(row, *member, matches);
            if (row.children.empty()) continue;
            row.label = member->label;
            row.group = member->group;
        } else if (matches(*member)) {
            row = *member;
            row.parent = nullptr;
        } else {
            continue;
        }
        row.original = member;
        add_child(to, std::move(row));
    }
}

}  // namespace

std::string_view OutlineRow::name() const {
    if (tensor != nullptr) return tensor->name;
    if (value != nullptr) return value->name;
    return kind == Kind::text ? label : group;
}

OutlineRow outline_by_name(const Listing& listing) {
    NameNode tree = make_name_tree(listing);
    OutlineRow root;
    add_names(root, tree, "", damaged_names(listing.checkpoint));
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

OutlineRow filtered(const OutlineRow& root, std::string_view words, const Progress& progress) {
    const std::string lowered = lower_case(words);
    const std::vector<std::string_view> wanted = split(lowered, ' ');
    OutlineRow kept;
    add_matches(kept, root, [&](const OutlineRow& leaf) {
        progress.throw_if_cancelled();
        const std::string text = search_text(leaf);
        return std::ranges::all_of(wanted, [&](std::string_view word) { return text.find(word) != std::string::npos; });
    });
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
