#include "app/gui/browse/statistics_panel.h"

#include <algorithm>
#include <cmath>

#include "app/gui/common/report_lines.h"
#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::count_text;
using views::number_text;
using views::SeriesChart;
using views::shown;

constexpr int most_figures = 8;
constexpr std::size_t most_oddities = 3;
/// So that holding an arrow key in the tree starts no reading.
constexpr std::chrono::milliseconds browsing_pause(60);

SeriesChart* make_chart(SeriesChart::Style style, const QString& name) {
    auto* chart = new SeriesChart(style, [](double value) { return number_text(value, 5); });
    chart->setObjectName(name.toLower());
    chart->setAccessibleName(name);
    return chart;
}

std::vector<SeriesChart::Point> bars_of(const Statistics& statistics) {
    const Histogram& histogram = statistics.histogram;
    std::vector<SeriesChart::Point> bars;
    for (const std::int64_t count : histogram.counts) {
        const double from = histogram.start + static_cast<double>(bars.size()) * histogram.bin_width;
        const QString range =
            QObject::tr("%1 to %2").arg(number_text(from, 4), number_text(from + histogram.bin_width, 4));
        bars.push_back({static_cast<double>(count), from == 0 ? "0" : "", range + ": " + count_text(count)});
    }
    if (bars.empty()) return bars;
    bars.front().label = number_text(static_cast<double>(statistics.min));
    bars.back().label = number_text(static_cast<double>(statistics.max));
    return bars;
}

QString shard_text(const Shard& shard) {
    const QString file = shown(shard.file->name());
    return shard.rank == unknown_rank ? QObject::tr("The shard in %1").arg(file)
                                      : QObject::tr("The shard of rank %1 (%2)").arg(shard.rank).arg(file);
}

QString step_text(const api::HistoryStep& step) {
    return step.number ? QString::number(*step.number) : shown(step.path.filename().string());
}

}  // namespace

StatisticsPanel::StatisticsPanel(QWidget* parent)
    : QWidget(parent),
      histogram_(make_chart(SeriesChart::Style::histogram, tr("Histogram"))),
      norms_(make_chart(SeriesChart::Style::line, tr("Norms"))) {
    reader_.setPause(browsing_pause);
    oddities_->setObjectName("oddities");
    auto* heading = new QHBoxLayout;
    heading->addWidget(caption_);
    heading->addStretch();
    heading->addWidget(new ActivityBar(reader_, Qt::Horizontal), 100);
    for (const QString& name : {tr("Slice"), tr("Tensor"), tr("Steps")}) {
        QPushButton* button = make_toggle(name, "tab");
        button->setObjectName("of " + name.toLower());
        scopes_->addButton(button, static_cast<int>(scopes_->buttons().size()));
        heading->addWidget(button);
    }
    auto* grid = new QGridLayout;
    grid->setVerticalSpacing(1);
    grid->setHorizontalSpacing(18);
    for (SeriesChart* chart : {histogram_, norms_}) grid->addWidget(chart, 0, 0, most_figures, 1);
    for (int row = 0; row < most_figures; ++row) {
        const auto [name, value] = figures_.emplace_back(make_label({}, Tone::muted), make_label());
        value->setTextInteractionFlags(Qt::TextSelectableByMouse);
        grid->addWidget(name, row, 1);
        value->setAlignment(Qt::AlignRight | Qt::AlignVCenter);
        grid->addWidget(value, row, 2);
    }
    grid->setColumnStretch(0, 1);
    for (const int column : {1, 2}) grid->setColumnMinimumWidth(column, fontMetrics().horizontalAdvance("subnormal"));
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(4);
    layout->addLayout(heading);
    layout->addLayout(grid, 1);
    layout->addWidget(oddities_);
    heading->addStrut(fontMetrics().height() + 12);
    setSizePolicy(QSizePolicy::Preferred, QSizePolicy::Maximum);

    connect(scopes_, &QButtonGroup::idClicked, this, [this](int id) {
        chosen_ = static_cast<Scope>(id);
        read();
        emit scopeChanged();
    });
}

void StatisticsPanel::showTensor(const SharedDocument& document, const Tensor& tensor, const Box& slice) {
    const Place& place = document->place;
    const bool is_same = tensor.source == tensor_.source && tensor.name == tensor_.name;
    const Scope before = scope();
    place_ = place;
    document_ = document;
    tensor_ = tensor;
    slice_ = slice;
    scopes_->button(static_cast<int>(Scope::slice))->setVisible(slice != Box::whole(tensor.shape));
    scopes_->button(static_cast<int>(Scope::steps))->setVisible(!place.run.empty());
    scopes_->button(static_cast<int>(Scope::tensor))
        ->setVisible(slice != Box::whole(tensor.shape) || !place.run.empty());
    if (!is_same || scope() != before || scope() == Scope::slice) read();
}

StatisticsPanel::Scope StatisticsPanel::scope() const {
    if (chosen_ == Scope::steps && !place_.run.empty()) return Scope::steps;
    return chosen_ == Scope::tensor || slice_ == Box::whole(tensor_.shape) ? Scope::tensor : Scope::slice;
}

void StatisticsPanel::showEvent(QShowEvent* /*event*/) {
    if (is_stale_) read();
}

void StatisticsPanel::hideEvent(QHideEvent* /*event*/) {
    is_stale_ = is_stale_ || reader_.isRunning();
    reader_.abandon();
}

