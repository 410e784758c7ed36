#include "app/gui/theme.h"

#include <QStyleFactory>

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
QStatusBar { border-top: 1px solid palette(mid); }
QStatusBar::item { border: none; }
QStatusBar QLabel { color: @muted; padding: 3px 8px; }
QSplitter::handle { background: palette(mid); }
[role="rule"] { background: palette(mid); }
[role="page"] { background: palette(base); }
[role="card"] { background: palette(window); border: 1px solid palette(mid); border-radius: 6px; }

QTabBar::tab { padding: 10px 26px; background: transparent; border-bottom: 2px solid transparent; }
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
QComboBox { min-height: 22px; }
QSpinBox { min-height: 24px; }
QPushButton { padding: 6px 16px; }
QPushButton[role="primary"] { background: @accent; border-color: @accent; color: white; font-weight: 600; }
QPushButton[role="primary"]:focus { border-color: palette(text); }
QPushButton[role="primary"]:disabled { background: palette(mid); border-color: palette(mid); color: @muted; }

QProgressBar { background: palette(mid); border: none; border-radius: 3px; max-height: 6px; }
QProgressBar::chunk { background: @accent; border-radius: 3px; }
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

void apply_theme(QApplication& application) {
    const QPalette palette = palette_for(views::is_dark(QApplication::palette()));
    QApplication::setStyle(QStyleFactory::create("Fusion"));
    QApplication::setPalette(palette);
    application.setStyleSheet(QString(style_sheet)
                                  .replace("@muted", color_of(Tone::muted, palette).name())
                                  .replace("@accent", color_of(Tone::accent, palette).name()));
}

}  // namespace shardwright::gui
