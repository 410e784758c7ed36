#include "app/gui/widgets.h"

#include <QApplication>
#include <QLineEdit>

namespace shardwright::gui {
namespace {

QLabel* emphasised(QLabel* label, double scale) {
    QFont font = label->font();
    font.setPointSizeF(font.pointSizeF() * scale);
    font.setWeight(QFont::DemiBold);
    label->setFont(font);
    return label;
}

}  // namespace

void set_tone(QLabel& label, Tone tone) {
    label.setStyleSheet(QString("QLabel { color: %1; }").arg(views::color_of(tone, QApplication::palette()).name()));
}

void set_background(QWidget& widget, const char* role) {
    widget.setAttribute(Qt::WA_StyledBackground);
    widget.setProperty("role", role);
}

QLabel* make_label(const QString& text, Tone tone) {
    auto* label = new QLabel;
    label->setTextFormat(Qt::PlainText);
    label->setText(text);
    if (tone != Tone::plain) set_tone(*label, tone);
    return label;
}

QLabel* make_paragraph(const QString& text, Tone tone) {
    QLabel* label = make_label(text, tone);
    label->setWordWrap(true);
    label->setTextInteractionFlags(Qt::TextSelectableByMouse);
    label->setMinimumWidth(1);
    return label;
}

QLabel* make_title(const QString& text) {
    return emphasised(make_paragraph(text), 1.15);
}

QLabel* make_section_title(const QString& text) {
    return emphasised(make_label(text.toUpper(), Tone::muted), 0.85);
}

QWidget* make_rule() {
    auto* rule = new QWidget;
    rule->setFixedHeight(1);
    set_background(*rule, "rule");
    return rule;
}

QPushButton* make_primary_button(const QString& text) {
    auto* button = new QPushButton(text);
    button->setProperty("role", "primary");
    return button;
}

void OptionalSpinBox::setPlaceholderText(const QString& text) {
    lineEdit()->setPlaceholderText(text);
}

QString OptionalSpinBox::textFromValue(int value) const {
    return value == 0 ? QString() : QSpinBox::textFromValue(value);
}

int OptionalSpinBox::valueFromText(const QString& text) const {
    return text.isEmpty() ? 0 : QSpinBox::valueFromText(text);
}

QValidator::State OptionalSpinBox::validate(QString& text, int& position) const {
    return text.isEmpty() ? QValidator::Acceptable : QSpinBox::validate(text, position);
}

MessageCard::MessageCard(QWidget* parent) : QWidget(parent), layout_(new QVBoxLayout(this)) {
    set_background(*this, "card");
    layout_->setContentsMargins(12, 10, 12, 10);
    hide();
}

void MessageCard::setLines(const std::vector<Line>& lines) {
    qDeleteAll(labels_);
    labels_.clear();
    for (const Line& line : lines) layout_->addWidget(labels_.emplace_back(make_paragraph(line.text, line.tone)));
    setVisible(!lines.empty());
}

QString MessageCard::text() const {
    QStringList lines;
    for (const QLabel* label : labels_) lines << label->text();
    return lines.join('\n');
}

}  // namespace shardwright::gui
