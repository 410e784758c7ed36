#pragma once

#include <QCheckBox>
#include <QComboBox>
#include <optional>
#include <string>

#include "app/gui/common/widgets.h"

/// Fields that several forms have, and their contents as requests take them.
namespace shardwright::gui {

[[nodiscard]] std::string text_of(const QLineEdit* field);
/// Split at spaces and commas.
[[nodiscard]] std::vector<std::string> words_of(const QLineEdit* field);
/// Split at spaces alone, since a regular expression may hold commas.
[[nodiscard]] std::vector<std::string> rules_of(const QLineEdit* field);
/// The data of the chosen item.
[[nodiscard]] std::string choice_of(const QComboBox* box);
[[nodiscard]] std::optional<std::int64_t> number_in(const OptionalSpinBox* box);

/// The value of a flag that is set.
inline constexpr const char* flag_is_set = "on";

/// What a line, a box of any kind, a flag, a PathField or a LayoutField says. Empty if it is not filled in.
[[nodiscard]] QString value_of(const QWidget& field);
/// The reverse. A box of choices gains one that it lacks, and an empty value is its first.
void set_value(QWidget& field, const QString& value);

/// The choices of `--names`.
void add_naming_choices(QComboBox& box, const QString& as_stored);
/// Makes it the field for `--vocab-size`.
void set_up_vocabulary(OptionalSpinBox& box);
/// Makes it the field for `--rename`.
void set_up_renaming(QLineEdit& field);

/// Calls `react` whenever one of `fields` changes. Each is of a kind that `value_of` knows.
void on_change(const QList<QWidget*>& fields, const std::function<void()>& react);

/// Gives `field` its name for tests and screen readers, unless it has one, and makes the label that goes before it.
[[nodiscard]] QLabel* label_for(QWidget& field, const QString& name);
void add_field(QBoxLayout& row, const QString& name, QWidget* field, int stretch = 0);
void add_flag(QBoxLayout& row, QCheckBox* flag);

struct NamedField {
    QString name;  ///< Empty for one that needs no label.
    QWidget* field;
};

/// Labelled fields row by row, in three columns, or in two where it is narrow.
[[nodiscard]] QWidget* make_field_grid(const std::vector<NamedField>& fields);

/// The button that shows and hides `options`, which start hidden.
[[nodiscard]] QPushButton* make_options_toggle(QWidget* options);
/// How many of `fields` are filled in. A box of choices counts unless it is at its first.
[[nodiscard]] std::size_t count_filled_in(const QList<QWidget*>& fields);
/// Makes that button count the `fields` that are filled in, and `others` besides, so that none applies unseen.
void count_options(QPushButton& toggle, const QList<QWidget*>& fields, std::size_t others = 0);

/// Names the button that does a page's job, and lets Ctrl+Enter press it.
void make_main_action(QPushButton& button, const char* name);

}  // namespace shardwright::gui
