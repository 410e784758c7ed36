#include "core/analysis/triage.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "core/analysis/compare_tensors.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/listing.h"

namespace shardwright {
namespace {

constexpr std::size_t fewest_peers = 3;
constexpr std::size_t longest_value_text = 200;

/// What one side holds, by name.
class SideIndex {
public:
    explicit SideIndex(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {
        for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) positions_[checkpoint.tensors[i].name] = i;
        for (const Item& item : checkpoint.items) {
            if (item.is_foreign_tensor) foreign_.insert(item.name);
        }
    }

    [[nodiscard]] std::optional<std::size_t> position_of(std::string_view name) const {
        const auto found = positions_.find(name);
        return found == positions_.end() ? std::nullopt : std::optional(found->second);
    }

    [[nodiscard]] bool has_tensor(std::string_view name) const {
        return positions_.contains(name) || foreign_.contains(name);
    }

    [[nodiscard]] std::pair<Compared, Role> describe_stray(const std::string& name) {
        if (const auto position = position_of(name)) {
            const Tensor& tensor = checkpoint_.tensors[*position];
            return {compared_from(tensor), role_of(tensor)};
        }
        if (!std::exchange(has_values_, true)) read_values();
        const auto found = values_.find(name);
        if (found == values_.end()) return {{}, role_of(name)};
        return {{std::nullopt, {}, describe(found->second.first, longest_value_text)}, found->second.second};
    }

private:
    void read_values() {
        for (const Item& item : checkpoint_.items) {
            try {
                for (NamedValue& leaf : values_of(item)) values_[leaf.name] = {std::move(leaf.value), role_of(item)};
            } catch (const Error& error) {
                if (error.ends_the_run()) throw;  // Otherwise the diff has it as unreadable.
            }
        }
    }

    const Checkpoint& checkpoint_;
    std::unordered_map<std::string_view, std::size_t> positions_;
    std::unordered_set<std::string_view> foreign_;
    bool has_values_ = false;
    std::unordered_map<std::string, std::pair<Value, Role>> values_;
};

class Triager {
public:
    Triager(const Checkpoint& left, const Checkpoint& right) : left_(left), right_(right) {
        triage_.map = ModelMap::of(left.tensors);
    }

    void add(Comparison comparison, DiffStatus status) {
        const std::vector<CellDifference> cells = std::exchange(comparison.cells, {});
        DiffEntry entry{std::move(comparison), status};
        entry.left_name = entry.right_name = entry.name;
        place(entry);
        const std::optional<std::size_t> position = left_.position_of(entry.name);
        if (cells.empty() || !position) return triage_.entries.push_back(std::move(entry));
        add_cells(std::move(entry), cells, triage_.map.tensors[*position]);
    }

    void add_stray(const std::string& left, const std::string& right, DiffStatus status) {
        DiffEntry entry{{}, status};
        entry.name = left.empty() ? right : left;
        entry.left_name = left;
        entry.right_name = right;
        if (status != DiffStatus::only_left) std::tie(entry.right, entry.role) = right_.describe_stray(right);
        if (status != DiffStatus::only_right) std::tie(entry.left, entry.role) = left_.describe_stray(left);
        place(entry);
        triage_.entries.push_back(std::move(entry));
    }

    Triage finish() && {
        std::ranges::sort(triage_.entries, [](const DiffEntry& a, const DiffEntry& b) {
            if (a.section != b.section || a.status != b.status) {
                return std::pair(a.section, a.status) < std::pair(b.section, b.status);
            }
            return a.status == DiffStatus::differs ? is_worse(a, b) : natural_less(a.name, b.name);
        });
        for (const DiffEntry& entry : triage_.entries) {
            ++triage_.counts[static_cast<std::size_t>(entry.section)][static_cast<std::size_t>(entry.status)];
        }
        hold_against_peers();
        return std::move(triage_);
    }

private:
    void place(DiffEntry& entry) const {
        const bool is_tensor = left_.has_tensor(entry.left_name) || right_.has_tensor(entry.right_name);
        entry.section = entry.role == Role::optimizer            ? DiffSection::optimizer
                        : entry.role == Role::model && is_tensor ? DiffSection::weights
                                                                 : DiffSection::settings;
        const std::optional<std::size_t> position = left_.position_of(entry.left_name);
        if (position && triage_.map.tensors[*position].cell_count() == 1) {
            entry.cell = triage_.map.tensors[*position].first_cell;
        }
    }

    void add_cells(DiffEntry whole, std::span<const CellDifference> cells, const MappedTensor& tensor) {
        // A shard that spans several cells may differ in only some, so it is named only where that is certain.
        std::unordered_multimap<std::size_t, DifferingShard> shards;
        for (DifferingShard& found : std::exchange(whole.shards, {})) {
            const Box& box = found.shard.box;
            const std::size_t cell = tensor.cell_at(box.origin);
            if (intersect(box, triage_.map.box_of(cell)) == box) shards.emplace(cell, std::move(found));
        }
        for (std::size_t i = 0; i < cells.size(); ++i) {
            DiffEntry& entry = triage_.entries.emplace_back(whole);
            static_cast<DifferenceFigures&>(entry) = cells[i];
            entry.cell = tensor.first_cell + i;
            entry.name = triage_.map.name_of(tensor.first_cell + i);
            entry.status = entry.is_equal ? DiffStatus::equal : DiffStatus::differs;
            // That some of a tensor is not finite says nothing of its other layers.
            const bool is_of_others = whole.explanation && whole.explanation->kind == ExplanationKind::non_finite &&
                                      std::isfinite(entry.max_abs);
            if (entry.is_equal || is_of_others) entry.explanation.reset();
            if (entry.is_equal || (!std::isfinite(whole.max_abs) && std::isfinite(entry.max_abs))) entry.remark.clear();
            for (auto [at, end] = shards.equal_range(tensor.first_cell + i); at != end; ++at) {
                entry.shards.push_back(at->second);
            }
        }
    }

