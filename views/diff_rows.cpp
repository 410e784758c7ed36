#include "views/diff_rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "views/name_filter.h"

namespace shardwright::views {
namespace {

using Entries = std::vector<const DiffEntry*>;

Entries entries_for(const Triage& triage, const DiffQuery& query, const Progress& progress) {
    const NameFilter filter(query.words);
    Entries kept;
    for (const DiffEntry& entry : triage.in(query.section)) {
        progress.throw_if_cancelled();
        if (query.only && entry.status != *query.only) continue;
        // The equal ones come last.
        const bool has_others = !kept.empty() && kept.front()->status != DiffStatus::equal;
        if (entry.status == DiffStatus::equal && has_others) break;
        if (filter.is_empty() || filter.keeps(entry.name, entry.left_name + ' ' + entry.reason())) {
            kept.push_back(&entry);
        }
    }
    return kept;
}

/// NaN counts as the largest. What has no figure comes last either way.
void sort_entries(Entries& entries, DiffColumn column, bool is_descending) {
    struct Keyed {
        const DiffEntry* entry;
        std::optional<double> figure;
        std::string text;
    };
    std::vector<Keyed> keyed;
    keyed.reserve(entries.size());
    for (const DiffEntry* entry : entries) {
        const std::optional<double> figure = figure_in(column, *entry);
        keyed.push_back({entry, figure && std::isnan(*figure) ? INFINITY : figure, text_in(column, *entry)});
    }
    std::ranges::stable_sort(keyed, [&](const Keyed& a, const Keyed& b) {
        if (a.figure.has_value() != b.figure.has_value()) return a.figure.has_value();
        const Keyed& low = is_descending ? b : a;
        const Keyed& high = is_descending ? a : b;
        return a.figure ? low.figure < high.figure : natural_less(low.text, high.text);
    });
    std::ranges::transform(keyed, entries.begin(), &Keyed::entry);
}

std::vector<DiffRow> folded_rows(const Entries& entries) {
    std::vector<const Comparison*> mismatches;
    for (const DiffEntry* entry : entries) {
        if (entry->status == DiffStatus::differs) mismatches.push_back(entry);
    }
    std::vector<DiffRow> rows;
    for (const MismatchGroup& group : fold_mismatches(mismatches)) {
        DiffRow& row = rows.emplace_back(DiffRow{entries[group.members.front()]});
        if (group.members.size() == 1) continue;
        row.group = fmt::format("{}  ({})", group.label, group.members.size());
        for (const std::size_t member : group.members) row.members.push_back({entries[member]});
    }
    for (const DiffEntry* entry : std::span(entries).subspan(mismatches.size())) rows.push_back({entry});
    return rows;
}

}  // namespace

std::optional<double> figure_in(DiffColumn column, const DiffEntry& entry) {
    if (entry.compared == 0) return std::nullopt;
    const auto if_known = [](double figure) { return std::isnan(figure) ? std::nullopt : std::optional(figure); };
    switch (column) {
        case DiffColumn::share: return static_cast<double>(entry.differing) / static_cast<double>(entry.compared);
        case DiffColumn::largest: return entry.max_abs;
        case DiffColumn::relative: return entry.relative_l2;
        case DiffColumn::peers: return if_known(entry.against_peers);
        case DiffColumn::cosine: return if_known(entry.cosine);
        default: return std::nullopt;
    }
}

std::string text_in(DiffColumn column, const DiffEntry& entry) {
    // Two tensors may differ although they are described alike.
    const bool needs_reason = entry.status != DiffStatus::equal && entry.left.text == entry.right.text;
    switch (column) {
        case DiffColumn::name: return entry.name;
        case DiffColumn::why: return entry.reason();
        case DiffColumn::left: return entry.left.text;
        case DiffColumn::right: return entry.right.text + (needs_reason ? " (" + entry.reason() + ")" : "");
        default: return {};
    }
}

DiffRows DiffRows::of(std::shared_ptr<const Triage> triage, const DiffQuery& query, const Progress& progress) {
    Entries entries = entries_for(*triage, query, progress);
    DiffRows result{std::move(triage)};
    for (const DiffEntry* entry : entries) {
        if (std::isfinite(entry->relative_l2)) {
            result.largest_relative = std::max(result.largest_relative, entry->relative_l2);
        }
    }
    if (query.sorted_by) sort_entries(entries, *query.sorted_by, query.is_descending);
    if (!query.sorted_by && query.section != DiffSection::settings) {
        result.rows = folded_rows(entries);
        return result;
    }
    result.rows.reserve(entries.size());
    for (const DiffEntry* entry : entries) result.rows.push_back({entry});
    return result;
}

}  // namespace shardwright::views
