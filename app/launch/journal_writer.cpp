#include "app/launch/journal_writer.h"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>

#include "app/launch/journal_files.h"
#include "app/launch/process.h"
#include "core/base/units.h"

namespace shardwright::launch {
namespace {

/// Of what ranks print, since the journal is in the user's home.
constexpr std::size_t most_rank_output_kept = 8 * mebibyte;

}  // namespace

JournalWriter::JournalWriter() {
    const char* folder = std::getenv(journal_files::variable);
    if (folder == nullptr || *folder == '\0') return;
    folder_ = folder;
    ::unsetenv(journal_files::variable);  // What this process starts is no job of its own.
    try {
        events_ = journal_files::create(folder_ / journal_files::events);
    } catch (const Error&) {
        events_ = -1;  // The report has the checks too.
    }
    look_for_cancellation();
    teller_ = std::jthread([this](const std::stop_token& stop) { tell_until(stop); });
}

JournalWriter::~JournalWriter() {
    if (events_ >= 0) ::close(events_);
}

void JournalWriter::add(const Check& check) {
    if (events_ >= 0) write_all(events_, journal_files::encode(journal_files::Event(check)));
}

void JournalWriter::add(const api::RankEvent& event) {
    const bool is_output = event.kind == api::RankEvent::Kind::output;
    if (events_ < 0 || (is_output && rank_output_bytes_ > most_rank_output_kept)) return;
    const std::string line = journal_files::encode(journal_files::Event(event));
    if (is_output) rank_output_bytes_ += line.size();
    write_all(events_, line);
}

void JournalWriter::add(const api::ConvertReport& report) const {
    if (!folder_.empty()) put(journal_files::report, journal_files::encode(JobReport{.written = report}));
}

void JournalWriter::add(const api::ValidateReport& report) const {
    if (!folder_.empty()) put(journal_files::report, journal_files::encode(JobReport{.validated = report}));
}

void JournalWriter::end(JobState state) {
    teller_ = {};
    tell({.state = state});
}

void JournalWriter::end(const Error& error) {
    teller_ = {};
    tell({.state = error.kind() == ErrorKind::cancelled ? JobState::cancelled : JobState::refused,
          .error = error.what(),
          .causes = {error.causes().begin(), error.causes().end()}});
}

void JournalWriter::tell_until(const std::stop_token& stop) {
    using namespace std::chrono_literals;
    std::mutex mutex;
    std::condition_variable_any wake;
    std::unique_lock lock(mutex);
    // Often at first, so that a short job is seen to move, and then seldom enough for a home on the network.
    for (auto pause = 10ms; !stop.stop_requested(); pause = std::min(pause + pause / 8, 1000ms)) {
        tell({});
        look_for_cancellation();
        wake.wait_for(lock, stop, pause, [] { return false; });
    }
}

void JournalWriter::tell(JobStatus status) const {
    if (folder_.empty()) return;
    status.time = journal_files::now();
    status.process = ::getpid();
    status.progress = progress_.snapshot();
    put(journal_files::status, journal_files::encode(std::move(status)));
}

void JournalWriter::put(const char* name, std::string_view text) const {
    try {
        journal_files::put(folder_ / name, text);
    } catch (const Error&) {
        return;  // The target matters more than the news of it.
    }
}

void JournalWriter::look_for_cancellation() {
    if (::access((folder_ / journal_files::cancel).c_str(), F_OK) == 0) progress_.cancel();
}

}  // namespace shardwright::launch
