#pragma once

#include <QAbstractItemModel>

#include "views/diff_rows.h"

namespace shardwright::views {

/// The role in which the column of reasons has a few words, for where its sentence does not fit.
inline constexpr int gist_role = Qt::UserRole + 1;

/// Rows of a comparison, with a column for each DiffColumn. Repeated layers are the children of one row.
class DiffModel : public QAbstractItemModel {
    Q_OBJECT

public:
    using QAbstractItemModel::QAbstractItemModel;

    /// Null empties the model.
    void setRows(std::shared_ptr<const DiffRows> rows);
    /// Of the columns for the two sides' values.
    void setSideTitles(const QString& left, const QString& right);

    /// Null for an invalid index.
    [[nodiscard]] const DiffRow* rowAt(const QModelIndex& index) const;
    /// The row of that entry, which is no group. Invalid if it is not listed.
    [[nodiscard]] QModelIndex indexOf(std::string_view name) const;
    /// The next or previous row that is no group. An invalid index stands both before the first and after the last.
    [[nodiscard]] QModelIndex neighbourOf(const QModelIndex& from, bool is_forward) const;

    [[nodiscard]] QModelIndex index(int row, int column, const QModelIndex& parent) const override;
    [[nodiscard]] QModelIndex parent(const QModelIndex& child) const override;
    [[nodiscard]] int rowCount(const QModelIndex& parent) const override;
    [[nodiscard]] int columnCount(const QModelIndex& parent) const override;
    [[nodiscard]] QVariant data(const QModelIndex& index, int role) const override;
    [[nodiscard]] QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    std::shared_ptr<const DiffRows> rows_;
    std::span<const DiffRow> listed_;
    QString left_title_;
    QString right_title_;
};

}  // namespace shardwright::views
