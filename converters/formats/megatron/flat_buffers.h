#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/checkpoint/entry.h"

/// Finding a rank's parameters in the flat buffers of Megatron's distributed optimizer. No table says where they lie,
/// but a master weight rounds to the saved weight, so the values do.
namespace shardwright::megatron {

/// Each parameter starts at a multiple of this many elements of its bucket.
inline constexpr std::int64_t bucket_alignment = 64;

/// A parameter as one rank has it.
struct RankParameter {
    struct Slice {
        const Tensor* weight;
        Box box;
    };

    std::string name;  ///< For messages.
    /// Their elements follow each other, each in C order: a gate's rows and then the up projection's.
    std::vector<Slice> slices;
    /// Its number in each order that `named_parameters()` may have had. Every parameter has equally many, or none if
    /// its place is not known. They decide only between parameters of equal values, such as untrained norms.
    std::vector<std::int64_t> turns = {};
    /// Turns count only among the parameters of one module, since a model may register its towers in any order.
    std::size_t module = 0;

    [[nodiscard]] std::int64_t size() const;
};

/// The master weights of one gradient buffer.
struct FlatBuffer {
    /// Vectors of float32. One may also be several buckets end to end, as in distrib_optim.pt.
    std::vector<Tensor> buckets;
    DType dtype;  ///< Of its parameters' saved weights.
};

struct FlatPlace {
    std::size_t parameter;
    std::size_t bucket;
    std::int64_t start;
};

/// Throws "unproven-state" if by the job's `args` its master weights need not round to the saved weights.
void require_provable(ValueRef args);

/// For each buffer, the parameters that fill it, in its order. Those that are in none were not trained. A tied weight
/// may be in two. It reads a few values of each parameter, so `proven_by` has to do the rest.
///
/// Throws "masters-differ" (damaged) where a parameter would fit but its values do not, and "unproven-state"
/// (unsupported) where none fits, or where equal values leave a choice that the turns do not settle.
[[nodiscard]] std::vector<std::vector<FlatPlace>> find_parameters(std::span<const RankParameter> parameters,
                                                                  std::span<const FlatBuffer> buffers);

/// `masters`, which throws "masters-differ" whenever a box of it is read that does not round to that of `weight`.
/// They must have one shape. A TensorAssembly cannot take the result apart, so this comes last.
[[nodiscard]] Tensor proven_by(const Tensor& weight, Tensor masters);

}  // namespace shardwright::megatron
