#include "app/gui/theme.h"

#include <QApplication>
#include <QLayout>
#include <QWidget>

#include "app/gui/flat_style.h"
#include "views/colors.h"

namespace shardwright::gui {
namespace {

using views::color_of;
using views::Tone;

/// Widgets choose a style by the property "role". `@name` stands for a colour.
constexpr const char* style_sheet = R"(
QMenuBar, QStatusBar, [role="chrome"] { background: palette(window); }
QMenuBar::item { padding: 5px 10px; background: transparent; }
QMenuBar::item:selected { background: palette(highlight); }
QMenu { background: palette(base); border: 1px solid palette(dark); padding: 4px; }
QMenu::item { padding: 5px 22px 5px 16px; border-radius: 4px; }
QMenu::item:selected { background: palette(highlight); }
QMenu::indicator { left: 6px; }
QMenu::separator { height: 1px; background: palette(mid); margin: 4px 6px; }
QToolTip { background: #1f2430; color: white; border: 1px solid #4a515d; padding: 4px; }
QStatusBar { border-top: 1px solid palette(mid); }
QStatusBar::item { border: none; }
QStatusBar QLabel { color: @muted; padding: 3px 8px; }
QSplitter::handle { background: palette(mid); }
[role="rule"] { background: palette(mid); }
[role="page"] { background: palette(base); }
[role="card"] { background: palette(window); border: 1px solid palette(mid); border-radius: 6px; }
[role="command"] { background: palette(window); border: 1px solid palette(dark); border-radius: 5px; padding: 3px 0; }
[role="banner"] { border-bottom: 1px solid palette(mid); }
[role="drop zone"] { background: palette(window); border: 1px dashed palette(dark); border-radius: 10px; }

QTabBar::tab { padding: 10px 18px; background: transparent; border-bottom: 2px solid transparent; }
QTabBar::tab:selected { color: @accent; border-bottom-color: @accent; }

QTreeView { border: none; outline: none; }
QTreeView[role="chrome"] { background: palette(window); }
QTreeView::item { padding: 4px 2px; }
QHeaderView::section { background: palette(base); color: @muted; border: none; padding: 5px 6px;
                       border-bottom: 1px solid palette(mid); font-weight: 600; }

QLineEdit, QPushButton { background: palette(base); border: 1px solid palette(dark); border-radius: 5px; }
QLineEdit { padding: 5px 6px; }
QLineEdit:focus, QPushButton:focus, QPushButton:hover { border-color: @accent; }
QLineEdit:read-only, QLineEdit:disabled { background: palette(window); }
QAbstractSpinBox QLineEdit { border: none; padding: 0; }
QAbstractSpinBox { min-height: 22px; }
QPushButton { padding: 6px 16px; }
QPushButton[role="primary"] { background: @accent; border-color: @accent; color: palette(base); font-weight: 600; }
QPushButton[role="primary"]:focus { border-color: palette(text); }
QPushButton[role="primary"]:disabled { background: palette(mid); border-color: palette(mid); color: @muted; }
QPushButton[role="link"] { color: @accent; background: transparent; border: none; padding: 3px 0; text-align: left; }
QPushButton[role="link"]:focus, QPushButton[role="link"]:hover { text-decoration: underline; }
QPushButton[role="cross"] { color: @muted; background: transparent; border-color: transparent; padding: 2px 5px; }
QPushButton[role="cross"]:focus, QPushButton[role="cross"]:hover { border-color: @accent; }
QPushButton[role="narrow"] { padding: 6px 10px; }
QPushButton[role="narrow"]::menu-indicator { width: 0; }
QPushButton[role="segment"] { padding: 6px 12px; }
QPushButton[role="segment"]:checked { background: @accent; border-color: @accent; color: palette(base); }
QPushButton[role="segment"]:checked:focus { border-color: palette(text); }
QPushButton[role="tab"] { color: @muted; border: 1px solid transparent; padding: 3px 9px; }
QPushButton[role="tab"]:checked { color: palette(text); background: palette(highlight); }
QPushButton[role="tab"]:focus { border-color: @accent; }
QPushButton[role="chip"] { padding: 4px 14px; border-radius: 11px; font-weight: 600; }

QTableView { border: none; gridline-color: palette(mid); }
QTableView QTableCornerButton::section, QHeaderView { background: palette(base); border: none; }
QSlider::groove:horizontal { height: 4px; background: palette(mid); border-radius: 2px; }
QSlider::handle:horizontal { background: @accent; width: 14px; margin: -6px 0; border-radius: 4px; }
QSlider::handle:horizontal:focus { border: 1px solid palette(text); }
QAbstractScrollArea::corner { background: transparent; border: none; }
QScrollBar { background: transparent; }
QScrollBar:vertical { width: 10px; }
QScrollBar:horizontal { height: 10px; }
QScrollBar::handle { background: palette(dark); border-radius: 3px; margin: 2px; min-width: 24px; }
QScrollBar::handle:vertical { min-width: 0; min-height: 24px; }
QScrollBar::add-line, QScrollBar::sub-line { width: 0; height: 0; }
QScrollBar::add-page, QScrollBar::sub-page { background: transparent; }

QProgressBar { background: palette(mid); border: none; border-radius: 3px; max-height: 6px; }
QProgressBar::chunk { background: @accent; border-radius: 3px; }
)";

/// For each tone: its name, its colour, a tint of that, and a paler tint.
constexpr const char* toned_style_sheet = R"(
QLabel[tone="%1"], QPushButton[tone="%1"] { color: %2; }
[role="banner"][tone="%1"] { background: %4; }
QPushButton[tone="%1"] { background: %3; border-color: %2; }
QPushButton[tone="%1"]:checked { background: %2; color: palette(base); }
QPushButton[tone="%1"]:focus { border-color: palette(text); }
)";

QPalette palette_for(bool is_dark) {
    QPalette palette(QColor(is_dark ? 0x2b3038 : 0xffffff), QColor(is_dark ? 0x23272e : 0xf4f5f7));
    const QColor text(is_dark ? 0xe5e7eb : 0x1f2430);
    for (const auto role : {QPalette::WindowText, QPalette::Text, QPalette::ButtonText, QPalette::HighlightedText}) {
        palette.setColor(role, text);
        palette.setColor(QPalette::Disabled, role, views::with_alpha(text, 110));
    }
    palette.setColor(QPalette::Base, is_dark ? 0x181b20 : 0xffffff);
    palette.setColor(QPalette::Mid, is_dark ? 0x363c46 : 0xe1e4e9);
    palette.setColor(QPalette::Dark, is_dark ? 0x4a515d : 0xc8cdd5);
    palette.setColor(QPalette::Highlight, is_dark ? 0x27406e : 0xdbe7fe);
    palette.setColor(QPalette::PlaceholderText, color_of(Tone::muted, palette));
    palette.setColor(QPalette::Link, color_of(Tone::accent, palette));
    return palette;
}

}  // namespace

