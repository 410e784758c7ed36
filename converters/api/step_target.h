#pragma once

#include <filesystem>

#include "converters/api/trainer_target.h"
#include "converters/api/verl_target.h"

namespace shardwright::api {

/// The targets `trainer` and `verl`. They take only a step of that trainer, so they are no rows of `formats()`.
[[nodiscard]] std::span<const Format> step_formats();

/// The name of the one that takes `opened`, or "".
[[nodiscard]] std::string_view step_format_of(const Checkpoint& opened);

/// Brings the parts of a step to a target. In its own format a step keeps its tree of folders, so that its trainer
/// finds them. A general container gets all entries in one, and copies of the state files. What is not brought stays
/// among the omissions, where the gate finds it.
class StepTarget {
public:
    /// `source` is the step as it was opened. For one of the `step_formats` it may be opened anew, and `options` become
    /// those for `format()`.
    StepTarget(Checkpoint& source, const Format& asked, ConversionOptions& options);

    /// The format that the pipeline is to work for.
    [[nodiscard]] const Format& format() const { return *format_; }

    /// Adds to `result` the files that can go along. Returns what writes it: `format()`, or a row that stands for it.
    [[nodiscard]] const Format& arrange(Model& result, const std::filesystem::path& target,
                                        const ConversionOptions& options, bool is_translated) const;

private:
    using Sources = std::vector<std::pair<std::string, std::shared_ptr<const TensorSource>>>;

    [[nodiscard]] static Sources sources_of(const Checkpoint& checkpoint);
    [[nodiscard]] const Format* keep_tree(Checkpoint& result, const std::filesystem::path& target,
                                          bool is_translated) const;

    const Format* format_;
    std::optional<TrainerTarget> trainer_;
    std::optional<VerlTarget> verl_;
    /// Empty unless the step has a second save of its weights.
    Sources opened_;
    /// The paths of the further models that had the config.json of the first.
    std::vector<std::string> twins_;
};

/// The paths of the parts whose entries `writer`, which `arrange` chose, puts into a tree. The weights come first.
[[nodiscard]] std::vector<std::string> paths_written(const Checkpoint& result, const Format& writer);

/// Leaves out the config and tokenizer of each part of which a selection has left no tensor.
void drop_files_of_absent_parts(Checkpoint& step);

/// For a target that is one model: leaves out the parts that are further ones, as an ema/ beside model/ is.
void keep_one_model(Checkpoint& step);

}  // namespace shardwright::api
