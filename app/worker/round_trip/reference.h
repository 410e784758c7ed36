#pragma once

#include <functional>

#include "app/launch/round_trip/job.h"
#include "core/ranks/memory.h"

namespace shardwright::worker {

/// A box of one of the model's tensors, in a rank's memory.
struct ReferencePart {
    std::size_t tensor;
    Box box;
    training::Memory memory = {};
};

/// What the ranks should hold: the source's elements, or those of the synthetic formula. Rows beyond the end of a
/// tensor are padding, and zero.
class ReferenceState {
public:
    /// Gets the bytes that belong at `offset` in the memory of `parts[part]`, on several threads at once.
    using Consumer = std::function<void(std::size_t part, std::int64_t offset, std::span<const std::byte> bytes)>;

    /// Both must outlive it. A `seed` matters to a synthetic state only.
    ReferenceState(const Checkpoint& model, const Engine& engine, std::uint64_t seed)
        : model_(model), engine_(engine), seed_(seed) {}

    /// Goes through all the bytes of `parts` once. `stage` is shown as progress.
    void stream(const std::string& stage, std::span<const ReferencePart> parts, const Consumer& consume) const;

private:
    void stream_formula(const std::string& stage, std::span<const TensorJob> jobs,
                        const std::function<void(std::size_t, const Box&, std::span<const std::byte>)>& consume) const;

    const Checkpoint& model_;
    const Engine& engine_;
    std::uint64_t seed_;
};

/// Sets every byte of `memory`, wherever that is.
void fill(const training::Memory& memory, std::byte value);

}  // namespace shardwright::worker
