#include "app/gui/browse/statistics_panel.h"

#include <algorithm>
#include <cmath>

#include "app/gui/common/device_box.h"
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
/// The map reads less by itself, which is sooner than the figures begin.
constexpr std::int64_t fewest_elements_read_once = 1 << 18;
/// Down and across. The map joins them to suit its size.
constexpr std::int64_t finest_cells = 512;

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

std::vector<SeriesChart::Point> bars_of(const Magnitudes& magnitudes) {
    std::vector<SeriesChart::Point> bars;
    for (const std::int64_t count : magnitudes.counts) {
        const int exponent = magnitudes.first + static_cast<int>(bars.size()) * magnitudes.step;
        const QString from = number_text(std::exp2(exponent), 2);
        const QString range = QObject::tr("%1 to %2").arg(from, number_text(std::exp2(exponent + magnitudes.step), 2));
        const bool is_labelled =
            bars.empty() || bars.size() + 1 == magnitudes.counts.size() || bars.size() == magnitudes.counts.size() / 2;
        bars.push_back({static_cast<double>(count), is_labelled ? from : "", range + ": " + count_text(count)});
    }
    return bars;
}

struct Reading {
    api::StatsResult result;
    Magnitudes magnitudes = {};
    std::shared_ptr<const Picture> picture = nullptr;
};

/// One pass over `box` gives the figures, the magnitudes, and the picture if the box is that of a `plane`.
Reading read_once(const BrowseView& view, const Tensor& tensor, const Box& box, const std::optional<Plane>& plane,
                  bool is_logarithmic, Progress& progress) {
    std::optional<PictureCollector> collector;
    if (plane) {
        collector.emplace(PictureRequest{tensor, std::nullopt, *plane, plane->area(), {finest_cells, finest_cells}});
    }
    MagnitudeCounter counter;
    const auto take = [&](const Tile& tile) {
        Box part = tile.box;
        std::ranges::transform(part.origin, box.origin, part.origin.begin(), std::plus());
        if (collector) collector->add(part, tile.bytes.data());
        if (is_logarithmic) counter.add(tensor.dtype, tile.bytes);
    };
    const Model model = view.model();
    Reading reading{api::run_stats(tensor, box, NamedDevice().engine(), progress, &model, take)};
    // Around damage, some tiles come twice and others never.
    if (!reading.result.tensors.front().unreadable.empty()) return reading;
    reading.magnitudes = counter.result();
    if (collector) reading.picture = std::make_shared<Picture>(collector->result());
    return reading;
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
    heading->addWidget(caption_, 100);
    heading->addWidget(new ActivityBar(reader_, Qt::Horizontal), 100);
    for (const QString& name : {tr("Slice"), tr("Tensor"), tr("Steps")}) {
        QPushButton* button = make_toggle(name, "tab");
        button->setObjectName("of " + name.toLower());
        scopes_->addButton(button, static_cast<int>(scopes_->buttons().size()));
        heading->addWidget(button);
    }
    grid_->setVerticalSpacing(1);
    grid_->setHorizontalSpacing(12);
    for (int row = 0; row < most_figures; ++row) {
        QLabel* value = figures_.emplace_back(make_label({}, Tone::muted), make_label()).second;
        value->setTextInteractionFlags(Qt::TextSelectableByMouse);
        value->setAlignment(Qt::AlignRight | Qt::AlignVCenter);
        value->setMinimumWidth(fontMetrics().horizontalAdvance("−0.00000"));
    }
    grid_->setColumnStretch(0, 1);
    grid_->setColumnMinimumWidth(1, fontMetrics().horizontalAdvance("L2 norm"));
    setLow(false);
    norms_->setCursor(Qt::PointingHandCursor);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(4);
    layout->addLayout(heading);
    layout->addLayout(grid_, 1);
    layout->addWidget(oddities_);
    heading->addStrut(fontMetrics().height() + 12);
    setSizePolicy(QSizePolicy::Preferred, QSizePolicy::Maximum);

    connect(scopes_, &QButtonGroup::idClicked, this, [this](int id) {
        chosen_ = static_cast<Scope>(id);
        read();
        emit scopeChanged();
    });
    connect(norms_, &SeriesChart::pointClicked, this,
            [this](int point) { emit stepClicked(std::filesystem::path(steps_.at(point))); });
}

void StatisticsPanel::setLow(bool is_low) {
    const int rows = is_low ? most_figures / 2 : most_figures;
    if (std::exchange(figure_rows_, rows) == rows) return;
    const auto put = [this](QWidget* widget, int row, int column, int height) {
        grid_->removeWidget(widget);
        grid_->addWidget(widget, row, column, height, 1);
    };
    for (SeriesChart* chart : {histogram_, norms_}) {
        put(chart, 0, 0, rows);
        chart->setMinimumWidth(60);
        chart->setMaximumHeight(is_low ? rows * (fontMetrics().height() + 2) : QWIDGETSIZE_MAX);
    }
    for (int i = 0; i < most_figures; ++i) {
        put(figures_[i].first, i % rows, 1 + i / rows * 2, 1);
        put(figures_[i].second, i % rows, 2 + i / rows * 2, 1);
    }
}

