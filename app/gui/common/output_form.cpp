#include "app/gui/common/output_form.h"

#include <QFileDialog>
#include <algorithm>
#include <limits>
#include <map>

#include "app/gui/common/fields.h"
#include "app/gui/common/path_text.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::shown;

/// "tp2-pp4" for "tp=2, pp=4".
std::string as_file_name(std::string layout) {
    std::erase_if(layout, [](char letter) { return letter == '=' || letter == ' '; });
    std::ranges::replace_if(layout, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '-');
    return layout;
}

}  // namespace

OutputForm::OutputForm(Purpose purpose, const std::vector<std::pair<QString, QWidget*>>& inputs, QWidget* parent)
    : QWidget(parent), purpose_(purpose) {
    rows_->setContentsMargins(16, 14, 16, 4);
    rows_->setHorizontalSpacing(12);
    rows_->setVerticalSpacing(7);
    fillChoices();
    for (const auto& [name, field] : inputs) rows_->addRow(label_for(*field, name), field);
    addRows();

    for (QComboBox* choice : {format_, names_, dtype_, content_}) {
        choice->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
    }
    connect(target_, &QLineEdit::textEdited, this, [this] {
        is_target_chosen_ = true;
        refresh();
    });
    connect(layout_, &LayoutField::changed, this, &OutputForm::refresh);
    on_change(
        {format_,  like_,    rules_,        max_file_size_, names_,  recipe_, assets_,   dtype_,  vocabulary_, content_,
         include_, exclude_, strip_prefix_, renaming_,      device_, ranks_,  launcher_, verify_, force_,      more_},
        [this] { refresh(); });
    refresh();
}

void OutputForm::fillChoices() {
    for (const Format& choice : formats_) format_->addItem(shown(choice.title), shown(choice.name));
    format_->setMaxVisibleItems(format_->count());
    add_naming_choices(*names_, tr("Keep, unless the format has its own"));
    dtype_->addItem(tr("Keep"), "");
    for (const char* name : {"float32", "bfloat16", "float16"}) dtype_->addItem(name, name);
    content_->addItem(tr("Everything"), false);
    content_->addItem(tr("Weights only"), true);
    set_up_vocabulary(*vocabulary_);
    max_file_size_->setPlaceholderText(tr("Such as 5G"));
    include_->setPlaceholderText(tr("Patterns, such as *.mlp.*"));
    exclude_->setPlaceholderText(tr("Patterns, such as *.inv_freq"));
    strip_prefix_->setPlaceholderText(tr("Such as model."));
    set_up_renaming(*renaming_);
    ranks_->setRange(0, std::numeric_limits<int>::max());
    ranks_->setPlaceholderText(tr("None: this process writes"));
    ranks_->setToolTip(tr("Divide the writing among this many MPI ranks"));
    launcher_->setPlaceholderText(tr("mpirun here, or such as srun -N4"));
    verify_->setObjectName("verify");
    verify_->setChecked(true);
    force_->setObjectName("force");
    target_->setObjectName("target");
    target_->setAccessibleName(tr("Save to"));
    more_->setObjectName("more options");
}

void OutputForm::addRows() {
    struct Row {
        QString name;
        QWidget* field;
        bool is_rare;
    };
    const bool is_merge = purpose_ == Purpose::merge;
    QWidget* target = with_browse_button(target_, tr("Choose the folder to save in"), [this] { chooseDestination(); });
    const std::vector<Row> rows{{tr("Format"), format_, false},
                                {tr("Layout"), layout_, is_merge},
                                {tr("Or like"), like_, is_merge},
                                {tr("File size"), max_file_size_, is_merge},
                                {tr("Names"), names_, is_merge},
                                {tr("Data type"), dtype_, false},
                                {tr("Vocabulary"), vocabulary_, is_merge},
                                {tr("Include"), content_, is_merge},
                                {tr("Device"), device_, is_merge},
                                {tr("Save to"), target, false},
                                {tr("Rules"), rules_, true},
                                {tr("Recipe"), recipe_, true},
                                {tr("Tokenizer"), assets_, true},
                                {tr("Only"), include_, true},
                                {tr("Leave out"), exclude_, true},
                                {tr("Strip prefix"), strip_prefix_, true},
                                {tr("Rename"), renaming_, true},
                                {tr("Ranks"), ranks_, true},
                                {tr("Launcher"), launcher_, true}};
    for (const Row& row : rows) {
        if (!row.is_rare) rows_->addRow(label_for(*row.field, row.name), row.field);
    }
    for (QWidget* flag : std::initializer_list<QWidget*>{verify_, force_, more_}) rows_->addRow(flag);
    for (const Row& row : rows) {
        if (row.is_rare) rows_->addRow(label_for(*row.field, row.name), rare_fields_.emplace_back(row.field));
    }
}

