#include "app/gui/common/message_card.h"

#include "views/text.h"

namespace shardwright::gui {
namespace {

/// Buttons that would be wider together stand one below the other.
constexpr int widest_row_of_remedies = 560;

/// "Keep all of it (float32)", or "Name a recipe…".
QString caption_of(const Remedy& remedy) {
    const QString effect = QString::fromStdString(remedy.effect);
    const QString value = QString::fromStdString(remedy.value);
    if (remedy.needs_choice()) return effect + "…";
    return remedy.option == "allow" || effect.contains(value, Qt::CaseInsensitive) ? effect
                                                                                   : effect + " (" + value + ")";
}

QPushButton* make_remedy_button(const Remedy& remedy) {
    auto* button = new QPushButton;
    button->setText(views::plain_menu_text(caption_of(remedy), button->fontMetrics()));
    button->setObjectName(views::shown(remedy.as_flag()));
    button->setToolTip(views::plain_tool_tip(views::shown(remedy.effect) + '\n' + views::shown(remedy.as_flag())));
    button->setMinimumWidth(1);
    if (remedy.option == "allow") set_tone(*button, Tone::bad);
    return button;
}

}  // namespace

MessageCard::MessageCard(QWidget* parent) : QWidget(parent) {
    set_background(*this, "card");
    layout_->setContentsMargins(12, 10, 12, 10);
    hide();
}

void MessageCard::setRemediesEnabled(bool is_enabled) {
    are_remedies_enabled_ = is_enabled;
    for (QPushButton* button : findChildren<QPushButton*>()) button->setEnabled(is_enabled);
}

void MessageCard::setLines(const std::vector<Line>& lines) {
    qDeleteAll(parts_);
    parts_.clear();
    paragraphs_.clear();
    for (const Line& line : lines) {
        addParagraph(line.text, line.tone);
        addRemedies(line.remedies);
    }
    setVisible(!lines.empty());
}

void MessageCard::addParagraph(const QString& text, Tone tone) {
    paragraphs_ << text;
    layout_->addWidget(parts_.emplace_back(make_paragraph(text, tone)));
}

void MessageCard::addRemedies(const std::vector<Remedy>& remedies) {
    std::vector<QPushButton*> buttons;
    for (const Remedy& remedy : remedies) {
        const std::function<void()> action = actions_ ? actions_(remedy) : nullptr;
        if (!action) {
            addParagraph(spelled_out(remedy), Tone::muted);
            continue;
        }
        QPushButton* button = buttons.emplace_back(make_remedy_button(remedy));
        button->setEnabled(are_remedies_enabled_);
        // Queued, since the action may replace the lines, and the button with them.
        connect(button, &QPushButton::clicked, this, action, Qt::QueuedConnection);
    }
    if (buttons.empty()) return;
    int total_width = 0;
    for (const QPushButton* button : buttons) total_width += button->sizeHint().width();
    auto* row = new QBoxLayout(total_width > widest_row_of_remedies ? QBoxLayout::TopToBottom : QBoxLayout::LeftToRight,
                               parts_.emplace_back(new QWidget));
    row->setContentsMargins(0, 0, 0, 2);
    for (QPushButton* button : buttons) row->addWidget(button, 0, Qt::AlignLeft);
    row->addStretch();
    layout_->addWidget(parts_.back());
}

QString spelled_out(const Remedy& remedy) {
    return MessageCard::tr("On the command line, %1: %2.")
        .arg(views::shown(remedy.as_flag()), views::shown(remedy.effect));
}

}  // namespace shardwright::gui
