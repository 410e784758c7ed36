#include "app/gui/fields.h"

#include <limits>

namespace shardwright::gui {

std::string text_of(const QLineEdit* field) {
    return field->text().trimmed().toStdString();
}

std::vector<std::string> words_of(const QLineEdit* field) {
    std::vector<std::string> words;
    for (const QString& word : field->text().replace(',', ' ').split(' ', Qt::SkipEmptyParts)) {
        words.push_back(word.toStdString());
    }
    return words;
}

std::string choice_of(const QComboBox* box) {
    return box->currentData().toString().toStdString();
}

std::optional<std::int64_t> number_in(const OptionalSpinBox* box) {
    return box->value() > 0 ? std::optional<std::int64_t>(box->value()) : std::nullopt;
}

void add_naming_choices(QComboBox& box, const QString& as_stored) {
    box.addItem(as_stored, "");
    box.addItem("Hugging Face", "hf");
    box.addItem("Megatron", "megatron");
    box.addItem("torchtitan", "torchtitan");
}

void set_up_vocabulary(OptionalSpinBox& box) {
    box.setRange(0, std::numeric_limits<int>::max());
    box.setPlaceholderText(QObject::tr("From its settings or tokenizer"));
    box.setToolTip(QObject::tr("The number of real tokens, without padding"));
}

}  // namespace shardwright::gui
