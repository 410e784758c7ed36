#include "converters/formats/torch/archive.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "converters/containers/pickle/pickler.h"
#include "converters/containers/pickle/unpickle.h"
#include "converters/containers/zip/reader.h"
#include "converters/containers/zip/signatures.h"
#include "converters/formats/torch/saved_array.h"
#include "converters/formats/torch/storage_types.h"
#include "core/base/checked.h"
#include "core/base/little_endian.h"
#include "core/base/text.h"
#include "core/checkpoint/value_walk.h"
#include "core/storage/crc32.h"

namespace shardwright::torch {
namespace {

constexpr std::string_view legacy_magic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// The same number, as protocol 1 spells it.
constexpr std::string_view legacy_magic_as_text = "L119547037146038801333356L\n.";
constexpr std::int64_t max_code_bytes = 256 * mebibyte;
constexpr std::int64_t head_bytes = 32;

Error absent_storage(const std::string& key) {
    return {ErrorKind::damaged, "its storage '{}' is not in the archive", key};
}

class ZipStorages final : public Storages {
public:
    /// `part` is "data", or for what a TorchScript program has in its code, "constants".
    ZipStorages(const ByteRange& bytes, const std::string& part) : bytes_(bytes), zip_(bytes) {
        const auto found = std::ranges::find_if(zip_.records(), [name = part + ".pkl"](const auto& record) {
            return std::string_view(record.first).substr(record.first.find('/') + 1) == name;
        });
        if (found == zip_.records().end()) {
            throw Error(ErrorKind::unsupported, "it is a zip file, but not one from torch.save: it has no data.pkl");
        }
        pickle_ = found->second;
        top_ = found->first.substr(0, found->first.find('/') + 1);
        storages_ = top_ + part + "/";
        const zip::Record* byte_order = zip_.find(top_ + "byteorder");
        is_big_endian_ = byte_order != nullptr && zip_.read(*byte_order, head_bytes) == "big";
        header_offsets_.reserve(zip_.records().size());
        for (const auto& [name, record] : zip_.records()) header_offsets_.push_back(record.header_offset);
        std::ranges::sort(header_offsets_);
    }

    [[nodiscard]] std::string read_pickle() const { return zip_.read(pickle_, pickle::max_bytes); }
    [[nodiscard]] bool is_big_endian() const override { return is_big_endian_; }
    [[nodiscard]] bool is_script() const { return zip_.find(top_ + "constants.pkl") != nullptr; }

    /// Empty if there is no such file.
    [[nodiscard]] std::string read_code(const std::string& path) const {
        const zip::Record* record = zip_.find(top_ + "code/" + path);
        return record != nullptr ? zip_.read(*record, max_code_bytes) : "";
    }

    [[nodiscard]] std::optional<ByteRange> estimate(const std::string& key) const override {
        const zip::Record* record = zip_.find(storages_ + key);
        if (record == nullptr) return std::nullopt;
        // How long its header is only that can tell, but it ends before the next begins.
        const auto next = std::ranges::upper_bound(header_offsets_, record->header_offset);
        const std::int64_t length =
            std::max(record->stored_size, next != header_offsets_.end() ? *next - record->header_offset : 0);
        return with_real_crc({bytes_.source, bytes_.offset + record->header_offset, length, record->crc});
    }

    [[nodiscard]] ByteRange locate(const std::string& key) const override {
        return in_context(bytes_.source->label(), [&] {
            const zip::Record* record = zip_.find(storages_ + key);
            if (record == nullptr) throw absent_storage(key);
            return with_real_crc(zip_.locate(*record));
        });
    }

private:
    /// After `set_crc32_options(False)` every CRC is written as 0.
    [[nodiscard]] ByteRange with_real_crc(ByteRange range) const {
        if (pickle_.crc == 0 && range.crc == 0U) range.crc.reset();
        return range;
    }

