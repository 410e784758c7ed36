#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/error.h"

/// What the ranks tell the program that launched them. A message is one short line of their output, which every
/// launcher brings home.
namespace shardwright::launch {

struct RankMessage {
    enum class Kind : std::uint8_t {
        opened,   ///< Has begun on the job in the folder `text`.
        phase,    ///< Has left its phase for the one in `text`, if any.
        output,   ///< Has printed `text`.
        pulse,    ///< Is alive; `text` is a Pulse.
        refused,  ///< Cannot begin, because of how it was started.
        failed,   ///< Its task threw; `text` is from `error_text`.
        died,     ///< `text` reads on from "rank 3".
        done,     ///< Its result is in the job's folder.
    };

    Kind kind;
    int rank;
    std::string text = {};

    /// With its line end. A long text is cut, so that the lines of different ranks do not mix.
    [[nodiscard]] std::string line() const;
    /// Takes the message off the end of `line`, if there is one. What stood before it remains.
    [[nodiscard]] static std::optional<RankMessage> take_from(std::string_view& line);
};

struct Pulse {
    std::int64_t activity = 0;  ///< Changes whenever the rank gets something done.
    bool is_waiting = false;    ///< For other ranks.
    std::int64_t done = 0;
    std::int64_t total = 0;
    std::string stage = {};

    [[nodiscard]] std::string text() const;
    [[nodiscard]] static std::optional<Pulse> parse(std::string_view text);
};

[[nodiscard]] std::string error_text(const Error& error);
[[nodiscard]] Error error_from(std::string_view text);

using LineListener = std::function<void(std::string_view)>;

/// Cuts a stream into lines, without their ends.
class LineSplitter {
public:
    void add(std::string_view bytes, const LineListener& on_line);
    /// Gives the last line if it has no end.
    void finish(const LineListener& on_line);

private:
    std::string rest_;
};

}  // namespace shardwright::launch
