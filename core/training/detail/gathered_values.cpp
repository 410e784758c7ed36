#include "core/training/detail/gathered_values.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/value_builder.h"
#include "core/training/detail/global_index.h"

namespace shardwright::training::detail {
namespace {

/// A cell is stored as a list of one value, as Megatron does it.
std::string packed(const LocalValue& local) {
    return in_entry(local.name, [&] {
        ValueBuilder builder;
        const ValueBuilder::Id value = *local.value ? builder.copy(*local.value) : ValueBuilder::none();
        const ValueBuilder::Id stored = local.object != nullptr ? builder.list({value}) : value;
        return Packer().value(std::move(builder).finish(stored)).finish();
    });
}

/// It is unpacked only when a writer asks, which is after `async_save` has returned.
Item item_of(Entry entry, std::string_view packed) {
    return {std::move(entry), [bytes = std::string(packed)] { return Unpacker(bytes).value(); }, {}};
}

}  // namespace

std::string pack_plain_values(const LocalState& local) {
    Packer packer;
    for (const LocalValue& value : local.values) {
        if (value.object != nullptr) continue;
        pack_path(packer, value);
        packer.text(packed(value));
    }
    return packer.finish();
}

std::string pack_objects(const LocalState& local) {
    Packer packer;
    for (const LocalValue& value : local.values) {
        if (value.object == nullptr) continue;
        pack_path(packer, value);
        packer.dims(value.object->global_shape).dims(value.object->global_offset);
        packer.text(value.object->replica == 0 ? packed(value) : "");
    }
    return packer.finish();
}

void GatheredValues::add(int rank, std::string_view plain_values, std::string_view objects) {
    for (Unpacker unpacker(plain_values); unpacker.has_more();) {
        Entry entry = unpack_path(unpacker);
        const std::string_view value = unpacker.text();
        const auto [known, is_new] = packed_values_.try_emplace(entry.name, value);
        if (is_new) {
            items_.push_back(item_of(std::move(entry), value));
        } else if (known->second != value && std::ranges::count(differing_, entry.name) == 0) {
            differing_.push_back(entry.name);
        }
    }
    add_objects(rank, objects);
}

void GatheredValues::add_objects(int rank, std::string_view objects) {
    for (Unpacker unpacker(objects); unpacker.has_more();) {
        Entry entry = unpack_path(unpacker);
        const Dims shape = unpacker.dims();
        const Dims offset = unpacker.dims();
        const std::string_view value = unpacker.text();
        Grid& grid = grids_.try_emplace(entry.name, Grid{shape}).first->second;
        if (grid.shape != shape) {
            throw Error(ErrorKind::usage, "'{}' has the grid {} on rank {}, but {} elsewhere", entry.name,
                        format_shape(shape), rank, format_shape(grid.shape));
        }
        if (value.empty()) continue;
        entry.name = cell_name(entry.name, offset, shape);
        entry.path.back().text = cell_name(entry.path.back().text, offset, shape);
        if (const auto [first, is_new] = grid.main_ranks.try_emplace(offset, rank); !is_new) {
            throw Error(ErrorKind::usage,
                        "'{}': ranks {} and {} both hold it as replica 0. Give copies different replica numbers.",
                        entry.name, first->second, rank);
        }
        items_.push_back(item_of(std::move(entry), value));
    }
}

void GatheredValues::check(const Log& log, std::span<const std::string> allowed) const {
    for (const auto& [name, grid] : grids_) {
        const std::int64_t cells = checked_byte_count(grid.shape, 1);
        if (std::ssize(grid.main_ranks) == cells) continue;
        throw Error(ErrorKind::usage, "'{}': only {} of its {} cells have a replica 0", name, grid.main_ranks.size(),
                    cells);
    }
    if (differing_.empty()) return;
    Checkpoint differing;
    std::ranges::copy_if(items_, std::back_inserter(differing.items),
                         [&](const Item& item) { return std::ranges::count(differing_, item.name) > 0; });
    if (const std::vector<std::string> state = training_state_in(differing); !state.empty()) {
        const Diagnostics found{harm(
            "replicas-differ",
            "The ranks disagree on {}, so all would go on with the lowest rank's. What differs by rank belongs in a "
            "ShardedObject.",
            quote_some(state))};
        refuse_harms(found, allowed);
    }
    log(fmt::format(
        "The ranks disagree on {}, and the lowest rank's is taken. What differs by rank belongs in a ShardedObject.",
        quote_some(differing_)));
}

}  // namespace shardwright::training::detail
