#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "app/cli/diff_output.h"
#include "app/cli/figures.h"
#include "core/analysis/scan.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/name_patterns.h"

namespace shardwright::cli {
namespace {

/// Of each section, unless all is asked for.
constexpr std::size_t max_rows = 25;
constexpr std::size_t max_named_shards = 2;
constexpr std::size_t max_named_ranks = 8;

std::string with_count(const std::string& label, std::size_t count) {
    return count > 1 ? fmt::format("{} ({})", label, count) : label;
}

std::string more_text(std::size_t count) {
    return fmt::format("and {} more; --all shows them", count);
}

/// Which layer or expert of a stacked tensor differs most. Empty if it is not stacked, or no element differs.
std::string cells_text(const Comparison& result) {
    if (result.cells.size() < 2 || result.differing == 0) return {};
    const CellDifference& worst = *std::ranges::max_element(result.cells, {}, [](const CellDifference& cell) {
        return std::pair(cell.differing > 0, std::isnan(cell.relative_l2) ? INFINITY : cell.relative_l2);
    });
    std::vector<std::string> place;
    if (worst.layer) place.push_back(fmt::format("layer {}", *worst.layer));
    if (worst.expert) place.push_back(fmt::format("expert {}", *worst.expert));
    return fmt::format("in {} of {}, most in {}: relative L2 {}",
                       std::ranges::count_if(result.cells, [](const auto& cell) { return cell.differing > 0; }),
                       counted(result.cells.size(), worst.expert ? "expert" : "layer"), join(place, ", "),
                       format_figure(worst.relative_l2));
}

class MismatchPrinter {
public:
    MismatchPrinter(const Diff& diff, const api::DiffSides& sides, const DiffStyle& style)
        : mismatches_(diff.mismatches), sides_(sides), style_(style) {
        if (!style.all && !style.shards) {
            groups_ = fold_mismatches(mismatches_);
            return;
        }
        for (std::size_t i = 0; i < mismatches_.size(); ++i) groups_.push_back({mismatches_[i].name, {i}});
    }

    void print_section(Role role, const char* title) const {
        Table table({{title}, {"DIFFERING", true}, {"MAX |Δ|", true}, {"RELATIVE L2", true}});
        std::size_t rows = 0;
        std::size_t hidden = 0;
        for (const MismatchGroup& group : groups_) {
            if (mismatches_[group.members.front()].role != role) continue;
            ++rows;
            if (style_.all || rows <= max_rows) {
                add(table, group);
            } else {
                hidden += group.members.size();
            }
        }
        if (rows == 0) return;
        if (hidden > 0) table.add({more_text(hidden)}, Style::dim);
        print("\n");
        table.print();
    }

private:
    void add(Table& table, const MismatchGroup& group) const {
        const Comparison& worst = mismatches_[group.members.front()];
        const std::string label = with_count(group.label, group.members.size());
        if (!worst.is_of_tensors()) {
            table.add({label + ": " + worst.why()});
            return;
        }
        std::int64_t differing = 0;
        std::int64_t compared = 0;
        double max_abs = worst.max_abs;
        for (const std::size_t member : group.members) {
            differing += mismatches_[member].differing;
            compared += mismatches_[member].compared;
            max_abs = std::max(max_abs, mismatches_[member].max_abs);
        }
        if (compared == 0) {
            table.add({label, "–", "–", "–"});
        } else {
            const bool is_few = differing < 1000 && differing * 1000 < compared;
            table.add({label, is_few ? std::to_string(differing) : format_share(differing, compared),
                       format_figure(max_abs), format_figure(worst.relative_l2)});
        }
        if (!worst.why().empty()) table.add({"  " + worst.why()}, Style::bold);
        if (const std::string cells = cells_text(worst); !cells.empty()) table.add({"  " + cells}, Style::dim);
        add_places(table, worst, group.members.size() > 1);
    }

