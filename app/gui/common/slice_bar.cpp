#include "app/gui/common/slice_bar.h"

#include <QBoxLayout>
#include <limits>

#include "core/base/error.h"
#include "views/text.h"

namespace shardwright::gui {

SliceBar::SliceBar(QWidget* parent) : QWidget(parent) {
    text_->setObjectName("slice");
    text_->setAccessibleName(tr("Slice"));
    text_->setToolTip(tr("A slice as in NumPy, such as [17, :, 0:64]"));
    text_->setFixedWidth(fontMetrics().horizontalAdvance("[00, 000:000, :]") + 20);
    slider_->setObjectName("slice index");
    slider_->setAccessibleName(tr("Index of the slice"));
    slider_->setMaximumWidth(180);
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(text_);
    layout->addWidget(slider_, 1);
    layout->addStretch();
    showPlane();

    connect(text_, &QLineEdit::editingFinished, this, &SliceBar::readText);
    connect(slider_, &QSlider::valueChanged, this, &SliceBar::slideTo);
}

void SliceBar::setShape(const Dims& shape) {
    if (shape != shape_) plane_ = Plane::of(shape);
    shape_ = shape;
    showPlane();
}

void SliceBar::passThrough(const Dims& index) {
    if (index.size() != shape_.size()) return;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
        const bool is_cut_off = index[axis] < plane_.box.origin[axis] || index[axis] >= plane_.box.end(axis);
        if (is_cut_off && !isHeld(axis)) plane_ = Plane::of(shape_);
    }
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
        if (isHeld(axis) && index[axis] < shape_[axis]) plane_.box.origin[axis] = index[axis];
    }
    showPlane();
}

bool SliceBar::isHeld(std::size_t axis) const {
    return plane_.box.shape[axis] == 1 && shape_[axis] > 1;
}

std::optional<std::size_t> SliceBar::slidingAxis() const {
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
        if (isHeld(axis) && shape_[axis] <= std::numeric_limits<int>::max()) return axis;
    }
    return std::nullopt;
}

void SliceBar::showPlane() {
    text_->setText(views::shown(plane_.text(shape_)));
    text_->setEnabled(!shape_.empty());
    const std::optional<std::size_t> axis = slidingAxis();
    slider_->setVisible(axis.has_value());
    if (!axis) return;
    const QSignalBlocker quiet(slider_);
    slider_->setRange(0, static_cast<int>(shape_[*axis] - 1));
    slider_->setValue(static_cast<int>(plane_.box.origin[*axis]));
}

void SliceBar::readText() {
    if (!text_->isModified()) return;
    try {
        plane_ = Plane::parse(text_->text().toStdString(), shape_);
    } catch (const Error& error) {
        emit refused(views::shown(error.what()));
        return;
    }
    showPlane();
    emit planeChanged();
}

void SliceBar::slideTo(int index) {
    if (const std::optional<std::size_t> axis = slidingAxis()) plane_.box.origin[*axis] = index;
    showPlane();
    emit planeChanged();
}

}  // namespace shardwright::gui
