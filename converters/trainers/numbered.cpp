// Trainers whose latest step is the one with the highest number.

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "converters/containers/msgpack/msgpack.h"
#include "converters/formats/rank_names.h"
#include "converters/model/model_files.h"
#include "converters/trainers/naming.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::runs {
namespace {

bool add_matching_folders(Run& run, const RE2& pattern) {
    for (const std::string& name : run.folder.folders()) {
        if (std::int64_t number = 0; RE2::FullMatch(name, pattern, &number)) run.add(name, number);
    }
    return !run.steps.empty();
}

constexpr const char* orbax_metadata = "_CHECKPOINT_METADATA";
constexpr const char* orbax_temporary = ".orbax-checkpoint-tmp";

bool is_orbax_step(const Folder& run, const std::string& name) {
    if (name.find(orbax_temporary) != std::string::npos) return true;
    const Folder step = run / name;
    const auto is_item = [&](const std::string& item) {
        return step.holds(item + "/_METADATA") ||
               (step.holds(item + "/checkpoint") && !(step / (item + "/checkpoint")));
    };
    return step.has_file(orbax_metadata) || step.has_file("_METADATA") || step.has_file("checkpoint") ||
           std::ranges::any_of(step.folders(), is_item);
}

/// How surely a name's number counts saves, the surest first.
enum class Counter : std::uint8_t { step, epoch, unnamed };

struct NumberedEntry {
    std::string entry;
    Counter counter;
    std::int64_t number;
    std::optional<std::int64_t> epoch = std::nullopt;
};

std::optional<NumberedEntry> number_of(const std::string& entry) {
    static const RE2 step(R"((?i)(?:^|[^a-z])(?:steps?|iters?|iteration|it|updates?)[-_=.]?(\d{1,18})(?:[^\da-z]|$))");
    static const RE2 save(R"((?i)(?:^|[^a-z])(?:checkpoint|ch?kpt|snapshot|save)[-_=.]?(\d{1,18})(?:[^\da-z]|$))");
    static const RE2 epoch(R"((?i)(?:^|[^a-z])(?:epoch|round)[-_=.]?(\d{1,18})(?:[^\da-z]|$))");
    static const RE2 unnamed(R"((?:[a-zA-Z][a-zA-Z_.-]*[-_.])?(\d{1,18})(?:/|\.[a-z][a-z5.]*))");
    static const RE2 no_counter(
        R"((?i)(^|[^a-z])(seed|lr|size|dim|fold|trial|part|node|host|layers?|experts?|r)[-_.]\d)");
    if (entry.starts_with('.') || entry.find("-of-") != std::string::npos) return std::nullopt;
    std::int64_t number = 0;
    const auto of_epoch = RE2::PartialMatch(entry, epoch, &number) ? std::optional(number) : std::nullopt;
    if (RE2::PartialMatch(entry, step, &number) || RE2::PartialMatch(entry, save, &number)) {
        return NumberedEntry{entry, Counter::step, number, of_epoch};
    }
    if (of_epoch) return NumberedEntry{entry, Counter::epoch, *of_epoch, of_epoch};
    if (!RE2::FullMatch(entry, unnamed, &number) || RE2::PartialMatch(entry, no_counter) || may_name_a_rank(entry)) {
        return std::nullopt;
    }
    return NumberedEntry{entry, Counter::unnamed, number};
}

/// By the names alone, a few levels down.
bool looks_like_a_save(const Folder& folder, const std::string& entry, int depth = 2) {
    static const RE2 saved(R"(.*\.(pth?(\.tar)?|ckpt|safetensors|msgpack|h5|hdf5|keras|nemo|distcp|metadata)|)"
                           R"(.*(model|weights|ckpt|checkpoint).*\.(bin|npz)|_METADATA)");
    if (!entry.ends_with('/')) return RE2::FullMatch(entry, saved);
    if (depth == 0) return false;
    const Folder inner = folder / entry;
    return std::ranges::any_of(inner.entries(),
                               [&](const auto& name) { return looks_like_a_save(inner, name, depth - 1); });
}

/// Ranks, shards and an ensemble's members count one by one, so a number without a word must leap.
bool counts_steps(const Folder& folder, std::span<const NumberedEntry> series) {
    constexpr std::int64_t least_leap = 5;
    const auto are_close = [](const auto& a, const auto& b) { return b.number - a.number < least_leap; };
    if (series.front().counter == Counter::unnamed &&
        (series.size() < 2 || std::ranges::adjacent_find(series, are_close) != series.end())) {
        return false;
    }
    return std::ranges::any_of(series, [&](const NumberedEntry& one) { return looks_like_a_save(folder, one.entry); });
}

/// The entries of `folder` that are saves by the surest counter that it has.
std::vector<NumberedEntry> numbered_saves(const Folder& folder) {
    std::map<std::pair<Counter, std::string>, std::vector<NumberedEntry>> all_series;
    for (const std::string& entry : folder.entries()) {
        if (const auto found = number_of(entry)) all_series[{found->counter, without_numbers(entry)}].push_back(*found);
    }
    std::vector<NumberedEntry> saves;
    for (const auto& [kind, series] : all_series) {
        if (!saves.empty() && saves.front().counter != kind.first) break;
        if (counts_steps(folder, series)) std::ranges::copy(series, std::back_inserter(saves));
    }
    const auto is_state = [](const NumberedEntry& save) { return is_training_file(save.entry); };
    if (std::ranges::all_of(saves, is_state)) saves.clear();
    return saves;
}

/// The sign that `entries` are only some of a step's, by those of the step before. Empty if there is none.
std::string lack_beside(std::span<const std::string> entries, std::span<const std::string> before) {
    if (std::ranges::all_of(entries, is_training_file)) return "it has no weights";
    for (const std::string& earlier : before) {
        const auto is_alike = [&](const std::string& entry) {
            return without_numbers(entry) == without_numbers(earlier);
        };
        if (is_training_file(earlier) && std::ranges::none_of(entries, is_alike)) {
            return fmt::format("it has nothing like {} of the step before", earlier);
        }
    }
    return "";
}

/// Entries with one number are the parts of one step, which is called as its weights are.
bool add_numbered_saves(Run& run) {
    const std::vector<NumberedEntry> saves = numbered_saves(run.folder);
    if (saves.empty()) return false;
    std::map<std::pair<std::optional<std::int64_t>, std::int64_t>, std::vector<std::string>> steps;
    for (const NumberedEntry& save : saves) steps[{save.epoch, save.number}].push_back(save.entry);
    const std::vector<std::string> model_files =
        run.folder.has_file("config.json") ? model_files_in(*run.folder.store()) : std::vector<std::string>();
    std::span<const std::string> before;
    for (const auto& [numbers, entries] : steps) {
        const std::string& weights = *std::ranges::min_element(entries, {}, [](const std::string& entry) {
            return std::tuple(is_training_file(entry), !entry.starts_with("model"), entry.size());
        });
        Step& step = run.add(last_name(weights), numbers.second);
        step.epoch = numbers.first;
        step.doubt = lack_beside(entries, std::exchange(before, entries));
        if (entries.size() == 1 && (weights.ends_with('/') || model_files.empty())) continue;
        std::set<std::string, decltype(&natural_less)> members(natural_less);
        for (const std::string& entry : entries) members.insert(last_name(entry));
        for (const std::string& path : model_files) members.insert(path.substr(0, path.find('/')));
        step.members.assign(members.begin(), members.end());
    }
    if (saves.front().counter == Counter::unnamed) {
        run.warnings.push_back(warning("order-guessed", "In {}, the numbers in names such as {} are taken for steps.",
                                       run.folder.label(), run.steps.back().name));
    }
    return true;
}

}  // namespace

