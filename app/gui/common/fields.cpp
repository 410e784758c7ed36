#include "app/gui/common/fields.h"

#include <algorithm>
#include <limits>

#include "app/gui/common/layout_field.h"
#include "app/gui/common/path_field.h"
#include "app/gui/common/path_text.h"

namespace shardwright::gui {
namespace {

std::vector<std::string> split_at_spaces(const QString& text) {
    std::vector<std::string> words;
    for (const QString& word : text.split(' ', Qt::SkipEmptyParts)) words.push_back(word.toStdString());
    return words;
}

template <typename Field, typename Signal>
bool connect_if_is(QWidget* widget, Signal changed, const std::function<void()>& react) {
    auto* field = qobject_cast<Field*>(widget);
    return field != nullptr && QObject::connect(field, changed, field, react);
}

bool is_filled_in(const QWidget* field) {
    const auto* choices = qobject_cast<const QComboBox*>(field);
    return choices != nullptr ? choices->currentIndex() > 0 : !value_of(*field).isEmpty();
}

class FieldGrid : public QWidget {
public:
    explicit FieldGrid(const std::vector<NamedField>& fields) {
        grid_->setContentsMargins({});
        for (const auto& [name, field] : fields) {
            cells_.emplace_back(name.isEmpty() ? nullptr : label_for(*field, name), field);
            field->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
        }
        arrange(2);
    }

protected:
    void resizeEvent(QResizeEvent* /*event*/) override {
        arrange(width() >= 3 * letters_in_a_column * fontMetrics().averageCharWidth() ? 3 : 2);
    }

private:
    /// For a label, and a field that shows all of its placeholder.
    static constexpr int letters_in_a_column = 54;

    void arrange(int columns) {
        if (std::exchange(columns_, columns) == columns) return;
        while (const QLayoutItem* item = grid_->takeAt(0)) delete item;
        for (int i = 0; i < std::ssize(cells_); ++i) {
            const auto& [label, field] = cells_[i];
            const int column = i % columns * 2;
            if (label == nullptr) {
                grid_->addWidget(field, i / columns, column, 1, 2);
                continue;
            }
            label->setIndent(column > 0 ? 6 : 0);
            grid_->addWidget(label, i / columns, column, Qt::AlignTop);
            grid_->addWidget(field, i / columns, column + 1, Qt::AlignTop);
        }
        for (int column = 0; column < 3; ++column) grid_->setColumnStretch(2 * column + 1, column < columns ? 1 : 0);
    }

