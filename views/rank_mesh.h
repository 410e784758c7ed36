#pragma once

#include <QWidget>
#include <functional>
#include <optional>
#include <span>

#include "core/checkpoint/checkpoint.h"
#include "views/shade.h"

namespace shardwright::views {

/// A tile for each rank: pipeline stages are rows, the ranks of one tensor-parallel group stand together, and the
/// groups are named by their place in `ep` or `dp`. Long rows wrap, and tiles shrink as they get more. Its height
/// follows its width.
class RankMesh : public QWidget {
    Q_OBJECT

public:
    /// Where the ranks stand. It may be made on any thread.
    struct Arrangement {
        struct Stage {
            QString title = {};
            QString remark = {};  ///< Below the title: "layers 0–11".
            std::vector<int> ranks = {};
        };

        std::vector<Stage> stages = {};
        int group_size = 1;
        QStringList groups = {};  ///< The names of those of one stage. Empty if they have none.

        /// If `mesh` does not tell the places of so many ranks, they stand in eights.
        [[nodiscard]] static Arrangement of(int ranks, std::span<const SavedAxis> mesh = {});
    };

    explicit RankMesh(QWidget* parent = nullptr);

    /// `describe` gives a rank's tool tip, as plain text.
    void setArrangement(Arrangement arrangement, std::function<QString(int rank)> describe = {});
    /// One for each rank.
    void setShades(std::vector<Shade> shades);
    void setHighlighted(std::optional<int> rank);
    [[nodiscard]] QRect rectOf(int rank) const;
    [[nodiscard]] Shade shadeOf(int rank) const;

signals:
    /// By a click or an arrow key.
    void rankChosen(int rank);

protected:
    bool event(QEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    struct Label {
        QRect rect;
        QString text;
        bool is_title = false;
        Qt::Alignment alignment = Qt::AlignCenter;
    };

    /// Returns the height that tiles of this size need.
    int placeTiles(int side);
    int placeStage(const Arrangement::Stage& stage, int side, int left, int top);
    void arrange();
    void choose(std::optional<int> rank);
    [[nodiscard]] std::optional<int> rankAt(const QPoint& point) const;

    Arrangement arrangement_;
    std::function<QString(int)> describe_;
    std::vector<Shade> shades_;
    std::vector<QRect> tiles_;  ///< By rank.
    std::vector<Label> labels_;
    std::optional<int> highlighted_;
};

}  // namespace shardwright::views
