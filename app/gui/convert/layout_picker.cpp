#include "app/gui/convert/layout_picker.h"

#include <algorithm>
#include <cmath>

#include "app/gui/convert/plan_preview.h"
#include "converters/api/layouts.h"
#include "converters/api/options.h"
#include "converters/api/resumable_form.h"
#include "core/base/checked.h"
#include "core/base/units.h"
#include "core/layout/mesh.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

constexpr int usual_gpus = 8;
constexpr int layouts_in_sight = 6;

int saved_size(const Checkpoint& checkpoint, std::string_view axis) {
    const auto found = std::ranges::find(checkpoint.mesh, axis, &SavedAxis::name);
    return found == checkpoint.mesh.end() ? 1 : found->size;
}

/// In doublings, over the axes that cut the model.
double distance_from_source(const api::FittingLayout& layout, const Checkpoint& source) {
    double distance = layout.etp == layout.tp ? 0 : 0.5;
    for (const auto& [axis, size] :
         {std::pair("tp", layout.tp), std::pair("pp", layout.pp), std::pair("ep", layout.ep)}) {
        distance += std::abs(std::log2(static_cast<double>(size) / saved_size(source, axis)));
    }
    return distance;
}

TextRow row_of_layout(std::string layout, std::int64_t bytes) {
    return {{{std::move(layout)}, {format_bytes(bytes), static_cast<double>(bytes)}}};
}

/// 0 if it does not parse.
int ranks_in_layout(const std::string& layout) {
    try {
        return layout.empty() ? 0 : Mesh::parse(layout).ranks();
    } catch (const Error&) {
        return 0;
    }
}

}  // namespace

struct LayoutPicker::Choices {
    TextRows rows = {};
    std::string best = {};
    std::string remark = {};

    static Choices only(const std::string& axis, int gpus) {
        const std::string layout = fmt::format("{}={}", axis, gpus);
        return {{}, layout, fmt::format("Its trainer has one layout for so many: {}.", layout)};
    }

    /// With `can_flatten`, the target's trainers can also cut every weight along its first axis.
    static Choices find(const api::LayoutsRequest& request, const Checkpoint& source, bool can_flatten) {
        const api::LayoutsReport report = api::list_layouts(request);
        Choices choices;
        if (can_flatten) {
            choices.best = fmt::format("fsdp={}", request.gpus);
            choices.rows.push_back(row_of_layout(choices.best, divide_up(report.weight_bytes, request.gpus)));
        }
        for (const api::FittingLayout& layout : report.layouts) {
            choices.rows.push_back(row_of_layout(layout.text, std::ranges::max(layout.stage_bytes)));
        }
        const auto nearest = std::ranges::min_element(
            report.layouts, {}, [&](const api::FittingLayout& layout) { return distance_from_source(layout, source); });
        if (nearest != report.layouts.end() && (!can_flatten || nearest->dp < request.gpus)) {
            choices.best = nearest->text;
        }
        if (const Diagnostic* doubt = find_code(report.notices, "no-rule")) choices.remark = doubt->text;
        return choices;
    }
};

LayoutPicker::LayoutPicker(QWidget* parent)
    : QWidget(parent), table_(new TextTable(tr("Layouts"), {{tr("Layout")}, {tr("Weights/GPU"), tr("Weights/GPU")}})) {
    finder_.setPause(typing_pause);
    gpus_->setRange(0, Mesh::max_ranks);
    gpus_->setPlaceholderText(QString::number(usual_gpus));
    table_->setFixedHeight((layouts_in_sight + 1) * (fontMetrics().height() + 9));
    remark_->setObjectName("layouts remark");
    remark_->hide();
    setSizePolicy(QSizePolicy::Preferred, QSizePolicy::Fixed);
    auto* column = new QVBoxLayout(this);
    column->setContentsMargins({});
    column->addWidget(table_);
    column->addWidget(remark_);
    connect(gpus_, &QSpinBox::valueChanged, this, &LayoutPicker::gpusChanged);
    connect(table_, &TextTable::rowChosen, this,
            [this](std::size_t row) { emit layoutChosen(QString::fromStdString(rows_->at(row).cells[0].text)); });
}

bool LayoutPicker::settle(const SharedDocument& source, const api::ConvertRequest& request, const Format& format) {
    if (std::exchange(source_, source).lock() != source) {
        asked_.clear();
        const int typed = ranks_in_layout(request.layout);
        const QSignalBlocker quiet(gpus_);
        const int saved = ranks_that_saved(source->checkpoint().mesh, source->totals.ranks);
        gpus_->setValue(typed > 0 ? typed : saved > 1 ? saved : usual_gpus);
    }
    const int gpus = gpus_->value() > 0 ? gpus_->value() : usual_gpus;
    const bool can_flatten = !api::is_one_trainers(format) || saved_size(source->checkpoint(), "fsdp") > 1;
    const std::string only_axis = format.name == source->resumable.format ? source->resumable.only_axis : "";
    const std::string question = fmt::format("{} {} {} {}{}", gpus, can_flatten, only_axis, request.rules.string(),
                                             api::shell_words_of(request.source));
    if (std::exchange(asked_, question) == question && !finder_.isRunning() && !request.layout.empty()) {
        mark(request.layout);
        return true;
    }
    const std::string current = ranks_in_layout(request.layout) == gpus ? request.layout : "";
    const std::string plain = fmt::format("{}={}", can_flatten ? "fsdp" : "dp", gpus);
    finder_.start(
        [wanted = api::LayoutsRequest{request.source, gpus, request.rules}, source, can_flatten, only_axis](Progress&) {
            return only_axis.empty() ? Choices::find(wanted, source->source(), can_flatten)
                                     : Choices::only(only_axis, wanted.gpus);
        },
        [this, current, plain](Choices& choices) {
            if (choices.best.empty()) choices.best = plain;
            showChoices(choices, current);
        },
        [this, current, plain](const Error& error) { showChoices({{}, plain, error.what()}, current); });
    return false;
}

void LayoutPicker::showChoices(const Choices& choices, const std::string& current) {
    rows_ = std::make_shared<const TextRows>(choices.rows);
    table_->setRows(rows_);
    table_->setVisible(!rows_->empty());
    remark_->setText(views::shown(choices.remark));
    remark_->setVisible(!choices.remark.empty());
    emit layoutChosen(QString::fromStdString(current.empty() ? choices.best : current));
}

void LayoutPicker::mark(const std::string& layout) {
    const auto found = std::ranges::find(*rows_, layout, [](const TextRow& row) { return row.cells[0].text; });
    table_->choose(found == rows_->end() ? std::nullopt : std::optional<std::size_t>(found - rows_->begin()));
}

}  // namespace shardwright::gui
