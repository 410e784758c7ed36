#pragma once

#include <span>

#include "core/checkpoint/entry.h"
#include "core/engine/checksum_ledger.h"

namespace shardwright {

class Device;
struct StridedCopy;
struct Operand;

[[nodiscard]] const Device& cpu_device();

/// Memory on a Device that grows to the largest size asked of it.
class Scratch {
public:
    explicit Scratch(const Device& device) : device_(&device) {}

    /// What it held before may be lost.
    [[nodiscard]] std::span<std::byte> take(std::int64_t bytes);

private:
    const Device* device_;
    std::shared_ptr<std::byte> buffer_;
    std::int64_t capacity_ = 0;
};

/// Runs tile programs: turns a box of a tensor into its elements in C order. Each thread has its own.
class TileReader {
public:
    /// It holds at most this many buffers, each the size of the largest tile in its widest dtype, and as many
    /// for each level of operands.
    static constexpr int buffer_count = 3;

    /// With no `ledger`, stored checksums are not checked.
    explicit TileReader(const Device& device = cpu_device(), ChecksumLedger* ledger = nullptr);

    /// The result is valid until the next call. Errors name the tensor.
    [[nodiscard]] std::span<const std::byte> read(const Tensor& tensor, const Box& box);

    /// How many finite numbers of the last tile were beyond the range of the type that they were cast to.
    [[nodiscard]] std::int64_t overflows() const { return overflows_; }

private:
    struct Transfer;
    struct Steps;

    std::span<const std::byte> run(const TileProgram& program, const Dims& shape, const std::string& name);
    std::span<const std::byte> apply_steps(const TileProgram& program, const Dims& shape, const std::string& name,
                                           std::span<std::byte> tile);
    /// Valid until the next call with the same `slot`. A step that needs several at once gives each a slot of its own.
    std::span<const std::byte> compute(const Operand& operand, std::size_t slot, const std::string& name);
    void transfer(const Transfer& job, StridedCopy copy, std::int64_t offset, std::byte* to);
    void fetch(const Transfer& job, std::int64_t offset, std::span<std::byte> into);

    const Device& device_;
    ChecksumLedger* ledger_;
    Scratch tile_;
    Scratch spare_;
    Scratch staging_;
    std::vector<std::unique_ptr<TileReader>> operand_readers_;
    /// In a reader of operands: the last one, which is not made again if it is asked for next.
    std::shared_ptr<const TileProgram> held_program_;
    std::span<const std::byte> held_;
    std::int64_t overflows_ = 0;
};

}  // namespace shardwright
