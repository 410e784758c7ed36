#include "converters/formats/plain_entries.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright {
namespace {

/// Each value costs its format a dataset or an array, so a list that is really data must not be cut up.
constexpr std::size_t max_members = 100'000;
/// `describe` spells no longer ones.
constexpr std::size_t max_integer_bytes = 128;

class Flattener {
public:
    Flattener(std::string_view title, const ValueTest& can_hold, std::vector<Omission>& omissions)
        : title_(title), can_hold_(can_hold), omissions_(omissions) {}

    void add(const Item& item) {
        const Value value = item.load();
        if (can_hold_(item, value)) {
            values.push_back({item, value});
        } else if (!value.has_members() || value.plain().size() == 0) {
            leave_out(item);
        } else if (value.plain().size() > max_members) {
            for_each_leaf(item.name, value, [&](const std::string& name, ValueRef /*leaf*/) {
                omit(omissions_, fmt::format("in a container with too many members for {}", title_), name);
            });
        } else {
            for (const Item& member : item.members(value)) add(member);
        }
    }

    std::vector<PlainValue> values;
    std::vector<std::string> hiding_tensors;

private:
    void leave_out(const Item& item) {
        if (hides_tensors(item)) {
            hiding_tensors.push_back(item.name);
            return;
        }
        omit(omissions_,
             fmt::format("values of a kind that {} cannot hold, which --to torch and --to dcp keep", title_),
             item.name);
    }

    std::string_view title_;
    const ValueTest& can_hold_;
    std::vector<Omission>& omissions_;
};

std::string real_json(ValueRef number) {
    if (std::isnan(number.as_real())) return "NaN";
    if (std::isinf(number.as_real())) return number.as_real() > 0 ? "Infinity" : "-Infinity";
    return describe(number);
}

std::string members_json(ValueRef container) {
    const bool is_dict = container.is(ValueKind::dict);
    std::string text = is_dict ? "{" : "[";
    for (std::size_t i = 0; i < container.size(); ++i) {
        if (i > 0) text += ", ";
        if (is_dict) text += python_json_of(container.key(i)) + ": ";
        text += python_json_of(container[i]);
    }
    return text + (is_dict ? "}" : "]");
}

}  // namespace

std::vector<PlainValue> plain_values(const Checkpoint& checkpoint, std::string_view title, const ValueTest& can_hold,
                                     Plan& plan) {
    std::vector<std::string> foreign;
    for (const Item& item : checkpoint.items) {
        if (item.is_foreign_tensor) foreign.push_back(item.name);
    }
    if (!foreign.empty()) {
        throw Error(
            ErrorKind::unsupported,
            "{} cannot hold {} (not a dense tensor). Leave it out with --exclude, or use --to dcp or --to torch.",
            title, quote_some(foreign));
    }
    Flattener flattener(title, can_hold, plan.omissions);
    for (const Item& item : checkpoint.items) {
        in_context(fmt::format("'{}'", item.name), [&] {
            const Value value = item.load();
            WalkLimit(value).visit_all(value);
            // An RNG's state is of no use without its tensors, and each rank's has hundreds of other numbers.
            if (item.name.find("rng_state") != std::string::npos && hides_tensors(item)) {
                flattener.hiding_tensors.push_back(item.name);
            } else {
                flattener.add(item);
            }
        });
    }
    omit_hidden_tensors(flattener.hiding_tensors, plan);
    return std::move(flattener.values);
}

void omit_hidden_tensors(const std::vector<std::string>& names, Plan& plan) {
    std::vector<std::string> weights;
    for (const std::string& name : names) {
        omit(plan.omissions, "tensors inside a pickled object, which --to torch and --to dcp keep", name);
        if (role_of(name) == Role::model && name.find("_extra_state") == std::string::npos) weights.push_back(name);
    }
    if (weights.empty()) return;
    plan.notices.push_back(
        harm("objects-lost",
             "The target cannot hold {}, which may be weights: their tensors lie inside pickled objects.",
             quote_some(weights))
            .about(weights)
            .with({"to", "torch", "Write torch.save, which holds objects"}));
}

void require_usable_names(std::span<const Entry* const> entries, std::string_view title) {
    std::unordered_set<std::string_view> names;
    for (const Entry* entry : entries) {
        if (!is_clean_text(entry->name)) {
            throw Error(ErrorKind::unsupported,
                        "{} cannot hold the name '{}', which is not text. Change it with --rename.", title,
                        printable(entry->name));
        }
        if (names.insert(entry->name).second) continue;
        throw Error(ErrorKind::unsupported, "two entries collide as '{}' in {}. --rename or --exclude one of them.",
                    entry->name, title);
    }
}

void notice_lost_classes(std::span<const Entry* const> entries, std::string_view title, Diagnostics& notices) {
    const auto is_of_a_class = [](const Key& key) {
        return key.container.is(ValueKind::object) && key.container.type_name() != "OrderedDict";
    };
    std::vector<std::string> names;
    for (const Entry* entry : entries) {
        if (std::ranges::any_of(entry->path, is_of_a_class)) names.push_back(entry->name);
    }
    if (names.empty()) return;
    notices.push_back(note("classes-lost", "{} records no classes, so the objects around {} become dicts and lists.",
                           title, quote_some(names)));
}

bool is_utf8(std::string_view text) {
    constexpr std::string_view replacement = "\xef\xbf\xbd";
    const auto replacements_in = [&](std::string_view whole) {
        std::size_t count = 0;
        for (auto at = whole.find(replacement); at != std::string_view::npos; at = whole.find(replacement, at + 1)) {
            ++count;
        }
        return count;
    };
    return replacements_in(json_string(text)) == replacements_in(text);
}

bool is_clean_text(std::string_view text) {
    return text.find('\0') == std::string_view::npos && is_utf8(text);
}

bool is_json(ValueRef given) {
    const ValueRef value = given.plain();
    switch (value.kind()) {
        case ValueKind::none:
        case ValueKind::boolean:
        case ValueKind::integer:
        case ValueKind::real: return true;
        case ValueKind::big_integer: return value.as_string().size() <= max_integer_bytes;
        case ValueKind::text: return is_utf8(value.as_string());
        case ValueKind::tuple:
        case ValueKind::list:
        case ValueKind::dict: break;
        default: return false;
    }
    for (std::size_t i = 0; i < value.size(); ++i) {
        if (value.is(ValueKind::dict) && !(value.key(i).is(ValueKind::text) && is_json(value.key(i)))) return false;
        if (!is_json(value[i])) return false;
    }
    return !value.is(ValueKind::tuple) || value.size() > 0;
}

std::string python_json_of(ValueRef given) {
    const ValueRef value = given.plain();
    switch (value.kind()) {
        case ValueKind::none: return "null";
        case ValueKind::boolean: return value.as_boolean() ? "true" : "false";
        case ValueKind::integer:
        case ValueKind::big_integer: return describe(value, 1000);
        case ValueKind::real: return real_json(value);
        case ValueKind::text: return json_string(value.as_string());
        default: return members_json(value);
    }
}

}  // namespace shardwright
