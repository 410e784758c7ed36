#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "converters/api/conversion.h"
#include "converters/api/input.h"
#include "converters/api/launcher.h"
#include "converters/api/provenance.h"
#include "core/base/diagnostic.h"

namespace shardwright::api {

/// The options of `shardwright convert`, as text where a user types text. Empty means "as the source has it".
struct ConvertRequest {
    InputRequest source;
    std::filesystem::path target;
    std::string format = {};
    std::string layout = {};
    std::filesystem::path like = {};
    std::filesystem::path rules = {};
    std::string dtype = {};
    std::string max_file_size = {};
    bool dry_run = false;
    bool verify = false;
    bool force = false;
    EngineOptions engine = {};
    /// How many worker processes write the tensors. With 0, this process does.
    int ranks = 0;
    LaunchOptions launch = {};
    /// In a dry run with adapters, stream the adapted weights to get the figures.
    bool measure = false;
};

struct ConvertReport {
    std::string source;
    std::string source_summary;
    std::string target;
    std::string format;
    std::string layout;  ///< Empty if none was asked for.

    std::size_t tensors = 0;
    std::size_t shards = 0;
    int ranks = 0;  ///< 0 if the format has no shards.
    std::int64_t tensor_bytes = 0;
    std::int64_t file_bytes = 0;
    std::int64_t free_bytes = 0;
    std::optional<TreeSize> replaced;  ///< The checkpoint at the target, which goes once the new one is complete.
    std::int64_t memory_bytes = 0;     ///< The cap on buffers.
    std::vector<PlannedFile> files;

    std::vector<std::string> uncovered;
    std::vector<Omission> omissions;
    std::vector<TensorOutcome> outcomes;  ///< One for every tensor of the source.
    /// Any harms among them are allowed ones. Once it is written, they end with what only the data could show.
    Diagnostics notices;
    /// If there are adapters. It has its figures once it is written or measured.
    std::optional<lora::Report> merge;

    bool is_written = false;
    bool is_verified = false;
    double seconds = 0;
};

/// A conversion that has passed every check but has not touched the disk.
struct PreparedConversion {
    std::shared_ptr<const Conversion> conversion;
    ConvertReport report;
};

/// `opened` is the checkpoint at the request's source path, without the input options applied.
[[nodiscard]] PreparedConversion prepare_conversion(const ConvertRequest& request, Checkpoint opened);

/// Opens the source and prepares.
[[nodiscard]] PreparedConversion prepare_conversion(const ConvertRequest& request);

/// Writes the target, unless the request is a dry run. A request with ranks needs a `launcher`.
[[nodiscard]] ConvertReport run_conversion(const ConvertRequest& request, const PreparedConversion& prepared,
                                           Progress& progress, const Launcher* launcher = nullptr);

[[nodiscard]] Changes changes_of(const ConvertRequest& request);

/// The formats that can be written.
[[nodiscard]] std::vector<Format> target_formats();

/// The shell command that does what `request` says.
[[nodiscard]] std::string command_line(const ConvertRequest& request);

/// "Wrote 2.20 GB in 3 files, in 1.2 s.", or that it was a dry run.
[[nodiscard]] std::string outcome_of(const ConvertReport& report);

/// "'a', 'b', 'c' and 5 more (left out by --weights-only)"
[[nodiscard]] std::string describe(const Omission& omission, std::size_t most_names = 3);

}  // namespace shardwright::api