void OutputForm::setSource(SharedDocument source) {
    source_ = std::move(source);
    // What was chosen for one checkpoint must not replace a folder, or cut rows, on behalf of another.
    is_target_chosen_ = false;
    force_->setChecked(false);
    vocabulary_->setValue(0);
    if (source_) {
        destination_ = source_->home.parent_path();
        format_->setCurrentIndex(std::max(format_->findData(shown(source_->checkpoint().format)), 0));
    }
    refresh();
}

const Format& OutputForm::format() const {
    return formats_[format_->currentIndex()];
}

std::filesystem::path OutputForm::suggestedTarget() const {
    const std::filesystem::path& home = source_->home;
    const bool has_layout = format().has_shards && !layout_->text().empty();
    const std::string mark = has_layout ? as_file_name(layout_->text()) : std::string(format().name);
    const bool is_folder = source_->checkpoint().is_folder;
    std::string name = (is_folder ? home.filename() : home.stem()).string();
    name += "-" + (purpose_ == Purpose::merge ? "merged" : mark);
    // A folder stays one, so that its config comes along.
    if (!format().file_suffixes.empty()) {
        name += is_folder || has_layout || !text_of(max_file_size_).empty() ? "/" : format().file_suffixes.front();
    }
    return destination_ / name;
}

void OutputForm::refresh() {
    const bool has_shards = format().has_shards;
    std::map<QWidget*, bool> applies{{layout_, has_shards},
                                     {like_, has_shards},
                                     {rules_, has_shards},
                                     {max_file_size_, !has_shards},
                                     {launcher_, ranks_->value() > 0}};
    for (QWidget* field : rare_fields_) applies.try_emplace(field, true).first->second &= more_->isChecked();
    for (const auto& [field, is_shown] : applies) rows_->setRowVisible(field, is_shown);
    more_->setText(more_->isChecked() ? tr("▾ Fewer options") : tr("▸ More options"));
    if (!is_target_chosen_) target_->setText(source_ ? from_path(suggestedTarget()) : QString());
    emit changed();
}

void OutputForm::chooseDestination() {
    const QString folder = QFileDialog::getExistingDirectory(this, tr("Save in"), from_path(destination_));
    if (folder.isEmpty()) return;
    destination_ = to_path(folder);
    is_target_chosen_ = false;
    refresh();
}

api::ConvertRequest OutputForm::request() const {
    api::ConvertRequest request{source_->place.input(), to_path(target_->text().trimmed())};
    request.format = format().name;
    if (format().has_shards) {
        request.layout = layout_->text();
        request.like = like_->path();
        request.rules = rules_->path();
    } else {
        request.max_file_size = text_of(max_file_size_);
    }
    request.dtype = choice_of(dtype_);
    request.source.vocab_size = number_in(vocabulary_);
    request.source.names = choice_of(names_);
    request.source.recipe = recipe_->path().string();
    request.source.hf_assets = assets_->path();
    request.source.selection.weights_only = content_->currentData().toBool();
    request.source.selection.include = words_of(include_);
    request.source.selection.exclude = words_of(exclude_);
    request.source.renaming = {words_of(strip_prefix_), rules_of(renaming_)};
    request.ranks = ranks_->value();
    if (request.ranks > 0) request.launch.launcher = text_of(launcher_);
    request.verify = verify_->isChecked();
    request.force = force_->isChecked();
    return request;
}

}  // namespace shardwright::gui
