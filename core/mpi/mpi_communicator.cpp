#include "core/mpi/mpi_communicator.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <deque>
#include <exception>
#include <functional>
#include <limits>
#include <mutex>
#include <thread>
#include <utility>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/engine/device.h"

namespace shardwright::training {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t message_bytes = 4 * mebibyte;
constexpr std::size_t messages_in_flight = 8;

void check(int status, std::string_view call) {
    if (status == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(status, text.data(), &length);
    throw Error(ErrorKind::io, "{} failed: {}", call, text.data());
}

/// A stretch of a Transfer that is under way.
struct Message {
    Transfer transfer;
    Device::Buffer on_host = nullptr;
    MPI_Request request = MPI_REQUEST_NULL;
};

/// It stays reachable, so that it is no leak to a checker.
template <typename T>
void keep_for_ever(std::unique_ptr<T> object) {
    static std::mutex mutex;
    static auto* const kept = new std::vector<std::unique_ptr<T>>;
    const std::scoped_lock lock(mutex);
    kept->push_back(std::move(object));
}

}  // namespace

class MpiCommunicator::Channel {
public:
    explicit Channel(const MpiOptions& options) : timeout_(options.timeout) {
        int is_initialised = 0;
        int is_finalised = 0;
        MPI_Initialized(&is_initialised);
        MPI_Finalized(&is_finalised);
        if (is_finalised != 0) throw Error(ErrorKind::usage, "MPI is finalised, and cannot start again in a process");
        owns_mpi_ = is_initialised == 0;
        int level = 0;
        if (owns_mpi_) check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level), "MPI_Init_thread");
        MPI_Request request = MPI_REQUEST_NULL;
        check(MPI_Comm_idup(options.communicator ? MPI_Comm_f2c(*options.communicator) : MPI_COMM_WORLD, &ranks_,
                            &request),
              "MPI_Comm_idup");
        await(request);
        check(MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    }

    [[nodiscard]] MPI_Comm ranks() const { return ranks_; }
    [[nodiscard]] bool is_broken() const { return is_busy_; }

    void close() {
        int is_finalised = 0;
        MPI_Finalized(&is_finalised);
        if (is_finalised != 0) return;
        MPI_Comm_free(&ranks_);
        if (owns_mpi_) MPI_Finalize();
    }

    std::vector<std::string> all_gather(std::string_view message, int size) {
        begin();
        sent_ = message;
        own_length_ = std::ssize(sent_);
        lengths_.resize(size);
        MPI_Request request = MPI_REQUEST_NULL;
        check(MPI_Iallgather(&own_length_, 1, MPI_INT64_T, lengths_.data(), 1, MPI_INT64_T, ranks_, &request),
              "MPI_Iallgather");
        await(request);

        counts_.clear();
        starts_.clear();
        std::int64_t total = 0;
        for (const std::int64_t length : lengths_) {
            starts_.push_back(static_cast<int>(total));
            counts_.push_back(static_cast<int>(length));
            total += length;
        }
        if (total > std::numeric_limits<int>::max()) {
            is_busy_ = false;
            throw Error(ErrorKind::unsupported, "the ranks' indexes and values take {}, and MPI gathers at most 2 GiB",
                        format_bytes(total));
        }
        received_.resize(total);
        check(MPI_Iallgatherv(sent_.data(), static_cast<int>(own_length_), MPI_BYTE, received_.data(), counts_.data(),
                              starts_.data(), MPI_BYTE, ranks_, &request),
              "MPI_Iallgatherv");
        await(request);
        is_busy_ = false;

        const std::string all = std::move(received_);
        std::vector<std::string> messages(size);
        for (int rank = 0; rank < size; ++rank) messages[rank] = all.substr(starts_[rank], counts_[rank]);
        return messages;
    }

    /// The earliest copy that is not done is at the front on both of its ranks, so the window cannot deadlock.
    void exchange(std::span<const Transfer> transfers) {
        begin();
        for (const auto& [direction, peer, memory] : transfers) {
            for (std::int64_t done = 0; done < memory.size; done += message_bytes) {
                if (window_.size() == messages_in_flight) complete_oldest();
                post({direction, peer, memory.part(done, std::min(message_bytes, memory.size - done))});
            }
        }
        while (!window_.empty()) complete_oldest();
        is_busy_ = false;
        if (device_failure_) std::rethrow_exception(std::exchange(device_failure_, nullptr));
    }

private:
    void begin() {
        if (is_busy_) throw Error(ErrorKind::io, "contact with the other ranks is lost{}", cause_);
        is_busy_ = true;
    }