    void add_places(Table& table, const Comparison& result, bool stands_for_others) const {
        if (!result.first_index || result.first_index->empty()) return;
        const std::string start =
            fmt::format("  {}first at {}", stands_for_others ? "worst is " + result.name + ", " : "",
                        format_index(*result.first_index));
        if (style_.shards) {
            table.add({start}, Style::dim);
            for (const auto& [side, shard, differing] : result.shards) {
                table.add({fmt::format("  {:5} {} ({}): {}", name_of(side), format_box(shard.box), place_of(shard),
                                       counted(differing, "element"))},
                          Style::dim);
            }
            return;
        }
        const std::string left = shards_text(result, Side::left);
        const std::string right = shards_text(result, Side::right);
        table.add({left == right ? fmt::format("{} · in {}", start, left)
                                 : fmt::format("{} · left in {} · right in {}", start, left, right)},
                  Style::dim);
    }

    /// "all 4 shards", "3 of 8 shards (ranks 1, 2, 5)", or the shards themselves if they are few.
    [[nodiscard]] std::string shards_text(const Comparison& result, Side side) const {
        const std::span<const Shard> all =
            (side == Side::left ? sides_.left : sides_.right).find_tensor(result.name)->source->shards();
        const auto total = static_cast<std::size_t>(
            std::ranges::count_if(all, [](const Shard& shard) { return volume(shard.box.shape) > 0; }));
        std::vector<std::string> named;
        std::set<int> ranks;
        for (const DifferingShard& found : result.shards) {
            if (found.side != side) continue;
            if (total == 1) return place_of(found.shard);
            named.push_back(fmt::format("{} ({})", format_box(found.shard.box), place_of(found.shard)));
            ranks.insert(found.shard.rank);
        }
        if (named.size() == total) return fmt::format("all {} shards", total);
        if (named.size() <= max_named_shards) return join(named, " and ");
        std::string share = fmt::format("{} of {} shards", named.size(), total);
        if (ranks.contains(unknown_rank) || ranks.size() > max_named_ranks) return share;
        return fmt::format("{} (rank{} {})", share, ranks.size() > 1 ? "s" : "", fmt::join(ranks, ", "));
    }

    const std::vector<Comparison>& mismatches_;
    const api::DiffSides& sides_;
    const DiffStyle& style_;
    std::vector<MismatchGroup> groups_;
};

/// Prints names, or pairs of them, with those of one pattern on one line.
void print_names(const char* title, const std::vector<std::string>& names, const DiffStyle& style,
                 const std::vector<std::string>& new_names = {}) {
    if (names.empty()) return;
    std::vector<std::string> patterns;
    patterns.reserve(names.size());
    for (std::size_t i = 0; i < names.size(); ++i) {
        patterns.push_back(style.all ? names[i]
                                     : pattern_of(names[i]) + (new_names.empty() ? "" : pattern_of(new_names[i])));
    }
    Table table({{title}, {}});
    std::size_t rows = 0;
    std::size_t hidden = 0;
    for (const std::vector<std::size_t>& group : group_equal(patterns)) {
        ++rows;
        if (!style.all && rows > max_rows) {
            hidden += group.size();
            continue;
        }
        const auto folded = [&](const std::vector<std::string>& from) {
            std::vector<std::string> members;
            members.reserve(group.size());
            for (const std::size_t member : group) members.push_back(from[member]);
            return folded_name(members);
        };
        table.add({with_count(folded(names) + (new_names.empty() ? "" : " → " + folded(new_names)), group.size())});
    }
    if (hidden > 0) table.add({more_text(hidden)}, Style::dim);
    print("\n");
    table.print();
}

template <typename Rows, typename Member>
std::vector<std::string> column_of(const Rows& rows, Member member) {
    std::vector<std::string> column;
    column.reserve(rows.size());
    for (const auto& row : rows) column.push_back(row.*member);
    return column;
}

}  // namespace

void print_text(const Diff& diff, const api::DiffSides& sides, const DiffStyle& style) {
    const MismatchPrinter mismatches(diff, sides, style);
    mismatches.print_section(Role::model, "MODEL");
    mismatches.print_section(Role::optimizer, "OPTIMIZER");
    mismatches.print_section(Role::bookkeeping, "BOOKKEEPING");
    print_names("RENAMED, WITH EQUAL CONTENT", column_of(diff.renamed, &Renamed::left), style,
                column_of(diff.renamed, &Renamed::right));
    print_names("ONLY LEFT", diff.only_left, style);
    print_names("ONLY RIGHT", diff.only_right, style);
    print_names("UNREADABLE, AND EQUAL AS FAR AS THEY CAN BE READ", column_of(diff.undecided, &Comparison::name),
                style);
}

}  // namespace shardwright::cli
