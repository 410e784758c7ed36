#include "converters/formats/file_sets.h"
#include "converters/formats/model_folder.h"
#include "converters/formats/safetensors/header.h"
#include "converters/formats/safetensors/safetensors.h"
#include "converters/formats/safetensors/slices.h"
#include "core/checkpoint/missing_files.h"

namespace shardwright::safetensors {
namespace {

Checkpoint open_one_file(const SharedSource& file) {
    Header header = read_header(*file, 0);
    Checkpoint checkpoint;
    checkpoint.label = file->label();
    SliceJoiner joiner(checkpoint);
    joiner.add(file, std::move(header), unknown_rank);
    joiner.finish();
    return checkpoint;
}

const FileFamily& family() {
    static const FileFamily safetensors{{file_suffixes.begin(), file_suffixes.end()},
                                        {"model.safetensors", "adapter_model.safetensors"},
                                        [](const ByteSource& file) { return looks_like_header(file, 0); },
                                        open_one_file};
    return safetensors;
}

}  // namespace

bool detect(const Location& location) {
    return detect_model_files(location, family());
}

Checkpoint open(const Location& location) {
    const std::vector<RankFile> slices = find_slice_files(location);
    if (slices.empty()) return open_model_files(location, family());

    Checkpoint checkpoint;
    checkpoint.label = location.folder->label("");
    SliceJoiner joiner(checkpoint);
    for (const RankFile& slice : slices) {
        open_part(checkpoint, *location.folder, slice.name, {},
                  [&](const SharedSource& file) { joiner.add(file, read_header(*file, 0), slice.rank); });
    }
    joiner.finish();
    std::set<int> ranks;
    for (const RankFile& slice : slices) ranks.insert(slice.rank);
    explain_holes(checkpoint, ranks, *ranks.rbegin() + 1);
    checkpoint.notices.push_back(
        note("ranks-unrecorded",
             "These files record neither whole shapes nor the number of ranks. If the last rank's file were lost, the "
             "tensors would only look smaller."));
    adopt_folder(checkpoint, *location.folder);
    return checkpoint;
}

}  // namespace shardwright::safetensors
