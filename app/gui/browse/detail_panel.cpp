#include "app/gui/browse/detail_panel.h"

#include <unordered_set>

#include "app/gui/browse/commands.h"
#include "core/base/units.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::OutlineRow;
using views::shown;
using Kind = OutlineRow::Kind;

/// In bytes. Laying out more would hold up the window.
constexpr std::int64_t most_text = 32 * kibibyte;
constexpr std::size_t most_text_in_list = 200;

std::string summary_of_tensor(const Tensor& tensor) {
    std::unordered_set<const ByteSource*> files;
    for (const Shard& shard : tensor.source->shards()) files.insert(shard.file.get());
    std::string summary = fmt::format("{} · {} · {} · {} in {}", name_of(tensor.dtype), format_shape(tensor.shape),
                                      format_bytes(tensor.byte_count()),
                                      counted(tensor.source->shards().size(), "shard"), counted(files.size(), "file"));
    if (!tensor.source->replicas().empty()) summary += " · " + counted(tensor.source->replicas().size(), "replica");
    if (!tensor.sharding.empty()) summary += " · " + tensor.sharding;
    return summary;
}

QString subtitle_of(const OutlineRow& row) {
    if (row.kind == Kind::cells) {
        return shown(fmt::format("{} · {} of the stacked {}", name_of(row.tensor->dtype), format_bytes(row.bytes),
                                 format_shape(row.tensor->shape)));
    }
    if (row.tensor != nullptr) return shown(summary_of_tensor(*row.tensor));
    if (row.kind == Kind::value) return DetailPanel::tr("A value, not a tensor");
    std::vector<std::string> parts;
    if (row.tensor_count > 0) {
        parts = {counted(row.tensor_count, row.kind == Kind::group ? "tensor" : "shard"), format_bytes(row.bytes)};
    }
    if (row.value_count > 0) parts.push_back(counted(row.value_count, "value"));
    return parts.empty() ? DetailPanel::tr("Saved along with the tensors") : shown(join(parts, " · "));
}

/// As `shown`, but lines stay lines.
QString shown_in_lines(std::string_view text) {
    QStringList lines;
    for (std::string_view line : split(text, '\n')) {
        if (line.ends_with('\r')) line.remove_suffix(1);
        QStringList cells;
        for (const std::string_view cell : split(line, '\t')) cells << shown(cell);
        lines << cells.join('\t');
    }
    return lines.join('\n');
}

QString text_of_file(const ByteSource& file) {
    const std::string head = file.head(most_text);
    const QString size = shown(format_bytes(file.size()));
    if (head.find('\0') != std::string::npos) return DetailPanel::tr("%1, not text").arg(size);
    return shown_in_lines(head) + (file.size() > most_text ? DetailPanel::tr("\n… (%1 in all)").arg(size) : "");
}

/// A line for each leaf below `group`.
QString text_of_leaves(const OutlineRow& group) {
    QString text;
    const std::size_t prefix = group.group.empty() ? 0 : group.group.size() + 1;
    const OutlineRow* first_left_out = views::find_row(group, [&](const OutlineRow& row) {
        if (!row.children.empty()) return false;
        if (text.size() > most_text) return true;
        text += shown(row.name().substr(prefix));
        text += row.value != nullptr ? " = " + shown(describe(row.value->value, most_text_in_list)) + '\n' : "\n";
        return false;
    });
    return first_left_out != nullptr ? text + DetailPanel::tr("… The tree has the rest.") : text;
}

QString text_of_row(const OutlineRow& row) {
    if (row.kind == Kind::text) return text_of_file(*row.file);
    return row.value != nullptr ? shown(describe(row.value->value, most_text)) : text_of_leaves(row);
}

}  // namespace

DetailPanel::DetailPanel(QWidget* parent) : QWidget(parent) {
    title_->setObjectName("detail title");
    text_->setObjectName("detail text");
    text_->setAccessibleName(tr("Content"));
    text_->setReadOnly(true);
    text_->setTabChangesFocus(true);
    text_->setTextInteractionFlags(Qt::TextSelectableByMouse | Qt::TextSelectableByKeyboard);
    text_->setFrameShape(QFrame::NoFrame);
    set_fixed_font(*text_);
    for (QWidget* body : std::initializer_list<QWidget*>{nothing_, tensor_, group_, text_}) body_->addWidget(body);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(16, 12, 16, 6);
    layout->setSpacing(3);
    layout->addWidget(title_);
    layout->addWidget(subtitle_);
    layout->addSpacing(4);
    layout->addWidget(body_, 1);
    connect(tensor_, &TensorPanel::commandChanged, this, [this] { emit commandChanged(tensor_->command()); });
    connect(group_, &GroupPanel::rowClicked, this, &DetailPanel::rowClicked);
}

void DetailPanel::clear() {
    reader_.abandon();
    title_->clear();
    subtitle_->clear();
    body_->setCurrentWidget(nothing_);
    group_->clear();
    tensor_->release();
}

void DetailPanel::showRow(const SharedView& view, const SharedOutline& outline, const OutlineRow& row) {
    const std::string name(row.name());
    title_->setText(shown(name.empty() ? row.label : name));
    fitTitle();
    subtitle_->setText(subtitle_of(row));
    // What is out of sight must not keep a closed checkpoint in memory.
    group_->clear();
    if (row.tensor == nullptr) tensor_->release();
    if (row.tensor != nullptr) {
        tensor_->showRow(view, row);
        if (row.shard != nullptr) tensor_->markShard(*row.shard);
        body_->setCurrentWidget(tensor_);
        emit commandChanged(tensor_->command());
    } else if (row.tensor_count > 0) {
        group_->showRow(outline, row);
        body_->setCurrentWidget(group_);
        emit commandChanged(ls_command(view->input(), name) + (row.kind == Kind::group ? "" : " --shards"));
    } else {
        showText([kept = SharedOutline(outline, &row)] { return text_of_row(*kept); });
        emit commandChanged(row.value_count > 0 ? show_command(view->input(), name) : ls_command(view->input(), ""));
    }
}

void DetailPanel::showLines(const QString& title, const std::function<QString()>& read) {
    clear();
    title_->setText(title);
    fitTitle();
    showText(read);
}

void DetailPanel::resizeEvent(QResizeEvent* event) {
    QWidget::resizeEvent(event);
    fitTitle();
}

void DetailPanel::fitTitle() {
    const int room = width() - layout()->contentsMargins().left() - layout()->contentsMargins().right();
    QFont fitting = title_font_;
    while (QFontMetrics(fitting).horizontalAdvance(title_->text()) > room &&
           fitting.pointSizeF() > 0.7 * title_font_.pointSizeF() && fitting.pointSizeF() > 1) {
        fitting.setPointSizeF(fitting.pointSizeF() - 0.25);
    }
    title_->setFont(fitting);
}

void DetailPanel::showText(const std::function<QString()>& read) {
    text_->clear();
    body_->setCurrentWidget(text_);
    reader_.start([read](Progress&) { return read(); }, [this](const QString& text) { text_->setPlainText(text); },
                  [this](const Error& error) { text_->setPlainText(shown(error.what())); });
}

}  // namespace shardwright::gui
