#include "core/checkpoint/select.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright {
namespace {

/// The nearest of the names that `selected` has or had, if `pattern` is none of them.
std::string suggestion_for(const std::string& pattern, const Checkpoint& selected) {
    std::vector<std::string> names;
    names.reserve(selected.tensors.size());
    for (const Tensor& tensor : selected.tensors) names.push_back(tensor.name);
    for (const Item& item : selected.items) names.push_back(item.name);
    for (const Omission& omission : selected.omissions) {
        names.insert(names.end(), omission.names.begin(), omission.names.end());
    }
    return std::ranges::count(names, pattern) > 0 ? "" : suggestion(pattern, names);
}

class Selector {
public:
    Selector(const Selection& selection, std::vector<Omission>& omissions)
        : selection_(selection), omissions_(omissions) {}

    /// The option that leaves `name` out, or "" if it is kept.
    std::string reason_to_drop(const std::string& name, std::optional<Role> role = std::nullopt) {
        const bool is_included = first_match(selection_.include, name) != nullptr || selection_.include.empty();
        if (const std::string* pattern = first_match(selection_.exclude, name)) {
            return "left out by --exclude " + shell_quote(*pattern);
        }
        if (!is_included) return not_included;
        return selection_.weights_only && role.value_or(role_of(name)) != Role::model ? selection_.why_weights_only
                                                                                      : "";
    }

    bool keeps(const Entry& entry) {
        const std::string reason = reason_to_drop(entry.name, entry.role);
        if (!reason.empty()) drop(reason, entry.name);
        return reason.empty();
    }

    /// A trainer's files go together, since with some of them the target would pass for a step. Where that takes
    /// along an optimizer that was not left out itself, it is a loss. What a reader could not take of the training
    /// state is no loss, once that is left out.
    void select_training_files(Checkpoint& checkpoint) {
        std::vector<std::string> names;
        names.reserve(checkpoint.side_files.size());
        for (const SharedSource& file : checkpoint.side_files) names.push_back(file->name());
        for (const Omission& omission : omissions_) {
            if (omission.kind == Omission::Kind::lost) {
                names.insert(names.end(), omission.names.begin(), omission.names.end());
            }
        }
        std::erase_if(names, [&](const std::string& name) {
            return !is_training_file(name) && !checkpoint.is_in_other_part(name) && name != "optimizer.state";
        });
        std::string reason;
        std::set<std::string> unasked;
        for (const std::string& name : names) {
            if (std::string own = reason_to_drop(name, Role::optimizer); !own.empty()) {
                reason = std::move(own);
            } else if (name.find("opt") != std::string::npos) {
                unasked.insert(name);
            }
        }
        if (reason.empty()) return;
        const auto is_dropped = [&](const std::string& name) { return std::ranges::count(names, name) > 0; };
        std::erase_if(checkpoint.side_files, [&](const SharedSource& file) { return is_dropped(file->name()); });
        for (Omission& omission : omissions_) std::erase_if(omission.names, is_dropped);
        std::erase_if(omissions_, [](const Omission& omission) { return omission.names.empty(); });
        for (const std::string& name : names) {
            if (unasked.contains(name)) {
                omit(omissions_, "a trainer's files go together, and another is " + reason, name);
            } else {
                drop(reason, name);
            }
        }
    }

    /// A pattern may name something inside an item. Such an item is taken apart; any other stays whole.
    void add_item(const Item& item, std::vector<Item>& kept) {
        if (selection_.weights_only && !is_part_of_a_module(item)) {
            drop(selection_.why_weights_only, item.name);
            return;
        }
        const Value value = value_for_matching(item);
        std::set<std::string> reasons;
        for_each_leaf(item.name, value,
                      [&](const std::string& name, ValueRef) { reasons.insert(reason_to_drop(name)); });
        const bool is_excluded_whole = first_match(selection_.exclude, item.name) != nullptr;
        const bool is_included_whole =
            first_match(selection_.include, item.name) != nullptr && reasons == std::set<std::string>{not_included};
        if (is_excluded_whole || is_included_whole) {
            if (keeps(item)) kept.push_back(item);
        } else if (reasons.size() > 1) {
            for (const Item& member : item.members(value)) add_item(member, kept);
        } else if (reasons.begin()->empty()) {
            kept.push_back(item);
        } else {
            drop(*reasons.begin(), item.name);
        }
    }

