// Lightning, and NeMo on top of it. A step's name is the user's template, filled with metrics.

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>
#include <map>

#include "converters/trainers/naming.h"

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

std::string marker_of(const std::string& name) {
    return without(without(name, file_suffix), averaged_suffix) + "-unfinished";
}

bool has_marker(const Folder& folder, const std::string& name) {
    return folder.has_file(marker_of(name)) ||
           (is_rank_folder(folder.name()) && folder.parent().first.has_file(marker_of(name)));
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

/// The folders, the .ckpt files, and the -last links that lead nowhere.
std::vector<std::string> entries_in(const Folder& folder) {
    std::vector<std::string> names = folder.folders();
    std::ranges::copy_if(folder.files(), std::back_inserter(names), [&](const std::string& name) {
        return name.ends_with(file_suffix) || (role_of(name) == StepKind::last && !folder.holds(name));
    });
    std::erase_if(names, [](const std::string& name) { return name.starts_with('.') || is_rank_folder(name); });
    return names;
}

void add_steps_of_ranks(Run& run) {
    std::vector<std::string> ranks;
    std::ranges::copy_if(run.folder.folders(), std::back_inserter(ranks), is_rank_folder);
    std::map<std::string, std::string> first_holders;
    for (const std::string& rank : ranks) {
        for (const std::string& name : entries_in(run.folder / rank)) {
            if (is_templated(name)) first_holders.try_emplace(name, rank);
        }
    }
    for (const auto& [name, holder] : first_holders) {
        Step& step = run.add(fmt::format("{}/{}", holder, name));
        step.name = name;
        for (const std::string& rank : ranks) step.rank_files.push_back(fmt::format("{}/{}", rank, name));
    }
}

/// Callbacks name their folders of pictures and samples by the same template.
bool may_be_a_save(const Folder& folder) {
    static const RE2 saved(R"(.*\.(distcp|metadata|pt|pth|bin|ckpt|safetensors)|metadata\.json)");
    return folder.files().empty() || !weights_in(folder).empty() || folder.has_like(saved);
}

bool is_nemos(const Folder& folder, const std::string& name) {
    const bool is_marked = folder.has_file(marker_of(name));
    if (name.ends_with(file_suffix)) return is_marked || (role_of(name) >= StepKind::last && !is_lightning_last(name));
    // A CheckpointManager uses the marker too, beside steps that are nothing but a number.
    static const RE2 managed(R"((step_)?\d+)");
    if (is_marked && (!RE2::FullMatch(name, managed) || !weights_in(folder / name).empty())) return true;
    return role_of(name) >= StepKind::last || (is_templated(name) && may_be_a_save(folder / name));
}

}  // namespace

bool is_templated(const std::string& name) {
    static const RE2 metric(R"((step|epoch|consumed_samples)=\d)");
    static const RE2 file(R"((?:(?:.*[^a-zA-Z])?(?:step|epoch)[-_]?\d.*|hpc_ckpt_\d+)\.ckpt)");
    return role_of(name) >= StepKind::last || RE2::PartialMatch(name, metric) || RE2::FullMatch(name, file);
}

/// Takes the numbers from the name, then from the name that it links to, and only then from the saved state.
void read_template(Step& step) {
    step.role = role_of(step.name);
    read_metrics(step, step.name);
    const std::string& saved = step.rank_files.empty() ? step.name : step.rank_files.front();
    if (!step.number) read_metrics(step, step.around.follow(saved).second);
    if (step.number) return;
    const Folder folder = step.own ? step.own : step.around / saved;
    const Folder weights = folder / weights_in(folder);
    step.number = folder ? weights.saved_integer(weights.has_file("meta.pt") ? "meta.pt" : "common.pt", "global_step")
                         : step.around.saved_integer(saved, "global_step");
}

bool find_nemo_steps(Run& run) {
    const Folder& folder = run.folder;
    const std::vector<std::string> names = entries_in(folder);
    add_steps_of_ranks(run);
    if (run.steps.empty() && std::ranges::none_of(names, [&](const auto& name) { return is_nemos(folder, name); })) {
        return false;
    }
    const auto has_its_files = [](const Folder& step) {
        return step.has_folder("context") || step.has_file("common.pt") || !weights_in(step).empty();
    };
    for (const std::string& name : names) {
        if (name.ends_with(file_suffix) || is_nemos(folder, name) || has_its_files(folder / name)) run.add(name);
    }
    for (Step& step : run.steps) read_template(step);
    return true;
}

bool find_lightning_steps(Run& run) {
    std::vector<std::string> names = entries_in(run.folder);
    std::erase_if(names, [](const std::string& name) { return !name.ends_with(file_suffix); });
    if (std::ranges::none_of(names, is_templated)) return false;
    for (const std::string& name : names) read_template(run.add(name));
    return true;
}

std::string templated_sign(const Step& step, const Folder& folder) {
    for (const std::string& file : step.rank_files) {
        const Step own{step.around, file};
        if (const std::string sign = templated_sign(own, own.folder()); !sign.empty()) {
            return fmt::format("in {}, {}", file.substr(0, file.find('/')), sign);
        }
    }
    return step.rank_files.empty() ? plain_sign(step, folder / weights_in(folder)) : "";
}

std::string weights_in(const Folder& step) {
    for (const char* name : {"weights", "hf_adapter", "hf_weights"}) {
        if (step.has_folder(name)) return name;
    }
    return "";
}

bool is_rank_folder(const std::string& name) {
    static const RE2 rank(R"(mp_rank_\d+|tp_rank_\d+_pp_rank_\d+|fsdp_shard_\d+)");
    return RE2::FullMatch(name, rank);
}

std::string marker_sign(const Step& step) {
    const auto sign = [](const std::string& name) {
        return fmt::format("the marker {} is beside it", marker_of(name));
    };
    if (has_marker(step.around, step.name)) return sign(step.name);
    const auto [folder, target] = step.around.follow(step.name);
    return has_marker(folder, target) && folder.holds(target) ? sign(target) : "";
}

}  // namespace shardwright::runs