    ByteRange bytes_;
    zip::Reader zip_;
    zip::Record pickle_;
    std::string top_;
    std::string storages_;  ///< Their folder.
    std::vector<std::int64_t> header_offsets_;
    bool is_big_endian_ = false;
};

class LegacyStorages final : public Storages {
public:
    /// The storages follow each other from `offset` in the order of `keys`, each behind its number of elements.
    LegacyStorages(const SharedSource& file, std::int64_t offset, ValueRef root, ValueRef keys) {
        std::map<std::string, std::int64_t, std::less<>> lengths;
        for (const ValueRef blob : blobs_in(root)) {
            const StorageId id = StorageId::from(blob[0]);
            lengths[id.key] = checked_multiply(id.count, width_of(id.dtype));
        }
        for (std::size_t i = 0; i < keys.size(); ++i) {
            const auto length = lengths.find(keys[i].as_string());
            if (length == lengths.end()) throw Error(ErrorKind::damaged, "it holds a storage that nothing describes");
            offset = checked_add(offset, sizeof(std::int64_t));
            ranges_[length->first] = {file, offset, length->second};
            offset = checked_add(offset, length->second);
        }
    }

    /// This format is little-endian on every machine.
    [[nodiscard]] bool is_big_endian() const override { return false; }

    [[nodiscard]] std::optional<ByteRange> estimate(const std::string& key) const override {
        return ranges_.contains(key) ? std::optional(ranges_.at(key)) : std::nullopt;
    }

