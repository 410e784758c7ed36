#include "app/gui/convert/plan_panel.h"

#include <QCompleter>
#include <QListView>
#include <algorithm>

#include "core/base/units.h"
#include "views/shard_table_model.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::shown;

QString ranks_text(int ranks) {
    return ranks > 0 ? shown(counted(static_cast<std::uint64_t>(ranks), "rank")) : PlanPanel::tr("whole tensors");
}

/// The first of the tensors that have the most shards, before and after together.
int most_telling_tensor(const Conversion& conversion) {
    std::vector<std::size_t> counts;
    for (const Tensor& tensor : conversion.source().tensors) {
        counts.push_back(tensor.source->shards().size() + conversion.plan().tensors[counts.size()].size());
    }
    return static_cast<int>(std::ranges::max_element(counts) - counts.begin());
}

}  // namespace

PlanPreview PlanPreview::of(api::PreparedConversion prepared) {
    const Checkpoint& source = prepared.conversion->source();
    QStringList names;
    for (const Tensor& tensor : source.tensors) names << shown(tensor.name);
    std::vector<RankFlow> flows = flows_of(source, prepared.conversion->plan());
    const int telling = most_telling_tensor(*prepared.conversion);
    return {std::move(prepared), std::move(flows), totals_of(source).ranks, names, telling};
}

PlanPanel::PlanPanel(QWidget* parent) : QWidget(parent) {
    auto* list = new QListView;
    list->setUniformItemSizes(true);
    tensors_->setView(list);
    tensors_->setModel(names_);
    tensors_->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
    tensors_->setObjectName("planned tensor");
    tensors_->setAccessibleName(tr("Tensor to show"));
    tensors_->setToolTip(tr("Type any part of a name"));
    tensors_->setEditable(true);
    tensors_->setInsertPolicy(QComboBox::NoInsert);
    tensors_->completer()->setCompletionMode(QCompleter::PopupCompletion);
    tensors_->completer()->setFilterMode(Qt::MatchContains);
    before_->setAccessibleName(tr("The tensor's shards now"));
    after_->setAccessibleName(tr("The tensor's shards afterwards"));
    after_->setObjectName("planned shards");

    auto* captions = new QHBoxLayout;
    captions->addWidget(before_caption_, 1);
    captions->addWidget(after_caption_);
    auto* maps = new QGridLayout;
    maps->addWidget(make_section_title(tr("Now")), 0, 0, Qt::AlignHCenter);
    maps->addWidget(make_section_title(tr("After")), 0, 2, Qt::AlignHCenter);
    maps->addWidget(before_, 1, 0);
    maps->addWidget(make_label("→", Tone::muted), 1, 1);
    maps->addWidget(after_, 1, 2);
    auto* column = new QVBoxLayout(content_);
    column->setContentsMargins({});
    QLabel* title = make_title(tr("Where the bytes go"));
    title->setWordWrap(false);  // Or a scroll area would give the drawings all the height that they like.
    column->addWidget(title);
    column->addLayout(captions);
    column->addWidget(flows_, 5);
    column->addSpacing(14);
    column->addWidget(tensors_);
    column->addSpacing(4);
    column->addLayout(maps, 4);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(content_);
    layout->addWidget(placeholder_);
    placeholder_->setAlignment(Qt::AlignCenter);
    clear();

    connect(tensors_, &QComboBox::currentIndexChanged, this, &PlanPanel::showTensor);
    connect(tensors_->lineEdit(), &QLineEdit::editingFinished, this,
            [this] { tensors_->setEditText(tensors_->itemText(tensors_->currentIndex())); });
    connect(tensors_, &QComboBox::textActivated, this, [this](const QString& name) { chosen_tensor_ = name; });
}

void PlanPanel::clear() {
    preview_.reset();
    content_->hide();
    placeholder_->show();
}

bool PlanPanel::select(const QString& name) {
    const auto index = static_cast<int>(names_->stringList().indexOf(chosen_tensor_ = name));
    if (index >= 0) tensors_->setCurrentIndex(index);
    return index >= 0;
}

void PlanPanel::showPlan(std::shared_ptr<const PlanPreview> preview) {
    preview_ = std::move(preview);
    const api::ConvertReport& report = preview_->prepared.report;
    before_caption_->setText(tr("Now: %1").arg(ranks_text(preview_->source_ranks)));
    after_caption_->setText(tr("After: %1").arg(ranks_text(report.ranks)) +
                            (report.layout.empty() ? "" : " · " + shown(report.layout)));
    flows_->setFlows(preview_->flows, preview_->source_ranks > 0, report.ranks > 0);
    names_->setStringList(preview_->tensor_names);
    const auto chosen = static_cast<int>(preview_->tensor_names.indexOf(chosen_tensor_));
    tensors_->setCurrentIndex(chosen >= 0 ? chosen : preview_->telling_tensor);
    showTensor(tensors_->currentIndex());
    placeholder_->hide();
    content_->setVisible(!preview_->tensor_names.isEmpty());
}

void PlanPanel::showTensor(int index) {
    if (!preview_ || index < 0 || index >= preview_->tensor_names.size()) return;
    const Tensor& tensor = preview_->prepared.conversion->source().tensors[index];
    const Plan& plan = preview_->prepared.conversion->plan();
    std::vector<views::MappedShard> planned;
    for (const PlannedShard& shard : plan.tensors[index]) {
        planned.push_back({shard.box, shard.rank, plan.files[shard.file].name});
    }
    before_->setShards(tensor.shape, views::mapped_shards(tensor));
    after_->setShards(tensor.shape, std::move(planned));
}

}  // namespace shardwright::gui
