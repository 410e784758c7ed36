// Trainers whose latest step is the one with the highest number.

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "converters/trainers/conventions.h"
#include "core/base/text.h"

namespace shardwright::runs {
namespace {

bool add_matching_folders(Run& run, const RE2& pattern) {
    const Folder folder(run.folder);
    for (const std::string& name : folder.folders()) {
        if (std::int64_t number = 0; RE2::FullMatch(name, pattern, &number)) add_step(run, name, number);
    }
    return !run.steps.empty();
}

bool find_transformers_steps(Run& run) {
    static const RE2 pattern(R"(checkpoint-(\d{1,18}))");
    return add_matching_folders(run, pattern);
}

std::string transformers_sign(const Step& step) {
    const fs::path state = step.path / "trainer_state.json";
    if (const Folder folder(step.path); !folder.has_file("trainer_state.json")) {
        // accelerate's save_state uses these names too, and ends with the generators' states.
        return folder.file_like("random_states_*.pkl").empty() ? "it has no trainer_state.json, which is written last"
                                                               : "";
    }
    const SharedSource file = open_file(state);
    const std::int64_t tail = std::min<std::int64_t>(file->size(), 16);
    // The file is indented, so an inner object's brace has a space before it.
    const std::string end = file->read(file->size() - tail, tail);
    const bool is_closed = trim(end).ends_with('}') && !end.substr(0, end.rfind('}')).ends_with("  ");
    return is_closed ? "" : "its trainer_state.json is cut short";
}

/// Under DeepSpeed or FSDP the state is in folders of its own, and there may be no model file beside them.
Contents transformers_contents(const Step& step) {
    const Folder folder(step.path);
    Contents contents;
    for (const char* glob : {"model*.safetensors*", "pytorch_model*.bin*", "adapter_model*"}) {
        if (!folder.file_like(glob).empty()) contents.weights = step.path;
    }
    for (const char* glob : {"global_step*", "pytorch_model_fsdp*", "optimizer_*"}) {
        const std::string name = folder.folder_like(glob);
        if (name.empty()) continue;
        if (contents.weights.empty() && !name.starts_with("optimizer")) {
            contents.weights = step.path / name;
        } else {
            contents.companions.push_back(step.path / name);
        }
    }
    const bool has_optimizer = !folder.file_like("*optimizer*").empty() || !folder.folders().empty();
    if (contents.weights.empty()) {
        contents.weights = step.path;
        if (folder.folders().empty()) contents.lack = "it has no model file";
    } else if (folder.has_file("scheduler.pt") && !has_optimizer) {
        contents.lack = "it has scheduler.pt, but no optimizer.pt";
    }
    return contents;
}

bool find_torchtitan_steps(Run& run) {
    static const RE2 pattern(R"(step-(\d{1,18}))");
    // Other loops use these names too, for a torch.save file in each.
    const auto is_torch_save = [](const Step& step) {
        const Folder folder(step.path);
        return !folder.file_like("*.pt").empty() && folder.file_like("*.distcp").empty();
    };
    return add_matching_folders(run, pattern) && std::ranges::none_of(run.steps, is_torch_save);
}

std::string torchtitan_sign(const Step& step) {
    const Folder folder(step.path);
    if (!folder.file_like("*.metadata").empty() || folder.has_file("model.safetensors.index.json")) return "";
    return "it has neither .metadata nor model.safetensors.index.json";
}

/// Other words are left alone: rank_0 and shard_1 are parts of one checkpoint, not steps.
bool find_numbered_steps(Run& run) {
    static const RE2 pattern(R"((?:global_step|step|checkpoint|ckpt)[-_]?(\d{1,18}))");
    if (add_matching_folders(run, pattern)) return true;
    static const RE2 bare_number(R"((\d{1,18}))");
    // Folders that count from 0 without a gap are more likely ranks.
    const auto is_a_step = [&](const Step& step) {
        return step.number >= std::ssize(run.steps) && is_there(step.path / ".metadata");
    };
    return add_matching_folders(run, bare_number) && std::ranges::any_of(run.steps, is_a_step);
}

std::string numbered_sign(const Step& step) {
    if (std::string sign = marker_sign(step.path); !sign.empty()) return sign;
    const Folder folder(step.path);
    for (const std::string& part : folder.folders()) {
        if (Folder(step.path / part).file_like("*.distcp").empty()) continue;
        if (const std::string sign = missing_index(step.path / part); !sign.empty()) {
            return fmt::format("in {}, {}", part, sign);
        }
    }
    return missing_index(step.path);
}

constexpr const char* orbax_metadata = "_CHECKPOINT_METADATA";
constexpr const char* orbax_temporary = ".orbax-checkpoint-tmp";

bool is_orbax_item(const fs::path& folder) {
    return is_there(folder / "_METADATA") || (is_there(folder / "checkpoint") && !is_folder(folder / "checkpoint"));
}

bool is_orbax_step(const fs::path& step) {
    if (step.filename().string().find(orbax_temporary) != std::string::npos) return true;
    if (is_there(step / orbax_metadata) || is_orbax_item(step)) return true;
    return std::ranges::any_of(Folder(step).folders(), [&](const auto& item) { return is_orbax_item(step / item); });
}

/// Names such as mp_rank_00 have a step's form too, so one folder with each prefix must show that it is Orbax's.
bool find_orbax_steps(Run& run) {
    static const RE2 pattern(R"((.*_)?0*(\d{1,18})(?:\.orbax-checkpoint-tmp.*)?)");
    const Folder folder(run.folder);
    if (folder.has_file(orbax_metadata) || folder.has_file("_METADATA")) return false;
    std::set<std::string> prefixes;
    std::string prefix;
    std::int64_t number = 0;
    for (const std::string& name : folder.folders()) {
        if (!RE2::FullMatch(name, pattern, &prefix) || prefixes.contains(prefix)) continue;
        if (is_orbax_step(run.folder / name)) prefixes.insert(prefix);
    }
    for (const std::string& name : folder.folders()) {
        if (RE2::FullMatch(name, pattern, &prefix, &number) && prefixes.contains(prefix)) add_step(run, name, number);
    }
    return !run.steps.empty();
}

std::string orbax_sign(const Step& step) {
    // The file is searched, not parsed: the user's metadata after the time may be of any size.
    static const RE2 commit_time(R"re("commit_timestamp_nsecs"\s*:\s*\d)re");
    if (step.name().find(orbax_temporary) != std::string::npos) return "it still has Orbax's temporary name";
    if (std::string sign = marker_sign(step.path); !sign.empty()) return sign;
    const Folder folder(step.path);
    if (folder.is_empty()) return "it is empty";
    if (const std::string item = folder.folder_like(fmt::format("*{}*", orbax_temporary)); !item.empty()) {
        return fmt::format("its item {} still has Orbax's temporary name", item);
    }
    if (folder.has_file("commit_success.txt") || !folder.has_file(orbax_metadata)) return "";
    if (RE2::PartialMatch(text_of(step.path / orbax_metadata), commit_time)) return "";
    return "it has neither a commit time nor commit_success.txt";
}

}  // namespace

const Convention transformers{"transformers", find_transformers_steps, transformers_sign, transformers_contents};
const Convention torchtitan{"torchtitan", find_torchtitan_steps, torchtitan_sign, whole_step};
const Convention numbered{"numbered", find_numbered_steps, numbered_sign, whole_step};
const Convention orbax{"orbax", find_orbax_steps, orbax_sign, whole_step};

}  // namespace shardwright::runs
