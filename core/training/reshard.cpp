#include "core/training/reshard.h"

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_map>

#include "core/base/text.h"
#include "core/training/collective.h"
#include "core/training/detail/exchange.h"
#include "core/training/detail/gathered_values.h"
#include "core/training/detail/live_checkpoint.h"
#include "core/training/detail/matching.h"

namespace shardwright::training {
namespace detail {
namespace {

constexpr std::int64_t least_memory = 4 * kibibyte;

/// The addresses of one block of the source.
struct Extent {
    std::uintptr_t begin;
    std::uintptr_t end;
    const LocalTensor* tensor;
    const Block* block;
};

std::vector<Extent> extents_of(const LocalState& local) {
    std::vector<Extent> extents;
    for (const LocalTensor& tensor : local.tensors) {
        for (const Block& block : tensor.blocks) {
            const auto begin = std::bit_cast<std::uintptr_t>(block.memory.data);
            extents.push_back({begin, begin + block.memory.size, &tensor, &block});
        }
    }
    std::ranges::sort(extents, {}, &Extent::begin);
    return extents;
}

/// A part that is written early would be sent wrong later. Hosts and GPUs share one space of addresses.
void refuse_shared_memory(const LocalState& source, const LocalState& target) {
    const std::vector<Extent> read = extents_of(source);
    const Extent* furthest = nullptr;
    auto next = read.begin();
    for (const Extent& written : extents_of(target)) {
        const auto is_same_part = [&](const Extent& other) {
            return other.tensor->name == written.tensor->name && other.tensor->dtype == written.tensor->dtype &&
                   other.block->box == written.block->box;
        };
        if (std::ranges::any_of(std::ranges::equal_range(read, written.begin, {}, &Extent::begin), is_same_part)) {
            continue;
        }
        for (; next != read.end() && next->begin <= written.begin; ++next) {
            if (furthest == nullptr || next->end > furthest->end) furthest = &*next;
        }
        const Extent* other = furthest != nullptr && furthest->end > written.begin ? furthest : nullptr;
        if (next != read.end() && next->begin < written.end) other = &*next;
        if (other == nullptr) continue;
        throw Error(ErrorKind::usage,
                    "'{}' of the target shares memory with '{}' of the source. Give the target memory of its own.",
                    written.tensor->name, other->tensor->name);
    }
}

/// Fills the elements of `block` that lie beyond `shape` with zeros.
void pad(const Block& block, const Dims& shape, std::int64_t width) {
    std::array<std::byte, 16> zero{};
    const Dims strides = c_strides(block.box.shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        Dims beyond = block.box.shape;
        beyond[axis] = std::min(beyond[axis], block.box.end(axis) - shape[axis]);
        if (beyond[axis] <= 0) continue;
        const std::int64_t first = (block.box.shape[axis] - beyond[axis]) * strides[axis] * width;
        Copies zeros;
        zeros.add({width, beyond, Dims(shape.size(), 0), strides}, {zero.data(), width},
                  block.memory.part(first, block.memory.size - first));
        zeros.finish();
    }
}

class Resharding {
public:
    Resharding(State source, Communicator& ranks, const ReshardOptions& options)
        : source_state_(std::move(source)),
          ranks_(ranks),
          loading_{.strictness = options.strictness, .cast = options.cast},
          memory_(options.memory),
          log_(log_of_rank(options.log, ranks.rank())) {}

    ReshardReport run(State& target) {
        const auto contents = gather_results(ranks_, "beginning to reshard", [&] { return describe(target); });
        const auto findings = gather_results(ranks_, "matching two states", [&] { return find(contents); });
        LoadReport names;
        run_together(ranks_, "planning to reshard", [&] {
            names = judge(source_as_checkpoint_, asked_, findings, loading_, log_);
            list_source_boxes();
        });
        const auto make = [&](std::span<const Band> bands, std::span<const Memory> into) {
            for (std::size_t i = 0; i < bands.size(); ++i) cast(bands[i], into[i]);
        };
        const Traffic traffic = exchange(ranks_, {wanted_, *target_, source_boxes_, make, memory_});
        run_together(ranks_, "ending to reshard", [&] {
            pad_vocabularies();
            hand_over(match_, *target_);
        });
        return {std::move(names.only_in_state), std::move(names.only_in_checkpoint), traffic.sent, traffic.received};
    }

private:
    std::string describe(State& target) {
        if (memory_ < least_memory) throw Error(ErrorKind::usage, "`memory` must be at least {} bytes", least_memory);
        source_ = in_context("the source", [&] { return std::make_unique<LocalState>(source_state_); });
        target_ = in_context("the target", [&] { return std::make_unique<LocalState>(target); });
        refuse_shared_memory(*source_, *target_);
        Packer packer;
        packer.text(describe_tensors(*source_)).text(describe_tensors(*target_)).text(pack_names(*target_));
        return packer.text(pack_plain_values(*source_)).text(pack_objects(*source_)).finish();
    }

