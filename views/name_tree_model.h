#pragma once

#include <QAbstractItemModel>
#include <memory>

#include "views/outline.h"

namespace shardwright::views {

/// An outline of a checkpoint. In `share_role` a row gives its bytes over those of the largest row.
class NameTreeModel : public QAbstractItemModel {
    Q_OBJECT

public:
    enum Column : std::uint8_t { name_column, shape_column, type_column, size_column, column_count };

    using QAbstractItemModel::QAbstractItemModel;

    /// `root` must keep alive what it points into. Null empties the model.
    void setOutline(std::shared_ptr<const OutlineRow> root);
    [[nodiscard]] const std::shared_ptr<const OutlineRow>& outline() const { return root_; }

    /// They go by the rows of the unfiltered outline, and may be null. It is for the view to repaint.
    void setMarks(std::shared_ptr<const RowMarks> marks) { marks_ = std::move(marks); }

    /// The root for an invalid index, which is null in an empty model.
    [[nodiscard]] const OutlineRow* rowAt(const QModelIndex& index) const;
    /// `row` is one of the outline's. Null gives an invalid index.
    [[nodiscard]] QModelIndex indexOf(const OutlineRow* row) const;

    [[nodiscard]] QModelIndex index(int row, int column, const QModelIndex& parent) const override;
    [[nodiscard]] QModelIndex parent(const QModelIndex& child) const override;
    [[nodiscard]] int rowCount(const QModelIndex& parent) const override;
    [[nodiscard]] int columnCount(const QModelIndex& parent) const override;
    [[nodiscard]] QVariant data(const QModelIndex& index, int role) const override;
    [[nodiscard]] QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    [[nodiscard]] const RowMark* markOn(const OutlineRow& row) const;

    std::shared_ptr<const RowMarks> marks_;
    std::shared_ptr<const OutlineRow> root_;
    std::int64_t most_bytes_ = 1;
};

}  // namespace shardwright::views
