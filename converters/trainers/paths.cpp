#include "converters/trainers/paths.h"

#include <re2/re2.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "converters/formats/megatron/integrity.h"
#include "converters/formats/model_folder.h"
#include "converters/formats/torch/torch.h"
#include "converters/trainers/conventions.h"
#include "converters/trainers/other_ranks.h"
#include "converters/trainers/strays.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/missing_files.h"
#include "core/checkpoint/role.h"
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
    append(resolved.notices, run.warnings);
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

/// A companion that cannot be read is damage to the training state, which the weights can do without.
void add_damage_of(const fs::path& companion, std::span<const Format> formats, Checkpoint& checkpoint) {
    std::vector<Damage> found;
    try {
        const std::optional<Location> location = recognise(companion, formats);
        if (!location) return;
        Checkpoint opened = open_checkpoint(*location, formats);
        if (const std::string missing = describe_missing_files(opened); !missing.empty() && !opened.damage.empty()) {
            opened.damage.front().message += " " + missing;
        }
        found = std::move(opened.damage);
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        if (error.kind() == ErrorKind::damaged) found.push_back(Damage::of(error, {}, DamageKind::file));
    }
    for (Damage& damage : found) {
        damage.names = {"optimizer.*"};
        checkpoint.damage.push_back(std::move(damage));
    }
}

/// Makes the weights of a step that is a tree of folders answer for the rest of it.
void account_for_tree(const fs::path& step, std::span<const Format> formats, Checkpoint& checkpoint) {
    const Contents tree = parts_of(step);
    if (tree.weights != step) {
        const std::shared_ptr<const Store> folder = folder_store(step);
        const std::string weights = tree.weights.lexically_relative(step).begin()->string();
        // verl's position in the data.
        if (weights == "actor" && folder->has_file("data.pt")) {
            open_part(checkpoint, *folder, "data.pt", {"dataloader"},
                      [&](const SharedSource& file) { torch::add_state_file(checkpoint, file, "dataloader"); });
        }
        adopt_folder(checkpoint, *folder, {weights});
    }
    for (const fs::path& companion : tree.companions) {
        add_damage_of(companion, formats, checkpoint);
        const std::string name = companion.lexically_relative(step).string();
        Diagnostic notice =
            note("step-read-in-part", "Of {}, only the index is read. Name it to open it.", companion.string());
        if (name.starts_with("critic")) notice.severity = Severity::warning;  // It is a model, not the weights' state.
        checkpoint.notices.push_back(std::move(notice));
    }
}

/// A loose file of a data loader's or an optimizer's must not stand for a folder whose weights lie further down.
void refuse_loose_state(const fs::path& folder, const Checkpoint& checkpoint, std::span<const Format> formats) {
    const auto is_weight = [](const Tensor& tensor) {
        return tensor.shape.size() > 1 && role_of(tensor) == Role::model;
    };
    if (checkpoint.format != "torch" || checkpoint.files.size() != 1 || !is_folder(folder) ||
        std::ranges::any_of(checkpoint.tensors, is_weight)) {
        return;
    }
    std::vector<std::string> inner = checkpoints_in(folder, {}, formats);
    std::erase_if(inner, [&](const std::string& name) { return !is_folder(folder / name); });
    if (inner.empty()) return;
    throw Error(ErrorKind::usage,
                refusal("several-checkpoints",
                        "{} has no weights at its top, only {}. Name the folder inside that holds them ({}).",
                        folder.string(), checkpoint.files.front()->name(), quote_some(inner)));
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

Checkpoint open_with_manifest(const Location& location, std::span<const Format> formats) {
    Checkpoint checkpoint = open_checkpoint(location, formats);
    const std::string manifest = location.folder->label(shardwright::megatron::integrity_name);
    const bool is_known = std::ranges::count(checkpoint.files, manifest, &ByteSource::label) > 0;
    if (checkpoint.is_folder && !is_known && shardwright::megatron::has_manifest(*location.folder)) {
        shardwright::megatron::adopt_manifest(checkpoint, *location.folder);
    }
    return checkpoint;
}

Checkpoint open_path(const fs::path& path, std::optional<std::int64_t> number, std::span<const Format> formats) {
    const auto [own_path, step, notices] = resolve(path, number, formats);
    if (step && !step->rank_files.empty()) {
        throw Error(ErrorKind::unsupported,
                    "{} is a file in each rank folder, with nothing to say how the tensors are split. Name one rank's "
                    "file, such as {}.",
                    own_path.string(), step->rank_files.front().string());
    }
    const fs::path weights = step ? step->convention->contents(*step).weights : parts_of(own_path).weights;
    const std::optional<Location> location = step ? recognise(weights, formats) : std::nullopt;
    Checkpoint checkpoint = open_with_manifest(location ? *location : Location::of(weights), formats);
    refuse_loose_state(weights, checkpoint, formats);
    notice_other_ranks(checkpoint, formats);
    account_for_tree(own_path, formats, checkpoint);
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