void StatisticsPanel::showTensor(const SharedView& view, const Tensor& tensor, const Plane& plane, bool is_of_all) {
    const bool is_same = tensor.source == tensor_.source && tensor.name == tensor_.name && view == view_.lock();
    const bool is_same_plane = plane == plane_;
    const Scope before = scope();
    if (std::exchange(is_of_all_, is_of_all) != is_of_all && chosen_ != Scope::steps) {
        chosen_ = is_of_all ? Scope::tensor : Scope::slice;
    }
    run_ = view->document->place.run;
    view_ = view;
    tensor_ = tensor;
    plane_ = plane;
    const bool is_part = plane.box != Box::whole(tensor.shape);
    scopes_->button(static_cast<int>(Scope::slice))->setVisible(is_part);
    scopes_->button(static_cast<int>(Scope::steps))->setVisible(!run_.empty());
    scopes_->button(static_cast<int>(Scope::tensor))->setVisible(is_part || !run_.empty());
    if (!is_same || scope() != before || (scope() == Scope::slice && !is_same_plane)) return read();
    if (!is_same_plane) emit pictureRead(nullptr);
}

void StatisticsPanel::setLogarithmic(bool is_logarithmic) {
    if (std::exchange(is_logarithmic_, is_logarithmic) != is_logarithmic && scope() != Scope::steps) read();
}

StatisticsPanel::Scope StatisticsPanel::scope() const {
    if (chosen_ == Scope::steps && !run_.empty()) return Scope::steps;
    return chosen_ == Scope::tensor || plane_.box == Box::whole(tensor_.shape) ? Scope::tensor : Scope::slice;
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
    steps_.clear();
    emit pictureRead(nullptr);
    const SharedView view = view_.lock();
    is_stale_ = !isVisible() || !view;
    if (is_stale_) return reader_.abandon();
    const auto failed = [this](const Error& error) {
        const bool is_cancelled = error.kind() == ErrorKind::cancelled;
        oddities_->setLines(
            {{is_cancelled ? tr("Cancelled.") : shown(error.what()), is_cancelled ? Tone::muted : Tone::bad}});
        emit pictureRead(nullptr);
    };
    if (scope() != Scope::steps) return measure(failed);
    reader_.start(
        [request = api::HistoryRequest{{.path = run_, .names = view->names, .hf_assets = view->hf_assets},
                                       tensor_.name}](Progress& progress) {
            api::HistoryRequest limited = request;
            limited.engine = NamedDevice().engine();
            return api::run_history(limited, progress);
        },
        [this](const api::History& history) { showHistory(history); }, failed);
}

void StatisticsPanel::measure(const JobRunner::Failed& failed) {
    const Box box = scope() == Scope::slice ? plane_.box : Box::whole(tensor_.shape);
    const bool draws = box == plane_.box && volume(box.shape) >= fewest_elements_read_once;
    if (draws) emit pictureExpected();
    reader_.start([view = view_.lock(), tensor = tensor_, box, plane = draws ? std::optional(plane_) : std::nullopt,
                   is_logarithmic = is_logarithmic_](
                      Progress& progress) { return read_once(*view, tensor, box, plane, is_logarithmic, progress); },
                  [this, box, plane = plane_](const Reading& reading) {
                      showStatistics(reading.result, reading.magnitudes);
                      emit pictureRead(plane == plane_ ? reading.picture : nullptr);
                      if (box == Box::whole(tensor_.shape) && reading.result.figures) {
                          emit figuresRead(reading.result.figures);
                      }
                  },
                  failed);
}

void StatisticsPanel::showStatistics(const api::StatsResult& result, const Magnitudes& magnitudes) {
    const TensorStatistics& tensor = result.tensors.front();
    const Statistics& all = tensor.statistics;
    const auto figure = [&](long double value) {
        return all.finite() > 0 ? number_text(static_cast<double>(value), 4) : "–";
    };
    const auto share = [&](std::int64_t count) {
        return views::percent_text(static_cast<double>(count) /
                                   static_cast<double>(std::max<std::int64_t>(all.count, 1)));
    };
    histogram_->setPoints(magnitudes.counts.empty() ? bars_of(all) : bars_of(magnitudes), tr("No finite numbers"));
    if (!magnitudes.counts.empty()) caption_->setText(tr("Magnitudes, on a log scale"));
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
    showOddities(result);
}

void StatisticsPanel::showOddities(const api::StatsResult& result) {
    const TensorStatistics& tensor = result.tensors.front();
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
        tip += '\n' + tr("Click to open this step");
        steps_.push_back(history.steps[point.step].path);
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

void StatisticsPanel::showFigures(const Table& figures) {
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
