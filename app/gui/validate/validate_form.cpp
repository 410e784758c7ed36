#include "app/gui/validate/validate_form.h"

#include <algorithm>
#include <limits>

#include "app/gui/common/fields.h"
#include "converters/api/options.h"
#include "converters/training.h"
#include "core/base/error.h"
#include "core/training/backend.h"
#include "views/text.h"

namespace shardwright::gui {

using views::shown;

ValidateForm::ValidateForm(QWidget* action, QWidget* parent) : QWidget(parent) {
    QWidget* options = scrolling(makeOptions());
    options->setFocusPolicy(Qt::NoFocus);
    options->setSizePolicy(QSizePolicy::Preferred, QSizePolicy::Maximum);
    QPushButton* more = make_options_toggle(options);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addLayout(makeSubjectRow({more, action}));
    layout->addLayout(makeRoundTripRow());
    layout->addWidget(options);
    // So that each row's first field starts in line.
    int widest = 0;
    QList<QLabel*> first_labels;
    for (QLabel* label : findChildren<QLabel*>()) {
        if (!QList<QWidget*>{subject_, save_as_, include_}.contains(label->buddy())) continue;
        first_labels << label;
        widest = std::max(widest, label->sizeHint().width());
    }
    for (QLabel* label : std::as_const(first_labels)) label->setMinimumWidth(widest);

    api::ValidateRequest any;
    options_.set_unfolder(more);
    options_.add(api::options_of(any), {{"quick", quick_},
                                        {"strict", strict_},
                                        {"save-as", save_as_},
                                        {"load-as", load_as_},
                                        {"async", async_},
                                        {"fully-parallel", fully_parallel_},
                                        {"suite", suite_},
                                        {"against", against_},
                                        {"include", include_},
                                        {"exclude", exclude_},
                                        {"weights-only", weights_only_},
                                        {"strip-prefix", strip_prefix_},
                                        {"rename", renaming_},
                                        {"names", names_},
                                        {"vocab-size", vocabulary_},
                                        {"recipe", recipe_},
                                        {"family", family_},
                                        {"hf-assets", assets_},
                                        {"allow", allowed_},
                                        {"rules", rules_},
                                        {"scratch", scratch_},
                                        {"rank-memory", rank_memory_},
                                        {"device", device_},
                                        {"timeout", timeout_}});
    QList<QWidget*> hidden =
        inputFields() + QList<QWidget*>{against_, format_,  rules_,       suite_, synthetic_,     scratch_,
                                        device_,  timeout_, rank_memory_, async_, fully_parallel_};
    on_change(hidden + QList<QWidget*>{quick_, strict_, save_as_, load_as_, launch_, host_file_, launcher_},
              [this] { refresh(); });
    hidden.removeOne(weights_only_);
    connect(subject_, &PlaceBox::placeChanged, this, &ValidateForm::followSubject);
    connect(this, &ValidateForm::changed, more, [more, hidden] { count_options(*more, hidden); });
    refresh();
}

QLayout* ValidateForm::makeSubjectRow(const QList<QWidget*>& actions) {
    auto* row = new QHBoxLayout;
    add_field(*row, tr("Checkpoint"), subject_, 1);
    for (QCheckBox* flag : {weights_only_, quick_, strict_}) add_flag(*row, flag);
    row->addSpacing(6);
    for (QWidget* action : actions) row->addWidget(action);
    return row;
}

QLayout* ValidateForm::makeRoundTripRow() {
    save_as_->setPlaceholderText(tr("Such as tp=2"));
    load_as_->setPlaceholderText(tr("Such as pp=4"));
    launch_->addItems({tr("This machine"), tr("Host file"), tr("Launcher")});
    launcher_->setObjectName("launcher");
    launcher_->setAccessibleName(tr("Launcher"));
    launcher_->setPlaceholderText(tr("Such as srun -N4"));
    auto* row = new QHBoxLayout;
    add_field(*row, tr("Save as"), save_as_, 2);
    add_field(*row, tr("Load as"), load_as_, 2);
    add_field(*row, tr("Launch"), launch_);
    row->addWidget(host_file_, 3);
    row->addWidget(launcher_, 3);
    return row;
}

QWidget* ValidateForm::makeOptions() {
    for (const Format& format : training::all_formats().formats) {
        if (format.make_writer == nullptr) continue;
        if (format.name == training::all_formats().folder_format) {
            format_->insertItem(0, shown(format.title), "");
        } else {
            format_->addItem(shown(format.title), shown(format.name));
        }
    }
    format_->setCurrentIndex(0);
    synthetic_->setPlaceholderText(tr("A size, such as 2GB"));
    synthetic_->setToolTip(tr("Try the machines on a made-up model of this size"));
    rank_memory_->setPlaceholderText(tr("What is free"));
    timeout_->setRange(0, std::numeric_limits<int>::max());
    timeout_->setPlaceholderText(tr("%1 seconds").arg(api::LaunchOptions().timeout_seconds));
    include_->setPlaceholderText(tr("Such as *.mlp.*"));
    exclude_->setPlaceholderText(tr("Such as *.inv_freq"));
    strip_prefix_->setPlaceholderText(tr("Such as model."));
    allowed_->setPlaceholderText(tr("The codes of harms"));
    set_up_renaming(*renaming_);
    add_naming_choices(*names_, tr("As stored"));
    set_up_vocabulary(*vocabulary_);
    vocabulary_->setPlaceholderText(tr("Its own"));
    auto* flags = new QWidget;
    auto* row = new QHBoxLayout(flags);
    row->setContentsMargins(6, 0, 0, 0);
    for (QCheckBox* flag : {async_, fully_parallel_}) add_flag(*row, flag);
    row->addStretch();
    return make_field_grid({{tr("Only"), include_},
                            {tr("Leave out"), exclude_},
                            {tr("Against"), against_},
                            {tr("Names"), names_},
                            {tr("Strip prefix"), strip_prefix_},
                            {tr("Rename"), renaming_},
                            {tr("Recipe"), recipe_},
                            {tr("Model files"), assets_},
                            {tr("Vocabulary"), vocabulary_},
                            {tr("Family"), family_},
                            {tr("Allow"), allowed_},
                            {tr("Device"), device_},
                            {tr("Synthetic"), synthetic_},
                            {tr("Save format"), format_},
                            {tr("Scratch"), scratch_},
                            {tr("Suite"), suite_},
                            {tr("Rank memory"), rank_memory_},
                            {tr("Timeout"), timeout_},
                            {tr("Rules"), rules_},
                            {{}, flags}});
}

QList<QWidget*> ValidateForm::inputFields() const {
    return {include_,    exclude_, weights_only_, strip_prefix_, renaming_, names_,
            vocabulary_, recipe_,  family_,       assets_,       allowed_};
}

api::InputRequest ValidateForm::input(const Place& subject) const {
    api::InputRequest request = subject.input();
    request.selection.include = words_of(include_);
    request.selection.exclude = words_of(exclude_);
    request.selection.weights_only = weights_only_->isChecked();
    request.renaming = {words_of(strip_prefix_), rules_of(renaming_)};
    request.names = choice_of(names_);
    request.vocab_size = number_in(vocabulary_);
    request.recipe = recipe_->path().string();
    if (!family_->path().empty()) request.families = {family_->path()};
    request.hf_assets = assets_->path();
    request.allow = words_of(allowed_);
    return request;
}

void ValidateForm::setPlaces(const std::vector<Place>& places) {
    listed_ = places;
    listPlaces();
}

void ValidateForm::offerUnopened(const Place& place) {
    if (std::ranges::count(unopened_, place) == 0) unopened_.push_back(place);
    listPlaces();
    synthetic_->clear();
    subject_->setPlace(place);
}

void ValidateForm::offerOpened(const Place& place) {
    std::erase(unopened_, place);
    synthetic_->clear();
    subject_->setPlace(place);
}

void ValidateForm::listPlaces() {
    std::vector<Place> places = listed_;
    for (const Place& place : unopened_) {
        if (std::ranges::count(places, place) == 0) places.push_back(place);
    }
    subject_->setPlaces(std::move(places));
}

bool ValidateForm::canBeBrowsed() const {
    const std::optional<Place> chosen = place();
    return chosen && std::ranges::count(unopened_, *chosen) == 0;
}

void ValidateForm::proposeRoundTrip(const QString& save_as, const QString& load_as) {
    save_as_->setText(save_as);
    load_as_->setText(load_as);
}

void ValidateForm::followSubject() {
    const std::optional<Place> chosen = subject_->place();
    const std::filesystem::path before = std::exchange(last_subject_, chosen ? chosen->opened() : "");
    if (!before.empty() && before != last_subject_) {
        for (QWidget* field : inputFields() + QList<QWidget*>{against_, rules_}) set_value(*field, {});
    }
    refresh();
}

void ValidateForm::refresh() {
    const bool has_checkpoint = text_of(synthetic_).empty();
    for (QWidget* field : inputFields() + QList<QWidget*>{subject_, quick_, against_}) {
        field->setEnabled(has_checkpoint);
    }
    host_file_->setVisible(launch() == Launch::host_file);
    device_->setRemote(launch() != Launch::here);
    launcher_->setVisible(launch() == Launch::launcher);
    emit changed();
}

std::optional<Place> ValidateForm::place() const {
    return text_of(synthetic_).empty() ? subject_->place() : std::nullopt;
}

api::RoundTripRequest ValidateForm::roundTrips() const {
    api::RoundTripRequest trips;
    trips.trip = {text_of(save_as_), text_of(load_as_), choice_of(format_), async_->isChecked(),
                  fully_parallel_->isChecked()};
    trips.suite = suite_->path().string();
    trips.synthetic = text_of(synthetic_);
    if (!trips.is_wanted()) return {};
    trips.rank_memory = text_of(rank_memory_);
    trips.rules = rules_->path();
    trips.scratch = scratch_->path();
    if (timeout_->value() > 0) trips.launch.timeout_seconds = timeout_->value();
    if (launch() == Launch::host_file) trips.launch.host_file = host_file_->path();
    if (launch() == Launch::launcher) trips.launch.launcher = text_of(launcher_);
    // Or the ranks would quietly start here, which may be a login node.
    if (launch() != Launch::here && trips.launch.host_file.empty() && trips.launch.launcher.empty()) {
        throw Error(ErrorKind::usage, "Fill in the {}, or launch on this machine.",
                    launch_->currentText().toLower().toStdString());
    }
    return trips;
}

std::optional<api::ValidateRequest> ValidateForm::request() const {
    api::ValidateRequest request;
    if (const std::optional<Place> subject = place()) {
        request.input = input(*subject);
        request.quick = quick_->isChecked();
        request.against = against_->path();
    } else if (text_of(synthetic_).empty()) {
        return std::nullopt;
    }
    request.strict = strict_->isChecked();
    request.round_trips = roundTrips();
    return request;
}

}  // namespace shardwright::gui
