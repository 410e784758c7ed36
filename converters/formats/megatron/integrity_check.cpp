#include "converters/formats/megatron/integrity_check.h"

#include <algorithm>

#include "converters/formats/megatron/integrity.h"
#include "core/analysis/checks/file_finder.h"
#include "core/analysis/checks/shard_scan.h"
#include "core/base/error.h"
#include "core/checkpoint/stored_tensor.h"

namespace shardwright::checks {
namespace {

/// The file `name` beside the manifest. Throws if it is missing.
SharedSource beside(const ByteSource& manifest, const std::string& name, const Checkpoint& checkpoint) {
    const std::filesystem::path folder = std::filesystem::path(manifest.label()).parent_path();
    // The members of an archive can be found only through the checkpoint.
    for (const auto* files : {&checkpoint.files, &checkpoint.side_files}) {
        const auto known = std::ranges::find(*files, (folder / name).string(), &ByteSource::label);
        if (known != files->end()) return *known;
    }
    return folder_store(folder)->open(name);
}

Check judge(const ByteSource& manifest, const Checkpoint& checkpoint, const Engine* engine) {
    const std::map<std::string, std::string> hashes = megatron::read_integrity(manifest);
    std::vector<Damage> faults;
    std::vector<Tensor> files;
    for (const auto& [name, hash] : hashes) {
        try {
            files.emplace_back(file_as_tensor(beside(manifest, name, checkpoint))).name = name;
        } catch (const Error& error) {
            faults.push_back({fmt::format("{}, although {} lists it", error.what(), megatron::integrity_name),
                              {},
                              DamageKind::file,
                              error.place().files});
        }
    }
    if (engine == nullptr && faults.empty()) return skipped("integrity", "Its files are there, but none was read");

    std::vector<ShardScanJob> jobs;
    jobs.reserve(files.size());
    for (const Tensor& file : files) jobs.push_back({.tensor = &file, .wants_numbers = false, .wants_hash = true});
    const std::vector<ShardScan> scans =
        engine != nullptr ? scan_shards(*engine, "Hashing", jobs) : std::vector<ShardScan>();
    for (std::size_t i = 0; i < scans.size(); ++i) {
        if (scans[i].sha256 == hashes.at(files[i].name)) continue;
        const std::string& unreadable = scans[i].unreadable;
        const ByteSource& file = *files[i].source->shards().front().file;
        faults.push_back({unreadable.empty() ? megatron::integrity_mismatch(file) : unreadable,
                          {},
                          DamageKind::file,
                          {file.label()}});
    }

    const FileFinder finder(checkpoint);
    std::vector<Finding> findings;
    for (const Damage& fault : faults) std::ranges::move(finder.findings_of(fault), std::back_inserter(findings));
    return verdict("integrity", std::move(findings), CheckStatus::fail,
                   fmt::format("The SHA-256 in integrity.json is right for {}", counted(hashes.size(), "file")),
                   fmt::format("Not as in integrity.json: {}", counted(faults.size(), "file")));
}

}  // namespace

SharedSource integrity_manifest(const Checkpoint& checkpoint) {
    const auto known = std::ranges::find_if(checkpoint.files, [](const SharedSource& file) {
        return std::filesystem::path(file->name()).filename() == megatron::integrity_name;
    });
    if (known != checkpoint.files.end()) return *known;
    std::error_code ignored;
    const bool has_folder = checkpoint.is_folder && std::filesystem::is_directory(checkpoint.label, ignored);
    return has_folder ? folder_store(checkpoint.label)->find(megatron::integrity_name) : nullptr;
}

Check check_integrity(const Checkpoint& checkpoint, const Engine* engine) {
    const SharedSource manifest = integrity_manifest(checkpoint);
    if (!manifest) return skipped("integrity", "There is no integrity.json of Megatron's");
    try {
        return judge(*manifest, checkpoint, engine);
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::unsupported) return skipped("integrity", error.what());
        if (error.kind() != ErrorKind::damaged) throw;
        return {
            "integrity", CheckStatus::fail, "integrity.json cannot be read", {{error.what(), {}, manifest->name()}}};
    }
}

}  // namespace shardwright::checks
