#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "converters/formats/dcp/dcp.h"
#include "converters/formats/dcp/items.h"
#include "converters/formats/dcp/metadata.h"
#include "converters/formats/model_folder.h"
#include "converters/formats/replicas.h"
#include "converters/formats/torch/archive.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/missing_files.h"
#include "core/checkpoint/soundness.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/checkpoint/value_builder.h"
#include "core/layout/mesh.h"
#include "core/storage/open_all.h"

namespace shardwright::dcp {
namespace {

constexpr const char* unfinished_name = ".metadata.tmp";

/// The R of "__R_0.distcp" or "__R.metadata".
int rank_in(std::string_view name) {
    name.remove_prefix(name.rfind('/') + 1);
    if (!name.starts_with("__")) return unknown_rank;
    const auto rank = parse_integer(name.substr(2, name.find_first_of("_.", 2) - 2));
    return rank && *rank >= 0 && *rank < Mesh::max_ranks ? static_cast<int>(*rank) : unknown_rank;
}

bool is_rank_metadata(const std::string& name) {
    return name.ends_with(metadata_name) && rank_in(name) != unknown_rank;
}

bool is_own_file(const std::string& name) {
    return name == metadata_name || name == unfinished_name || name.ends_with(".distcp") || is_rank_metadata(name);
}

/// The folder's one index, or else its index for each rank.
std::vector<std::string> index_names(const Store& folder) {
    if (folder.has_file(metadata_name)) return {metadata_name};
    std::vector<std::string> names;
    std::ranges::copy_if(folder.list().files, std::back_inserter(names), is_rank_metadata);
    if (!names.empty()) return names;
    throw Error(ErrorKind::damaged, "{} is missing, and only it says what the .distcp files hold. {}",
                folder.label(metadata_name),
                folder.has_file(unfinished_name) ? "There is a .metadata.tmp, so the save did not finish."
                                                 : "Either the save did not finish, or a copy such as `cp ckpt/*` left "
                                                   "the hidden file behind.");
}

class Reader {
public:
    explicit Reader(const Store& folder) : folder_(folder) { checkpoint_.label = folder.label(""); }

    Checkpoint read(const std::function<void(ValueRef)>& inspect) && {
        const std::vector<std::string> indexes = index_names(folder_);
        for (const std::string& name : indexes) {
            checkpoint_.files.push_back(folder_.open(name));
            add(read_metadata(*checkpoint_.files.back(), inspect));
        }
        if (indexes.front() != metadata_name) check_every_rank_finished(indexes);
        if (indexes.front() == metadata_name) notice_later_save();
        for (MetadataEntry& entry : entries_) {
            if (is_each_ranks_own(entry)) {
                add_for_each_rank(std::move(entry));
            } else {
                add_entry(std::move(entry));
            }
        }
        report_differing_copies(checkpoint_, differing_);
        check_index(checkpoint_, std::move(demands_));
        return std::move(checkpoint_);
    }

private:
    struct File {
        SharedSource source;
        int rank;
    };

    /// Indexes of single ranks each have the whole shapes, but only that rank's chunks.
    void add(Metadata metadata) {
        const std::size_t first_file = files_.size();
        for (const SharedSource& file : open_all(folder_, metadata.files)) {
            files_.push_back({file, rank_in(metadata.files[files_.size() - first_file])});
            checkpoint_.files.push_back(file);
        }
        for (MetadataEntry& entry : metadata.entries) {
            for (Chunk& chunk : entry.chunks) chunk.place.file += first_file;
            const auto [position, is_new] = positions_.try_emplace(entry.name, entries_.size());
            if (is_new) {
                entries_.push_back(std::move(entry));
                continue;
            }
            MetadataEntry& known = entries_[position->second];
            if (!entry.fault.empty()) known.fault = entry.fault;
            if (known.fault.empty() && (known.dtype != entry.dtype || known.shape != entry.shape)) {
                known.fault = "the ranks disagree on its dtype or shape";
            }
            std::ranges::move(entry.chunks, std::back_inserter(known.chunks));
            may_repeat_ = true;
        }
    }

