#pragma once

#include <QWidget>

#include "app/gui/overview/model_card.h"

namespace shardwright::gui {

/// How a checkpoint's bytes divide into weights, the optimizer's state and the rest.
class ByteBar : public QWidget {
    Q_OBJECT

public:
    explicit ByteBar(QWidget* parent = nullptr);

    void setCard(const ModelCard& card);

protected:
    void paintEvent(QPaintEvent* event) override;

private:
    struct Part {
        QString text;
        std::int64_t bytes = 0;
        int alpha = 0;  ///< Of the accent's colour. 0 for grey.
    };

    std::vector<Part> parts_;
};

}  // namespace shardwright::gui
