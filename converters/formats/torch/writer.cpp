#include "core/engine/writer.h"

#include <re2/re2.h>

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "converters/formats/model_parts.h"
#include "converters/formats/torch/archive_writer.h"
#include "converters/formats/torch/nesting.h"
#include "converters/formats/torch/saved_array.h"
#include "converters/formats/torch/torch.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::torch {
namespace {

/// One torch.save file of the target.
class FileWriter {
public:
    explicit FileWriter(const std::vector<NestedEntry>& entries)
        : archive_([this](ValueRef value) { return substitute(value); }) {
        for (const NestedEntry& entry : entries) {
            if (entry.tensor != nullptr) register_origin(*entry.tensor);
        }
        flattened_modules_ = pickle_nested(archive_.pickler(), entries, [&](const NestedEntry& entry) {
            in_context(fmt::format("'{}'", entry.entry().name), [&] { write_leaf(entry); });
        });
        archive_.seal();
    }

    [[nodiscard]] const ArchiveWriter& archive() const { return archive_; }
    /// The tensor that fills each storage, for the storages that the engine fills.
    [[nodiscard]] const std::map<std::size_t, const Tensor*>& tensors() const { return tensors_; }
    [[nodiscard]] const std::vector<std::string>& flattened_modules() const { return flattened_modules_; }

private:
    /// A tensor is pickled as the object that it came as, with new data wherever that object makes its array. So a
    /// Parameter stays one, and whatever else refers to the tensor still shares it. An untouched NumPy array needs no
    /// new data, since it has it inside the pickle.
    void register_origin(const Tensor& tensor) {
        const std::optional<SavedArray> array = saved_array(tensor.origin);
        if (!array || (array->is_numpy() && dynamic_cast<const StoredTensor*>(tensor.source.get()) != nullptr)) return;
        makers_[array->maker] = &tensor;
    }

    bool substitute(ValueRef value) {
        const auto maker = makers_.find(value);
        if (maker == makers_.end()) return false;
        // The pickler asks once for each value. Taking it out ends the recursion of an attribute that refers back.
        const Tensor* tensor = makers_.extract(maker).mapped();
        write_tensor(*tensor, value);
        return true;
    }

    void write_leaf(const NestedEntry& entry) {
        if (entry.item != nullptr) {
            archive_.pickler().value(loaded_.emplace_back(entry.item->load()));
        } else if (entry.tensor->origin) {
            archive_.pickler().value(entry.tensor->origin);
        } else {
            write_tensor(*entry.tensor, {});
        }
    }

    void write_tensor(const Tensor& tensor, ValueRef maker) {
        const auto [storage, is_new] = storages_.try_emplace(tensor.source.get());
        if (is_new) {
            storage->second = archive_.add_storage(tensor.byte_count());
            tensors_[storage->second] = &tensor;
        }
        archive_.tensor(storage->second, tensor.dtype, tensor.shape, maker);
    }

    ArchiveWriter archive_;
    std::vector<Value> loaded_;  ///< The pickler knows values by their addresses, so none may be freed and reused.
    std::unordered_map<ValueRef, const Tensor*, ValueIdentity> makers_;
    std::unordered_map<const TensorSource*, std::size_t> storages_;
    std::map<std::size_t, const Tensor*> tensors_;
    std::vector<std::string> flattened_modules_;
};

/// `dcp.save` and Orbax make text of the numbers under which an optimizer keeps its state, and `load_state_dict` then
/// ignores the state. Its `param_groups` still list them as integers.
class OptimizerKeys {
public:
    explicit OptimizerKeys(const Checkpoint& checkpoint) {
        static const RE2 listed(R"((|.*\.)param_groups\.\d+\.params\.\d+)");
        for (const Item& item : checkpoint.items) {
            if (role_of(item.name) != Role::optimizer) continue;
            const Value value = in_context(fmt::format("'{}'", item.name), item.load);
            for_each_leaf(item.name, value, [&](const std::string& name, ValueRef leaf) {
                std::string owner;
                if (leaf.is(ValueKind::integer) && RE2::FullMatch(name, listed, &owner)) {
                    numbers_.emplace(fmt::format("{}state.{}", owner, leaf.as_integer()), leaf.as_integer());
                }
            });
        }
    }

