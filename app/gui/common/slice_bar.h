#pragma once

#include <QLineEdit>
#include <QSlider>

#include "core/analysis/plane.h"

namespace shardwright::gui {

/// Chooses a plane of a tensor: by a slice as in NumPy, or by a slider along the first axis that is held.
class SliceBar : public QWidget {
    Q_OBJECT

public:
    explicit SliceBar(QWidget* parent = nullptr);

    /// Keeps the plane if the shape is the same as before. It emits nothing.
    void setShape(const Dims& shape);
    /// Moves the plane to pass through an element. It emits nothing.
    void passThrough(const Dims& index);
    [[nodiscard]] const Plane& plane() const { return plane_; }

signals:
    void planeChanged();
    /// What was typed is no plane. The last one stays.
    void refused(const QString& reason);

private:
    void readText();
    void slideTo(int index);
    void showPlane();
    [[nodiscard]] bool isHeld(std::size_t axis) const;
    [[nodiscard]] std::optional<std::size_t> slidingAxis() const;

    Dims shape_;
    Plane plane_;
    QLineEdit* text_ = new QLineEdit;
    QSlider* slider_ = new QSlider(Qt::Horizontal);
};

}  // namespace shardwright::gui
