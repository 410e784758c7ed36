#include "app/gui/common/work_queue.h"

#include <utility>

namespace shardwright::gui {

void WorkQueue::post(std::function<void()> work) {
    {
        const std::scoped_lock lock(mutex_);
        if (!thread_.joinable()) thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
        unfinished_.push_back(std::move(work));
    }
    changed_.notify_all();
}

void WorkQueue::drain() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return unfinished_.empty(); });
}

void WorkQueue::serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return !unfinished_.empty(); })) {
        std::function<void()> work = std::exchange(unfinished_.front(), nullptr);
        lock.unlock();
        work();
        work = nullptr;  // What it holds may post more as it goes.
        lock.lock();
        unfinished_.pop_front();
        changed_.notify_all();
    }
}

}  // namespace shardwright::gui
