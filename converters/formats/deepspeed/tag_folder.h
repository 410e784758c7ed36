#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/checkpoint/value.h"
#include "core/storage/store.h"

namespace shardwright::deepspeed {

/// What the names of its files tell about the folder of one tag.
struct TagFolder {
    static constexpr const char* whole_model_file = "mp_rank_00_model_states.pt";

    /// Every file that has one of DeepSpeed's names.
    std::set<std::string> files;
    /// The data-parallel ranks that have an optim_states file, and those that have a model_states file of their own.
    std::set<int> optim_ranks;
    std::set<int> model_ranks;
    /// The files of single experts, and the expert-parallel ranks that have an optim_states file of their own.
    std::set<std::string> expert_files;
    std::set<int> expert_optim_ranks;
    /// "" or "bf16_". There are two if saves were mixed.
    std::set<std::string> optim_prefixes;
    /// The kind of checkpoint, such as "a pipeline-parallel", if it is one whose files are not merged. Otherwise "".
    std::string unmerged_kind;

    [[nodiscard]] static TagFolder scan(const Store& folder);
    /// By the names of files alone.
    [[nodiscard]] static TagFolder of(const std::vector<std::string>& names);

    [[nodiscard]] std::string optim_file(int rank) const;
    [[nodiscard]] static std::string model_file(int rank);
    [[nodiscard]] static std::string expert_file(std::optional<std::size_t> layer, std::int64_t expert);
    [[nodiscard]] static std::string expert_optim_file(int rank);
};

/// As `TagFolder::unmerged_kind`, judged by the content of a model_states file, for when the telling files are lost.
[[nodiscard]] std::string unmerged_kind_of(ValueRef model_states);

}  // namespace shardwright::deepspeed
