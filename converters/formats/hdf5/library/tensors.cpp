#include "converters/formats/hdf5/library/tensors.h"

#include <fmt/format.h>

#include <algorithm>

#include "converters/formats/hdf5/library/values.h"
#include "converters/formats/hdf5/sharded_layout.h"
#include "core/base/text.h"
#include "core/checkpoint/stored_tensor.h"

namespace shardwright::hdf5 {
namespace {

/// A shard, with its elements or else the reason why there are none.
struct DatasetPart {
    Shard shard;
    StoredArray array;
    std::string fault = {};
};

DatasetPart part_of(const Dataset& holder, MappedBox placement, int rank) {
    const SharedSource& file = holder.file->source();
    Shard shard{std::move(placement.box), file, rank};
    if (holder.elements.source == file) {
        shard.offset = holder.elements.offset;
        shard.length = holder.elements.length;
    }
    return {std::move(shard),
            {holder.elements, placement.offset, std::move(placement.strides), {holder.type.is_big_endian}},
            holder.fault};
}

ResolvedTensor tensor_from(const Dataset& dataset, std::vector<DatasetPart> parts) {
    // Sources are visited file by file, which need not be the order of their boxes.
    std::ranges::stable_sort(parts, {}, [](const DatasetPart& part) -> const Dims& { return part.shard.box.origin; });
    ResolvedTensor tensor;
    std::vector<Shard> shards;
    for (DatasetPart& part : parts) {
        const ByteSource& file = *part.shard.file;
        if (!part.fault.empty() && !is_placeholder(file)) tensor.faults.try_emplace(part.fault, file.label());
        shards.push_back(std::move(part.shard));
    }
    auto locate = [parts = std::move(parts)](const Shard& shard, std::size_t index) {
        if (parts[index].fault.empty()) return parts[index].array;
        throw Error(ErrorKind::damaged, "{}", parts[index].fault).within(shard.file->label());
    };
    tensor.source =
        std::make_shared<StoredTensor>(dataset.type.dtype, dataset.shape, std::move(shards), std::move(locate));
    return tensor;
}

/// Two ranks' files that were swapped have the right names, dtypes and shapes.
void require_own_place(hid_t id, const Dataset& source, const Dataset& whole, const std::vector<MappedBox>& places) {
    if (places.size() != 1) return;
    const Box own{attribute_dims(id, attribute::global_offset).value_or(places[0].box.origin), source.shape};
    const Dims own_whole = attribute_dims(id, attribute::global_shape).value_or(whole.shape);
    if (own == places[0].box && own_whole == whole.shape) return;
    throw Error(
        ErrorKind::damaged,
        "it is the part of shape {} at ({}) of {}, but the index has it as {} of {}. Were files renamed, or are "
        "they from different saves?",
        format_shape(own.shape), fmt::join(own.origin, ", "), format_shape(own_whole), format_box(places[0].box),
        format_shape(whole.shape));
}

class Resolver {
public:
    Resolver(std::span<const Dataset> datasets, FileFinder& finder, bool is_sharded_index)
        : datasets_(datasets), finder_(finder), is_sharded_index_(is_sharded_index), progress_(datasets.size()) {}

    std::vector<ResolvedTensor> resolve() && {
        for (std::size_t i = 0; i < datasets_.size(); ++i) start(i);
        // File by file, so that each is opened once however many there are.
        for (const auto& [name, demands] : demands_) {
            sources_.clear();
            for (const Demand& demand : demands) meet(demand);
        }
        std::vector<ResolvedTensor> tensors;
        for (std::size_t i = 0; i < datasets_.size(); ++i) {
            tensors.push_back(tensor_from(datasets_[i], std::move(progress_[i].parts)));
            tensors.back().has_unwritten_parts = progress_[i].has_unwritten_parts;
        }
        return tensors;
    }

private:
    struct Progress {
        std::vector<DatasetPart> parts;
        bool has_unwritten_parts = false;
    };

    struct Demand {
        std::size_t dataset;
        const Mapping* mapping;
        SharedSource file;
    };

