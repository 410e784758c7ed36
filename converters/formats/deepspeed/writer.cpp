#include "core/engine/writer.h"

#include "converters/formats/deepspeed/deepspeed.h"
#include "converters/formats/deepspeed/rank_states.h"

namespace shardwright::deepspeed {
namespace {

/// Each file is composed twice, to plan it and to finish it, so that the pickles of many ranks need not be held.
class ZeroWriter final : public Writer {
public:
    ZeroWriter(const Checkpoint& checkpoint, bool is_run) : checkpoint_(checkpoint), states_(checkpoint) {
        if (is_run) tag_ = states_.run().tag_name();
        plan_.needs_checksums = true;
        plan_.tensors.resize(checkpoint.tensors.size());
        for_each_file([&](const RankArchive& archive, const std::string& name, int rank) {
            archive.plan(is_run ? tag_ + "/" + name : name, rank, plan_);
        });
        if (is_run) plan_.files.push_back({"latest", std::ssize(tag_)});
    }

    [[nodiscard]] const Plan& plan() const override { return plan_; }

    void finish(const OutputFiles& files, const Receipts& receipts, Progress& progress) const override {
        std::vector<std::size_t> next_shards(checkpoint_.tensors.size());
        std::size_t file = 0;
        for_each_file([&](const RankArchive& archive, const std::string&, int) {
            progress.throw_if_cancelled();
            archive.write(files[file++], receipts, next_shards, progress);
        });
        if (!tag_.empty()) files[file].write(0, tag_);
    }

private:
    void for_each_file(const std::function<void(const RankArchive&, const std::string& name, int rank)>& take) const {
        const auto compose = [&](const std::string& name, int rank, const std::function<void(RankArchive&)>& content) {
            RankArchive archive(checkpoint_);
            content(archive);
            archive.seal();
            take(archive, name, rank);
        };
        const SavedRun& run = states_.run();
        const bool is_stage_3 = run.first().stage == 3;
        for (int rank = 0; rank < (is_stage_3 ? states_.ranks() : 1); ++rank) {
            const int old_rank = rank % run.partitioning().ranks;
            const RankFile saved =
                old_rank == 0 ? run.model() : RankFile(run.file(TagFolder::model_file(old_rank)), old_rank);
            compose(is_stage_3 ? TagFolder::model_file(rank) : TagFolder::whole_model_file, rank,
                    [&](RankArchive& out) { states_.model_states(out, saved, rank); });
        }
        // They number the experts over all ranks, so they are the same in any layout.
        for (const std::string& name : run.tag().expert_files) {
            const RankFile saved(run.file(name), 0);
            compose(name, 0, [&](RankArchive& out) { out.dict_like(saved.root(), {}); });
        }
        for (int rank = 0; rank < states_.ranks(); ++rank) {
            compose(run.tag().optim_file(rank), rank, [&](RankArchive& out) { states_.optim_states(out, rank); });
        }
    }

    const Checkpoint& checkpoint_;
    RankStates states_;
    std::string tag_;  ///< Empty if the target is the tag's folder itself.
    Plan plan_;
};

}  // namespace

std::unique_ptr<Writer> make_tag_writer(const Checkpoint& checkpoint) {
    return std::make_unique<ZeroWriter>(checkpoint, false);
}

std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& /*options*/) {
    return std::make_unique<ZeroWriter>(checkpoint, true);
}

}  // namespace shardwright::deepspeed
