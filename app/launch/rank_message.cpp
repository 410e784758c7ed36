#include "app/launch/rank_message.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/text.h"

namespace shardwright::launch {
namespace {

constexpr std::string_view marker = "@shardwright ";
constexpr auto kind_names =
    std::to_array<std::string_view>({"opened", "phase", "output", "pulse", "refused", "failed", "died", "done"});
/// A pipe keeps a write of up to 4096 bytes whole.
constexpr std::size_t longest_message = 4000;
constexpr std::size_t longest_line = 65536;

std::string_view take_word(std::string_view& text) {
    const std::string_view word = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(word.size() + 1, text.size()));
    return word;
}

std::string unescaped(std::string_view text) {
    std::string plain;
    for (std::size_t i = 0; i < text.size(); ++i) {
        const bool is_escape = text[i] == '\\' && i + 1 < text.size();
        if (is_escape) ++i;
        plain += is_escape && text[i] == 'n' ? '\n' : text[i];
    }
    return plain;
}

}  // namespace

std::string RankMessage::line() const {
    std::string line = fmt::format("{}{} {} ", marker, rank, kind_names.at(static_cast<std::size_t>(kind)));
    for (const char letter : text) {
        if (line.size() >= longest_message) return line + "…\n";
        if (letter == '\n' || letter == '\\') line += '\\';
        line += letter == '\n' ? 'n' : letter;
    }
    return line + '\n';
}

std::optional<RankMessage> RankMessage::take_from(std::string_view& line) {
    const std::size_t start = line.find(marker);
    if (start == std::string_view::npos) return std::nullopt;
    std::string_view rest = line.substr(start + marker.size());
    const auto number = parse_integer(take_word(rest));
    const auto* name = std::ranges::find(kind_names, take_word(rest));
    if (!number || name == kind_names.end()) return std::nullopt;
    line = line.substr(0, start);
    return RankMessage{static_cast<Kind>(name - kind_names.begin()), static_cast<int>(*number), unescaped(rest)};
}

std::string Pulse::text() const {
    return fmt::format("{} {:d} {} {} {}", activity, is_waiting, done, total, stage);
}

std::optional<Pulse> Pulse::parse(std::string_view text) {
    std::array<std::int64_t, 4> numbers{};
    for (std::int64_t& number : numbers) {
        const auto parsed = parse_integer(take_word(text));
        if (!parsed) return std::nullopt;
        number = *parsed;
    }
    return Pulse{numbers[0], numbers[1] != 0, numbers[2], numbers[3], std::string(text)};
}

std::string error_text(const Error& error) {
    return fmt::format("{} {} {}", static_cast<int>(error.kind()), error.place().rank, error.what());
}

Error error_from(std::string_view text) {
    const auto kind = parse_integer(take_word(text));
    const auto rank = static_cast<int>(parse_integer(take_word(text)).value_or(-1));
    return Error(kind ? static_cast<ErrorKind>(*kind) : ErrorKind::io, "{}", text).at({.rank = rank});
}

void LineSplitter::add(std::string_view bytes, const LineListener& on_line) {
    for (const char byte : bytes) {
        if (byte != '\n') rest_ += byte;
        if (byte == '\n' || rest_.size() >= longest_line) finish(on_line);
    }
}

void LineSplitter::finish(const LineListener& on_line) {
    std::string line = std::exchange(rest_, {});
    if (line.ends_with('\r')) line.pop_back();  // from a launcher that gives the ranks terminals
    if (!line.empty()) on_line(line);
}

}  // namespace shardwright::launch
