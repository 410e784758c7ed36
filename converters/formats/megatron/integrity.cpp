#include "converters/formats/megatron/integrity.h"

#include <nlohmann/json.hpp>

#include "converters/formats/dcp/metadata.h"
#include "core/analysis/hash.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/storage/crc32.h"

namespace shardwright::megatron {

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

std::string integrity_mismatch(const ByteSource& file) {
    return fmt::format("{} does not have the SHA-256 checksum in {}", file.label(), integrity_name);
}

void check_index_integrity(Checkpoint& checkpoint, const Store& folder) {
    const SharedSource manifest = folder.find(integrity_name);
    const SharedSource index = folder.find(dcp::metadata_name);
    if (!manifest || !index) return;
    std::map<std::string, std::string> hashes;
    try {
        hashes = read_integrity(*manifest);
    } catch (const Error& error) {
        checkpoint.notices.push_back(warning("manifest-unreadable", "{}, so it is not checked.", error.what()));
    }
    if (!hashes.contains(dcp::metadata_name)) return;
    Sha256 hash;
    stream_checked(ByteRange::all_of(index), [&](std::span<const std::byte> block) { hash.add(block); });
    if (hash.finish() == hashes[dcp::metadata_name]) return;
    checkpoint.damage.push_back(
        {fmt::format("{}, so it may misplace tensors. Restore it, or delete {} if it was changed on purpose.",
                     integrity_mismatch(*index), integrity_name),
         {},
         DamageKind::index,
         {index->label()}});
}

}  // namespace shardwright::megatron
