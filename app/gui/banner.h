#pragma once

#include "app/gui/widgets.h"

namespace shardwright::gui {

/// A strip across a page, tinted as its first line is. It hides itself while it has no lines, and can be dismissed.
class Banner : public QWidget {
    Q_OBJECT

public:
    /// `name` is that of its MessageCard.
    explicit Banner(const QString& name, QWidget* parent = nullptr);

    void setLines(const std::vector<MessageCard::Line>& lines);

private:
    MessageCard* card_ = new MessageCard;
};

}  // namespace shardwright::gui