    /// A second save into the folder writes over the data first, and its checksums hold under the first one's index.
    void notice_later_save() {
        const bool has_rank_indexes = std::ranges::any_of(folder_.list().files, is_rank_metadata);
        if (!has_rank_indexes && !folder_.has_file(unfinished_name)) return;
        checkpoint_.notices.push_back(
            harm("two-saves",
                 "{} holds two saves: beside .metadata there is {}. The .distcp files may be of either, or of both.",
                 checkpoint_.label,
                 has_rank_indexes ? "an index for each rank" : "the .metadata.tmp of one that did not finish")
                .in_file(checkpoint_.label));
    }

    void check_every_rank_finished(const std::vector<std::string>& indexes) {
        std::set<int> finished;
        for (const std::string& name : indexes) finished.insert(rank_in(name));
        int ranks = *finished.rbegin() + 1;
        for (const std::string& name : folder_.list().files) {
            if (name.ends_with(".distcp")) ranks = std::max(ranks, rank_in(name) + 1);
        }
        if (std::ssize(finished) == ranks) return;
        int first = 0;
        while (finished.contains(first)) ++first;
        const std::string index = folder_.label(fmt::format("__{}.metadata", first));
        std::string message = fmt::format("{} is missing. Did rank {} finish its save?", index, first);
        if (ranks - std::ssize(finished) > 1) message += " " + describe_missing_ranks(finished, ranks);
        checkpoint_.damage.push_back({std::move(message), {}, DamageKind::unfinished, {index}});
    }

    /// Whether the ranks' copies differ, and are meant to.
    [[nodiscard]] bool is_each_ranks_own(const MetadataEntry& entry) const {
        if (!may_repeat_ || entry.chunks.size() < 2 || !entry.fault.empty()) return false;
        if (!is_kept_for_each_rank(entry.name, entry.dtype.has_value())) return false;
        if (!entry.dtype) return values_differ(entry.chunks);
        const auto is_whole = [&](const Chunk& chunk) { return chunk.box == Box::whole(entry.shape); };
        const auto differs = [&, dtype = *entry.dtype](const Chunk& chunk) {
            return chunks_differ(entry.name, dtype, entry.chunks.front(), chunk);
        };
        return std::ranges::all_of(entry.chunks, is_whole) && std::ranges::any_of(entry.chunks, differs);
    }

    void add_for_each_rank(MetadataEntry entry) {
        for (const Chunk& chunk : std::exchange(entry.chunks, {})) {
            entry.chunks = {chunk};
            add_entry(entry, files_[chunk.place.file].rank);
        }
    }

    void add_entry(MetadataEntry entry, std::optional<int> rank = std::nullopt) {
        Entry named{entry.name, std::move(entry.path), checkpoint_.tensors.size() + checkpoint_.items.size()};
        if (rank) name_by_rank(named, *rank);
        if (!entry.fault.empty()) {
            checkpoint_.damage.push_back(
                {fmt::format("{}: '{}' cannot be read: {}.", checkpoint_.label, entry.name, entry.fault),
                 {entry.name}});
        } else if (entry.is_empty_dict) {
            ValueBuilder builder;
            const ValueBuilder::Id empty = builder.dict({});
            checkpoint_.items.push_back(make_item(std::move(named), std::move(builder).finish(empty)));
        } else if (entry.dtype) {
            auto source = tensor_source(entry, *entry.dtype);
            checkpoint_.tensors.push_back(
                {std::move(named), *entry.dtype, std::move(entry.shape), std::move(source), {}});
        } else {
            if (entry.chunks.size() > 1 && values_differ(entry.chunks)) differing_.push_back(entry.name);
            add_item(std::move(named), entry.chunks.front().place);
        }
    }

    [[nodiscard]] Shard shard_of(Chunk chunk) const {
        const File& file = files_[chunk.place.file];
        return {std::move(chunk.box), file.source, file.rank, chunk.place.offset, chunk.place.length};
    }

    [[nodiscard]] bool chunks_differ(const std::string& name, DType dtype, const Chunk& one, const Chunk& other) const {
        const auto locator_of = [&](const Chunk& chunk) {
            return [&] { return locator_->locate(name, dtype, shard_of(chunk), chunk.place.is_zstd); };
        };
        return copies_differ(dtype, one.box.shape, locator_of(one), locator_of(other));
    }

