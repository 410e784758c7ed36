#pragma once

#include <QPixmap>
#include <QWidget>
#include <optional>

#include "core/checkpoint/checkpoint.h"
#include "views/colors.h"
#include "views/heat_scene.h"
#include "views/viewport.h"

namespace shardwright::views {

/// Shows a plane of a tensor in colours, from all of it down to single numbers, under the borders of its shards.
///
/// It reads nothing: it says when it wants a picture of `visibleArea`, and stretches the last one until that comes.
class HeatMap : public QWidget {
    Q_OBJECT

public:
    explicit HeatMap(QWidget* parent = nullptr);

    /// Keeps the viewport. `mesh` tells a rank's place, and may be empty.
    void setPlane(const Plane& plane, const Tensor& tensor, std::vector<SavedAxis> mesh);
    void setPicture(Picture picture);
    /// Shows `text` in place of any plane.
    void setMessage(const QString& text, Tone tone = Tone::muted);
    void setColoring(Coloring coloring);
    /// Widens the colour scale to at least `limit`, so that several maps can have the same.
    void setLeastLimit(double limit);
    /// So that maps side by side look alike: each leaves room for ranks if one has any, and all have the same cells.
    void setRoomForRanks(bool is_needed);
    void setRoomForCells(const std::optional<Dims>& room);
    void setViewport(const Viewport& viewport);
    /// Zooms to single numbers around an element of the plane, marks it, and tells of it in the caption.
    void zoomTo(std::int64_t row, std::int64_t column);

    [[nodiscard]] const std::optional<Plane>& plane() const { return plane_; }
    [[nodiscard]] const Picture& picture() const { return picture_; }
    [[nodiscard]] const QString& message() const { return message_; }
    [[nodiscard]] Box visibleArea() const;
    /// How many cells fit down and across.
    [[nodiscard]] Dims roomForCells() const;
    /// Where on the widget the middle of an element is.
    [[nodiscard]] QPointF pointOf(std::int64_t row, std::int64_t column) const;
    /// What hovering at `point` tells: index and value, then rank and file.
    [[nodiscard]] QStringList describe(const QPointF& point) const;

    [[nodiscard]] QSize sizeHint() const override { return {420, 320}; }
    [[nodiscard]] QSize minimumSizeHint() const override { return {180, 90}; }

signals:
    void pictureWanted();
    void pictureChanged();
    /// The user has zoomed or moved it.
    void navigated(const shardwright::views::Viewport& viewport);

protected:
    void paintEvent(QPaintEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void changeEvent(QEvent* event) override;
    void wheelEvent(QWheelEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;
    void mouseDoubleClickEvent(QMouseEvent* event) override;
    void leaveEvent(QEvent* event) override;

private:
    [[nodiscard]] Box wholeArea() const;
    [[nodiscard]] QRectF visible() const { return viewport_.visible(wholeArea()); }
    [[nodiscard]] QRectF frame() const;
    [[nodiscard]] const Picture::Cell* cellAt(const QPointF& point) const;
    [[nodiscard]] QString caption() const;
    [[nodiscard]] ColorMap colors() const;
    void navigate(const Viewport& viewport);
    void redraw();
    void paintMark(QPainter& painter, const Box& element) const;
    void paintCard(QPainter& painter, const QPointF& point) const;

    std::optional<Plane> plane_;
    DType dtype_ = DType::float32;
    std::vector<ShardPatch> patches_;
    std::vector<SavedAxis> mesh_;
    Picture picture_;
    QString message_;
    Tone message_tone_ = Tone::muted;
    Coloring coloring_ = Coloring::with_sign;
    double least_limit_ = 0;
    bool leaves_room_for_ranks_ = false;
    std::optional<Dims> given_room_;
    Viewport viewport_;
    std::optional<Box> marked_;  ///< The area of one element.
    std::optional<QPointF> pointer_;
    QPixmap drawn_;  ///< All but the card under the pointer. Null when it is out of date.
};

}  // namespace shardwright::views
