#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/base/diagnostic.h"
#include "core/layout/plan.h"

/// Entries for formats that hold arrays and plain values, but no pickled objects.
namespace shardwright {

struct PlainValue : Entry {
    Value value;
};

/// Which values a format stores as one, given the entry that they would be.
using ValueTest = std::function<bool(const Entry& entry, ValueRef value)>;

/// The items of `checkpoint`, cut up as far as `can_hold` needs. What it takes no part of is omitted from `plan`.
/// Throws for a tensor that travels as an object. Messages call the format `title`.
[[nodiscard]] std::vector<PlainValue> plain_values(const Checkpoint& checkpoint, std::string_view title,
                                                   const ValueTest& can_hold, Plan& plan);

/// Omits from `plan` the items `names`, which hide tensors. That is a harm if those are part of the model.
void omit_hidden_tensors(const std::vector<std::string>& names, Plan& plan);

/// Throws if two of `entries` have one name, or if a name is not text that JSON and C strings can hold.
void require_usable_names(std::span<const Entry* const> entries, std::string_view title);

/// Adds a notice if some of `entries` were members of objects, such as a Namespace, that are now dicts and lists.
void notice_lost_classes(std::span<const Entry* const> entries, std::string_view title, Diagnostics& notices);

[[nodiscard]] bool is_utf8(std::string_view text);

/// Whether `text` is UTF-8 with no NUL.
[[nodiscard]] bool is_clean_text(std::string_view text);

/// Whether Python's `json.loads` can give `value` back, with lists for the tuples that are not empty.
[[nodiscard]] bool is_json(ValueRef value);

/// `value`, which must pass `is_json`, as Python's `json.dumps` spells it: with NaN, Infinity and long integers.
[[nodiscard]] std::string python_json_of(ValueRef value);

}  // namespace shardwright
