#include "converters/api/replaceable.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <set>

#include "converters/formats/rank_names.h"
#include "converters/model/model_files.h"
#include "converters/model/side_file_kinds.h"
#include "converters/shardwright.h"
#include "converters/trainers/paths.h"
#include "converters/trainers/strays.h"
#include "core/base/error.h"
#include "core/base/stray_files.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/storage/local/in_place.h"

namespace shardwright::runs {
namespace {

namespace fs = std::filesystem;

/// What a trainer or a download leaves beside the tensors. Without those, it is no checkpoint.
bool is_companion_file(const std::string& name) {
    static const RE2 companion(
        // transformers, Accelerate, Lightning and verl
        R"((optimizer|scheduler|scaler|sampler|rng_state|random_states)(_\d+)?\.(pt|pth|bin|pkl)|training_args\.bin)"
        R"(|trainer_state\.json|(optim|extra_state)_world_size_\d+_rank_\d+\.pt|fsdp_config\.json|\.gitattributes)"
        R"(|meta\.pt|transformer_config\.json)"
        // Megatron, NeMo and DeepSpeed
        R"(|metadata\.json|integrity\.json|adapter_metadata\.json|latest_checkpointed_iteration\.txt|run_config\.yaml)"
        R"(|(latest_)?train_state\.pt|model_config\.yaml|latest|latest_universal|zero_to_(fp32|torch)\.py)"
        // Orbax
        R"(|commit_success\.txt|_strings\.json|metadata|metrics|process_\d+.*\.json)"
        // What NFS keeps of a deleted file
        R"(|\.nfs[0-9a-f]+)");
    return is_stray_name(name) || RE2::FullMatch(name, companion) || is_model_side_file(name);
}

/// Some kinds of side file take any stem, which is enough to copy a file but not to delete it: word2vec.model.
bool only_resembles_side_file(const fs::path& file) {
    static const RE2 of_tokenizer(R"((?i)token|piece|bpe|spm|vocab)");
    static const RE2 of_model(R"(^(?i:readme|model|use_policy|copying|licen|notice|third)|LICEN|NOTICE)");
    const std::string name = file.filename().string();
    const SideFileKind kind = side_file_kind(name);
    if (kind == SideFileKind::document) return !RE2::PartialMatch(name, of_model);
    if (kind != SideFileKind::vocabulary || !name.ends_with(".model") || RE2::PartialMatch(name, of_tokenizer)) {
        return false;
    }
    if (std::error_code ignored; !fs::is_regular_file(file, ignored)) return false;
    const std::string head = open_file(file)->head(8);
    return !head.starts_with('\n') && !head.starts_with("IQ== 0");  // SentencePiece and tiktoken.
}

/// `stem` without the numbers that tell the files of one save apart. A rank is one only beside rank 0, since
/// lora_rank8 and lora_rank16 are two saves.
std::string without_parts(std::string stem, const fs::path& folder) {
    static const RE2 part(R"(-\d+-of-\d+|^shard-\d+-)");
    static const RE2 rank(R"(((?:rank|^consolidated)[-_.]?)\d+)");
    for (std::string rewrite = R"(\10)"; rewrite.size() <= 8; rewrite += '0') {
        std::string first = stem;
        if (RE2::GlobalReplace(&first, rank, rewrite) == 0) break;
        if (is_there(folder / first)) {
            RE2::GlobalReplace(&stem, rank, "");
            break;
        }
    }
    if (!counts_saves(stem)) RE2::GlobalReplace(&stem, part, "");
    return stem;
}

/// The same text for all the files of one checkpoint's tensors and index, and "" for any other file.
std::string checkpoint_of_file(const fs::path& file) {
    static const RE2 distributed(R"(__\d+_\d+\.distcp|(__\d+)?\.metadata(\.tmp)?|common\.pt)");
    static const RE2 deepspeed(R"(.*[-_](model|optim)_states\.pt)");
    static const RE2 orbax(R"(_CHECKPOINT_METADATA|_METADATA|_sharding|manifest\.(ocdbt|[0-9a-f]{16}))");
    static const RE2 hdf5(R"((index|rank-\d+)\.h5)");
    const std::string name = file.filename().string();
    if (RE2::FullMatch(name, distributed)) return "megatron or dcp";
    if (RE2::FullMatch(name, deepspeed)) return "deepspeed";
    if (RE2::FullMatch(name, orbax)) return "orbax";
    if (RE2::FullMatch(name, hdf5)) return "hdf5";

    // Token files for training are .bin too.
    static const RE2 weights(R"((.*\.(?:safetensors|pt|pth|ckpt|h5|hdf5|keras|msgpack|nemo)|.*model.*\.bin))"
                             R"((?:\.index\.json)?)");
    std::string stem;
    if (is_companion_file(name) || !RE2::FullMatch(name, weights, &stem)) return "";
    return without_parts(std::move(stem), file.parent_path());
}

/// Likewise for a folder of chunks or of one rank's files.
std::string checkpoint_of_data_folder(const fs::path& path) {
    static const RE2 megatron(R"((mp|tp)_rank_\d+(_\d+|_pp_rank_\d+)*|.*_extra_state|rng_state)");
    static const RE2 orbax(R"(d|ocdbt\.process_.*|array_metadatas|descriptor)");
    const std::string name = path.filename().string();
    const bool is_in_orbax_item = is_there(path.parent_path() / "_METADATA") ||
                                  is_there(path.parent_path() / "_sharding") ||
                                  is_there(path.parent_path() / "checkpoint");
    if (is_there(path / ".zarray") || is_there(path / "zarr.json")) {
        return is_in_orbax_item ? "orbax" : "megatron or dcp";
    }
    if (RE2::FullMatch(name, megatron)) return "megatron or dcp";
    return is_in_orbax_item && RE2::FullMatch(name, orbax) ? "orbax" : "";
}

bool is_data_file(const std::string& name) {
    static const RE2 data(R"(\d+(\.\d+)*|[0-9a-f]{32}|\.zarray|\.zattrs|zarr\.json|manifest\..*|process_\d+|uuid-.*)"
                          R"(|descriptor\.pbtxt|(shard_[\d._]+|model_optim_rng|model_rng|distrib_optim)\.pt)"
                          R"(|model_weights\.ckpt|.*\.__lock)");
    return is_stray_name(name) || RE2::FullMatch(name, data);
}

bool has_step_metadata(const fs::path& folder) {
    return is_there(folder / "_CHECKPOINT_METADATA");
}

/// The paths at which the step that is being written has its parts, and side files in folders.
struct StepShape {
    std::string weights = {};
    std::set<std::string> paths = {};

