#include "app/gui/number_table.h"

#include <QHeaderView>
#include <algorithm>

#include "app/operations/show.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

constexpr std::int64_t most_rows = 1024;
constexpr std::int64_t most_columns = 1024;

}  // namespace

NumberTable::NumberTable(QWidget* parent) : QWidget(parent) {
    table_->setObjectName("number table");
    table_->setAccessibleName(tr("Elements"));
    table_->setModel(model_);
    table_->setTabKeyNavigation(false);
    table_->verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 10);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(table_, 1);
    layout->addWidget(note_);
}

void NumberTable::showArea(const Tensor& tensor, const Plane& plane, const Box& area) {
    const Box part{area.origin, {std::min(area.shape[0], most_rows), std::min(area.shape[1], most_columns)}};
    const Box box = plane.box_of(part);
    model_->clear();
    reader_.abandon();
    if (volume(box.shape) == 0) return showNote(tr("No elements"), Tone::muted);
    showNote(part == area
                 ? QString()
                 : tr("Only %1. Type a slice, or zoom the map, for another part.").arg(views::shown(format_box(box))),
             Tone::muted);
    const QString widest(std::max<std::int64_t>(10, 6 + 2 * width_of(tensor.dtype)), '0');
    table_->horizontalHeader()->setDefaultSectionSize(fontMetrics().horizontalAdvance(widest) + 8);
    reader_.start(
        [tensor, box](Progress& progress) {
            std::vector<std::byte> bytes;
            operations::read_box(tensor, box, false, progress, [&](std::span<const std::byte> stretch) {
                bytes.insert(bytes.end(), stretch.begin(), stretch.end());
            });
            return bytes;
        },
        [this, dtype = tensor.dtype, part](const std::vector<std::byte>& bytes) {
            model_->setNumbers(dtype, part, bytes);
        },
        [this](const Error& error) { showNote(views::shown(error.what()), Tone::bad); });
}

void NumberTable::showNote(const QString& text, Tone tone) {
    note_->setText(text);
    note_->setVisible(!text.isEmpty());
    set_tone(*note_, tone);
}

}  // namespace shardwright::gui
