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

/// Below these, the page scrolls.
constexpr int least_drawing_height = 380;
constexpr int least_table_height = 220;

QString ranks_text(int ranks) {
    return ranks > 0 ? shown(counted(static_cast<std::uint64_t>(ranks), "rank")) : PlanPanel::tr("whole tensors");
}

/// "4 ranks, up to 2.1 GB"
QString load_text(int ranks, const std::vector<std::int64_t>& bytes) {
    if (ranks < 2 || bytes.empty()) return ranks_text(ranks);
    QString most = PlanPanel::tr("up to %1").arg(shown(format_bytes(std::ranges::max(bytes))));
    return ranks_text(ranks) + ", " + most.replace(' ', QChar::Nbsp);
}

/// The more a rank stores, the stronger its colour.
void show_loads(views::RankMesh& view, const std::vector<std::int64_t>& bytes, const std::vector<SavedAxis>& mesh) {
    view.setArrangement(views::RankMesh::Arrangement::of(static_cast<int>(bytes.size()), mesh),
                        [bytes, mesh](int rank) {
                            QStringList parts{PlanPanel::tr("rank %1").arg(rank)};
                            for (const auto& [axis, place] : coordinates_of(rank, mesh)) {
                                parts << shown(fmt::format("{} {}", axis, place));
                            }
                            return (parts << shown(format_bytes(bytes.at(rank)))).join(" · ");
                        });
    const auto most = static_cast<double>(bytes.empty() ? 0 : std::ranges::max(bytes));
    std::vector<views::Shade> shades;
    shades.reserve(bytes.size());
    for (const std::int64_t own : bytes) {
        using Kind = views::Shade::Kind;
        shades.push_back(own == 0 ? views::Shade{Kind::empty}
                                  : views::Shade{Kind::amount, static_cast<double>(own) / most});
    }
    view.setShades(std::move(shades));
}

}  // namespace

PlanPanel::PlanPanel(QWidget* parent) : Filler(parent) {
    tab_row_->setSpacing(2);
    addTab(tr("Ranks"), makeDrawings());
    addTab(tr("Names"), name_table_);
    addTab(tr("Files"), file_table_);
    addTab(tr("Config"), setting_table_);
    addTab(tr("Replaces"), replaced_table_);
    set_tone(*tabs_->button(static_cast<int>(Tab::replaced)), Tone::bad);
    filter_->setObjectName("plan filter");
    filter_->setAccessibleName(tr("Filter the plan"));
    filter_->setPlaceholderText(tr("Filter"));
    tab_row_->addStretch(1);
    auto* column = new QVBoxLayout(content_);
    column->setContentsMargins({});
    column->addLayout(tab_row_);
    column->addWidget(filter_);
    column->addWidget(views_, 1);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(content_);
    layout->addWidget(placeholder_);
    placeholder_->setAlignment(Qt::AlignCenter);
    clear();
    showTab(Tab::ranks);

    connect(tabs_, &QButtonGroup::idToggled, this, [this](int tab, bool is_on) {
        if (is_on) showTab(static_cast<Tab>(tab));
    });
    connect(filter_, &QLineEdit::textChanged, this, [this](const QString& words) {
        for (TextTable* table : {name_table_, file_table_, setting_table_, replaced_table_}) table->setFilter(words);
    });
}

void PlanPanel::addTab(const QString& title, QWidget* view) {
    QPushButton* button = make_toggle(title, "tab");
    button->setObjectName("plan " + title.toLower());
    tabs_->addButton(button, views_->addWidget(view));
    tab_row_->addWidget(button);
}

void PlanPanel::showTab(Tab tab) {
    tabs_->button(static_cast<int>(tab))->setChecked(true);
    views_->setCurrentIndex(static_cast<int>(tab));
    filter_->setVisible(tab != Tab::ranks);
    setMinimumHeight(tab == Tab::ranks ? least_drawing_height : least_table_height);
}

