#include "app/gui/common/command_bar.h"

#include <QClipboard>
#include <QEvent>
#include <QGuiApplication>
#include <QToolTip>
#include <algorithm>

#include "app/launch/job_order.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

/// A path or a name keeps so many of its letters. Its end tells most.
constexpr qsizetype shortest_cut_word = 26;
constexpr qsizetype shortest_line = 40;

/// An option stays with its value.
QStringList wrapped(const QStringList& words, qsizetype longest_word, qsizetype room) {
    QStringList lines;
    bool follows_option = false;
    for (const QString& whole : words) {
        const QString word = whole.size() > longest_word ? whole.left(3) + "…" + whole.right(longest_word - 4) : whole;
        const bool is_value = std::exchange(follows_option, whole.startsWith("--")) && !whole.startsWith("--");
        if (!lines.isEmpty() && lines.last().size() + word.size() < room) {
            lines.last() += ' ' + word;
            continue;
        }
        const QString option = is_value ? lines.last().section(' ', -1) : QString();
        const bool moves_option = is_value && option != lines.last() && option.size() + word.size() < room;
        if (moves_option) lines.last().chop(option.size() + 1);
        lines << (moves_option ? option + ' ' + word : word);
    }
    return lines;
}

/// `command` in the fewest lines of `room` letters, with its long words cut no more than that takes.
QString fitted(const QString& command, qsizetype room) {
    const QStringList words = command.split(' ');
    const qsizetype fewest = wrapped(words, shortest_cut_word, room).size();
    qsizetype longest_word = room;
    while (wrapped(words, longest_word, room).size() > fewest) --longest_word;
    return wrapped(words, longest_word, room).join('\n');
}

}  // namespace

CommandBar::CommandBar(QWidget* parent) : QWidget(parent) {
    command_->setObjectName("command");
    command_->setAccessibleName(tr("Equivalent command line"));
    command_->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Minimum);
    command_->setIndent(8);
    set_background(*command_, "command");
    set_fixed_font(*command_);
    command_->installEventFilter(this);
    auto* copy = new QPushButton(tr("Copy command"));
    copy->setObjectName("copy command");
    copy->setToolTip(tr("Ctrl+Shift+C"));
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins(16, 6, 16, 10);
    layout->addWidget(command_, 1);
    for (QPushButton* button : {copy, copy_script_}) layout->addWidget(button, 0, Qt::AlignBottom);
    setSizePolicy(QSizePolicy::Preferred, QSizePolicy::Fixed);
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
    if (!isVisible()) return;
    const double letter = std::max(QFontMetricsF(command_->font()).horizontalAdvance('0'), 1.0);
    const auto room = static_cast<qsizetype>((command_->width() - 2 * command_->indent() - 4) / letter);
    const QString home = qEnvironmentVariable("HOME");
    const QString brief = home.size() > 1 ? QString(whole_).replace(' ' + home + '/', " ~/") : whole_;
    command_->setText(fitted(brief, std::max(room, shortest_line)));
    // What is cut or broken into lines would not run.
    const bool is_whole = command_->text() == brief;
    command_->setTextInteractionFlags(is_whole ? Qt::TextSelectableByMouse : Qt::NoTextInteraction);
    command_->setToolTip(is_whole ? QString() : "<p>" + whole_.toHtmlEscaped() + "</p>");
}

void CommandBar::showEvent(QShowEvent* /*event*/) {
    showCommand();
}

bool CommandBar::eventFilter(QObject* /*watched*/, QEvent* event) {
    if (event->type() == QEvent::Resize) showCommand();
    return false;
}

}  // namespace shardwright::gui
