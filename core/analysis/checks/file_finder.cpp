#include "core/analysis/checks/file_finder.h"

#include <algorithm>

namespace shardwright::checks {
namespace {

constexpr const char* ends_of_labels = " :,";

}  // namespace

FileFinder::FileFinder(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {
    for (const SharedSource& file : checkpoint.files) files_[file->label()].name = file->name();
    for (const Tensor& tensor : checkpoint.tensors) {
        for (const auto shards : {tensor.source->shards(), tensor.source->replicas()}) {
            for (const Shard& shard : shards) {
                File& file = files_[shard.file->label()];
                file.name = shard.file->name();
                file.rank = file.rank.value_or(shard.rank) == shard.rank ? shard.rank : unknown_rank;
            }
        }
    }
    for (const auto& [label, file] : files_) longest_label_ = std::max(longest_label_, label.size());
}

std::vector<FileFinder::File> FileFinder::files_named_in(std::string_view message) const {
    std::vector<File> named;
    // A label may hold spaces, so every run of words is tried.
    for (std::size_t begin = 0; begin < message.size(); ++begin) {
        if (begin > 0 && message[begin - 1] != ' ') continue;
        for (std::size_t end = begin; end < std::min(message.size(), begin + longest_label_);) {
            end = message.find_first_of(ends_of_labels, end + 1);
            const auto file = files_.find(message.substr(begin, end - begin));
            if (file == files_.end() || std::ranges::count(named, file->second.name, &File::name) > 0) continue;
            named.push_back(file->second);
        }
    }
    const std::string folder = checkpoint_.label.ends_with('/') ? checkpoint_.label : checkpoint_.label + "/";
    if (const std::size_t at = message.find(folder); named.empty() && at != std::string_view::npos) {
        message.remove_prefix(at + folder.size());
        named.push_back({std::string(message.substr(0, message.find_first_of(ends_of_labels))), std::nullopt});
    }
    return named;
}

bool FileFinder::may_hold(const File& file, const std::string& name) const {
    const Tensor* tensor = checkpoint_.find_tensor(name);
    return tensor == nullptr || std::ranges::any_of(tensor->source->shards(), [&](const Shard& shard) {
               return shard.file->name() == file.name;
           });
}

std::vector<Finding> FileFinder::findings_of(const Damage& damage, std::size_t most) const {
    std::vector<File> files = files_named_in(damage.message);
    if (files.empty()) files.emplace_back();
    std::vector<Finding> findings;
    for (const File& file : files) {
        const std::size_t before = findings.size();
        const int rank = file.rank.value_or(unknown_rank);
        for (const std::string& name : std::span(damage.names).first(std::min(most, damage.names.size()))) {
            if (files.size() == 1 || may_hold(file, name)) findings.push_back({damage.message, name, file.name, rank});
        }
        if (findings.size() == before) findings.push_back({damage.message, {}, file.name, rank});
    }
    return findings;
}

}  // namespace shardwright::checks