    [[nodiscard]] bool leads_into(const std::string& folder) const {
        const auto next = paths.lower_bound(folder + "/");
        return next != paths.end() && next->starts_with(folder + "/");
    }

    [[nodiscard]] bool has_part_in(const std::string& folder) const {
        return std::ranges::any_of(paths, [&](const std::string& path) {
            return path.starts_with(folder + "/") && (path.ends_with('/') || !is_model_side_file(last_name(path)));
        });
    }

    [[nodiscard]] StepShape within(const std::string& folder) const {
        StepShape inner;
        for (const std::string& path : paths) {
            if (path.starts_with(folder + "/")) inner.paths.insert(path.substr(folder.size() + 1));
        }
        if (weights.starts_with(folder + "/")) inner.weights = weights.substr(folder.size() + 1);
        return inner;
    }
};

/// What a folder holds, by the names of its entries.
class Inventory {
public:
    /// `step` is the folder in it, if any, that its tracker stands for.
    Inventory(fs::path folder, std::string step, StepShape shape)
        : folder_(std::move(folder)), step_(std::move(step)), shape_(std::move(shape)) {
        for (const std::string& name : contents_of(folder_)) {
            is_real_folder(folder_ / name) && !is_stray_name(name) ? add_folder(name) : add_file(name);
        }
        // The parts of a step are one checkpoint, together with the weights beside them.
        if (checkpoints.empty() && !part_.empty()) checkpoints.emplace(part_, part_);
    }

    /// One entry of each.
    std::map<std::string, std::string> checkpoints;
    /// The entries that belong to none. A folder's name ends in a slash.
    std::vector<std::string> others;

private:
    [[nodiscard]] bool has(const char* name) const { return is_there(folder_ / name); }
    [[nodiscard]] bool is_trainers_step() const { return has("trainer_state.json") || has("random_states_0.pkl"); }

