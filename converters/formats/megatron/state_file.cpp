#include "converters/formats/megatron/state_file.h"

#include <algorithm>

#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/target_step.h"
#include "converters/formats/torch/nesting.h"
#include "core/storage/crc32.h"

namespace shardwright::megatron {

StateFile::Member& StateFile::add(KeyPath keys) {
    // The members come from several dicts, and none of those is this one.
    keys.front().container = {};
    Member& member = members_.emplace_back();
    member.name = name_of(keys);
    member.path = std::move(keys);
    member.position = members_.size();
    return member;
}

void StateFile::add_value(KeyPath keys, Value value) {
    add(std::move(keys)).value = std::move(value);
}

void StateFile::add_tensor(KeyPath keys, std::size_t source, Dims shape, std::vector<Box> boxes) {
    Member& member = add(std::move(keys));
    member.shape = std::move(shape);
    member.runs = {{source, std::move(boxes)}};
}

void StateFile::add_flat_tensor(KeyPath keys, std::int64_t length, std::vector<Run> runs) {
    Member& member = add(std::move(keys));
    member.shape = {length};
    member.runs = std::move(runs);
}

void StateFile::plan(const Checkpoint& checkpoint, Plan& plan) {
    std::vector<torch::NestedEntry> entries;
    entries.reserve(members_.size());
    for (const Member& member : members_) entries.push_back({member.path, nullptr, &member});
    std::map<std::size_t, const Member*> tensors;
    torch::pickle_nested(archive_.pickler(), entries, [&](const torch::NestedEntry& entry) {
        const auto& member = static_cast<const Member&>(*entry.item);
        if (member.value) {
            in_context(fmt::format("'{}'", member.name), [&] { archive_.pickler().value(member.value); });
            return;
        }
        const DType dtype = checkpoint.tensors[member.runs.front().source].dtype;
        const std::size_t storage = archive_.add_storage(volume(member.shape) * width_of(dtype));
        archive_.tensor(storage, dtype, member.shape);
        tensors[storage] = &member;
    });
    archive_.seal();

    number_ = plan.files.size();
    plan.files.push_back({name_, archive_.size()});
    for (const auto& [storage, member] : tensors) {
        plan_storage(storage, *member, width_of(checkpoint.tensors[member->runs.front().source].dtype), plan);
    }
    members_.clear();
}

void StateFile::plan_storage(std::size_t storage, const Member& member, std::int64_t width, Plan& plan) {
    const std::int64_t bytes = volume(member.shape) * width;
    std::uint32_t& gap_crc = gap_crcs_[storage];
    std::int64_t filled = 0;
    for (const Run& run : member.runs) {
        if (const std::int64_t start = run.start * width; start > filled) {
            gaps_.emplace_back(archive_.offset_of(storage) + filled, start - filled);
            gap_crc ^= crc_share(crc_of(std::string(gaps_.back().second, '\0')), bytes - start);
            filled = start;
        }
        std::vector<PlannedShard>& shards = plan.tensors[run.source];
        for (const Box& box : run.boxes) {
            shards.push_back({box, rank_, number_, archive_.offset_of(storage) + filled});
            filled += volume(box.shape) * width;
            parts_[storage].push_back({run.source, shards.size() - 1, bytes - filled});
        }
    }
}

void StateFile::write(const OutputFiles& files, const Receipts& receipts, Progress& progress) const {
    progress.throw_if_cancelled();
    const auto crc_of_storage = [&](std::size_t storage) {
        std::uint32_t crc = gap_crcs_.at(storage);
        for (const Part& part : parts_.at(storage)) {
            crc ^= crc_share(receipts.crcs[part.tensor][part.shard], part.bytes_after);
        }
        return crc;
    };
    for (const auto& [offset, length] : gaps_) files[number_].write(offset, std::string(length, '\0'));
    archive_.write(files[number_], 0, crc_of_storage, progress);
}

bool is_train_state(const Entry& entry) {
    return entry.name.starts_with("train_state.");
}

StepFiles::StepFiles(const std::string& folder, bool is_tracked, const Checkpoint& checkpoint, Plan& plan) {
    if (std::ranges::any_of(checkpoint.tensors, is_train_state) ||
        std::ranges::any_of(checkpoint.items, is_train_state)) {
        add_train_state(fmt::format("{}/{}", folder, train_state_name), checkpoint, plan);
        // Megatron-Bridge would take it to name an iteration.
        if (is_tracked && folder != "release") add_train_state(latest_state_name, checkpoint, plan);
    }
    if (is_tracked) add_text(tracker_name, tracker_text(folder), plan);
}

void StepFiles::add_train_state(std::string name, const Checkpoint& checkpoint, Plan& plan) {
    StateFile& file = states_.emplace_back(std::move(name), 0);
    const auto keys_of = [](const Entry& entry) {
        if (entry.path.size() < 2) return KeyPath{{entry.name.substr(entry.name.find('.') + 1)}};
        return KeyPath(entry.path.begin() + 1, entry.path.end());
    };
    for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
        const Tensor& tensor = checkpoint.tensors[i];
        if (is_train_state(tensor)) file.add_tensor(keys_of(tensor), i, tensor.shape, {Box::whole(tensor.shape)});
    }
    for (const Item& item : checkpoint.items) {
        if (is_train_state(item)) file.add_value(keys_of(item), item.load());
    }
    file.plan(checkpoint, plan);
}

void StepFiles::add_text(std::string name, std::string text, Plan& plan) {
    plan.files.push_back({std::move(name), std::ssize(text)});
    texts_.emplace_front(plan.files.size() - 1, std::move(text));
}

void StepFiles::write(const OutputFiles& files, const Receipts& receipts, Progress& progress) const {
    for (const StateFile& state : states_) state.write(files, receipts, progress);
    for (const auto& [file, text] : texts_) files[file].write(0, text);
}

}  // namespace shardwright::megatron
