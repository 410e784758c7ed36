#include "app/gui/common/map_trio.h"

#include <algorithm>

#include "views/text.h"

namespace shardwright::gui {
namespace {

/// Whether the same index means the same in both, as it does where one is only padded.
bool line_up(const Dims& a, const Dims& b) {
    if (a.size() != b.size()) return false;
    int differing = 0;
    for (std::size_t axis = 0; axis < a.size(); ++axis) differing += a[axis] != b[axis] ? 1 : 0;
    return differing <= 1;
}

/// The least shape that holds both sides, or the first side's if they do not line up.
Dims shape_around(const MapTrio::Side& first, const MapTrio::Side& second) {
    if (!first.tensor) return second.tensor ? second.tensor->shape : Dims();
    if (!second.tensor || !line_up(first.tensor->shape, second.tensor->shape)) return first.tensor->shape;
    return std::max(first.tensor->shape, second.tensor->shape);
}

bool has_ranks(const MapTrio::Side& side) {
    if (!side.tensor) return false;
    const std::span<const Shard> shards = side.tensor->source->shards();
    return !shards.empty() && shards.front().rank != unknown_rank;
}

}  // namespace

MapTrio::MapTrio(const std::array<QString, 3>& titles, QWidget* parent) : QWidget(parent) {
    name_->setObjectName("pictured name");
    heading_->addWidget(name_, 1);
    heading_->addWidget(slices_);
    text_->setObjectName("pictured note");
    auto* column = new QVBoxLayout(this);
    column->setContentsMargins({});
    column->setSpacing(2);
    column->addLayout(heading_);
    column->addWidget(text_);
    column->addSpacing(4);
    column->addWidget(pictures_, 1);
    column->addStretch();
    auto* layout = new QGridLayout(pictures_);
    layout->setContentsMargins({});
    layout->setVerticalSpacing(2);
    layout->setRowStretch(1, 1);
    const std::array names{"first map", "second map", "difference map"};
    for (int i = 0; i < std::ssize(maps_); ++i) {
        maps_[i]->setObjectName(names[i]);
        titles_[i]->setAlignment(Qt::AlignLeft | Qt::AlignBottom);
        layout->addWidget(titles_[i], 0, i);
        layout->addWidget(maps_[i], 1, i);
        layout->setColumnStretch(i, 1);
        connect(maps_[i], &TensorMap::navigated, this, [this](const views::Viewport& viewport) {
            for (TensorMap* map : maps_) map->setViewport(viewport);
        });
    }
    for (const int i : {0, 1}) {
        connect(maps_[i], &TensorMap::pictureChanged, this,
                [this, i] { maps_[1 - i]->setLeastLimit(maps_[i]->picture().largest_finite()); });
    }
    connect(maps_[0], &TensorMap::pictureWanted, this, &MapTrio::matchCells);
    connect(slices_, &SliceBar::planeChanged, this, &MapTrio::showPlane);
    connect(slices_, &SliceBar::refused, this, [this](const QString& reason) {
        for (TensorMap* map : maps_) map->setMessage(map == maps_[1] ? reason : QString(), Tone::bad);
    });
    setTitles(titles);
    clear();
}

void MapTrio::setTitles(const std::array<QString, 3>& titles) {
    for (std::size_t i = 0; i < titles.size(); ++i) {
        titles_[i]->setText(titles[i]);
        maps_[i]->setAccessibleName(titles[i]);
    }
}

void MapTrio::resizeEvent(QResizeEvent* /*event*/) {
    arrangeHeading();
}

void MapTrio::arrangeHeading() {
    const int needed = name_->fontMetrics().horizontalAdvance(name_->text()) + slices_->sizeHint().width() + 12;
    const bool is_in_a_row = needed <= width();
    heading_->setDirection(is_in_a_row ? QBoxLayout::LeftToRight : QBoxLayout::TopToBottom);
    heading_->setStretch(0, is_in_a_row ? 1 : 0);
}

void MapTrio::matchCells() {
    const bool are_alike = first_.tensor && second_.tensor && maps_[0]->plane();
    for (const int i : {1, 2}) {
        maps_[i]->setRoomForCells(are_alike ? std::optional(maps_[0]->roomForCells()) : std::nullopt);
    }
}

void MapTrio::showSides(const QString& name, Side first, Side second, const Dims& index, const MappedTensor* mapped) {
    // Another layer of the same stack is shown at the same place.
    if (mapped != nullptr ? shape_around(first, second) != shape_around(first_, second_) : name != name_->text()) {
        for (TensorMap* map : maps_) map->setViewport({});
    }
    first_ = std::move(first);
    second_ = std::move(second);
    name_->setText(name);
    const Dims shape = shape_around(first_, second_);
    for (TensorMap* map : maps_) map->setRoomForRanks(has_ranks(first_) || has_ranks(second_));
    slices_->setShape(shape, mapped);
    slices_->passThrough(index);
    slices_->setVisible(!shape.empty());
    arrangeHeading();
    text_->hide();
    showPlane();
    pictures_->show();
}

void MapTrio::setNote(const QString& note) {
    text_->setText(note);
    set_tone(*text_, Tone::muted);
    text_->show();
}

void MapTrio::showText(const QString& name, const QString& text, Tone tone) {
    for (TensorMap* map : maps_) map->setMessage({});
    name_->setText(name);
    slices_->hide();
    pictures_->hide();
    text_->setText(text);
    set_tone(*text_, tone);
    text_->show();
}

void MapTrio::showSide(TensorMap& map, const Side& side) const {
    if (!side.tensor) return map.setMessage(side.text);
    const Dims& shape = side.tensor->shape;
    const auto plane =
        line_up(shape, shape_around(first_, second_)) ? slices_->plane().within(shape) : Plane::of(shape);
    plane ? map.showTensor(*side.tensor, *plane, side.mesh) : map.setMessage(tr("Nothing of it lies in this slice"));
}

void MapTrio::showPlane() {
    showSide(*maps_[0], first_);
    matchCells();
    showSide(*maps_[1], second_);
    if (!first_.tensor || !second_.tensor) return maps_[2]->setMessage({});
    const Dims& first = first_.tensor->shape;
    const Dims& second = second_.tensor->shape;
    if (const auto plane = line_up(first, second) ? slices_->plane().within(std::min(first, second)) : std::nullopt) {
        return maps_[2]->showTensor(*second_.tensor, *plane, first_.mesh, first_.tensor);
    }
    maps_[2]->setMessage(tr("%1 and %2 cannot be subtracted here")
                             .arg(views::shown(format_shape(first)), views::shown(format_shape(second))));
}

}  // namespace shardwright::gui
