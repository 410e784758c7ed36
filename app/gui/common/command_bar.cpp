#include "app/gui/common/command_bar.h"

#include <QClipboard>
#include <QGuiApplication>

#include "app/gui/common/widgets.h"

namespace shardwright::gui {

CommandBar::CommandBar(QWidget* parent) : QWidget(parent) {
    command_->setObjectName("command");
    command_->setAccessibleName(tr("Equivalent command line"));
    command_->setReadOnly(true);
    set_fixed_font(*command_);
    auto* copy = new QPushButton(tr("Copy command"));
    copy->setObjectName("copy command");
    copy->setToolTip(tr("Ctrl+Shift+C"));
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins(16, 6, 16, 10);
    layout->addWidget(command_, 1);
    layout->addWidget(copy);
    connect(copy, &QPushButton::clicked, this, [this] { QGuiApplication::clipboard()->setText(command_->text()); });
}

void CommandBar::setCommand(const std::string& command) {
    command_->setText(QString::fromStdString(command));
    command_->setCursorPosition(0);
    setEnabled(!command.empty());
}

}  // namespace shardwright::gui