    /// Leaves in `entry` the first chunk of each box.
    std::vector<Chunk> take_replicas(MetadataEntry& entry, DType dtype) {
        std::map<std::pair<Dims, Dims>, std::size_t> firsts;
        std::vector<Chunk> kept;
        std::vector<Chunk> replicas;
        bool differs = false;
        for (const Chunk& chunk : entry.chunks) {
            const auto [first, is_new] = firsts.try_emplace({chunk.box.origin, chunk.box.shape}, kept.size());
            if (is_new) {
                kept.push_back(chunk);
                continue;
            }
            replicas.push_back(chunk);
            differs = differs || chunks_differ(entry.name, dtype, kept[first->second], chunk);
        }
        if (differs) differing_.push_back(entry.name);
        entry.chunks = std::move(kept);
        return replicas;
    }

    [[nodiscard]] bool values_differ(const std::vector<Chunk>& copies) const {
        std::set<std::string> fingerprints;
        for (const auto& [box, place] : copies) {
            try {
                const ByteRange bytes{files_[place.file].source, place.offset, place.length};
                const torch::Archive archive = torch::read_archive(archive_in(bytes, place.is_zstd));
                fingerprints.insert(torch::fingerprint_of(archive.root, *archive.storages));
            } catch (const Error& error) {
                if (error.kind() == ErrorKind::io) throw;
                continue;  // If it is the copy in use, reading it reports the damage.
            }
            if (fingerprints.size() > 1) return true;
        }
        return false;
    }

    std::shared_ptr<const TensorSource> tensor_source(MetadataEntry& entry, DType dtype) {
        std::vector<Chunk> repeated = may_repeat_ ? take_replicas(entry, dtype) : std::vector<Chunk>();
        std::vector<bool> is_zstd;
        const auto shards_of = [&](std::vector<Chunk>& chunks) {
            std::vector<Shard> shards;
            shards.reserve(chunks.size());
            for (Chunk& chunk : chunks) {
                is_zstd.push_back(chunk.place.is_zstd);
                shards.push_back(shard_of(std::move(chunk)));
            }
            return shards;
        };
        std::vector<Shard> shards = shards_of(entry.chunks);
        std::vector<Shard> replicas = shards_of(repeated);
        auto locate = [locator = locator_, name = entry.name, dtype, is_zstd](const Shard& shard, std::size_t i) {
            return locator->locate(name, dtype, shard, is_zstd[i]);
        };
        return std::make_shared<StoredTensor>(dtype, entry.shape, std::move(shards), std::move(locate),
                                              std::move(replicas));
    }

    void add_item(Entry entry, const Place& place) {
        const ByteRange bytes{files_[place.file].source, place.offset, place.length};
        demands_.add(bytes.source, bytes.offset, bytes.length, entry.name);
        const auto archive = [bytes, is_zstd = place.is_zstd] { return archive_in(bytes, is_zstd); };
        checkpoint_.items.push_back(
            {std::move(entry), [archive] { return torch::read_archive(archive()).root; }, archive});
    }

    const Store& folder_;
    Checkpoint checkpoint_;
    std::vector<File> files_;
    std::vector<MetadataEntry> entries_;
    std::unordered_map<std::string, std::size_t> positions_;
    bool may_repeat_ = false;
    std::vector<std::string> differing_;
    FileDemands demands_;
    std::shared_ptr<ChunkLocator> locator_ = std::make_shared<ChunkLocator>();
};

}  // namespace

bool detect(const Location& location) {
    if (!location.file.empty()) return is_own_file(location.file);
    return std::ranges::any_of(location.folder->list().files, is_own_file);
}

Checkpoint read_entries(const Store& folder, const std::function<void(ValueRef)>& inspect) {
    return Reader(folder).read(inspect);
}

Checkpoint open(const Location& location) {
    Checkpoint checkpoint = read_entries(*location.folder, [](ValueRef) {});
    adopt_folder(checkpoint, *location.folder);
    return checkpoint;
}

}  // namespace shardwright::dcp
