#include "converters/formats/torch/assembler.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "converters/formats/replicas.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/soundness.h"
#include "core/checkpoint/tensor_assembly.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::torch {
namespace {

/// Tells entries apart by their keys, since different keys can make the same name.
std::string identity_of(const KeyPath& path) {
    std::string identity;
    for (const Key& key : path) {
        identity += fmt::format("{}:{}:{}", int(key.original.kind()), key.text.size(), key.text);
    }
    return identity;
}

std::string view_identity(const SavedArray& array) {
    return fmt::format("{} {} {} {} {} {} {}", array.storage_key, name_of(array.dtype), array.offset,
                       fmt::join(array.shape, ","), fmt::join(array.strides, ","), array.encoding.is_negated,
                       array.encoding.is_conjugated);
}

Shard shard_of(Box box, const SavedArray& array, const SharedSource& file, const Storages& storages, int rank) {
    if (array.is_numpy()) return {std::move(box), file, rank};
    const std::optional<ByteRange> place = storages.estimate(array.storage_key);
    if (!place) throw Error(ErrorKind::damaged, "its storage '{}' is not in the archive", array.storage_key);
    return {std::move(box), file, rank, place->offset, place->length};
}

/// Lets go of the pickle, which only a NumPy array still needs.
std::function<StoredArray()> locator_of(SavedArray array, std::shared_ptr<const Storages> storages, std::string label) {
    array.maker = {};
    return [array = std::move(array), storages = std::move(storages), label = std::move(label)] {
        return array.locate(*storages, label);
    };
}

void add_to(Checkpoint& checkpoint, std::variant<Tensor, Item> version, std::optional<int> rank) {
    Entry& entry = std::visit([](Entry& base) -> Entry& { return base; }, version);
    if (rank) name_by_rank(entry, *rank);
    if (auto* tensor = std::get_if<Tensor>(&version)) {
        checkpoint.tensors.push_back(std::move(*tensor));
    } else {
        checkpoint.items.push_back(std::get<Item>(std::move(version)));
    }
}

std::shared_ptr<const TensorSource> with_replicas(const Tensor& tensor, std::span<const Tensor> copies) {
    const Box whole = Box::whole(tensor.shape);
    TensorAssembly assembly(tensor.dtype, tensor.shape);
    assembly.place(tensor, whole, whole.origin);
    for (const Tensor& copy : copies) {
        if (copy.dtype == tensor.dtype && copy.shape == tensor.shape) assembly.place_replica(copy, whole, whole.origin);
    }
    return std::move(assembly).finish({}).source;
}

void notice_hidden_tensors(Checkpoint& checkpoint) {
    std::vector<std::string> names;
    for (const Item& item : checkpoint.items) {
        if (hides_tensors(item)) names.push_back(item.name);
    }
    if (names.empty()) return;
    checkpoint.notices.push_back(
        note("foreign-tensors",
             "Not listed as tensors: {}. Sparse, quantised and meta tensors, and tensors inside objects of "
             "unknown classes, are kept as objects, where the target can hold those.",
             quote_some(names)));
}

void account_for_script(Checkpoint& checkpoint, const ByteSource& file, const ScriptState& script) {
    checkpoint.is_format_default_target = false;
    omit(checkpoint.omissions, "the TorchScript program, of which only the weights are read", "code/");
    for (const std::string& name : script.attributes) {
        omit(checkpoint.omissions, "tensors of the TorchScript program that are not in its state_dict()", name);
    }
    if (script.packed.empty()) return;
    checkpoint.notices.push_back(harm("objects-lost",
                                      "{}: the weights in {} are packed in objects that only torch can open, so no "
                                      "target would have them.",
                                      file.label(), quote_some(script.packed)));
}

}  // namespace

void Assembler::add(const SharedSource& file, int rank, const std::string& prefix) {
    const Archive archive = read_archive(ByteRange::all_of(file));
    if (archive.script) account_for_script(checkpoint_, *file, *archive.script);
    File current{file, archive.storages, rank, {}};
    WalkLimit limit(archive.root);
    const KeyPath above = prefix.empty() ? KeyPath() : KeyPath{{prefix}};
    for (SavedEntry& saved : in_context(file->label(), [&] { return saved_entries(archive.root, above); })) {
        const std::string name = name_of(saved.path);
        try {
            add_entry(current, {name, std::move(saved.path), next_position_++}, saved.value, !prefix.empty());
        } catch (const Error& error) {
            const Error fault(error.kind(), "{}: '{}' cannot be read: {}.", file->label(), name, error.what());
            faults_.try_emplace(name, Damage::of(fault, {name}));
        }
        in_context(file->label(),
                   [&] { limit.visit(0, std::exchange(current.new_parts, 0) * sizeof(LocalShare::Part)); });
    }
}

