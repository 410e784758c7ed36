#pragma once

#include <QLineEdit>
#include <string>

namespace shardwright::gui {

/// The command line that does what a page does, ready to copy.
class CommandBar : public QWidget {
    Q_OBJECT

public:
    explicit CommandBar(QWidget* parent = nullptr);

    void setCommand(const std::string& command);

private:
    QLineEdit* command_ = new QLineEdit;
};

}  // namespace shardwright::gui
