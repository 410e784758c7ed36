#include "core/analysis/checks/file_finder.h"

#include <algorithm>

namespace shardwright::checks {
namespace {

/// The label of a part is that of its file, one of these, and more.
constexpr std::string_view starts_of_parts = " :,";

}  // namespace

bool is_within(std::string_view label, const ByteSource& file) {
    const std::string_view whole = file.label();
    return label == whole || (label.starts_with(whole) && starts_of_parts.find(label[whole.size()]) != label.npos);
}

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
}

std::optional<FileFinder::File> FileFinder::file_of(std::string_view label) const {
    for (std::size_t end = label.size(); end != 0 && end != label.npos;
         end = label.find_last_of(starts_of_parts, end - 1)) {
        if (const auto file = files_.find(label.substr(0, end)); file != files_.end()) return file->second;
    }
    const std::string folder = checkpoint_.label.ends_with('/') ? checkpoint_.label : checkpoint_.label + "/";
    if (!label.starts_with(folder) || label == folder) return std::nullopt;
    label.remove_prefix(folder.size());
    return File{std::string(label.substr(0, label.find(": "))), std::nullopt};
}

bool FileFinder::may_hold(const File& file, const std::string& name) const {
    const Tensor* tensor = checkpoint_.find_tensor(name);
    return tensor == nullptr || std::ranges::any_of(tensor->source->shards(), [&](const Shard& shard) {
               return shard.file->name() == file.name;
           });
}

std::vector<Finding> FileFinder::findings_of(const Damage& damage, std::size_t most) const {
    std::vector<File> files;
    for (const std::string& label : damage.files) {
        std::optional<File> file = file_of(label);
        if (file && std::ranges::count(files, file->name, &File::name) == 0) files.push_back(std::move(*file));
    }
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
