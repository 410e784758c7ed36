#pragma once

#include "converters/api/input.h"
#include "converters/api/provenance.h"
#include "converters/transforms/lora/merge.h"
#include "converters/transforms/optimizer/carry.h"
#include "core/write/write_job.h"

namespace shardwright::api {

/// What is done to a checkpoint between its opening and its use, in the one order that every front end has. Each stage
/// is lazy, and does nothing unless it is needed. Opening and describing come before these, and `Conversion` has the
/// gate and the writing.
class Pipeline {
public:
    /// The request's path and step are not looked at. With a `dtype`, merged weights are rounded only to that.
    Pipeline(Model opened, InputRequest input, std::optional<DType> dtype = std::nullopt,
             const EngineOptions& engine = {});

    /// Adds the assets, merges, selects, renames and translates: all that looking at a checkpoint needs.
    [[nodiscard]] Model for_reading() &&;

    /// The same, with the names that `format` implies; then pads or trims the vocabulary, casts, and puts the layout
    /// into the settings. Every tensor must be accounted for, so one that no rule takes is an error.
    [[nodiscard]] Model for_target(const Format& format, const ConversionOptions& options, Provenance& provenance);

    /// Set once adapters have been merged. It knows only the weights that are selected.
    [[nodiscard]] std::optional<lora::Merge>& merge() { return merge_; }

private:
    /// The stages from the selection to the cast, which the weights and then their optimizer's state go through.
    [[nodiscard]] optimizer::Transformed transformed(const Format& format, const ConversionOptions& options) &&;
    void imply_names(const Format& format);
    void imply_jax_names(const Format& format, const Checkpoint* like);
    void imply_names_of_run(const Format& format, const Checkpoint* like);
    void add_assets();
    void take_master_weights();
    void merge_adapters();
    void select_and_rename(recipes::Lineage* lineage);
    void translate(recipes::Lineage* lineage, std::shared_ptr<const Checkpoint> like, std::string_view format = {});
    void keep_weights_for(const Format& format);
    void fit_vocabulary(const Format& format, const ConversionOptions& options);
    void cast();

    Model model_;
    InputRequest input_;
    std::optional<DType> dtype_;
    std::optional<recipes::Quantity> quantity_;
    EngineOptions engine_;
    std::optional<lora::Merge> merge_;
};

}  // namespace shardwright::api
