#pragma once

#include <QApplication>

namespace shardwright::gui {

/// Gives the application its look: light or dark, as the palette that it started with.
void apply_theme(QApplication& application);

}  // namespace shardwright::gui
