#include "core/analysis/file_checksums.h"

#include <algorithm>

#include "core/analysis/hash.h"
#include "core/base/error.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/storage/crc32.h"

namespace shardwright {

Diagnostics wrong_checksums(std::span<const FileChecksum> checksums, const Engine& engine) {
    if (checksums.empty()) return {};
    std::vector<Tensor> files;
    std::vector<TensorJob> jobs;
    files.reserve(checksums.size());
    jobs.reserve(checksums.size());
    for (const FileChecksum& checksum : checksums) {
        jobs.push_back({.tensor = &files.emplace_back(file_as_tensor(checksum.file)), .is_ordered = true});
    }
    std::vector<Sha256> hashes(jobs.size());
    std::vector<std::uint32_t> crcs(jobs.size());
    engine.run("Hashing", jobs, [&](const Tile& tile) {
        if (checksums[tile.job].crc) {
            crcs[tile.job] = crc_of(tile.bytes, crcs[tile.job]);
        } else {
            hashes[tile.job].add(tile.bytes);
        }
    });

    Diagnostics wrong;
    for (std::size_t i = 0; i < checksums.size(); ++i) {
        const auto& [file, recorded_in, sha256, crc] = checksums[i];
        if (crc ? crcs[i] == crc : hashes[i].finish() == sha256) continue;
        wrong.push_back(refusal("wrong-file-checksum",
                                "{} does not have the {} checksum in {}. It is damaged, was changed, or is of another "
                                "save.",
                                file->label(), crc ? "CRC-32" : "SHA-256", recorded_in)
                            .in_file(file->label()));
    }
    return wrong;
}

std::vector<FileChecksum> checksums_of(const Checkpoint& checkpoint, WhichFiles which) {
    std::vector<FileChecksum> checksums;
    std::ranges::copy_if(checkpoint.checksums, std::back_inserter(checksums), [&](const FileChecksum& checksum) {
        return !is_placeholder(*checksum.file) && (which == WhichFiles::all || may_have_been_read(*checksum.file));
    });
    return checksums;
}

void require_checksums(std::span<const FileChecksum> checksums, const Engine& engine) {
    constexpr std::size_t most_named = 3;
    Diagnostics wrong = wrong_checksums(checksums, engine);
    if (wrong.empty()) return;
    if (const std::size_t count = wrong.size(); count > most_named) {
        wrong.resize(most_named);
        wrong.back().text += fmt::format(" In all, {} files are wrong.", count);
    }
    throw Error(ErrorKind::damaged, std::move(wrong));
}

}  // namespace shardwright
