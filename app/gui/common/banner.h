#pragma once

#include "app/gui/common/message_card.h"

namespace shardwright::gui {

/// A strip across a page, tinted as its first line is. It hides itself while it has no lines, and can be dismissed.
class Banner : public QWidget {
    Q_OBJECT

public:
    /// `name` is that of its MessageCard.
    explicit Banner(const QString& name, QWidget* parent = nullptr);

    /// `action` is the text of a button beside them, if there is to be one.
    void setLines(const Lines& lines, const QString& action = {});

signals:
    void actionChosen();

private:
    MessageCard* card_ = new MessageCard;
    QPushButton* action_ = new QPushButton;
};

}  // namespace shardwright::gui
