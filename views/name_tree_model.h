#pragma once

#include <QAbstractItemModel>
#include <QSortFilterProxyModel>
#include <memory>
#include <unordered_map>

#include "core/checkpoint/name_tree.h"
#include "views/share_bar_delegate.h"

namespace shardwright::views {

/// The tensors and values of a checkpoint as a tree.
class NameTreeModel : public QAbstractItemModel {
    Q_OBJECT

public:
    enum Column : std::uint8_t { name_column, shape_column, type_column, size_column, column_count };
    /// The whole name, dtype and shape of a tensor or value. In `share_role` a node gives its part of all bytes.
    static constexpr int search_role = share_role + 1;

    using QAbstractItemModel::QAbstractItemModel;

    /// `root` must keep its Listing alive. Null empties the model.
    void setTree(std::shared_ptr<const NameNode> root);

    /// The root for an invalid index, which is null in an empty model.
    [[nodiscard]] const NameNode* nodeAt(const QModelIndex& index) const;
    /// The labels from the top down to `index`, joined with dots.
    [[nodiscard]] std::string nameAt(const QModelIndex& index) const;
    /// Invalid if no node has that name.
    [[nodiscard]] QModelIndex indexOf(std::string_view name) const;

    [[nodiscard]] QModelIndex index(int row, int column, const QModelIndex& parent) const override;
    [[nodiscard]] QModelIndex parent(const QModelIndex& child) const override;
    [[nodiscard]] int rowCount(const QModelIndex& parent) const override;
    [[nodiscard]] int columnCount(const QModelIndex& parent) const override;
    [[nodiscard]] QVariant data(const QModelIndex& index, int role) const override;
    [[nodiscard]] QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    void recordParents(const NameNode& node);
    [[nodiscard]] QModelIndex indexBelow(const QModelIndex& parent, std::string_view rest) const;

    std::shared_ptr<const NameNode> root_;
    std::unordered_map<const NameNode*, const NameNode*> parents_;  ///< Of the nodes that have children.
};

/// Keeps the tensors and values whose name, dtype or shape holds every one of some words, and the groups above them.
class NameFilterProxy : public QSortFilterProxyModel {
    Q_OBJECT

public:
    explicit NameFilterProxy(QObject* parent = nullptr);

    void setWords(const QString& text);

protected:
    [[nodiscard]] bool filterAcceptsRow(int row, const QModelIndex& parent) const override;

private:
    QStringList words_;
};

}  // namespace shardwright::views
