#include "app/worker/reporter.h"

#include <unistd.h>

#include <condition_variable>
#include <fstream>
#include <utility>

#include "app/operations/ranks/process.h"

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
    return operations::number_in_environment({"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"})
        .value_or(-1);
}

void Reporter::send(RankMessage::Kind kind, std::string text) const {
    operations::write_all(STDOUT_FILENO, RankMessage{kind, rank_, std::move(text)}.line());
}

void Reporter::start_pulses(std::chrono::milliseconds interval) {
    pulses_ = std::jthread([this, interval](const std::stop_token& stop) { send_pulses(stop, interval); });
}

void Reporter::send_pulses(const std::stop_token& stop, std::chrono::milliseconds interval) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any pause;
    std::int64_t last_traffic = traffic();
    std::int64_t last_done = 0;
    while (!pause.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
        const Progress::Snapshot now = progress_.snapshot();
        const std::int64_t before = std::exchange(last_traffic, traffic());
        const std::int64_t moved = last_traffic - before;
        if (std::exchange(last_done, now.done) != now.done || (moved > least_traffic && !is_waiting_)) ++activity_;
        send(RankMessage::Kind::pulse,
             operations::Pulse{activity_, is_waiting_, now.done, now.total, now.stage}.text());
    }
}

Reporter::Wait::Wait(Reporter& reporter) : reporter_(reporter) {
    ++reporter_.activity_;
    reporter_.is_waiting_ = true;
}

Reporter::Wait::~Wait() {
    ++reporter_.activity_;
    reporter_.is_waiting_ = false;
}

std::vector<std::string> ReportingCommunicator::all_gather(std::string_view message) {
    const Reporter::Wait wait(reporter_);
    return ranks_.all_gather(message);
}

void ReportingCommunicator::exchange(std::span<const training::Transfer> transfers) {
    const Reporter::Wait wait(reporter_);
    ranks_.exchange(transfers);
}

}  // namespace shardwright::worker
