#include "converters/containers/zip/reader.h"

#include <algorithm>

#include "converters/containers/numpy.h"
#include "converters/formats/file_sets.h"
#include "converters/formats/numpy/numpy.h"
#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/checkpoint/soundness.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/checkpoint/value_graph.h"

namespace shardwright::numpy {
namespace {

/// Not the file's own name, so that any two such files can be compared.
constexpr const char* lone_name = "array";

Entry next_entry(const Checkpoint& checkpoint, std::string name) {
    return {std::move(name), {}, checkpoint.tensors.size() + checkpoint.items.size()};
}

/// Where the elements that follow `header` are. They keep the checksum of `whole` if they are aligned in it.
StoredArray elements_in(const ByteRange& whole, const Header& header, Type type, std::int64_t bytes) {
    StoredArray array{whole, header.length / width_of(type.dtype), strides_of(header.shape, header.is_fortran)};
    array.encoding.is_big_endian = type.is_big_endian;
    if (whole.crc && header.length % width_of(type.dtype) == 0) return array;
    array.record = {whole.source, whole.offset + header.length, bytes};
    array.offset = 0;
    return array;
}

/// Adds the array at the start of `whole`, and returns its length with the header. `place` is where its file has it.
std::int64_t add_array(Checkpoint& checkpoint, const std::string& name, const ByteRange& whole,
                       const ByteRange& place) {
    const Header header = read_header(whole);
    if (const std::optional<std::string> text = read_lone_text(whole, header)) {
        const auto graph = std::make_shared<ValueGraph>();
        const ValueKind kind = header.descr.find('U') != std::string::npos ? ValueKind::text : ValueKind::bytes;
        checkpoint.items.push_back(make_item(next_entry(checkpoint, name), graph->at(graph->add_string(kind, *text))));
        return whole.length;
    }
    const Type type = type_of(header);
    const std::int64_t bytes = checked_byte_count(header.shape, width_of(type.dtype));
    const std::int64_t length = checked_add(header.length, bytes);
    if (whole.crc && length != whole.length) {
        throw Error(ErrorKind::damaged, "its header promises {} bytes, but its record has {}", length, whole.length);
    }
    std::vector shards{Shard{Box::whole(header.shape), place.source, unknown_rank, place.offset, place.length}};
    if (!whole.crc) shards.front().length = length;
    auto locate = [array = elements_in(whole, header, type, bytes)](const Shard&, std::size_t) { return array; };
    auto source = std::make_shared<StoredTensor>(type.dtype, header.shape, std::move(shards), std::move(locate));
    checkpoint.tensors.push_back({next_entry(checkpoint, name), type.dtype, header.shape, std::move(source), {}});
    return length;
}

/// Saving to an open file several times leaves one array after the other.
void add_npy(Checkpoint& checkpoint, const SharedSource& file) {
    ByteRange rest = ByteRange::all_of(file);
    for (int number = 0; starts_like_npy(rest); ++number) {
        const std::string name = number == 0 ? lone_name : fmt::format("{}_{}", lone_name, number);
        const std::int64_t length = add_array(checkpoint, name, rest, rest);
        if (length >= rest.length) return;
        rest.offset += length;
        rest.length -= length;
    }
    throw Error(ErrorKind::damaged, "there is no array at byte {}, and yet the file goes on", rest.offset);
}

void add_npz(Checkpoint& checkpoint, const SharedSource& file) {
    const zip::Reader archive(ByteRange::all_of(file));
    std::vector<std::pair<std::string, zip::Record>> members(archive.records().begin(), archive.records().end());
    std::ranges::sort(members, {}, [](const auto& member) { return member.second.header_offset; });
    for (const auto& [member, record] : members) {
        if (member.ends_with('/')) continue;
        if (!member.ends_with(".npy")) {
            omit(checkpoint.omissions, "in the archive, but not an array", member);
            continue;
        }
        const std::string name = member.substr(0, member.rfind('.'));
        try {
            const ByteRange content = archive.locate(record);
            const ByteRange packed{file, record.header_offset, record.stored_size};
            add_array(checkpoint, name, content, content.source == file ? content : packed);
        } catch (const Error& error) {
            if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
            const Error fault(error.kind(), "{}: '{}' cannot be read: {}.", file->label(), name, error.what());
            checkpoint.damage.push_back(Damage::of(fault, {name}));
        }
    }
}

Checkpoint open_numpy_file(const SharedSource& file) {
    Checkpoint checkpoint;
    checkpoint.label = file->label();
    in_context(file->label(), [&] { (starts_like_npz(*file) ? add_npz : add_npy)(checkpoint, file); });
    check_index(checkpoint);
    return checkpoint;
}

const FileFamily& family() {
    static const FileFamily files{
        {file_suffixes.begin(), file_suffixes.end()},
        {"weights.npz", "model.npz", "params.npz"},
        [](const ByteSource& file) { return file.head(16).starts_with(npy_magic) || starts_like_npz(file); },
        open_numpy_file};
    return files;
}

}  // namespace

bool detect(const Location& location) {
    if (!location.file.empty()) return detect_model_files(location, family());
    return std::ranges::any_of(family().usual_names, [&](const auto& name) { return location.folder->has_file(name); });
}

Checkpoint open(const Location& location) {
    return open_model_files(location, family());
}

}  // namespace shardwright::numpy
