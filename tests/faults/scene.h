#pragma once

#include <map>
#include <set>

#include "tests/faults/writers.h"

namespace shardwright::test {

/// Each entry of a folder, as the bytes of the files in or at it.
using Entries = std::map<std::string, std::map<std::string, std::string>>;

/// Without what differs between two sound runs.
[[nodiscard]] Entries entries_of(const fs::path& folder);

/// A writer, its sources and a folder of outputs. Version 1 is what may be there before, 2 is written under a fault,
/// and 3 by the next run. The judges compare bytes with those of undisturbed runs, and throw a Violation.
class Scene {
public:
    Scene(const WriterCase& writer, bool has_old_target, std::string quirks);

    /// Version 2, undisturbed.
    [[nodiscard]] const Ending& clean_run() const { return clean_run_; }

    [[nodiscard]] const std::string& quirks() const { return quirks_; }
    [[nodiscard]] bool has_old_target() const { return has_old_target_; }

    void reset() const;
    [[nodiscard]] FaultyRun start(int version, const Fault& fault) const;

    /// Resets, runs and judges. False if the fault did not come to pass.
    bool try_fault(const Fault& fault);

    /// After two runs have overlapped.
    void judge_race(const Ending& of_version_2, const Ending& of_version_3);

private:
    [[nodiscard]] fs::path outputs() const { return root_ / "outputs"; }
    [[nodiscard]] Entries written_by(int version, Ending* ending = nullptr) const;

    void judge_kill(const Entries& found) const;
    void judge_set_aside(const Entries& seen) const;
    void judge_ending(const Fault& fault, const Ending& ending, const Entries& found) const;
    void judge_leftovers();
    void judge_next_run() const;
    [[nodiscard]] std::string as_commands_see_it() const;

    TemporaryFolder folder_;
    /// Without links, as the system names it.
    fs::path root_ = fs::canonical(folder_.path());
    const WriterCase& writer_;
    bool has_old_target_;
    std::string quirks_;
    std::map<std::string, std::string> sources_;
    Entries before_;
    Entries after_;
    Entries after_next_;
    Ending clean_run_;
    std::set<std::string> leftovers_judged_;
};

/// Throws a Violation unless a power cut at any of `calls` would leave the old or the new target whole, and one after
/// them the new: all is synced before it gets its name, and that name before anything is removed or the program ends.
void judge_order_of_syncs(const std::vector<Call>& calls);

}  // namespace shardwright::test
