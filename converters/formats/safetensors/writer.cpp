#include "core/engine/writer.h"

#include <algorithm>
#include <limits>

#include "converters/formats/model_parts.h"
#include "converters/formats/plain_entries.h"
#include "converters/formats/safetensors/header.h"
#include "converters/formats/safetensors/safetensors.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::safetensors {
namespace {

constexpr std::int64_t default_max_file_size = 5'000'000'000;

void refuse_what_cannot_be_held(const Checkpoint& checkpoint) {
    std::vector<std::string> unfit;
    std::string cause;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (can_hold(tensor.dtype, tensor.shape) && tensor.name != "__metadata__") continue;
        if (unfit.empty()) cause = can_hold(tensor.dtype, tensor.shape) ? "a reserved name" : name_of(tensor.dtype);
        unfit.push_back(tensor.name);
    }
    for (const Item& item : checkpoint.items) {
        if (!item.is_foreign_tensor) continue;
        if (unfit.empty()) cause = "not a dense tensor";
        unfit.push_back(item.name);
    }
    if (!unfit.empty()) {
        throw Error(ErrorKind::unsupported,
                    "safetensors cannot hold {} ({}). Leave it out with --exclude, or use --to dcp or --to torch.",
                    quote_some(unfit), cause);
    }
    if (checkpoint.tensors.empty() && !checkpoint.items.empty()) {
        throw Error(ErrorKind::unsupported, "it has no tensors, and safetensors holds nothing else");
    }
}

/// Whether `item` has only None and empty containers, as most modules' extra state does.
bool is_blank(const Item& item) {
    try {
        MemberSearch content([](ValueRef value) { return !value.is(ValueKind::none) && !value.has_members(); });
        return !content.finds_in(item.load());
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        return false;
    }
}

class SafetensorsWriter final : public Writer {
public:
    SafetensorsWriter(const Checkpoint& checkpoint, const WriteOptions& options) {
        refuse_what_cannot_be_held(checkpoint);
        plan_.is_folder = options.target.extension() != ".safetensors";
        plan_.tensors.resize(checkpoint.tensors.size());
        const std::int64_t usual_limit =
            plan_.is_folder ? default_max_file_size : std::numeric_limits<std::int64_t>::max();
        ModelParts model =
            split_model(checkpoint, options.max_file_size.value_or(usual_limit), "model", ".safetensors");
        if (!plan_.is_folder) require_one_part(model, options.target);
        for (ModelPart& part : model.parts) plan_file(checkpoint, part);
        if (!model.index.empty()) {
            plan_.files.push_back({model.index_name, std::ssize(model.index)});
            starts_.push_back(std::move(model.index));
        }

        std::vector<std::string> hiding_tensors;
        for (const Item& item : checkpoint.items) {
            if (hides_tensors(item)) {
                hiding_tensors.push_back(item.name);
            } else if (is_blank(item)) {
                omit(plan_.omissions, "empty values", item.name, Omission::Kind::redundant);
            } else {
                omit(plan_.omissions, "safetensors holds only tensors", item.name);
            }
        }
        omit_hidden_tensors(hiding_tensors, plan_);
        if (is_nested(checkpoint)) {
            plan_.notices.push_back(
                note("nesting-lost", "safetensors has no nesting: each tensor is stored under its dotted name."));
        }
    }

    [[nodiscard]] const Plan& plan() const override { return plan_; }

    void finish(const OutputFiles& files, const Receipts& /*receipts*/, Progress& /*progress*/) const override {
        for (std::size_t i = 0; i < starts_.size(); ++i) files[i].write(0, starts_[i]);
    }

private:
    void plan_file(const Checkpoint& checkpoint, ModelPart& part) {
        // With the widest types first, every tensor is aligned without any padding, which the format forbids.
        std::ranges::stable_sort(part.tensors, std::greater(),
                                 [&](std::size_t i) { return width_of(checkpoint.tensors[i].dtype); });
        std::vector<HeaderEntry> entries;
        for (const std::size_t i : part.tensors) {
            const Tensor& tensor = checkpoint.tensors[i];
            entries.push_back({tensor.name, tensor.dtype, tensor.shape, 0, tensor.byte_count()});
        }
        std::map<std::string, std::string> metadata = checkpoint.metadata;
        metadata.emplace("format", "pt");
        std::int64_t size = std::ssize(starts_.emplace_back(make_header(entries, metadata)));
        for (std::size_t i = 0; i < entries.size(); ++i) {
            plan_.tensors[part.tensors[i]] = {
                {Box::whole(entries[i].shape), unknown_rank, plan_.files.size(), entries[i].offset}};
            size += entries[i].length;
        }
        plan_.files.push_back({part.name, size});
    }

    Plan plan_;
    std::vector<std::string> starts_;  ///< What each file starts with: its header, or all of the index.
};

}  // namespace

std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& options) {
    return std::make_unique<SafetensorsWriter>(checkpoint, options);
}

}  // namespace shardwright::safetensors
