#include "converters/formats/megatron/rank_buffer.h"

#include <algorithm>

#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/flat_buffers.h"
#include "core/base/checked.h"

namespace shardwright::megatron {

BufferCursor BufferCursor::of(ValueRef args, int stage, std::size_t chunk, std::int64_t rank_elements) {
    if (stage > 0 || chunk > 0 || flag_in(args, "overlap_grad_reduce") != true ||
        flag_in(args, "overlap_param_gather_with_optimizer_step") == true) {
        return BufferCursor();
    }
    if (const auto buckets = size_in(args, "ddp_num_buckets")) return BufferCursor(rank_elements / *buckets);
    const ValueRef size = args.plain().find("ddp_bucket_size");
    if (size.is(ValueKind::integer)) return BufferCursor(size.as_integer());
    const std::int64_t replicas = std::int64_t{size_in(args, "data_parallel_size").value_or(1)} *
                                  size_in(args, "context_parallel_size").value_or(1);
    return BufferCursor(std::max<std::int64_t>(40, replicas) * 1'000'000);
}

std::int64_t BufferCursor::place(std::int64_t elements, bool is_shared) {
    const std::int64_t start =
        checked_add(end_, (bucket_alignment - (end_ - bucket_start_) % bucket_alignment) % bucket_alignment);
    end_ = checked_add(start, elements);
    if (is_shared || (bucket_size_ && end_ - bucket_start_ >= *bucket_size_)) bucket_start_ = end_;
    return start;
}

bool is_shared_embedding(const std::string& name, ValueRef args) {
    return flag_in(args, "untie_embeddings_and_output_weights") == false &&
           size_in(args, "pipeline_model_parallel_size").value_or(1) > 1 &&
           (name.ends_with("embedding.word_embeddings.weight") || name.ends_with("output_layer.weight"));
}

}  // namespace shardwright::megatron
