#include "converters/formats/file_sets.h"
#include "converters/formats/torch/assembler.h"
#include "converters/formats/torch/consolidated.h"
#include "converters/formats/torch/rank_files.h"
#include "converters/formats/torch/torch.h"

namespace shardwright::torch {
namespace {

const FileFamily& family() {
    static const FileFamily torch{{file_suffixes.begin(), file_suffixes.end()},
                                  {"pytorch_model.bin", "adapter_model.bin"},
                                  [](const ByteSource& file) { return starts_like_archive(file.head(32)); },
                                  open_one_file};
    return torch;
}

}  // namespace

Checkpoint open_one_file(const SharedSource& file) {
    Checkpoint checkpoint;
    checkpoint.label = file->label();
    Assembler assembler(checkpoint);
    assembler.add(file, unknown_rank, "");
    assembler.finish();
    if (assembler.has_distributed_tensors() && !checkpoint.damage.empty()) {
        checkpoint.damage.front().message +=
            " The file holds one rank's part: put all ranks' files in one folder, named as rank0.pt, rank1.pt and so "
            "on.";
    }
    return checkpoint;
}

bool detect(const Location& location) {
    return detect_model_files(location, family());
}

Checkpoint open(const Location& location) {
    std::optional<Checkpoint> joined = open_rank_files(location);
    if (!joined) joined = open_consolidated(location);
    return joined ? std::move(*joined) : open_model_files(location, family());
}

}  // namespace shardwright::torch
