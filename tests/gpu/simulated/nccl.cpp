// A double of NCCL's non-blocking point-to-point calls. Ranks may be threads or processes: the id names a temporary
// folder, in which they leave their messages. That folder goes when the last rank has aborted.
//
// A group reaches its stream only after the communicator has been polled, and touches memory only while that stream is
// waited for. A send ends when its receive has; they match in order for each pair of ranks, and must have one size.
//
// SIMULATED_NCCL_FAULT=WHAT:RANK makes one rank go wrong. WHAT is the name of a call, which then fails, or "absent" (it
// never joins) or "async" (an error arises once its messages are on the stream).

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gpu/nccl_library.h"
#include "tests/gpu/simulated/machine.h"

namespace shardwright::gpu {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view folder_prefix = "simulated-nccl-";
/// How often a communicator says "in progress" at the least.
constexpr int polls_until_ready = 2;

struct Message {
    bool is_sent;
    void* data;
    std::size_t bytes;
    fs::path file;
    bool has_left = false;
};

struct Rank {
    fs::path folder;
    int rank;
    int size;
    int gpu;
    bool has_joined = false;
    bool is_aborted = false;
    int polls_left = polls_until_ready;
    ncclResult_t error = ncclSuccess;
    /// How many messages there have been in each direction, by peer.
    std::map<std::pair<bool, int>, int> counts = {};
    /// The group that is not on its stream yet.
    std::vector<Message> group = {};
    cudaStream_t stream = nullptr;

    [[nodiscard]] fs::path note(const char* kind, int of) const { return folder / (kind + std::to_string(of)); }
    [[nodiscard]] bool is_busy() const { return !has_joined || polls_left > 0; }
};

/// An ncclComm_t points at one. Work on a stream shares it, since that may outlast an abort.
using Handle = std::shared_ptr<Rank>;

thread_local bool is_in_group = false;
thread_local Rank* rank_in_group = nullptr;
thread_local ncclResult_t group_error = ncclSuccess;
thread_local std::string last_error;

Handle& handle_of(ncclComm_t comm) {
    return *reinterpret_cast<Handle*>(comm);
}

ncclResult_t fail(ncclResult_t result, std::string why) {
    last_error = std::move(why);
    if (is_in_group) group_error = result;
    return result;
}

bool has_fault(const std::string& what, int rank) {
    const char* fault = std::getenv("SIMULATED_NCCL_FAULT");
    return fault != nullptr && fault == what + ":" + std::to_string(rank);
}

ncclResult_t simulated_fault() {
    return fail(ncclSystemError, "a simulated fault");
}

/// It appears whole.
void put_file(const fs::path& path, const void* data, std::size_t bytes) {
    const fs::path draft = path.string() + ".draft";
    std::ofstream(draft, std::ios::binary).write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes));
    std::error_code gone;
    fs::rename(draft, path, gone);
}

bool is_everywhere(const Rank& rank, const char* kind) {
    for (int other = 0; other < rank.size; ++other) {
        if (std::error_code gone; !fs::exists(rank.note(kind, other), gone)) return false;
    }
    return true;
}

void try_to_join(Rank& rank) {
    if (!is_everywhere(rank, "joined-")) return;
    std::set<int> gpus;
    for (int other = 0, gpu = 0; other < rank.size; ++other) {
        std::ifstream(rank.note("joined-", other), std::ios::binary).read(reinterpret_cast<char*>(&gpu), sizeof gpu);
        gpus.insert(gpu);
    }
    if (std::ssize(gpus) < rank.size) rank.error = fail(ncclInvalidUsage, "Duplicate GPU detected");
    rank.has_joined = true;
}

/// True once it is done.
bool advance(Rank& rank, Message& message) {
    if (message.is_sent) {
        if (!std::exchange(message.has_left, true)) {
            put_file(message.file, simulation::reach(message.data, message.bytes), message.bytes);
        }
        return !fs::exists(message.file);
    }
    if (!fs::exists(message.file)) return false;
    if (fs::file_size(message.file) != message.bytes) {
        rank.error = fail(ncclInvalidUsage, "a send and its receive differ in size");
        return false;
    }
    std::ifstream(message.file, std::ios::binary)
        .read(reinterpret_cast<char*>(simulation::reach(message.data, message.bytes)),
              static_cast<std::streamsize>(message.bytes));
    return fs::remove(message.file);
}

void launch(const Handle& rank) {
    simulation::enqueue(rank->stream, [rank, open = std::exchange(rank->group, {})]() mutable {
        if (rank->is_aborted) return true;
        if (has_fault("async", rank->rank)) rank->error = simulated_fault();
        if (rank->error != ncclSuccess) return false;
        std::vector<Message> still_open;
        for (Message& message : open) {
            if (!advance(*rank, message)) still_open.push_back(std::move(message));
        }
        open = std::move(still_open);
        return open.empty();
    });
}

