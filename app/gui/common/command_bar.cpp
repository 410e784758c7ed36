#include "app/gui/common/command_bar.h"

#include <QClipboard>
#include <QFocusEvent>
#include <QGuiApplication>
#include <QToolTip>
#include <algorithm>

#include "app/gui/common/widgets.h"
#include "app/launch/job_order.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

/// `command` in `room` letters, if that can be had by cutting into long words. Their ends tell most.
QString fitted(const QString& command, qsizetype room) {
    constexpr qsizetype shortest = 16;
    const QStringList words = command.split(' ');
    QString text = command;
    for (qsizetype most = std::min(room, command.size()); text.size() > room && most >= shortest; --most) {
        QStringList cut = words;
        for (QString& word : cut) {
            if (word.size() > most && !word.startsWith("--")) word = word.left(3) + "…" + word.right(most - 4);
        }
        text = cut.join(' ');
    }
    return text;
}

}  // namespace

CommandBar::CommandBar(QWidget* parent) : QWidget(parent) {
    command_->setObjectName("command");
    command_->setAccessibleName(tr("Equivalent command line"));
    command_->setReadOnly(true);
    set_fixed_font(*command_);
    command_->installEventFilter(this);
    auto* copy = new QPushButton(tr("Copy command"));
    copy->setObjectName("copy command");
    copy->setToolTip(tr("Ctrl+Shift+C"));
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins(16, 6, 16, 10);
    layout->addWidget(command_, 1);
    layout->addWidget(copy);
    layout->addWidget(copy_script_);
    copy_script_->setObjectName("copy sbatch");
    copy_script_->setToolTip(tr("A script for Slurm that asks for the cores, memory and time that this needs"));
    copy_script_->hide();
    connect(copy_script_, &QPushButton::clicked, this, &CommandBar::copyScript);
    connect(copy, &QPushButton::clicked, this, [this] { QGuiApplication::clipboard()->setText(whole_); });
}

void CommandBar::setJob(const std::string& command, std::function<launch::JobOrder()> make_order) {
    make_order_ = std::move(make_order);
    setCommand(command);
}

void CommandBar::setCommand(const std::string& command) {
    const QString text = QString::fromStdString(command);
    if (std::exchange(whole_, text) != text) showCommand();
    setEnabled(!command.empty());
}

void CommandBar::copyScript() {
    scripter_.start(
        [make_order = make_order_](Progress&) { return make_order().command.script; },
        [](const std::string& script) { QGuiApplication::clipboard()->setText(QString::fromStdString(script)); },
        [this](const Error& error) {
            QToolTip::showText(copy_script_->mapToGlobal(QPoint()), views::plain_tool_tip(views::shown(error.what())),
                               copy_script_);
        });
}

void CommandBar::showCommand() {
    const double letter = std::max(QFontMetricsF(command_->font()).horizontalAdvance('0'), 1.0);
    const auto room = static_cast<qsizetype>((command_->width() - 20) / letter);
    const QString home = qEnvironmentVariable("HOME");
    const QString brief = home.size() > 1 ? QString(whole_).replace(' ' + home + '/', " ~/") : whole_;
    command_->setText(command_->hasFocus() ? whole_ : fitted(brief, room));
    command_->setCursorPosition(0);
}

bool CommandBar::eventFilter(QObject* /*watched*/, QEvent* event) {
    const bool has_focus = command_->hasFocus();
    const bool is_of_menu =
        event->type() == QEvent::FocusOut && static_cast<QFocusEvent*>(event)->reason() == Qt::PopupFocusReason;
    const bool matters =
        event->type() == QEvent::FocusIn || event->type() == QEvent::FocusOut || event->type() == QEvent::Resize;
    // Setting the text again would drop the user's selection.
    if (matters && !is_of_menu && (!has_focus || command_->text() != whole_)) showCommand();
    return false;
}

}  // namespace shardwright::gui