void Assembler::add_entry(File& file, Entry entry, ValueRef value, bool is_prefixed) {
    if (const std::optional<LocalShare> share = local_share(value)) {
        add_share(file, entry, *share);
        return;
    }
    const std::string identity = identity_of(entry.path);
    const std::string fingerprint = file.rank == unknown_rank ? "" : fingerprint_of(value, *file.storages);
    std::variant<Tensor, Item> version;
    if (const std::optional<SavedArray> array = saved_array(value)) {
        version = make_tensor(file, std::move(entry), value, *array);
    } else {
        version.emplace<Item>(make_item(std::move(entry), value)).is_foreign_tensor = is_tensor_like(value);
    }
    Whole& whole = wholes_[identity];
    whole.is_prefixed = is_prefixed;
    const auto* tensor = std::get_if<Tensor>(&version);
    if (tensor != nullptr && !whole.versions.empty()) {
        whole.later_tensors.push_back({{}, tensor->dtype, tensor->shape, tensor->source, {}});
    }
    whole.versions.try_emplace(fingerprint, std::move(version));
    whole.fingerprints.emplace_back(file.rank, fingerprint);
}

Tensor Assembler::make_tensor(File& file, Entry entry, ValueRef value, const SavedArray& array) {
    auto& source = file.views[array.is_numpy() ? std::to_string(value.id()) : view_identity(array)];
    if (!source) {
        const Shard shard = shard_of(Box::whole(array.shape), array, file.source, *file.storages, file.rank);
        source = std::make_shared<StoredTensor>(array.dtype, array.shape, std::vector{shard},
                                                [locate = locator_of(array, file.storages, file.source->label())](
                                                    const Shard&, std::size_t) { return locate(); });
    }
    return {std::move(entry), array.dtype, array.shape, source, Value(value)};
}

void Assembler::add_share(File& file, const Entry& entry, const LocalShare& share) {
    file.new_parts += share.parts.size();
    mesh_ranks_ = std::max(mesh_ranks_, share.mesh_ranks);
    std::ignore = checked_byte_count(share.shape, width_of(share.dtype));
    const auto [known, is_new] = joined_.try_emplace(identity_of(entry.path));
    Joined& joined = known->second;
    if (is_new) joined.tensor = {entry, share.dtype, share.shape, {}, {}};
    if (joined.tensor.dtype != share.dtype || joined.tensor.shape != share.shape) {
        throw Error(ErrorKind::damaged, "it is {} {} here, but {} {} on an earlier rank", name_of(share.dtype),
                    format_shape(share.shape), name_of(joined.tensor.dtype), format_shape(joined.tensor.shape));
    }
    for (const LocalShare::Part& part : share.parts) {
        auto locator = locator_of(part.array, file.storages, file.source->label());
        const auto twin = joined.shards.add(shard_of(part.box, part.array, file.source, *file.storages, file.rank));
        if (!twin) {
            joined.locators.push_back(std::move(locator));
            joined.coordinates.push_back(share.coordinates);
            continue;
        }
        joined.replica_locators.push_back(std::move(locator));
        if (copies_differ(share.dtype, part.box.shape, joined.locators[*twin], joined.replica_locators.back())) {
            joined.has_differing_replicas = true;
            if (joined.coordinates[*twin] != share.coordinates) continue;
            throw Error(ErrorKind::unsupported,
                        "rank {} has another tensor of that name, as pipeline stages may. Put each stage's files in a "
                        "folder of their own, or exclude it",
                        joined.shards[*twin].rank);
        }
    }
}

void Assembler::finish_whole(const Whole& whole, std::vector<std::string>& differing) {
    auto first = whole.versions.at(whole.fingerprints.front().second);
    const std::string name = std::visit([](const Entry& entry) { return entry.name; }, first);
    const bool is_kept_apart =
        whole.is_prefixed ? !is_step_number(name) : is_kept_for_each_rank(name, std::holds_alternative<Tensor>(first));
    if (whole.versions.size() > 1 && is_kept_apart) {
        for (const auto& [rank, fingerprint] : whole.fingerprints) {
            add_to(checkpoint_, whole.versions.at(fingerprint), rank);
        }
        return;
    }
    auto* tensor = std::get_if<Tensor>(&first);
    if (tensor != nullptr && !whole.later_tensors.empty() && volume(tensor->shape) > 0) {
        auto& source = replicated_[tensor->source.get()];
        if (!source) source = with_replicas(*tensor, whole.later_tensors);
        tensor->source = source;
    }
    add_to(checkpoint_, std::move(first), std::nullopt);
    if (whole.versions.size() > 1) differing.push_back(name);
}

void Assembler::finish() {
    std::vector<std::string> differing;
    for (const auto& [identity, whole] : wholes_) finish_whole(whole, differing);
    for (auto& [identity, joined] : joined_) {
        if (faults_.contains(joined.tensor.name)) continue;
        if (joined.has_differing_replicas) differing.push_back(joined.tensor.name);
        std::ranges::move(joined.replica_locators, std::back_inserter(joined.locators));
        Tensor& tensor = checkpoint_.tensors.emplace_back(std::move(joined.tensor));
        tensor.source =
            std::move(joined.shards)
                .finish(tensor.dtype, tensor.shape,
                        [locators = std::move(joined.locators)](const Shard&, std::size_t i) { return locators[i](); });
    }
    std::ranges::stable_sort(checkpoint_.tensors, {}, &Entry::position);
    std::ranges::stable_sort(checkpoint_.items, {}, &Entry::position);

    for (const auto& [name, fault] : faults_) checkpoint_.damage.push_back(fault);
    report_differing_copies(checkpoint_, differing);
    notice_hidden_tensors(checkpoint_);
    check_index(checkpoint_);
}

}  // namespace shardwright::torch
