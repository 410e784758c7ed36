#pragma once

#include <QLabel>
#include <QLineEdit>
#include <array>

#include "core/analysis/model_map.h"
#include "core/analysis/plane.h"
#include "views/ticked_slider.h"

namespace shardwright::gui {

/// Chooses a plane of a tensor: by a slice as in NumPy, or by a slider for each axis that is held.
class SliceBar : public QWidget {
    Q_OBJECT

public:
    /// A plane that needs a look.
    struct Mark {
        Dims index;  ///< Of any of its elements.
        views::Tone tone;
    };

    explicit SliceBar(QWidget* parent = nullptr);

    /// The axes along which `mapped` stacks layers and experts are held, and named so. It keeps the plane if those and
    /// the shape are the same as before, and emits nothing.
    void setShape(const Dims& shape, const MappedTensor* mapped = nullptr);
    /// Until the next shape. A slider has ticks for those that lie in the planes which the sliders before it choose.
    void setMarks(std::vector<Mark> marks);
    /// Moves the plane to pass through an element. It emits nothing.
    void passThrough(const Dims& index);
    [[nodiscard]] const Plane& plane() const { return plane_; }
    /// The row of sliders, which a page may take into a layout of its own. It hides itself while no axis is held.
    [[nodiscard]] QWidget* sliders() const { return sliders_; }

signals:
    void planeChanged();
    /// What was typed is no plane. The last one stays.
    void refused(const QString& reason);

private:
    struct AxisControl {
        QLabel* label = nullptr;
        views::TickedSlider* slider = nullptr;
        std::size_t axis = 0;
    };

    void readText();
    void showPlane();
    void showAxis(const AxisControl& control);
    [[nodiscard]] Plane firstPlane() const;
    [[nodiscard]] bool isHeld(std::size_t axis) const;
    /// Empty unless it counts layers or experts.
    [[nodiscard]] QString nameOf(std::size_t axis) const;

    Dims shape_;
    Members layers_;
    Members experts_;
    std::vector<Mark> marks_;
    Plane plane_;
    QLineEdit* text_ = new QLineEdit;
    QWidget* sliders_ = new QWidget;
    std::array<AxisControl, 3> controls_;
};

}  // namespace shardwright::gui
