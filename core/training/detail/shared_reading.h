#pragma once

#include "core/training/detail/exchange_plan.h"
#include "core/training/options.h"

namespace shardwright::training::detail {

/// Who reads what in a fully parallel load. All that lies in one stored shard falls to one rank, which can then check
/// its checksum without reading a byte twice. That is a rank that wants some of it, and they get about the same bytes.
class SharedReading {
public:
    /// `descriptions` are those of all ranks, whose states match `checkpoint`.
    SharedReading(const std::vector<std::string>& descriptions, const LocalState& local, const Checkpoint& checkpoint,
                  const LoadOptions& options);

    [[nodiscard]] const GlobalIndex& wanted() const { return wanted_; }
    [[nodiscard]] std::span<const SourceBox> source_boxes() const { return source_boxes_; }
    [[nodiscard]] const Tensor& tensor_of(const Band& band) const {
        return tensors_[source_boxes_[band.source_box].tensor];
    }

    /// The same on ranks that find the same tensors in the same places.
    [[nodiscard]] const std::string& fingerprint() const { return fingerprint_; }

private:
    void share_out(int ranks, const LocalState& local);

    GlobalIndex wanted_;
    /// For each of `wanted_`, the stored one, or a null source.
    std::vector<Tensor> tensors_;
    std::vector<SourceBox> source_boxes_;
    std::string fingerprint_;
};

}  // namespace shardwright::training::detail
