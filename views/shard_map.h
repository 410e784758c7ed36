#pragma once

#include <QWidget>
#include <optional>
#include <vector>

#include "core/tensor/box.h"

namespace shardwright::views {

struct MappedShard {
    Box box;
    int rank;
    std::string file;
};

/// Draws a tensor as a rectangle, cut into its shards and coloured by rank.
///
/// Of more than two axes it shows the two that are cut most often, and the plane through the highlighted shard.
class ShardMap : public QWidget {
    Q_OBJECT

public:
    explicit ShardMap(QWidget* parent = nullptr);

    void setShards(Dims shape, std::vector<MappedShard> shards);
    void setHighlighted(std::optional<std::size_t> shard);

    /// The shard that is drawn at `point`.
    [[nodiscard]] std::optional<std::size_t> shardAt(const QPointF& point) const;

    [[nodiscard]] QSize sizeHint() const override { return {320, 260}; }
    [[nodiscard]] QSize minimumSizeHint() const override { return {140, 110}; }

signals:
    void shardClicked(int shard);

protected:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;

private:
    void chooseAxes();
    [[nodiscard]] QRectF area() const;
    [[nodiscard]] Dims planeOrigin() const;
    /// Nothing for a shard that is empty or outside the plane through `origin`.
    [[nodiscard]] std::optional<QRectF> rectOf(const Box& box, const QRectF& whole, const Dims& origin) const;
    void paintShard(QPainter& painter, const MappedShard& shard, const QRectF& rect) const;
    [[nodiscard]] QString caption() const;

    Dims shape_;
    std::vector<MappedShard> shards_;
    std::optional<std::size_t> highlighted_;
    std::optional<std::size_t> down_axis_;
    std::optional<std::size_t> across_axis_;
};

}  // namespace shardwright::views
