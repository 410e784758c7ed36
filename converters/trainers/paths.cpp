#include "converters/trainers/paths.h"

#include <re2/re2.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "converters/trainers/conventions.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/storage/local/posix_file.h"

namespace shardwright::runs {
namespace {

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
class WithoutSteps final : public Store {
public:
    explicit WithoutSteps(const Run& run) : folder_(folder_store(run.folder)), listing_(folder_->list()) {
        for (const Step& step : run.steps) {
            hidden_.insert(step.name());
            for (const fs::path& file : step.rank_files) hidden_.insert(file.parent_path().filename().string());
        }
        for (auto* names : {&listing_.files, &listing_.folders}) {
            std::erase_if(*names, [&](const std::string& name) { return is_hidden(name); });
        }
    }

    [[nodiscard]] FileLabel label(const std::string& name) const override { return folder_->label(name); }
    [[nodiscard]] const Listing& list() const override { return listing_; }
    [[nodiscard]] SharedSource find(const std::string& name) const override {
        return is_hidden(name) ? nullptr : folder_->find(name);
    }
    [[nodiscard]] std::shared_ptr<const Store> subfolder(const std::string& name) const override {
        return is_hidden(name) ? nullptr : folder_->subfolder(name);
    }

private:
    [[nodiscard]] bool is_hidden(const std::string& name) const {
        static const RE2 bookkeeping(
            R"(latest|latest_train_state\.pt|training_args\.bin|scheduler\.pt|scaler\.pt|rng_state.*\.pth)");
        // A data index or a plot's numbers beside the steps must not stand for the run.
        static const RE2 loose_file(R"([^/]*\.(pt|pth|bin|ckpt))");
        static const RE2 model_file(R"((pytorch_model|adapter_model|model|consolidated).*|.*rank.*)");
        return hidden_.contains(name.substr(0, name.find('/'))) || RE2::FullMatch(name, bookkeeping) ||
               (RE2::FullMatch(name, loose_file) && !RE2::FullMatch(name, model_file));
    }

    std::shared_ptr<const Store> folder_;
    Listing listing_;
    std::set<std::string> hidden_;
};

bool is_detected(const Location& location, std::span<const Format> formats) {
    return std::ranges::any_of(
        formats, [&](const Format& format) { return format.detect != nullptr && format.detect(location); });
}

Resolved standing_for(const Run& run, const Step& step, std::string_view which) {
    Resolved resolved{step.path, step, {note("step-chosen", "Using {}, {}.", step.path.string(), which)}};
    for (const std::string& doubt : run.warnings) resolved.notices.push_back(warning("odd-run", "{}", doubt));
    return resolved;
}

Resolved latest_finished(const Run& run) {
    std::vector<std::string> passed_over;
    for (const Step* step : latest_first(run)) {
        if (const std::string sign = why_unfinished(*step); !sign.empty()) {
            if (passed_over.size() == max_unfinished_named) continue;
            passed_over.push_back(fmt::format("{} is unfinished: {}.", step->name(), sign));
            continue;
        }
        Resolved resolved = standing_for(run, *step, "the run's latest finished step");
        for (const std::string& why : passed_over) resolved.notices.push_back(warning("step-unfinished", "{}", why));
        return resolved;
    }
    passed_over.insert(passed_over.begin(), run.warnings.begin(), run.warnings.end());
    throw Error(ErrorKind::damaged, "{} has no finished step. {} To look into a step all the same, name it.",
                run.folder.string(), join(passed_over, " "));
}

Resolved step_as_asked(const fs::path& path, std::int64_t number) {
    const std::optional<Run> run = is_folder(path) ? find_run(path) : std::nullopt;
    if (!run) {
        throw Error(ErrorKind::usage, "{} is not a run folder, so it has no step {}. Leave --step out.", path.string(),
                    number);
    }
    return standing_for(*run, step_numbered(*run, number), fmt::format("step {} of the run", number));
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

Resolved resolve(const fs::path& path, std::optional<std::int64_t> number, std::span<const Format> formats) {
    const fs::path local = local_path(path);
    if (local != path && !is_there(local)) {
        throw Error(ErrorKind::not_found, "{} is not in NeMo's cache: there is no {}. Nothing is downloaded.",
                    path.string(), local.string());
    }
    const Location location = Location::of(local);
    if (number) return step_as_asked(local, *number);
    if (!location.file.empty()) return {local};

    std::optional<Run> run = run_in(local);
    if (run && is_detected({std::make_shared<WithoutSteps>(*run), ""}, formats)) {
        if (run->steps.empty()) return {local};
        return {local,
                std::nullopt,
                {note("steps-beside", "{} is read as a checkpoint of its own. It also holds {}, which --step opens.",
                      local.string(), counted(run->steps.size(), "step"))}};
    }
    if (!run && !is_detected(location, formats)) run = find_run(local);
    return run ? latest_finished(*run) : Resolved{local};
}

std::optional<Location> recognise(const fs::path& path, std::span<const Format> formats) {
    for (const fs::path& candidate : {path, weights_of(path)}) {
        if (Location location = Location::of(candidate); is_detected(location, formats)) return location;
    }
    return std::nullopt;
}

Checkpoint open_path(const fs::path& path, std::optional<std::int64_t> number, std::span<const Format> formats) {
    const auto [own_path, step, notices] = resolve(path, number, formats);
    if (step && !step->rank_files.empty()) {
        throw Error(ErrorKind::unsupported,
                    "{} is a file in each rank folder, with nothing to say how the tensors are split. Name one rank's "
                    "file, such as {}.",
                    own_path.string(), step->rank_files.front().string());
    }
    const fs::path weights = step ? step->convention->contents(*step).weights : own_path;
    const std::optional<Location> location = step ? recognise(weights, formats) : std::nullopt;
    Checkpoint checkpoint = open_checkpoint(location ? *location : Location::of(weights), formats);
    checkpoint.notices.insert(checkpoint.notices.begin(), notices.begin(), notices.end());
    if (!step) {
        const std::string sign = checkpoint.damage.empty() ? marker_sign(step_around(checkpoint.label)) : "";
        if (!sign.empty()) {
            checkpoint.damage.push_back(
                {fmt::format("{} is unfinished: {}.", checkpoint.label, sign), {}, DamageKind::unfinished});
        }
        return checkpoint;
    }
    if (const std::string sign = step->convention->unfinished_sign(*step); !sign.empty()) {
        checkpoint.damage.push_back(
            {fmt::format("{} is unfinished: {}.", own_path.string(), sign), {}, DamageKind::unfinished});
    } else if (!step->doubt.empty()) {
        checkpoint.notices.push_back(warning("step-in-doubt", "{}.", step->doubt));
    }
    return checkpoint;
}

std::optional<Run> open_run(const fs::path& path, std::span<const Format> formats) {
    const fs::path local = local_path(path);
    if (struct stat status{}; ::stat(local.c_str(), &status) != 0) {
        if (errno == ENOENT) return std::nullopt;
        throw system_error("open", local, errno);
    }
    std::optional<Run> run = is_folder(local) ? find_run(local) : std::nullopt;
    if (run || (is_folder(local) && !recognise(local, formats))) return run;
    throw Error(ErrorKind::usage, "{} is {}, not a run. Name the folder that holds the steps.", local.string(),
                is_folder(local) ? "one checkpoint" : "a file");
}

}  // namespace shardwright::runs
