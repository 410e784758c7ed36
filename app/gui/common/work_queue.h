#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace shardwright::gui {

/// Runs work in order on one thread, which starts when it is first needed. Any thread may call it.
///
/// It is not a QThreadPool, since ThreadSanitizer cannot see the locks of a Qt that was built without it.
class WorkQueue {
public:
    WorkQueue() = default;
    WorkQueue(const WorkQueue&) = delete;
    WorkQueue& operator=(const WorkQueue&) = delete;
    ~WorkQueue() { drain(); }

    /// `work` must not throw.
    void post(std::function<void()> work);
    /// Waits until all is done, with whatever that posts in turn.
    void drain();

private:
    void serve(const std::stop_token& stop);

    std::mutex mutex_;
    std::condition_variable_any changed_;
    std::deque<std::function<void()>> unfinished_;  ///< The first may be under way.
    std::jthread thread_;
};

}  // namespace shardwright::gui
