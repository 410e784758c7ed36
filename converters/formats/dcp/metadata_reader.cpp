#include <algorithm>
#include <climits>
#include <map>
#include <unordered_map>

#include "converters/containers/pickle/unpickle.h"
#include "converters/formats/dcp/metadata.h"
#include "converters/formats/torch/saved_array.h"
#include "converters/formats/torch/storage_types.h"
#include "core/base/checked.h"
#include "core/base/parallel.h"
#include "core/base/text.h"
#include "core/checkpoint/format.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::dcp {
namespace {

using torch::dims_from;

bool is_zstd(ValueRef storage) {
    const ValueRef transforms = storage.find_attribute("transform_descriptors");
    if (!transforms || transforms.is(ValueKind::none) || transforms.size() == 0) return false;
    if (transforms.size() == 1 && transforms[0].as_string() == "stream.zstd/1") return true;
    throw Error(ErrorKind::unsupported, "it is stored through {}, and only 'stream.zstd/1' can be undone",
                describe(transforms));
}

/// Nothing unless the keys spell `name`: only then do they say anything about it.
KeyPath path_from(ValueRef keys, const std::string& name) {
    KeyPath path;
    if ((!keys.is(ValueKind::tuple) && !keys.is(ValueKind::list)) || keys.size() > max_nesting) return path;
    for (std::size_t i = 0; i < keys.size(); ++i) {
        const bool is_text = keys[i].is(ValueKind::text);
        path.push_back(
            {is_text ? std::string(keys[i].as_string()) : describe(keys[i]), keys[i].is(ValueKind::integer)});
    }
    return name_of(path) == name ? path : KeyPath();
}

/// Joins the chunks of one tensor to their bytes, by their offsets. The `index` beside those is only a hint.
class PlaceFinder {
public:
    /// `own` are the tensor's entries of `storage`.
    PlaceFinder(ValueRef storage, std::span<const std::uint32_t> own) : storage_(storage), own_(own) {}

    /// Absent if there is none. Both lists are nearly always in one order, so the chunk's `position` is tried first.
    ValueRef find(const Dims& origin, std::size_t position) {
        if (position < own_.size() && spells(offset_of(own_[position]), origin)) return storage_[own_[position]];
        if (!by_offset_) {
            by_offset_.emplace();
            for (const std::uint32_t i : own_) {
                if (const ValueRef offset = offset_of(i)) by_offset_->emplace(dims_from(offset), i);
            }
        }
        const auto found = by_offset_->find(origin);
        return found != by_offset_->end() ? storage_[found->second] : ValueRef();
    }

private:
    [[nodiscard]] ValueRef offset_of(std::uint32_t entry) const {
        const ValueRef offset = storage_.key(entry).find_attribute("offset").plain();
        return offset.is(ValueKind::none) ? ValueRef() : offset;
    }

    static bool spells(ValueRef offset, const Dims& origin) {
        if (!offset || offset.size() != origin.size()) return false;
        for (std::size_t axis = 0; axis < origin.size(); ++axis) {
            if (offset[axis].plain().as_integer() != origin[axis]) return false;
        }
        return true;
    }

    ValueRef storage_;
    std::span<const std::uint32_t> own_;
    std::optional<std::map<Dims, std::uint32_t>> by_offset_;
};

class MetadataReader {
public:
    explicit MetadataReader(ValueRef root)
        : tensors_(root.attribute("state_dict_metadata").plain()),
          storage_(root.attribute("storage_data").plain()),
          empty_dicts_(root.find_attribute(empty_dicts_field)) {
        WalkLimit limit(root);
        if (empty_dicts_) limit.visit_all(empty_dicts_);
        const std::size_t places = storage_.size();
        for (std::size_t i = 0; i < places; ++i) {
            const std::string_view name = storage_.key(i).attribute("fqn").as_string();
            limit.visit(0, name.size());
            stored_[name].push_back(static_cast<std::uint32_t>(i));
        }
        const ValueRef paths = root.find_attribute("planner_data").plain();
        for (std::size_t i = 0; paths.is(ValueKind::dict) && i < paths.size(); ++i) {
            limit.visit_all(paths.key(i));
            if (paths.key(i).is(ValueKind::text)) paths_[paths.key(i).as_string()] = paths[i];
        }
        const ValueRef depths = root.find_attribute(integer_keys_field);
        for (std::size_t i = 0; depths.is(ValueKind::dict) && i < depths.size(); ++i) {
            limit.visit_all(depths[i]);
            integer_keys_[depths.key(i).as_string()] = depths[i];
        }
        for (std::size_t i = 0; i < tensors_.size(); ++i) count_entry(i, limit);
    }

    [[nodiscard]] Metadata read() const {
        Metadata metadata;
        metadata.entries.resize(tensors_.size());
        std::vector<FileNames> files(tensors_.size());
        const int threads = storage_.size() < places_worth_threads ? 1 : available_cores();
        parallel_for(files.size(), threads, [&](std::size_t i) { read_entry(i, metadata.entries[i], files[i]); });

        std::unordered_map<std::string_view, std::size_t> numbers;
        for (std::size_t i = 0; i < files.size(); ++i) {
            for (std::size_t chunk = 0; chunk < files[i].size(); ++chunk) {
                const auto [number, is_new] = numbers.try_emplace(files[i][chunk], metadata.files.size());
                if (is_new) metadata.files.emplace_back(files[i][chunk]);
                metadata.entries[i].chunks[chunk].place.file = number->second;
            }
        }
        for (std::size_t i = 0; empty_dicts_.is(ValueKind::dict) && i < empty_dicts_.size(); ++i) {
            MetadataEntry& entry = metadata.entries.emplace_back();
            entry.name = empty_dicts_.key(i).as_string();
            entry.path = path_from(empty_dicts_[i], entry.name);
            entry.is_empty_dict = true;
            restore_integer_keys(entry);
        }
        return metadata;
    }

private:
    /// One for each chunk of an entry. They get their numbers afterwards, so that those do not depend on the threads.
    using FileNames = std::vector<std::string_view>;

