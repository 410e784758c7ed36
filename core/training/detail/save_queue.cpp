#include "core/training/detail/save_queue.h"

#include <algorithm>

#include "core/training/collective.h"
#include "core/training/detail/live_checkpoint.h"

namespace shardwright::training::detail {
namespace {

void take_snapshot(Stager& stager, SaveJob::Input& input) {
    Snapshot snapshot = stager.stage(input.memory);
    if (stager.should_synchronize_after_execute()) stager.synchronize();
    if (snapshot.copies.size() != input.memory.size()) {
        throw Error(ErrorKind::usage, "the stager made {} copies of {} blocks", snapshot.copies.size(),
                    input.memory.size());
    }
    for (std::size_t i = 0; i < input.memory.size(); ++i) input.memory[i] = {snapshot.copies[i], input.memory[i].size};
    input.memory_owner = std::move(snapshot.owner);
}

}  // namespace

/// What this rank has to save, while the ranks agree on it.
struct SaveQueue::Draft {
    State state;
    std::unique_ptr<LocalState> local = nullptr;
    std::string description = {};
    std::string plain_values = {};
    bool reuses_plan = true;
    bool repeats_first_ranks_values = false;
};

SaveQueue::~SaveQueue() {
    for (const auto& job : jobs_) job->abandon();
}

/// The first round is short, and tells what need not be sent in the second.
void SaveQueue::announce(Draft& draft, const std::filesystem::path& path, const SaveOptions& options) {
    const std::string request = fmt::format("'{}'{}{}{}", path.string(), options.format.empty() ? "" : " as ",
                                            options.format, options.fully_parallel ? "" : " without fully_parallel");
    const auto announcements = gather_results(context_.ranks, "beginning a save", [&] {
        draft.local = std::make_unique<LocalState>(draft.state);
        draft.description = describe_tensors(*draft.local);
        draft.plain_values = pack_plain_values(*draft.local);
        const bool is_as_before = cached_.index && cached_.own_description == draft.description;
        const std::size_t digest = std::hash<std::string>()(draft.plain_values);
        return Packer().text(request).number(is_as_before ? 1 : 0).count(digest).finish();
    });
    std::vector<std::size_t> digests;
    digests.reserve(announcements.size());
    const std::string_view first_request = Unpacker(announcements.front()).text();
    for (const std::string& announcement : announcements) {
        Unpacker unpacker(announcement);
        if (const std::string_view other = unpacker.text(); other != first_request) {
            throw Error(ErrorKind::usage, "rank 0 saves to {}, but rank {} to {}", first_request, digests.size(),
                        other);
        }
        if (unpacker.number() == 0) draft.reuses_plan = false;
        digests.push_back(unpacker.count());
    }
    const int rank = context_.ranks.rank();
    draft.repeats_first_ranks_values = rank > 0 && digests[rank] == digests.front();
}

std::vector<std::string> SaveQueue::gather_contents(Draft& draft) {
    return gather_results(context_.ranks, "gathering a state", [&] {
        Packer contents;
        contents.text(draft.reuses_plan ? "" : draft.description);
        contents.text(draft.repeats_first_ranks_values ? "" : draft.plain_values);
        return contents.text(pack_objects(*draft.local)).finish();
    });
}

SaveJob::Input SaveQueue::plan(Draft& draft, const std::vector<std::string>& contents,
                               const std::filesystem::path& path, const SaveOptions& options) {
    std::vector<std::string> descriptions;
    descriptions.reserve(contents.size());
    GatheredValues values;
    for (int rank = 0; rank < std::ssize(contents); ++rank) {
        Unpacker unpacker(contents[rank]);
        descriptions.emplace_back(unpacker.text());
        const std::string_view plain_values = unpacker.text();
        values.add(rank, plain_values, unpacker.text());
    }
    values.check(context_.options.log, options.allow);
    if (!draft.reuses_plan) {
        cached_ = {};
        GlobalIndex index = join_descriptions(descriptions);
        keep_main_replicas(index);
        cached_ = {draft.description, std::make_shared<const GlobalIndex>(std::move(index))};
    }
    if (cached_.index->empty() && values.items().empty()) {
        throw Error(ErrorKind::usage, "the state is empty on all ranks");
    }

    const bool is_sharded = values.has_objects() || std::ranges::any_of(*cached_.index, &GlobalTensor::is_sharded);
    const Destination destination(context_.backend, path, options.format, is_sharded);
    const bool is_balanced = options.fully_parallel && (is_sharded || !destination.is_one_file);
    if (is_balanced && !cached_.balanced) {
        GlobalIndex index = *cached_.index;
        balance(index, context_.ranks.size());
        cached_.balanced = std::make_shared<const GlobalIndex>(std::move(index));
    }
    return {.destination = destination,
            .index = is_balanced ? cached_.balanced : cached_.index,
            .items = values.items(),
            .on_commit = options.on_commit,
            .allow = options.allow,
            .reuses_plan = draft.reuses_plan};
}

std::shared_ptr<SaveJob> SaveQueue::begin(const State& state, const std::filesystem::path& path,
                                          const SaveOptions& options, Stager* stager) {
    const TwinPaths paths(path, context_.backend.file_suffix);
    const auto goes_there = [&](const auto& job) { return job->path() == paths.folder || job->path() == paths.file; };
    while (std::ssize(jobs_) >= context_.options.max_pending_saves || std::ranges::any_of(jobs_, goes_there)) {
        const std::shared_ptr<SaveJob> oldest = jobs_.front();  // The queue may hold the only other reference.
        finalise(Patience::wait, oldest.get());
    }
    const auto draft = std::make_shared<Draft>(Draft{state});
    announce(*draft, path, options);
    const std::vector<std::string> contents = gather_contents(*draft);

    std::unique_ptr<SaveJob::Input> input;
    const auto staged_paths = gather_results(context_.ranks, "staging a save", [&] {
        input = std::make_unique<SaveJob::Input>(plan(*draft, contents, path, options));
        if (context_.ranks.rank() == 0) {
            input->reservation = std::make_unique<Reservation>(input->destination, options.overwrite,
                                                               context_.backend.require_replaceable);
        }
        input->memory = memory_to_write(*input->index, *draft->local, context_.ranks.rank());
        input->memory_owner = draft;
        if (stager != nullptr) take_snapshot(*stager, *input);
        return input->reservation ? input->reservation->staged_path().string() : "";
    });
    input->staged_path = staged_paths.front();
    return jobs_.emplace_back(std::make_shared<SaveJob>(context_, std::move(*input)));
}

bool SaveQueue::finalise(Patience patience, const SaveJob* last) {
    while (!jobs_.empty() && (last == nullptr || !last->is_over())) {
        const std::shared_ptr<SaveJob> oldest = jobs_.front();
        jobs_.pop_front();
        if (oldest->advance(patience)) continue;
        jobs_.push_front(oldest);
        return false;
    }
    return true;
}

}  // namespace shardwright::training::detail
