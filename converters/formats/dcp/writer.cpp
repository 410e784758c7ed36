#include "core/engine/writer.h"

#include "converters/formats/dcp/container.h"
#include "converters/formats/dcp/dcp.h"
#include "converters/formats/dcp/flatten.h"
#include "converters/formats/model_parts.h"

namespace shardwright::dcp {
namespace {

class DcpWriter final : public Writer {
public:
    DcpWriter(const Checkpoint& checkpoint, const Placement& placement) {
        plan_.needs_checksums = true;
        plan_.tensors.resize(checkpoint.tensors.size());
        const std::vector<Item> items = flattened_items(checkpoint);
        for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
            container_.add_tensor(i, checkpoint.tensors[i], checkpoint.tensors[i].keys(), placement.tensors[i]);
        }
        for (const Item& item : items) {
            is_empty_dict(item) ? container_.add_empty_dict(item) : container_.add_item(item, item.keys());
        }
        container_.seal();
        plan_.notices = lost_structure(checkpoint, items);
        omit_metadata(checkpoint, plan_.omissions);
    }

    [[nodiscard]] const Plan& plan() const override { return plan_; }

    void finish(const OutputFiles& files, const Receipts& receipts, Progress& progress) const override {
        container_.write(files, receipts, progress);
    }

private:
    Plan plan_;
    Container container_{plan_, ""};
};

}  // namespace

std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& options) {
    if (options.placement) return std::make_unique<DcpWriter>(checkpoint, *options.placement);
    return std::make_unique<DcpWriter>(checkpoint, place_as_stored(checkpoint));
}

}  // namespace shardwright::dcp
