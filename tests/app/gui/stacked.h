#pragma once

#include <QApplication>
#include <QContextMenuEvent>
#include <QHeaderView>
#include <QMenu>
#include <cmath>

#include "tests/app/gui/user.h"

namespace shardwright::test {

inline constexpr const char* stacked_dense = "decoder.layers.mlp.linear_fc1.weight";
inline constexpr const char* stacked_experts = "decoder.layers.mlp.experts.experts.linear_fc2.weight";

/// Saves 8 layers as Megatron stacks them, two on each of four ranks. Each has a dense weight, which counts as expert
/// -1, and 4 experts, all 16×16. `change` gets the layer, the expert, the element's number in those and its value.
inline fs::path saved_stack(const fs::path& target, const std::function<float(int, int, int, float)>& change,
                            std::vector<Tensor> others = {}) {
    const auto wave = [](int i) { return std::sin(static_cast<float>(i)); };
    others.push_back(floats(stacked_dense, {8, 16, 16}, [&](int i) { return change(i / 256, -1, i % 256, wave(i)); }));
    others.push_back(floats(stacked_experts, {8, 4, 16, 16},
                            [&](int i) { return change(i / 1024, i / 256 % 4, i % 256, wave(3 * i)); }));
    return saved_by_four_ranks(std::move(others), target);
}

/// Clicks a column's heading.
inline void sort_by(const User& user, const char* table, int column) {
    QHeaderView& header = *user.the<QTreeView>(table).header();
    user.click_at(*header.viewport(),
                  QPoint(header.sectionViewportPosition(column) + header.sectionSize(column) / 2, 5));
}

/// Asks for the menu of the current row, as a right-click does, and chooses from it.
inline void choose_from_menu(const User& user, const char* table, const QString& text) {
    auto& view = user.the<QTreeView>(table);
    const QPoint at = view.visualRect(view.currentIndex()).center();
    QContextMenuEvent event(QContextMenuEvent::Mouse, at, view.viewport()->mapToGlobal(at));
    QApplication::sendEvent(view.viewport(), &event);
    auto* menu = qobject_cast<QMenu*>(QApplication::activePopupWidget());
    if (menu == nullptr) throw std::logic_error("no menu opens");
    for (QAction* action : menu->actions()) {
        if (action->text().remove('&') == text) menu->setActiveAction(action);
    }
    user.key(*menu, Qt::Key_Return);
}

}  // namespace shardwright::test
