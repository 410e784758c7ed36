#pragma once

#include <map>
#include <unordered_map>

#include "converters/formats/dcp/metadata.h"
#include "converters/formats/torch/archive_writer.h"

namespace shardwright::dcp {

/// The files of one DCP, as a part of the plan of a Writer.
class Container {
public:
    /// `prefix` goes before the files' names. `plan` must outlive this.
    Container(Plan& plan, std::string prefix) : plan_(plan), prefix_(std::move(prefix)) {}

    /// `number` is the tensor's place in the plan, and `keys` are its path in the state dict.
    void add_tensor(std::size_t number, const Tensor& tensor, KeyPath keys, const std::vector<RankBox>& boxes);
    /// The item is stored whole, and byte for byte if it has an archive.
    void add_item(const Item& item, KeyPath keys);
    /// Only the index records it, where torch does not look.
    void add_empty_dict(const Item& item);
    /// Plans the index. Nothing may be added afterwards.
    void seal();

    void write(const OutputFiles& files, const Receipts& receipts, Progress& progress) const;

private:
    struct PlannedEntry {
        std::size_t position;
        MetadataEntry entry;  ///< The chunks of a tensor are only in the plan, since there may be millions.
        std::size_t tensor = 0;
    };
    /// A value, as the bytes that it had in the source or else in a new archive.
    struct PlannedItem {
        std::string name;
        Place place;
        ByteRange copied;
        std::vector<ByteRange> copied_storages;  ///< Inside `copied`, with CRCs that must be checked.
        const torch::ArchiveWriter* archive = nullptr;
    };

    Place reserve(int rank, std::int64_t length);
    const torch::ArchiveWriter& archive_of(DType dtype, const Dims& shape);
    const torch::ArchiveWriter& archive_of(const Value& value);
    [[nodiscard]] std::vector<Chunk> chunks_of(const PlannedEntry& planned) const;
    /// The index is made twice, to learn its size and to be written, since it may have hundreds of megabytes.
    void make_index(const std::function<void(std::string_view)>& take) const;
    void write_framing(const OutputFiles& files, const Receipts& receipts, Progress& progress) const;
    void write_index(const OutputFile& file, Progress& progress) const;

    Plan& plan_;
    std::string prefix_;
    std::map<int, std::size_t> file_numbers_;  ///< By rank.
    /// Chunks of one dtype and shape share an archive, since only their CRCs differ.
    std::map<std::pair<DType, Dims>, torch::ArchiveWriter> chunk_archives_;
    /// Thousands of items may be one value, as the extra states of a model's experts are.
    std::unordered_map<Value, torch::ArchiveWriter, ValueIdentity> value_archives_;
    std::vector<PlannedEntry> entries_;
    std::vector<std::pair<std::size_t, DType>> tensors_;
    std::vector<PlannedItem> items_;
    std::size_t index_file_ = 0;
};

}  // namespace shardwright::dcp