ncclResult_t get_unique_id(ncclUniqueId* id) {
    if (has_fault("ncclGetUniqueId", 0)) return simulated_fault();
    std::random_device random;
    const std::string folder = fs::temp_directory_path() / fmt::format("{}{:x}{:x}", folder_prefix, random(), random());
    if (folder.size() >= sizeof id->internal) return fail(ncclSystemError, folder + " is too long for an id");
    *id = {};
    folder.copy(id->internal, folder.size());
    return ncclSuccess;
}

ncclResult_t comm_init_rank_config(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
    if (config->blocking != 0) return fail(ncclInvalidArgument, "the double has only non-blocking communicators");
    if (rank < 0 || rank >= size || !fs::path(id.internal).filename().string().starts_with(folder_prefix)) {
        return fail(ncclInvalidArgument, "no such id or rank");
    }
    const int gpu = simulation::context();
    if (gpu == simulation::no_gpu) return fail(ncclUnhandledCudaError, "no current GPU");
    fs::create_directory(id.internal);
    const Handle made = std::make_shared<Rank>(Rank{id.internal, rank, size, gpu});
    *comm = reinterpret_cast<ncclComm_t>(new Handle(made));
    if (has_fault("ncclCommInitRankConfig", rank)) return simulated_fault();
    if (!has_fault("absent", rank)) put_file(made->note("joined-", rank), &gpu, sizeof gpu);
    return ncclInProgress;
}

ncclResult_t comm_get_async_error(ncclComm_t comm, ncclResult_t* state) {
    const Handle& rank = handle_of(comm);
    if (has_fault("ncclCommGetAsyncError", rank->rank)) return simulated_fault();
    if (!rank->has_joined) try_to_join(*rank);
    if (rank->polls_left > 0) --rank->polls_left;
    if (rank->polls_left == 0 && !rank->group.empty()) launch(rank);
    *state = rank->error == ncclSuccess && rank->is_busy() ? ncclInProgress : rank->error;
    return ncclSuccess;
}

ncclResult_t comm_abort(ncclComm_t comm) {
    const std::unique_ptr<Handle> handle(&handle_of(comm));
    Rank& rank = **handle;
    rank.is_aborted = true;
    put_file(rank.note("aborted-", rank.rank), "", 0);
    if (std::error_code gone; is_everywhere(rank, "aborted-")) fs::remove_all(rank.folder, gone);
    return ncclSuccess;
}

ncclResult_t group_start() {
    return std::exchange(is_in_group, true) ? fail(ncclInvalidUsage, "a group was left open") : ncclSuccess;
}

ncclResult_t group_end() {
    if (!std::exchange(is_in_group, false)) return fail(ncclInvalidUsage, "no group is open");
    Rank* rank = std::exchange(rank_in_group, nullptr);
    ncclResult_t result = std::exchange(group_error, ncclSuccess);
    if (rank == nullptr) return result;
    if (has_fault("ncclGroupEnd", rank->rank)) result = simulated_fault();
    if (result != ncclSuccess) {
        rank->group.clear();
        return result;
    }
    rank->polls_left = polls_until_ready;
    return ncclInProgress;
}

ncclResult_t post(Message message, ncclDataType_t type, int peer, Rank& rank, cudaStream_t stream) {
    if (!is_in_group) return fail(ncclInvalidUsage, "the double takes messages only in groups");
    if (rank.is_busy() || rank.error != ncclSuccess) return fail(ncclInvalidUsage, "the communicator is not ready");
    if (type != ncclUint8 || peer < 0 || peer >= rank.size) return fail(ncclInvalidArgument, "no such type or peer");
    if (simulation::gpu_of(message.data, message.bytes) != rank.gpu) {
        return fail(ncclInvalidArgument, "the buffer is not on the communicator's GPU");
    }
    if (has_fault(message.is_sent ? "ncclSend" : "ncclRecv", rank.rank)) return simulated_fault();
    const auto [from, to] = message.is_sent ? std::pair(rank.rank, peer) : std::pair(peer, rank.rank);
    const int number = rank.counts[{message.is_sent, peer}]++;
    message.file = rank.folder / fmt::format("{}-to-{}-{}", from, to, number);
    rank.group.push_back(std::move(message));
    rank.stream = stream;
    rank_in_group = &rank;
    return ncclSuccess;
}

ncclResult_t send(const void* data, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                  cudaStream_t stream) {
    return post({true, const_cast<void*>(data), count, {}}, type, peer, *handle_of(comm), stream);
}

ncclResult_t recv(void* data, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
    return post({false, data, count, {}}, type, peer, *handle_of(comm), stream);
}

const char* get_error_string(ncclResult_t result) {
    return result == ncclInvalidUsage      ? "invalid usage"
           : result == ncclInvalidArgument ? "invalid argument"
                                           : "unhandled system error";
}

const char* get_last_error(ncclComm_t /*comm*/) {
    return last_error.c_str();
}

}  // namespace

const NcclLibrary& nccl_library() {
    static constexpr NcclLibrary nccl{
        get_unique_id, comm_init_rank_config, comm_get_async_error, comm_abort, group_start, group_end, send,
        recv,          get_error_string,      get_last_error};
    return nccl;
}

}  // namespace shardwright::gpu