bool find_transformers_steps(Run& run) {
    static const RE2 pattern(R"(checkpoint-(\d{1,18}))");
    return add_matching_folders(run, pattern);
}

std::string transformers_sign(const Step& /*step*/, const Folder& folder) {
    if (!folder.has_file("trainer_state.json")) return "it has no trainer_state.json, which is written last";
    const SharedSource file = folder.store()->open("trainer_state.json");
    const std::int64_t tail = std::min<std::int64_t>(file->size(), 16);
    // The file is indented, so an inner object's brace has a space before it.
    const std::string end = file->read(file->size() - tail, tail);
    const bool is_closed = trim(end).ends_with('}') && !end.substr(0, end.rfind('}')).ends_with("  ");
    return is_closed ? "" : "its trainer_state.json is cut short";
}

std::string accelerate_sign(const Step& /*step*/, const Folder& folder) {
    return folder.has_file("random_states_0.pkl") ? "" : "it has no random_states_0.pkl, which is written last";
}

bool find_torchtitan_steps(Run& run) {
    static const RE2 pattern(R"(step-(\d{1,18}))");
    static const RE2 own(R"(.*\.(distcp|metadata)|metadata\.pkl|train_state_0\.pt|model\.safetensors\.index\.json)");
    // Other loops use these names too.
    return add_matching_folders(run, pattern) &&
           std::ranges::any_of(run.steps, [](const Step& step) { return step.folder().has_like(own); });
}

