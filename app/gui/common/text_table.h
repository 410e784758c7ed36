#pragma once

#include <optional>
#include <string>

#include "app/gui/common/job_runner.h"
#include "app/gui/common/widgets.h"

namespace shardwright::gui {

struct TextRow {
    struct Cell {
        std::string text;
        std::optional<double> number = std::nullopt;  ///< If set, it sorts by this and stands at the right.

        bool operator==(const Cell&) const = default;
    };

    std::vector<Cell> cells;
    Tone tone = Tone::plain;

    bool operator==(const TextRow&) const = default;
};

using TextRows = std::vector<TextRow>;

/// Rows of text that a click on a heading sorts. Many rows are sorted and filtered in the background.
class TextTable : public QTreeView {
    Q_OBJECT

public:
    struct Column {
        QString title;
        /// A text as wide as the column should be. The columns without one share the rest.
        QString widest = {};
    };

    /// `name` is for tests and screen readers.
    TextTable(const QString& name, const std::vector<Column>& columns, QWidget* parent = nullptr);

    /// Null empties it. No row is chosen afterwards.
    void setRows(std::shared_ptr<const TextRows> rows);
    /// Keeps the rows in which each word is part of a cell, or matches one as a pattern such as `*.experts.17.*`.
    void setFilter(const QString& words);
    /// By its place in the rows that were given. It sends no signal.
    void choose(std::optional<std::size_t> row);

signals:
    void rowChosen(std::size_t row);

protected:
    void currentChanged(const QModelIndex& current, const QModelIndex& previous) override;

private:
    class Model;

    void arrange();

    Model* model_;
    std::shared_ptr<const TextRows> rows_;
    std::vector<std::string> words_;
    std::optional<std::size_t> chosen_;
    JobRunner arranger_{this};
};

}  // namespace shardwright::gui
