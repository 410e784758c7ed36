#include "converters/formats/deepspeed/rank_set.h"

#include <algorithm>
#include <unordered_set>

#include "core/base/parallel.h"
#include "core/base/sentence.h"
#include "core/base/text.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/storage/open_all.h"

namespace shardwright::deepspeed {
namespace {

constexpr std::size_t max_causes_told = 3;

}  // namespace

RankSet::RankSet(const Store& folder, int count, const std::function<std::string(int)>& name_of_file)
    : losses_(static_cast<std::size_t>(count)) {
    std::vector<std::string> names(losses_.size());
    for (int rank = 0; rank < count; ++rank) names[rank] = name_of_file(rank);
    files_ = open_all(folder, names);
}

void RankSet::read(const std::function<void(RankFile)>& take) {
    parallel_for(files_.size(), available_cores(), [&](std::size_t rank) {
        const SharedSource& file = files_[rank];
        try {
            if (is_placeholder(*file)) throw missing_rank(static_cast<int>(rank), file->label());
            take(RankFile(file, static_cast<int>(rank)));
        } catch (const Error& error) {
            losses_[rank] = {as_sentence(error.within(file->label()).what()),
                             memory_source("", file->name(), file->label())};
        }
    });
}

Tensor RankSet::stand_in(int rank, DType dtype, std::int64_t length) const {
    const Loss& loss = losses_[static_cast<std::size_t>(rank)];
    const auto fail = [cause = loss.cause](const Shard&, std::size_t) -> StoredArray {
        throw Error(ErrorKind::damaged, "{}", cause);
    };
    const std::vector<Shard> shards{{Box::whole({length}), loss.stand_in, rank}};
    return {{}, dtype, {length}, std::make_shared<StoredTensor>(dtype, Dims{length}, shards, fail), {}};
}

void RankSet::report_to(Checkpoint& checkpoint, const std::string& otherwise) const {
    checkpoint.files.insert(checkpoint.files.end(), files_.begin(), files_.end());
    std::unordered_set<const ByteSource*> lost;
    std::vector<std::string> sentences;
    std::vector<std::string> further_ranks;
    std::vector<std::string> labels;
    for (std::size_t rank = 0; rank < losses_.size(); ++rank) {
        if (!losses_[rank].stand_in) continue;
        lost.insert(losses_[rank].stand_in.get());
        labels.push_back(files_[rank]->label());
        if (sentences.size() < max_causes_told) {
            sentences.push_back(losses_[rank].cause);
        } else {
            further_ranks.push_back(std::to_string(rank));
        }
    }
    if (lost.empty()) return;
    if (!further_ranks.empty()) sentences.push_back(fmt::format("Further ranks lost: {}.", join(further_ranks, ", ")));

    std::vector<std::string> names;
    for (const Tensor& tensor : checkpoint.tensors) {
        const auto is_lost = [&](const Shard& shard) { return lost.contains(shard.file.get()); };
        if (std::ranges::any_of(tensor.source->shards(), is_lost)) names.push_back(tensor.name);
    }
    if (names.empty()) {
        sentences.emplace_back("The weights are all on other ranks, and can be read with --weights-only.");
        names.push_back(otherwise);
    } else {
        sentences.push_back(fmt::format("So {} cannot be read.", quote_some(names)));
    }
    checkpoint.damage.push_back({join(sentences, " "), std::move(names), DamageKind::file, std::move(labels)});
}

Error missing_rank(int rank, const std::string& label) {
    return {ErrorKind::damaged, "{}, the file of rank {}, is missing. Was the save or the copy interrupted?", label,
            rank};
}

}  // namespace shardwright::deepspeed
