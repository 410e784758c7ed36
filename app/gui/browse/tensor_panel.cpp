#include "app/gui/browse/tensor_panel.h"

#include <QFileDialog>
#include <QHeaderView>
#include <QMenu>

#include "app/gui/browse/commands.h"
#include "app/gui/common/path_text.h"
#include "app/gui/common/picture_file.h"
#include "converters/api/show.h"
#include "views/text.h"

namespace shardwright::gui {

using views::shown;

TensorPanel::TensorPanel(QWidget* parent) : QWidget(parent) {
    values_->setObjectName("values map");
    notice_->setObjectName("tensor notice");
    for (QWidget* view : std::initializer_list<QWidget*>{values_, makeShardView(), numbers_}) views_->addWidget(view);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(4);
    layout->addLayout(makeToolbar());
    layout->addWidget(notice_);
    layout->addWidget(views_, 1);
    layout->addWidget(statistics_);

    connect(slices_, &SliceBar::planeChanged, this, [this] {
        if (!document_) return;
        showPlane();
        emit commandChanged();
    });
    connect(slices_, &SliceBar::refused, this,
            [this](const QString& reason) { notice_->setLines({{reason, Tone::bad}}); });
    connect(&saver_, &JobRunner::runningChanged, this, &TensorPanel::enableSaving);
    connect(statistics_, &StatisticsPanel::scopeChanged, this, &TensorPanel::commandChanged);
    connect(views_, &QStackedWidget::currentChanged, this, [this] {
        showTable();
        emit commandChanged();
    });
}

QLayout* TensorPanel::makeToolbar() {
    auto* toolbar = new QHBoxLayout;
    toolbar->setSpacing(4);
    toolbar->addWidget(slices_, 1);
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
    QAction* magnitude = menu->addAction(tr("Colour by &Magnitude"), this, [this](bool is_on) {
        values_->setColoring(is_on ? views::Coloring::magnitude : views::Coloring::with_sign);
    });
    magnitude->setCheckable(true);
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
    shard_table_->header()->setResizeContentsPrecision(0);
    shard_table_->header()->setSectionResizeMode(QHeaderView::ResizeToContents);
    shard_table_->header()->setSectionResizeMode(views::ShardTableModel::file_column, QHeaderView::Stretch);
    connect(shard_map_, &views::ShardMap::shardClicked, this,
            [this](int shard) { shard_table_->setCurrentIndex(shards_->index(shard, 0)); });
    connect(shard_table_->selectionModel(), &QItemSelectionModel::currentRowChanged, this,
            [this](const QModelIndex& row) {
                shard_map_->setHighlighted(row.isValid() ? std::optional<std::size_t>(row.row()) : std::nullopt);
            });
    return make_splitter(Qt::Vertical, {shard_map_, shard_table_}, {600, 400});
}

void TensorPanel::showTensor(SharedDocument document, const Tensor& tensor) {
    if (tensor.shape != tensor_.shape) values_->setViewport({});
    document_ = std::move(document);
    tensor_ = tensor;
    std::vector<views::MappedShard> shards = views::mapped_shards(tensor);
    shards_->setShards(tensor, shards);
    shard_map_->setShards(tensor.shape, std::move(shards));
    slices_->setShape(tensor.shape);
    showPlane();
}

void TensorPanel::release() {
    document_ = nullptr;
    values_->setMessage({});
}

void TensorPanel::markShard(const Shard& shard) {
    if (!lies_inside(shard.box, tensor_.shape)) return;
    const Plane before = slices_->plane();
    slices_->passThrough(shard.box.origin);
    if (slices_->plane() != before) showPlane();
    shard_table_->setCurrentIndex(shards_->indexOf(shard.box));
}

void TensorPanel::showShard(const Shard& shard) {
    markShard(shard);
    showView(shard_map_->parentWidget());
}

void TensorPanel::showElement(const Dims& index) {
    const Box element{index, Dims(index.size(), 1)};
    if (!lies_inside(element, tensor_.shape)) return;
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

void TensorPanel::showPlane() {
    notice_->setLines({});
    values_->showTensor(tensor_, slices_->plane(), document_->checkpoint().mesh);
    statistics_->showTensor(document_, tensor_, slices_->plane().box);
    showTable();
}

void TensorPanel::showTable() {
    if (views_->currentWidget() != numbers_) return;
    numbers_->showArea(tensor_, slices_->plane(), values_->plane() ? values_->visibleArea() : slices_->plane().area());
}

std::string TensorPanel::command() const {
    const StatisticsPanel::Scope scope = statistics_->scope();
    if (views_->currentWidget() == numbers_ || scope == StatisticsPanel::Scope::slice) {
        return show_command(document_->place, tensor_.name, slices_->plane().text(tensor_.shape));
    }
    if (scope == StatisticsPanel::Scope::steps) {
        return api::command_line(api::HistoryRequest{{document_->place.run}, tensor_.name});
    }
    return stats_command(document_->place, tensor_.name);
}

void TensorPanel::savePicture() {
    const QString file = QFileDialog::getSaveFileName(this, tr("Save the picture"), "picture.png", tr("PNG (*.png)"));
    save(file, [file, image = views_->grab().toImage()](Progress&) { save_picture(image, to_path(file)); });
}

void TensorPanel::saveSlice() {
    const QString file = QFileDialog::getSaveFileName(this, tr("Save the slice"), "slice.npy", tr("NumPy (*.npy)"));
    if (!document_) return;
    save(file, [file, plane = slices_->plane(), document = document_, tensor = tensor_](Progress& progress) {
        const Slice slice = parse_slice(plane.text(tensor.shape), tensor.shape);
        // The dialog has asked before replacing a file.
        api::save_npy({document->checkpoint(), tensor, slice, {}}, to_path(file), true, progress);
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
