#include "app/gui/plan_panel.h"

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

PlanPreview PlanPreview::of(operations::PreparedConversion prepared) {
    const Checkpoint& source = prepared.conversion->source();
    QStringList names;
    for (const Tensor& tensor : source.tensors) names << shown(tensor.name);
    std::vector<RankFlow> flows = flows_of(source, prepared.conversion->plan());
    return {std::move(prepared), std::move(flows), totals_of(source).ranks, names};
}

PlanPanel::PlanPanel(QWidget* parent) : QWidget(parent) {
    auto* list = new QListView;
    list->setUniformItemSizes(true);
    tensors_->setView(list);
    tensors_->setModel(names_);
    tensors_->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
    tensors_->setAccessibleName(tr("Tensor to show"));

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
    clear();

    connect(tensors_, &QComboBox::currentIndexChanged, this, &PlanPanel::showTensor);
    connect(tensors_, &QComboBox::textActivated, this, [this](const QString& name) { chosen_tensor_ = name; });
}

void PlanPanel::clear() {
    conversion_.reset();
    content_->hide();
}

bool PlanPanel::select(const QString& name) {
    const auto index = static_cast<int>(names_->stringList().indexOf(chosen_tensor_ = name));
    if (index >= 0) tensors_->setCurrentIndex(index);
    return index >= 0;
}

void PlanPanel::showPlan(const PlanPreview& preview) {
    const operations::ConvertReport& report = preview.prepared.report;
    conversion_ = preview.prepared.conversion;
    before_caption_->setText(tr("Now: %1").arg(ranks_text(preview.source_ranks)));
    after_caption_->setText(
        tr("After: %1").arg(report.layout.empty() ? ranks_text(report.ranks) : shown(report.layout)));
    flows_->setFlows(preview.flows, preview.source_ranks > 0, report.ranks > 0);
    names_->setStringList(preview.tensor_names);
    const auto chosen = static_cast<int>(preview.tensor_names.indexOf(chosen_tensor_));
    tensors_->setCurrentIndex(chosen >= 0 ? chosen : most_telling_tensor(*conversion_));
    showTensor(tensors_->currentIndex());
    content_->setVisible(!preview.tensor_names.isEmpty());
}

void PlanPanel::showTensor(int index) {
    if (!conversion_ || index < 0 || index >= std::ssize(conversion_->source().tensors)) return;
    const Tensor& tensor = conversion_->source().tensors[index];
    const Plan& plan = conversion_->plan();
    std::vector<views::MappedShard> planned;
    for (const PlannedShard& shard : plan.tensors[index]) {
        planned.push_back({shard.box, shard.rank, plan.files[shard.file].name});
    }
    before_->setShards(tensor.shape, views::mapped_shards(tensor));
    after_->setShards(tensor.shape, std::move(planned));
}

}  // namespace shardwright::gui
