#pragma once

#include <filesystem>
#include <variant>

#include "app/operations/convert.h"
#include "app/operations/list.h"
#include "app/operations/resume.h"
#include "app/operations/show.h"
#include "app/operations/steps.h"

namespace shardwright::cli {

/// The exit statuses, which are those of diff(1).
inline constexpr int exit_fine = 0;
inline constexpr int exit_finding = 1;
inline constexpr int exit_trouble = 2;

struct OutputOptions {
    bool json = false;
    bool quiet = false;
};

struct LsCommand {
    operations::ListRequest request;
    bool shards = false;
    bool all = false;
};

struct ShowCommand {
    operations::ShowRequest request;
    std::filesystem::path out;
    bool force = false;
};

struct ConvertCommand {
    operations::ConvertRequest request;
};

struct StepsCommand {
    operations::StepsRequest request;
};

struct ResumeCommand {
    operations::ResumeRequest request;
};

/// Each prints its result and returns the exit status.
int run(const LsCommand& command, const OutputOptions& output);
int run(const ShowCommand& command, const OutputOptions& output);
int run(const ConvertCommand& command, const OutputOptions& output);
int run(const StepsCommand& command, const OutputOptions& output);
int run(const ResumeCommand& command, const OutputOptions& output);

}  // namespace shardwright::cli
