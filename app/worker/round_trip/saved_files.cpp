#include "app/worker/round_trip/saved_files.h"

#include <fcntl.h>

#include "app/launch/rank_message.h"
#include "converters/shardwright.h"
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

void SavedFiles::locate(Finding& finding) const {
    if (finding.tensor.starts_with(prefix_) && !finding.index) finding.tensor.erase(0, prefix_.size());
    const Tensor* tensor = saved_.find_tensor(prefix_ + finding.tensor);
    if (tensor == nullptr || !tensor->source) return;
    for (const Shard& shard : tensor->source->shards()) {
        if (!shard.file) continue;
        const bool is_meant = finding.index
                                  ? intersect(shard.box, {*finding.index, Dims(finding.index->size(), 1)}).has_value()
                                  : finding.message.find(shard.file->label()) != std::string::npos;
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

std::vector<Finding> SavedFiles::explain(const Error& error) const {
    std::vector<Finding> findings;
    for (const Damage& damage : saved_.damage) {
        if (damage.names.empty()) findings.push_back({damage.message});
        for (const std::string& name : damage.names) locate(findings.emplace_back(Finding{damage.message, name}));
    }
    if (!findings.empty()) return findings;

    Finding finding{error.what()};
    for (const Tensor& tensor : saved_.tensors) {
        if (finding.message.find(fmt::format("'{}'", tensor.name)) != std::string::npos) finding.tensor = tensor.name;
    }
    finding.rank = api::rank_named_in(finding.message);
    locate(finding);
    return {finding};
}

void drop_from_cache(const std::filesystem::path& path) {
    if (std::filesystem::is_directory(path)) {
        for (const auto& entry : std::filesystem::directory_iterator(path)) drop_from_cache(entry.path());
    } else {
        posix_fadvise(Descriptor(path, O_RDONLY).get(), 0, 0, POSIX_FADV_DONTNEED);
    }
}

}  // namespace shardwright::worker
