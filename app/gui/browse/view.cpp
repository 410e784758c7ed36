#include "app/gui/browse/view.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "app/gui/common/disposal.h"

namespace shardwright::gui {
namespace {

/// A transform may cut a shard, and its parts keep this.
using StoredAt = std::pair<const ByteSource*, std::int64_t>;

bool may_be_the_same(const Cell& a, const Cell& b) {
    return (!a.layer || !b.layer || a.layer == b.layer) && (!a.expert || !b.expert || a.expert == b.expert);
}

/// Calls `visit` with each cell of the tensor that `shard` has a part of.
void for_cells_of(const Shard& shard, const MappedTensor& tensor, const std::function<void(std::size_t)>& visit) {
    if (!lies_inside(shard.box, tensor.shape) || volume(shard.box.shape) == 0) return;
    const auto extent = [&](const Members& members) { return members.axis ? shard.box.shape[*members.axis] : 1; };
    const std::size_t first = tensor.cell_at(shard.box.origin);
    for (std::int64_t layer = 0; layer < extent(tensor.layers); ++layer) {
        for (std::int64_t expert = 0; expert < extent(tensor.experts); ++expert) {
            visit(first + layer * tensor.experts.extent() + expert);
        }
    }
}

void add_finding(std::vector<TensorMark>& marks, const Finding& finding, std::size_t position, const ModelMap& map) {
    const MappedTensor& tensor = map.tensors[position];
    const std::string text = finding.message;
    if (!tensor.is_stacked()) return marks.push_back({position, tensor.first_cell, views::Tone::bad, text});
    if (finding.index && lies_inside({*finding.index, Dims(finding.index->size(), 1)}, tensor.shape)) {
        return marks.push_back({position, tensor.cell_at(*finding.index), views::Tone::bad, text});
    }
    std::set<std::size_t> cells;
    for (const Shard& shard : tensor.source->shards()) {
        const bool is_named = finding.file.empty() ? finding.rank != unknown_rank && finding.rank == shard.rank
                                                   : finding.file == shard.file->name();
        if (is_named) for_cells_of(shard, tensor, [&](std::size_t cell) { cells.insert(cell); });
    }
    for (const std::size_t cell : cells) marks.push_back({position, cell, views::Tone::bad, text});
    if (cells.empty()) marks.push_back({position, std::nullopt, views::Tone::bad, text});
}

std::vector<TensorMark> stored_marks(const ModelMap& map, const CheckpointFigures& figures,
                                     std::span<const std::shared_ptr<const std::vector<Finding>>> faults) {
    std::vector<TensorMark> marks;
    marks.reserve(figures.anomalies.size());
    for (const Anomaly& anomaly : figures.anomalies) marks.push_back(mark_of(anomaly, map));
    if (faults.empty()) return marks;
    std::unordered_map<std::string_view, std::size_t> positions;
    for (const MappedTensor& tensor : map.tensors) positions.emplace(tensor.name, &tensor - map.tensors.data());
    for (const auto& findings : faults) {
        for (const Finding& finding : *findings) {
            for (const std::string& name :
                 finding.tensor.empty() ? std::span(finding.tensors) : std::span(&finding.tensor, 1)) {
                const auto found = positions.find(name);
                if (found != positions.end()) add_finding(marks, finding, found->second, map);
            }
        }
    }
    return marks;
}

std::vector<TensorMark> carried_over(const std::vector<TensorMark>& marks, const BrowseView& to) {
    const SharedView from = stored_view(to.document);
    std::vector<std::size_t> cells;
    std::vector<const TensorMark*> owners;
    for (const TensorMark& mark : marks) {
        const MappedTensor& tensor = from->map().tensors[mark.tensor];
        for (std::size_t i = 0; i < (mark.cell ? 1 : tensor.cell_count()); ++i) {
            cells.push_back(mark.cell.value_or(tensor.first_cell + i));
            owners.push_back(&mark);
        }
    }
    const auto counterparts = counterparts_of(cells, *from, to);
    std::vector<TensorMark> carried;
    for (std::size_t i = 0; i < cells.size(); ++i) {
        for (const std::size_t cell : counterparts[i]) {
            carried.push_back({to.map().cells[cell].tensor, cell, owners[i]->tone,
                               "In " + from->map().name_of(cells[i]) + ", which it is a part of: " + owners[i]->text});
        }
    }
    return carried;
}

/// Returns the worst at or below `row`.
const TensorMark* mark_rows(Marks& marks, const views::OutlineRow& row, const ModelMap& map) {
    const TensorMark* worst = nullptr;
    if (row.tensor != nullptr) {
        const bool is_whole = row.kind == views::OutlineRow::Kind::tensor;
        const auto own = marks.of(map.cells[row.cell].tensor);
        const auto found = std::ranges::find_if(
            own, [&](const TensorMark& mark) { return is_whole || (mark.cell && row.has_cell(*mark.cell)); });
        if (found == own.end()) return nullptr;
        worst = &*found;
    }
    for (const views::OutlineRow& child : row.children) {
        const TensorMark* below = mark_rows(marks, child, map);
        if (below != nullptr && (worst == nullptr || below->tone > worst->tone)) worst = below;
    }
    if (worst != nullptr) marks.rows[&row] = {worst->tone, worst->text};
    return worst;
}

}  // namespace

const MappedTensor& BrowseView::place_of(const Tensor& tensor) const {
    return map().tensors[&tensor - checkpoint().tensors.data()];
}

api::InputRequest BrowseView::input() const {
    api::InputRequest request = document->place.input();
    request.names = names;
    request.hf_assets = hf_assets;
    return request;
}

Spot BrowseView::spot_of(std::size_t cell) const {
    return {map().tensor_of(cell).name, map().cells[cell].layer, map().cells[cell].expert};
}

SharedView stored_view(const SharedDocument& document) {
    return std::make_shared<BrowseView>(
        BrowseView{document, {}, {document, &document->listing}, {document, &document->names}});
}

SharedView translated_view(const SharedDocument& document, const std::string& names,
                           const std::filesystem::path& hf_assets) {
    BrowseView view{.document = document, .names = names, .hf_assets = hf_assets};
    view.listing = share_off_thread(list(api::apply_input_options(document->source(), view.input())));
    const auto both = share_off_thread(std::pair(view.listing, views::outline_by_name(*view.listing)));
    view.outline = {both, &both->second};
    return std::make_shared<BrowseView>(std::move(view));
}

std::vector<std::vector<std::size_t>> counterparts_of(std::span<const std::size_t> cells, const BrowseView& from,
                                                      const BrowseView& to) {
    std::unordered_multimap<std::size_t, std::size_t> positions;
    std::set<std::size_t> tensors;
    for (std::size_t i = 0; i < cells.size(); ++i) {
        positions.emplace(cells[i], i);
        tensors.insert(from.map().cells[cells[i]].tensor);
    }
    std::map<StoredAt, std::set<std::size_t>> wanted;
    for (const std::size_t position : tensors) {
        const MappedTensor& tensor = from.map().tensors[position];
        for (const Shard& shard : tensor.source->shards()) {
            for_cells_of(shard, tensor, [&](std::size_t cell) {
                for (auto [at, end] = positions.equal_range(cell); at != end; ++at) {
                    wanted[{shard.file.get(), shard.offset}].insert(at->second);
                }
            });
        }
    }
    std::vector<std::vector<std::size_t>> found(cells.size());
    for (const MappedTensor& tensor : to.map().tensors) {
        for (const Shard& shard : tensor.source->shards()) {
            const auto same = wanted.find({shard.file.get(), shard.offset});
            if (same == wanted.end()) continue;
            for_cells_of(shard, tensor, [&](std::size_t cell) {
                for (const std::size_t i : same->second) {
                    const bool is_new = std::ranges::count(found[i], cell) == 0;
                    if (is_new && may_be_the_same(from.map().cells[cells[i]], to.map().cells[cell])) {
                        found[i].push_back(cell);
                    }
                }
            });
        }
    }
    return found;
}

std::span<const TensorMark> Marks::of(std::size_t tensor) const {
    const auto found = std::ranges::equal_range(tensors, tensor, {}, &TensorMark::tensor);
    return {found.begin(), found.end()};
}

TensorMark mark_of(const Anomaly& anomaly, const ModelMap& map) {
    return {map.cells[anomaly.cell].tensor, anomaly.cell,
            anomaly.status == CheckStatus::fail ? views::Tone::bad : views::Tone::warning,
            anomaly.title + (anomaly.detail.empty() ? "" : " · " + anomaly.detail)};
}

Marks marks_in(const BrowseView& view, const CheckpointFigures& figures,
               std::span<const std::shared_ptr<const std::vector<Finding>>> faults) {
    Marks marks{stored_marks(*view.document->names.map, figures, faults)};
    if (!view.names.empty()) marks.tensors = carried_over(marks.tensors, view);
    std::ranges::stable_sort(marks.tensors, [](const TensorMark& a, const TensorMark& b) {
        return a.tensor != b.tensor ? a.tensor < b.tensor : a.tone > b.tone;
    });
    if (!marks.tensors.empty()) mark_rows(marks, *view.outline, view.map());
    return marks;
}

}  // namespace shardwright::gui
