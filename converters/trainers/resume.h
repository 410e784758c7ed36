#pragma once

#include <filesystem>

#include "converters/trainers/reading.h"
#include "converters/trainers/run.h"
#include "core/checkpoint/format.h"

namespace shardwright::runs {

/// The settings of NeMo's AutoResume. Every path may be empty, or start with nemo://.
struct ResumeRequest {
    /// The folder of steps, or a log folder above it. It need not exist yet.
    std::filesystem::path run = {};
    /// Resume from this checkpoint, whatever the run holds.
    std::filesystem::path from = {};
    /// Whether to look into `run` at all.
    bool resume_if_exists = true;
    /// Go on although the run has an end checkpoint.
    bool past_end = false;
    /// Start from scratch if there is nothing to resume from.
    bool ignore_no_checkpoint = false;
    /// The weights to start from if there is nothing to resume from, and the base of an adapter that is resumed.
    std::filesystem::path restore = {};
    /// An adapter to put on whatever is chosen.
    std::filesystem::path adapter = {};
    /// Take this step of the run rather than the latest.
    std::optional<std::int64_t> step = std::nullopt;
    /// With an engine: how long each step may be read. Without a limit, all of it is.
    std::optional<std::chrono::milliseconds> time_limit = std::nullopt;
};

enum class Start : std::uint8_t {
    resume,   ///< Go on from a step, with its optimizer state.
    restore,  ///< Begin a new run from given weights.
    scratch,
};

struct PassedOver {
    std::filesystem::path path;
    std::string reason;
    bool is_damaged = false;
};

/// Paths that do not apply are empty. A step is always given by its own folder, never by its weights/.
struct Resumption {
    Start start = Start::scratch;
    std::filesystem::path path = {};
    std::optional<std::int64_t> step = std::nullopt;
    /// Where the weights of `path` are, such as its weights/ or actor/.
    std::filesystem::path weights = {};
    std::filesystem::path adapter = {};
    std::filesystem::path base = {};
    /// The context/ of `path`, or that folder itself if it has none.
    std::filesystem::path context = {};
    /// The folder with the tokenizer's files. For an adapter it is the base's.
    std::filesystem::path tokenizer = {};

    std::string reason = {};
    /// The steps that are newer or would have been preferred, newest first.
    std::vector<PassedOver> passed_over = {};
    Diagnostics warnings = {};
    /// What was read of `path`. Nothing if only its indexes were.
    std::optional<Coverage> coverage = std::nullopt;
};

/// Decides what a trainer should start from. A step is taken only if its files agree with their index, and with an
/// engine only if `reading` it shows no wrong checksum, no NaN and no zero-filled weight.
///
/// Throws `not_found` if, and only if, the run holds nothing to resume from and the request allows no other start.
/// A run that has only broken steps, is complete, or holds checkpoints whose order is not known is an Error of another
/// kind.
[[nodiscard]] Resumption resume(const ResumeRequest& request, std::span<const Format> formats,
                                const Reading& reading = {});

}  // namespace shardwright::runs
