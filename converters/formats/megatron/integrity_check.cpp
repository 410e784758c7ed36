#include "converters/formats/megatron/integrity_check.h"

#include <algorithm>

#include "core/analysis/checks/file_finder.h"
#include "core/analysis/file_checksums.h"
#include "core/base/error.h"

namespace shardwright::checks {

Check check_integrity(const Checkpoint& checkpoint, const Engine* engine) {
    if (const Diagnostic* unknown = find_code(checkpoint.notices, "manifest-unknown")) {
        return skipped("integrity", unknown->text);
    }
    if (const Diagnostic* broken = find_code(checkpoint.notices, "manifest-unreadable")) {
        return {
            "integrity", CheckStatus::fail, "integrity.json cannot be read", {{broken->text, {}, "integrity.json"}}};
    }
    if (checkpoint.checksums.empty()) return skipped("integrity", "There is no integrity.json of Megatron's");

    const Diagnostics wrong =
        engine != nullptr ? wrong_checksums(checksums_of(checkpoint, WhichFiles::all), *engine) : Diagnostics();
    const FileFinder finder(checkpoint);
    std::vector<Finding> findings;
    const auto add = [&](const ByteSource& file, std::string message) {
        const Damage damage{std::move(message), {}, DamageKind::file, {file.label()}};
        std::ranges::move(finder.findings_of(damage), std::back_inserter(findings));
    };
    for (const auto& [file, recorded_in, sha256, crc] : checkpoint.checksums) {
        const auto fault = std::ranges::find(wrong, file->label(), &Diagnostic::file);
        if (fault != wrong.end()) add(*file, fault->text);
        if (is_placeholder(*file)) {
            add(*file, fmt::format("{} is missing, although {} lists it", file->label(), recorded_in));
        }
    }
    if (engine == nullptr && findings.empty()) return skipped("integrity", "Its files are there, but none was read");

    const FileChecksum& first = checkpoint.checksums.front();
    std::string if_any = fmt::format("Not as in {}: {}", first.recorded_in, counted(findings.size(), "file"));
    return verdict("integrity", std::move(findings), CheckStatus::fail,
                   fmt::format("The {} in {} is right for {}", first.crc ? "CRC-32" : "SHA-256", first.recorded_in,
                               counted(checkpoint.checksums.size(), "file")),
                   std::move(if_any));
}

}  // namespace shardwright::checks
