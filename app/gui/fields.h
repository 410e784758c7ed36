#pragma once

#include <QComboBox>
#include <optional>
#include <string>

#include "app/gui/widgets.h"

/// Fields that several forms have, and their contents as requests take them.
namespace shardwright::gui {

[[nodiscard]] std::string text_of(const QLineEdit* field);
/// Split at spaces and commas.
[[nodiscard]] std::vector<std::string> words_of(const QLineEdit* field);
/// The data of the chosen item.
[[nodiscard]] std::string choice_of(const QComboBox* box);
[[nodiscard]] std::optional<std::int64_t> number_in(const OptionalSpinBox* box);

/// The choices of `--names`.
void add_naming_choices(QComboBox& box, const QString& as_stored);
/// Makes it the field for `--vocab-size`.
void set_up_vocabulary(OptionalSpinBox& box);

}  // namespace shardwright::gui
