#pragma once

#include <deque>

#include "converters/formats/torch/archive_writer.h"
#include "core/checkpoint/entry.h"

namespace shardwright::megatron {

/// One torch.save file of a checkpoint that has many: a nested dict of values, and of tensors that are made of boxes of
/// the checkpoint's.
class StateFile {
public:
    StateFile(std::string name, int rank) : name_(std::move(name)), rank_(rank) {}

    /// Members keep the order in which they are added.
    void add_value(KeyPath keys, Value value);
    /// A tensor of `shape`, whose elements are those of `boxes` of the checkpoint's tensor `source`, one after another.
    void add_tensor(KeyPath keys, std::size_t source, Dims shape, std::vector<Box> boxes);

    /// Some elements of a flat tensor, from number `start` on.
    struct Run {
        std::size_t source;
        std::vector<Box> boxes;
        std::int64_t start = 0;
    };
    /// A tensor of `length` elements: `runs`, which are in order and of one dtype, with zeros between them.
    void add_flat_tensor(KeyPath keys, std::int64_t length, std::vector<Run> runs);

    /// Adds the file and its shards to `plan`. Nothing may be added afterwards.
    void plan(const Checkpoint& checkpoint, Plan& plan);

    void write(const OutputFiles& files, const Receipts& receipts, Progress& progress) const;

private:
    struct Member : Item {
        Value value;
        Dims shape;
        std::vector<Run> runs;
    };
    /// A shard in the plan, and how many bytes of its storage follow it.
    struct Part {
        std::size_t tensor;
        std::size_t shard;
        std::int64_t bytes_after;
    };

    Member& add(KeyPath keys);
    void plan_storage(std::size_t storage, const Member& member, std::int64_t width, Plan& plan);

    std::string name_;
    int rank_;
    std::size_t number_ = 0;  ///< Among the plan's files.
    std::deque<Member> members_;
    torch::ArchiveWriter archive_;
    std::map<std::size_t, std::vector<Part>> parts_;  ///< By storage.
    std::map<std::size_t, std::uint32_t> gap_crcs_;   ///< What the zeros between a storage's runs add to its CRC.
    std::vector<std::pair<std::int64_t, std::size_t>> gaps_;  ///< Their offsets in the file, and their lengths.
};

/// Whether `entry` is of train_state.pt, in which newer releases count steps and samples.
[[nodiscard]] bool is_train_state(const Entry& entry);

/// What every format of Megatron's has beside its tensors: train_state.pt, and the trackers that name the step.
class StepFiles {
public:
    /// Adds the files to `plan`.
    StepFiles(const std::string& folder, bool is_tracked, const Checkpoint& checkpoint, Plan& plan);

    /// Adds one more, which is written before the trackers are.
    void add_text(std::string name, std::string text, Plan& plan);

    void write(const OutputFiles& files, const Receipts& receipts, Progress& progress) const;

private:
    void add_train_state(std::string name, const Checkpoint& checkpoint, Plan& plan);

    std::deque<StateFile> states_;
    std::deque<std::pair<std::size_t, std::string>> texts_;  ///< With their numbers among the plan's files.
};

}  // namespace shardwright::megatron