    static constexpr std::size_t places_worth_threads = 10'000;

    /// Entries may share their names, keys and chunks, and each gets a copy.
    void count_entry(std::size_t i, WalkLimit& limit) const {
        const std::string name(tensors_.key(i).as_string());
        const ValueRef chunks = tensors_[i].find_attribute("chunks");
        const std::size_t count = chunks.has_members() ? chunks.plain().size() : 0;
        limit.visit(0, sizeof(MetadataEntry) + name.size() + (count + stored_for(name).size()) * sizeof(Chunk));
        if (const auto keys = paths_.find(name); keys != paths_.end()) limit.visit_all(keys->second);
    }

    void read_entry(std::size_t i, MetadataEntry& entry, FileNames& files) const {
        entry.name = tensors_.key(i).as_string();
        if (const auto keys = paths_.find(entry.name); keys != paths_.end()) {
            entry.path = path_from(keys->second, entry.name);
        }
        try {
            restore_integer_keys(entry);
            tensors_[i].find_attribute("chunks") ? read_tensor(tensors_[i], entry, files) : read_value(entry, files);
        } catch (const Error& error) {
            entry.fault = error.what();
        }
    }

    void restore_integer_keys(MetadataEntry& entry) const {
        const auto depths = integer_keys_.find(entry.name);
        if (depths == integer_keys_.end()) return;
        for (const std::int64_t depth : dims_from(depths->second)) {
            if (depth < 0 || depth >= std::ssize(entry.path)) continue;
            if (const auto number = parse_integer(entry.path[depth].text)) entry.path[depth] = Key::of_integer(*number);
        }
    }

    static Place place_from(ValueRef storage, FileNames& files) {
        const std::string_view file = storage.attribute("relative_path").as_string();
        const Place place{0, storage.attribute("offset").as_integer(), storage.attribute("length").as_integer(),
                          is_zstd(storage)};
        if (file.size() > PATH_MAX) throw Error(ErrorKind::damaged, "the name of its file is too long");
        if (place.offset < 0 || place.length < 0) throw Error(ErrorKind::damaged, "its place in {} is negative", file);
        std::ignore = checked_add(place.offset, place.length);
        files.push_back(file);
        return place;
    }

    std::span<const std::uint32_t> stored_for(const std::string& name) const {
        const auto found = stored_.find(name);
        return found != stored_.end() ? std::span<const std::uint32_t>(found->second)
                                      : std::span<const std::uint32_t>();
    }

    void read_value(MetadataEntry& entry, FileNames& files) const {
        const auto stored = stored_for(entry.name);
        if (stored.empty()) throw Error(ErrorKind::damaged, "the index gives no place for it");
        entry.chunks.push_back({{}, place_from(storage_[stored.front()], files)});
    }

    void read_tensor(ValueRef tensor, MetadataEntry& entry, FileNames& files) const {
        const ValueRef properties = tensor.attribute("properties").part(ObjectPart::state);
        const ValueRef dtype = properties.is(ValueKind::dict) ? properties.find("dtype") : properties[0];
        entry.dtype = torch::dtype_of_symbol(dtype);
        if (!entry.dtype) throw Error(ErrorKind::unsupported, "its dtype is {}", describe(dtype));
        entry.shape = dims_from(tensor.attribute("size"));
        std::ignore = checked_byte_count(entry.shape, width_of(*entry.dtype));

        const ValueRef chunks = tensor.attribute("chunks");
        const std::size_t count = chunks.size();
        PlaceFinder finder(storage_, stored_for(entry.name));
        entry.chunks.reserve(count);
        files.reserve(count);
        for (std::size_t i = 0; i < count; ++i) {
            const ValueRef chunk = chunks[i];
            Box box{dims_from(chunk.attribute("offsets")), dims_from(chunk.attribute("sizes"))};
            const ValueRef stored = finder.find(box.origin, i);
            if (!stored) continue;
            // Some releases put an empty chunk beyond the end. It holds nothing, so it cannot be wrong.
            if (std::ranges::count(box.shape, 0) > 0 && !lies_inside(box, entry.shape)) continue;
            entry.chunks.push_back({std::move(box), place_from(stored, files)});
        }
    }

    ValueRef tensors_;
    ValueRef storage_;
    ValueRef empty_dicts_;
    std::unordered_map<std::string_view, std::vector<std::uint32_t>> stored_;  ///< Entries of `storage_`, by name.
    std::unordered_map<std::string_view, ValueRef> paths_;
    std::unordered_map<std::string_view, ValueRef> integer_keys_;
};

}  // namespace

Metadata read_metadata(const ByteSource& file, const std::function<void(ValueRef)>& inspect) {
    reject_empty_or_lfs_pointer(file);
    return in_context(file.label(), [&] {
        const pickle::Unpickled parsed = pickle::unpickle(file.read_all(pickle::max_bytes));
        inspect(parsed.root);
        return MetadataReader(parsed.root).read();
    });
}

}  // namespace shardwright::dcp
