#pragma once

#include <QAbstractButton>
#include <functional>
#include <map>
#include <string>

#include "converters/api/option.h"
#include "core/base/diagnostic.h"

namespace shardwright::gui {

/// A form's fields, by the names of the options that they stand for. Each is of a kind that `value_of` knows.
class OptionFields {
public:
    /// Each field gets the help of its row in `table` as its tool tip, unless it has one.
    void add(const api::Options& table, std::initializer_list<std::pair<const char*, QWidget*>> fields);
    /// The button that brings the folded fields into sight.
    void set_unfolder(QAbstractButton* toggle) { unfolder_ = toggle; }

    /// Shows the remedy's field and gives it the focus, and fills it in unless the user has to choose. A list is added
    /// to. Null if there is no such field.
    [[nodiscard]] std::function<void()> action_for(const Remedy& remedy) const;

private:
    struct Field {
        QWidget* widget;
        bool is_list;
    };

    std::map<std::string, Field> fields_;
    QAbstractButton* unfolder_ = nullptr;
};

}  // namespace shardwright::gui
