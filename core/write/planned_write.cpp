#include "core/write/planned_write.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright {
namespace {

template <typename T>
void prepend(std::vector<T>& to, const std::vector<T>& front) {
    to.insert(to.begin(), front.begin(), front.end());
}

}  // namespace

PlannedWrite::PlannedWrite(Checkpoint source, const Format& format, std::filesystem::path target,
                           ConversionOptions options)
    : source_(std::move(source)), format_(format), target_(std::move(target)), options_(std::move(options)) {
    require_shards_for_layout();
    if (format_.adapt != nullptr) source_ = format_.adapt(std::move(source_), options_);
    plan_writing();
    plan_side_files();
    prepend(plan_.omissions, source_.omissions);
    prepend(plan_.notices, source_.notices);
}

void PlannedWrite::require_shards_for_layout() const {
    if ((options_.layout || options_.like) && !format_.has_shards) {
        throw Error(ErrorKind::usage,
                    refusal("no-shards", "{} stores whole tensors, so it cannot take a layout.", format_.name)
                        .with({"to", "dcp", "Write a format with shards"}));
    }
}

Placement PlannedWrite::placement() const {
    if (options_.layout) return place(source_, *options_.layout);
    return options_.like ? place_like(source_, *options_.like) : place_as_stored(source_, options_.saved_on);
}

void PlannedWrite::plan_writing() {
    if (options_.max_file_size && format_.has_shards) {
        throw Error(ErrorKind::usage,
                    refusal("file-for-each-rank", "{} has one file for each rank, so --max-file-size does not apply.",
                            format_.name)
                        .with({"layout", "LAYOUT", "Divide it among more ranks instead"}));
    }
    WriteOptions options{target_, std::nullopt, options_.max_file_size};
    if (options_.layout) options.model = options_.layout->model;
    Diagnostics layout_notices;
    if (format_.has_shards) {
        options.placement = placement();
        uncovered_ = options.placement->uncovered;
        layout_notices = options.placement->notices;
    }
    if (!uncovered_.empty()) {
        layout_notices.push_back(warning("no-rule",
                                         "No rule covers {}: {}. Each is stored once, and only fsdp cuts it.",
                                         counted(uncovered_.size(), "tensor"), quote_some(uncovered_))
                                     .about(uncovered_)
                                     .with({"rules", "FILE", "Say how to cut them"}));
    }
    writer_ = in_context(source_.label, [&] { return format_.make_writer(source_, options); });
    options.placement.reset();  // Like the plan, it may hold millions of boxes.
    plan_ = writer_->plan();
    prepend(plan_.notices, layout_notices);
    if (!plan_.is_folder && !target_.has_filename()) {
        throw Error(ErrorKind::usage, "{} names a folder, but the target is a single file", target_.string());
    }
}

void PlannedWrite::plan_side_files() {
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

void PlannedWrite::finish(const OutputFiles& files, const Receipts& receipts, Progress& progress) const {
    for (std::size_t i = 0; i < side_files_.size(); ++i) {
        copy_range(ByteRange::all_of(side_files_[i]), files[files.size() - side_files_.size() + i], 0, progress);
    }
    writer_->finish(files, receipts, progress);
}

}  // namespace shardwright
