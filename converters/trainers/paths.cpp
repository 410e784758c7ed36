#include "converters/trainers/paths.h"

#include <re2/re2.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "converters/formats/hub_cache.h"
#include "converters/trainers/hosts.h"
#include "converters/trainers/naming.h"
#include "converters/trainers/needs.h"
#include "core/base/text.h"
#include "core/storage/local/posix_file.h"

namespace shardwright::runs {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_unfinished_named = 3;

fs::path nemo_cache() {
    const auto variable = [](const char* name) {
        const char* value = std::getenv(name);
        return fs::path(value != nullptr ? value : "");
    };
    if (fs::path cache = variable("NEMO_MODELS_CACHE"); !cache.empty()) return cache;
    if (const fs::path home = variable("NEMO_HOME"); !home.empty()) return home / "models";
    if (const fs::path home = variable("HOME"); !home.empty()) return home / ".cache/nemo/models";
    throw Error(ErrorKind::usage, "nemo:// needs NEMO_MODELS_CACHE, NEMO_HOME or HOME to be set");
}

/// A run's folder as it would be without its steps and its bookkeeping, which a format could take for a checkpoint.
Folder without_steps(const Run& run) {
    static const RE2 bookkeeping(
        R"(latest|latest[-_](train_state|rank\d+)\.pt/?|training_args\.bin|scheduler\.pt|scaler\.pt|rng_state.*\.pth|)"
        R"(ep\d+-ba\d+-rank.*)");
    // A data index or a plot's numbers beside the steps must not stand for the run.
    static const RE2 loose_file(R"([^/]*\.(pt|pth|bin|ckpt))");
    static const RE2 model_file(R"((pytorch_model|adapter_model|model|consolidated).*|.*rank.*)");
    std::set<std::string> steps;
    for (const Step& step : run.steps) {
        steps.insert(step.name);
        steps.insert(step.members.begin(), step.members.end());
        for (const std::string& file : step.rank_files) steps.insert(file.substr(0, file.find('/')));
    }
    return run.folder.without([&](const std::string& entry) {
        return steps.contains(last_name(entry)) || RE2::FullMatch(entry, bookkeeping) ||
               (RE2::FullMatch(entry, loose_file) && !RE2::FullMatch(entry, model_file));
    });
}

/// Whether what looks like a run is one step: transformers' with a DeepSpeed tag in it, or files with one number.
bool is_one_step(const Run& run, const Step& whole) {
    if (run.trainer->name == "deepspeed") return evident_trainer(whole, whole.own) != nullptr;
    return run.trainer == &trainers().back() && run.steps.size() == 1 && !run.folder.has_folder(run.steps.front().name);
}

/// The run at or below `folder`, which may lie in several hosts' folders.
std::optional<Run> run_below(const Folder& folder) {
    if (is_rank_folder(folder.name())) return find_run(folder);
    if (std::optional<Run> run = run_in(folder); run && !run->steps.empty()) return run;
    const Folder hosts = joined_hosts(folder);
    return find_run(hosts ? hosts : folder);
}

Resolved standing_for(const Run& run, const Step& step, std::string_view which) {
    Resolved resolved{step, run, {note("step-chosen", "Using {}, {}.", step.label(), which)}};
    append(resolved.notices, run.warnings);
    return resolved;
}

Resolved latest_finished(const Run& run) {
    std::vector<std::string> passed_over;
    for (const Step* step : latest_first(run)) {
        if (const std::string sign = why_unfinished(*step); !sign.empty()) {
            if (passed_over.size() == max_unfinished_named) continue;
            passed_over.push_back(fmt::format("{} is unfinished: {}.", step->name, sign));
            continue;
        }
        Resolved resolved = standing_for(run, *step, "the run's latest finished step");
        for (const std::string& why : passed_over) resolved.notices.push_back(warning("step-unfinished", "{}", why));
        return resolved;
    }
    passed_over.insert(passed_over.begin(), run.warnings.begin(), run.warnings.end());
    throw Error(ErrorKind::damaged, "{} has no finished step. {} To look into a step all the same, name it.",
                run.folder.label(), join(passed_over, " "));
}

Resolved step_as_asked(const fs::path& path, std::int64_t number) {
    const std::optional<Run> run = run_below(folder_at(path));
    if (!run) {
        throw Error(ErrorKind::usage, "{} is not a run folder, so it has no step {}. Leave --step out.", path.string(),
                    number);
    }
    return standing_for(*run, step_numbered(*run, number), fmt::format("step {} of the run", number));
}

/// What the trainer's signs say against a step that has opened.
void heed_signs(const Step& step, OpenedStep& opened) {
    Checkpoint& checkpoint = opened.checkpoint;
    const auto add = [&](const std::string& sign, std::vector<std::string> names) {
        if (sign.empty()) return false;
        checkpoint.damage.push_back(
            {fmt::format("{} is unfinished: {}.", step.label(), sign), std::move(names), DamageKind::unfinished});
        return true;
    };
    if (step.trainer != nullptr) {
        if (!add(unfinished_sign(step, opened.folder), {}) && !step.doubt.empty()) {
            checkpoint.notices.push_back(warning("step-in-doubt", "{}.", step.doubt));
        }
        return;
    }
    if (!checkpoint.damage.empty()) return;
    const bool is_part = step.name == "weights" && step.own && step.around;
    if (add(marker_sign(is_part ? step_of(step.around) : step), {})) return;
    // Trainers write their weights first, so whoever names such a step may still take those.
    const Trainer* trainer = evident_trainer(step, step.own);
    if (trainer != nullptr) add(trainer->unfinished_sign(step, step.own), {only_training});
}

}  // namespace

