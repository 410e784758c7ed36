#include "app/gui/detail_panel.h"

#include <fmt/core.h>

#include <QFontDatabase>
#include <set>

#include "app/gui/commands.h"
#include "core/base/units.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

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
    value_->setAccessibleName(tr("Value"));
    value_->setReadOnly(true);
    value_->setFrameShape(QFrame::NoFrame);
    value_->setFont(QFontDatabase::systemFont(QFontDatabase::FixedFont));
    for (QWidget* body : std::initializer_list<QWidget*>{nothing_, tensor_, value_}) body_->addWidget(body);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(16, 12, 16, 0);
    layout->setSpacing(3);
    layout->addWidget(title_);
    layout->addWidget(subtitle_);
    layout->addSpacing(4);
    layout->addWidget(body_, 1);
    connect(tensor_, &TensorPanel::commandChanged, this, [this] { emit commandChanged(tensor_->command()); });
}

void DetailPanel::clear() {
    title_->clear();
    subtitle_->clear();
    body_->setCurrentWidget(nothing_);
}

void DetailPanel::showNode(const SharedDocument& document, const std::string& name, const NameNode& node) {
    title_->setText(shown(name));
    if (node.tensor != nullptr) {
        subtitle_->setText(shown(summary_of_tensor(*node.tensor)));
        tensor_->showTensor(document, *node.tensor);
        body_->setCurrentWidget(tensor_);
        emit commandChanged(tensor_->command());
    } else if (node.value != nullptr) {
        subtitle_->setText(tr("A value, not a tensor"));
        value_->setPlainText(shown(describe(node.value->value, max_value_text)));
        body_->setCurrentWidget(value_);
        emit commandChanged(show_command(document->place, name));
    } else {
        subtitle_->setText(shown(summary_of_group(node)));
        body_->setCurrentWidget(nothing_);
        emit commandChanged(ls_command(document->place, name));
    }
}

}  // namespace shardwright::gui
