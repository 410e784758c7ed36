#include "app/gui/browse/number_table.h"

#include <QClipboard>
#include <QGuiApplication>
#include <QHeaderView>
#include <QKeyEvent>
#include <algorithm>

#include "converters/api/show.h"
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
    table_->setSelectionMode(QAbstractItemView::ContiguousSelection);
    table_->setCornerButtonEnabled(false);
    table_->installEventFilter(this);
    // To draw a heading that can be pressed, Qt asks of each of its cells whether it is selected.
    for (QHeaderView* header : {table_->horizontalHeader(), table_->verticalHeader()}) {
        header->setSectionsClickable(false);
    }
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
    const QString widest(std::max<std::int64_t>(11, 7 + 2 * width_of(tensor.dtype)), '0');
    table_->horizontalHeader()->setDefaultSectionSize(fontMetrics().horizontalAdvance(widest) + 8);
    reader_.start(
        [tensor, box, part](Progress& progress) {
            auto numbers = std::make_shared<views::Numbers>(views::Numbers{tensor.dtype, part});
            api::read_box(tensor, box, false, progress, [&](std::span<const std::byte> stretch) {
                numbers->bytes.insert(numbers->bytes.end(), stretch.begin(), stretch.end());
            });
            return numbers;
        },
        [this](const std::shared_ptr<views::Numbers>& numbers) { model_->setNumbers(numbers); },
        [this](const Error& error) { showNote(views::shown(error.what()), Tone::bad); });
}

bool NumberTable::eventFilter(QObject* /*watched*/, QEvent* event) {
    if (event->type() != QEvent::KeyPress || !static_cast<QKeyEvent*>(event)->matches(QKeySequence::Copy)) return false;
    copySelection();
    return true;
}

void NumberTable::copySelection() {
    QRect cells;
    for (const QItemSelectionRange& range : table_->selectionModel()->selection()) {
        cells |= QRect(range.left(), range.top(), range.width(), range.height());
    }
    if (cells.isEmpty()) return;
    copier_.start(
        [numbers = model_->numbers(), cells](Progress&) {
            QString text;
            for (int row = cells.top(); row <= cells.bottom(); ++row) {
                for (int column = cells.left(); column <= cells.right(); ++column) {
                    text += numbers->text_at(row, column) + (column < cells.right() ? '\t' : '\n');
                }
            }
            return text.chopped(1);
        },
        [](const QString& text) { QGuiApplication::clipboard()->setText(text); },
        [this](const Error& error) { showNote(views::shown(error.what()), Tone::bad); });
}

void NumberTable::showNote(const QString& text, Tone tone) {
    note_->setText(text);
    note_->setVisible(!text.isEmpty());
    set_tone(*note_, tone);
}

}  // namespace shardwright::gui
