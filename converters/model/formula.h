#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/base/json.h"

namespace shardwright {

/// How a family file states a size, a condition or a setting: an expression with Python's syntax and meaning, such as
/// "head_dim or hidden_size // num_attention_heads".
///
/// It has numbers, 'texts', [lists], True, False, None and names, which may have dots; `a[i]`; `+ - * / // % **`; the
/// comparisons, `in` and `not in`; `and`, `or`, `not` and `a if c else b`; and `len`, `int`, `min` and `max`.
/// Unlike in Python, `a[i]` of a number is that number, since a config may give one value for all layers or a list.
class Formula {
public:
    /// The value of a name. Null, which is None, if it has none.
    using Lookup = std::function<Json(std::string_view name)>;

    /// Throws if `text` is no such expression.
    explicit Formula(std::string_view text);

    /// Each throws if an operand is of the wrong kind. The error has the code "formula".
    [[nodiscard]] Json value(const Lookup& lookup) const;
    [[nodiscard]] bool holds(const Lookup& lookup) const;
    /// The value must be a whole number from 0.
    [[nodiscard]] std::int64_t size(const Lookup& lookup) const;

    [[nodiscard]] const std::string& text() const { return text_; }

    struct Node;

private:
    std::string text_;
    std::shared_ptr<const Node> root_;
};

}  // namespace shardwright
