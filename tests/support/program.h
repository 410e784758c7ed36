#pragma once

#include <QJsonArray>
#include <QJsonObject>
#include <string>
#include <vector>

namespace shardwright::test {

struct Outcome {
    int status = -1;  ///< -1 if a signal ended it.
    std::string out;
    std::string err;

    /// `out` as JSON; empty if it is not one object.
    [[nodiscard]] QJsonObject json() const;
};

/// Runs any program to its end, with no display.
[[nodiscard]] Outcome run_program(const std::string& program, const std::vector<std::string>& arguments);

/// Runs the built command line.
[[nodiscard]] Outcome run_cli(const std::vector<std::string>& arguments);

/// The expected.json of a case of the corpus.
[[nodiscard]] QJsonObject expected_of(const std::string& name);

/// The "tensors" of an `ls --json` listing, by name.
[[nodiscard]] QJsonObject tensors_by_name(const QJsonObject& listing);

/// The dtype, shape and hash of each tensor at `path`, by name. Throws if it cannot be listed.
[[nodiscard]] QJsonObject fingerprint_of(const std::string& path);

}  // namespace shardwright::test

/// Fails, showing what the program said, unless it ended with `wanted`.
#define VERIFY_STATUS(outcome, wanted)                                                                 \
    do {                                                                                               \
        const shardwright::test::Outcome& ended = (outcome);                                           \
        QVERIFY2(ended.status == (wanted), (std::to_string(ended.status) + ": " + ended.err).c_str()); \
    } while (false)