void StatisticsPanel::read() {
    const auto id = static_cast<int>(scope());
    scopes_->button(id)->setChecked(true);
    caption_->setText(QStringList{tr("Distribution of this slice"), tr("Distribution"), tr("L2 norm by step")}[id]);
    histogram_->setVisible(scope() != Scope::steps);
    norms_->setVisible(scope() == Scope::steps);
    for (SeriesChart* chart : {histogram_, norms_}) chart->setPoints({});
    showFigures({});
    oddities_->setLines({});
    is_stale_ = !isVisible();
    if (is_stale_) return;
    const auto failed = [this](const Error& error) {
        const bool is_cancelled = error.kind() == ErrorKind::cancelled;
        oddities_->setLines(
            {{is_cancelled ? tr("Cancelled.") : shown(error.what()), is_cancelled ? Tone::muted : Tone::bad}});
    };
    if (scope() == Scope::steps) {
        return reader_.start([request = api::HistoryRequest{{place_.run}, tensor_.name}](
                                 Progress& progress) { return api::run_history(request, progress); },
                             [this](const api::History& history) { showHistory(history); }, failed);
    }
    reader_.start(
        [document = document_.lock(), tensor = tensor_,
         box = scope() == Scope::slice ? slice_ : Box::whole(tensor_.shape)](Progress& progress) {
            return api::run_stats(tensor, box, {}, progress, document ? &document->checkpoint() : nullptr);
        },
        [this](const api::StatsResult& result) { showStatistics(result); }, failed);
}

void StatisticsPanel::showStatistics(const api::StatsResult& result) {
    const TensorStatistics& tensor = result.tensors.front();
    const Statistics& all = tensor.statistics;
    const auto figure = [&](long double value) {
        return all.finite() > 0 ? number_text(static_cast<double>(value), 4) : "–";
    };
    const auto share = [&](std::int64_t count) {
        return views::percent_text(static_cast<double>(count) /
                                   static_cast<double>(std::max<std::int64_t>(all.count, 1)));
    };
    histogram_->setPoints(bars_of(all), tr("No finite numbers"));
    showFigures({{tr("min"), figure(all.min)},
                 {tr("max"), figure(all.max)},
                 {tr("mean"), figure(all.mean)},
                 {tr("std"), figure(all.deviation)},
                 {tr("L2 norm"), figure(all.norm)},
                 {tr("zeros"), share(all.zeros)},
                 {tr("subnormal"), share(all.subnormals)},
                 {tr("NaN / Inf"), count_text(all.nans) + " / " + count_text(all.infinities)}});
    if (!tensor.unreadable.empty()) caption_->setText(tr("Distribution of what could be read"));
    if (all.non_finite() > 0) set_tone(*figures_.back().second, Tone::bad);

    Lines lines;
    add_lines(lines, result.warnings, Tone::bad);
    if (lines.empty() && !tensor.unreadable.empty()) lines.push_back({shown(tensor.unreadable), Tone::bad});
    for (const Flaw& flaw : tensor.flaws) {
        const auto tells_it = [&](const ShardStatistics& shard) {
            return flaw.shard && shard.shard.box == flaw.shard->box && !shard.oddity.empty();
        };
        // The figures count what is not finite.
        if (flaw.is_of_non_finite() || std::ranges::any_of(tensor.shards, tells_it)) continue;
        lines.push_back({(flaw.shard ? shard_text(*flaw.shard) : tr("The tensor")) + " " + shown(flaw.text),
                         flaw.status == CheckStatus::fail ? Tone::bad : Tone::warning});
    }
    for (const ShardStatistics& shard : tensor.shards) {
        if (!shard.oddity.empty()) {
            lines.push_back({shard_text(shard.shard) + " " + shown(shard.oddity), Tone::warning});
        }
    }
    oddities_->setLines(abridged(std::move(lines), most_oddities));
}

void StatisticsPanel::showHistory(const api::History& history) {
    Lines lines;
    add_lines(lines, history.warnings, Tone::warning);
    oddities_->setLines(abridged(std::move(lines), most_oddities));
    if (history.tensors.empty() || history.tensors.front().points.empty()) {
        return norms_->setPoints({}, tr("No step has it"));
    }

    const std::vector<api::HistoryPoint>& points = history.tensors.front().points;
    std::vector<SeriesChart::Point> line;
    for (const api::HistoryPoint& point : points) {
        const QString step = step_text(history.steps[point.step]);
        QString tip = tr("step %1: %2").arg(step, number_text(point.norm, 6));
        if (point.relative_change) {
            tip += '\n' + tr("changed by %1 of its norm").arg(number_text(*point.relative_change));
        }
        if (point.non_finite > 0) tip += '\n' + tr("%1 NaN or infinite").arg(count_text(point.non_finite));
        line.push_back({point.non_finite > 0 ? NAN : point.norm, step, tip});
    }
    norms_->setPoints(std::move(line));
    const auto broken = std::ranges::find_if(points, [](const auto& point) { return point.non_finite > 0; });
    const auto jump = std::ranges::max_element(points, {}, &api::HistoryPoint::relative_change);
    const std::optional<double> most_change = jump->relative_change;
    showFigures(
        {{tr("steps"), QString::number(points.size())},
         {tr("first norm"), number_text(points.front().norm, 5)},
         {tr("last norm"), number_text(points.back().norm, 5)},
         {tr("largest change"), most_change ? views::percent_text(*most_change) : "–"},
         {tr("at step"), most_change ? step_text(history.steps[jump->step]) : "–"},
         {tr("first NaN / Inf"), broken == points.end() ? tr("none") : step_text(history.steps[broken->step])}});
}

void StatisticsPanel::showFigures(const Figures& figures) {
    for (std::size_t row = 0; row < figures_.size(); ++row) {
        const auto [name, value] = figures_[row];
        name->setText(row < figures.size() ? figures[row].first : QString());
        value->setText(row < figures.size() ? figures[row].second : QString());
        value->setObjectName(name->text());
        value->setAccessibleDescription(name->text());
        set_tone(*value, Tone::plain);
    }
}

}  // namespace shardwright::gui
