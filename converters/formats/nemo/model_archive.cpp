#include "converters/formats/nemo/model_archive.h"

#include <re2/re2.h>

#include <algorithm>

#include "converters/formats/file_sets.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/formats/megatron/rank_folders.h"
#include "converters/formats/model_folder.h"
#include "converters/formats/torch/torch.h"
#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/checkpoint/soundness.h"

namespace shardwright::nemo {
namespace {

constexpr const char* config_name = "model_config.yaml";
constexpr const char* weights_file = "model_weights.ckpt";
constexpr const char* weights_folder = "model_weights";

/// The sizes that the rank folders show, or nothing if there are none.
std::optional<megatron::ModelFacts> grid_of_folders(const Store& content) {
    static const RE2 tp_only(R"(mp_rank_(\d{2,3}))");
    static const RE2 tp_and_pp(R"(tp_rank_(\d{2,3})_pp_rank_(\d{3}))");
    std::optional<megatron::ModelFacts> grid;
    for (const std::string& name : content.list().folders) {
        int tp = 0;
        int pp = 0;
        if (!RE2::FullMatch(name, tp_only, &tp) && !RE2::FullMatch(name, tp_and_pp, &tp, &pp)) continue;
        const megatron::ModelFacts known = grid.value_or(megatron::ModelFacts());
        grid = {std::max(known.tp, tp + 1), std::max(known.pp, pp + 1)};
    }
    return grid;
}

/// A size at the top level of the config. Only that shows the loss of the last rank's folder.
int stated_size(const std::string& config, std::string_view key) {
    int size = 1;
    RE2::PartialMatch(config, fmt::format(R"((?m)^{}: *(\d{{1,3}})\s*$)", key), &size);
    return size;
}

Checkpoint open_rank_folders(const Store& content, megatron::ModelFacts grid) {
    const SharedSource config_file = content.open(config_name);
    const std::string config =
        in_context(config_file->label(), [&] { return decoded_text(config_file->head(1 << 24)); });
    grid.tp = std::max(grid.tp, stated_size(config, "tensor_model_parallel_size"));
    grid.pp = std::max(grid.pp, stated_size(config, "pipeline_model_parallel_size"));
    megatron::require_few_missing(content, std::int64_t{grid.tp} * grid.pp);
    Checkpoint checkpoint;
    checkpoint.label = content.label("");
    checkpoint.mesh = {{"tp", grid.tp, 1}, {"pp", grid.pp, grid.tp}};
    std::vector<megatron::RankState> ranks;
    for (int rank = 0; rank < grid.tp * grid.pp; ++rank) {
        const int tp = rank % grid.tp;
        const int pp = rank / grid.tp;
        const std::string folder =
            grid.pp > 1 ? fmt::format("tp_rank_{:02}_pp_rank_{:03}", tp, pp) : fmt::format("mp_rank_{:02}", tp);
        open_part(checkpoint, content, fmt::format("{}/{}", folder, weights_file), {}, [&](const SharedSource& file) {
            Checkpoint part = torch::open_one_file(file);
            part.require_sound();
            const auto omit_own = [&](const Entry& entry, Omission::Kind kind) {
                omit(checkpoint.omissions,
                     kind == Omission::Kind::lost ? "one rank's state that cannot be joined" : "one rank's empty state",
                     fmt::format("{} in {}", entry.name, folder), kind);
            };
            for (const Item& item : part.items) {
                omit_own(item, item.load().is(ValueKind::none) ? Omission::Kind::redundant : Omission::Kind::lost);
            }
            std::erase_if(part.tensors, [&](const Tensor& tensor) {
                if (tensor.name.ends_with("_extra_state")) omit_own(tensor, Omission::Kind::lost);
                return tensor.name.ends_with("_extra_state");
            });
            ranks.push_back({tp, pp, 0, rank, {std::move(part.tensors)}});
        });
    }
    megatron::merge_ranks(ranks, grid, checkpoint);
    check_index(checkpoint);
    return checkpoint;
}

}  // namespace

bool holds_model(const Store& content) {
    return content.has_file(config_name) &&
           (content.has_file(weights_file) || content.has_folder(weights_folder) || grid_of_folders(content));
}

Checkpoint open_model(const Store& content) {
    Checkpoint checkpoint;
    if (const SharedSource file = content.find(weights_file)) {
        reject_empty_or_lfs_pointer(*file);
        checkpoint = torch::open_one_file(file);
        checkpoint.files = {file};
    } else if (const auto folder = content.subfolder(weights_folder)) {
        checkpoint = open_distributed(folder);
    } else if (const auto grid = grid_of_folders(content)) {
        checkpoint = open_rank_folders(content, *grid);
    } else {
        throw Error(ErrorKind::damaged, "{} is missing", content.label(weights_file));
    }
    std::vector<std::string> saves;
    if (content.has_file(weights_file)) saves.emplace_back(weights_file);
    if (content.has_folder(weights_folder)) saves.push_back(fmt::format("{}/", weights_folder));
    if (grid_of_folders(content)) saves.emplace_back("the rank folders");
    if (saves.size() > 1) checkpoint.notices.push_back(two_saves(content, saves[0], saves[1]));
    adopt_folder(checkpoint, content, {weights_folder});
    checkpoint.is_format_default_target = false;
    return checkpoint;
}

Checkpoint open_distributed(const std::shared_ptr<const Store>& folder) {
    const Location location{folder, ""};
    return megatron::detect_zarr(location) ? megatron::open_zarr(location) : megatron::open_dist(location);
}

}  // namespace shardwright::nemo
