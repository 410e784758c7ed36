#include "app/gui/browse/tensor_panel.h"

#include <QFileDialog>
#include <QHeaderView>
#include <QMenu>
#include <algorithm>

#include "app/gui/browse/commands.h"
#include "app/gui/common/device_box.h"
#include "app/gui/common/limits.h"
#include "app/gui/common/path_text.h"
#include "app/gui/common/picture_file.h"
#include "converters/api/show.h"
#include "views/text.h"

namespace shardwright::gui {

namespace {

using views::shown;

/// In pixels. Below it, the figures take two columns.
constexpr int least_height_for_tall_figures = 440;

/// Such numbers span many powers of ten.
bool is_second_moment(std::string_view name) {
    return std::ranges::any_of(split(name, '.'),
                               [](std::string_view key) { return key.ends_with("exp_avg_sq") || key == "nu"; });
}

}  // namespace

TensorPanel::TensorPanel(QWidget* parent) : QWidget(parent) {
    values_->setObjectName("values map");
    notice_->setObjectName("tensor notice");
    for (QWidget* view : std::initializer_list<QWidget*>{values_, makeShardView(), numbers_}) views_->addWidget(view);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(4);
    layout->addLayout(makeToolbar());
    auto* axes = new QHBoxLayout;
    axes->addWidget(slices_->sliders(), 1);
    axes->addWidget(scales_);
    layout->addLayout(axes);
    layout->addWidget(notice_);
    layout->addWidget(views_, 1);
    layout->addWidget(statistics_);
    setMinimumHeight(200);
    scales_->setObjectName("apply scales");
    scales_->setToolTip(tr("Show the numbers that this quantised weight stands for, not its codes"));
    scales_->setChecked(true);
    scales_->hide();

    connect(slices_, &SliceBar::planeChanged, this, [this] {
        if (!view_) return;
        is_plane_chosen_ = true;
        if (const std::optional<std::size_t> cell = cellOnShow()) emit cellChosen(*cell);
        showPlane();
        emit commandChanged();
    });
    connect(scales_, &QCheckBox::toggled, this, [this] { setRealWeights(real_weights_); });
    connect(slices_, &SliceBar::refused, this,
            [this](const QString& reason) { notice_->setLines({{reason, Tone::bad}}); });
    connect(&saver_, &JobRunner::runningChanged, this, &TensorPanel::enableSaving);
    connectStatistics();
    connect(views_, &QStackedWidget::currentChanged, this, [this] {
        showTable();
        emit commandChanged();
    });
}

QLayout* TensorPanel::makeToolbar() {
    auto* toolbar = new QHBoxLayout;
    toolbar->setSpacing(4);
    toolbar->addWidget(slices_);
    toolbar->addStretch(1);
    for (const QString& name : {tr("Values"), tr("Shards"), tr("Table")}) {
        QPushButton* button = make_toggle(name, "segment");
        button->setObjectName(name.toLower());
        button->setShortcut(tr("Alt+%1").arg(modes_->buttons().size() + 1));
        button->setChecked(modes_->buttons().isEmpty());
        modes_->addButton(button, static_cast<int>(modes_->buttons().size()));
        toolbar->addWidget(button);
    }
    connect(modes_, &QButtonGroup::idClicked, views_, &QStackedWidget::setCurrentIndex);

    auto* menu = new QMenu(this);
    magnitude_ = menu->addAction(tr("Colour by &Magnitude"));
    logarithmic_ = menu->addAction(tr("&Log Scale"));
    logarithmic_->setObjectName("log scale");
    for (QAction* action : {magnitude_, logarithmic_}) {
        action->setCheckable(true);
        connect(action, &QAction::toggled, this, &TensorPanel::applyColoring);
    }
    menu->addSeparator();
    addAction(tr("Save the &Picture…"), tr("Ctrl+Shift+S"), this, &TensorPanel::savePicture)
        ->setObjectName("save picture");
    addAction(tr("Save the &Slice for NumPy…"), QKeySequence::Save, this, &TensorPanel::saveSlice)
        ->setObjectName("save slice");
    enableSaving();
    menu->addActions(actions());
    auto* more = new QPushButton("⋯");
    more->setProperty("role", "narrow");
    more->setAccessibleName(tr("Colours and saving"));
    more->setToolTip(more->accessibleName());
    more->setMenu(menu);
    toolbar->addWidget(more);
    return toolbar;
}

QWidget* TensorPanel::makeShardView() {
    shard_table_->setIconSize({10, 10});
    shard_table_->sortByColumn(views::ShardTableModel::box_column, Qt::AscendingOrder);
    shard_table_->setSortingEnabled(true);
    shard_table_->setMinimumHeight(40);
    shard_map_->setMinimumHeight(50);
    shard_table_->header()->setResizeContentsPrecision(0);
    shard_table_->header()->setSectionResizeMode(QHeaderView::ResizeToContents);
    shard_table_->header()->setSectionResizeMode(views::ShardTableModel::file_column, QHeaderView::Stretch);
    connect(shard_map_, &views::ShardMap::shardClicked, this,
            [this](int shard) { shard_table_->setCurrentIndex(shards_->indexOf(static_cast<std::size_t>(shard))); });
    connect(shard_table_->selectionModel(), &QItemSelectionModel::currentRowChanged, this,
            [this](const QModelIndex& row) {
                shard_map_->setHighlighted(row.isValid() ? std::optional(shards_->shardAt(row)) : std::nullopt);
            });
    return make_splitter(Qt::Vertical, {shard_map_, shard_table_}, {600, 400});
}

void TensorPanel::connectStatistics() {
    connect(statistics_, &StatisticsPanel::scopeChanged, this, &TensorPanel::commandChanged);
    connect(&Limits::instance(), &Limits::changed, this, [this] {
        if (view_) emit commandChanged();
    });
    connect(statistics_, &StatisticsPanel::stepClicked, this, &TensorPanel::stepClicked);
    connect(statistics_, &StatisticsPanel::pictureExpected, values_, &TensorMap::expectWhole);
    connect(statistics_, &StatisticsPanel::pictureRead, values_, &TensorMap::setWhole);
    connect(statistics_, &StatisticsPanel::figuresRead, this, [this](const SharedFigures& figures) {
        if (!cellOnShow()) return;
        const MappedTensor& mapped = view_->place_of(*stored_);
        if (figures->cells.size() != mapped.cell_count()) return;
        own_marks_.clear();
        for (const Anomaly& anomaly : figures->anomalies) {
            own_marks_.emplace_back(mark_of(anomaly, *figures->map)).cell = mapped.first_cell + anomaly.cell;
        }
        applyMarks() ? showPlane() : showNotice();
    });
}

void TensorPanel::showRow(SharedView view, const views::OutlineRow& row) {
    if (view != view_ || row.tensor != stored_) own_marks_.clear();
    view_ = std::move(view);
    stored_ = row.tensor;
    const MappedTensor& mapped = view_->place_of(*stored_);
    first_cell_ = row.shard != nullptr ? mapped.first_cell : row.cell;
    cell_count_ = row.shard != nullptr ? 0 : row.cell_count;
    is_plane_chosen_ = false;
    if (std::exchange(is_second_moment_, is_second_moment(stored_->name)) != is_second_moment_) {
        logarithmic_->setChecked(is_second_moment_);
    }
    showTensor();
}

void TensorPanel::showTensor() {
    const auto real = real_weights_ ? real_weights_->find(stored_->name) : api::RealWeights::const_iterator();
    const std::optional<Tensor> numbers =
        real_weights_ && real != real_weights_->end() ? real->second.tensor : std::nullopt;
    const Tensor& tensor = numbers && scales_->isChecked() ? *numbers : *stored_;
    scales_->setVisible(numbers.has_value());
    if (tensor.shape != tensor_.shape) values_->setViewport({});
    const bool is_new = tensor.source != tensor_.source;
    tensor_ = tensor;
    if (is_new) {
        std::vector<views::MappedShard> shards = views::mapped_shards(tensor);
        shards_->setShards(tensor, shards);
        shard_map_->setShards(tensor.shape, std::move(shards));
    }
    slices_->setShape(tensor.shape, tensor.shape == stored_->shape ? &view_->place_of(*stored_) : nullptr);
    const std::optional<std::size_t> cell = cellOnShow();
    const bool is_elsewhere = !cell || *cell < first_cell_ || *cell >= first_cell_ + cell_count_;
    if (isStacked() && cell_count_ > 0 && is_elsewhere) slices_->passThrough(view_->map().box_of(first_cell_).origin);
    applyMarks();
    showPlane();
}

bool TensorPanel::isStacked() const {
    return view_ && view_->place_of(*stored_).is_stacked() && tensor_.shape == stored_->shape;
}

std::optional<std::size_t> TensorPanel::cellOnShow() const {
    if (!isStacked()) return std::nullopt;
    const Box& box = slices_->plane().box;
    if (volume(box.shape) == 0) return std::nullopt;
    const std::size_t cell = view_->place_of(*stored_).cell_at(box.origin);
    return intersect(box, view_->map().box_of(cell)) == box ? std::optional(cell) : std::nullopt;
}

std::vector<TensorMark> TensorPanel::marks() const {
    std::vector<TensorMark> all = own_marks_;
    if (marks_) {
        const auto known = marks_->of(stored_ - view_->checkpoint().tensors.data());
        all.insert(all.begin(), known.begin(), known.end());
    }
    std::ranges::stable_sort(all, std::greater(), &TensorMark::tone);
    return all;
}

bool TensorPanel::applyMarks() {
    if (!isStacked()) return false;
    std::vector<SliceBar::Mark> ticks;
    std::optional<std::size_t> worst;
    for (const TensorMark& mark : marks()) {
        if (!mark.cell) continue;
        ticks.push_back({view_->map().box_of(*mark.cell).origin, mark.tone});
        if (!worst && *mark.cell >= first_cell_ && *mark.cell < first_cell_ + cell_count_) worst = mark.cell;
    }
    slices_->setMarks(std::move(ticks));
    if (!worst || is_plane_chosen_ || worst == cellOnShow()) return false;
    slices_->passThrough(view_->map().box_of(*worst).origin);
    return true;
}

void TensorPanel::setMarks(std::shared_ptr<const Marks> marks) {
    marks_ = std::move(marks);
    if (view_) applyMarks() ? showPlane() : showNotice();
}

void TensorPanel::setRealWeights(std::shared_ptr<const api::RealWeights> weights) {
    real_weights_ = std::move(weights);
    if (!view_ || !real_weights_ || !real_weights_->contains(stored_->name)) return;
    showTensor();
    emit commandChanged();
}

void TensorPanel::showNotice() {
    Lines lines;
    const std::optional<std::size_t> cell = cellOnShow();
    const std::vector<TensorMark> all = marks();
    const auto mark =
        std::ranges::find_if(all, [&](const TensorMark& one) { return !cell || !one.cell || one.cell == cell; });
    if (mark != all.end()) lines.push_back({shown(mark->text), mark->tone});
    if (real_weights_ && real_weights_->contains(stored_->name)) {
        const std::string& obstacle = real_weights_->at(stored_->name).obstacle;
        if (!obstacle.empty()) lines.push_back({tr("These are quantised codes. %1").arg(shown(obstacle)), Tone::muted});
    }
    notice_->setLines(lines);
}

void TensorPanel::applyColoring() {
    using views::Coloring;
    values_->setColoring(logarithmic_->isChecked() ? Coloring::logarithmic
                         : magnitude_->isChecked() ? Coloring::magnitude
                                                   : Coloring::with_sign);
    magnitude_->setEnabled(!logarithmic_->isChecked());
    statistics_->setLogarithmic(logarithmic_->isChecked());
}

void TensorPanel::release() {
    view_ = nullptr;
    stored_ = nullptr;
    values_->setMessage({});
}

void TensorPanel::markShard(const Shard& shard) {
    if (!lies_inside(shard.box, tensor_.shape)) return;
    const Plane before = slices_->plane();
    is_plane_chosen_ = true;
    if (!intersect(shard.box, before.box)) slices_->passThrough(shard.box.origin);
    if (slices_->plane() != before) showPlane();
    shard_table_->setCurrentIndex(shards_->indexOf(shard.box));
}

bool TensorPanel::markShardOf(int rank, const std::string& file) {
    const Shard* chosen = nullptr;
    for (const Shard& shard : tensor_.source->shards()) {
        const bool is_named =
            (rank == unknown_rank || rank == shard.rank) && (file.empty() || file == shard.file->name());
        if (!is_named || !lies_inside(shard.box, tensor_.shape)) continue;
        const bool is_in_plane = intersect(shard.box, slices_->plane().box).has_value();
        // A layer that was asked for is not left for the sake of a shard.
        if (is_in_plane || (chosen == nullptr && (cell_count_ > 1 || !isStacked()))) chosen = &shard;
        if (is_in_plane) break;
    }
    if (chosen != nullptr) markShard(*chosen);
    return chosen != nullptr;
}

void TensorPanel::showElement(const Dims& index) {
    const Box element{index, Dims(index.size(), 1)};
    if (!lies_inside(element, tensor_.shape)) return;
    is_plane_chosen_ = true;
    slices_->passThrough(index);
    showPlane();
    const Dims at = slices_->plane().area_of(element).origin;
    values_->zoomTo(at[0], at[1]);
    showView(values_);
}

void TensorPanel::showView(QWidget* view) {
    modes_->button(views_->indexOf(view))->click();
    emit commandChanged();
}

void TensorPanel::enableSaving() {
    // A second job would cancel the first.
    for (QAction* action : actions()) action->setEnabled(isVisible() && !saver_.isRunning());
}

void TensorPanel::showEvent(QShowEvent* /*event*/) {
    enableSaving();
}

void TensorPanel::hideEvent(QHideEvent* /*event*/) {
    enableSaving();
}

void TensorPanel::resizeEvent(QResizeEvent* /*event*/) {
    statistics_->setLow(height() < least_height_for_tall_figures);
}

void TensorPanel::showPlane() {
    showNotice();
    values_->showTensor(tensor_, slices_->plane(), view_->checkpoint().mesh);
    statistics_->showTensor(view_, tensor_, slices_->plane(),
                            isStacked() && cell_count_ == view_->place_of(*stored_).cell_count());
    showTable();
}

void TensorPanel::showTable() {
    if (views_->currentWidget() != numbers_) return;
    numbers_->showArea(tensor_, slices_->plane(), values_->plane() ? values_->visibleArea() : slices_->plane().area());
}

std::string TensorPanel::command() const {
    if (!view_) return {};
    const std::string limits = NamedDevice().argument();
    if (tensor_.source != stored_->source) return dequantize_command(view_->input(), tensor_.name) + limits;
    const StatisticsPanel::Scope scope = statistics_->scope();
    // A selection goes by the names in the files, so `stats` cannot be given a translated one.
    if (views_->currentWidget() == numbers_ || scope == StatisticsPanel::Scope::slice || !view_->names.empty()) {
        return show_command(view_->input(), tensor_.name, slices_->plane().text(tensor_.shape));
    }
    if (scope == StatisticsPanel::Scope::steps) {
        return api::command_line(api::HistoryRequest{{view_->document->place.run}, tensor_.name}) + limits;
    }
    return stats_command(view_->input(), tensor_.name) + limits;
}

void TensorPanel::savePicture() {
    const QString file = QFileDialog::getSaveFileName(this, tr("Save the picture"), "picture.png", tr("PNG (*.png)"));
    save(file, [file, image = views_->grab().toImage()](Progress&) { save_picture(image, to_path(file)); });
}

void TensorPanel::saveSlice() {
    const QString file = QFileDialog::getSaveFileName(this, tr("Save the slice"), "slice.npy", tr("NumPy (*.npy)"));
    if (!view_) return;
    save(file, [file, plane = slices_->plane(), view = view_, tensor = tensor_](Progress& progress) {
        const Slice slice = parse_slice(plane.text(tensor.shape), tensor.shape);
        // The dialog has asked before replacing a file.
        api::save_npy({view->checkpoint(), tensor, slice, {}}, to_path(file), true, progress);
    });
}

void TensorPanel::save(const QString& file, const std::function<void(Progress&)>& write) {
    if (file.isEmpty()) return;
    saver_.start(
        [write, file](Progress& progress) {
            write(progress);
            return file;
        },
        [this](const QString& saved) { notice_->setLines({{tr("Saved %1").arg(saved), Tone::good}}); },
        [this](const Error& error) { notice_->setLines({{shown(error.what()), Tone::bad}}); });
}

}  // namespace shardwright::gui