QWidget* PlanPanel::makeDrawings() {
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
    flows_->setObjectName("planned flows");
    after_caption_->setAlignment(Qt::AlignRight | Qt::AlignVCenter);
    before_->setAccessibleName(tr("The tensor's shards now"));
    after_->setAccessibleName(tr("The tensor's shards afterwards"));
    after_->setObjectName("planned shards");

    mesh_before_->setAccessibleName(tr("The ranks now"));
    mesh_after_->setAccessibleName(tr("The ranks afterwards"));
    mesh_after_->setObjectName("planned ranks");
    auto* both = new QWidget;
    auto* side_by_side = new QHBoxLayout(both);
    side_by_side->setContentsMargins({});
    side_by_side->setSpacing(20);
    for (views::RankMesh* mesh : {mesh_before_, mesh_after_}) side_by_side->addWidget(mesh, 1, Qt::AlignTop);
    meshes_ = scrolling(both);
    meshes_->setFocusPolicy(Qt::NoFocus);
    auto* captions = new QHBoxLayout;
    captions->addWidget(before_caption_, 1);
    captions->addWidget(after_caption_, 1);
    auto* maps = new QGridLayout;
    maps->addWidget(make_section_title(tr("Now")), 0, 0, Qt::AlignHCenter);
    maps->addWidget(make_section_title(tr("After")), 0, 2, Qt::AlignHCenter);
    maps->addWidget(before_, 1, 0);
    maps->addWidget(make_label("→", Tone::muted), 1, 1);
    maps->addWidget(after_, 1, 2);
    auto* drawings = new QWidget;
    auto* column = new QVBoxLayout(drawings);
    column->setContentsMargins({});
    column->addLayout(captions);
    column->addWidget(flows_, 5);
    column->addWidget(meshes_, 5);
    column->addSpacing(14);
    column->addWidget(tensors_);
    column->addSpacing(4);
    column->addLayout(maps, 4);

    connect(tensors_, &QComboBox::currentIndexChanged, this, &PlanPanel::showTensor);
    connect(tensors_->lineEdit(), &QLineEdit::editingFinished, this,
            [this] { tensors_->setEditText(tensors_->itemText(tensors_->currentIndex())); });
    connect(tensors_, &QComboBox::textActivated, this, [this](const QString& name) { chosen_tensor_ = name; });
    return drawings;
}

void PlanPanel::clear() {
    preview_.reset();
    for (TextTable* table : {name_table_, file_table_, setting_table_, replaced_table_}) table->setRows(nullptr);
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
    showRanks();
    names_->setStringList(preview_->tensor_names);
    const auto chosen = static_cast<int>(preview_->tensor_names.indexOf(chosen_tensor_));
    tensors_->setCurrentIndex(chosen >= 0 ? chosen : preview_->telling_tensor);
    showTensor(tensors_->currentIndex());
    placeholder_->hide();
    showTables();
    content_->show();
}

void PlanPanel::showRanks() {
    const PlanPreview& plan = *preview_;
    const int ranks = plan.target_ranks;
    before_caption_->setText(tr("Now: %1").arg(load_text(plan.source_ranks, plan.bytes_before)));
    after_caption_->setText(tr("After: %1").arg(load_text(ranks, plan.bytes_after)));
    flows_->setFlows(plan.flows, {plan.bytes_before, plan.source_ranks > 0}, {plan.bytes_after, ranks > 0});
    show_loads(*mesh_before_, plan.bytes_before, plan.mesh_before);
    show_loads(*mesh_after_, plan.bytes_after, plan.mesh_after);
    flows_->setVisible(!plan.flows.empty());
    meshes_->setVisible(plan.flows.empty());
}

void PlanPanel::showTables() {
    name_table_->setRows({preview_, &preview_->names});
    file_table_->setRows({preview_, &preview_->files});
    setting_table_->setRows({preview_, &preview_->settings});
    replaced_table_->setRows({preview_, &preview_->replaced});
    for (const auto& [tab, rows] :
         {std::pair(Tab::config, &preview_->settings), std::pair(Tab::replaced, &preview_->replaced)}) {
        tabs_->button(static_cast<int>(tab))->setVisible(!rows->empty());
        if (rows->empty() && tabs_->checkedId() == static_cast<int>(tab)) showTab(Tab::files);
    }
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
