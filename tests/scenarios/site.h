#pragma once

#include <sys/types.h>

#include "converters/api/round_trip.h"
#include "tests/support/files.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

inline const Names eight_ranks{"--synthetic", "4MB", "--save-as", "tp=2,pp=4", "--load-as", "tp=4,pp=2"};
inline const Names two_ranks{"--synthetic", "1MB", "--save-as", "tp=2", "--load-as", "pp=2"};

/// The processes whose command line names `path`, and `word` too.
[[nodiscard]] std::vector<pid_t> processes_naming(const fs::path& path, std::string_view word = "");

[[nodiscard]] std::string text_of(const QJsonValue& value);
[[nodiscard]] QJsonObject last_check(const Outcome& outcome);

/// Where ranks are launched: a scratch folder, and a place for scripts beside it.
class Site {
public:
    Site() { fs::create_directory(scratch()); }

    [[nodiscard]] fs::path scratch() const { return folder_ / "scratch"; }
    [[nodiscard]] fs::path operator/(const fs::path& name) const { return folder_ / name; }
    /// Whether neither a file nor a process is left.
    [[nodiscard]] bool is_clean() const;

    /// Those of `shardwright validate`.
    [[nodiscard]] Names arguments(Names words, const Names& more = {}) const;
    [[nodiscard]] Outcome validate(const Names& words, const Names& more = {}) const;
    /// `variables` are "NAME=value".
    [[nodiscard]] Outcome validate_with(Names variables, const Names& words, const Names& more = {}) const;

    /// Returns the command that runs `body` in a shell, in this place. There `$on_ranks N` starts ranks.
    [[nodiscard]] std::string script(const std::string& body) const;

    [[nodiscard]] api::RoundTripRequest request(const std::string& size = "4MB") const;
    static api::RoundTripReport run(const api::RoundTripRequest& request, const api::RankListener& on_event);

private:
    TemporaryFolder folder_;
};

}  // namespace shardwright::test