    /// Whether all that `notice` is about is left out, or would be if it were there.
    bool outdates(const Diagnostic& notice) {
        const auto is_left_out = [&](const std::string& name) {
            return dropped_.contains(name) || !reason_to_drop(name).empty();
        };
        return notice.code != pattern_unmatched && !notice.entries.empty() &&
               std::ranges::all_of(notice.entries, is_left_out);
    }

    void report_unused_patterns(Checkpoint& selected) const {
        for (const auto& [option, patterns] :
             {std::pair("--include", &selection_.include), std::pair("--exclude", &selection_.exclude)}) {
            for (const std::string& pattern : *patterns) {
                if (used_.contains(&pattern)) continue;
                selected.notices.push_back(harm("pattern-unmatched", "{} {} matches nothing.{}", option,
                                                shell_quote(pattern), suggestion_for(pattern, selected))
                                               .about({pattern}));
            }
        }
    }

private:
    static constexpr const char* not_included = "left out by --include";

    void drop(const std::string& reason, const std::string& name) {
        omit(omissions_, reason, name, Omission::Kind::asked);
        dropped_.insert(name);
    }

    /// `load_state_dict` fails without a module's extra state or packed parameters, though they are plain values.
    static bool is_part_of_a_module(const Item& item) {
        const auto is_module_key = [](std::string_view key) {
            return key.starts_with("_extra_state") || key == "_packed_params";
        };
        return std::ranges::any_of(split(item.name, '.'), is_module_key) || hides_tensors(item);
    }

    /// An unreadable item is matched by its name alone. If it is kept, whatever reads it next reports the damage.
    static Value value_for_matching(const Item& item) {
        try {
            return item.load();
        } catch (const Error&) {
            return {};
        }
    }

    const std::string* first_match(const std::vector<std::string>& patterns, const std::string& name) {
        const std::string* first = nullptr;
        for (const std::string& pattern : patterns) {
            if (name != pattern && !name.starts_with(pattern + ".") && !glob_matches(pattern, name)) continue;
            used_.insert(&pattern);
            if (first == nullptr) first = &pattern;
        }
        return first;
    }

    const Selection& selection_;
    std::vector<Omission>& omissions_;
    std::set<const std::string*> used_;
    std::unordered_set<std::string> dropped_;
};

}  // namespace

Checkpoint select(Checkpoint checkpoint, const Selection& selection) {
    if (selection.include.empty() && selection.exclude.empty() && !selection.weights_only) return checkpoint;
    Selector selector(selection, checkpoint.omissions);
    selector.select_training_files(checkpoint);
    std::erase_if(checkpoint.tensors, [&](const Tensor& tensor) { return !selector.keeps(tensor); });
    std::vector<Item> items;
    for (const Item& item : checkpoint.items) selector.add_item(item, items);
    checkpoint.items = std::move(items);

    std::set<std::string_view> dropped;
    std::vector<Omission> lost;  // Entries that only the damage still knows of.
    for (const Omission& omission : checkpoint.omissions) dropped.insert(omission.names.begin(), omission.names.end());
    std::erase_if(checkpoint.damage, [&](const Damage& damage) {
        return !damage.names.empty() && std::ranges::all_of(damage.names, [&](const std::string& name) {
            if (dropped.contains(name)) return true;
            const std::string reason = selector.reason_to_drop(name);
            if (!reason.empty()) omit(lost, reason, name);
            return !reason.empty();
        });
    });
    for (Omission& omission : lost) {
        for (std::string& name : omission.names) {
            omit(checkpoint.omissions, omission.reason, std::move(name), Omission::Kind::asked);
        }
    }

    std::erase_if(checkpoint.notices, [&](const Diagnostic& notice) { return selector.outdates(notice); });

    if (checkpoint.tensors.empty() && checkpoint.items.empty() && checkpoint.damage.empty()) {
        throw Error(ErrorKind::usage,
                    "{}: the selection leaves nothing. A pattern must match a whole name, as in {}.{}",
                    checkpoint.label, "'*.q_proj.*'",
                    selection.include.empty() ? "" : suggestion_for(selection.include.front(), checkpoint));
    }
    selector.report_unused_patterns(checkpoint);
    return checkpoint;
}

void refuse_unmatched_patterns(std::span<const Diagnostic> notices, std::span<const std::string> allowed) {
    Diagnostics unmatched;
    std::ranges::copy_if(notices, std::back_inserter(unmatched),
                         [](const Diagnostic& notice) { return notice.code == pattern_unmatched; });
    refuse_harms(unmatched, allowed);
}

}  // namespace shardwright
