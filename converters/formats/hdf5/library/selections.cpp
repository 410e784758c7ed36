#include "converters/formats/hdf5/library/selections.h"

#include <algorithm>
#include <optional>

#include "core/base/checked.h"
#include "core/base/text.h"

namespace shardwright::hdf5 {
namespace {

/// A `%` is stored doubled. A single one starts a pattern.
std::string literal_name(std::string_view stored) {
    std::string name;
    for (std::size_t i = 0; i < stored.size(); ++i) {
        name += stored[i];
        if (stored[i] != '%') continue;
        ++i;
        if (!stored.substr(i).starts_with('%')) {
            throw Error(ErrorKind::unsupported, "its sources are named by the pattern '{}', which is not followed",
                        printable(stored));
        }
    }
    return name;
}

/// Nothing if the selection is irregular, or has gaps between blocks of several elements.
std::optional<Lattice> lattice_of(hid_t space, std::size_t axes) {
    if (checked(H5Sis_regular_hyperslab(space)) == 0) return std::nullopt;
    std::vector<hsize_t> starts(axes);
    std::vector<hsize_t> strides(axes);
    std::vector<hsize_t> counts(axes);
    std::vector<hsize_t> blocks(axes);
    checked(H5Sget_regular_hyperslab(space, starts.data(), strides.data(), counts.data(), blocks.data()));
    if (std::ranges::count(counts, H5S_UNLIMITED) + std::ranges::count(blocks, H5S_UNLIMITED) > 0) {
        throw Error(ErrorKind::unsupported,
                    "it has an unlimited mapping, so its shape depends on its sources and a lost one would go unseen");
    }
    Lattice lattice{{to_dims(starts), to_dims(counts)}, to_dims(strides)};
    const Dims lengths = to_dims(blocks);
    for (std::size_t axis = 0; axis < axes; ++axis) {
        if (counts[axis] == 1 || strides[axis] == blocks[axis]) {
            lattice.box.shape[axis] = checked_multiply(lattice.box.shape[axis], lengths[axis]);
            lattice.steps[axis] = 1;
        } else if (blocks[axis] != 1) {
            return std::nullopt;
        }
    }
    return lattice;
}

Selection selection_of(hid_t space) {
    const H5S_sel_type kind = checked(H5Sget_select_type(space));
    if (kind == H5S_SEL_ALL) return {};
    if (kind != H5S_SEL_HYPERSLABS) throw Error(ErrorKind::unsupported, "a mapping selects single points");
    const auto axes = static_cast<std::size_t>(checked(H5Sget_simple_extent_ndims(space)));
    if (std::optional<Lattice> lattice = lattice_of(space, axes)) return {std::move(*lattice)};

    const hssize_t count = checked(H5Sget_select_hyper_nblocks(space));
    if (count == 0 || count > max_runs) {
        throw Error(ErrorKind::unsupported, "a mapping has {} blocks, and the limit is {}", count, max_runs);
    }
    std::vector<hsize_t> corners(2 * axes * count);
    checked(H5Sget_select_hyper_blocklist(space, 0, count, corners.data()));
    Selection selection;
    for (std::span<const hsize_t> rest = corners; !rest.empty(); rest = rest.subspan(2 * axes)) {
        Box box{to_dims(rest.first(axes)), to_dims(rest.subspan(axes, axes))};
        for (std::size_t axis = 0; axis < axes; ++axis) {
            box.shape[axis] = checked_add(box.shape[axis] - box.origin[axis], 1);
        }
        selection.push_back({std::move(box), Dims(axes, 1)});
    }
    return selection;
}

}  // namespace

std::vector<Mapping> mappings_in(hid_t properties) {
    std::size_t count = 0;
    checked(H5Pget_virtual_count(properties, &count));
    std::vector<Mapping> mappings;
    for (std::size_t i = 0; i < count; ++i) {
        const Handle to(H5Pget_virtual_vspace(properties, i));
        if (H5Sget_select_type(to) == H5S_SEL_NONE) continue;
        const auto name_by = [&](auto get) {
            return literal_name(
                string_from([&](char* text, std::size_t size) { return get(properties, i, text, size); }));
        };
        Mapping mapping{name_by(H5Pget_virtual_filename), name_by(H5Pget_virtual_dsetname), {}, selection_of(to)};
        mapping.from = selection_of(Handle(H5Pget_virtual_srcspace(properties, i)));
        mappings.push_back(std::move(mapping));
    }
    return mappings;
}

}  // namespace shardwright::hdf5
