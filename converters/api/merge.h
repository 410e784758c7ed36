#pragma once

#include "converters/api/convert.h"
#include "converters/transforms/lora/report.h"

namespace shardwright::api {

struct MergeRequest {
    /// Its source is the base. The target and all output options are those of a conversion.
    ConvertRequest output;
    std::vector<AdapterRequest> adapters;
    /// In a dry run, stream the adapted weights to get the figures.
    bool measure = false;
};

/// A merge that exists only as an index.
struct MergePreview {
    Checkpoint base;  ///< As it was opened.
    /// Any box of it can be read, from any thread. It has the names in the base's files, and unmergeable tensors are
    /// left out.
    Checkpoint merged;
    lora::Report report;
};

struct MergeReport {
    lora::Report merge;
    ConvertReport output;
};

/// Matches the adapters with the base, from their indexes. Of the output options it looks only at the dtype. Tensors
/// that do not fit are reported; an adapter that must not be merged at all is an Error.
[[nodiscard]] MergePreview preview_merge(const MergeRequest& request);

/// The preview's report with the figures, for which it streams the adapted weights. It needs no target.
[[nodiscard]] lora::Report measure_merge(const MergeRequest& request, Progress& progress);

/// Writes the target, unless the request is a dry run, and gets the figures from the same pass. Throws if a tensor does
/// not fit or no weight changes; the target is then absent.
[[nodiscard]] MergeReport run_merge(const MergeRequest& request, Progress& progress,
                                    const Launcher* launcher = nullptr);

/// The shell command that does what `request` says.
[[nodiscard]] std::string command_line(const MergeRequest& request);

/// "154 weights updated, 47 tensors untouched.", and the overall figures if there are any.
[[nodiscard]] std::string outcome_of(const lora::Report& report);

}  // namespace shardwright::api
