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

    /// A side without ranks is drawn as one block of whole tensors.
    void setFlows(std::vector<RankFlow> flows, bool source_has_ranks, bool target_has_ranks);

    [[nodiscard]] QSize sizeHint() const override { return {480, 300}; }
    [[nodiscard]] QSize minimumSizeHint() const override { return {280, 120}; }

protected:
    void paintEvent(QPaintEvent* event) override;

private:
    std::vector<RankFlow> flows_;
    bool source_has_ranks_ = true;
    bool target_has_ranks_ = true;
};

}  // namespace shardwright::views
