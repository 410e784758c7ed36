#include "views/rank_flow_chart.h"

#include <QPainter>
#include <QPainterPath>
#include <algorithm>
#include <map>
#include <numeric>

#include "core/base/checked.h"
#include "core/base/units.h"
#include "views/colors.h"
#include "views/text.h"

namespace shardwright::views {
namespace {

constexpr double block_gap = 6;

/// The blocks down one side of the chart.
class Side {
public:
    Side(const std::vector<RankFlow>& flows, int RankFlow::* rank, int max_blocks) {
        for (const RankFlow& flow : flows) ranks_ = std::max(ranks_, flow.*rank + 1);
        ranks_per_block_ = static_cast<int>(divide_up(ranks_, max_blocks));
        for (const RankFlow& flow : flows) blocks_[block_of(flow.*rank)].bytes += flow.bytes;
    }

    [[nodiscard]] int block_of(int rank) const { return rank / ranks_per_block_; }
    [[nodiscard]] double gaps() const { return block_gap * static_cast<double>(blocks_.size() - 1); }

    /// Stacks the blocks in the middle of `column`.
    void arrange(const QRectF& column, double height_per_byte) {
        double used = gaps();
        for (const auto& [number, block] : blocks_) used += static_cast<double>(block.bytes) * height_per_byte;
        double top = column.center().y() - used / 2;
        for (auto& [number, block] : blocks_) {
            block.rect = {column.left(), top, column.width(), static_cast<double>(block.bytes) * height_per_byte};
            top = block.rect.bottom() + block_gap;
        }
    }

    /// The top of the next free stretch of a block's edge.
    double attach(int number, double height) {
        Block& block = blocks_.at(number);
        return block.rect.top() + std::exchange(block.attached, block.attached + height);
    }

    void paint(QPainter& painter, const RankFlowChart::Stored& stored) const {
        for (const auto& [number, block] : blocks_) {
            const QColor color = rank_color(number);
            painter.setPen(Qt::NoPen);
            painter.setBrush(color);
            painter.drawRoundedRect(block.rect, 3, 3);
            if (block.rect.height() < painter.fontMetrics().height()) continue;
            painter.setPen(ink_on(color));
            const auto at = [&](int rank) {
                return stored.bytes.begin() + std::min<std::ptrdiff_t>(rank, std::ssize(stored.bytes));
            };
            const int first = number * ranks_per_block_;
            const QString size =
                shown(format_bytes(std::accumulate(at(first), at(first + ranks_per_block_), std::int64_t{0})));
            painter.drawText(block.rect, Qt::AlignCenter, stored.has_ranks ? label_of(number) + " · " + size : size);
        }
    }

private:
    struct Block {
        std::int64_t bytes = 0;
        QRectF rect;
        double attached = 0;
    };

    [[nodiscard]] QString label_of(int number) const {
        const int first = number * ranks_per_block_;
        const int last = std::min(first + ranks_per_block_, ranks_) - 1;
        return first == last ? QString("r%1").arg(first) : QString("r%1–%2").arg(first).arg(last);
    }

    int ranks_ = 1;
    int ranks_per_block_ = 1;
    std::map<int, Block> blocks_;
};

QPainterPath ribbon(QPointF from, QPointF to, double height) {
    const double middle = (from.x() + to.x()) / 2;
    const QPointF down(0, height);
    QPainterPath path(from);
    path.cubicTo({middle, from.y()}, {middle, to.y()}, to);
    path.lineTo(to + down);
    path.cubicTo({middle, to.y() + height}, {middle, from.y() + height}, from + down);
    return path;
}

}  // namespace

RankFlowChart::RankFlowChart(QWidget* parent) : QWidget(parent) {
    setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Expanding);
    setAccessibleName(tr("Bytes from rank to rank"));
}

void RankFlowChart::setFlows(std::vector<RankFlow> flows, Stored source, Stored target) {
    flows_ = std::move(flows);
    source_ = std::move(source);
    target_ = std::move(target);
    update();
}

void RankFlowChart::paintEvent(QPaintEvent* /*event*/) {
    const int max_blocks = std::max(1, height() / (fontMetrics().height() * 3 / 2 + static_cast<int>(block_gap)));
    Side source(flows_, &RankFlow::from, max_blocks);
    Side target(flows_, &RankFlow::to, max_blocks);
    std::map<std::pair<int, int>, double> ribbons;
    double total = 0;
    for (const RankFlow& flow : flows_) {
        ribbons[{source.block_of(flow.from), target.block_of(flow.to)}] += static_cast<double>(flow.bytes);
        total += static_cast<double>(flow.bytes);
    }
    if (total == 0) return;

    const double height_per_byte = (height() - std::max(source.gaps(), target.gaps())) / total;
    const double block_width = fontMetrics().horizontalAdvance("r000–000 · 00.0 GB") + 8;
    source.arrange({0, 0, block_width, static_cast<double>(height())}, height_per_byte);
    target.arrange({width() - block_width, 0, block_width, static_cast<double>(height())}, height_per_byte);

    QPainter painter(this);
    painter.setRenderHint(QPainter::Antialiasing);
    for (const auto& [blocks, bytes] : ribbons) {
        const double thickness = bytes * height_per_byte;
        painter.fillPath(ribbon({block_width, source.attach(blocks.first, thickness)},
                                {width() - block_width, target.attach(blocks.second, thickness)}, thickness),
                         with_alpha(rank_color(blocks.first), is_dark(palette()) ? 160 : 105));
    }
    source.paint(painter, source_);
    target.paint(painter, target_);
}

}  // namespace shardwright::views
