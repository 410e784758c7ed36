#pragma once

#include <set>

#include "core/analysis/check.h"

namespace shardwright::api {

/// Makes one finding of all that a damaged file gives rise to, over the checks of one report in their order.
class FindingsByFile {
public:
    /// Joins the findings of a file that has many, and drops those in a file that an earlier check has failed so.
    void gather(Check& check);

private:
    std::set<std::string> damaged_;
};

}  // namespace shardwright::api
