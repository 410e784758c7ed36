#include "core/base/json_reader.h"

#include <nlohmann/json.hpp>

#include <array>
#include <limits>

#include "core/base/c_locale.h"
#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/json.h"

namespace shardwright {
namespace {

/// The parser knows no NaN or Infinity, but it tells how a number was spelled, so an odd zero stands in for each.
struct NonFinite {
    std::string_view word;
    std::string_view stand_in;
    double value;
};

constexpr auto non_finite = std::to_array<NonFinite>({
    {"NaN", "0E-0000000", std::numeric_limits<double>::quiet_NaN()},
    {"Infinity", "0E+0000000", std::numeric_limits<double>::infinity()},
    {"-Infinity", "-0E+0000000", -std::numeric_limits<double>::infinity()},
});

/// The length of the string that starts `text`, with its quotes; or of its one first character, if that starts none.
std::size_t string_or_character(std::string_view text) {
    if (text.front() != '"') return 1;
    for (std::size_t at = 1; at < text.size(); at += text[at] == '\\' ? 2 : 1) {
        if (text[at] == '"') return at + 1;
    }
    return text.size();
}

/// 0 unless a comment starts `text`. One that never ends is left to the parser to refuse.
std::size_t comment_length(std::string_view text) {
    if (text.starts_with("//")) return std::min(text.find_first_of("\r\n"), text.size());
    const std::size_t end = text.starts_with("/*") ? text.find("*/", 2) : std::string_view::npos;
    return end == std::string_view::npos ? 0 : end + 2;
}

std::string with_stand_ins(std::string json) {
    if (json.find("NaN") == std::string::npos && json.find("Infinity") == std::string::npos) return json;
    std::string strict;
    for (std::string_view rest = json; !rest.empty();) {
        const auto* found =
            std::ranges::find_if(non_finite, [&](const NonFinite& number) { return rest.starts_with(number.word); });
        if (found != non_finite.end()) {
            strict += fmt::format(" {} ", found->stand_in);  // The blanks keep "1NaN" from becoming one number.
            rest.remove_prefix(found->word.size());
        } else {
            const std::size_t length = string_or_character(rest);
            strict += rest.substr(0, length);
            rest.remove_prefix(length);
        }
    }
    return strict;
}

class Relay final : public Json::json_sax_t {
public:
    explicit Relay(JsonListener& listener) : listener_(listener) {}

    bool null() override { return tell(&JsonListener::on_null); }
    bool boolean(bool value) override { return tell(&JsonListener::on_boolean, value); }
    bool number_integer(std::int64_t value) override { return tell(&JsonListener::on_integer, value); }
    bool number_unsigned(std::uint64_t value) override { return tell(&JsonListener::on_unsigned, value); }
    bool string(std::string& text) override { return tell(&JsonListener::on_text, text); }
    bool key(std::string& text) override { return tell(&JsonListener::on_key, text); }
    bool binary(binary_t& /*bytes*/) override { return false; }
    bool start_object(std::size_t /*size*/) override { return begin(true); }
    bool start_array(std::size_t /*size*/) override { return begin(false); }
    bool end_object() override { return end(true); }
    bool end_array() override { return end(false); }

    bool number_float(double value, const std::string& spelling) override {
        if (spelling.find_first_not_of("-0123456789") == std::string::npos) {
            return tell(&JsonListener::on_big_integer, spelling, value);
        }
        const auto* found = std::ranges::find(non_finite, spelling, &NonFinite::stand_in);
        return tell(&JsonListener::on_real, found != non_finite.end() ? found->value : value);
    }

    bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Json::exception& failure) override {
        const std::string_view message = failure.what();
        throw Error(ErrorKind::damaged, "not valid JSON: {}", message.substr(message.find("] ") + 2, 300));
    }

private:
    template <typename Method, typename... Values>
    bool tell(Method method, Values&&... values) {
        (listener_.*method)(std::forward<Values>(values)...);
        return true;
    }

    bool begin(bool is_object) {
        if (++depth_ > max_json_nesting) {
            throw Error(ErrorKind::unsupported, "it is nested too deeply: the limit is {} levels", max_json_nesting);
        }
        return tell(&JsonListener::on_begin, is_object);
    }

    bool end(bool is_object) {
        --depth_;
        return tell(&JsonListener::on_end, is_object);
    }

    JsonListener& listener_;
    std::size_t depth_ = 0;
};

}  // namespace

void read_json(std::string_view text, std::string_view label, JsonListener& listener) {
    const CLocale locale;  // The parser leaves reals to strtod.
    try {
        Relay relay(listener);
        Json::sax_parse(with_stand_ins(without_json_comments(text)), &relay);
    } catch (const Error& error) {
        // Not `within`, which would take a label that the parser happens to quote for the context.
        throw Error(error.kind(), "{}: {}", FileLabel(std::string(label)), error.what());
    }
}

std::string without_json_comments(std::string_view text) {
    std::string json = decoded_text(text);
    if (json.find('/') == std::string::npos) return json;
    for (std::size_t at = 0; at < json.size();) {
        const std::string_view rest = std::string_view(json).substr(at);
        const std::size_t comment = comment_length(rest);
        if (comment == 0 && rest.starts_with("/*")) break;
        if (comment == 0) at += string_or_character(rest);
        // Line ends stay, so that an error names the line that an editor shows.
        for (const std::size_t end = at + comment; at < end; ++at) json[at] = json[at] == '\n' ? '\n' : ' ';
    }
    return json;
}

}  // namespace shardwright
