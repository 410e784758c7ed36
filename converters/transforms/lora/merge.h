#pragma once

#include <map>
#include <set>

#include "converters/transforms/lora/adapter.h"
#include "converters/transforms/lora/report.h"
#include "converters/transforms/translate/translate.h"
#include "core/checkpoint/rename.h"
#include "core/checkpoint/update_tally.h"
#include "core/engine/engine.h"

namespace shardwright::lora {

struct MergeOptions {
    /// Of the tensors that change. Without one, each keeps its own, and a quantised one gets 16 bits.
    std::optional<DType> dtype = std::nullopt;
    /// Further names that the base's tensors answer to. The result keeps the names in the files.
    Renaming renaming = {};
    /// How to give a trainer's base Hugging Face's names, if those are the adapter's.
    recipes::Translation translation = {};
    /// For DoRA's passes.
    EngineOptions engine = {};
};

/// A base with adapters in it, as a lazy checkpoint. All replacements come first, and then the updates in order.
struct Merge {
    /// Without the unmergeable tensors. Its notices have the harms of the merge.
    Model model;
    /// Without the figures.
    Report plan;
    /// By the name of each updated weight. They fill as `model` is read.
    std::map<std::string, std::shared_ptr<UpdateTally>> tallies;
    /// Those weights, which are all that needs reading to fill the tallies.
    std::vector<Tensor> updated;
    /// The weights whose replacement differs from them.
    std::set<std::string> replaced = {};
    /// For each weight of the plan, the tensors of `model` that hold it. Ties and recipes give them other names.
    std::multimap<std::string, std::string> holders = {};
    std::vector<SharedSource> adapter_files = {};
    /// The sums of a little of some updated weights, read beforehand.
    std::map<std::string, UpdateSums> sample = {};
    /// Whether `require_effect` is still to judge the rounding: no dtype is named, and the sample raised no harm.
    bool judges_rounding = false;

    /// Throws if a tensor cannot be merged.
    void require_fit() const;

    /// Forgets the weights that `selected`, which is a part of `model`, does not hold. Throws if that is all of them.
    void narrow_to(const Checkpoint& selected);

    /// The plan with the figures of what has been read so far, and warnings about them.
    [[nodiscard]] Report report() const;

    /// Throws if what has been read changed no weight, made one infinite or NaN, or lost over half of an adapter's
    /// update to a dtype that the user has not named.
    void require_effect() const;

    /// The same but for the rounding, after reading only as far as the first change. That leaves the figures
    /// meaningless.
    void probe_effect() const;
};

/// Reads the adapters, and of the base's elements only enough to see that each has an effect, what rounding loses and
/// that ties hold. Throws for an adapter that must not be merged at all. The result has the translation's `hf_assets`,
/// corrected: they must not be added again.
[[nodiscard]] Merge merge(Model model, std::span<const Adapter> adapters, const MergeOptions& options = {});

}  // namespace shardwright::lora
