#pragma once

#include <functional>

#include "converters/api/input.h"
#include "core/analysis/figures.h"
#include "core/storage/identity.h"

/// The figures of checkpoints and the verdicts on them, which are kept in the user's cache folder until a file changes.
/// Nothing here fails for the cache's sake: what cannot be found or kept there is only read again. Every call may wait
/// for storage, so none belongs on a UI thread.
namespace shardwright::api {

/// Of every file that the checkpoint was read from or travels with, as they were when it was opened.
[[nodiscard]] Identity identity_of(const Checkpoint& checkpoint);

/// What earlier scans of the same files have left. It reads no tensor, and is never null: with nothing kept, every cell
/// is unread. `checkpoint` has been through the options of `how`, whose path, step and selection do not matter.
[[nodiscard]] SharedFigures known_figures(const Checkpoint& checkpoint, const InputRequest& how = {});

struct ScanOptions {
    /// Leaves the optimizer's state unread.
    bool weights_only = false;
    /// Reads again what is known.
    bool afresh = false;
    EngineOptions engine = {};
    /// Gets all that is known so far, a few times a second, on one of the scan's threads at a time.
    std::function<void(SharedFigures)> on_partial = {};
};

/// Reads what `known_figures` lacks, in one pass, and keeps it with its verdict. Damage does not stop it. If it is
/// cancelled, it throws, and keeps the tensors that it had finished unless their files' checksums were still due.
[[nodiscard]] SharedFigures run_scan(const Checkpoint& checkpoint, const InputRequest& how, const ScanOptions& options,
                                     Progress& progress);

/// What a scan or `validate` made of all of a checkpoint, or of all its weights.
struct Verdict {
    enum class By : std::uint8_t { scan, validate };

    By by = By::scan;
    CheckStatus status = CheckStatus::pass;  ///< Never `skip`. An outlier makes it `warn`.
    std::string word = {};                   ///< For a list: "sound", "outlier", "NaN", "damaged", "passed", "failed".
    std::string text = {};                   ///< One line.
    std::chrono::system_clock::time_point time = std::chrono::system_clock::now();
};

/// Nothing while some weights are unread and nothing is amiss with the others.
[[nodiscard]] std::optional<Verdict> verdict_of(const CheckpointFigures& figures);

/// Replaces the verdict of the same `by`. It is void if a file has changed since `checkpoint` was opened.
void keep_verdict(const Checkpoint& checkpoint, const Verdict& verdict);

/// The worse of the verdicts on the checkpoint or step at `path`, or else the later. Nothing if there is none, or a
/// file has changed since. It opens no index, so it suits a list of steps. A run's own path has none.
[[nodiscard]] std::optional<Verdict> known_verdict(const std::filesystem::path& path);

}  // namespace shardwright::api
