#pragma once

#include "converters/transforms/lora/merge.h"

/// What a merge does not apply or update, although the trained model depends on it.
namespace shardwright::lora {

/// The reason of an adapter's omission whose files hold weights, whatever they are called.
inline constexpr const char* other_weights = "other weights in the adapter's folder";

/// Names the files that stay behind in an adapter's folder. Weights among them are a harm.
void account_for_files(Merge& merge, const Checkpoint& adapter);

/// Adds a harm to the result if its optimizer may hold copies of the weights, or has the state of other tensors than
/// it now has. Moments alone stay valid.
void check_optimizer(Checkpoint& result, const Checkpoint& base);

/// Adds a harm if the result has a second copy of an adapted weight, such as an average, which the update has not
/// reached. A teacher or a reference model is meant to stay as it is.
void check_copies(Merge& merge);

/// Adds a harm if the result is a NeMo step whose context describes another vocabulary or tying than it now has.
void check_context(Merge& merge);

}  // namespace shardwright::lora
