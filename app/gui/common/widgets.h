#pragma once

#include <QBoxLayout>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>
#include <QSpinBox>
#include <QSplitter>
#include <QTreeView>
#include <functional>
#include <vector>

#include "views/colors.h"

/// The small parts that pages are made of. Their text is never read as markup, since it may come from a file.
namespace shardwright::gui {

using views::Tone;

[[nodiscard]] QLabel* make_label(const QString& text = {}, Tone tone = Tone::plain);
/// A label that wraps, within a word if need be, can be selected, and never makes its parent wider.
[[nodiscard]] QLabel* make_paragraph(const QString& text = {}, Tone tone = Tone::plain);
[[nodiscard]] QLabel* make_title(const QString& text = {});
/// The small capitals above a section.
[[nodiscard]] QLabel* make_section_title(const QString& text);
/// The heading of a chart. It wraps too.
[[nodiscard]] QLabel* make_caption(const QString& text);
[[nodiscard]] QWidget* make_rule();
[[nodiscard]] QPushButton* make_primary_button(const QString& text);

/// A small "✕". `purpose` is its tool tip and its accessible name.
[[nodiscard]] QPushButton* make_cross_button(const QString& purpose);
/// A button that stays down, in the style "segment", "tab", "chip" or "link".
[[nodiscard]] QPushButton* make_toggle(const QString& text, const char* role);
/// A large button with a title, and room for so many `lines` of `text`.
[[nodiscard]] QPushButton* make_card_button(const QString& title, const QString& text, int lines);
/// `field` beside a button that calls `browse`.
[[nodiscard]] QWidget* with_browse_button(QWidget* field, const QString& purpose, const std::function<void()>& browse);
/// `content` on the page's background, scrolling if it is too high.
[[nodiscard]] QWidget* scrolling(QWidget* content);
/// A scrolling `form` with `action` below it, always in sight.
[[nodiscard]] QWidget* above_action(QWidget* form, QPushButton* action);
/// A flat list with columns, whose names are elided in the middle. `name` is for tests and screen readers.
[[nodiscard]] QTreeView* make_table(QAbstractItemModel* model, const QString& name);
/// Parts with a thin line between them that can be dragged. `shares` are their first sizes, relative to each other.
[[nodiscard]] QSplitter* make_splitter(Qt::Orientation orientation, const QList<QWidget*>& parts,
                                       const QList<int>& shares);

/// Gives `widget` letters of one width, at `scale` times the usual size.
void set_fixed_font(QWidget& widget, double scale = 1);

/// Colours a label or a chip.
void set_tone(QWidget& widget, Tone tone);

/// Gives `widget` one of the backgrounds of the theme: "page", "chrome", "card", "command", "banner" or "drop zone".
void set_background(QWidget& widget, const char* role);

/// Takes the room that is left on a scrolling page, which then scrolls only if that is below its minimum size.
class Filler : public QWidget {
public:
    using QWidget::QWidget;

    [[nodiscard]] QSize sizeHint() const override { return minimumSize(); }
    [[nodiscard]] QSize minimumSizeHint() const override { return minimumSize(); }
    [[nodiscard]] bool hasHeightForWidth() const override { return false; }
};

/// A whole number that may be left empty, which gives 0.
class OptionalSpinBox : public QSpinBox {
public:
    OptionalSpinBox() { setLocale(QLocale::c()); }

    void setPlaceholderText(const QString& text);

protected:
    [[nodiscard]] QString textFromValue(int value) const override;
    [[nodiscard]] int valueFromText(const QString& text) const override;
    QValidator::State validate(QString& text, int& position) const override;
};

}  // namespace shardwright::gui
