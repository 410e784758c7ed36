#pragma once

#include <cstdint>
#include <mutex>

namespace shardwright {

/// What an update came to. The first three are sums of squares.
struct UpdateSums {
    double before = 0;  ///< Of the elements as they were.
    double update = 0;  ///< Of their changes in float32.
    double error = 0;   ///< Of what rounding then did to them.
    std::int64_t changed = 0;
    std::int64_t elements = 0;

    UpdateSums& operator+=(const UpdateSums& more) {
        before += more.before;
        update += more.update;
        error += more.error;
        changed += more.changed;
        elements += more.elements;
        return *this;
    }
};

/// Adds up the sums of every tile that is read of one tensor, from any thread. A tile that is read twice counts twice.
class UpdateTally {
public:
    void add(const UpdateSums& sums) {
        const std::scoped_lock lock(mutex_);
        total_ += sums;
    }

    [[nodiscard]] UpdateSums total() const {
        const std::scoped_lock lock(mutex_);
        return total_;
    }

private:
    mutable std::mutex mutex_;
    UpdateSums total_;
};

}  // namespace shardwright
