#include "converters/checks/true_rows.h"

#include "converters/transforms/translate/vocabulary.h"
#include "core/base/error.h"

namespace shardwright::checks {
namespace {

/// It takes a copy, since the notices of `true_vocabulary` are meant for a conversion.
std::int64_t true_rows_among(Checkpoint checkpoint, std::int64_t rows) {
    try {
        const auto known = recipes::true_vocabulary(checkpoint, rows, std::nullopt);
        return known && known->size > 0 ? known->size : rows;
    } catch (const Error&) {
        return rows;
    }
}

}  // namespace

TrueRows true_rows_of(const Checkpoint& checkpoint) {
    TrueRows found;
    std::map<std::int64_t, std::int64_t> by_rows;
    for (const Tensor& tensor : checkpoint.tensors) {
        const bool is_wanted = !tensor.shape.empty() && recipes::is_vocabulary_tensor(tensor.name);
        if (!is_wanted || tensor.source->shards().size() < 2) continue;
        const auto [known, is_new] = by_rows.try_emplace(tensor.shape[0]);
        if (is_new) known->second = true_rows_among(checkpoint, tensor.shape[0]);
        if (known->second < tensor.shape[0]) found[tensor.name] = known->second;
    }
    return found;
}

}  // namespace shardwright::checks
