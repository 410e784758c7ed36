#pragma once

#include <QSlider>
#include <map>

#include "views/colors.h"

namespace shardwright::views {

/// A horizontal slider with coloured ticks at some values. Page Up and Page Down go from tick to tick.
class TickedSlider : public QSlider {
    Q_OBJECT

public:
    using Ticks = std::map<int, Tone>;

    explicit TickedSlider(QWidget* parent = nullptr);

    void setTicks(Ticks ticks);
    [[nodiscard]] const Ticks& ticks() const { return ticks_; }

protected:
    void paintEvent(QPaintEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    Ticks ticks_;
};

}  // namespace shardwright::views