    /// A key that the source has as text stays text.
    [[nodiscard]] KeyPath restored(KeyPath keys) const {
        std::string name;
        for (Key& key : keys) {
            name += key.text;
            const auto number = numbers_.find(name);
            if (number != numbers_.end() && !key.original && key.text == std::to_string(number->second)) {
                key = Key::of_integer(number->second);
            }
            name += '.';
        }
        return keys;
    }

private:
    std::unordered_map<std::string, std::int64_t> numbers_;  ///< By the name of a parameter's state.
};

void note_former_arrays(const Checkpoint& checkpoint, Diagnostics& notices) {
    std::vector<std::string> names;
    for (const Tensor& tensor : checkpoint.tensors) {
        const std::optional<SavedArray> array = saved_array(tensor.origin);
        if (array && array->is_numpy() && array->dtype != tensor.dtype) names.push_back(tensor.name);
    }
    if (names.empty()) return;
    notices.push_back(
        note("arrays-become-tensors", "NumPy arrays that are cast become tensors: {}.", quote_some(names)));
}

void report_lost_nesting(const Checkpoint& checkpoint, Diagnostics& notices) {
    const auto nested = std::ranges::find_if(
        checkpoint.tensors, [](const Tensor& tensor) { return tensor.path.size() > 1 && is_training_state(tensor); });
    notices.push_back(
        nested == checkpoint.tensors.end()
            ? note("nesting-lost", "A set of files has no nesting: each entry is stored under its dotted name.")
            : state_lost(fmt::format("A set of files has no nesting, so no optimizer would load '{}'.", nested->name)));
}

bool wants_folder(const Checkpoint& checkpoint, const WriteOptions& options) {
    if (!options.target.has_filename()) return true;
    if (std::ranges::find(file_suffixes, options.target.extension().string()) != file_suffixes.end()) return false;
    std::error_code ignored;
    const bool is_model_folder =
        checkpoint.format == "torch" && checkpoint.is_folder && checkpoint.is_format_default_target;
    return is_model_folder || options.max_file_size || std::filesystem::is_directory(options.target, ignored);
}

class TorchWriter final : public Writer {
public:
    TorchWriter(const Checkpoint& checkpoint, const WriteOptions& options)
        : checkpoint_(checkpoint), optimizer_keys_(checkpoint) {
        plan_.is_folder = wants_folder(checkpoint, options);
        plan_.needs_checksums = true;
        plan_.tensors.resize(checkpoint.tensors.size());
        std::vector<std::string> item_names;
        item_names.reserve(checkpoint.items.size());
        for (const Item& item : checkpoint.items) item_names.push_back(item.name);
        ModelParts model =
            split_model(checkpoint, options.max_file_size.value_or(std::numeric_limits<std::int64_t>::max()),
                        "pytorch_model", ".bin", item_names);
        if (!plan_.is_folder) require_one_part(model, options.target);
        const bool is_split = model.parts.size() > 1;
        for (const ModelPart& part : model.parts) plan_file(part, is_split);
        index_ = std::move(model.index);
        if (is_split) plan_.files.push_back({model.index_name, std::ssize(index_)});
        if (is_split && is_nested(checkpoint)) report_lost_nesting(checkpoint, plan_.notices);
        note_former_arrays(checkpoint, plan_.notices);
        omit_metadata(checkpoint, plan_.omissions);
    }

    [[nodiscard]] const Plan& plan() const override { return plan_; }

    void finish(const OutputFiles& files, const Receipts& receipts, Progress& progress) const override {
        for (std::size_t i = 0; i < files_.size(); ++i) {
            const auto crc_of = [&](std::size_t storage) {
                return receipts.crcs[number_of(files_[i].tensors().at(storage))].front();
            };
            files_[i].archive().write(files[i], 0, crc_of, progress);
        }
        if (!index_.empty()) files[files_.size()].write(0, index_);
    }

private:
    [[nodiscard]] std::size_t number_of(const Tensor* tensor) const {
        return static_cast<std::size_t>(tensor - checkpoint_.tensors.data());
    }

    void plan_file(const ModelPart& part, bool is_flat) {
        // An entry without a name was the whole file, as after torch.save(tensor).
        const bool has_one_entry = checkpoint_.tensors.size() + checkpoint_.items.size() == 1;
        const auto keys_of = [&](const Entry& entry) {
            if (has_one_entry && entry.name.empty() && entry.path.empty()) return KeyPath();
            return is_flat ? KeyPath{{entry.name}} : optimizer_keys_.restored(entry.keys());
        };
        std::vector<NestedEntry> entries;
        entries.reserve(part.tensors.size());
        for (const std::size_t i : part.tensors) {
            entries.push_back({keys_of(checkpoint_.tensors[i]), &checkpoint_.tensors[i]});
        }
        if (files_.empty()) {
            for (const Item& item : checkpoint_.items) entries.push_back({keys_of(item), nullptr, &item});
        }

        const FileWriter& file = files_.emplace_back(entries);
        for (const auto& [storage, tensor] : file.tensors()) {
            plan_.tensors[number_of(tensor)] = {
                {Box::whole(tensor->shape), unknown_rank, plan_.files.size(), file.archive().offset_of(storage)}};
        }
        plan_.files.push_back({part.name, file.archive().size()});
        if (!file.flattened_modules().empty()) {
            plan_.notices.push_back(warning(
                "module-flattened", "The pickled module {} has changed names, so it is written as a state dict.",
                quote_some(file.flattened_modules())));
        }
    }

    const Checkpoint& checkpoint_;
    OptimizerKeys optimizer_keys_;
    Plan plan_;
    std::deque<FileWriter> files_;
    std::string index_;
};

}  // namespace

std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& options) {
    return std::make_unique<TorchWriter>(checkpoint, options);
}

}  // namespace shardwright::torch
