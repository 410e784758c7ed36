#include "app/gui/compare/diff_grid.h"

#include <algorithm>
#include <cmath>

#include "app/gui/common/disposal.h"
#include "app/gui/common/widgets.h"
#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::Shade;

/// Where most of a row is equal, its median is no scale for the rest.
Shade shade_of(const DiffEntry& entry, bool are_most_peers_equal) {
    if (entry.status == DiffStatus::equal) return {Shade::Kind::empty};
    if (entry.status == DiffStatus::unreadable || entry.status == DiffStatus::only_left) return {Shade::Kind::missing};
    if (!std::isfinite(entry.max_abs)) return {Shade::Kind::non_finite};
    const bool has_size = entry.relative_l2 > 0 && std::isfinite(entry.relative_l2);
    return has_size && !are_most_peers_equal ? Shade{Shade::Kind::ratio, entry.relative_l2} : Shade{Shade::Kind::other};
}

QString tip_on(const DiffEntry& entry) {
    const bool has_size = entry.status == DiffStatus::differs && entry.compared > 0;
    QString tip = views::shown(entry.name) + '\n' +
                  (has_size ? DiffGrid::tr("relative L2 %1").arg(views::number_text(entry.relative_l2))
                            : views::shown(entry.reason()));
    if (has_size && !std::isnan(entry.against_peers)) {
        tip += DiffGrid::tr(", %1× the row's median").arg(views::number_text(entry.against_peers, 2));
    }
    return tip;
}

}  // namespace

DiffGrid::DiffGrid(QWidget* parent) : QScrollArea(parent) {
    setObjectName("differences by layer");
    setAccessibleName(tr("Differences by layer"));
    setFrameShape(QFrame::NoFrame);
    setFocusPolicy(Qt::NoFocus);
    setWidgetResizable(true);
    auto* content = new QWidget;
    set_background(*content, "page");
    auto* column = new QVBoxLayout(content);
    column->setContentsMargins({});
    column->addWidget(grid_);
    column->addStretch();
    setWidget(content);
    grid_->setObjectName("layer grid");
    grid_->setContextMenuPolicy(Qt::CustomContextMenu);
    grid_->setLegend({views::LegendEntry::of_ratios(tr("relative L2 against the row's median")),
                      {{}, {{Shade::Kind::empty}}, tr("equal")},
                      {{}, {{Shade::Kind::other}}, tr("differs otherwise")},
                      {{}, {{Shade::Kind::missing}}, tr("missing")},
                      {{}, {{Shade::Kind::non_finite}}, tr("not finite")}});

    connect(grid_, &views::ModuleGrid::entryChosen, this,
            [this](std::size_t entry) { emit entryChosen(*shown_->entries[entry]); });
    connect(grid_, &views::ModuleGrid::entryActivated, this, &DiffGrid::entryActivated);
    connect(grid_, &QWidget::customContextMenuRequested, this,
            [this](const QPoint& at) { emit menuRequested(grid_->mapToGlobal(at)); });
}

DiffGrid::Arranged DiffGrid::arranged(const std::shared_ptr<const Triage>& triage, DiffSection section) {
    const ModelMap& map = triage->map;
    Arranged result{triage};
    std::vector<std::int64_t> surplus_of_equal(map.modules.size());
    for (const DiffEntry& entry : triage->in(section)) {
        if (!entry.cell) continue;
        result.entries.push_back(&entry);
        surplus_of_equal[map.tensor_of(*entry.cell).module] += entry.status == DiffStatus::equal ? 1 : -1;
    }
    std::ranges::sort(result.entries, {}, &DiffEntry::cell);
    std::vector<views::ModuleTable::Entry> cells;
    cells.reserve(result.entries.size());
    for (const DiffEntry* entry : result.entries) {
        const Cell& cell = map.cells[entry->cell.value_or(0)];
        const std::size_t module = map.tensors[cell.tensor].module;
        cells.push_back({module, cell.layer, cell.expert, shade_of(*entry, surplus_of_equal[module] >= 0)});
    }
    std::vector<std::string> labels(map.modules.size());
    std::ranges::transform(map.modules, labels.begin(), &Module::label);
    result.table = views::ModuleTable::of(labels, cells, true);
    return result;
}

void DiffGrid::setEntries(const std::shared_ptr<const Triage>& triage, DiffSection section) {
    if (std::exchange(wanted_, {triage, section}) == std::pair(triage, section)) return;
    arranger_.start([triage, section](Progress&) { return share_off_thread(arranged(triage, section)); },
                    [this](const std::shared_ptr<const Arranged>& made) {
                        shown_ = made;
                        grid_->setTable({made, &made->table},
                                        [made](std::size_t entry) { return tip_on(*made->entries[entry]); });
                        setCurrent(current_);
                    },
                    [this](const Error&) { grid_->setTable(nullptr); });
}

void DiffGrid::setCurrent(std::optional<std::size_t> cell) {
    current_ = cell;
    const auto found = std::ranges::lower_bound(shown_->entries, cell, {}, &DiffEntry::cell);
    if (found == shown_->entries.end() || (*found)->cell != cell) return grid_->setHighlighted(std::nullopt);
    const auto entry = static_cast<std::size_t>(found - shown_->entries.begin());
    grid_->setHighlighted(entry);
    const QPoint middle = grid_->rectOf(entry).center().toPoint();
    ensureVisible(middle.x(), middle.y(), 0, fontMetrics().height());
}

QRectF DiffGrid::rectOf(std::string_view name) const {
    const auto found = std::ranges::find(shown_->entries, name, &DiffEntry::name);
    return grid_->rectOf(static_cast<std::size_t>(found - shown_->entries.begin()));
}

}  // namespace shardwright::gui
