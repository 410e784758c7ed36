#pragma once

#include "app/gui/common/document.h"
#include "app/gui/common/spot.h"
#include "converters/api/real_weights.h"
#include "core/analysis/figures.h"

namespace shardwright::gui {

/// A document under the names that Browse shows. It never changes, so jobs share it freely.
struct BrowseView {
    SharedDocument document;
    std::string names = {};  ///< As `--names`. Empty for those in the files.
    std::shared_ptr<const Listing> listing = nullptr;
    std::shared_ptr<const views::OutlineRow> outline = nullptr;
    std::filesystem::path hf_assets = {};

    [[nodiscard]] const Checkpoint& checkpoint() const { return listing->checkpoint; }
    [[nodiscard]] const ModelMap& map() const { return *outline->map; }
    /// It copies the index: call it in a job.
    [[nodiscard]] Model model() const { return document->description.with(checkpoint()); }
    /// `tensor` is one of the checkpoint's, not a copy.
    [[nodiscard]] const MappedTensor& place_of(const Tensor& tensor) const;
    /// What the command line needs to see the same.
    [[nodiscard]] api::InputRequest input() const;
    [[nodiscard]] Spot spot_of(std::size_t cell) const;
};

using SharedView = std::shared_ptr<const BrowseView>;

[[nodiscard]] SharedView stored_view(const SharedDocument& document);

/// Throws what `--names` would. Call it in a job.
[[nodiscard]] SharedView translated_view(const SharedDocument& document, const std::string& names,
                                         const std::filesystem::path& hf_assets);

/// For each of `cells` of one view, those of another view of the same document that are made of the same shards. It
/// takes time in proportion to the checkpoint.
[[nodiscard]] std::vector<std::vector<std::size_t>> counterparts_of(std::span<const std::size_t> cells,
                                                                    const BrowseView& from, const BrowseView& to);

/// What a scan or a check holds against a tensor.
struct TensorMark {
    std::size_t tensor = 0;           ///< A position in the view's map.
    std::optional<std::size_t> cell;  ///< Unless it is of all that the tensor stacks.
    views::Tone tone = views::Tone::bad;
    std::string text = {};
};

struct Marks {
    /// By tensor, and for each the worst first.
    std::vector<TensorMark> tensors = {};
    views::RowMarks rows = {};  ///< For the view's outline.

    [[nodiscard]] std::span<const TensorMark> of(std::size_t tensor) const;
};

[[nodiscard]] TensorMark mark_of(const Anomaly& anomaly, const ModelMap& map);

/// `figures` and `faults` are of the document as it is stored.
[[nodiscard]] Marks marks_in(const BrowseView& view, const CheckpointFigures& figures,
                             std::span<const std::shared_ptr<const std::vector<Finding>>> faults);

}  // namespace shardwright::gui
