#pragma once

#include <deque>
#include <source_location>

#include "converters/training.h"
#include "tests/support/foreign_device.h"

namespace shardwright::test {

using namespace training;

/// Throws, and so fails the job, unless `holds`.
void require(bool holds, std::string_view what = "", std::source_location where = std::source_location::current());

/// The message of the Error that `work` throws, or "no error".
[[nodiscard]] std::string failure_of(const std::function<void()>& work);

[[nodiscard]] std::int64_t sum_over(Communicator& ranks, std::int64_t own);

/// One rank's parts of tensors, which hold -1 until they are filled or loaded.
class Model {
public:
    /// Adds the part of `shape` that `cuts` give. With a flattened range, only `count` of its elements.
    void add(const std::string& name, const Dims& shape, const std::vector<RankOffset>& cuts,
             const ShardOptions& options = {}, std::int64_t count = 0);

    /// With the pattern.
    void fill(int seed);
    /// Requires the pattern in the tensors that `glob` matches. Rows of a vocabulary from `stored_rows` on must be 0.
    void check(int seed, const std::string& glob = "*", std::int64_t stored_rows = 1 << 30) const;

    State state;
    /// Whether the dots in the names of parts that are added make dicts, as in Flax.
    bool is_nested = false;
    /// If set, parts that are added are in its memory.
    const Device* device = nullptr;

private:
    struct Part {
        std::string name;
        Box box;
        std::int64_t first;
        bool is_vocabulary;
        Device::Buffer buffer;
        Memory memory;
    };

    std::deque<Part> parts_;
};

/// A rank's place in Megatron's grid.
struct Grid {
    /// "tp2-dp1-pp4": the sizes, from the axis that varies fastest. An axis that is left out has size 1.
    Grid(std::string_view text, int rank);

    struct Axis {
        int index = 0;
        int size = 1;
    };
    Axis tp, pp, dp;
};

/// A GPT of eight layers with a gated MLP, under Megatron's names, with Adam state that dp ranks share as flat ranges.
/// Its vocabulary of 131 is padded to a multiple of `padding`. Each of `modules` has an `_extra_state` in every layer.
void build_gpt(Model& model, const Grid& grid, std::int64_t padding,
               const std::vector<std::string>& modules = {"self_attention.linear_qkv", "self_attention.linear_proj",
                                                          "mlp.linear_fc1", "mlp.linear_fc2"});

/// The two dense layers of Tunix's test model, or Adam's moments of them under `prefix`, for a rank of an fsdp×tp mesh.
void build_mlp(Model& model, int rank, int fsdp, int tp, const std::string& prefix = "");

}  // namespace shardwright::test
