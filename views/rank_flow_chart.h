#pragma once

#include <QWidget>
#include <vector>

#include "core/layout/plan.h"

namespace shardwright::views {

/// Shows which ranks' bytes go to which ranks, as ribbons from the source on the left to the target on the right.
/// Where there are too many ranks to label, neighbours are drawn as one.
class RankFlowChart : public QWidget {
    Q_OBJECT

public:
    explicit RankFlowChart(QWidget* parent = nullptr);

    /// What the blocks of one side say. It is more than flows from there if tensors are cast or left out.
    struct Stored {
        std::vector<std::int64_t> bytes = {};  ///< By rank.
        bool has_ranks = true;                 ///< If not, it is one block of whole tensors.
    };

    void setFlows(std::vector<RankFlow> flows, Stored source, Stored target);
    [[nodiscard]] const Stored& source() const { return source_; }
    [[nodiscard]] const Stored& target() const { return target_; }

    [[nodiscard]] QSize sizeHint() const override { return {480, 300}; }
    [[nodiscard]] QSize minimumSizeHint() const override { return {280, 100}; }

protected:
    void paintEvent(QPaintEvent* event) override;

private:
    std::vector<RankFlow> flows_;
    Stored source_;
    Stored target_;
};

}  // namespace shardwright::views
