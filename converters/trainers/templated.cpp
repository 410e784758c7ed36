// Lightning, and NeMo on top of it. A step's name is the user's template, filled with metrics.

#include <re2/re2.h>

#include <algorithm>
#include <map>

#include "converters/trainers/conventions.h"

namespace shardwright::runs {
namespace {

constexpr std::string_view file_suffix = ".ckpt";
constexpr std::string_view averaged_suffix = "-EMA";

/// Names hold dots, so only a known suffix is ever removed.
std::string without(std::string name, std::string_view suffix) {
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
    return name;
}

bool is_lightning_last(const std::string& name) {
    static const RE2 last(R"(last(-v\d+)?\.ckpt)");
    return RE2::FullMatch(name, last);
}

StepKind role_of(const std::string& name) {
    const std::string stem = without(name, file_suffix);
    if (stem.ends_with(averaged_suffix)) return StepKind::averaged;
    if (stem == "end" || stem.ends_with("-end")) return StepKind::end;
    return stem == "last" || stem.ends_with("-last") || is_lightning_last(name) ? StepKind::last : StepKind::ordinary;
}

fs::path marker_of(const fs::path& step) {
    const fs::path folder = step.parent_path();
    const std::string stem = without(without(step.filename().string(), file_suffix), averaged_suffix);
    return (is_rank_folder(folder.filename().string()) ? folder.parent_path() : folder) / (stem + "-unfinished");
}

template <typename Number>
std::optional<Number> match(const std::string& name, const RE2& pattern) {
    Number number{};
    return RE2::PartialMatch(name, pattern, &number) ? std::optional(number) : std::nullopt;
}

void read_metrics(Step& step, const std::string& name) {
    static const RE2 logged_step(R"((?:^|-)(?:global_)?step=(\d{1,18}))");
    static const RE2 any_step(R"((?:^|[^a-zA-Z])step[-_=]?(\d{1,18}))");
    static const RE2 samples(R"(consumed_samples=(\d+(?:\.\d+)?(?:e\+?\d+)?))");
    static const RE2 epoch(R"((?:^|[^a-zA-Z])epoch[-_=]?(\d{1,18}))");
    if (!step.number) step.number = match<std::int64_t>(name, logged_step);
    if (!step.number) step.number = match<std::int64_t>(name, any_step);
    if (!step.consumed_samples) step.consumed_samples = match<double>(name, samples);
    if (!step.epoch) step.epoch = match<std::int64_t>(name, epoch);
}

/// Takes the numbers from the name, then from the name that it links to, and only then from the saved state.
void describe(Step& step) {
    step.role = role_of(step.name());
    read_metrics(step, step.name());
    const fs::path saved = step.rank_files.empty() ? step.path : step.rank_files.front();
    if (!step.number) read_metrics(step, real_path(saved).filename().string());
    if (step.number) return;
    step.number = saved_integer(is_folder(saved) ? weights_of(saved) / "common.pt" : saved, "global_step");
}

/// Whether the name alone shows that a Lightning callback made this.
bool is_templated(const std::string& name) {
    static const RE2 metric(R"((step|epoch|consumed_samples)=\d)");
    static const RE2 file(R"((?:(?:.*[^a-zA-Z])?(?:step|epoch)[-_]?\d.*|hpc_ckpt_\d+)\.ckpt)");
    return role_of(name) >= StepKind::last || RE2::PartialMatch(name, metric) || RE2::FullMatch(name, file);
}

/// The folders, the .ckpt files, and the -last links that lead nowhere.
std::vector<std::string> entries_in(const fs::path& path, const Folder& folder) {
    std::vector<std::string> names = folder.folders();
    std::ranges::copy_if(folder.files(), std::back_inserter(names), [&](const std::string& name) {
        return name.ends_with(file_suffix) || (role_of(name) == StepKind::last && !is_there(path / name));
    });
    std::erase_if(names, [](const std::string& name) { return name.starts_with('.') || is_rank_folder(name); });
    return names;
}

void add_steps_of_ranks(Run& run, const Folder& folder) {
    std::vector<std::string> ranks;
    std::ranges::copy_if(folder.folders(), std::back_inserter(ranks), is_rank_folder);
    std::map<std::string, std::string> first_holders;
    for (const std::string& rank : ranks) {
        for (const std::string& name : entries_in(run.folder / rank, Folder(run.folder / rank))) {
            if (is_templated(name)) first_holders.try_emplace(name, rank);
        }
    }
    for (const auto& [name, holder] : first_holders) {
        Step& step = add_step(run, fs::path(holder) / name);
        step.path = run.folder / name;
        for (const std::string& rank : ranks) step.rank_files.push_back(run.folder / rank / name);
    }
}

/// Callbacks name their folders of pictures and samples by the same template.
bool may_be_a_save(const fs::path& path) {
    static const RE2 saved(R"(.*\.(distcp|metadata|pt|pth|bin|ckpt|safetensors)|metadata\.json)");
    const Folder folder(path);
    return folder.files().empty() || weights_of(path) != path ||
           std::ranges::any_of(folder.files(), [](const std::string& name) { return RE2::FullMatch(name, saved); });
}

bool find_nemo_steps(Run& run) {
    const Folder folder(run.folder);
    const auto is_marked = [&](const std::string& name) {
        return folder.has_file(marker_of(name).filename().string());
    };
    const auto is_nemos = [&](const std::string& name) {
        if (!name.ends_with(file_suffix)) {
            // A CheckpointManager uses the marker too, beside steps that are nothing but a number.
            static const RE2 managed(R"((step_)?\d+)");
            const bool is_managed = RE2::FullMatch(name, managed) && weights_of(run.folder / name) == run.folder / name;
            return (is_marked(name) && !is_managed) || role_of(name) >= StepKind::last ||
                   (is_templated(name) && may_be_a_save(run.folder / name));
        }
        return is_marked(name) || (role_of(name) >= StepKind::last && !is_lightning_last(name));
    };
    const std::vector<std::string> names = entries_in(run.folder, folder);
    add_steps_of_ranks(run, folder);
    if (run.steps.empty() && std::ranges::none_of(names, is_nemos)) return false;
    for (const std::string& name : names) {
        const fs::path path = run.folder / name;
        const bool is_step = name.ends_with(file_suffix) || is_nemos(name) || is_folder(path / "context") ||
                             weights_of(path) != path || is_there(path / "common.pt");
        if (is_step) add_step(run, name);
    }
    for (Step& step : run.steps) describe(step);
    return true;
}

bool find_lightning_steps(Run& run) {
    std::vector<std::string> names = entries_in(run.folder, Folder(run.folder));
    std::erase_if(names, [](const std::string& name) { return !name.ends_with(file_suffix); });
    if (std::ranges::none_of(names, is_templated)) return false;
    for (const std::string& name : names) describe(add_step(run, name));
    return true;
}

std::string sign_at(const fs::path& path) {
    if (is_folder(path)) return missing_index(weights_of(path));
    std::error_code failure;
    if (!is_there(path)) return fs::is_symlink(path, failure) ? "it is a link that leads nowhere" : "it is missing";
    return fs::file_size(path, failure) == 0 ? "it is empty" : "";
}

std::string templated_sign(const Step& step) {
    if (std::string sign = marker_sign(step.path); !sign.empty()) return sign;
    for (const fs::path& file : step.rank_files) {
        if (const std::string sign = sign_at(file); !sign.empty()) {
            return fmt::format("in {}, {}", file.parent_path().filename().string(), sign);
        }
    }
    return step.rank_files.empty() ? sign_at(step.path) : "";
}

Contents templated_contents(const Step& step) {
    if (!step.rank_files.empty()) {
        return {step.rank_files.front(), {step.rank_files.begin() + 1, step.rank_files.end()}};
    }
    // Under DeepSpeed, Lightning's .ckpt is a folder with one tag.
    const bool has_tag = step.name().ends_with(file_suffix) && is_folder(step.path / "checkpoint");
    return {has_tag ? step.path / "checkpoint" : step.path};
}

}  // namespace

const Convention nemo{"nemo", find_nemo_steps, templated_sign, templated_contents};
const Convention lightning{"lightning", find_lightning_steps, templated_sign, templated_contents};

fs::path weights_of(const fs::path& step) {
    for (const char* name : {"weights", "hf_adapter", "hf_weights"}) {
        if (is_folder(step / name)) return step / name;
    }
    return step;
}

fs::path step_around(const fs::path& path) {
    fs::path own = named(path);
    if (own.filename() != "weights" || !is_folder(own)) return own;
    return own.has_parent_path() ? own.parent_path() : real_path(".");
}

bool is_rank_folder(const std::string& name) {
    static const RE2 rank(R"(mp_rank_\d+|tp_rank_\d+_pp_rank_\d+|fsdp_shard_\d+)");
    return RE2::FullMatch(name, rank);
}

std::string marker_sign(const fs::path& step) {
    for (const fs::path& marker : {marker_of(step), marker_of(real_path(step))}) {
        if (is_there(marker)) return fmt::format("the marker {} is beside it", marker.filename().string());
    }
    return "";
}

Step lone_step(const fs::path& path) {
    Step step{path, &nemo};
    describe(step);
    return step;
}

}  // namespace shardwright::runs
