#include "app/gui/browse/group_panel.h"

#include <algorithm>
#include <map>

#include "core/base/units.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::OutlineRow;
using views::SeriesChart;
using views::shown;
using Kind = OutlineRow::Kind;

constexpr int chart_height = 240;

/// The row above, which is no range. Null at the top.
const OutlineRow* owner_of(const OutlineRow& row) {
    return row.parent != nullptr && row.parent->kind == Kind::range ? row.parent->parent : row.parent;
}

QString short_title(const OutlineRow& row) {
    const QString title = shown(row.title());
    return row.kind == Kind::rank ? 'r' + title.section(' ', 1, 1) : title;
}

std::vector<SeriesChart::Point> bars_of(const OutlineRow& parent) {
    std::vector<SeriesChart::Point> bars;
    bars.reserve(parent.children.size());
    for (const OutlineRow& part : parent.children) {
        bars.push_back({static_cast<double>(part.bytes), short_title(part),
                        shown(part.title() + ": " + format_bytes(part.bytes)),
                        part.is_damaged ? Tone::bad : Tone::accent});
    }
    return bars;
}

QString balance_of(const OutlineRow& parent) {
    std::vector<const OutlineRow*> parts = views::members_of(parent);
    std::erase_if(parts, [](const OutlineRow* part) { return part->tensor_count == 0; });
    if (parts.size() < 2 || parent.bytes == 0) return {};
    const OutlineRow& least = **std::ranges::min_element(parts, {}, &OutlineRow::bytes);
    const OutlineRow& most = **std::ranges::max_element(parts, {}, &OutlineRow::bytes);
    if (least.bytes == most.bytes) {
        return GroupPanel::tr("Each holds %1.").arg(shown(format_bytes(most.bytes)));
    }
    const double mean = static_cast<double>(parent.bytes) / static_cast<double>(parts.size());
    return GroupPanel::tr("Most: %1 in %2, which is %3 times the mean.\nLeast: %4 in %5.")
        .arg(shown(format_bytes(most.bytes)), shown(most.title()),
             QString::number(static_cast<double>(most.bytes) / mean, 'f', 2), shown(format_bytes(least.bytes)),
             shown(least.title()));
}

void add_dtypes(std::map<DType, Totals>& totals, const OutlineRow& row) {
    if (row.tensor == nullptr) {
        for (const OutlineRow& child : row.children) add_dtypes(totals, child);
        return;
    }
    ++totals[row.tensor->dtype].tensors;
    totals[row.tensor->dtype].bytes += row.bytes;
}

QString dtypes_of(const OutlineRow& row) {
    std::map<DType, Totals> totals;
    add_dtypes(totals, row);
    QStringList lines;
    for (const auto& [dtype, total] : totals) {
        lines << shown(fmt::format("{} · {} · {} elements · {}", name_of(dtype),
                                   counted(total.tensors, row.kind == Kind::group ? "tensor" : "shard"),
                                   format_magnitude(total.bytes / width_of(dtype)), format_bytes(total.bytes)));
    }
    return lines.join('\n');
}

}  // namespace

GroupPanel::GroupPanel(QWidget* parent) : QWidget(parent), chart_(new SeriesChart(SeriesChart::Style::histogram, {})) {
    chart_->setObjectName("sizes");
    chart_->setAccessibleName(tr("Sizes"));
    chart_->setMaximumHeight(chart_height);
    balance_->setObjectName("balance");
    dtypes_->setObjectName("dtypes");
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(0, 12, 0, 0);
    layout->addWidget(caption_);
    layout->addWidget(chart_, 100);
    layout->addWidget(balance_);
    layout->addSpacing(14);
    layout->addWidget(make_caption(tr("What it holds")));
    layout->addWidget(dtypes_);
    layout->addStretch(1);
    connect(chart_, &SeriesChart::pointClicked, this, [this](int bar) {
        const OutlineRow& part = charted_->children[bar];
        emit rowClicked(part.kind == Kind::range ? *views::members_of(part).front() : part);
    });
}

void GroupPanel::clear() {
    counter_.abandon();
    chart_->setPoints({});
    outline_ = nullptr;
    charted_ = nullptr;
}

void GroupPanel::showRow(const SharedOutline& outline, const OutlineRow& row) {
    const auto or_root = [&](const OutlineRow* found) { return found != nullptr ? found : outline.get(); };
    const bool is_among_its_like = row.kind != Kind::group;
    outline_ = outline;
    charted_ = is_among_its_like ? or_root(row.parent) : &row;
    caption_->setText(!is_among_its_like       ? tr("Bytes of its parts")
                      : row.kind == Kind::rank ? tr("Bytes by rank")
                                               : tr("Bytes by file"));
    chart_->setPoints(bars_of(*charted_));
    if (is_among_its_like) chart_->setHighlighted(&row - charted_->children.data());
    for (QLabel* label : {balance_, dtypes_}) label->clear();
    counter_.start([outline, counted_row = &row, whole = is_among_its_like ? or_root(owner_of(row)) : &row](
                       Progress&) { return std::pair(balance_of(*whole), dtypes_of(*counted_row)); },
                   [this](const std::pair<QString, QString>& texts) {
                       balance_->setText(texts.first);
                       dtypes_->setText(texts.second);
                   },
                   [this](const Error& error) { dtypes_->setText(shown(error.what())); });
}

}  // namespace shardwright::gui
