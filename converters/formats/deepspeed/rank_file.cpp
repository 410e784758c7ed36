#include "converters/formats/deepspeed/rank_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "converters/formats/torch/saved_array.h"
#include "core/base/error.h"
#include "core/checkpoint/format.h"
#include "core/checkpoint/stored_tensor.h"

namespace shardwright::deepspeed {

RankFile::RankFile(SharedSource source, int rank) : source_(std::move(source)), rank_(rank) {
    reject_empty_or_lfs_pointer(*source_);
    archive_ = torch::read_archive(ByteRange::all_of(source_));
}

Tensor RankFile::tensor(Entry entry, ValueRef value) const {
    std::optional<torch::SavedArray> array = torch::saved_array(value);
    if (!array) {
        throw Error(ErrorKind::damaged, "{}: '{}' should be a tensor, but is {}", source_->label(), entry.name,
                    describe(value));
    }
    Shard shard{Box::whole(array->shape), source_, rank_};
    if (!array->is_numpy()) {
        const std::optional<ByteRange> place = archive_.storages->estimate(array->storage_key);
        if (!place) {
            throw Error(ErrorKind::damaged, "{}: the storage of '{}' is not in the archive", source_->label(),
                        entry.name);
        }
        shard.offset = place->offset;
        shard.length = place->length;
    }
    array->maker = {};
    auto locate = [saved = *array, storages = archive_.storages](const Shard& held, std::size_t) {
        return saved.locate(*storages, held.file->label());
    };
    auto stored = std::make_shared<StoredTensor>(array->dtype, array->shape, std::vector{shard}, std::move(locate));
    return {std::move(entry), array->dtype, std::move(array->shape), std::move(stored), {}};
}

void RankFile::add_to(Checkpoint& checkpoint, KeyPath path, ValueRef value) {
    Entry entry = next_entry(checkpoint, std::move(path));
    const std::optional<torch::SavedArray> array = torch::saved_array(value);
    if (!array) {
        checkpoint.items.push_back(make_item(std::move(entry), value));
        checkpoint.items.back().is_foreign_tensor = torch::is_tensor_like(value);
        return;
    }
    Tensor& added = checkpoint.tensors.emplace_back(tensor(std::move(entry), value));
    added.origin = Value(value);
    if (array->is_numpy() || !array->encoding.is_plain()) return;
    const std::string view = fmt::format("{} {} {} {} {}", array->storage_key, name_of(array->dtype), array->offset,
                                         fmt::join(array->shape, ","), fmt::join(array->strides, ","));
    added.source = views_.try_emplace(view, added.source).first->second;
}

std::string RankFile::fingerprint(ValueRef value) const {
    return value ? torch::fingerprint_of(value, *archive_.storages) : "";
}

Entry next_entry(const Checkpoint& checkpoint, KeyPath path) {
    std::string name = name_of(path);
    const auto after = [](const auto& entries) { return entries.empty() ? 0 : entries.back().position + 1; };
    return {std::move(name), std::move(path), std::max(after(checkpoint.tensors), after(checkpoint.items))};
}

void append_entries(Checkpoint& checkpoint, Checkpoint more) {
    const std::size_t first = next_entry(checkpoint, {}).position;
    for (Tensor& tensor : more.tensors) checkpoint.tensors.emplace_back(std::move(tensor)).position += first;
    for (Item& item : more.items) checkpoint.items.emplace_back(std::move(item)).position += first;
}

ValueRef member(ValueRef dict, std::string_view key) {
    const ValueRef found = optional_member(dict, key);
    if (!found) {
        throw Error(ErrorKind::unsupported, "it has no '{}', so it is not in a form of DeepSpeed's that is known", key);
    }
    return found;
}

Dims integers_in(ValueRef value) {
    if (!value.has_members()) return {value.as_integer()};
    Dims integers(value.plain().size());
    for (std::size_t i = 0; i < integers.size(); ++i) integers[i] = value.plain()[i].as_integer();
    return integers;
}

ValueRef optional_member(ValueRef dict, std::string_view key) {
    const ValueRef found = dict.plain().find(key);
    return found.is(ValueKind::none) ? ValueRef() : found.plain();
}

}  // namespace shardwright::deepspeed
