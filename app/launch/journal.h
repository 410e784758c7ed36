#pragma once

#include "app/launch/job_order.h"

/// Jobs that outlive the program which started them. Each is a process of the command line in a session of its own,
/// and has a folder in the user's journal. All that passes between a job and those who watch it is in that folder, so
/// it can be followed and cancelled from any machine that shares the home, and no process id is ever relied on.
///
/// Times are in seconds since 1970. Every function here waits for the disk.
namespace shardwright::launch {

/// What was written down when a job was started.
struct JobRecord {
    std::filesystem::path folder = {};
    JobOrder order = {};
    std::string host = {};
    /// Tells one running kernel from another. Empty if the job holds no lock that this kernel would know of.
    std::string boot = {};
    double began = 0;
    bool is_listed = true;  ///< False if its folder is a temporary one.
};

enum class JobState : std::uint8_t {
    running,
    silent,  ///< On another machine, and not heard from for minutes. It may still go on.
    succeeded,
    failed,   ///< It came to its end, and a check failed.
    refused,  ///< It ended with an error.
    cancelled,
    died,  ///< Its process is gone, and left no word.
};

/// What a job last said of itself.
struct JobStatus {
    JobState state = JobState::running;
    double time = 0;
    int process = 0;  ///< Only for people to read.
    Progress::Snapshot progress = {};
    /// If it was refused.
    std::string error = {};
    Diagnostics causes = {};

    [[nodiscard]] bool has_ended() const { return state != JobState::running && state != JobState::silent; }
};

/// What a job has done. Of a conversion's report, what only its plan needs is left out.
struct JobReport {
    std::optional<api::ConvertReport> written = std::nullopt;
    std::optional<api::ValidateReport> validated = std::nullopt;
};

/// `$XDG_STATE_HOME/shardwright/jobs`.
[[nodiscard]] std::filesystem::path journal_folder();

/// Starts it, and forgets the oldest jobs that have ended. If the journal cannot be written, as in a full home, the
/// job's folder is a temporary one, which `list_jobs` does not find.
[[nodiscard]] JobRecord start_job(const JobOrder& order);

/// The latest first. It passes over what it cannot read.
[[nodiscard]] std::vector<JobRecord> list_jobs();

[[nodiscard]] JobStatus status_of(const JobRecord& job);
/// Empty until the job has ended.
[[nodiscard]] JobReport report_of(const JobRecord& job);
/// The start of what the command has printed.
[[nodiscard]] std::string output_of(const JobRecord& job);

/// Asks the job to stop and clean up.
void cancel_job(const JobRecord& job);

/// Notes that the user has seen how it ended. It never throws: the job is then just shown once more.
void dismiss_job(const JobRecord& job);
[[nodiscard]] bool is_dismissed(const JobRecord& job);

/// Reads a validation's checks and the events of its ranks as they arrive.
class JobEvents {
public:
    explicit JobEvents(const JobRecord& job);

    /// Passes on those that have come since the last call.
    void read(const api::CheckListener& on_check, const api::RankListener& on_event);

private:
    std::filesystem::path file_;
    std::streamoff offset_ = 0;
};

}  // namespace shardwright::launch