void apply_theme(Theme theme) {
    static const bool is_system_dark = views::is_dark(QApplication::palette());
    const QPalette palette = palette_for(theme == Theme::system ? is_system_dark : theme == Theme::dark);
    QString sheet = QString(style_sheet)
                        .replace("@muted", color_of(Tone::muted, palette).name())
                        .replace("@accent", color_of(Tone::accent, palette).name());
    for (const Tone tone : {Tone::muted, Tone::accent, Tone::good, Tone::warning, Tone::bad}) {
        const QColor color = color_of(tone, palette);
        sheet += QString(toned_style_sheet)
                     .arg(views::name_of(tone), color.name(), views::with_alpha(color, 36).name(QColor::HexArgb),
                          views::with_alpha(color, 20).name(QColor::HexArgb));
    }
    qApp->setStyleSheet({});
    QApplication::setStyle(new FlatStyle);
    QApplication::setPalette(palette);
    qApp->setStyleSheet(sheet);
}

StyleSheetPause::StyleSheetPause() : sheet_(qApp->styleSheet()) {
    qApp->setStyleSheet({});
}

StyleSheetPause::~StyleSheetPause() {
    qApp->setStyleSheet(sheet_);
    // A layout that is out of sight would keep the sizes that its widgets had without the sheet.
    for (QWidget* widget : QApplication::allWidgets()) {
        widget->updateGeometry();
        if (widget->layout() == nullptr) continue;
        for (QLayout* inner : widget->layout()->findChildren<QLayout*>()) inner->invalidate();
        widget->layout()->invalidate();
    }
}

}  // namespace shardwright::gui
