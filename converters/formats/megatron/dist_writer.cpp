#include "converters/formats/megatron/dist_writer.h"

#include "converters/formats/dcp/container.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/dist_names.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/formats/megatron/state_file.h"
#include "converters/formats/megatron/target_step.h"
#include "converters/formats/model_parts.h"

namespace shardwright::megatron {
namespace {

/// Every release from 0.9 on takes this. The older ones need the fields about common.pt.
constexpr std::string_view config_text =
    R"({"sharded_backend": "torch_dist", "sharded_backend_version": 1, "common_backend": "torch", )"
    R"("common_backend_version": 1})";

/// A DCP of the tensors and the objects, with all other values in common.pt.
class DistWriter final : public Writer {
public:
    DistWriter(const std::string& folder, bool is_tracked, const Checkpoint& checkpoint, const Placement& placement)
        : sharded_(plan_, folder + "/"), common_(fmt::format("{}/{}", folder, common_name), 0) {
        plan_.needs_checksums = true;
        plan_.tensors.resize(checkpoint.tensors.size());
        for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
            const Tensor& tensor = checkpoint.tensors[i];
            if (!is_train_state(tensor)) sharded_.add_tensor(i, tensor, {{tensor.name}}, placement.tensors[i]);
        }
        for (const Item& item : checkpoint.items) {
            if (is_object_name(item.name)) {
                sharded_.add_item(item, {{item.name}});
            } else if (!is_train_state(item)) {
                common_.add_value(item.keys(), item.load());
            }
        }
        sharded_.seal();
        common_.plan(checkpoint, plan_);
        step_ = std::make_unique<StepFiles>(folder, is_tracked, checkpoint, plan_);
        step_->add_text(fmt::format("{}/{}", folder, config_name), std::string(config_text), plan_);
        omit_metadata(checkpoint, plan_.omissions);
    }

    [[nodiscard]] const Plan& plan() const override { return plan_; }

    /// In Megatron's own order, which ends with the marks of a finished save.
    void finish(const OutputFiles& files, const Receipts& receipts, Progress& progress) const override {
        common_.write(files, receipts, progress);
        sharded_.write(files, receipts, progress);
        step_->write(files, receipts, progress);
    }

private:
    Plan plan_;
    dcp::Container sharded_;
    StateFile common_;
    std::unique_ptr<StepFiles> step_;
};

}  // namespace

std::unique_ptr<Writer> make_dist_writer_in(const std::string& folder, bool is_tracked, const Checkpoint& checkpoint,
                                            const WriteOptions& options) {
    if (options.placement) return std::make_unique<DistWriter>(folder, is_tracked, checkpoint, *options.placement);
    return std::make_unique<DistWriter>(folder, is_tracked, checkpoint, place_as_stored(checkpoint));
}

std::unique_ptr<Writer> make_dist_writer(const Checkpoint& checkpoint, const WriteOptions& options) {
    return make_dist_writer_in(step_folder_of(checkpoint), true, checkpoint, options);
}

}  // namespace shardwright::megatron
