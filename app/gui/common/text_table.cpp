#include "app/gui/common/text_table.h"

#include <QGuiApplication>
#include <QHeaderView>
#include <algorithm>

#include "views/text.h"

namespace shardwright::gui {
namespace {

constexpr std::size_t most_arranged_at_once = 500;

/// The places of the rows that are shown, in their order.
using RowOrder = std::vector<std::size_t>;

bool has_word(const TextRow& row, const std::string& word) {
    const bool is_pattern = word.find_first_of("*?") != std::string::npos;
    return std::ranges::any_of(row.cells, [&](const TextRow::Cell& cell) {
        const std::string text = lower_case(cell.text);
        return is_pattern ? glob_matches(word, text) : text.find(word) != std::string::npos;
    });
}

RowOrder order_of(const TextRows& rows, const std::vector<std::string>& words, int column, Qt::SortOrder direction) {
    RowOrder order;
    for (std::size_t i = 0; i < rows.size(); ++i) {
        if (std::ranges::all_of(words, [&](const std::string& word) { return has_word(rows[i], word); })) {
            order.push_back(i);
        }
    }
    if (column < 0) return order;
    std::ranges::stable_sort(order, [&](std::size_t first, std::size_t second) {
        if (direction == Qt::DescendingOrder) std::swap(first, second);
        const TextRow::Cell& a = rows[first].cells[column];
        const TextRow::Cell& b = rows[second].cells[column];
        return a.number || b.number ? a.number < b.number : natural_less(a.text, b.text);
    });
    return order;
}

}  // namespace

class TextTable::Model : public QAbstractTableModel {
public:
    Model(std::vector<Column> columns, QObject* parent) : QAbstractTableModel(parent), columns_(std::move(columns)) {}

    void show(std::shared_ptr<const TextRows> rows, RowOrder order) {
        beginResetModel();
        rows_ = std::move(rows);
        order_ = std::move(order);
        endResetModel();
    }

    [[nodiscard]] const RowOrder& order() const { return order_; }

    [[nodiscard]] int rowCount(const QModelIndex& parent) const override {
        return parent.isValid() ? 0 : static_cast<int>(order_.size());
    }

    [[nodiscard]] int columnCount(const QModelIndex& parent) const override {
        return parent.isValid() ? 0 : static_cast<int>(columns_.size());
    }

    [[nodiscard]] QVariant data(const QModelIndex& index, int role) const override {
        if (!index.isValid()) return {};
        const TextRow& row = (*rows_)[order_[index.row()]];
        const TextRow::Cell& cell = row.cells[index.column()];
        switch (role) {
            case Qt::DisplayRole: return views::shown(cell.text);
            case Qt::ToolTipRole:
                return cell.text.empty() ? QVariant() : views::plain_tool_tip(views::shown(cell.text));
            case Qt::ForegroundRole: return views::color_of(row.tone, QGuiApplication::palette());
            case Qt::TextAlignmentRole: return alignment_of(cell);
            default: return {};
        }
    }

    [[nodiscard]] QVariant headerData(int section, Qt::Orientation orientation, int role) const override {
        if (orientation != Qt::Horizontal) return {};
        if (role == Qt::TextAlignmentRole && !order_.empty()) return alignment_of(rows_->front().cells[section]);
        return role == Qt::DisplayRole ? columns_[section].title : QVariant();
    }

private:
    static int alignment_of(const TextRow::Cell& cell) {
        return static_cast<int>((cell.number ? Qt::AlignRight : Qt::AlignLeft) | Qt::AlignVCenter);
    }

    std::vector<Column> columns_;
    std::shared_ptr<const TextRows> rows_;
    RowOrder order_;
};

TextTable::TextTable(const QString& name, const std::vector<Column>& columns, QWidget* parent)
    : QTreeView(parent), model_(new Model(columns, this)) {
    setObjectName(name.toLower());
    setAccessibleName(name);
    setModel(model_);
    setRootIsDecorated(false);
    setUniformRowHeights(true);
    setTextElideMode(Qt::ElideMiddle);
    header()->setStretchLastSection(false);
    header()->setSectionsClickable(true);
    header()->setSortIndicator(-1, Qt::AscendingOrder);
    header()->setSortIndicatorShown(true);
    header()->setSortIndicatorClearable(true);
    for (int i = 0; i < std::ssize(columns); ++i) {
        if (columns[i].widest.isEmpty()) {
            header()->setSectionResizeMode(i, QHeaderView::Stretch);
        } else {
            setColumnWidth(i, fontMetrics().horizontalAdvance(columns[i].widest) + 32);
        }
    }
    connect(header(), &QHeaderView::sortIndicatorChanged, this, &TextTable::arrange);
}

void TextTable::setRows(std::shared_ptr<const TextRows> rows) {
    rows_ = std::move(rows);
    chosen_.reset();
    // The earlier rows must not stand for these while they are being arranged.
    if (!rows_ || rows_->size() > most_arranged_at_once) model_->show(nullptr, {});
    arrange();
}

void TextTable::setFilter(const QString& words) {
    words_.clear();
    for (const QString& word : words.split(' ', Qt::SkipEmptyParts)) words_.push_back(lower_case(word.toStdString()));
    arrange();
}

void TextTable::arrange() {
    arranger_.abandon();
    if (!rows_) return;
    const auto work = [rows = rows_, words = words_, column = header()->sortIndicatorSection(),
                       direction = header()->sortIndicatorOrder()](Progress&) {
        return order_of(*rows, words, column, direction);
    };
    const auto present = [this](RowOrder order) {
        model_->show(rows_, std::move(order));
        choose(chosen_);
    };
    if (Progress unused; rows_->size() <= most_arranged_at_once) return present(work(unused));
    arranger_.start(work, present, [present](const Error&) { present({}); });
}

void TextTable::choose(std::optional<std::size_t> row) {
    chosen_ = row;
    const RowOrder& order = model_->order();
    const auto found = row ? std::ranges::find(order, *row) : order.end();
    setCurrentIndex(found == order.end() ? QModelIndex() : model_->index(static_cast<int>(found - order.begin()), 0));
}

void TextTable::currentChanged(const QModelIndex& current, const QModelIndex& previous) {
    QTreeView::currentChanged(current, previous);
    if (!current.isValid()) return;
    const std::size_t row = model_->order()[current.row()];
    if (std::exchange(chosen_, row) != row) emit rowChosen(row);
}

}  // namespace shardwright::gui
