#include "core/training/nccl_communicator.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "core/base/error.h"
#include "core/gpu/cuda.h"
#include "core/gpu/trainer_support.h"
#include "core/ranks/message.h"
#include "core/training/collective.h"

namespace shardwright::training {
namespace {

/// What both ranks of a copy know it by: the sender, the receiver, and how many such copies come before it.
using CopyName = std::array<std::int64_t, 3>;

std::vector<CopyName> names_of(std::span<const Transfer> transfers, int rank) {
    std::map<std::pair<Transfer::Direction, int>, std::int64_t> counts;
    std::vector<CopyName> names;
    names.reserve(transfers.size());
    for (const auto& [direction, peer, memory] : transfers) {
        const std::int64_t before = counts[{direction, peer}]++;
        names.push_back(direction == Transfer::Direction::send ? CopyName{rank, peer, before}
                                                               : CopyName{peer, rank, before});
    }
    return names;
}

/// Those that `rank` has a part in.
std::set<CopyName> names_in(const std::vector<std::string>& lists, int rank) {
    std::set<CopyName> names;
    for (const std::string& list : lists) {
        for (detail::Unpacker unpacker(list); unpacker.has_more();) {
            const CopyName name{unpacker.number(), unpacker.number(), unpacker.number()};
            if (name[0] == rank || name[1] == rank) names.insert(name);
        }
    }
    return names;
}

}  // namespace

NcclCommunicator::NcclCommunicator(Communicator& ranks, int gpu, const NcclOptions& options)
    : ranks_(ranks), gpu_(gpu), options_(options) {
    // Nobody enters NCCL, where it would wait for the others, until all are known to have what it takes.
    const std::vector<std::string> ids = gather_results(ranks_, "preparing NCCL", [&] {
        std::ignore = cuda_device(gpu);
        link_ = cuda_module().open_nccl_link(gpu, options.timeout);
        return rank() == 0 ? link_->make_id() : "";
    });
    run_on_link("connecting", [&] { return link_->join(ids.front(), rank(), size()); });
}

NcclCommunicator::~NcclCommunicator() = default;

bool NcclCommunicator::is_on_own_gpu(const Memory& memory) const {
    return !memory.is_on_host() && cuda_module().is_resident(memory.data, gpu_);
}

/// When one rank fails, the others mostly run out of time. So a failure is reported rather than a timeout.
void NcclCommunicator::run_on_link(std::string_view activity, const std::function<bool()>& work) try {
    const auto outcomes =
        gather_results(ranks_, fmt::format("{} by NCCL", activity), [&] { return work() ? "" : "late"; });
    const auto late = std::ranges::find(outcomes, "late");
    if (late == outcomes.end()) return;
    const auto rank = static_cast<int>(late - outcomes.begin());
    throw Error(ErrorKind::io, "rank {}: NCCL was still {} after {}, and is aborted. NCCL_DEBUG=WARN may tell why.",
                rank, activity, format_duration(std::chrono::duration<double>(options_.timeout).count()))
        .at({.rank = rank});
} catch (const Error& error) {
    cause_of_abort_ = error.what();
    link_.reset();
    throw;
}

void NcclCommunicator::exchange(std::span<const Transfer> transfers) {
    if (!link_) throw Error(ErrorKind::io, "NCCL was aborted earlier: {}", cause_of_abort_);
    const std::vector<CopyName> names = names_of(transfers, rank());
    const std::vector<std::string> lists = gather_results(ranks_, "choosing routes", [&] {
        detail::Packer off_gpu;
        for (std::size_t i = 0; i < transfers.size(); ++i) {
            if (!is_on_own_gpu(transfers[i].memory)) {
                off_gpu.number(names[i][0]).number(names[i][1]).number(names[i][2]);
            }
        }
        return off_gpu.finish();
    });
    const std::set<CopyName> off_gpu = names_in(lists, rank());
    std::vector<Transfer> through_hosts;
    std::vector<Transfer> between_gpus;
    for (std::size_t i = 0; i < transfers.size(); ++i) {
        (off_gpu.contains(names[i]) ? through_hosts : between_gpus).push_back(transfers[i]);
    }

    // One after the other, since a copy to the host may have to wait for a kernel of NCCL's that waits for a peer.
    if (!std::ranges::all_of(lists, &std::string::empty)) {
        run_together(ranks_, "exchanging through the hosts", [&] { ranks_.exchange(through_hosts); });
    }
    run_on_link("exchanging", [&] { return link_->exchange(between_gpus); });
    for (const auto& [direction, peer, memory] : between_gpus) {
        if (direction == Transfer::Direction::send) bytes_sent_ += memory.size;
    }
}

}  // namespace shardwright::training
