#include "app/gui/common/slice_bar.h"

#include <QBoxLayout>
#include <algorithm>
#include <limits>

#include "app/gui/common/widgets.h"
#include "core/base/error.h"
#include "views/text.h"

namespace shardwright::gui {

SliceBar::SliceBar(QWidget* parent) : QWidget(parent) {
    text_->setObjectName("slice");
    text_->setAccessibleName(tr("Slice"));
    text_->setToolTip(tr("A slice as in NumPy, such as [17, :, 0:64]"));
    text_->setFixedWidth(fontMetrics().horizontalAdvance("[00, 000:000, :]") + 20);
    auto* row = new QHBoxLayout(sliders_);
    row->setContentsMargins({});
    for (AxisControl& control : controls_) {
        row->addWidget(control.label = make_label());
        row->addWidget(control.slider = new views::TickedSlider, 100);
        control.label->setAlignment(Qt::AlignRight | Qt::AlignVCenter);
        control.slider->setMinimumWidth(60);
        control.slider->setMaximumWidth(260);
        connect(control.slider, &QSlider::valueChanged, this, [this, &control](int index) {
            plane_.box.origin[control.axis] = index;
            showPlane();
            emit planeChanged();
        });
    }
    row->addStretch(1);
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(sliders_, 1);
    layout->addWidget(text_);
    showPlane();

    connect(text_, &QLineEdit::editingFinished, this, &SliceBar::readText);
}

Plane SliceBar::firstPlane() const {
    Dims held = shape_;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
        if (!nameOf(axis).isEmpty()) held[axis] = std::min<std::int64_t>(shape_[axis], 1);
    }
    return Plane::of(held);
}

void SliceBar::setShape(const Dims& shape, const MappedTensor* mapped) {
    const auto before = std::tuple(shape_, layers_.axis, experts_.axis);
    shape_ = shape;
    layers_ = mapped != nullptr ? mapped->layers : Members();
    experts_ = mapped != nullptr ? mapped->experts : Members();
    marks_.clear();
    if (before != std::tuple(shape_, layers_.axis, experts_.axis)) plane_ = firstPlane();
    showPlane();
}

void SliceBar::setMarks(std::vector<Mark> marks) {
    marks_ = std::move(marks);
    std::erase_if(marks_, [this](const Mark& mark) { return mark.index.size() != shape_.size(); });
    showPlane();
}

void SliceBar::passThrough(const Dims& index) {
    if (index.size() != shape_.size()) return;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
        const bool is_cut_off = index[axis] < plane_.box.origin[axis] || index[axis] >= plane_.box.end(axis);
        if ((is_cut_off || !nameOf(axis).isEmpty()) && !isHeld(axis) && shape_[axis] > 1) plane_ = firstPlane();
    }
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
        if (isHeld(axis) && index[axis] < shape_[axis]) plane_.box.origin[axis] = index[axis];
    }
    showPlane();
}

QString SliceBar::nameOf(std::size_t axis) const {
    return axis == layers_.axis ? tr("layer") : axis == experts_.axis ? tr("expert") : QString();
}

bool SliceBar::isHeld(std::size_t axis) const {
    return plane_.box.shape[axis] == 1 && shape_[axis] > 1;
}

void SliceBar::showPlane() {
    text_->setText(views::shown(plane_.text(shape_)));
    text_->setCursorPosition(0);
    text_->setEnabled(!shape_.empty());
    std::size_t used = 0;
    for (std::size_t axis = 0; axis < shape_.size() && used < controls_.size(); ++axis) {
        if (!isHeld(axis) || shape_[axis] > std::numeric_limits<int>::max()) continue;
        controls_[used].axis = axis;
        showAxis(controls_[used++]);
    }
    for (std::size_t i = 0; i < controls_.size(); ++i) {
        controls_[i].label->setVisible(i < used);
        controls_[i].slider->setVisible(i < used);
    }
    sliders_->setVisible(used > 0);
}

void SliceBar::showAxis(const AxisControl& control) {
    const std::size_t axis = control.axis;
    const QString name = nameOf(axis).isEmpty() ? tr("axis %1:").arg(axis) : nameOf(axis);
    const auto text_at = [&](std::int64_t index) {
        return name + ' ' + QString::number(axis == layers_.axis ? layers_.number_at(index).value_or(index) : index);
    };
    control.label->setText(text_at(plane_.box.origin[axis]));
    // The slider must stay under the pointer while the number grows.
    control.label->setFixedWidth(fontMetrics().horizontalAdvance(text_at(shape_[axis])) + 6);
    control.slider->setObjectName(nameOf(axis).isEmpty() ? "slice index" : name + " index");
    control.slider->setAccessibleName(name);

    const QSignalBlocker quiet(control.slider);
    control.slider->setRange(0, static_cast<int>(shape_[axis] - 1));
    control.slider->setValue(static_cast<int>(plane_.box.origin[axis]));
    views::TickedSlider::Ticks ticks;
    for (const Mark& mark : marks_) {
        bool is_in_reach = true;
        for (std::size_t before = 0; before < axis; ++before) {
            is_in_reach = is_in_reach && (!isHeld(before) || mark.index[before] == plane_.box.origin[before]);
        }
        if (!is_in_reach) continue;
        views::Tone& tone = ticks[static_cast<int>(mark.index[axis])];
        tone = std::max(tone, mark.tone);
    }
    control.slider->setTicks(std::move(ticks));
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

}  // namespace shardwright::gui
