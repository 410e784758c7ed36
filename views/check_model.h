#pragma once

#include <QAbstractTableModel>
#include <memory>

#include "core/analysis/check.h"
#include "views/colors.h"

namespace shardwright::views {

/// The checks of a validation in the order in which they ended, each above its findings.
///
/// A check lists a few findings at first and then a row that asks for more, so that one fault does not push the other
/// checks out of sight.
class CheckModel : public QAbstractTableModel {
    Q_OBJECT

public:
    enum Column : std::uint8_t { status_column, name_column, message_column, link_column, time_column, column_count };

    using QAbstractTableModel::QAbstractTableModel;

    /// Empties it. With `has_places`, the findings that name a tensor or a file get a link.
    void reset(bool has_places);
    void add(const std::shared_ptr<const Check>& check);
    /// Does nothing unless `row` asks for more findings.
    void listMore(int row);

    [[nodiscard]] bool startsCheck(int row) const { return rows_[row].kind == Row::Kind::check; }
    [[nodiscard]] bool asksForMore(int row) const { return rows_[row].kind == Row::Kind::more; }
    /// The row of the first check that failed, or else of the first that warned. -1 if there is neither.
    [[nodiscard]] int worstRow() const;
    /// Null if the row has no link to a finding.
    [[nodiscard]] const Finding* linkAt(int row) const;

    [[nodiscard]] int rowCount(const QModelIndex& parent) const override;
    [[nodiscard]] int columnCount(const QModelIndex& parent) const override;
    [[nodiscard]] QVariant data(const QModelIndex& index, int role) const override;
    [[nodiscard]] QVariant headerData(int section, Qt::Orientation orientation, int role) const override;
    /// Sorts the checks, and each keeps its findings below it. By status, the worst come first.
    void sort(int column, Qt::SortOrder direction) override;

private:
    struct Row {
        enum class Kind : std::uint8_t { check, finding, more };

        Kind kind;
        std::shared_ptr<const Check> check;
        /// Which of the check's findings it shows, or is the first that it hides.
        std::size_t finding = 0;
    };

    void insertFindings(int at, const std::shared_ptr<const Check>& check, std::size_t first, std::size_t most);
    [[nodiscard]] QString cellText(int row, int column) const;
    [[nodiscard]] Tone cellTone(int row, int column) const;

    std::vector<Row> rows_;
    bool has_places_ = false;
};

}  // namespace shardwright::views
