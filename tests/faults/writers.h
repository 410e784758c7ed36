#pragma once

#include <string>
#include <vector>

#include "tests/faults/faulty_run.h"

namespace shardwright::test {

/// One way in which the programs or the library write a user's files.
struct WriterCase {
    enum class Kind : std::uint8_t {
        replaces,
        /// A report: the old one goes at the start, so that no earlier verdict outlives a killed run.
        removes_first,
        /// A manager: the target is a run, in which version N is the step N.
        adds_steps,
    };

    std::string name;
    /// The entry that it makes in the folder of outputs. It is named like a step, so that `resume` looks at it.
    std::string target;
    /// With SOURCE, ZERO, ADAPTER, TARGET and VERSION in it.
    std::string command;
    Kind kind = Kind::replaces;
    std::string victim = {};

    [[nodiscard]] bool is_on_ranks() const { return command.find("--ranks") != std::string::npos; }

    /// Reads what `make_sources` has put in `root`.
    [[nodiscard]] Launch launch(const fs::path& root, const fs::path& target_path, int version, bool force) const;
};

/// Those on ranks are among them only if the worker is built.
[[nodiscard]] const std::vector<WriterCase>& all_writers();
[[nodiscard]] const WriterCase& writer_called(const std::string& name);

/// Makes `root`/sources: an adapter, and versions 1 to 3 of a model, whose files have equal sizes and other content.
void make_sources(const fs::path& root);

}  // namespace shardwright::test