    /// The other ranks wait for this one's messages, so a device's failure is thrown only when all have passed.
    void on_device(const std::function<void()>& work) {
        try {
            work();
        } catch (const std::exception&) {
            if (!device_failure_) device_failure_ = std::current_exception();
        }
    }

    void post(const Transfer& transfer) {
        Message& message = window_.emplace_back(Message{transfer});
        const Memory& memory = transfer.memory;
        if (!memory.is_on_host()) {
            on_device([&] { message.on_host = memory.device->allocate(memory.size); });
            if (!message.on_host) message.on_host = cpu_device().allocate(memory.size);
        }
        std::byte* bytes = message.on_host ? message.on_host.get() : memory.data;
        const auto count = static_cast<int>(memory.size);
        if (transfer.direction == Transfer::Direction::receive) {
            check(MPI_Irecv(bytes, count, MPI_BYTE, transfer.peer, 0, ranks_, &message.request), "MPI_Irecv");
            return;
        }
        if (message.on_host) on_device([&] { memory.copy_to_host(bytes); });
        check(MPI_Isend(bytes, count, MPI_BYTE, transfer.peer, 0, ranks_, &message.request), "MPI_Isend");
    }

    void complete_oldest() {
        Message& message = window_.front();
        await(message.request);
        if (message.on_host && message.transfer.direction == Transfer::Direction::receive) {
            on_device([&] { message.transfer.memory.copy_from_host(message.on_host.get()); });
        }
        window_.pop_front();
    }

    /// MPI's own waits spin. The pauses grow with the wait, so a short one is not made much longer.
    void await(MPI_Request& request) {
        constexpr int tests_between_pauses =
            16;  // MPI moves a collective or a long message on only while it is called.
        const auto start = std::chrono::steady_clock::now();
        for (;;) {
            for (int i = 0, is_done = 0; i < tests_between_pauses; ++i) {
                check(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE), "MPI_Test");
                if (is_done != 0) return;
            }
            const auto waited = std::chrono::steady_clock::now() - start;
            if (waited > timeout_) {
                const Error silence(ErrorKind::io,
                                    "not all ranks answered within {}. Has one died, hung or skipped a call?",
                                    format_duration(std::chrono::duration<double>(timeout_).count()));
                cause_ = fmt::format(": {}", silence.what());
                throw Error(silence);
            }
            std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(waited / 16, 20us, 5ms));
        }
    }

    std::chrono::milliseconds timeout_;
    bool owns_mpi_ = false;
    MPI_Comm ranks_ = MPI_COMM_NULL;
    std::exception_ptr device_failure_;
    /// For later calls to repeat, since the first Error may be caught in order to tell the other ranks of it.
    std::string cause_;
    /// Stays set if a collective fails half-way. MPI may then still use the members below.
    bool is_busy_ = false;
    std::int64_t own_length_ = 0;
    std::vector<std::int64_t> lengths_;
    std::vector<int> counts_;
    std::vector<int> starts_;
    std::string sent_;
    std::string received_;
    std::deque<Message> window_;
};

MpiCommunicator::MpiCommunicator(const MpiOptions& options)
    : channel_(std::make_unique<Channel>(options)), exceptions_at_start_(std::uncaught_exceptions()) {
    check(MPI_Comm_rank(channel_->ranks(), &rank_), "MPI_Comm_rank");
    check(MPI_Comm_size(channel_->ranks(), &size_), "MPI_Comm_size");
}

MpiCommunicator::~MpiCommunicator() {
    if (channel_->is_broken()) {
        keep_for_ever(std::move(channel_));  // A collective cannot be cancelled, so its buffers must stay.
    } else if (std::uncaught_exceptions() == exceptions_at_start_) {
        channel_->close();
    }
}

std::vector<std::string> MpiCommunicator::all_gather(std::string_view message) {
    return channel_->all_gather(message, size_);
}

void MpiCommunicator::exchange(std::span<const Transfer> transfers) {
    channel_->exchange(transfers);
}

std::unique_ptr<MpiCommunicator> MpiCommunicator::first_ranks(int count, MpiOptions options) {
    MPI_Comm part = MPI_COMM_NULL;
    check(MPI_Comm_split(channel_->ranks(), rank_ < count ? 0 : MPI_UNDEFINED, rank_, &part), "MPI_Comm_split");
    if (part == MPI_COMM_NULL) return nullptr;
    options.communicator = MPI_Comm_c2f(part);
    auto members = std::make_unique<MpiCommunicator>(options);
    MPI_Comm_free(&part);
    return members;
}

}  // namespace shardwright::training
