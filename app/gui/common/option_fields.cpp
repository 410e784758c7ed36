#include "app/gui/common/option_fields.h"

#include <QCoreApplication>
#include <QScrollArea>
#include <algorithm>

#include "app/gui/common/fields.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

QString value_after(const Remedy& remedy, const QString& before, bool is_list) {
    QString value = remedy.value.empty() ? QString(flag_is_set) : QString::fromStdString(remedy.value);
    if (!is_list) return value;
    return before.split(' ').contains(value) ? before : (before + ' ' + value).trimmed();
}

void scroll_to(QWidget& field) {
    // Rows that were folded have no place yet, and each level of layouts asks the next in turn.
    for (QWidget* above = field.parentWidget(); above != nullptr; above = above->parentWidget()) {
        QCoreApplication::sendPostedEvents(above, QEvent::LayoutRequest);
        if (auto* scroller = qobject_cast<QScrollArea*>(above)) scroller->ensureWidgetVisible(&field);
    }
}

}  // namespace

void OptionFields::add(const api::Options& table, std::initializer_list<std::pair<const char*, QWidget*>> fields) {
    for (const auto& [name, widget] : fields) {
        const auto row = std::ranges::find(table, name, &api::Option::name);
        const bool is_listed = row != table.end();
        fields_.insert({name, {widget, is_listed && row->repeats && qobject_cast<QLineEdit*>(widget) != nullptr}});
        if (!is_listed || !widget->toolTip().isEmpty()) continue;
        widget->setToolTip(views::plain_tool_tip(views::shown(row->help) + "\n--" + name));
    }
}

std::function<void()> OptionFields::action_for(const Remedy& remedy) const {
    const auto found = fields_.find(remedy.option);
    if (found == fields_.end()) return nullptr;
    return [remedy, field = found->second.widget, is_list = found->second.is_list, unfolder = unfolder_] {
        if (!field->isVisible() && unfolder != nullptr) unfolder->setChecked(true);
        field->setFocus(Qt::ShortcutFocusReason);
        if (!remedy.needs_choice()) set_value(*field, value_after(remedy, value_of(*field), is_list));
        scroll_to(*field);
    };
}

}  // namespace shardwright::gui