    std::string find(const std::vector<std::string>& contents) {
        std::vector<std::string> sources;
        std::vector<std::string> targets;
        GatheredValues values;
        for (int rank = 0; rank < std::ssize(contents); ++rank) {
            Unpacker unpacker(contents[rank]);
            sources.emplace_back(unpacker.text());
            targets.emplace_back(unpacker.text());
            add_names(unpacker.text(), asked_);
            const std::string_view plain_values = unpacker.text();
            values.add(rank, plain_values, unpacker.text());
        }
        in_context("the source", [&] {
            values.check(log_);
            held_ = join_descriptions(sources);
            keep_main_replicas(held_);
            source_as_checkpoint_ = live_checkpoint(held_, values.items(), unknown_rank, {});
        });
        source_as_checkpoint_.label = "the source";
        for (const GlobalTensor& tensor : held_) held_by_name_[tensor.name] = &tensor;
        wanted_ = in_context("the target", [&] { return join_descriptions(targets); });
        match_ = in_context("the source", [&] { return match(*target_, source_as_checkpoint_, loading_); });
        return pack_findings(match_);
    }

    void list_source_boxes() {
        for (std::size_t i = 0; i < wanted_.size(); ++i) {
            const auto held = held_by_name_.find(wanted_[i].name);
            if (held == held_by_name_.end()) continue;
            for (const SharedBox& shared : held->second->boxes) {
                SourceBox& source_box =
                    source_boxes_.emplace_back(SourceBox{i, shared.box, {}, held->second->dtype != wanted_[i].dtype});
                for (const Holder& holder : shared.holders) {
                    if (!source_box.ranks.empty() && source_box.ranks.back() == holder.rank) continue;
                    source_box.ranks.push_back(holder.rank);
                    if (holder.rank != ranks_.rank()) continue;
                    source_box.memory = source_->tensors[holder.tensor].blocks[holder.block].memory;
                }
            }
        }
    }

    void cast(const Band& band, const Memory& into) const {
        const SourceBox& source_box = source_boxes_[band.source_box];
        const GlobalTensor& wanted = wanted_[source_box.tensor];
        const DType from = held_by_name_.at(wanted.name)->dtype;
        const std::int64_t first = offset_of(band.box.origin, source_box.box.origin, c_strides(source_box.box.shape));
        const std::int64_t overflows = into.device->cast(
            from, wanted.dtype, source_box.memory.data + first * width_of(from), into.data, volume(band.box.shape));
        if (overflows == 0) return;
        throw Error(ErrorKind::usage, "'{}': {} is too narrow for {}", wanted.name, name_of(wanted.dtype),
                    counted(overflows, "value"));
    }

    void pad_vocabularies() const {
        for (const LocalTensor& tensor : target_->tensors) {
            const auto held = held_by_name_.find(tensor.name);
            if (held == held_by_name_.end()) continue;
            for (const Block& block : tensor.blocks) pad(block, held->second->shape, width_of(tensor.dtype));
        }
    }

    State source_state_;
    Communicator& ranks_;
    LoadOptions loading_;
    std::int64_t memory_;
    Log log_;
    std::unique_ptr<LocalState> source_;
    std::unique_ptr<LocalState> target_;
    /// The tensors of the source and of the target on all ranks.
    GlobalIndex held_;
    GlobalIndex wanted_;
    std::unordered_map<std::string_view, const GlobalTensor*> held_by_name_;
    std::set<std::string> asked_;
    /// For names, dtypes, shapes and values. Its tensors cannot be read.
    Checkpoint source_as_checkpoint_;
    LoadMatch match_;
    std::vector<SourceBox> source_boxes_;
};

}  // namespace
}  // namespace detail

ReshardReport reshard(const State& source, State& target, Communicator& ranks, const ReshardOptions& options) {
    return detail::Resharding(source, ranks, options).run(target);
}

}  // namespace shardwright::training
