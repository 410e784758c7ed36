#include "converters/formats/megatron/integrity.h"

#include <nlohmann/json.hpp>

#include <map>

#include "converters/formats/dcp/metadata.h"
#include "core/analysis/hash.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/storage/crc32.h"

namespace shardwright::megatron {

namespace {

/// Each hash in hex, by its file's name. Throws if the manifest is malformed or names another algorithm.
std::map<std::string, std::string> read_integrity(const ByteSource& manifest) {
    const Json json = parse_json(manifest.read_all(gibibyte), manifest.label());
    if (!json.contains("files") || !json["files"].is_object() || json["files"].empty()) {
        throw Error(ErrorKind::damaged, "{} lists no files", manifest.label());
    }
    if (!json.contains("algorithm") || json["algorithm"] != "sha256") {
        throw Error(ErrorKind::unsupported, "the algorithm of {} is not sha256", manifest.label());
    }
    std::map<std::string, std::string> hashes;
    for (const auto& [name, hash] : json["files"].items()) {
        if (!hash.is_string()) throw Error(ErrorKind::damaged, "{} has no hash for '{}'", manifest.label(), name);
        hashes[name] = lower_case(hash.get<std::string>());
    }
    return hashes;
}

void check_index_hash(Checkpoint& checkpoint, const FileChecksum& index) {
    Sha256 hash;
    stream_checked(ByteRange::all_of(index.file), [&](std::span<const std::byte> block) { hash.add(block); });
    if (hash.finish() == index.sha256) return;
    checkpoint.damage.push_back(
        {fmt::format("{0} does not have the SHA-256 checksum in {1}, so it may misplace tensors. "
                     "Restore it, or delete {1} if it was changed on purpose.",
                     index.file->label(), integrity_name),
         {},
         DamageKind::index,
         {index.file->label()}});
}

void add_checksums(Checkpoint& checkpoint, const Store& folder, const ByteSource& manifest) {
    // Only the source that the readers hold knows whether its file was read.
    std::map<std::string, SharedSource> known;
    for (const auto* files : {&checkpoint.files, &checkpoint.side_files}) {
        for (const SharedSource& file : *files) known.emplace(file->label(), file);
    }
    for (const auto& [name, hash] : read_integrity(manifest)) {
        const auto found = known.find(folder.label(name));
        const SharedSource file = found != known.end() ? found->second : folder.open_or_placeholder(name);
        checkpoint.checksums.push_back({file, integrity_name, hash});
        const bool is_index = name == dcp::metadata_name && !is_placeholder(*file);
        if (is_index) check_index_hash(checkpoint, checkpoint.checksums.back());
    }
}

}  // namespace

bool has_manifest(const Store& folder) {
    if (!folder.has_file(integrity_name)) return false;
    const SharedSource file = folder.find(integrity_name);
    return file && file->head(4 * kibibyte).find("\"algorithm\"") != std::string::npos;
}

void adopt_manifest(Checkpoint& checkpoint, const Store& folder) {
    const SharedSource manifest = folder.find(integrity_name);
    if (!manifest) return;
    // It would be wrong for any target.
    std::erase_if(checkpoint.side_files, [&](const SharedSource& file) { return file->label() == manifest->label(); });
    for (Omission& omission : checkpoint.omissions) std::erase(omission.names, integrity_name);
    std::erase_if(checkpoint.omissions, [](const Omission& omission) { return omission.names.empty(); });
    checkpoint.files.push_back(manifest);
    try {
        add_checksums(checkpoint, folder, *manifest);
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io) throw;
        Diagnostic notice =
            error.kind() == ErrorKind::unsupported
                ? harm("manifest-unknown", "{}, so the files cannot be held against it.", error.what())
                : harm("manifest-unreadable", "{}, so the files cannot be held against it.", error.what());
        checkpoint.notices.push_back(std::move(notice).in_file(manifest->label()));
    }
}

}  // namespace shardwright::megatron
