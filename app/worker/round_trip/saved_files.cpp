#include "app/worker/round_trip/saved_files.h"

#include <fcntl.h>

#include <algorithm>

#include "converters/shardwright.h"
#include "core/analysis/checks/file_finder.h"
#include "core/storage/local/posix_file.h"

namespace shardwright::worker {

SavedFiles::SavedFiles(const std::filesystem::path& path, std::string_view top_key)
    : prefix_(top_key.empty() ? "" : fmt::format("{}.", top_key)) {
    try {
        saved_ = open_checkpoint(path);
    } catch (const Error&) {
        saved_ = {};  // The load has met the same error.
    }
}

void SavedFiles::locate(Finding& finding, std::span<const std::string> files) const {
    if (finding.tensor.starts_with(prefix_) && !finding.index) finding.tensor.erase(0, prefix_.size());
    const Tensor* tensor = saved_.find_tensor(prefix_ + finding.tensor);
    if (tensor == nullptr || !tensor->source) return;
    for (const Shard& shard : tensor->source->shards()) {
        if (!shard.file) continue;
        const auto is_its_file = [&](const std::string& label) { return checks::is_within(label, *shard.file); };
        const bool is_meant = finding.index
                                  ? intersect(shard.box, {*finding.index, Dims(finding.index->size(), 1)}).has_value()
                                  : std::ranges::any_of(files, is_its_file);
        if (!is_meant) continue;
        finding.file = shard.file->name();
        if (!finding.index) {
            finding.rank = shard.rank;
        } else if (shard.rank != unknown_rank) {
            finding.message += fmt::format(", which rank {} saved", shard.rank);
        }
        return;
    }
}

Finding SavedFiles::finding_of(const Error& error) const {
    Finding finding{.message = error.what(), .tensor = error.place().entry, .rank = error.place().rank};
    locate(finding, error.place().files);
    return finding;
}

std::vector<Finding> SavedFiles::explain(const Error& error) const {
    std::vector<Finding> findings;
    for (const Damage& damage : saved_.damage) {
        if (damage.names.empty()) findings.push_back({damage.message});
        for (const std::string& name : damage.names) {
            locate(findings.emplace_back(Finding{damage.message, name}), damage.files);
        }
    }
    if (findings.empty()) findings.push_back(finding_of(error));
    return findings;
}

void drop_from_cache(const std::filesystem::path& path) {
    if (std::filesystem::is_directory(path)) {
        for (const auto& entry : std::filesystem::directory_iterator(path)) drop_from_cache(entry.path());
    } else {
        posix_fadvise(Descriptor(path, O_RDONLY).get(), 0, 0, POSIX_FADV_DONTNEED);
    }
}

}  // namespace shardwright::worker
