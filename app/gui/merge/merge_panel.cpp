#include "app/gui/merge/merge_panel.h"

#include <QHeaderView>
#include <algorithm>
#include <map>

#include "core/analysis/model_map.h"
#include "views/numbers.h"
#include "views/share_bar_delegate.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::SeriesChart;
using views::shown;

SeriesChart* make_chart(const char* name) {
    auto* chart = new SeriesChart(SeriesChart::Style::bars,
                                  [](double share) { return views::number_text(100 * share, 2) + " %"; });
    chart->setObjectName(name);
    return chart;
}

/// A layer's number, or else a name: a weight outside the layers, or one that stacks them all, has a bar of its own.
using Bar = std::pair<std::optional<std::int64_t>, std::string>;

Bar bar_of(const std::string& weight) {
    const std::optional<std::int64_t> layer = LayerName::of(weight).layer;
    return {layer, layer ? "" : weight};
}

MapTrio::Side side_of(const Checkpoint& checkpoint, const std::string& name) {
    const Tensor* tensor = checkpoint.find_tensor(name);
    if (tensor == nullptr) return {std::nullopt, {}, MergePanel::tr("It has no tensor of this name")};
    return {*tensor, checkpoint.mesh};
}

}  // namespace

MergePanel::MergePanel(QWidget* parent)
    : QWidget(parent),
      charts_{
          {{make_chart("update chart"), &lora::Figures::update}, {make_chart("loss chart"), &lora::Figures::lost}}} {
    table_->setItemDelegateForColumn(MergeTableModel::update_column, new views::ShareBarDelegate(Tone::accent, this));
    table_->setItemDelegateForColumn(MergeTableModel::lost_column, new views::ShareBarDelegate(Tone::warning, this));
    table_->header()->setSectionResizeMode(MergeTableModel::name_column, QHeaderView::Stretch);
    table_->setColumnWidth(MergeTableModel::how_column, fontMetrics().horizontalAdvance("LoRA r128 × 0.125") + 16);
    for (const int column : {MergeTableModel::update_column, MergeTableModel::lost_column}) {
        table_->setColumnWidth(column, fontMetrics().horizontalAdvance("> 99.9 %") + 20);
    }
    auto* grid = new QGridLayout(figures_);
    grid->setContentsMargins(0, 8, 0, 4);
    grid->setHorizontalSpacing(20);
    grid->setVerticalSpacing(2);
    const std::array titles{tr("Update, by layer"), tr("Lost, by layer")};
    for (int i = 0; i < std::ssize(charts_); ++i) {
        grid->addWidget(make_caption(titles[i]), 0, i);
        grid->addWidget(charts_[i].chart, 1, i);
        grid->setColumnStretch(i, 1);
        charts_[i].chart->setAccessibleName(titles[i]);
        connect(charts_[i].chart, &SeriesChart::pointClicked, this,
                [this, i](int bar) { select(charts_[i].weights[bar]); });
    }
    // All three stand beside the form in the smallest window.
    for (views::HeatMap* map : maps_->findChildren<views::HeatMap*>()) map->setMinimumWidth(96);
    maps_->layout()->setContentsMargins(0, 6, 0, 0);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    QWidget* scroller = scrolling(make_splitter(Qt::Vertical, {table_, figures_, maps_}, {1700, 1150, 2350}));
    scroller->setFocusPolicy(Qt::NoFocus);
    layout->addWidget(scroller);
    table_->setMinimumHeight(5 * (fontMetrics().height() + 9));
    table_->header()->setSortIndicator(-1, Qt::AscendingOrder);
    table_->setSortingEnabled(true);
    connect(model_, &MergeTableModel::sorted, this, [this] { select(chosen_); });
    connect(table_->selectionModel(), &QItemSelectionModel::currentRowChanged, this, &MergePanel::showCurrent);
    showPreview(nullptr);
}

void MergePanel::resizeEvent(QResizeEvent* /*event*/) {
    // The weights' names need the room more.
    table_->setColumnHidden(MergeTableModel::how_column, width() < 80 * fontMetrics().averageCharWidth());
}

void MergePanel::showPreview(std::shared_ptr<const api::MergePreview> preview) {
    preview_ = std::move(preview);
    showReport(preview_ ? preview_->report : lora::Report());
    setVisible(preview_ != nullptr);
}

void MergePanel::showReport(const lora::Report& report) {
    model_->setReport(report);
    for (LayerChart& chart : charts_) fill(chart);
    figures_->setVisible(report.unmergeable.empty());
    if (!report.unmergeable.empty() || !select(chosen_)) table_->setCurrentIndex(model_->index(0, 0));
    if (!table_->currentIndex().isValid()) maps_->clear();
}

void MergePanel::fill(LayerChart& chart) const {
    std::map<Bar, std::pair<double, std::string>> largest;
    for (const lora::WeightReport& weight : model_->report().weights) {
        if (!weight.figures) continue;
        const double figure = (*weight.figures).*chart.figure;
        auto& held = largest.try_emplace(bar_of(weight.name), figure, weight.name).first->second;
        if (!(figure <= held.first)) held = {figure, weight.name};
    }
    std::vector<SeriesChart::Point> bars;
    chart.weights.clear();
    for (const auto& [key, held] : largest) {
        const auto& [figure, name] = held;
        const bool is_loss = chart.figure == &lora::Figures::lost;
        bars.push_back({figure, key.first ? QString::number(*key.first) : "–",
                        shown(name) + '\n' + views::percent_text(figure),
                        is_loss && figure > lora::large_loss ? Tone::warning : Tone::accent});
        chart.weights.push_back(name);
    }
    chart.chart->setPoints(std::move(bars), tr("Not measured"));
}

bool MergePanel::select(std::string_view weight) {
    const int row = model_->rowOf(weight);
    if (row >= 0) table_->setCurrentIndex(model_->index(row, 0));
    return row >= 0;
}

void MergePanel::showCurrent() {
    const int row = table_->currentIndex().row();
    if (const lora::UnmergeableTensor* misfit = model_->misfitAt(row)) {
        maps_->showText(shown(misfit->tensor), shown(misfit->reason), Tone::bad);
    } else if (const lora::WeightReport* weight = model_->weightAt(row); weight != nullptr && preview_) {
        chosen_ = weight->name;
        for (const LayerChart& chart : charts_) {
            const auto bar = std::ranges::find(chart.weights, bar_of(chosen_), bar_of);
            chart.chart->setHighlighted(
                bar == chart.weights.end() ? std::nullopt : std::optional<std::size_t>(bar - chart.weights.begin()));
        }
        maps_->showSides(shown(chosen_), side_of(preview_->base, chosen_), side_of(preview_->merged, chosen_));
    }
}

}  // namespace shardwright::gui
