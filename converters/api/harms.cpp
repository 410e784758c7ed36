#include "converters/api/harms.h"

#include <algorithm>
#include <vector>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::api {

std::string harm_named(std::string_view typed) {
    // The linter holds this list to the calls of `harm` and to docs/harms.md.
    static const std::vector<std::string> codes{
        "adapter-incomplete",
        "adapter-unmerged",
        "adapter-weights-unused",
        "cast-overflow",
        "copy-unmerged",
        "float8-unscaled",
        "like-names-differ",
        "manifest-unknown",
        "manifest-unreadable",
        "masters-differ",
        "merge-changes-shape",
        "model-incomplete",
        "modes-not-kept",
        "names-unverified",
        "never-written",
        "no-nemo-context",
        "not-nemo-names",
        "objects-lost",
        "one-rank-only",
        "optimizer-form-unknown",
        "pattern-unmatched",
        "quantization-lost",
        "ranks-not-joined",
        "replicas-differ",
        "scales-missing",
        "setting-not-carried",
        "setting-unknown",
        "side-file-damaged",
        "special-token-unknown",
        "stale-context",
        "stale-master-weights",
        "state-lost",
        "tied-update-spreads",
        "tokenizer-outgrows-model",
        "two-saves",
        "update-lost",
        "weight-shape",
        "weights-missing",
        "weights-not-cast",
        "weights-not-saved",
        "weights-unused",
    };
    std::string code = lower_case(trim(typed));
    if (std::ranges::count(codes, code) > 0) return code;
    throw Error(ErrorKind::usage,
                refusal("unknown-harm", "'{}' is not a harm that can be allowed.{} A refusal names the code to allow.",
                        typed, suggestion(code, codes)));
}

}  // namespace shardwright::api
