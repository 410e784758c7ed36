#pragma once

#include "gpu/gpus.h"

namespace shardwright::gpu {

/// Takes the chunks of one operation through a lane of one GPU, which is current while it lives. Chunks go to the slots
/// in turn, so that one uploads while the one before it computes and the one before that downloads.
class Pipeline {
public:
    Pipeline(Gpus& gpus, int gpu);
    Pipeline(const Pipeline&) = delete;
    Pipeline& operator=(const Pipeline&) = delete;
    /// Even if an exception passes, the GPU touches none of the operation's memory afterwards.
    ~Pipeline();

    /// Sends the chunk before on its way, and gives an empty slot for the next.
    [[nodiscard]] Slot& next();

    /// Returns when all chunks are done.
    void finish();

private:
    static constexpr std::size_t depth = 3;

    void deliver_latest();

    Gpus& gpus_;
    int gpu_;
    OnGpu current_;
    Lane lane_;
    std::size_t begun_ = 0;
};

/// Calls `queue(slot, first, length)` for stretches of `count` elements, and returns when all are done. No operand of
/// a stretch exceeds a chunk, if none has elements wider than `width`.
void for_each_chunk(Gpus& gpus, std::initializer_list<const void*> operands, std::int64_t count, std::int64_t width,
                    const std::function<void(Slot&, std::int64_t, std::int64_t)>& queue);

}  // namespace shardwright::gpu
