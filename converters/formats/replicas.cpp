#include "converters/formats/replicas.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/analysis/checks/replica_check.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/checkpoint/tile_program.h"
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

bool arrays_differ(DType dtype, const Dims& shape, const StoredArray& one, const StoredArray& other, HowMuch how_much) {
    const bool has_crcs = one.record.crc && other.record.crc;
    if (has_crcs && one.record.crc == other.record.crc && one.offset == other.offset && one.strides == other.strides) {
        return false;
    }
    // Records that differ may still hold the same array, with other padding around it.
    const Bands bands(Box::whole(shape), band_bytes / width_of(dtype));
    const std::array tensors{tensor_over(one, dtype, shape), tensor_over(other, dtype, shape)};
    std::array<TileReader, 2> readers{TileReader(), TileReader()};
    for (std::int64_t i = 0; i < bands.count() && (how_much == HowMuch::all || i == 0); ++i) {
        if (!std::ranges::equal(readers[0].read(tensors[0], bands[i]), readers[1].read(tensors[1], bands[i]))) {
            return true;
        }
    }
    return false;
}

}  // namespace

bool copies_differ(DType dtype, const Dims& shape, const std::function<StoredArray()>& locate_one,
                   const std::function<StoredArray()>& locate_other, HowMuch how_much) {
    try {
        return checked_byte_count(shape, width_of(dtype)) > 0 &&
               arrays_differ(dtype, shape, locate_one(), locate_other(), how_much);
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        return false;  // If it is the copy in use, reading it reports the damage.
    }
}

bool copies_differ(const Tensor& one, const Tensor& other, HowMuch how_much) {
    const auto locator_of = [](const Tensor& tensor) {
        return [&tensor] { return tensor.source->lower(Box::whole(tensor.shape)).pieces.at(0).array; };
    };
    return one.dtype != other.dtype || one.shape != other.shape || one.source->shards().size() > 1 ||
           other.source->shards().size() > 1 ||
           copies_differ(one.dtype, one.shape, locator_of(one), locator_of(other), how_much);
}

bool may_differ_by_rank(std::string_view name) {
    return checks::is_each_ranks_own(name) || checks::may_drift(name);
}

bool is_step_number(std::string_view name) {
    constexpr std::array names{"step", "global_step", "global_steps", "iteration", "train_state.step"};
    return std::ranges::find(names, name) != names.end();
}

bool is_kept_for_each_rank(std::string_view name, bool is_tensor) {
    return !is_step_number(name) && !checks::may_drift(name) && (!is_tensor || checks::is_each_ranks_own(name));
}

void name_by_rank(Entry& entry, int rank) {
    entry.path = entry.keys();
    entry.path.push_back({fmt::format("rank_{}", rank)});
    entry.name = name_of(entry.path);
}

void report_differing_copies(Checkpoint& checkpoint, const std::vector<std::string>& names) {
    if (names.empty()) return;
    std::set<std::string_view> tensors;
    for (const Tensor& tensor : checkpoint.tensors) tensors.insert(tensor.name);
    std::vector<std::string> harmed;
    std::vector<std::string> harmless;
    for (const std::string& name : names) {
        omit(checkpoint.omissions, reason_to_omit, name + std::string(end_of_omitted));
        // A plain value may be meant to differ, as a rank's own number or its loss is.
        const bool must_agree = is_step_number(name) || (tensors.contains(name) && !may_differ_by_rank(name));
        (must_agree ? harmed : harmless).push_back(name);
    }
    if (!harmed.empty()) {
        checkpoint.notices.push_back(
            harm("replicas-differ",
                 "{}: the ranks' copies of {} differ, and nothing says how they join. They "
                 "are slices, or of different saves, and the first rank's would stand for all.",
                 checkpoint.label, quote_some(harmed))
                .about(harmed));
    }
    if (!harmless.empty()) {
        checkpoint.notices.push_back(
            note("rank-state", "Each rank has its own {}. The first rank's is used.", quote_some(harmless))
                .about(harmless));
    }
}

std::vector<std::string> differing_copies_in(const Checkpoint& checkpoint) {
    const auto is_kept = [&](const std::string& name) {
        return checkpoint.find_tensor(name) != nullptr || std::ranges::count(checkpoint.items, name, &Item::name) > 0;
    };
    std::vector<std::string> names;
    for (const Diagnostic& notice : checkpoint.notices) {
        if (notice.code != Code("replicas-differ") && notice.code != Code("rank-state")) continue;
        std::ranges::copy_if(notice.entries, std::back_inserter(names), is_kept);
    }
    return names;
}

}  // namespace shardwright
