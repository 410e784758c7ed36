#include "app/gui/compare_form.h"

#include <cmath>

#include "app/gui/fields.h"
#include "core/base/error.h"

namespace shardwright::gui {
namespace {

constexpr int options_in_a_row = 3;

double tolerance_in(const QLineEdit* field) {
    bool is_number = true;
    const double number = text_of(field).empty() ? 0 : field->text().toDouble(&is_number);
    if (!is_number || !std::isfinite(number) || number < 0) {
        throw Error(ErrorKind::usage, "'{}' is not a tolerance. Give a number that is not negative, such as 1e-5.",
                    text_of(field));
    }
    return number;
}

}  // namespace

CompareForm::CompareForm(QPushButton* action, QWidget* parent) : QWidget(parent) {
    add_naming_choices(*names_, tr("As stored"));
    names_->setObjectName("names");
    names_->setAccessibleName(tr("Names"));
    auto* swap = new QPushButton("⇄");
    swap->setObjectName("swap");
    swap->setProperty("role", "narrow");
    swap->setAccessibleName(tr("Swap the sides"));
    swap->setToolTip(swap->accessibleName());
    QPushButton* more = make_toggle(tr("Options"), "segment");
    more->setObjectName("more options");
    auto* row = new QHBoxLayout;
    row->addWidget(make_label(tr("Left"), Tone::muted));
    row->addWidget(left_, 1);
    row->addWidget(swap);
    row->addWidget(make_label(tr("Right"), Tone::muted));
    row->addWidget(right_, 1);
    row->addSpacing(6);
    row->addWidget(make_label(tr("Names"), Tone::muted));
    row->addWidget(names_);
    row->addSpacing(6);
    row->addWidget(make_label(tr("Tolerance"), Tone::muted));
    for (const auto& [field, name] : {std::pair(atol_, "atol"), std::pair(rtol_, "rtol")}) {
        field->setObjectName(name);
        field->setAccessibleName(name);
        field->setPlaceholderText(name);
        field->setToolTip(tr("With both empty, equal means bit for bit"));
        field->setFixedWidth(fontMetrics().horizontalAdvance("0.0001") + 16);
        row->addWidget(field);
    }
    row->addWidget(more);
    row->addWidget(action);
    QWidget* options = makeOptions();
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addLayout(row);
    layout->addWidget(options);
    options->hide();

    connect(more, &QPushButton::toggled, options, &QWidget::setVisible);
    connect(swap, &QPushButton::clicked, this, &CompareForm::swapSides);
    for (PlaceBox* side : {left_, right_}) {
        connect(side, &PlaceBox::placeChanged, this, &CompareForm::changed);
        connect(side, &PlaceBox::activated, this, &CompareForm::settle);
    }
    for (QLineEdit* field : {atol_, rtol_, left_prefix_, right_prefix_, include_, exclude_}) {
        connect(field, &QLineEdit::textChanged, this, &CompareForm::changed);
    }
    for (QCheckBox* flag : {weights_only_, tensors_only_}) {
        connect(flag, &QCheckBox::toggled, this, &CompareForm::changed);
    }
    connect(names_, &QComboBox::currentIndexChanged, this, &CompareForm::changed);
    connect(vocabulary_, &QSpinBox::valueChanged, this, &CompareForm::changed);
}

QWidget* CompareForm::makeOptions() {
    set_up_vocabulary(*vocabulary_);
    include_->setPlaceholderText(tr("Patterns, such as *.mlp.*"));
    exclude_->setPlaceholderText(tr("Patterns, such as *.inv_freq"));
    for (QLineEdit* prefix : {left_prefix_, right_prefix_}) prefix->setPlaceholderText(tr("A prefix, such as module."));
    auto* options = new QWidget;
    auto* grid = new QGridLayout(options);
    grid->setContentsMargins({});
    int place = 0;
    for (const auto& [name, field] :
         std::initializer_list<std::pair<QString, QWidget*>>{{tr("Strip left"), left_prefix_},
                                                             {tr("Only"), include_},
                                                             {tr("Vocabulary"), vocabulary_},
                                                             {tr("Strip right"), right_prefix_},
                                                             {tr("Leave out"), exclude_}}) {
        field->setObjectName(name.toLower());
        field->setAccessibleName(name);
        grid->addWidget(make_label(name, Tone::muted), place / options_in_a_row, 2 * (place % options_in_a_row));
        grid->addWidget(field, place / options_in_a_row, 2 * (place % options_in_a_row) + 1);
        grid->setColumnStretch(2 * (place++ % options_in_a_row) + 1, 1);
    }
    auto* flags = new QHBoxLayout;
    for (QCheckBox* flag : {weights_only_, tensors_only_}) {
        flag->setObjectName(flag->text().toLower());
        flags->addWidget(flag);
    }
    grid->addLayout(flags, 1, 2 * options_in_a_row - 2, 1, 2);
    return options;
}

void CompareForm::setPlaces(const std::vector<Place>& places) {
    for (PlaceBox* side : {left_, right_}) side->setPlaces(places);
}

void CompareForm::offer(const Document& document) {
    if (is_settled_ && left_->place() && right_->place()) return;
    if (last_offered_ == document.place || (document.looks_like_adapter && last_offered_ && !was_adapter_offered_)) {
        return;
    }
    was_adapter_offered_ = document.looks_like_adapter;
    left_->setPlace(std::exchange(last_offered_, document.place));
    if (!left_->place() && document.previous_step) left_->setPlace(document.previous_step);
    right_->setPlace(left_->place() ? last_offered_ : std::nullopt);
    if (!left_->place()) left_->setPlace(document.place);
}

void CompareForm::swapSides() {
    settle();
    const std::optional<Place> left = left_->place();
    left_->setPlace(right_->place());
    right_->setPlace(left);
    const QString prefix = left_prefix_->text();
    left_prefix_->setText(right_prefix_->text());
    right_prefix_->setText(prefix);
}

operations::DiffRequest CompareForm::request() const {
    const std::optional<Place> left = left_->place();
    const std::optional<Place> right = right_->place();
    if (!left || !right) {
        throw Error(ErrorKind::not_found, "Open two checkpoints, or a run, and choose a left and a right.");
    }
    operations::DiffRequest request{left->input(), right->input()};
    request.left.renaming.strip_prefixes = words_of(left_prefix_);
    request.right.renaming.strip_prefixes = words_of(right_prefix_);
    request.both.names = choice_of(names_);
    request.both.vocab_size = number_in(vocabulary_);
    request.both.selection.include = words_of(include_);
    request.both.selection.exclude = words_of(exclude_);
    request.both.selection.weights_only = weights_only_->isChecked();
    request.options.tensors_only = tensors_only_->isChecked();
    if (!text_of(atol_).empty() || !text_of(rtol_).empty()) {
        request.options.tolerance = Tolerance{tolerance_in(atol_), tolerance_in(rtol_)};
    }
    return request;
}

}  // namespace shardwright::gui