    /// Files that could be anybody's, but for what lies beside them: those of verl and of OLMo-core.
    [[nodiscard]] bool is_steps_own(const std::string& name) const {
        static const RE2 position(R"(data(_\d+)?\.pt)");
        if (RE2::FullMatch(name, position)) return has("fsdp_config.json") || has("actor/fsdp_config.json");
        return name == ".metadata.json" && has("model_and_optim");
    }

    void add_file(const std::string& name) {
        if (is_steps_own(name)) return;
        const bool is_other_part = shape_.paths.contains(name) && name != shape_.weights && !is_companion_file(name);
        if (is_other_part || (name == "pytorch_model_fsdp.bin" && is_trainers_step())) {
            part_ = name;
            return;
        }
        const bool is_orbax_aggregate = name == "checkpoint" && !is_there(folder_ / "checkpoint.index");
        if (const std::string checkpoint = is_orbax_aggregate ? "orbax" : checkpoint_of_file(folder_ / name);
            !checkpoint.empty()) {
            checkpoints.emplace(checkpoint, name);
        } else if (!is_companion_file(name) || only_resembles_side_file(folder_ / name)) {
            others.push_back(name);
        }
    }

    void add_folder(const std::string& name) {
        static const RE2 part(
            R"(weights|hf_weights|hf_adapter|model_weights|model|optim|optimizer(_\d+)?|tokenizer)"
            R"(|pytorch_model_fsdp(_\d+)?|model_and_optim|actor|huggingface|additional_chat_templates)");
        if (is_carried_whole(name)) return;
        const fs::path path = folder_ / name;
        if (const std::string checkpoint = checkpoint_of_data_folder(path); !checkpoint.empty()) {
            checkpoints.emplace(checkpoint, name + "/");
            add_data_folder(name);
        } else if (name == step_ || RE2::FullMatch(name, part) || shape_.leads_into(name) ||
                   has_step_metadata(folder_) || (is_there(path / "_METADATA") && !has_step_metadata(path))) {
            add_part(name);
        } else if (!contents_of(path).empty()) {
            others.push_back(name + "/");
        }
    }

    /// NeMo's context, OLMo-core's state, and the records of `hf download`.
    [[nodiscard]] bool is_carried_whole(const std::string& name) const {
        if (name == ".cache") return contents_of(folder_ / name) == std::vector<std::string>{"huggingface"};
        if (name == "train" && has(".metadata.json") && has("model_and_optim")) {
            static const RE2 of_rank(R"(rank\d+\.pt)");
            return std::ranges::all_of(contents_of(folder_ / name),
                                       [](const std::string& file) { return RE2::FullMatch(file, of_rank); });
        }
        return name == "context" && (is_there(folder_ / name / "io.json") || is_there(folder_ / name / "model.yaml"));
    }

    void add_data_folder(const std::string& name) {
        for (const std::string& inner : contents_of(folder_ / name)) {
            const std::string path = fmt::format("{}/{}", name, inner);
            if (is_real_folder(folder_ / path)) {
                add_data_folder(path);
            } else if (!is_data_file(inner)) {
                others.push_back(path);
            }
        }
    }

    /// Weights in a folder are another checkpoint than those beside it. Other parts belong to whichever there is.
    [[nodiscard]] bool stands_apart(const std::string& name, const Inventory& inner) const {
        static const RE2 with_weights(R"(.*weights|hf_adapter|model|model_and_optim|actor|iter_\d+|release)");
        if (inner.checkpoints.size() > 1) return true;
        if (shape_.has_part_in(name) && !shape_.weights.starts_with(name + "/")) return false;
        if (shape_.leads_into(name) && inner.checkpoints.size() == 1) return true;
        if (has_step_metadata(folder_)) return !inner.checkpoints.empty() && !inner.checkpoints.contains("orbax");
        return RE2::FullMatch(name, with_weights) || (name.starts_with("pytorch_model_fsdp") && !is_trainers_step());
    }

