#include "converters/formats/dcp/container.h"
#include "converters/formats/dcp/dcp.h"
#include "converters/formats/dcp/flatten.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/formats/megatron/state_file.h"
#include "converters/formats/megatron/target_step.h"
#include "converters/formats/model_parts.h"

namespace shardwright::megatron {
namespace {

/// A DCP of the whole state dict in a step's folder.
class FsdpWriter final : public Writer {
public:
    FsdpWriter(const std::string& folder, const Checkpoint& checkpoint, const Placement& placement)
        : container_(plan_, folder + "/") {
        plan_.needs_checksums = true;
        plan_.tensors.resize(checkpoint.tensors.size());
        for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
            const Tensor& tensor = checkpoint.tensors[i];
            if (!is_train_state(tensor)) container_.add_tensor(i, tensor, tensor.keys(), placement.tensors[i]);
        }
        for (const Item& item : dcp::flattened_items(checkpoint)) {
            if (is_train_state(item)) continue;
            dcp::is_empty_dict(item) ? container_.add_empty_dict(item) : container_.add_item(item, item.keys());
        }
        container_.seal();
        step_ = std::make_unique<StepFiles>(folder, true, checkpoint, plan_);
        omit_metadata(checkpoint, plan_.omissions);
    }

    [[nodiscard]] const Plan& plan() const override { return plan_; }

    void finish(const OutputFiles& files, const Receipts& receipts, Progress& progress) const override {
        container_.write(files, receipts, progress);
        step_->write(files, receipts, progress);
    }

private:
    Plan plan_;
    dcp::Container container_;
    std::unique_ptr<StepFiles> step_;
};

}  // namespace

std::unique_ptr<Writer> make_fsdp_writer(const Checkpoint& checkpoint, const WriteOptions& options) {
    const std::string folder = step_folder_of(checkpoint);
    if (options.placement) return std::make_unique<FsdpWriter>(folder, checkpoint, *options.placement);
    return std::make_unique<FsdpWriter>(folder, checkpoint, place_as_stored(checkpoint));
}

Checkpoint open_fsdp(const Location& location) {
    const auto step = tracked_in(location.folder);
    Checkpoint checkpoint = dcp::read_entries(*step, [](ValueRef) {});
    adopt_iteration(checkpoint, *step);
    return checkpoint;
}

}  // namespace shardwright::megatron
