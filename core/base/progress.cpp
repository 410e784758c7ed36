#include "core/base/progress.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/units.h"

namespace shardwright {

double Progress::Snapshot::fraction() const {
    return total > 0 ? std::min(1.0, static_cast<double>(done) / static_cast<double>(total)) : 0;
}

std::string Progress::Snapshot::describe() const {
    if (total == 0) return "";
    std::string text = fmt::format("{} of {}", format_bytes(done), format_bytes(total));
    if (done == 0 || seconds <= 0) return text;
    const double rate = static_cast<double>(done) / seconds;
    return fmt::format("{} · {}/s · {} left", text, format_bytes(static_cast<std::int64_t>(rate)),
                       format_duration(static_cast<double>(std::max<std::int64_t>(total - done, 0)) / rate));
}

Progress::TimeLimit::TimeLimit(Progress& progress, std::optional<std::chrono::milliseconds> limit)
    : progress_(progress) {
    if (limit) progress.deadline_ = std::chrono::steady_clock::now() + *limit;
}

void Progress::begin(std::string stage, std::int64_t total_bytes) {
    throw_if_cancelled();
    const std::scoped_lock lock(mutex_);
    stage_ = std::move(stage);
    total_ = total_bytes;
    done_ = 0;
    started_ = std::chrono::steady_clock::now();
}

Progress::Snapshot Progress::snapshot() const {
    const std::scoped_lock lock(mutex_);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started_;
    return {stage_, done_, total_, elapsed.count()};
}

void Progress::throw_if_cancelled() const {
    const auto deadline = deadline_.load(std::memory_order_relaxed);
    const bool is_late = deadline != never && std::chrono::steady_clock::now() >= deadline;
    if (is_cancelled_ || is_late) throw Error(ErrorKind::cancelled, "cancelled");
}

}  // namespace shardwright
