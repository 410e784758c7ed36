#pragma once

#include <optional>
#include <string>
#include <vector>

#include "converters/formats/deepspeed/tag_folder.h"
#include "core/checkpoint/checkpoint.h"

/// The experts of `deepspeed.moe.layer.MoE`. A rank numbers its own from 0, and their files number them over all ranks.
namespace shardwright::deepspeed {

/// "block.deepspeed_moe.experts.deepspeed_experts.3.weight"
struct ExpertName {
    std::string layer;  ///< "block.deepspeed_moe."
    std::int64_t number = 0;
    std::string rest;  ///< ".weight"

    /// Nothing for a name outside the experts.
    [[nodiscard]] static std::optional<ExpertName> of(std::string_view name);

    /// The same tensor of another expert.
    [[nodiscard]] std::string numbered(std::int64_t other) const;
    /// Its rows are the layer's experts.
    [[nodiscard]] std::string gate() const { return layer + "gate.wg.weight"; }
};

/// Whether the model of this model_states file has such layers.
[[nodiscard]] bool has_experts(const TagFolder& tag, ValueRef model_states);

/// The files that hold one expert each.
class ExpertFiles {
public:
    ExpertFiles() = default;
    /// Reads those that `model_states` tells of. One that is missing or unreadable is lost.
    ExpertFiles(const Store& folder, const TagFolder& tag, ValueRef model_states);

    /// Their state dicts, one after another.
    [[nodiscard]] const Checkpoint& state() const { return state_; }

    /// Adds the files, and damage for what a lost one held that `checkpoint` does not have from elsewhere.
    void report_to(Checkpoint& checkpoint) const;

private:
    struct File {
        std::size_t layer = 0;
        std::int64_t expert = 0;
        SharedSource source = {};
        std::vector<std::string> names = {};
        std::string loss = {};  ///< Its cause. Empty unless the file is lost.
    };

    void list(const Store& folder, const TagFolder& tag, ValueRef counts);
    [[nodiscard]] static Checkpoint read(File& file);

    std::vector<File> files_;
    Checkpoint state_;
};

/// Without ZeRO, each expert-parallel rank saves its optimizer whole. Adds those as `optimizer.expp_rank_R`.
void add_expert_optimizers(Checkpoint& checkpoint, const Store& folder, const TagFolder& tag);

}  // namespace shardwright::deepspeed