std::string torchtitan_sign(const Step& /*step*/, const Folder& folder) {
    static const RE2 index(R"(.*\.metadata|metadata\.pkl|model\.safetensors\.index\.json)");
    if (folder.has_like(index)) return "";
    return folder.file_like("*_0.pt").empty() ? "it has neither .metadata nor model.safetensors.index.json"
                                              : "it has no metadata.pkl";
}

std::string olmo_sign(const Step& /*step*/, const Folder& folder) {
    for (const char* path : {"train/rank0.pt", "model_and_optim/.metadata", ".metadata.json"}) {
        if (!folder.holds(path)) return fmt::format("it has no {}", path);
    }
    return folder.text_of(".metadata.json").ends_with('}') ? "" : "its .metadata.json is cut short";
}

/// Names such as mp_rank_00 have a step's form too, so one folder with each prefix must show that it is Orbax's.
bool find_orbax_steps(Run& run) {
    static const RE2 pattern(R"((.*_)?0*(\d{1,18})(?:\.orbax-checkpoint-tmp.*)?)");
    const Folder& folder = run.folder;
    if (folder.has_file(orbax_metadata) || folder.has_file("_METADATA")) return false;
    std::set<std::string> prefixes;
    std::string prefix;
    std::int64_t number = 0;
    for (const std::string& name : folder.folders()) {
        if (!RE2::FullMatch(name, pattern, &prefix) || prefixes.contains(prefix)) continue;
        if (is_orbax_step(folder, name)) prefixes.insert(prefix);
    }
    for (const std::string& name : folder.folders()) {
        if (RE2::FullMatch(name, pattern, &prefix, &number) && prefixes.contains(prefix)) run.add(name, number);
    }
    return !run.steps.empty();
}

std::string orbax_sign(const Step& step, const Folder& folder) {
    // The file is searched, not parsed: the user's metadata after the time may be of any size.
    static const RE2 commit_time(R"re("commit_timestamp_nsecs"\s*:\s*\d)re");
    if (step.name.find(orbax_temporary) != std::string::npos) return "it still has Orbax's temporary name";
    if (folder.is_empty()) return "it is empty";
    if (const std::string item = folder.folder_like(fmt::format("*{}*", orbax_temporary)); !item.empty()) {
        return fmt::format("its item {} still has Orbax's temporary name", item);
    }
    if (folder.has_file("commit_success.txt") || !folder.has_file(orbax_metadata)) return "";
    if (RE2::PartialMatch(folder.text_of(orbax_metadata), commit_time)) return "";
    return "it has neither a commit time nor commit_success.txt";
}

/// `flax.training.checkpoints` without Orbax: one msgpack file, which has its name only once it is whole.
bool find_flax_steps(Run& run) {
    static const RE2 pattern(R"(checkpoint_(\d{1,18}))");
    for (const std::string& name : run.folder.files()) {
        if (std::int64_t number = 0; RE2::FullMatch(name, pattern, &number)) run.add(name, number);
    }
    return std::ranges::any_of(run.steps, [](const Step& step) {
        return step.around.holds(step.name) && msgpack::starts_like_map(*step.around.store()->open(step.name));
    });
}

bool find_usual_steps(Run& run) {
    static const RE2 pattern(R"((?:global_step|step|checkpoint|ckpt)[-_]?(\d{1,18}))");
    if (add_matching_folders(run, pattern)) return true;
    static const RE2 bare_number(R"((\d{1,18}))");
    // Folders that count from 0 without a gap are more likely ranks.
    const auto is_a_step = [&](const Step& step) {
        return step.number >= std::ssize(run.steps) && run.folder.holds(step.name + "/.metadata");
    };
    if (add_matching_folders(run, bare_number) && std::ranges::none_of(run.steps, is_a_step)) run.steps.clear();
    return !run.steps.empty();
}

bool find_numbered_steps(Run& run) {
    return find_usual_steps(run) || add_numbered_saves(run);
}

std::string numbered_sign(const Step& step, const Folder& folder) {
    for (const std::string& name : folder.folders()) {
        const Folder part = folder / name;
        const std::string sign = part.file_like("*.distcp").empty() ? "" : missing_index(part);
        if (!sign.empty()) return fmt::format("in {}, {}", name, sign);
    }
    return plain_sign(step, folder);
}

bool is_step_name(const std::string& name) {
    const std::optional<NumberedEntry> found = number_of(name);
    return found && found->counter != Counter::unnamed;
}

}  // namespace shardwright::runs
