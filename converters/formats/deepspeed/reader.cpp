#include <algorithm>

#include "converters/formats/deepspeed/deepspeed.h"
#include "converters/formats/deepspeed/experts.h"
#include "converters/formats/deepspeed/model_ranks.h"
#include "converters/formats/deepspeed/model_states.h"
#include "converters/formats/deepspeed/optim_states.h"
#include "converters/formats/deepspeed/tag_folder.h"
#include "converters/formats/model_folder.h"
#include "converters/formats/replicas.h"
#include "core/base/text.h"
#include "core/checkpoint/missing_files.h"
#include "core/checkpoint/soundness.h"

namespace shardwright::deepspeed {
namespace {

void refuse_unmerged(const Store& folder, const std::string& kind) {
    if (kind.empty()) return;
    throw Error(
        ErrorKind::unsupported,
        "{} is {} DeepSpeed checkpoint, whose files are not merged. Name one of its .pt files to open that alone.",
        folder.label(""), kind);
}

/// The file that names the parameters. Nothing can be listed without it.
RankFile first_model_file(const Store& folder, bool is_per_rank, const std::string& missing_ranks = "") {
    const std::string name = is_per_rank ? TagFolder::model_file(0) : TagFolder::whole_model_file;
    const SharedSource file = folder.find(name);
    if (file) return {file, 0};
    throw Error(ErrorKind::damaged, "{}{}{}", missing_rank(0, folder.label(name)).what(),
                missing_ranks.empty() ? "" : " ", missing_ranks)
        .at({.files = {folder.label(name)}});
}

/// The lowest rank that can be read. If none can, the error is that of the lowest.
Partition first_partition(const Store& folder, const TagFolder& tag) {
    const auto read = [&](int rank) { return Partition(RankFile(folder.open(tag.optim_file(rank)), rank)); };
    for (const int rank : tag.optim_ranks) {
        try {
            return read(rank);
        } catch (const Error& error) {
            if (error.kind() == ErrorKind::unsupported) throw;
        }
    }
    return read(*tag.optim_ranks.begin());
}

/// If only experts are trained, no vector is cut over all ranks.
int ranks_of_save(const TagFolder& tag, const Partition& first, const RankFile& model) {
    const ValueRef stated = optional_member(model.root(), "dp_world_size");
    if (!stated.is(ValueKind::integer) || !has_experts(tag, model.root())) return first.rank_count;
    return static_cast<int>(std::clamp<std::int64_t>(stated.as_integer(), first.rank_count, max_ranks));
}

/// Saving under a tag that is there already leaves the earlier files that it does not overwrite.
void require_one_save(const Store& folder, const TagFolder& tag, const Partition& first, int ranks) {
    const int last_rank = *tag.optim_ranks.rbegin();
    if (tag.optim_prefixes.size() > 1) {
        throw Error(ErrorKind::damaged,
                    "{} holds optim_states files both with and without 'bf16_' in front. Move one save elsewhere.",
                    folder.label(""));
    }
    if (last_rank >= ranks) {
        throw Error(ErrorKind::damaged, "{} is of a save by {} ranks, but {} lies beside it. Move one save elsewhere.",
                    first.file.source()->label(), ranks, tag.optim_file(last_rank));
    }
}

void require_few_missing(const TagFolder& tag, const Partition& first, int ranks) {
    if (ranks - std::ssize(tag.optim_ranks) <= max_missing_ranks) return;
    throw Error(ErrorKind::damaged, "{} is of a save by {} ranks, but the files of only {} are there.",
                first.file.source()->label(), ranks, tag.optim_ranks.size());
}

Checkpoint open_without_zero(const Store& folder, const TagFolder& tag) {
    const bool is_per_rank = !tag.model_ranks.empty();
    RankFile model = first_model_file(folder, is_per_rank);
    refuse_unmerged(folder, unmerged_kind_of(model.root()));
    if (is_per_rank || optional_member(model.root(), "param_shapes")) {
        throw Error(
            ErrorKind::damaged, "{} was saved with ZeRO, but every rank's optim_states file is missing.{}",
            folder.label(""),
            is_per_rank ? "" : fmt::format(" Name {} to open the weights that it holds.", model.source()->name()));
    }
    Checkpoint checkpoint;
    checkpoint.label = folder.label("");
    checkpoint.files = {model.source()};
    checkpoint.is_format_default_target = false;
    ExpertFiles experts;
    in_context(model.source()->label(), [&] {
        experts = ExpertFiles(folder, tag, model.root());
        add_model(checkpoint, model, 0, {}, experts.state());
        add_values(checkpoint, model, 0);
    });
    if (has_experts(tag, model.root())) add_expert_optimizers(checkpoint, folder, tag);
    check_index(checkpoint);
    experts.report_to(checkpoint);
    return checkpoint;
}

Checkpoint open_zero(const Store& folder, const TagFolder& tag) {
    Partition first = first_partition(folder, tag);
    const int stage = first.stage;
    RankFile model = first_model_file(folder, stage == 3, describe_missing_ranks(tag.optim_ranks, first.rank_count));
    refuse_unmerged(folder, unmerged_kind_of(model.root()));
    const int ranks = ranks_of_save(tag, first, model);
    require_one_save(folder, tag, first, ranks);
    require_few_missing(tag, first, ranks);

    Checkpoint checkpoint;
    checkpoint.label = folder.label("");
    RankSet optim_files(folder, ranks, [&](int rank) { return tag.optim_file(rank); });
    RankSet model_files(folder, stage == 3 ? ranks : 0, TagFolder::model_file);
    if (stage < 3) checkpoint.files = {model.source()};

    const std::string& label = model.source()->label();
    OptimStates optim = in_context(label, [&] { return OptimStates(std::move(first), std::move(optim_files), model); });
    checkpoint.mesh = mesh_of(ranks, optim.partitioning().expert_ranks(), optim.partitioning().is_data_first);
    const ExpertFiles experts = in_context(label, [&] { return ExpertFiles(folder, tag, model.root()); });
    const ModelRanks others = in_context(label, [&] { return read_model_ranks(model, model_files); });
    in_context(label, [&] {
        std::vector<Tensor> merged = optim.master_weights();
        merged.insert(merged.end(), others.frozen.begin(), others.frozen.end());
        add_model(checkpoint, model, stage, merged, experts.state());
        report_differing_copies(checkpoint, others.differing);
    });
    in_context(checkpoint.label, [&] { optim.add_optimizer(checkpoint); });
    const auto is_shared = [&](const std::string& key) { return !others.own_keys.contains(key); };
    in_context(label, [&] { add_values(checkpoint, model, stage, is_shared); });
    add_each_ranks_values(checkpoint, model_files, others.own_keys);

    check_index(checkpoint);
    model_files.report_to(checkpoint, "extra_state.*");
    optim.files().report_to(checkpoint, "optimizer.*");
    experts.report_to(checkpoint);
    // Some releases write them under ZeRO too, with nothing in them.
    for (const int rank : tag.expert_optim_ranks) {
        checkpoint.files.push_back(folder.open(TagFolder::expert_optim_file(rank)));
    }
    return checkpoint;
}

Checkpoint open_tag(const Store& folder) {
    const TagFolder tag = TagFolder::scan(folder);
    refuse_unmerged(folder, tag.unmerged_kind);
    Checkpoint checkpoint = tag.optim_ranks.empty() ? open_without_zero(folder, tag) : open_zero(folder, tag);
    adopt_folder(checkpoint, folder);
    return checkpoint;
}

bool is_merged(const Store& folder, const TagFolder& tag) {
    if (!tag.unmerged_kind.empty() || (tag.optim_ranks.empty() && tag.model_ranks.empty())) return false;
    try {
        return unmerged_kind_of(first_model_file(folder, !tag.model_ranks.empty()).root()).empty();
    } catch (const Error&) {
        return true;  // `open` explains.
    }
}

}  // namespace

bool detect(const Location& location) {
    if (!location.file.empty() && !location.file.ends_with("_states.pt")) return false;
    const Store& folder = *location.folder;
    const TagFolder tag = TagFolder::scan(folder);
    if (!location.file.empty()) return tag.files.contains(location.file) && is_merged(folder, tag);
    // A published model may have a training run's model_states file left beside its own weights.
    const bool is_published = folder.has_file("pytorch_model.bin") || folder.has_file("pytorch_model.bin.index.json");
    return !tag.optim_ranks.empty() || (!tag.files.empty() && !is_published);
}

void add_unlisted_checksums(Checkpoint& checkpoint) {
    if (checkpoint.format != "deepspeed" || !checkpoint.damage.empty()) return;
    for (const SharedSource& file : checkpoint.files) {
        if (!file->name().ends_with("model_states.pt")) continue;
        std::ranges::move(torch::storage_checksums(file), std::back_inserter(checkpoint.checksums));
    }
}

Checkpoint open(const Location& location) {
    const Store& folder = *location.folder;
    if (const SharedSource latest = TagFolder::scan(folder).files.empty() ? folder.find("latest") : nullptr) {
        if (auto inner = folder.subfolder(std::string(trim(latest->head(255))))) return open_tag(*inner);
    }
    return open_tag(folder);
}

}  // namespace shardwright::deepspeed
