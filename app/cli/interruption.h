#pragma once

#include "core/base/progress.h"

namespace shardwright::cli {

/// While it lives, Ctrl-C and its kin cancel `progress` instead of killing the process, so that the job cleans up.
class Interruption {
public:
    explicit Interruption(Progress& progress);
    Interruption(const Interruption&) = delete;
    Interruption& operator=(const Interruption&) = delete;
    ~Interruption();

    /// Dies of the signal that was caught, if one was. That is how a calling shell knows to stop its loop.
    static void pass_on();
};

}  // namespace shardwright::cli
