#pragma once

#include "converters/api/pipeline.h"

namespace shardwright {

/// What a conversion changes on the way, beyond what its target implies.
struct Changes {
    /// Nothing is opened by its path, which only keeps the target out of that place.
    api::InputRequest input = {};
    std::optional<DType> dtype = std::nullopt;
    /// For what has to be read in order to plan, such as DoRA's norms.
    EngineOptions engine = {};
};

/// Gives `options` the layout of their `like`, which may tell it only through its args. A `Conversion` does this
/// itself.
void settle_like(ConversionOptions& options, const api::InputRequest& input);

/// The writing of one checkpoint to one target: transformed, planned and checked when it is made, and carried out by
/// `run`. The commands and the window write through this too.
class Conversion {
public:
    using Delegate = WriteJob::Delegate;

    /// Touches nothing on disk. Throws if the source is damaged, if the format cannot hold one of its tensors, if the
    /// target cannot be had, or for any harm that is not allowed.
    Conversion(Checkpoint source, const Format& format, const std::filesystem::path& target,
               ConversionOptions options = {}, Changes changes = {});

    /// As it will be written.
    [[nodiscard]] const Checkpoint& source() const { return job_->source(); }
    /// With all omissions and notices, among which any harms are allowed ones.
    [[nodiscard]] const Plan& plan() const { return job_->plan(); }
    [[nodiscard]] const WriteJob& job() const { return *job_; }
    /// Null without adapters.
    [[nodiscard]] const lora::Merge* merge() const { return merge_ ? &*merge_ : nullptr; }
    /// One for each tensor of the checkpoint that was given.
    [[nodiscard]] std::vector<api::TensorOutcome> outcomes() const;

    /// Writes the target, whole or not at all. Returns what only the data could show; a harm among that is thrown
    /// before the target appears, unless it is allowed. With a `delegate`, this process writes all but the tensors.
    [[nodiscard]] Diagnostics run(const Engine& engine, const Delegate& delegate = {}) const;

    /// What a dry run can tell of the data: it reads merged weights, all if it is to `measure` and else a few.
    [[nodiscard]] Diagnostics rehearse(const Engine& engine, bool measure) const;

private:
    [[nodiscard]] Diagnostics judge_merge() const;

    api::Provenance provenance_;
    std::vector<std::string> allowed_;
    std::optional<lora::Merge> merge_;
    std::unique_ptr<WriteJob> job_;
};

}  // namespace shardwright
