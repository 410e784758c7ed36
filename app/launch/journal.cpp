#include "app/launch/journal.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>

#include "app/launch/journal_files.h"
#include "app/launch/process.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/storage/local/posix_file.h"

namespace shardwright::launch {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_past_jobs = 50;
/// A job speaks every second. This allows for a file system's caches, and for clocks that differ.
constexpr double longest_silence_seconds = 180;
constexpr std::chrono::days longest_kept_without_end(30);
constexpr std::size_t most_output_shown = 256 * kibibyte;
constexpr std::string_view job_folder_prefix = "shardwright-job-";

/// Empty if it cannot be read.
std::string text_in(const fs::path& path, std::size_t most = std::string::npos) {
    std::ifstream file(path, std::ios::binary);
    std::string text;
    for (std::array<char, 65536> piece{}; file && text.size() < most;) {
        file.read(piece.data(), piece.size());
        text.append(piece.data(), static_cast<std::size_t>(file.gcount()));
    }
    return text;
}

std::string boot_id() {
    return std::string(trim(text_in("/proc/sys/kernel/random/boot_id")));
}

/// "Run again" runs what is written there, so it must be the user's alone.
bool is_private_folder(const fs::path& path) {
    struct stat found{};
    return ::lstat(path.c_str(), &found) == 0 && S_ISDIR(found.st_mode) && found.st_uid == ::geteuid() &&
           (found.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

void make_private_folders(const fs::path& path) {
    if (std::error_code ignored; path.empty() || fs::is_directory(path, ignored)) return;
    make_private_folders(path.parent_path());
    if (::mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) throw system_error("create", path, errno);
}

std::vector<fs::path> job_folders() {
    std::vector<fs::path> folders;
    std::error_code failure;
    for (fs::directory_iterator entry(journal_folder(), failure), end; !failure && entry != end;
         entry.increment(failure)) {
        const fs::path& path = entry->path();
        if (path.filename().string().starts_with(job_folder_prefix) && is_private_folder(path)) folders.push_back(path);
    }
    return folders;
}

void forget_old_jobs() {
    std::error_code ignored;
    std::size_t past = 0;
    for (const JobRecord& job : list_jobs()) {
        if (status_of(job).has_ended() && ++past >= most_past_jobs) fs::remove_all(job.folder, ignored);
    }
    // Each word from a job changes the time of its folder.
    for (const fs::path& folder : job_folders()) {
        std::error_code failure;
        const fs::file_time_type changed = fs::last_write_time(folder, failure);
        const bool is_old = !failure && changed < fs::file_time_type::clock::now() - longest_kept_without_end;
        if (is_old) fs::remove_all(folder, ignored);
    }
}

/// A job's folder while it is being made, with the locked file that its process will print to.
class NewJob {
public:
    NewJob(const fs::path& parent, const JobOrder& order)
        : record_{.order = order, .host = host_name(), .began = journal_files::now()} {
        if (parent.empty()) throw Error(ErrorKind::not_found, "there is no home folder");
        make_private_folders(parent);
        std::string name = (parent / job_folder_prefix).string() + "XXXXXX";
        if (::mkdtemp(name.data()) == nullptr) throw system_error("create a folder in", parent, errno);
        record_.folder = name;
    }
    NewJob(const NewJob&) = delete;
    NewJob& operator=(const NewJob&) = delete;

    ~NewJob() {
        if (output_ >= 0) ::close(output_);
        if (std::error_code ignored; !is_started_) fs::remove_all(record_.folder, ignored);
    }

    JobRecord start(const fs::path& program) {
        output_ = journal_files::create(record_.folder / journal_files::output);
        if (::flock(output_, LOCK_EX | LOCK_NB) == 0) record_.boot = boot_id();
        journal_files::put(record_.folder / journal_files::record, journal_files::encode(record_));
        // The shell reads the very line that the user is shown. It ends at once, so the job is nobody's child here.
        const std::string script = fmt::format("cd \"$2\" && {}=\"$1\" exec \"$0\"{} &", journal_files::variable,
                                               after_program(record_.order.command.line));
        const Descriptor nothing("/dev/null", O_RDONLY);
        const pid_t shell =
            spawn({.words = {"/bin/sh", "-c", script, program.string(), record_.folder.string(),
                             record_.order.working_folder},
                   .descriptors = {{nothing.get(), STDIN_FILENO}, {output_, STDOUT_FILENO}, {output_, STDERR_FILENO}},
                   .has_own_session = true});
        is_started_ = true;
        while (::waitpid(shell, nullptr, 0) < 0 && errno == EINTR) continue;
        return record_;
    }

private:
    JobRecord record_;
    int output_ = -1;
    bool is_started_ = false;
};

/// Nothing if only time can tell. Some file systems keep a lock within one machine, so it counts only there.
std::optional<bool> is_alive_by_lock(const JobRecord& job) {
    if (job.boot.empty() || job.boot != boot_id()) return std::nullopt;
    const int file = ::open((job.folder / journal_files::output).c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return std::nullopt;
    const int refusal = ::flock(file, LOCK_SH | LOCK_NB) == 0 ? 0 : errno;
    ::close(file);
    return refusal == 0 || refusal == EWOULDBLOCK ? std::optional(refusal != 0) : std::nullopt;
}

}  // namespace

fs::path journal_folder() {
    for (const auto& [variable, below] : {std::pair("XDG_STATE_HOME", ""), std::pair("HOME", ".local/state")}) {
        const char* folder = std::getenv(variable);
        if (folder != nullptr && *folder == '/') return fs::path(folder) / below / "shardwright/jobs";
    }
    return {};
}

JobRecord start_job(const JobOrder& order) {
    const fs::path program = sibling_program("shardwright");
    if (::access(program.c_str(), X_OK) != 0) {
        throw Error(ErrorKind::not_found, "jobs are run by {}, which is not there. Install it beside the window.",
                    program.string());
    }
    forget_old_jobs();
    try {
        return NewJob(journal_folder(), order).start(program);
    } catch (const Error&) {
        JobRecord job = NewJob(fs::temp_directory_path(), order).start(program);
        job.is_listed = false;
        return job;
    }
}

std::vector<JobRecord> list_jobs() {
    std::vector<JobRecord> jobs;
    for (const fs::path& folder : job_folders()) {
        std::optional<JobRecord> job = journal_files::decode<JobRecord>(text_in(folder / journal_files::record));
        if (!job || job->order.command.line.empty()) continue;
        job->folder = folder;
        jobs.push_back(std::move(*job));
    }
    std::ranges::sort(jobs, std::greater(), &JobRecord::began);
    return jobs;
}

JobStatus status_of(const JobRecord& job) {
    // In this order, since a process writes its last status before it lets go of the lock.
    const std::optional<bool> is_alive = is_alive_by_lock(job);
    JobStatus status = journal_files::decode<JobStatus>(text_in(job.folder / journal_files::status))
                           .value_or(JobStatus{.time = job.began});
    if (status.has_ended()) return status;
    if (is_alive) {
        if (!*is_alive) status.state = JobState::died;
    } else if (journal_files::now() - status.time > longest_silence_seconds) {
        status.state = job.host == host_name() ? JobState::died : JobState::silent;
    }
    return status;
}

JobReport report_of(const JobRecord& job) {
    return journal_files::decode<JobReport>(text_in(job.folder / journal_files::report)).value_or(JobReport());
}

std::string output_of(const JobRecord& job) {
    return text_in(job.folder / journal_files::output, most_output_shown);
}

void cancel_job(const JobRecord& job) {
    ::close(journal_files::create(job.folder / journal_files::cancel));
}

void dismiss_job(const JobRecord& job) {
    if (std::error_code ignored; !job.is_listed) fs::remove_all(job.folder, ignored);
    const int file =
        ::open((job.folder / journal_files::dismissed).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file >= 0) ::close(file);
}

bool is_dismissed(const JobRecord& job) {
    return ::access((job.folder / journal_files::dismissed).c_str(), F_OK) == 0;
}

JobEvents::JobEvents(const JobRecord& job) : file_(job.folder / journal_files::events) {}

void JobEvents::read(const api::CheckListener& on_check, const api::RankListener& on_event) {
    std::ifstream file(file_, std::ios::binary);
    file.seekg(offset_);
    // A line without its end is still being written.
    for (std::string line; std::getline(file, line) && !file.eof();) {
        offset_ += std::ssize(line) + 1;
        const auto event = journal_files::decode<journal_files::Event>(line);
        if (!event) continue;
        const Check* check = std::get_if<Check>(&*event);
        check != nullptr ? on_check(*check) : on_event(std::get<api::RankEvent>(*event));
    }
}

}  // namespace shardwright::launch
