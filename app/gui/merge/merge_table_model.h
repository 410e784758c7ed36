#pragma once

#include <QAbstractTableModel>

#include "converters/transforms/lora/report.h"

namespace shardwright::gui {

/// The tensors of a merge: first those of the adapters that do not fit, then the weights that are changed.
class MergeTableModel : public QAbstractTableModel {
    Q_OBJECT

public:
    enum Column : std::uint8_t { name_column, how_column, update_column, lost_column, column_count };

    using QAbstractTableModel::QAbstractTableModel;

    void setReport(lora::Report report);
    [[nodiscard]] const lora::Report& report() const { return report_; }
    /// Null for a tensor that cannot be merged.
    [[nodiscard]] const lora::WeightReport* weightAt(int row) const;
    /// Null for a weight.
    [[nodiscard]] const lora::UnmergeableTensor* misfitAt(int row) const;
    /// -1 if no weight has that name.
    [[nodiscard]] int rowOf(std::string_view weight) const;

    [[nodiscard]] int rowCount(const QModelIndex& parent) const override;
    [[nodiscard]] int columnCount(const QModelIndex& parent) const override;
    [[nodiscard]] QVariant data(const QModelIndex& index, int role) const override;
    [[nodiscard]] QVariant headerData(int section, Qt::Orientation orientation, int role) const override;
    /// What does not fit stays on top. A later report is sorted likewise.
    void sort(int column, Qt::SortOrder direction) override;

signals:
    void sorted();

private:
    void arrange();
    [[nodiscard]] QString cellText(int row, int column) const;

    lora::Report report_;
    std::vector<std::size_t> order_;  ///< Of the weights.
    int sort_column_ = name_column;
    Qt::SortOrder direction_ = Qt::AscendingOrder;
    double largest_update_ = 0;
};

}  // namespace shardwright::gui