    void start(std::size_t number) {
        const Dataset& dataset = datasets_[number];
        if (!dataset.mappings) {
            const MappedBox all{Box::whole(dataset.shape), 0, c_strides(dataset.shape)};
            progress_[number] = {{part_of(dataset, all, unknown_rank)}, dataset.has_unwritten_parts};
            return;
        }
        for (const Mapping& mapping : *dataset.mappings) {
            try {
                const SharedSource file = finder_.find(mapping.file, dataset.file->source());
                demands_[file->name()].push_back({number, &mapping, file});
            } catch (const Error& error) {
                fail({number, &mapping, dataset.file->source()}, error.what());
            }
        }
    }

    [[nodiscard]] int rank_of(const ByteSource& file) const {
        return is_sharded_index_ ? rank_in(file.name()) : unknown_rank;
    }

    void meet(const Demand& demand) {
        try {
            const SharedFile file = finder_.open(demand.file);
            try {
                place(demand, file);
            } catch (const Error& error) {
                if (!file->truncation().empty()) throw Error(ErrorKind::damaged, "{}", file->truncation());
                throw Error(error.kind(), "the source '{}' in {}: {}", printable(demand.mapping->dataset),
                            demand.file->label(), error.what());
            }
        } catch (const Error& error) {
            fail(demand, error.what());
        }
    }

    void place(const Demand& demand, const SharedFile& file) {
        const Dataset& whole = datasets_[demand.dataset];
        const std::string& path = demand.mapping->dataset;
        const Lock lock;
        const Handle id = file->open(path);
        if (H5Iget_type(id) != H5I_DATASET) throw Error(ErrorKind::damaged, "it is not a dataset");
        auto known = sources_.find(path);
        if (known == sources_.end()) known = sources_.emplace(path, describe_dataset(file, path, id)).first;
        const Dataset& source = known->second;
        if (!source.fault.empty()) throw Error(ErrorKind::damaged, "{}", source.fault);
        if (source.mappings) throw Error(ErrorKind::unsupported, "it is virtual itself, which is not followed");
        if (!can_supply(source.type, whole.type)) {
            throw Error(ErrorKind::damaged, "it is {}, not {}", name_of(source.type.dtype), name_of(whole.type.dtype));
        }
        std::vector<MappedBox> places = placements_of(*demand.mapping, source.shape, whole.shape);
        if (is_sharded_index_ && demand.mapping->from.empty()) require_own_place(id, source, whole, places);
        Progress& progress = progress_[demand.dataset];
        for (MappedBox& placement : places) {
            progress.parts.push_back(part_of(source, std::move(placement), rank_of(*demand.file)));
        }
        progress.has_unwritten_parts = progress.has_unwritten_parts || source.has_unwritten_parts;
    }

    /// The mapping's boxes still become shards, so that a listing shows what is lost.
    void fail(const Demand& demand, const std::string& fault) {
        const Dims& shape = datasets_[demand.dataset].shape;
        std::vector<Box> boxes;
        try {
            boxes = boxes_of(*demand.mapping, shape);
        } catch (const Error&) {
            boxes = {Box::whole(Dims(shape.size(), 0))};
        }
        for (Box& box : boxes) {
            progress_[demand.dataset].parts.push_back(
                {{std::move(box), demand.file, rank_of(*demand.file)}, {}, fault});
        }
    }

    std::span<const Dataset> datasets_;
    FileFinder& finder_;
    bool is_sharded_index_;
    std::vector<Progress> progress_;
    std::map<std::string, std::vector<Demand>> demands_;
    /// Those of the current file, so that mappings into one dataset share its cached chunks.
    std::map<std::string, Dataset> sources_;
};

}  // namespace

std::vector<ResolvedTensor> resolve_tensors(std::span<const Dataset> datasets, FileFinder& finder,
                                            bool is_sharded_index) {
    return Resolver(datasets, finder, is_sharded_index).resolve();
}

}  // namespace shardwright::hdf5
