#pragma once

#include <QAbstractItemModel>

#include "views/diff_rows.h"

namespace shardwright::views {

/// The rows of a comparison, worst first. Repeated layers are the children of one row.
class DiffModel : public QAbstractItemModel {
    Q_OBJECT

public:
    enum Column : std::uint8_t { name_column, why_column, share_column, largest_column, relative_column, column_count };

    using QAbstractItemModel::QAbstractItemModel;

    /// Lists the rows with the verdict `only`. Without one it lists all but the equal ones, unless there are no others.
    /// Null empties the model.
    void setRows(std::shared_ptr<const DiffRows> rows, std::optional<Verdict> only = std::nullopt);

    /// Null for an invalid index.
    [[nodiscard]] const DiffRow* rowAt(const QModelIndex& index) const;
    /// The row with that label, or else with that name on the right. Invalid if none is listed.
    [[nodiscard]] QModelIndex indexOf(std::string_view label) const;

    [[nodiscard]] QModelIndex index(int row, int column, const QModelIndex& parent) const override;
    [[nodiscard]] QModelIndex parent(const QModelIndex& child) const override;
    [[nodiscard]] int rowCount(const QModelIndex& parent) const override;
    [[nodiscard]] int columnCount(const QModelIndex& parent) const override;
    [[nodiscard]] QVariant data(const QModelIndex& index, int role) const override;
    [[nodiscard]] QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    std::shared_ptr<const DiffRows> rows_;
    std::vector<const DiffRow*> listed_;
    double largest_relative_ = 0;
};

/// What a row says under "Why it differs".
[[nodiscard]] QString why_text(const DiffRow& row);

}  // namespace shardwright::views