    [[nodiscard]] ByteRange locate(const std::string& key) const override {
        if (!ranges_.contains(key)) throw absent_storage(key);
        const ByteRange& range = ranges_.at(key);
        // There is no checksum, but the count in front shows whether the storages are where they should be.
        const auto count = load<std::int64_t>(range.source->read(range.offset - 8, 8).data());
        const bool is_a_width = count > 0 && range.length % count == 0 && range.length / count <= 16;
        if (count != range.length && !is_a_width) {
            throw Error(ErrorKind::damaged, "{}: the storage at byte {} claims {} elements in {} bytes",
                        range.source->label(), range.offset, count, range.length);
        }
        return range;
    }

private:
    std::map<std::string, ByteRange> ranges_;
};

/// Parses the pickle at the start of `rest`, whose length is not known beforehand, and moves `rest` past it.
pickle::Unpickled take_pickle(ByteRange& rest) {
    for (std::int64_t reach = 32 * kibibyte;; reach = std::min(reach * 8, pickle::max_bytes)) {
        const std::int64_t length = std::min(reach, rest.length);
        auto parsed = pickle::try_unpickle(std::make_shared<const std::string>(rest.source->read(rest.offset, length)));
        if (parsed) {
            rest.offset += static_cast<std::int64_t>(parsed->length);
            rest.length -= static_cast<std::int64_t>(parsed->length);
            return std::move(*parsed);
        }
        if (length == rest.length || length == pickle::max_bytes) {
            throw Error(ErrorKind::damaged, "its pickle is truncated. Was the save or the copy interrupted?");
        }
    }
}

Archive joined(const pickle::Unpickled& parsed, std::shared_ptr<const Storages> storages) {
    parsed.graph->set_blob_locator([storages](ValueRef descriptor) {
        const StorageId id = StorageId::from(descriptor);
        if (storages->is_big_endian() || id.view_offset != 0) {
            throw Error(ErrorKind::unsupported, "an object holds a big-endian storage, or a view of one");
        }
        return storages->locate(id.key);
    });
    return {parsed.root, std::move(storages)};
}

/// Freezing a module moves its weights into the constants of its code. They are read if it has nothing else.
Archive read_script(const ByteRange& bytes, std::shared_ptr<const ZipStorages> storages) {
    pickle::Unpickled parsed = pickle::unpickle(storages->read_pickle());
    ScriptState state = script_state(parsed.root, [&](const std::string& path) { return storages->read_code(path); });

    const auto of_code = std::make_shared<ZipStorages>(bytes, "constants");
    const pickle::Unpickled constants = pickle::unpickle(of_code->read_pickle());
    const bool is_frozen = state.tensors.empty();
    for (std::size_t i = 0; i < constants.root.size(); ++i) {
        const ValueRef constant = constants.root[i];
        const std::string name = fmt::format("CONSTANTS.c{}", i);  // As the code calls it.
        if (!is_tensor_like(constant)) {
            if (constant.module_name().starts_with("__torch__")) state.packed.push_back(name);
        } else if (is_frozen) {
            state.tensors.emplace_back(name, constant);
        } else {
            state.attributes.push_back(name);
        }
    }
    if (is_frozen) std::tie(parsed, storages) = std::pair(constants, of_code);

    std::vector<ValueGraph::Id> members;
    for (const auto& [name, tensor] : std::exchange(state.tensors, {})) {
        members.insert(members.end(), {parsed.graph->add_string(ValueKind::text, name), tensor.id()});
    }
    parsed.root = Value(parsed.graph->at(parsed.graph->add_parent(ValueKind::dict, members)));
    Archive archive = joined(parsed, std::move(storages));
    archive.script = std::move(state);
    return archive;
}

Archive read_legacy(ByteRange rest) {
    for (int preamble = 0; preamble < 3; ++preamble) take_pickle(rest);  // magic number, version, system
    const pickle::Unpickled object = take_pickle(rest);
    const pickle::Unpickled keys = take_pickle(rest);
    return joined(object, std::make_shared<LegacyStorages>(rest.source, rest.offset, object.root, keys.root));
}

}  // namespace

StorageId StorageId::from(ValueRef descriptor) {
    if (descriptor[0].as_string() != "storage" || descriptor[4].as_integer() < 0) {
        throw Error(ErrorKind::unsupported, "{} does not describe a storage", describe(descriptor));
    }
    const bool is_view = descriptor.size() > 5 && descriptor[5].is(ValueKind::tuple);
    return {std::string(descriptor[2].as_string()), dtype_of_storage(descriptor[1]), descriptor[4].as_integer(),
            is_view ? descriptor[5][1].as_integer() : 0};
}

bool starts_like_archive(std::string_view head) {
    return head.starts_with(zip::local_signature) || head.starts_with(legacy_magic_as_text) ||
           (head.starts_with('\x80') && head.find(legacy_magic) != std::string_view::npos);
}

Archive read_archive(const ByteRange& bytes) {
    return in_context(bytes.source->label(), [&] {
        const std::string head = bytes.source->read(bytes.offset, std::min(bytes.length, head_bytes));
        if (!starts_like_archive(head)) {
            throw Error(ErrorKind::damaged, "there is no torch.save archive at byte {}", bytes.offset);
        }
        if (!head.starts_with(zip::local_signature)) return read_legacy(bytes);
        const auto storages = std::make_shared<ZipStorages>(bytes, "data");
        if (storages->is_script()) return read_script(bytes, storages);
        return joined(pickle::unpickle(storages->read_pickle()), storages);
    });
}

std::vector<FileChecksum> storage_checksums(const SharedSource& file) {
    if (!file->head(32).starts_with(zip::local_signature)) return {};
    return in_context(file->label(), [&] {
        const zip::Reader archive(ByteRange::all_of(file));
        std::vector<FileChecksum> checksums;
        for (const auto& [name, record] : archive.records()) {
            if (record.crc == 0 || name.find("/data/") == std::string::npos) continue;
            const std::string label = fmt::format("{}/{}", file->label(), printable(name));
            checksums.push_back(
                {range_source(archive.locate(record), file->name(), label), "its archive", "", record.crc});
        }
        return checksums;
    });
}

std::string fingerprint_of(ValueRef value, const Storages& storages) {
    pickle::Pickler pickler([&](ValueRef part) {
        if (!part.is(ValueKind::blob)) return false;
        const std::string key = StorageId::from(part[0]).key;
        const auto known = storages.estimate(key);
        pickler.integer(known && known->crc ? *known->crc : stream_checked(storages.locate(key), [](auto) {}));
        return true;
    });
    pickler.value(value);
    return pickler.finish();
}

}  // namespace shardwright::torch
