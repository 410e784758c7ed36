#include "core/write/write_job.h"

#include "core/analysis/file_checksums.h"
#include "core/analysis/verify.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/engine/work_shares.h"
#include "core/storage/local/disk_store.h"
#include "core/write/staged_files.h"

namespace shardwright {
namespace {

Diagnostics overflow_notices(const Checkpoint& source, const Receipts& receipts) {
    std::vector<std::string> names;
    std::uint64_t count = 0;
    DType dtype{};
    for (std::size_t i = 0; i < source.tensors.size(); ++i) {
        if (receipts.overflows[i] == 0) continue;
        names.push_back(source.tensors[i].name);
        count += static_cast<std::uint64_t>(receipts.overflows[i]);
        dtype = source.tensors[i].dtype;
    }
    if (names.empty()) return {};
    return {harm("cast-overflow", "{} is too narrow for {} in {}: each is beyond its range.", name_of(dtype),
                 counted(count, "value"), quote_some(names))
                .with({"dtype", "bfloat16", "Write bfloat16, which has the range of float32"})};
}

/// `Location::of` would refuse it as unfinished.
Location location_of_staged(const std::filesystem::path& path, const Plan& plan) {
    if (plan.is_folder) return {folder_store(path), ""};
    return {folder_store(path.parent_path()), path.filename().string()};
}

/// The files count one by one too, since they may be links into another folder.
std::vector<std::string> paths_of(const Checkpoint& source, std::span<const std::string> other_inputs = {}) {
    std::vector<std::string> paths(other_inputs.begin(), other_inputs.end());
    if (!source.label.empty()) paths.push_back(source.label);
    for (const auto* files : {&source.files, &source.side_files}) {
        for (const SharedSource& file : *files) paths.push_back(file->label());
    }
    return paths;
}

void refuse_overlap_with(std::span<const std::string> read, const std::filesystem::path& target) {
    for (const std::string& path : read) {
        if (!overlaps(target, path)) continue;
        throw Error(ErrorKind::usage,
                    "the target {} overlaps the source {}. A source is never changed: write elsewhere.",
                    target.string(), path);
    }
}

/// These come before the planning, which may take a while.
Checkpoint checked_source(Checkpoint source, const std::filesystem::path& target, const ConversionOptions& options) {
    source.require_sound();
    if (target.empty()) throw Error(ErrorKind::usage, "the target's path is empty");
    refuse_overlap_with(paths_of(source, options.other_inputs), target);
    if (options.like) refuse_overlap(*options.like, target);
    return source;
}

}  // namespace

void refuse_overlap(const Checkpoint& source, const std::filesystem::path& target) {
    refuse_overlap_with(paths_of(source), target);
}

Readers readers_of(const Checkpoint& source, std::span<const std::string> other_inputs,
                   const std::filesystem::path& target) {
    return readers_of(paths_of(source, other_inputs), target);
}

WriteJob::WriteJob(Checkpoint source, const Format& format, const std::filesystem::path& target,
                   const ConversionOptions& options, ReplaceGuard guard)
    : PlannedWrite(checked_source(std::move(source), target, options), format, target, options),
      guard_(std::move(guard)) {
    check_target(target, options.force, {.is_folder = plan().is_folder, .guard = guard_});
}

std::optional<TreeSize> WriteJob::replaced() const {
    return is_occupied(target()) ? std::optional(size_of_target(target())) : std::nullopt;
}

Diagnostics WriteJob::run(const Engine& engine, const std::function<void()>& once_written,
                          const Delegate& delegate) const {
    if (const std::int64_t free = free_space(); plan().total_bytes() > free) {
        throw Error(ErrorKind::io, refusal("no-room", "not enough free space for {}: it needs {}, and {} is free",
                                           target().string(), format_bytes(plan().total_bytes()), format_bytes(free)));
    }
    StagedTarget staged(
        target(), options().force,
        {plan().is_folder, guard_, readers_of(source(), options().other_inputs, target()), options().allow});
    const Receipts receipts = [&] {
        const StagedFiles files(*this, staged.path(), StagedFiles::Role::owner);
        files.create(engine.progress());
        return delegate ? files.finish_shares(engine, delegate(staged.path()))
                        : files.write_alone(engine, work_shares(source(), 1).front());
    }();
    Diagnostics found = overflow_notices(source(), receipts);
    refuse_harms(found, options().allow);
    if (once_written) once_written();
    // A file that was read early may have been saved over since, and one that was read late be of that next save.
    const WhichFiles used = delegate ? WhichFiles::all : WhichFiles::read;
    require_unchanged(source().files, used);
    require_checksums(checksums_of(source(), used), engine);
    if (options().verify) {
        verify_copy(engine, source(), format().open(location_of_staged(staged.path(), plan())), plan().omissions);
    }
    engine.progress().throw_if_cancelled();
    append(found, staged.commit());
    return found;
}

std::string WriteJob::write_share(const Engine& engine, const std::filesystem::path& staged, int rank,
                                  int ranks) const {
    std::string receipt =
        StagedFiles(*this, staged, StagedFiles::Role::rank).write_share(engine, work_shares(source(), ranks).at(rank));
    require_unchanged(source().files, WhichFiles::read);
    return receipt;
}

}  // namespace shardwright
