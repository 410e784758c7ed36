#include "tests/support/watched_store.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "converters/shardwright.h"

namespace shardwright::test {

class WatchedStorage::File final : public ByteSource {
public:
    File(WatchedStorage& storage, SharedSource real)
        : ByteSource(real->name(), real->label()), storage_(storage), real_(std::move(real)) {}

    [[nodiscard]] std::int64_t size() const override { return real_->size(); }

private:
    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        std::call_once(is_open_, [&] { storage_.serve(); });  // Finding a file does not open it yet.
        const Read read{label(), offset, std::ssize(into)};
        storage_.serve(&read);
        // In short reads, since a long one would tell the engine that this is a local disk.
        for (std::size_t done = 0; done < into.size(); done += short_read) {
            real_->read(offset + static_cast<std::int64_t>(done),
                        into.subspan(done, std::min(short_read, into.size() - done)));
        }
    }

    static constexpr std::size_t short_read = 60'000;

    WatchedStorage& storage_;
    SharedSource real_;
    mutable std::once_flag is_open_;
};

class WatchedStorage::Folder final : public Store {
public:
    Folder(WatchedStorage& storage, std::shared_ptr<const Store> real) : storage_(storage), real_(std::move(real)) {
        storage_.serve();
    }

    [[nodiscard]] FileLabel label(const std::string& name) const override { return real_->label(name); }
    [[nodiscard]] const Listing& list() const override { return real_->list(); }

    [[nodiscard]] SharedSource find(const std::string& name) const override {
        storage_.serve();
        SharedSource file = real_->find(name);
        return file ? std::make_shared<File>(storage_, std::move(file)) : nullptr;
    }

    [[nodiscard]] std::shared_ptr<const Store> subfolder(const std::string& name) const override {
        return watched(real_->subfolder(name));
    }

    [[nodiscard]] std::pair<std::shared_ptr<const Store>, std::string> parent() const override {
        auto [folder, name] = real_->parent();
        return {watched(std::move(folder)), std::move(name)};
    }

private:
    [[nodiscard]] std::shared_ptr<const Store> watched(std::shared_ptr<const Store> folder) const {
        return folder ? std::make_shared<Folder>(storage_, std::move(folder)) : nullptr;
    }

    WatchedStorage& storage_;
    std::shared_ptr<const Store> real_;
};

std::int64_t WatchedStorage::Traffic::bytes() const {
    std::int64_t total = 0;
    for (const Read& read : reads) total += read.length;
    return total;
}

Checkpoint WatchedStorage::open(const std::filesystem::path& path) {
    Location location = Location::of(path);
    location.folder = std::make_shared<Folder>(*this, location.folder);
    return open_checkpoint(location, formats());
}

WatchedStorage::Traffic WatchedStorage::take_traffic() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(traffic_, {});
}

void WatchedStorage::serve(const Read* read) {
    std::unique_lock lock(mutex_);
    ++traffic_.calls;
    traffic_.most_in_flight = std::max(traffic_.most_in_flight, ++in_flight_);
    if (read != nullptr) traffic_.reads.push_back(*read);
    lock.unlock();
    std::this_thread::sleep_for(delay_);
    lock.lock();
    --in_flight_;
}

}  // namespace shardwright::test
