#include "app/gui/convert_form.h"

#include <QFileDialog>
#include <algorithm>

#include "app/gui/widgets.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::shown;

std::string text_of(const QLineEdit* field) {
    return field->text().trimmed().toStdString();
}

QHBoxLayout* with_browse_button(QLineEdit* field, const QString& purpose, const std::function<void()>& browse) {
    auto* button = new QPushButton("…");
    button->setToolTip(purpose);
    button->setAccessibleName(purpose);
    QObject::connect(button, &QPushButton::clicked, field, browse);
    auto* row = new QHBoxLayout;
    row->setSpacing(6);
    row->addWidget(field, 1);
    row->addWidget(button);
    return row;
}

}  // namespace

ConvertForm::ConvertForm(QWidget* parent) : QWidget(parent) {
    source_path_->setReadOnly(true);
    for (const Format& choice : formats_) format_->addItem(shown(choice.title), shown(choice.name));
    dtype_->addItem(tr("Keep"), "");
    for (const char* name : {"float32", "bfloat16", "float16"}) dtype_->addItem(name, name);
    content_->addItem(tr("Everything"), false);
    content_->addItem(tr("Weights only"), true);
    for (const auto& [degree, name] : {std::pair(fsdp_, "FSDP"), std::pair(tp_, "TP")}) {
        degree->setRange(0, Mesh::max_ranks);
        degree->setObjectName(name);
        degree->setAccessibleName(name);
        degree->setToolTip(tr("Leave both empty to keep the source's shards"));
        layout_row_->addWidget(make_label(name));
        layout_row_->addWidget(degree, 1);
        connect(degree, &QSpinBox::valueChanged, this, &ConvertForm::refresh);
    }
    layout_row_->setSpacing(8);
    rules_->setPlaceholderText(tr("Built in: Llama-style names"));
    max_file_size_->setPlaceholderText(tr("Such as 5G"));
    exclude_->setPlaceholderText(tr("Patterns, such as *.inv_freq"));
    strip_prefix_->setPlaceholderText(tr("Such as model."));
    verify_->setChecked(true);
    format_->setObjectName("format");
    content_->setObjectName("content");
    target_->setObjectName("target");
    addRows();

    connect(target_, &QLineEdit::textEdited, this, [this] { is_target_chosen_ = true; });
    for (QLineEdit* field : {rules_, max_file_size_, exclude_, strip_prefix_, target_}) {
        connect(field, &QLineEdit::textEdited, this, &ConvertForm::refresh);
    }
    for (QComboBox* choice : {format_, dtype_, content_}) {
        connect(choice, &QComboBox::currentIndexChanged, this, &ConvertForm::refresh);
    }
    for (QCheckBox* flag : {verify_, force_}) connect(flag, &QCheckBox::toggled, this, &ConvertForm::refresh);
}

void ConvertForm::addRows() {
    const auto add = [this](const QString& name, auto* field) {
        QLabel* label = make_label(name, Tone::muted);
        if (!name.isEmpty()) {
            label->setMinimumHeight(target_->sizeHint().height());  // So its text is level with the field's.
            rows_->addRow(label, field);
        }
    };
    rows_->setContentsMargins({});
    rows_->setHorizontalSpacing(16);
    rows_->setVerticalSpacing(9);
    rules_row_ = with_browse_button(rules_, tr("Choose a rules file"), [this] { chooseRules(); });
    add(tr("Source"), source_path_);
    add(tr("Format"), format_);
    add(tr("Layout"), layout_row_);
    add(tr("Rules"), rules_row_);
    add(tr("File size"), max_file_size_);
    add(tr("Data type"), dtype_);
    add(tr("Include"), content_);
    add(tr("Leave out"), exclude_);
    add(tr("Strip prefix"), strip_prefix_);
    add(tr("Save to"),
        with_browse_button(target_, tr("Choose the folder to save in"), [this] { chooseDestination(); }));
    add({}, verify_);
    add({}, force_);
}

void ConvertForm::setSource(SharedDocument source) {
    source_ = std::move(source);
    if (!source_) return;
    // What was chosen for one checkpoint must not replace a folder on behalf of another.
    is_target_chosen_ = false;
    destination_ = source_->home.parent_path();
    force_->setChecked(false);
    source_path_->setText(from_path(source_->path));
    format_->setCurrentIndex(std::max(format_->findData(shown(source_->checkpoint().format)), 0));
    refresh();
}

const Format& ConvertForm::format() const {
    return formats_[format_->currentIndex()];
}

std::string ConvertForm::layoutText() const {
    if (!format().has_shards || (fsdp_->value() == 0 && tp_->value() == 0)) return "";
    return Mesh({{"fsdp", std::max(fsdp_->value(), 1)}, {"tp", std::max(tp_->value(), 1)}}).text();
}

std::filesystem::path ConvertForm::suggestedTarget() const {
    const std::filesystem::path& home = source_->home;
    std::string mark = layoutText().empty() ? std::string(format().name) : layoutText();
    std::erase(mark, '=');
    std::ranges::replace(mark, ',', '-');
    const bool is_folder = source_->checkpoint().is_folder;
    std::string name = (is_folder ? home.filename() : home.stem()).string() + "-" + mark;
    // A folder stays one, so that its config comes along.
    if (!format().file_suffixes.empty()) {
        name += is_folder || !text_of(max_file_size_).empty() ? "/" : format().file_suffixes.front();
    }
    return destination_ / name;
}

void ConvertForm::refresh() {
    if (!source_) return;
    for (OptionalSpinBox* degree : {fsdp_, tp_}) degree->setPlaceholderText(layoutText().empty() ? tr("Keep") : "1");
    rows_->setRowVisible(layout_row_, format().has_shards);
    rows_->setRowVisible(rules_row_, format().has_shards);
    rows_->setRowVisible(max_file_size_, !format().has_shards);
    if (!is_target_chosen_) target_->setText(from_path(suggestedTarget()));
    emit changed();
}

void ConvertForm::chooseRules() {
    const QString file = QFileDialog::getOpenFileName(this, tr("Rules"), rules_->text(), tr("Rules (*.json)"));
    if (file.isEmpty()) return;
    rules_->setText(file);
    refresh();
}

void ConvertForm::chooseDestination() {
    const QString folder = QFileDialog::getExistingDirectory(this, tr("Save in"), from_path(destination_));
    if (folder.isEmpty()) return;
    destination_ = to_path(folder);
    is_target_chosen_ = false;
    refresh();
}

operations::ConvertRequest ConvertForm::request() const {
    operations::ConvertRequest request{{source_->path}, to_path(target_->text().trimmed())};
    request.format = format().name;
    request.layout = layoutText();
    if (!request.layout.empty()) request.rules = to_path(rules_->text().trimmed());
    if (!format().has_shards) request.max_file_size = text_of(max_file_size_);
    request.dtype = dtype_->currentData().toString().toStdString();
    request.source.selection.weights_only = content_->currentData().toBool();
    for (const QString& pattern : exclude_->text().replace(',', ' ').split(' ', Qt::SkipEmptyParts)) {
        request.source.selection.exclude.push_back(pattern.toStdString());
    }
    if (!text_of(strip_prefix_).empty()) request.source.renaming.strip_prefixes = {text_of(strip_prefix_)};
    request.verify = verify_->isChecked();
    request.force = force_->isChecked();
    return request;
}

}  // namespace shardwright::gui
