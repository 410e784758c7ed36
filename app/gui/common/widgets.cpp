#include "app/gui/common/widgets.h"

#include <QFontDatabase>
#include <QHeaderView>
#include <QScrollArea>
#include <QStyle>
#include <QTextDocument>
#include <QVariant>

namespace shardwright::gui {
namespace {

/// A QLabel breaks lines only between words, and so cuts off a tensor's name that is wider than itself.
class Paragraph : public QLabel {
public:
    [[nodiscard]] int heightForWidth(int width) const override {
        // This sets up the label's document, anew after each change of text or size.
        const int between_words = QLabel::heightForWidth(width);
        auto* document = findChild<QTextDocument*>();
        if (document == nullptr || document->defaultTextOption().wrapMode() != QTextOption::WordWrap) {
            return between_words;
        }
        QTextOption option = document->defaultTextOption();
        option.setWrapMode(QTextOption::WrapAtWordBoundaryOrAnywhere);
        document->setDefaultTextOption(option);
        return QLabel::heightForWidth(width);
    }

protected:
    void paintEvent(QPaintEvent* event) override {
        std::ignore = heightForWidth(width());
        QLabel::paintEvent(event);
    }
};

QLabel* filled(QLabel* label, const QString& text, Tone tone) {
    label->setTextFormat(Qt::PlainText);
    label->setText(text);
    if (tone != Tone::plain) set_tone(*label, tone);
    return label;
}

QLabel* emphasised(QLabel* label, double scale) {
    QFont font = label->font();
    font.setPointSizeF(font.pointSizeF() * scale);
    font.setWeight(QFont::DemiBold);
    label->setFont(font);
    return label;
}

}  // namespace

void set_fixed_font(QWidget& widget, double scale) {
    QFont fixed = QFontDatabase::systemFont(QFontDatabase::FixedFont);
    fixed.setPointSizeF(widget.font().pointSizeF() * scale);
    widget.setFont(fixed);
}

void set_tone(QWidget& widget, Tone tone) {
    widget.setProperty("tone", views::name_of(tone));
    if (!widget.testAttribute(Qt::WA_WState_Polished)) return;
    widget.style()->unpolish(&widget);
    widget.style()->polish(&widget);
}

void set_background(QWidget& widget, const char* role) {
    widget.setAttribute(Qt::WA_StyledBackground);
    widget.setProperty("role", role);
}

QLabel* make_label(const QString& text, Tone tone) {
    return filled(new QLabel, text, tone);
}

QLabel* make_paragraph(const QString& text, Tone tone) {
    QLabel* label = filled(new Paragraph, text, tone);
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

QLabel* make_caption(const QString& text) {
    return emphasised(make_paragraph(text, Tone::muted), 0.92);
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

QPushButton* make_cross_button(const QString& purpose) {
    auto* button = new QPushButton("✕");
    button->setProperty("role", "cross");
    button->setSizePolicy(QSizePolicy::Fixed, QSizePolicy::Fixed);
    button->setToolTip(purpose);
    button->setAccessibleName(purpose);
    return button;
}

QPushButton* make_toggle(const QString& text, const char* role) {
    auto* button = new QPushButton(text);
    button->setCheckable(true);
    button->setProperty("role", role);
    return button;
}

QPushButton* make_card_button(const QString& title, const QString& text, int lines) {
    auto* card = new QPushButton;
    card->setAccessibleName(title);
    card->setAccessibleDescription(text);
    card->setCursor(Qt::PointingHandCursor);
    card->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    card->setFixedHeight((lines + 1) * card->fontMetrics().height() + 30);
    QLabel* heading = make_title(title);
    set_tone(*heading, Tone::accent);
    auto* layout = new QVBoxLayout(card);
    layout->setContentsMargins(14, 12, 10, 8);
    for (QLabel* label : {heading, make_paragraph(text, Tone::muted)}) {
        label->setAttribute(Qt::WA_TransparentForMouseEvents);
        layout->addWidget(label);
    }
    layout->addStretch();
    return card;
}

QWidget* with_browse_button(QWidget* field, const QString& purpose, const std::function<void()>& browse) {
    auto* button = new QPushButton("…");
    button->setProperty("role", "narrow");
    button->setToolTip(purpose);
    button->setAccessibleName(purpose);
    QObject::connect(button, &QPushButton::clicked, field, browse);
    auto* both = new QWidget;
    both->setFocusProxy(field);
    auto* row = new QHBoxLayout(both);
    row->setContentsMargins({});
    row->setSpacing(6);
    row->addWidget(field, 1);
    row->addWidget(button);
    return both;
}

QWidget* scrolling(QWidget* content) {
    set_background(*content, "page");
    auto* scroller = new QScrollArea;
    scroller->setAccessibleName(QObject::tr("Details"));
    scroller->setFrameShape(QFrame::NoFrame);
    scroller->setWidgetResizable(true);
    scroller->setWidget(content);
    return scroller;
}

QWidget* above_action(QWidget* form, QPushButton* action) {
    auto* footer = new QHBoxLayout;
    footer->setContentsMargins(16, 0, 16, 0);
    footer->addWidget(
        make_paragraph(QObject::tr("Nothing is written until you press %1").arg(action->text()), Tone::muted), 1);
    footer->addWidget(action);
    auto* both = new QWidget;
    auto* column = new QVBoxLayout(both);
    column->setContentsMargins({});
    QWidget* scroller = scrolling(form);
    scroller->setFocusPolicy(Qt::NoFocus);  // It follows the focus through its fields.
    column->addWidget(scroller, 1);
    column->addLayout(footer);
    return both;
}

QTreeView* make_table(QAbstractItemModel* model, const QString& name) {
    auto* table = new QTreeView;
    table->setObjectName(name.toLower());
    table->setAccessibleName(name);
    table->setModel(model);
    table->setRootIsDecorated(false);
    table->setUniformRowHeights(true);
    table->setTextElideMode(Qt::ElideMiddle);
    table->header()->setStretchLastSection(false);
    return table;
}

QSplitter* make_splitter(Qt::Orientation orientation, const QList<QWidget*>& parts, const QList<int>& shares) {
    auto* splitter = new QSplitter(orientation);
    splitter->setHandleWidth(1);
    splitter->setChildrenCollapsible(false);
    for (QWidget* part : parts) splitter->addWidget(part);
    splitter->setSizes(shares);
    return splitter;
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

}  // namespace shardwright::gui
