#include "app/gui/common/output_form.h"

#include <QFileDialog>
#include <algorithm>
#include <limits>
#include <map>

#include "app/gui/common/fields.h"
#include "app/gui/common/path_text.h"
#include "converters/api/options.h"
#include "converters/api/step_target.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::shown;

constexpr const char* export_choice = "hf";
constexpr int widest_chip = 220;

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
    for (const auto& [name, field] : inputs) {
        name.isEmpty() ? rows_->addRow(field) : rows_->addRow(label_for(*field, name), field);
    }
    addRows();

    for (QComboBox* choice : {format_, names_, dtype_, content_}) {
        choice->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
    }
    nameOptions();
    connect(target_, &QLineEdit::textEdited, this, [this] {
        typed_target_ = target_->text();
        exchangeReplacing(false);
        emit changed();
    });
    connect(target_, &QLineEdit::editingFinished, this, [this] {
        if (text_of(target_).empty()) refresh();
    });
    connect(allowed_, &AllowedHarms::changed, this, &OutputForm::refresh);
    on_change(resultFields(), [this] {
        allowed_->clear();
        refresh();
    });
    on_change({device_, ranks_, launcher_, host_file_, timeout_, verify_, force_}, [this] { refresh(); });
    on_change({more_}, [this] { showRows(); });
    refresh();
}

QList<QWidget*> OutputForm::resultFields() const {
    return {format_,     layout_,  like_,    rules_,   max_file_size_, names_,    recipe_, assets_,   dtype_,
            vocabulary_, content_, include_, exclude_, strip_prefix_,  renaming_, family_, fill_from_};
}

void OutputForm::nameOptions() {
    api::ConvertRequest any;
    options_.set_unfolder(more_);
    options_.add(api::options_of(any), {{"to", format_},
                                        {"layout", layout_},
                                        {"like", like_},
                                        {"rules", rules_},
                                        {"max-file-size", max_file_size_},
                                        {"names", names_},
                                        {"recipe", recipe_},
                                        {"hf-assets", assets_},
                                        {"family", family_},
                                        {"fill-from", fill_from_},
                                        {"dtype", dtype_},
                                        {"vocab-size", vocabulary_},
                                        {"weights-only", content_},
                                        {"include", include_},
                                        {"exclude", exclude_},
                                        {"strip-prefix", strip_prefix_},
                                        {"rename", renaming_},
                                        {"device", device_},
                                        {"ranks", ranks_},
                                        {"launcher", launcher_},
                                        {"hostfile", host_file_},
                                        {"timeout", timeout_},
                                        {"verify", verify_},
                                        {"force", force_}});
}

std::function<void()> OutputForm::actionFor(const Remedy& remedy) {
    if (remedy.option == "allow") return [this, code = remedy.value] { allowed_->add(code); };
    const bool is_unknown_format =
        remedy.option == "to" && !remedy.needs_choice() && format_->findData(shown(remedy.value)) < 0;
    return is_unknown_format ? nullptr : options_.action_for(remedy);
}

void OutputForm::fillChoices() {
    formats_ = api::target_formats();
    if (purpose_ == Purpose::convert) std::ranges::copy(api::step_formats(), std::back_inserter(formats_));
    for (const Format& choice : formats_) format_->addItem(shown(choice.title), shown(choice.name));
    format_->setMaxVisibleItems(format_->count());
    add_naming_choices(*names_, tr("As the format needs"));
    dtype_->addItem(tr("Keep"), "");
    for (const char* name : {"float32", "bfloat16", "float16"}) dtype_->addItem(name, name);
    content_->addItem(tr("Weights and training state"), "");
    content_->addItem(tr("Weights only"), flag_is_set);
    set_up_vocabulary(*vocabulary_);
    max_file_size_->setPlaceholderText(tr("Such as 5G"));
    include_->setPlaceholderText(tr("Patterns, such as *.mlp.*"));
    exclude_->setPlaceholderText(tr("Patterns, such as *.inv_freq"));
    strip_prefix_->setPlaceholderText(tr("Such as model."));
    set_up_renaming(*renaming_);
    ranks_->setRange(0, std::numeric_limits<int>::max());
    ranks_->setPlaceholderText(tr("None: this process writes"));
    launcher_->setPlaceholderText(tr("mpirun here, or such as srun -N4"));
    timeout_->setRange(0, std::numeric_limits<int>::max());
    timeout_->setPlaceholderText(tr("%1 seconds").arg(api::LaunchOptions().timeout_seconds));
    (new QVBoxLayout(chips_))->setContentsMargins({});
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
                                {tr("Allowed"), allowed_, false},
                                {tr("Rules"), rules_, true},
                                {tr("Recipe"), recipe_, true},
                                {tr("Model files"), assets_, true},
                                {tr("Family"), family_, true},
                                {tr("Fill from"), fill_from_, true},
                                {tr("Only"), include_, true},
                                {tr("Leave out"), exclude_, true},
                                {tr("Strip prefix"), strip_prefix_, true},
                                {tr("Rename"), renaming_, true},
                                {tr("Ranks"), ranks_, true},
                                {tr("Launcher"), launcher_, true},
                                {tr("Host file"), host_file_, true},
                                {tr("Timeout"), timeout_, true}};
    for (const Row& row : rows) {
        if (!row.is_rare) rows_->addRow(label_for(*row.field, row.name), row.field);
    }
    for (QWidget* flag : std::initializer_list<QWidget*>{verify_, force_, more_, chips_}) rows_->addRow(flag);
    for (const Row& row : rows) {
        if (row.is_rare) rows_->addRow(label_for(*row.field, row.name), rare_fields_.emplace_back(row.field));
    }
}

