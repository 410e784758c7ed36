#include "converters/formats/hdf5/containers.h"

#include "converters/containers/zip/reader.h"
#include "converters/containers/zip/signatures.h"
#include "core/base/checked.h"
#include "core/base/little_endian.h"
#include "core/base/text.h"

namespace shardwright::hdf5 {
namespace {

constexpr std::string_view weights_member = "model.weights.h5";

/// The name of a zip archive's first member, or "" if `file` is no archive.
std::string first_member(const ByteSource& file) {
    const std::string head = file.head(512);
    if (!head.starts_with(zip::local_signature) || std::ssize(head) < zip::local_size) return "";
    return head.substr(zip::local_size, load<std::uint16_t>(head.data() + 26));
}

}  // namespace

std::optional<std::int64_t> find_superblock(const ByteSource& file) {
    constexpr std::string_view signature = "\x89HDF\r\n\x1a\n";
    const std::int64_t length = std::ssize(signature);
    for (std::int64_t at = 0; fits(at, length, file.size()); at = at == 0 ? 512 : checked_multiply(at, 2)) {
        if (file.read(at, length) == signature) return at;
    }
    return std::nullopt;
}

bool is_keras_archive(const SharedSource& file) {
    // torch.save puts every member into one folder, so its archives are told apart without reading their directories.
    const std::string first = first_member(*file);
    if (first.empty() || first.ends_with("/data.pkl")) return false;
    try {
        return zip::Reader(ByteRange::all_of(file)).find(weights_member) != nullptr;
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io) throw;
        return first == "metadata.json";
    }
}

SharedSource open_keras_archive(const SharedSource& file, Checkpoint& checkpoint) {
    return in_context(file->label(), [&] {
        const zip::Reader archive(ByteRange::all_of(file));
        SharedSource weights;
        for (const auto& [name, record] : archive.records()) {
            const std::string label = fmt::format("{}/{}", file->label(), printable(name));
            if (name == weights_member) {
                const ByteRange range = archive.locate(record);
                weights = range_source(range, file->name(), label);
                if (range.crc) checkpoint.checksums.push_back({weights, "the archive", "", range.crc});
            } else if (name == "config.json" || name == "metadata.json") {
                checkpoint.side_files.push_back(range_source(archive.locate(record), name, label));
            } else if (!name.ends_with('/')) {
                omit(checkpoint.omissions, "other members of the Keras archive", name);
            }
        }
        if (!weights) throw Error(ErrorKind::damaged, "the archive has no {}", weights_member);
        return weights;
    });
}

}  // namespace shardwright::hdf5
