#pragma once

#include <cstdint>
#include <string>
#include <string_view>

/// The one place that says which JSON is accepted: the standard's, and beyond it a byte-order mark of UTF-8 or UTF-16,
/// comments, and Python's NaN, Infinity and -Infinity.
namespace shardwright {

/// Deeper arrays and objects are refused, so that code may recurse over what was read.
inline constexpr std::size_t max_json_nesting = 200;

/// Is told the parts of a document in their order. A string that it is given may be moved from.
class JsonListener {
public:
    virtual ~JsonListener() = default;

    virtual void on_null() = 0;
    virtual void on_boolean(bool value) = 0;
    virtual void on_integer(std::int64_t value) = 0;
    virtual void on_unsigned(std::uint64_t value) = 0;
    /// An integer beyond 64 bits.
    virtual void on_big_integer(const std::string& digits, double nearest) = 0;
    virtual void on_real(double value) = 0;
    virtual void on_text(std::string& text) = 0;
    /// The same key may come twice in an object. In Python the later value then counts.
    virtual void on_key(std::string& key) = 0;
    virtual void on_begin(bool is_object) = 0;
    virtual void on_end(bool is_object) = 0;
};

/// Errors name `label`.
void read_json(std::string_view text, std::string_view label, JsonListener& listener);

/// `text` as UTF-8 with blanks in place of its comments, for code that edits a document as text.
[[nodiscard]] std::string without_json_comments(std::string_view text);

}  // namespace shardwright
