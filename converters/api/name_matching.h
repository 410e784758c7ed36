#pragma once

#include "converters/model/model.h"

namespace shardwright::api {

/// One of two models whose tensors are to be paired by name.
struct NamedSide {
    Model model;
    /// "left" or "right".
    std::string_view label;
    /// The user chose its names, so they stay.
    bool is_named = false;
};

struct NameMatching {
    /// A sentence for each thing that was done. Empty if the sides are as they were.
    std::vector<std::string> steps;
    bool has_renamed = false;
    /// Why a trainer's names could not be translated, if that was tried.
    std::string obstacle;
};

/// Brings two namings of one model to the same names, and takes out a copy of the embedding that only one side stores.
/// Names change only if more weights then have a counterpart. It reads a tensor only to prove it such a copy.
[[nodiscard]] NameMatching match_names(NamedSide& left, NamedSide& right);

}  // namespace shardwright::api
