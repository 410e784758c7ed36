#pragma once

#include "converters/api/input.h"
#include "core/checkpoint/format.h"

/// Which commands and jobs see Megatron's optimizer buckets by parameter.
namespace shardwright::api {

/// For looking at. They stay as they are stored if `input` has no use for them, or has a pattern for their own names.
void map_buckets_for(Checkpoint& checkpoint, const InputRequest& input);

/// For comparing: neither side's are mapped unless both sides are then free of buckets.
void map_buckets_of_both(Checkpoint& left, const InputRequest& of_left, Checkpoint& right,
                         const InputRequest& of_right);

/// Whether a conversion needs them by parameter. A plain copy keeps every stored tensor.
[[nodiscard]] bool needs_mapped_buckets(const Checkpoint& source, const InputRequest& input, const Format& format,
                                        const ConversionOptions& options, std::optional<DType> dtype);

}  // namespace shardwright::api