void OutputForm::setPlaces(const std::vector<Place>& places) {
    places_ = places;
    std::erase_if(set_aside_, [&](const auto& draft) { return !is_open(places_, draft.first); });
}

void OutputForm::setSource(SharedDocument source) {
    const std::filesystem::path before = source_ ? source_->place.opened() : "";
    source_ = std::move(source);
    const std::filesystem::path now = source_ ? source_->place.opened() : "";
    if (now != before) {
        Draft draft{{}, typed_target_, destination_, goal_};
        for (const QWidget* field : resultFields()) draft.values << value_of(*field);
        if (is_open(places_, before)) set_aside_[before] = draft;
        // What was filled in while there was no source is meant for this one.
        if (!before.empty()) draft = {};
        const auto earlier = set_aside_.extract(now);
        takeUp(earlier ? earlier.mapped() : draft);
        if (source_ && !earlier) {
            // A ZeRO save can only be cut anew, which is what the goal of resuming does.
            const std::string& own = source_->checkpoint().format;
            format_->setCurrentIndex(own == "deepspeed" ? 0 : std::max(format_->findData(shown(own)), 0));
        }
    }
    withdrawConsent();
}

void OutputForm::takeUp(const Draft& draft) {
    const QSignalBlocker quiet(this);
    goal_ = Goal::custom;
    typed_target_ = draft.typed_target;
    destination_ = draft.destination;
    const QList<QWidget*> fields = resultFields();
    for (qsizetype i = 0; i < fields.size(); ++i) set_value(*fields[i], draft.values.value(i));
    goal_ = draft.goal;
}

void OutputForm::chooseGoal(Goal goal) {
    {
        const QSignalBlocker quiet(this);
        goal_ = Goal::custom;
        if (goal == Goal::export_model) {
            set_value(*format_, export_choice);
            set_value(*names_, {});
        } else if (goal == Goal::resume) {
            if (source_) set_value(*format_, shown(source_->resumable.format));
            for (QWidget* field : QList<QWidget*>{like_, content_}) set_value(*field, {});
        }
        goal_ = goal;
    }
    refresh();
}

void OutputForm::setOtherInputs(std::string mark) {
    mark_ = std::move(mark);
    withdrawConsent();
}

void OutputForm::withdrawConsent() {
    exchangeReplacing(false);
    allowed_->clear();
    refresh();
}

bool OutputForm::exchangeReplacing(bool may_replace) {
    const QSignalBlocker quiet(force_);
    const bool before = force_->isChecked();
    force_->setChecked(may_replace);
    return before;
}

const Format& OutputForm::format() const {
    return formats_[format_->currentIndex()];
}

std::filesystem::path OutputForm::suggestedTarget() const {
    const bool has_layout = format().has_shards && !layout_->text().empty();
    const std::string mark = has_layout ? as_file_name(layout_->text()) : std::string(format().name);
    const bool is_folder = source_->checkpoint().is_folder;
    std::string name = source_->proposal.stem + "-" + (purpose_ == Purpose::merge ? "merged" : mark) + mark_;
    // A folder stays one, so that its config comes along.
    if (!format().file_suffixes.empty()) {
        name += is_folder || has_layout || !text_of(max_file_size_).empty() ? "/" : format().file_suffixes.front();
    }
    return (destination_.empty() ? source_->proposal.folder : destination_) / name;
}