    void hold_against_peers() {
        std::vector<std::vector<DiffEntry*>> modules(triage_.map.modules.size());
        for (DiffEntry& entry : triage_.entries) {
            if (!entry.cell || entry.compared == 0 || !std::isfinite(entry.relative_l2)) continue;
            // What rounding does to a layer says nothing of its training.
            if (entry.explanation && entry.explanation->kind == ExplanationKind::cast) continue;
            modules[triage_.map.tensor_of(*entry.cell).module].push_back(&entry);
        }
        for (std::vector<DiffEntry*>& peers : modules) {
            if (peers.size() < fewest_peers) continue;
            const auto middle = peers.begin() + (std::ssize(peers) - 1) / 2;
            std::ranges::nth_element(peers, middle, {}, &DiffEntry::relative_l2);
            const double median = (*middle)->relative_l2;
            if (median == 0) continue;
            for (DiffEntry* entry : peers) entry->against_peers = entry->relative_l2 / median;
        }
    }

    SideIndex left_;
    SideIndex right_;
    Triage triage_;
};

/// What follows a count of entries with `status`.
std::string predicate_of(DiffStatus status, bool is_one) {
    if (status == DiffStatus::differs) return is_one ? "differs" : "differ";
    if (status == DiffStatus::unreadable) return "cannot be read";
    const char* state = status == DiffStatus::renamed     ? "renamed"
                        : status == DiffStatus::only_left ? "only on the left"
                                                          : "only on the right";
    return fmt::format("{} {}", is_one ? "is" : "are", state);
}

}  // namespace

std::string_view name_of(DiffSection section) {
    return section == DiffSection::weights ? "weights" : section == DiffSection::optimizer ? "optimizer" : "settings";
}

std::string_view name_of(DiffStatus status) {
    constexpr auto names =
        std::to_array<std::string_view>({"differs", "unreadable", "renamed", "only left", "only right", "equal"});
    return names.at(static_cast<std::size_t>(status));
}

std::string DiffEntry::reason() const {
    if (status == DiffStatus::renamed) return "Renamed to " + right_name;
    if (status == DiffStatus::only_left) return "Only on the left";
    if (status == DiffStatus::only_right) return "Only on the right";
    if (status == DiffStatus::equal) return "Equal";
    if (!why().empty()) return why();
    if (!unreadable.empty()) return unreadable;
    return left.text != right.text ? left.text + " → " + right.text : "No known pattern";
}

Triage Triage::of(Diff diff, const Checkpoint& left, const Checkpoint& right) {
    Triager triager(left, right);
    for (Comparison& result : diff.mismatches) triager.add(std::move(result), DiffStatus::differs);
    for (Comparison& result : diff.undecided) triager.add(std::move(result), DiffStatus::unreadable);
    for (Comparison& result : diff.equal) triager.add(std::move(result), DiffStatus::equal);
    for (const Renamed& pair : diff.renamed) triager.add_stray(pair.left, pair.right, DiffStatus::renamed);
    for (const std::string& name : diff.only_left) triager.add_stray(name, {}, DiffStatus::only_left);
    for (const std::string& name : diff.only_right) triager.add_stray({}, name, DiffStatus::only_right);
    return std::move(triager).finish();
}

std::span<const DiffEntry> Triage::in(DiffSection section) const {
    const auto found = std::ranges::equal_range(entries, section, {}, &DiffEntry::section);
    return {found.begin(), found.end()};
}

std::size_t Triage::count(DiffSection section, DiffStatus status) const {
    return counts[static_cast<std::size_t>(section)][static_cast<std::size_t>(status)];
}

std::size_t Triage::differences(DiffSection section) const {
    return in(section).size() - count(section, DiffStatus::equal);
}

const DiffEntry* Triage::standout() const {
    const auto differing = in(DiffSection::weights).first(count(DiffSection::weights, DiffStatus::differs));
    if (differing.empty()) return nullptr;
    const DiffEntry* chosen = &differing.front();
    if (!std::isfinite(chosen->max_abs) || chosen->compared == 0) return chosen;
    double most = notable_ratio_to_peers;
    for (const DiffEntry& entry : differing) {
        if (entry.against_peers > most) most = (chosen = &entry)->against_peers;
    }
    return chosen;
}

std::string Triage::summary(DiffSection section) const {
    const std::size_t total = in(section).size();
    if (total == 0) return {};
    const char* noun = section == DiffSection::weights     ? "weight"
                       : section == DiffSection::optimizer ? "optimizer state"
                                                           : "setting";
    if (differences(section) == 0) {
        return total == 1 ? fmt::format("the one {} is equal", noun)
                          : fmt::format("all {} are equal", counted(total, noun));
    }
    std::vector<std::string> parts;
    for (std::size_t i = 0; i + 1 < diff_status_count; ++i) {
        const auto status = static_cast<DiffStatus>(i);
        const std::size_t some = count(section, status);
        if (some == 0) continue;
        const std::string all = counted(some, noun);
        const std::string number = all.substr(0, all.find(' '));
        const std::string subject = !parts.empty()  ? number
                                    : some == total ? all
                                                    : number + " of " + counted(total, noun);
        parts.push_back(subject + ' ' + predicate_of(status, some == 1));
    }
    return join(parts, ", ");
}

}  // namespace shardwright
