#include "core/write/write_job.h"

#include <algorithm>

#include "core/analysis/verify.h"
#include "core/base/elastic_thread_pool.h"
#include "core/base/text.h"
#include "core/engine/work_shares.h"
#include "core/layout/bound_state.h"
#include "core/storage/local/disk_store.h"
#include "core/storage/local/staged_target.h"
#include "core/write/shared_write.h"

namespace shardwright {
namespace {

template <typename T>
void prepend(std::vector<T>& to, const std::vector<T>& front) {
    to.insert(to.begin(), front.begin(), front.end());
}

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

}  // namespace

void refuse_overlap(const Checkpoint& source, const std::filesystem::path& target) {
    // The files count one by one too, since they may be links into another folder.
    std::vector<std::string> read;
    if (!source.label.empty()) read.push_back(source.label);
    for (const auto* files : {&source.files, &source.side_files}) {
        for (const SharedSource& file : *files) read.push_back(file->label());
    }
    for (const std::string& path : read) {
        if (!overlaps(target, path)) continue;
        throw Error(ErrorKind::usage,
                    "the target {} overlaps the source {}. A source is never changed: write elsewhere.",
                    target.string(), path);
    }
}

WriteJob::WriteJob(Checkpoint source, const Format& format, std::filesystem::path target, ConversionOptions options)
    : source_(std::move(source)), format_(format), target_(std::move(target)), options_(std::move(options)) {
    source_.require_sound();
    if (target_.empty()) throw Error(ErrorKind::usage, "the target's path is empty");
    refuse_overlap(source_, target_);
    check_target(target_, options_.force);
    settle_layout();
    if (format_.adapt != nullptr) source_ = format_.adapt(std::move(source_), options_);
    plan_writing();
    plan_side_files();
    prepend(plan_.omissions, source_.omissions);
    prepend(plan_.notices, source_.notices);
    refuse_harms(plan_.notices, options_.allow);

    free_space_ = free_space_at(target_);
    if (options_.checks_space && plan_.total_bytes() > free_space_) {
        throw Error(ErrorKind::io, "not enough free space for {}: it needs {}, and {} is free", target_.string(),
                    format_bytes(plan_.total_bytes()), format_bytes(free_space_));
    }
}

void WriteJob::settle_layout() {
    if (options_.like) refuse_overlap(*options_.like, target_);
    if (options_.like && !options_.layout) options_.layout = layout_of(*options_.like);
    if ((options_.layout || options_.like) && !format_.has_shards) {
        throw Error(ErrorKind::usage, "{} stores whole tensors, so it cannot take a layout. Use --to dcp for shards.",
                    format_.name);
    }
    if (options_.layout) drop_layout_bound_state(source_, options_.layout->mesh);
}

Placement WriteJob::placement() const {
    if (options_.layout) return place(source_, *options_.layout);
    return options_.like ? place_like(source_, *options_.like) : place_as_stored(source_);
}

void WriteJob::plan_writing() {
    if (options_.max_file_size && format_.has_shards) {
        throw Error(ErrorKind::usage, "{} has one file for each rank, so --max-file-size does not apply. Use --layout.",
                    format_.name);
    }
    WriteOptions options{target_, std::nullopt, options_.max_file_size};
    Diagnostics layout_notices;
    if (format_.has_shards) {
        options.placement = placement();
        // No rule could cut a flat optimizer buffer.
        std::ranges::copy_if(options.placement->uncovered, std::back_inserter(uncovered_), [](const std::string& name) {
            return layout_dependence_of(name) != LayoutDependence::flat_optimizer;
        });
        layout_notices = options.placement->notices;
    }
    if (!uncovered_.empty()) {
        layout_notices.push_back(
            warning("no-rule",
                    "No rule covers {}: {}. Each is stored once, and only fsdp cuts it; --rules can say how to cut it.",
                    counted(uncovered_.size(), "tensor"), quote_some(uncovered_)));
    }
    writer_ = in_context(source_.label, [&] { return format_.make_writer(source_, options); });
    options.placement.reset();  // Like the plan, it may hold millions of boxes.
    plan_ = writer_->plan();
    prepend(plan_.notices, layout_notices);
    if (!plan_.is_folder && !target_.has_filename()) {
        throw Error(ErrorKind::usage, "{} names a folder, but the target is a single file", target_.string());
    }
}

void WriteJob::plan_side_files() {
    for (const SharedSource& file : source_.side_files) {
        if (!plan_.is_folder) {
            omit(plan_.omissions, "not copied, since the target is a single file (end its path with / for a folder)",
                 file->name());
        } else if (std::ranges::find(plan_.files, file->name(), &PlannedFile::name) != plan_.files.end()) {
            omit(plan_.omissions, "not copied, since the target has a file of that name", file->name());
        } else {
            plan_.files.push_back({file->name(), file->size()});
            side_files_.push_back(file);
        }
    }
}

Receipts WriteJob::write_to(const std::filesystem::path& path, const Engine& engine, const Delegate& delegate) const {
    Progress& progress = engine.progress();
    if (plan_.is_folder && ::mkdir(path.c_str(), 0777) != 0) throw system_error("create", target_, errno);
    OutputFiles files;
    for (const PlannedFile& file : plan_.files) {
        progress.throw_if_cancelled();
        const std::string label = (plan_.is_folder ? target_ / file.name : target_).string();
        if (file.name.find('/') != std::string::npos) {
            std::error_code failure;
            std::filesystem::create_directories((path / file.name).parent_path(), failure);
            if (failure) throw system_error("create", label, failure.value());
        }
        files.emplace_back(plan_.is_folder ? path / file.name : path, label, file.size);
    }

    Receipts receipts = delegate ? training::SharedWrite(source_, *writer_, path, target_).combine(delegate(path))
                                 : write_tiles(engine, source_, plan_, files, work_shares(source_, 1).front());
    progress.begin("Finishing");
    for (std::size_t i = 0; i < side_files_.size(); ++i) {
        copy_range(ByteRange::all_of(side_files_[i]), files[files.size() - side_files_.size() + i], 0, progress);
    }
    writer_->finish(files, receipts, progress);
    progress.begin("Syncing");
    overlapped_for(
        files.size(),
        [&](std::size_t i) {
            progress.throw_if_cancelled();
            files[i].sync();
            if (options_.verify) files[i].drop_cache();
        },
        engine.threads());
    return receipts;
}

Diagnostics WriteJob::run(const Engine& engine, const std::function<void()>& once_written,
                          const Delegate& delegate) const {
    StagedTarget staged(target_, options_.force);
    const Receipts receipts = write_to(staged.path(), engine, delegate);
    Diagnostics found = overflow_notices(source_, receipts);
    refuse_harms(found, options_.allow);
    if (once_written) once_written();
    // A file that was read early may have been saved over since, and one that was read late be of that next save.
    require_unchanged(source_.files, delegate ? WhichFiles::all : WhichFiles::read);
    if (options_.verify) {
        verify_copy(engine, source_, format_.open(location_of_staged(staged.path(), plan_)), plan_.omissions);
    }
    engine.progress().throw_if_cancelled();
    staged.commit();
    return found;
}

std::string WriteJob::write_share(const Engine& engine, const std::filesystem::path& staged, int rank,
                                  int ranks) const {
    std::string receipt =
        training::SharedWrite(source_, *writer_, staged, target_).write(engine, work_shares(source_, ranks).at(rank));
    require_unchanged(source_.files, WhichFiles::read);
    return receipt;
}

}  // namespace shardwright
