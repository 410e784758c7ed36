#include "app/worker/reporter.h"

#include <unistd.h>

#include <condition_variable>
#include <fstream>
#include <utility>

#include "app/launch/process.h"

namespace shardwright::worker {
namespace {

/// More than a pulse itself reads and writes.
constexpr std::int64_t least_traffic = 2048;

/// The bytes that this process has read and written, which shows progress inside calls that report none.
std::int64_t traffic() {
    std::ifstream counters("/proc/self/io");
    std::string name;
    std::int64_t bytes_read = 0;
    std::int64_t bytes_written = 0;
    counters >> name >> bytes_read >> name >> bytes_written;
    return bytes_read + bytes_written;
}

}  // namespace

int announced_rank() {
    return launch::number_in_environment({"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"})
        .value_or(-1);
}

void Reporter::send(RankMessage::Kind kind, std::string text) const {
    launch::write_all(STDOUT_FILENO, RankMessage{kind, rank_, std::move(text)}.line());
}

void Reporter::start_pulses(std::chrono::milliseconds interval) {
    pulses_ = std::jthread([this, interval](const std::stop_token& stop) { send_pulses(stop, interval); });
}

void Reporter::enter_phase(std::string_view phase) {
    const std::scoped_lock lock(mutex_);
    phase_ = phase;
    show(phase_);
}

void Reporter::show(const std::string& phase) {
    if (std::exchange(shown_phase_, phase) != phase) send(RankMessage::Kind::phase, phase);
}

void Reporter::send_pulses(const std::stop_token& stop, std::chrono::milliseconds interval) {
    std::unique_lock lock(mutex_);
    std::condition_variable_any pause;
    std::int64_t last_traffic = traffic();
    std::int64_t last_done = 0;
    while (!pause.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
        const bool is_waiting = !wait_.empty();
        if (is_waiting && !phase_.empty()) show(wait_);
        const Progress::Snapshot now = progress_.snapshot();
        const std::int64_t before = std::exchange(last_traffic, traffic());
        const bool has_traffic = last_traffic - before > least_traffic && !is_waiting;
        if (std::exchange(last_done, now.done) != now.done || has_traffic) ++activity_;
        send(RankMessage::Kind::pulse, launch::Pulse{activity_, is_waiting, now.done, now.total, now.stage}.text());
    }
}

Reporter::Wait::Wait(Reporter& reporter, std::string_view name) : reporter_(reporter) {
    const std::scoped_lock lock(reporter_.mutex_);
    ++reporter_.activity_;
    outer_ = std::exchange(reporter_.wait_, name);
}

Reporter::Wait::~Wait() {
    const std::scoped_lock lock(reporter_.mutex_);
    ++reporter_.activity_;
    reporter_.wait_ = outer_;
    if (outer_.empty()) reporter_.show(reporter_.phase_);
}

std::vector<std::string> ReportingCommunicator::all_gather(std::string_view message) {
    const Reporter::Wait wait(reporter_);
    return ranks_.all_gather(message);
}

void ReportingCommunicator::exchange(std::span<const training::Transfer> transfers) {
    const Reporter::Wait wait(reporter_, "exchange");
    ranks_.exchange(transfers);
}

}  // namespace shardwright::worker
