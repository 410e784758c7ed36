#include <algorithm>

#include "converters/containers/pickle/pickler.h"
#include "converters/formats/dcp/metadata.h"
#include "core/base/text.h"

namespace shardwright::dcp {
namespace {

constexpr std::string_view metadata_module = "torch.distributed.checkpoint.metadata";
/// Where torch 2.0 has TensorProperties. Later releases still load it from there, but 2.0 lacks their module.
constexpr std::string_view properties_module = "torch.distributed._shard.sharded_tensor.metadata";

class MetadataPickler {
public:
    MetadataPickler(const std::vector<std::string>& files, const std::vector<const MetadataEntry*>& entries,
                    const std::function<std::vector<Chunk>(std::size_t)>& chunks_of,
                    const std::function<void(std::string_view)>& take)
        : files_(files), entries_(entries), chunks_of_(chunks_of), take_(take) {}

    void run() && {
        record(metadata_module, "Metadata", [&] {
            by_name("state_dict_metadata", [&](std::size_t i) { description(*entries_[i], chunks_of_(i)); });
            by_name("planner_data", [&](std::size_t i) { path(*entries_[i]); });
            field("storage_data").dict([&] {
                for (std::size_t i = 0; i < entries_.size(); ++i) places(*entries_[i], chunks_of_(i));
            });
            // A StorageMeta would hold a pathlib path, which does not load across Python versions.
            field("storage_meta").none();
            field("version").text("1.0.0");
            integer_keys();
            if (std::ranges::any_of(entries_, &MetadataEntry::is_empty_dict)) {
                by_name(empty_dicts_field, [&](std::size_t i) { path(*entries_[i]); });
            }
        });
        take_(out_.finish());
    }

private:
    pickle::Pickler& field(std::string_view name) {
        out_.shared_text(name);
        return out_;
    }

    void record(std::string_view module, std::string_view type, const pickle::Pickler::Body& fields) {
        out_.instance(module, type, [&] { out_.dict(fields); });
    }

    void size_field(std::string_view name, const Dims& dims) {
        field(name).call("torch", "Size", [&] { out_.tuple_of(dims); });
    }

    void by_name(std::string_view name, const std::function<void(std::size_t)>& value) {
        field(name).dict([&] {
            for (std::size_t i = 0; i < entries_.size(); ++i) {
                if (entries_[i]->is_empty_dict != (name == empty_dicts_field)) continue;
                out_.shared_text(entries_[i]->name);
                value(i);
                take_(out_.drain());
            }
        });
    }

    void properties(DType dtype) {
        field("properties").instance(properties_module, "TensorProperties", [&] {
            out_.tuple([&] {
                out_.symbol("torch", name_of(dtype));
                out_.call("torch.serialization", "_get_layout", [&] { out_.shared_text("torch.strided"); });
                out_.boolean(false);  // requires_grad
                out_.call(properties_module, "MEM_FORMAT_ENCODING", [&] { out_.integer(0); });
                out_.boolean(false);  // pin_memory
            });
        });
    }

    void description(const MetadataEntry& entry, const std::vector<Chunk>& chunks) {
        if (!entry.dtype) {
            out_.instance(metadata_module, "BytesStorageMetadata", {});
            return;
        }
        record(metadata_module, "TensorStorageMetadata", [&, dtype = *entry.dtype] {
            properties(dtype);
            size_field("size", entry.shape);
            field("chunks").list([&] {
                for (const Chunk& chunk : chunks) {
                    record(metadata_module, "ChunkStorageMetadata", [&] {
                        size_field("offsets", chunk.box.origin);
                        size_field("sizes", chunk.box.shape);
                    });
                }
            });
        });
    }

    void path(const MetadataEntry& entry) {
        out_.tuple([&] {
            for (const Key& key : entry.path) {
                // The root is always a dict.
                const auto index = key.is_index && &key != entry.path.data() ? parse_integer(key.text) : std::nullopt;
                index ? out_.integer(*index) : out_.shared_text(key.text);
            }
        });
    }

    void integer_keys() {
        std::vector<std::pair<const MetadataEntry*, Dims>> found;
        for (const MetadataEntry* entry : entries_) {
            Dims depths;
            for (const Key& key : entry->path) {
                if (key.original.is(ValueKind::integer)) depths.push_back(&key - entry->path.data());
            }
            if (!depths.empty()) found.emplace_back(entry, std::move(depths));
        }
        if (found.empty()) return;
        field(integer_keys_field).dict([&] {
            for (const auto& [entry, depths] : found) {
                out_.shared_text(entry->name);
                out_.tuple_of(depths);
            }
        });
    }

    void places(const MetadataEntry& entry, const std::vector<Chunk>& chunks) {
        for (const Chunk& chunk : chunks) {
            record(metadata_module, "MetadataIndex", [&] {
                field("fqn").shared_text(entry.name);
                entry.dtype ? field("index").integer(&chunk - chunks.data()) : field("index").none();
                if (entry.dtype) size_field("offset", chunk.box.origin);
            });
            record("torch.distributed.checkpoint.filesystem", "_StorageInfo", [&] {
                field("relative_path").shared_text(files_[chunk.place.file]);
                field("offset").integer(chunk.place.offset);
                field("length").integer(chunk.place.length);
            });
        }
        if (!chunks.empty()) take_(out_.drain());
    }

    const std::vector<std::string>& files_;
    const std::vector<const MetadataEntry*>& entries_;
    const std::function<std::vector<Chunk>(std::size_t)>& chunks_of_;
    const std::function<void(std::string_view)>& take_;
    pickle::Pickler out_;
};

}  // namespace

void pickle_metadata(const std::vector<std::string>& files, const std::vector<const MetadataEntry*>& entries,
                     const std::function<std::vector<Chunk>(std::size_t)>& chunks_of,
                     const std::function<void(std::string_view)>& take) {
    MetadataPickler(files, entries, chunks_of, take).run();
}

}  // namespace shardwright::dcp