    void add_part(const std::string& name) {
        const Inventory inner(folder_ / name, "", shape_.within(name));
        for (const std::string& other : inner.others) others.push_back(fmt::format("{}/{}", name, other));
        // A folder such as model/ that holds no tensors is the user's own, whatever its files are called.
        static const RE2 of_assets("tokenizer|huggingface|additional_chat_templates");
        if (inner.checkpoints.empty() && !RE2::FullMatch(name, of_assets) && name != step_) {
            for (const std::string& file : contents_of(folder_ / name)) {
                const std::string path = fmt::format("{}/{}", name, file);
                if (is_model_side_file(file) && !shape_.paths.contains(path)) others.push_back(path);
            }
        }
        if (stands_apart(name, inner)) {
            for (const auto& [checkpoint, entry] : inner.checkpoints) {
                checkpoints.emplace(fmt::format("{}/{}", name, checkpoint), fmt::format("{}/{}", name, entry));
            }
        } else if (!inner.checkpoints.empty()) {
            part_ = name + "/";
        }
    }

    fs::path folder_;
    std::string step_;
    StepShape shape_;
    std::string part_;
};

/// The files that a reader takes for the checkpoint at `path` or for its side files. Nothing
/// if no reader can open it.
std::optional<std::set<fs::path>> files_as_opened(const fs::path& path) {
    try {
        const Checkpoint checkpoint = open_checkpoint(Location::of(path), formats());
        std::set<fs::path> files;
        const auto add = [&](const SharedSource& file) { files.insert(fs::path(file->label()).lexically_normal()); };
        // A reader takes two saves in one folder for one that is damaged. Only an index can miss a file.
        const auto is_missing = [](const SharedSource& file) { return is_placeholder(*file); };
        if (checkpoint.damage.empty() || std::ranges::any_of(checkpoint.files, is_missing)) {
            std::ranges::for_each(checkpoint.files, add);
        }
        std::ranges::for_each(checkpoint.side_files, add);
        return files;
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.kind() == ErrorKind::cancelled) throw;
        return std::nullopt;
    }
}

bool is_wholly_among(const fs::path& path, const std::set<fs::path>& files) {
    if (only_resembles_side_file(path)) return false;
    if (!is_real_folder(path)) {
        return files.contains(path.lexically_normal()) || is_stray_name(path.filename().string());
    }
    return std::ranges::all_of(contents_of(path),
                               [&](const auto& name) { return is_wholly_among(path / name, files); });
}

[[noreturn]] void refuse_target(Code code, const fs::path& path, std::string_view why) {
    throw Error(
        ErrorKind::usage,
        refusal(code, "{} {}, so it is left alone. Only a path that is new, empty or one checkpoint can be written to.",
                path.string(), why)
            .in_file(path.string()));
}

void require_checkpoint_file(const fs::path& path) {
    static const RE2 piece(R"(.*-\d+-of-\d+\..*|.*\.distcp|.*\.metadata|.*\.index\.json|.*_states\.pt)");
    const std::string name = path.filename().string();
    if (RE2::FullMatch(name, piece)) refuse_target("target-not-a-checkpoint", path, "is only a piece of a checkpoint");
    // A torch.save file may have any name, and starts with this member however damaged the rest is.
    const std::string head = open_file(path)->head(512);
    const bool is_torch_zip = head.starts_with("PK") && head.find("/data.pkl") != std::string::npos;
    if (head.empty() || is_torch_zip || !checkpoint_of_file(path).empty() || files_as_opened(path)) return;
    refuse_target("target-not-a-checkpoint", path, "is not a checkpoint");
}

/// A name that trainers give stands for a checkpoint however damaged it is. A suffix alone does not: tokens.pt.
bool shows_a_checkpoint(const fs::path& entry) {
    static const RE2 usual(
        R"(((adapter|pytorch|diffusion_pytorch|tf|flax)_)?model([-._].*)?|(consolidated|checkpoint|ckpt|weights).*|)"
        R"((rank|shard)[-_]?\d.*|.*\.(safetensors|ckpt|nemo|distcp|json)|[_.].*|.*_states\.pt|common\.pt|)"
        R"(index\.h5|manifest\..*)");
    if (std::error_code ignored; !fs::is_regular_file(entry, ignored)) return true;
    if (RE2::FullMatch(entry.filename().string(), usual)) return true;
    const SharedSource file = open_file(entry);
    return file->size() == 0 || starts_as_saved_tensors(*file) || files_as_opened(entry);
}

[[noreturn]] void refuse_run(const Run& run) {
    std::vector<std::string> names(run.steps.size());
    std::ranges::transform(run.steps, names.begin(), &Step::name);
    refuse_target("target-is-run", run.folder.label(),
                  fmt::format("is a run of {} ({})", counted(names.size(), "step"), quote_some(names)));
}

/// The step that `folder` stands for, or "". Throws if it is a run that is more than that.
std::string only_step_in(const fs::path& folder) {
    const std::optional<Run> run = run_in(folder_at(folder));
    if (!run || run->steps.empty()) return "";
    // Megatron and DeepSpeed write their trackers last, and are given the root to load one checkpoint.
    std::string name = run->steps.front().name;
    const bool is_tracked = !run->tracker.empty() || name.starts_with("iter_") || name.starts_with("global_step");
    // So is Tunix, for weights that were converted and have seen no training.
    if (run->steps.size() == 1 && name == "0" && fs::exists(folder / name / "model_params")) return name;
    if (run->steps.size() > 1 || (!is_tracked && is_folder(folder / name))) refuse_run(*run);
    return is_tracked ? name : "";
}

void require_one_checkpoint(const fs::path& path, const StepShape& shape) {
    if (!is_there(path)) return;  // A link that leads nowhere.
    if (!is_folder(path)) return require_checkpoint_file(path);

    // Megatron writes its tracker last, so an unfinished release/ has none.
    const std::string step = only_step_in(path);
    Inventory found(path, step.empty() ? "release" : step, shape);
    if (found.checkpoints.size() == 1 && !shows_a_checkpoint(path / found.checkpoints.begin()->second)) {
        found.others.push_back(found.checkpoints.begin()->second);
        found.checkpoints.clear();
    }
    if (found.checkpoints.size() == 1 && found.others.empty()) return;
    if (!found.checkpoints.empty()) {
        // A reader knows sets of files under other names, and a config names more side files.
        std::set<fs::path> own = files_as_opened(path).value_or(std::set<fs::path>());
        for (const std::string& name : model_files_in(*folder_store(path))) {
            own.insert((path / name).lexically_normal());
        }
        std::erase_if(found.others, [&](const std::string& name) { return is_wholly_among(named(path / name), own); });
        const auto is_opened = [&](const auto& entry) {
            return own.contains((path / entry.second).lexically_normal());
        };
        if (std::ranges::all_of(found.checkpoints, is_opened)) found.checkpoints = {*found.checkpoints.begin()};
    }
    if (!found.others.empty()) {
        refuse_target("target-not-a-checkpoint", path,
                      fmt::format("holds other things than a checkpoint's files ({})", quote_some(found.others)));
    }
    if (found.checkpoints.empty()) {
        const std::vector<std::string> names = contents_of(path);
        if (std::ranges::all_of(names, is_stray_name)) return;
        refuse_target("target-not-a-checkpoint", path, fmt::format("holds no checkpoint, but {}", quote_some(names)));
    }
    if (found.checkpoints.size() == 1) return;
    std::vector<std::string> entries;
    entries.reserve(found.checkpoints.size());
    for (const auto& [checkpoint, entry] : found.checkpoints) entries.push_back(entry);
    refuse_target("target-is-run", path,
                  fmt::format("holds {} ({})", counted(entries.size(), "checkpoint"), quote_some(entries)));
}

}  // namespace
}  // namespace shardwright::runs

void shardwright::require_replaceable(const std::filesystem::path& path) {
    runs::require_one_checkpoint(path, {});
}

shardwright::ReplaceGuard shardwright::guard_for(const Checkpoint& result, std::span<const std::string> written) {
    runs::StepShape shape{.paths = {written.begin(), written.end()}};
    if (!written.empty()) shape.weights = written.front();
    for (const SharedSource& file : result.side_files) {
        const bool is_in_folder = !result.parts.empty() && file->name().find('/') != std::string::npos;
        if (is_in_folder || result.is_in_other_part(file->name())) shape.paths.insert(file->name());
    }
    return [shape](const std::filesystem::path& path) { runs::require_one_checkpoint(path, shape); };
}
