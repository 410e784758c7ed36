#pragma once

#include <thread>

#include "app/launch/journal.h"

namespace shardwright::launch {

/// The side of journal.h that is in the job's own process. It does nothing unless `start_job` started this program.
/// A journal that cannot be written never stops the work.
class JournalWriter {
public:
    /// Make it before any thread, since it takes a variable out of the environment.
    JournalWriter();
    JournalWriter(const JournalWriter&) = delete;
    JournalWriter& operator=(const JournalWriter&) = delete;
    ~JournalWriter();

    /// Those who watch see this, and can cancel it.
    [[nodiscard]] Progress& progress() { return progress_; }

    void add(const Check& check);
    void add(const api::RankEvent& event);
    void add(const api::ConvertReport& report) const;
    void add(const api::ValidateReport& report) const;

    /// Call one of these once all is printed.
    void end(JobState state);
    void end(const Error& error);

private:
    void tell_until(const std::stop_token& stop);
    void tell(JobStatus status) const;
    void put(const char* name, std::string_view text) const;
    void look_for_cancellation();

    std::filesystem::path folder_;
    Progress progress_;
    int events_ = -1;
    std::size_t rank_output_bytes_ = 0;
    std::jthread teller_;
};

}  // namespace shardwright::launch
