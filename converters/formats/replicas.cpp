#include "converters/formats/replicas.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/engine/bands.h"
#include "core/engine/tile_reader.h"

namespace shardwright {
namespace {

constexpr std::int64_t band_bytes = 64 * kibibyte;
constexpr std::string_view reason_to_omit = "the other ranks' copies, which differ from the first rank's";
constexpr std::string_view end_of_omitted = " on other ranks";

Tensor tensor_over(const StoredArray& array, DType dtype, const Dims& shape) {
    const std::vector<Shard> whole{{Box::whole(shape), array.record.source}};
    const auto locate = [array](const Shard&, std::size_t) { return array; };
    return {{}, dtype, shape, std::make_shared<StoredTensor>(dtype, shape, whole, locate), {}};
}

bool arrays_differ(DType dtype, const Dims& shape, const StoredArray& one, const StoredArray& other) {
    const bool has_crcs = one.record.crc && other.record.crc;
    if (has_crcs && one.record.crc == other.record.crc && one.offset == other.offset && one.strides == other.strides) {
        return false;
    }
    // Records that differ may still hold the same array, with other padding around it.
    const Bands bands(Box::whole(shape), band_bytes / width_of(dtype));
    const std::array tensors{tensor_over(one, dtype, shape), tensor_over(other, dtype, shape)};
    std::array<TileReader, 2> readers{TileReader(), TileReader()};
    for (std::int64_t i = 0; i < bands.count() && (has_crcs || i == 0); ++i) {
        if (!std::ranges::equal(readers[0].read(tensors[0], bands[i]), readers[1].read(tensors[1], bands[i]))) {
            return true;
        }
    }
    return false;
}

}  // namespace

bool copies_differ(DType dtype, const Dims& shape, const std::function<StoredArray()>& locate_one,
                   const std::function<StoredArray()>& locate_other) {
    try {
        return checked_byte_count(shape, width_of(dtype)) > 0 &&
               arrays_differ(dtype, shape, locate_one(), locate_other());
    } catch (const Error&) {
        return false;  // If it is the copy in use, reading it reports the damage.
    }
}

void report_differing_copies(Checkpoint& checkpoint, const std::vector<std::string>& names) {
    if (names.empty()) return;
    for (const std::string& name : names) {
        omit(checkpoint.omissions, reason_to_omit, name + std::string(end_of_omitted));
    }
    checkpoint.notices.push_back(warning(
        "replicas-differ",
        "The ranks hold different contents for {}, with nothing to say how they join. The first rank's is used.",
        quote_some(names)));
}

std::vector<std::string> differing_copies_in(const Checkpoint& checkpoint) {
    const auto omission = std::ranges::find(checkpoint.omissions, reason_to_omit, &Omission::reason);
    if (omission == checkpoint.omissions.end()) return {};
    std::vector<std::string> names;
    for (std::string name : omission->names) {
        name.resize(name.size() - end_of_omitted.size());
        if (checkpoint.find_tensor(name) != nullptr || std::ranges::count(checkpoint.items, name, &Item::name) > 0) {
            names.push_back(std::move(name));
        }
    }
    return names;
}

}  // namespace shardwright
