#pragma once

#include "app/gui/common/text_table.h"
#include "converters/api/convert.h"

namespace shardwright::gui {

/// With the last ranks of `mesh`, which may have stored nothing. 0 if there are no shards.
[[nodiscard]] int ranks_that_saved(std::span<const SavedAxis> mesh, int ranks_with_shards);

/// A prepared conversion, with what is too slow to work out while drawing it.
struct PlanPreview {
    api::PreparedConversion prepared;
    /// What each rank has stored of the source's tensors, and will store of the target's. A format without ranks has
    /// all on the first.
    std::vector<std::int64_t> bytes_before = {};
    std::vector<std::int64_t> bytes_after = {};
    int source_ranks = 0;
    int target_ranks = 0;
    std::vector<SavedAxis> mesh_before = {};
    std::vector<SavedAxis> mesh_after = {};
    /// Empty if there are too many ranks to draw a ribbon for each pair.
    std::vector<RankFlow> flows = {};
    QStringList tensor_names = {};
    int telling_tensor = 0;  ///< The one to draw until the user chooses.

    /// Each source name with its target names, or why it has none. What is lost comes first.
    TextRows names = {};
    TextRows files = {};
    /// Each setting of config.json and of the trainer, after and now. Those that change come first.
    TextRows settings = {};
    /// The files at the target that will be removed.
    TextRows replaced = {};

    /// `source` is the checkpoint as it was opened, and `target` the path that the user gave. Call it in a job.
    [[nodiscard]] static PlanPreview of(api::PreparedConversion prepared, const Checkpoint& source,
                                        const std::filesystem::path& target);
};

}  // namespace shardwright::gui
