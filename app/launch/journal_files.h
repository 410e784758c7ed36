#pragma once

#include <variant>

#include "app/launch/journal.h"

/// The files in a job's folder, for its two sides. Only the user can read them.
namespace shardwright::launch::journal_files {

/// Tells the command line where its folder is.
inline constexpr const char* variable = "SHARDWRIGHT_JOURNAL";

inline constexpr const char* record = "record.json";
inline constexpr const char* status = "status.json";
inline constexpr const char* report = "report.json";
inline constexpr const char* events = "events.jsonl";
/// Both streams of the command. They hold a lock on it, which therefore lasts exactly as long as the process.
inline constexpr const char* output = "output.txt";
/// These two are empty.
inline constexpr const char* cancel = "cancel";
inline constexpr const char* dismissed = "dismissed";

using Event = std::variant<Check, api::RankEvent>;

/// One line of JSON, for a JobRecord, a JobStatus, a JobReport or an Event.
template <typename Content>
[[nodiscard]] std::string encode(Content content);

/// Nothing if it does not parse. Members that it lacks keep their defaults, so other versions' files can be read.
template <typename Content>
[[nodiscard]] std::optional<Content> decode(std::string_view text);

/// A new file for writing at its end, which the caller closes.
[[nodiscard]] int create(const std::filesystem::path& path);

/// A reader sees the old text or the new, never a part.
void put(const std::filesystem::path& path, std::string_view text);

[[nodiscard]] double now();

}  // namespace shardwright::launch::journal_files