fs::path local_path(const fs::path& path) {
    static const RE2 address(R"((?s)([a-zA-Z][a-zA-Z0-9+.-]*)://(.*))");
    std::string scheme;
    std::string name;
    if (!RE2::FullMatch(path.string(), address, &scheme, &name)) return path;
    if (scheme != "nemo") {
        throw Error(ErrorKind::unsupported, "{}: only local paths and nemo:// are read. Copy or mount it first.",
                    path.string());
    }
    const auto parts = split(name, '/');
    const bool has_dots = std::ranges::any_of(parts, [](std::string_view part) { return part == ".." || part == "."; });
    if (name.empty() || name.starts_with('/') || has_dots) {
        throw Error(ErrorKind::usage, "{} does not name a model inside NeMo's cache. The form is nemo://org/model.",
                    path.string());
    }
    return nemo_cache() / name;
}

bool is_there(const fs::path& path) {
    std::error_code failure;
    return fs::exists(path, failure);
}

bool is_folder(const fs::path& path) {
    std::error_code failure;
    return fs::is_directory(path, failure);
}

fs::path named(const fs::path& path) {
    const fs::path plain = path.has_filename() ? path : path.parent_path();
    return plain.filename() == "." || plain.filename() == ".." ? real_path(plain) : plain;
}

fs::path real_path(const fs::path& path) {
    std::error_code failure;
    const fs::path real = fs::weakly_canonical(fs::absolute(path, failure), failure);
    if (failure) return path;
    return real.has_filename() ? real : real.parent_path();
}

Folder folder_at(const fs::path& path) {
    try {
        return path.empty() || is_folder(path) ? Folder(folder_store(path)) : Folder();
    } catch (const Error&) {
        if (is_folder(path)) throw;
        return {};
    }
}

fs::path snapshot_at(const fs::path& path) {
    const Folder folder = path.empty() ? Folder() : folder_at(path);
    const std::optional<std::string> snapshot = folder ? hub_snapshot_in(*folder.store()) : std::nullopt;
    return snapshot ? path / *snapshot : path;
}

Resolved resolve(const fs::path& path, std::optional<std::int64_t> number, std::span<const Format> formats) {
    const fs::path local = local_path(path);
    if (local != path && !is_there(local)) {
        throw Error(ErrorKind::not_found, "{} is not in NeMo's cache: there is no {}. Nothing is downloaded.",
                    path.string(), local.string());
    }
    const Location location = Location::of(local);
    if (number) return step_as_asked(local, *number);
    const Folder folder(location.folder);
    if (!location.file.empty()) return {{folder, location.file}};

    if (const std::optional<std::string> snapshot = hub_snapshot_in(*location.folder)) {
        Resolved resolved = resolve(local / *snapshot, std::nullopt, formats);
        resolved.notices.push_back(note("snapshot-chosen", "Using {}, the snapshot of {}.", folder.label(*snapshot),
                                        hub_name_of(real_path(local).string())));
        return resolved;
    }

    Resolved itself{step_of(folder)};
    std::optional<Run> run = run_in(folder);
    if (run && is_one_step(*run, itself.step)) return itself;
    if (run && is_detected({without_steps(*run).store(), ""}, formats)) {
        if (run->steps.empty()) return itself;
        itself.notices = {note("steps-beside",
                               "{} is read as a checkpoint of its own. It also holds {}, which --step opens.",
                               local.string(), counted(run->steps.size(), "step"))};
        return itself;
    }
    if (run ? run->steps.empty() : !is_detected(location, formats)) run = run_below(folder);
    return run && !is_one_step(*run, itself.step) ? latest_finished(*run) : itself;
}

OpenedStep open_resolved(const Resolved& resolved, std::span<const Format> formats) {
    const Step& step = resolved.step;
    if (!step.rank_files.empty()) {
        throw Error(ErrorKind::unsupported,
                    "{} is a file in each rank folder, with nothing to say how the tensors are split. Name one rank's "
                    "file, such as {}.",
                    step.label(), step.around.label(step.rank_files.front()));
    }
    std::optional<OpenedStep> opened = open_step(step, formats);
    if (!opened) {
        // This throws, and says what the path is instead.
        const Folder folder = step.folder();
        return {
            open_checkpoint(folder ? Location{folder.store(), ""} : Location{step.around.store(), step.name}, formats)};
    }
    Diagnostics& notices = opened->checkpoint.notices;
    notices.insert(notices.begin(), resolved.notices.begin(), resolved.notices.end());
    heed_signs(step, *opened);
    return std::move(*opened);
}

std::optional<Run> open_run(const fs::path& path, std::span<const Format> formats) {
    const fs::path local = local_path(path);
    if (struct stat status{}; ::stat(local.c_str(), &status) != 0) {
        if (errno == ENOENT) return std::nullopt;
        throw system_error("open", local, errno);
    }
    const Folder folder = folder_at(local);
    std::optional<Run> run = run_below(folder);
    const auto is_checkpoint = [&](const Folder& one) { return is_detected({one.store(), ""}, formats); };
    if (run || (folder && !is_checkpoint(folder) && !is_checkpoint(folder / weights_in(folder)))) return run;
    throw Error(ErrorKind::usage, "{} is {}, not a run. Name the folder that holds the steps.", local.string(),
                folder ? "one checkpoint" : "a file");
}

}  // namespace shardwright::runs