    QGridLayout* grid_ = new QGridLayout(this);
    std::vector<std::pair<QLabel*, QWidget*>> cells_;
    int columns_ = 0;
};

}  // namespace

std::string text_of(const QLineEdit* field) {
    return field->text().trimmed().toStdString();
}

std::vector<std::string> words_of(const QLineEdit* field) {
    return split_at_spaces(field->text().replace(',', ' '));
}

std::vector<std::string> rules_of(const QLineEdit* field) {
    return split_at_spaces(field->text());
}

std::string choice_of(const QComboBox* box) {
    return box->currentData().toString().toStdString();
}

std::optional<std::int64_t> number_in(const OptionalSpinBox* box) {
    return box->value() > 0 ? std::optional<std::int64_t>(box->value()) : std::nullopt;
}

QString value_of(const QWidget& field) {
    if (const auto* line = qobject_cast<const QLineEdit*>(&field)) return line->text().trimmed();
    if (const auto* path = qobject_cast<const PathField*>(&field)) return from_path(path->path());
    if (const auto* layout = qobject_cast<const LayoutField*>(&field)) return QString::fromStdString(layout->text());
    if (const auto* choices = qobject_cast<const QComboBox*>(&field)) return choices->currentData().toString();
    if (const auto* flag = qobject_cast<const QAbstractButton*>(&field)) return flag->isChecked() ? flag_is_set : "";
    const QVariant number = field.property("value");
    return number.toDouble() == 0 ? QString() : number.toString();
}

void set_value(QWidget& field, const QString& value) {
    if (auto* line = qobject_cast<QLineEdit*>(&field)) return line->setText(value);
    if (auto* path = qobject_cast<PathField*>(&field)) return path->setPath(to_path(value));
    if (auto* layout = qobject_cast<LayoutField*>(&field)) return layout->setText(value);
    if (auto* flag = qobject_cast<QAbstractButton*>(&field)) return flag->setChecked(!value.isEmpty());
    if (auto* choices = qobject_cast<QComboBox*>(&field)) {
        if (!value.isEmpty() && choices->findData(value) < 0) choices->addItem(value, value);
        return choices->setCurrentIndex(value.isEmpty() ? 0 : choices->findData(value));
    }
    field.setProperty("value", value.toDouble());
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
}

void set_up_renaming(QLineEdit& field) {
    field.setPlaceholderText(QObject::tr("Such as ^h\\.=layers."));
    field.setToolTip(QObject::tr("Rules of the form REGEX=TEXT, with spaces between them. \\1 is a group."));
}

void on_change(const QList<QWidget*>& fields, const std::function<void()>& react) {
    for (QWidget* field : fields) {
        const bool is_known = connect_if_is<QLineEdit>(field, &QLineEdit::textChanged, react) ||
                              connect_if_is<QComboBox>(field, &QComboBox::currentIndexChanged, react) ||
                              connect_if_is<QSpinBox>(field, &QSpinBox::valueChanged, react) ||
                              connect_if_is<QDoubleSpinBox>(field, &QDoubleSpinBox::valueChanged, react) ||
                              connect_if_is<QAbstractButton>(field, &QAbstractButton::toggled, react) ||
                              connect_if_is<LayoutField>(field, &LayoutField::changed, react) ||
                              connect_if_is<PathField>(field, &PathField::changed, react);
        if (!is_known) qFatal("%s tells of no changes", field->metaObject()->className());
    }
}

QLabel* label_for(QWidget& field, const QString& name) {
    if (field.objectName().isEmpty()) field.setObjectName(name.toLower());
    if (field.accessibleName().isEmpty()) field.setAccessibleName(name);
    QLabel* label = make_label(name, Tone::muted);
    label->setBuddy(&field);
    label->setFixedHeight(field.fontMetrics().height() + 14);  // So its text is level with a tall field's first line.
    return label;
}

void add_field(QBoxLayout& row, const QString& name, QWidget* field, int stretch) {
    if (row.count() > 0) row.addSpacing(6);
    row.addWidget(label_for(*field, name));
    row.addWidget(field, stretch);
}

void add_flag(QBoxLayout& row, QCheckBox* flag) {
    flag->setObjectName(flag->text().toLower());
    if (row.count() > 0) row.addSpacing(6);
    row.addWidget(flag);
}

QWidget* make_field_grid(const std::vector<NamedField>& fields) {
    return new FieldGrid(fields);
}

QPushButton* make_options_toggle(QWidget* options) {
    QPushButton* toggle = make_toggle(QObject::tr("Options"), "segment");
    toggle->setObjectName("more options");
    options->hide();
    QObject::connect(toggle, &QPushButton::toggled, options, &QWidget::setVisible);
    return toggle;
}

std::size_t count_filled_in(const QList<QWidget*>& fields) {
    return static_cast<std::size_t>(std::ranges::count_if(fields, is_filled_in));
}

void count_options(QPushButton& toggle, const QList<QWidget*>& fields, std::size_t others) {
    const std::size_t count = others + count_filled_in(fields);
    toggle.setText(count == 0 ? QObject::tr("Options") : QObject::tr("Options (%1)").arg(count));
}

void make_main_action(QPushButton& button, const char* name) {
    button.setObjectName(name);
    button.setShortcut(Qt::CTRL | Qt::Key_Return);
    button.setToolTip(button.shortcut().toString(QKeySequence::NativeText));
}

}  // namespace shardwright::gui
