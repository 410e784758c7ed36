#pragma once

#include "core/base/error.h"
#include "core/ranks/communicator.h"
#include "core/storage/local/leftovers.h"
#include "core/training/backend.h"
#include "core/training/options.h"

namespace shardwright::training::detail {

/// What a Checkpointer lends to its saves and loads. `options` has a log and a stager.
struct Context {
    const Backend& backend;
    Communicator& ranks;
    const CheckpointerOptions& options;
};

/// Passes each text to `log` once, or else to stderr, but on rank 0 only.
[[nodiscard]] Log log_of_rank(Log log, int rank);

/// A checkpoint's path as a folder and as a single file: "ckpt" and "ckpt.ckpt".
struct TwinPaths {
    TwinPaths(const std::filesystem::path& path, std::string_view suffix) {
        std::string text = (path.has_filename() ? path : path.parent_path()).string();
        if (text.ends_with(suffix)) text.resize(text.size() - suffix.size());
        folder = text;
        file = text.append(suffix);
    }

    std::filesystem::path folder;
    std::filesystem::path file;
};

inline constexpr std::string_view unfinished_suffix = "-unfinished";
/// The marker of a save that replaces a checkpoint. The usual one would brand the older checkpoint, which stays whole
/// until the commit, and NeMo deletes whatever it finds marked.
inline constexpr std::string_view replacing_suffix = ".new-unfinished";

}  // namespace shardwright::training::detail
