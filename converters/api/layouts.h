#pragma once

#include "converters/api/input.h"
#include "core/base/diagnostic.h"

namespace shardwright::api {

struct LayoutsRequest {
    InputRequest input;
    int gpus = 0;
    /// As for a conversion.
    std::filesystem::path rules = {};
};

struct FittingLayout {
    /// As `--layout` takes it.
    std::string text;
    int tp;
    int pp;
    int ep;
    int etp;
    int dp;
    /// For each stage, the weights in the memory of its fullest rank.
    std::vector<std::int64_t> stage_bytes;
};

struct LayoutsReport {
    /// By `tp`, `pp` and `ep`.
    std::vector<FittingLayout> layouts;
    std::int64_t weight_bytes = 0;
    Diagnostics notices;
};

/// The layouts of `gpus` ranks that cut no head, group or expert in two, and whose stages have equally many layers.
/// Where no pipeline's have, it lists uneven ones. Reads only the index.
[[nodiscard]] LayoutsReport list_layouts(const LayoutsRequest& request);

}  // namespace shardwright::api
