#include "app/gui/detail_panel.h"

#include <fmt/core.h>

#include <QFontDatabase>
#include <QHeaderView>
#include <set>

#include "core/base/units.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::ShardTableModel;
using views::shown;

constexpr std::size_t max_value_text = 20'000;

std::string summary_of_tensor(const Tensor& tensor) {
    std::set<const ByteSource*> files;
    for (const Shard& shard : tensor.source->shards()) files.insert(shard.file.get());
    std::string summary = fmt::format("{} · {} · {} · {} in {}", name_of(tensor.dtype), format_shape(tensor.shape),
                                      format_bytes(tensor.byte_count()),
                                      counted(tensor.source->shards().size(), "shard"), counted(files.size(), "file"));
    if (!tensor.source->replicas().empty()) summary += " · " + counted(tensor.source->replicas().size(), "replica");
    if (!tensor.sharding.empty()) summary += " · " + tensor.sharding;
    return summary;
}

std::string summary_of_group(const NameNode& node) {
    std::vector<std::string> parts;
    if (node.tensor_count > 0) parts = {counted(node.tensor_count, "tensor"), format_bytes(node.bytes)};
    if (node.value_count > 0) parts.push_back(counted(node.value_count, "value"));
    return join(parts, " · ");
}

}  // namespace

DetailPanel::DetailPanel(QWidget* parent) : QWidget(parent) {
    title_->setObjectName("detail title");
    table_->setObjectName("shard table");
    table_->setModel(table_model_);
    table_->setRootIsDecorated(false);
    table_->setUniformRowHeights(true);
    table_->setIconSize({10, 10});
    table_->header()->setStretchLastSection(false);
    table_->header()->setSectionResizeMode(QHeaderView::ResizeToContents);
    table_->header()->setSectionResizeMode(ShardTableModel::file_column, QHeaderView::Stretch);
    value_->setReadOnly(true);
    value_->setFrameShape(QFrame::NoFrame);
    value_->setFont(QFontDatabase::systemFont(QFontDatabase::FixedFont));

    shards_->setHandleWidth(1);
    shards_->addWidget(map_);
    shards_->addWidget(table_);
    shards_->setSizes({600, 400});
    for (QWidget* body : std::initializer_list<QWidget*>{nothing_, shards_, value_}) body_->addWidget(body);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(16, 14, 16, 0);
    layout->addWidget(title_);
    layout->addWidget(subtitle_);
    layout->addSpacing(8);
    layout->addWidget(body_, 1);

    connect(map_, &views::ShardMap::shardClicked, this,
            [this](int shard) { table_->setCurrentIndex(table_model_->index(shard, 0)); });
    connect(table_->selectionModel(), &QItemSelectionModel::currentRowChanged, this, [this](const QModelIndex& row) {
        map_->setHighlighted(row.isValid() ? std::optional<std::size_t>(row.row()) : std::nullopt);
    });
}

void DetailPanel::clear() {
    title_->clear();
    subtitle_->clear();
    body_->setCurrentWidget(nothing_);
}

void DetailPanel::showNode(const QString& name, const NameNode& node) {
    clear();
    title_->setText(name);
    if (node.tensor != nullptr) {
        showTensor(*node.tensor);
    } else if (node.value != nullptr) {
        subtitle_->setText(tr("A value, not a tensor"));
        value_->setPlainText(shown(describe(node.value->value, max_value_text)));
        body_->setCurrentWidget(value_);
    } else {
        subtitle_->setText(shown(summary_of_group(node)));
    }
}

void DetailPanel::showTensor(const Tensor& tensor) {
    subtitle_->setText(shown(summary_of_tensor(tensor)));
    std::vector<views::MappedShard> shards = views::mapped_shards(tensor);
    table_model_->setShards(tensor, shards);
    map_->setShards(tensor.shape, std::move(shards));
    body_->setCurrentWidget(shards_);
}

}  // namespace shardwright::gui
