#include "views/module_table.h"

#include <QObject>
#include <algorithm>
#include <map>

namespace shardwright::views {
namespace {

constexpr std::size_t most_table_columns = 256;
constexpr std::size_t columns_without_layers = 24;

class TableMaker {
public:
    explicit TableMaker(std::span<const ModuleTable::Entry> entries) : entries_(entries) {
        table_.positions.resize(entries.size());
        for (const ModuleTable::Entry& entry : entries) {
            if (entry.layer) layers_.push_back(*entry.layer);
        }
        std::ranges::sort(layers_);
        layers_.erase(std::unique(layers_.begin(), layers_.end()), layers_.end());
        layers_per_column_ = layers_.size() / (most_table_columns + 1) + 1;
        for (std::size_t i = 0; i < layers_.size(); i += layers_per_column_) table_.layers.push_back(layers_[i]);
        table_.columns = static_cast<int>(layers_.empty() ? columns_without_layers : table_.layers.size());
    }

    void add_module(const std::string& label, std::span<const std::size_t> members) {
        std::map<std::int64_t, int> parts;
        for (const std::size_t member : members) {
            if (const auto& expert = entries_[member].expert) parts[*expert] = 0;
        }
        ModuleTable::Row& row = table_.rows.emplace_back(ModuleTable::Row{label});
        for (auto& [expert, part] : parts) {
            part = static_cast<int>(row.parts.size());
            row.parts.push_back({QObject::tr("expert %1").arg(expert).toStdString()});
        }
        const double median = median_of(members);
        for (const std::size_t member : members) {
            const ModuleTable::Entry& entry = entries_[member];
            const auto layer =
                static_cast<std::size_t>(std::ranges::lower_bound(layers_, entry.layer.value_or(0)) - layers_.begin());
            put(member, entry.expert ? parts[*entry.expert] : -1, layer / layers_per_column_, median);
        }
    }

    /// They run on from line to line, as words do.
    void add_others(std::span<const std::size_t> members, bool are_peers) {
        const auto columns = static_cast<std::size_t>(table_.columns);
        const QString label = layers_.empty() ? QObject::tr("all tensors") : QObject::tr("outside the layers");
        ModuleTable::Row& row = table_.rows.emplace_back(ModuleTable::Row{label.toStdString()});
        if (members.size() > columns) row.parts.resize((members.size() + columns - 1) / columns);
        const double median = are_peers ? median_of(members) : 0;
        for (std::size_t i = 0; i < members.size(); ++i) {
            put(members[i], row.parts.empty() ? -1 : static_cast<int>(i / columns), i % columns, median);
        }
    }

    [[nodiscard]] ModuleTable take() { return std::move(table_); }

private:
    /// Of the figures above 0. It is 0 if there is none.
    [[nodiscard]] double median_of(std::span<const std::size_t> members) const {
        std::vector<double> figures;
        for (const std::size_t member : members) {
            const Shade& shade = entries_[member].shade;
            if (shade.kind == Shade::Kind::ratio && shade.value > 0) figures.push_back(shade.value);
        }
        if (figures.empty()) return 0;
        const auto middle = figures.begin() + (std::ssize(figures) - 1) / 2;
        std::ranges::nth_element(figures, middle);
        return *middle;
    }

    static void keep_graver(ModuleTable::Row& row, const ModuleTable::Cell& cell) {
        const auto at = std::ranges::lower_bound(row.cells, cell.column, {}, &ModuleTable::Cell::column);
        if (at == row.cells.end() || at->column != cell.column) {
            row.cells.insert(at, cell);
        } else if (cell.shade.is_graver_than(at->shade)) {
            *at = cell;
        }
    }

    /// Into the last row.
    void put(std::size_t entry, int part, std::size_t column, double median) {
        ModuleTable::Cell cell{static_cast<int>(column), entries_[entry].shade, entry};
        if (cell.shade.kind == Shade::Kind::ratio) cell.shade.value = median > 0 ? cell.shade.value / median : 1;
        keep_graver(table_.rows.back(), cell);
        if (part >= 0) keep_graver(table_.rows.back().parts[part], cell);
        table_.positions[entry] = {static_cast<int>(table_.rows.size()) - 1, part, cell.column};
    }

    std::span<const ModuleTable::Entry> entries_;
    std::vector<std::int64_t> layers_;
    std::size_t layers_per_column_ = 1;
    ModuleTable table_;
};

}  // namespace

ModuleTable ModuleTable::of(std::span<const std::string> labels, std::span<const Entry> entries, bool are_all_peers) {
    std::vector<std::vector<std::size_t>> members(labels.size());
    std::vector<std::size_t> others;
    for (std::size_t i = 0; i < entries.size(); ++i) {
        (entries[i].layer || entries[i].expert ? members[entries[i].module] : others).push_back(i);
    }
    TableMaker maker(entries);
    for (std::size_t module = 0; module < labels.size(); ++module) {
        if (!members[module].empty()) maker.add_module(labels[module], members[module]);
    }
    if (!others.empty()) maker.add_others(others, are_all_peers);
    return maker.take();
}

}  // namespace shardwright::views