QList<QWidget*> OutputForm::foldedFields() const {
    const QList<QWidget*> for_either{names_, vocabulary_, content_, device_};
    switch (goal_) {
        case Goal::export_model: return rare_fields_ + for_either + QList<QWidget*>{format_};
        case Goal::resume: return rare_fields_ + for_either + QList<QWidget*>{layout_, like_, dtype_};
        case Goal::custom:
        case Goal::undecided: break;
    }
    return rare_fields_;
}

void OutputForm::showRows() {
    const bool has_shards = format().has_shards;
    std::map<QWidget*, bool> applies{{layout_, has_shards},
                                     {like_, has_shards},
                                     {rules_, has_shards},
                                     {max_file_size_, !has_shards},
                                     {allowed_, !allowed_->codes().empty()}};
    for (QWidget* field : QList<QWidget*>{launcher_, host_file_, timeout_}) applies[field] = ranks_->value() > 0;
    for (QWidget* field : resultFields() + foldedFields() + QList<QWidget*>{device_}) applies.try_emplace(field, true);
    QList<QWidget*> set;
    for (QWidget* field : foldedFields()) {
        const bool is_of_goal = field == format_ || (field == layout_ && goal_ == Goal::resume);
        if (applies[field] && !is_of_goal && count_filled_in({field}) > 0) set << field;
        applies[field] &= more_->isChecked();
    }
    for (const auto& [field, is_shown] : applies) rows_->setRowVisible(field, is_shown);
    const QString more = set.isEmpty() ? tr("▸ More options") : tr("▸ More options (%1 set)").arg(set.size());
    more_->setText(more_->isChecked() ? tr("▾ Fewer options") : more);
    showChips(more_->isChecked() ? QList<QWidget*>() : set);
}

void OutputForm::showChips(const QList<QWidget*>& fields) {
    qDeleteAll(chips_->findChildren<QPushButton*>());
    for (QWidget* field : fields) {
        const auto* choices = qobject_cast<QComboBox*>(field);
        const QString text = QString("%1: %2").arg(field->accessibleName(),
                                                   choices != nullptr ? choices->currentText() : value_of(*field));
        auto* chip = new QPushButton;
        chip->setText(fontMetrics().elidedText(text, Qt::ElideMiddle, widest_chip).replace("&", "&&") + "  ✕");
        chip->setObjectName("set option");
        chip->setProperty("role", "chip");
        chip->setToolTip(tr("Clear this option"));
        set_tone(*chip, Tone::accent);
        static_cast<QBoxLayout*>(chips_->layout())->addWidget(chip, 0, Qt::AlignLeft);
        // Queued, since clearing it deletes the chip.
        connect(chip, &QPushButton::clicked, field, [field] { set_value(*field, {}); }, Qt::QueuedConnection);
    }
    rows_->setRowVisible(chips_, !fields.isEmpty());
}

void OutputForm::refresh() {
    if (goal_ == Goal::export_model && choice_of(format_) != export_choice) goal_ = Goal::custom;
    if (goal_ == Goal::resume && !format().has_shards) goal_ = Goal::custom;
    showRows();
    const bool is_typed = !typed_target_.trimmed().isEmpty();
    const QString target = is_typed ? typed_target_ : source_ ? from_path(suggestedTarget()) : QString();
    if (target != target_->text()) {
        target_->setText(target);
        exchangeReplacing(false);
    }
    emit changed();
}

void OutputForm::chooseDestination() {
    const std::filesystem::path start = destination_.empty() && source_ ? source_->proposal.folder : destination_;
    const QString folder = QFileDialog::getExistingDirectory(this, tr("Save in"), from_path(start));
    if (folder.isEmpty()) return;
    destination_ = to_path(folder);
    typed_target_.clear();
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
    if (!family_->path().empty()) request.source.families = {family_->path()};
    request.source.fill_from = fill_from_->path();
    request.source.selection.weights_only = !choice_of(content_).empty();
    request.source.selection.include = words_of(include_);
    request.source.selection.exclude = words_of(exclude_);
    request.source.renaming = {words_of(strip_prefix_), rules_of(renaming_)};
    request.source.allow = allowed_->codes();
    request.ranks = ranks_->value();
    if (request.ranks > 0) {
        request.launch = {text_of(launcher_), host_file_->path()};
        if (timeout_->value() > 0) request.launch.timeout_seconds = timeout_->value();
    }
    request.verify = verify_->isChecked();
    request.force = force_->isChecked();
    return request;
}

}  // namespace shardwright::gui
