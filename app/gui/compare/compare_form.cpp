#include "app/gui/compare/compare_form.h"

#include <algorithm>
#include <cmath>

#include "app/gui/common/fields.h"
#include "converters/api/options.h"
#include "core/base/error.h"

namespace shardwright::gui {
namespace {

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
    add_naming_choices(*names_, tr("Matched between the sides"));
    names_->setToolTip(
        tr("Unless a naming is chosen, the sides are compared under the names by which most weights pair up"));
    auto* swap = new QPushButton("⇄");
    swap->setObjectName("swap");
    swap->setProperty("role", "narrow");
    swap->setAccessibleName(tr("Swap the sides"));
    swap->setToolTip(swap->accessibleName());
    QWidget* options = makeOptions();
    more_ = make_options_toggle(options);
    auto* row = new QHBoxLayout;
    add_field(*row, tr("Left"), left_.place, 1);
    row->addWidget(swap);
    add_field(*row, tr("Right"), right_.place, 1);
    row->addWidget(more_);
    row->addWidget(action);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addLayout(row);
    layout->addWidget(options);

    connect(swap, &QPushButton::clicked, this, &CompareForm::swapSides);
    nameOptions();
    for (SideFields* side : {&left_, &right_}) {
        connect(side->place, &PlaceBox::placeChanged, this, [this, side] { followPlace(*side); });
        connect(side->place, &PlaceBox::activated, this, &CompareForm::settle);
        connect(side->adapters, &AdapterList::changed, this, &CompareForm::changed);
    }
    const QList<QWidget*> hidden{
        assets_, allowed_,    left_.prefixes, right_.prefixes, left_.renaming, right_.renaming, include_, exclude_,
        recipe_, vocabulary_, device_,        weights_only_,   tensors_only_,  names_,          atol_,    rtol_};
    on_change(hidden, [this] { emit changed(); });
    connect(this, &CompareForm::changed, more_, [this, hidden] {
        count_options(*more_, hidden, left_.adapters->requests().size() + right_.adapters->requests().size());
    });
}

QWidget* CompareForm::makeOptions() {
    set_up_vocabulary(*vocabulary_);
    allowed_->setPlaceholderText(tr("The codes of harms"));
    include_->setPlaceholderText(tr("Patterns, such as *.mlp.*"));
    exclude_->setPlaceholderText(tr("Patterns, such as *.inv_freq"));
    for (const SideFields& side : {left_, right_}) {
        side.prefixes->setPlaceholderText(tr("A prefix, such as module."));
        set_up_renaming(*side.renaming);
    }
    for (const auto& [field, name] : {std::pair(atol_, "atol"), std::pair(rtol_, "rtol")}) {
        field->setObjectName(name);
        field->setPlaceholderText(tr("Bit for bit"));
    }
    auto* flags = new QWidget;
    auto* row = new QHBoxLayout(flags);
    row->setContentsMargins(6, 0, 0, 0);
    for (QCheckBox* flag : {weights_only_, tensors_only_}) add_flag(*row, flag);
    row->addStretch();
    // In this order each pair is side by side, in two columns as in three.
    return make_field_grid({{tr("Tolerance, atol"), atol_},
                            {tr("rtol"), rtol_},
                            {tr("Names"), names_},
                            {{}, flags},
                            {tr("Only"), include_},
                            {tr("Leave out"), exclude_},
                            {tr("Strip left"), left_.prefixes},
                            {tr("Strip right"), right_.prefixes},
                            {tr("Recipe"), recipe_},
                            {tr("Vocabulary"), vocabulary_},
                            {tr("Rename left"), left_.renaming},
                            {tr("Rename right"), right_.renaming},
                            {tr("Adapter left"), left_.adapters},
                            {tr("Adapter right"), right_.adapters},
                            {tr("Device"), device_},
                            {tr("HF assets"), assets_},
                            {tr("Allow"), allowed_}});
}

void CompareForm::nameOptions() {
    api::DiffRequest any;
    options_.set_unfolder(more_);
    options_.add(api::options_of(any), {{"names", names_},
                                        {"atol", atol_},
                                        {"rtol", rtol_},
                                        {"vocab-size", vocabulary_},
                                        {"recipe", recipe_},
                                        {"hf-assets", assets_},
                                        {"allow", allowed_},
                                        {"device", device_},
                                        {"include", include_},
                                        {"exclude", exclude_},
                                        {"weights-only", weights_only_},
                                        {"tensors-only", tensors_only_},
                                        {"left-strip-prefix", left_.prefixes},
                                        {"right-strip-prefix", right_.prefixes},
                                        {"left-rename", left_.renaming},
                                        {"right-rename", right_.renaming}});
}

void CompareForm::followPlace(SideFields& side) {
    const std::optional<Place> place = side.place->place();
    const std::filesystem::path before = std::exchange(side.subject, place ? place->opened() : "");
    if (!before.empty() && before != side.subject) {
        QList<QWidget*> lapsed{side.prefixes, side.renaming, allowed_};
        if (!more_->isChecked()) {
            lapsed += {assets_, include_, exclude_, recipe_, vocabulary_, weights_only_, tensors_only_};
        }
        for (QWidget* field : std::as_const(lapsed)) set_value(*field, {});
        side.adapters->setRequests({});
    }
    emit changed();
}

void CompareForm::setPlaces(const std::vector<Place>& places) {
    for (PlaceBox* side : {left_.place, right_.place}) side->setPlaces(places);
    if (std::ranges::count(places, last_offered_) == 0) last_offered_.reset();
}

void CompareForm::offer(const Document& document) {
    PlaceBox& left = *left_.place;
    PlaceBox& right = *right_.place;
    if (is_settled_ && left.place() && right.place()) return;
    if (last_offered_ == document.place || (document.looks_like_adapter && last_offered_ && !was_adapter_offered_)) {
        return;
    }
    was_adapter_offered_ = document.looks_like_adapter;
    left.setPlace(std::exchange(last_offered_, document.place));
    if (!left.place() && document.previous_step) left.setPlace(document.previous_step);
    right.setPlace(left.place() ? last_offered_ : std::nullopt);
    if (!left.place()) left.setPlace(document.place);
}

void CompareForm::offerAgain(const Document& document) {
    if (!last_offered_ || last_offered_->opened() == document.place.opened()) offer(document);
}

void CompareForm::setSides(const Place& left, const Place& right) {
    settle();
    left_.place->setPlace(left);
    right_.place->setPlace(right);
}

std::array<Place, 2> CompareForm::sides() const {
    return {left_.place->place().value_or(Place()), right_.place->place().value_or(Place())};
}

void CompareForm::swapSides() {
    settle();
    std::swap(left_.subject, right_.subject);
    const std::optional<Place> place = left_.place->place();
    left_.place->setPlace(right_.place->place());
    right_.place->setPlace(place);
    const std::vector<api::AdapterRequest> adapters = left_.adapters->requests();
    left_.adapters->setRequests(right_.adapters->requests());
    right_.adapters->setRequests(adapters);
    for (QLineEdit* SideFields::* field : {&SideFields::prefixes, &SideFields::renaming}) {
        const QString text = (left_.*field)->text();
        (left_.*field)->setText((right_.*field)->text());
        (right_.*field)->setText(text);
    }
}

api::InputRequest CompareForm::SideFields::request() const {
    const std::optional<Place> chosen = place->place();
    if (!chosen) throw Error(ErrorKind::not_found, "Open two checkpoints, or a run, and choose a left and a right.");
    api::InputRequest input = chosen->input();
    input.renaming = {words_of(prefixes), rules_of(renaming)};
    input.adapters = adapters->requests();
    return input;
}

api::DiffRequest CompareForm::request() const {
    api::DiffRequest request{left_.request(), right_.request()};
    request.both.recipe = recipe_->path().string();
    request.both.hf_assets = assets_->path();
    request.both.allow = words_of(allowed_);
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
