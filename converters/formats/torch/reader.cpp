#include "converters/containers/numpy.h"
#include "converters/formats/file_sets.h"
#include "converters/formats/torch/assembler.h"
#include "converters/formats/torch/consolidated.h"
#include "converters/formats/torch/item_files.h"
#include "converters/formats/torch/rank_files.h"
#include "converters/formats/torch/torch.h"

namespace shardwright::torch {
namespace {

const FileFamily& family() {
    static const FileFamily torch{
        {file_suffixes.begin(), file_suffixes.end()},
        {"pytorch_model.bin", "adapter_model.bin"},
        [](const ByteSource& file) { return starts_like_archive(file.head(32)) && !numpy::starts_like_npz(file); },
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

std::size_t next_position(const Checkpoint& checkpoint) {
    std::size_t position = 0;
    for (const Tensor& tensor : checkpoint.tensors) position = std::max(position, tensor.position + 1);
    for (const Item& item : checkpoint.items) position = std::max(position, item.position + 1);
    return position;
}

void add_state_file(Checkpoint& checkpoint, const SharedSource& file, const std::string& prefix) {
    Checkpoint state;
    Assembler assembler(state);
    assembler.add(file, unknown_rank, prefix);
    assembler.finish();
    state.require_sound();
    const std::size_t first = next_position(checkpoint);
    for (Tensor& tensor : state.tensors) checkpoint.tensors.emplace_back(std::move(tensor)).position += first;
    for (Item& item : state.items) checkpoint.items.emplace_back(std::move(item)).position += first;
}

bool detect(const Location& location) {
    return detect_model_files(location, family()) || is_item_index(location);
}

Checkpoint open(const Location& location) {
    std::optional<Checkpoint> joined = open_item_files(location);
    if (!joined) joined = open_rank_files(location);
    if (!joined) joined = open_consolidated(location);
    return joined ? std::move(*joined) : open_model_files(location, family());
}

}  // namespace shardwright::torch
