#include "app/gui/command_bar.h"

#include <QBoxLayout>
#include <QClipboard>
#include <QFontDatabase>
#include <QGuiApplication>
#include <QPushButton>

namespace shardwright::gui {

CommandBar::CommandBar(QWidget* parent) : QWidget(parent) {
    command_->setObjectName("command");
    command_->setAccessibleName(tr("Equivalent command line"));
    command_->setReadOnly(true);
    QFont fixed = QFontDatabase::systemFont(QFontDatabase::FixedFont);
    fixed.setPointSizeF(font().pointSizeF());
    command_->setFont(fixed);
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
