#include "converters/trainers/needs.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>

#include "converters/containers/python_json.h"
#include "converters/trainers/naming.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::runs {
namespace {

/// The folders before and after `step` that are called as it is, but for their numbers. Either may be absent.
std::pair<Folder, Folder> neighbours_of(const Step& step) {
    constexpr int most_passed = 4;
    const std::vector<std::string>& names = step.around.folders();
    const auto own = std::ranges::lower_bound(names, step.name, natural_less);
    const std::string pattern = without_numbers(step.name);
    const auto nearest = [&](auto first, const auto& last) {
        for (int passed = 0; first != last && passed < most_passed; ++first, ++passed) {
            // A folder that is closed to us is no evidence.
            if (without_numbers(*first) == pattern && step.around.holds(*first + "/.")) return step.around / *first;
        }
        return Folder();
    };
    if (own == names.end() || *own != step.name) return {};
    if (!is_step_name(step.name) && (step.trainer == nullptr || pattern == step.name)) return {};
    return {nearest(std::make_reverse_iterator(own), names.rend()), nearest(own + 1, names.end())};
}

/// The paths of what the trainer reads in a step, by their names without numbers, each series in its order.
using Series = std::map<std::string, std::vector<std::string>>;

Series series_in(const Folder& step, const Trainer& trainer) {
    static const RE2 numbers(R"(_?\d+)");
    Series series;
    for (const std::string prefix : {"", "actor/", "critic/", "train/"}) {
        if (!prefix.empty() && !step.has_folder(last_name(prefix))) continue;
        for (const std::string& entry : (step / prefix).entries()) {
            if (!is_state_name(entry, trainer) && !RE2::FullMatch(entry, compiled(trainer.also_read))) continue;
            std::string key = prefix + entry;
            RE2::GlobalReplace(&key, numbers, "");
            series[key].push_back(prefix + entry);
        }
    }
    return series;
}

/// Those of `before` that are not in `now`, unless they were renamed, or fewer ranks saved the later step.
std::vector<std::string> lost_of(const std::vector<std::string>& before, const std::vector<std::string>& now,
                                 int ranks) {
    std::vector<std::string> lost;
    if (!std::ranges::includes(before, now, natural_less)) return lost;
    std::ranges::set_difference(before, now, std::back_inserter(lost), natural_less);
    const bool is_tail = !now.empty() && std::equal(now.begin(), now.end(), before.begin());
    if (is_tail && (lost.size() > 1 || std::ssize(now) == ranks)) lost.clear();
    return lost;
}

bool is_flat(const Checkpoint& step) {
    return step.parts.empty() || step.parts.front().path.empty();
}

/// Whether the optimizer's state is in one container with the weights, as after a conversion.
bool is_gathered(const Checkpoint& step) {
    const auto is_moment = [](const Tensor& tensor) { return role_of(tensor) == Role::optimizer; };
    return is_flat(step) && std::ranges::any_of(step.tensors, is_moment);
}

class Needs {
public:
    Needs(const Folder& folder, const Trainer& trainer) : folder_(folder), trainer_(trainer) {}

    void hold_to_own_files(bool has_optimizer_inside) {
        static const RE2 of_optimizer(R"((optimizer|scheduler)\..*)");
        for (const Need& need : trainer_.needs) {
            if (has_optimizer_inside && RE2::FullMatch(need.usual_name, of_optimizer)) continue;
            const std::vector<std::string> entries = folder_.entries();
            const auto given = std::ranges::find_if(
                entries, [&](const std::string& entry) { return RE2::FullMatch(entry, compiled(need.given)); });
            if (given == entries.end() || folder_.has_like(compiled(need.needed))) continue;
            add(need.usual_name, fmt::format("the step has {}, but no {}", *given, need.usual_name));
        }
        if (!folder_.has_file("latest") || trainer_.needs.empty()) return;
        const std::string tag = folder_.text_of("latest").substr(0, 255);
        if (tag.empty() || !folder_.has_folder(tag)) {
            damage_.push_back(
                {fmt::format("{} names '{}', which is not there.", folder_.label("latest"), printable(tag)),
                 {only_training},
                 DamageKind::file,
                 {folder_.label("latest")}});
        }
    }

    void hold_to_neighbours(const Step& step, int ranks) {
        const auto [before, after] = neighbours_of(step);
        if (!before) return;
        Series now = series_in(folder_, trainer_);
        for (const auto& [key, names] : series_in(before, trainer_)) {
            if (is_told_otherwise(key, now)) continue;
            for (const std::string& name : lost_of(names, now[key], ranks)) {
                // If the next step lacks it too, the trainer was set up anew.
                if (after && lost_of(series_in(after, trainer_)[key], now[key], ranks).empty()) break;
                add(name, fmt::format("{} has it", before.name()));
            }
        }
    }

    void read_configs() {
        std::vector<std::string> names{"huggingface/config.json", "actor/huggingface/config.json"};
        if (!trainer_.needs.empty()) names.insert(names.end(), {"config.json", "adapter_config.json"});
        for (const std::string& name : names) {
            if (!folder_.holds(name)) continue;
            try {
                std::ignore = read_python_json(*folder_.store()->open(name));
            } catch (const Error& error) {
                if (error.kind() != ErrorKind::damaged) throw;
                damage_.push_back({error.what(), {}, DamageKind::file, {folder_.label(name)}});
            }
        }
    }

    /// YAML that is cut short may still parse. Bridge sorts its sections, so "ddp" is early and "train" is late.
    void read_run_config() {
        const char* name = "run_config.yaml";
        if (!folder_.has_file(name) || !folder_.holds(name)) return;
        const std::string text = "\n" + folder_.text_of(name);
        const auto has = [&](const char* section) { return text.find(section) != std::string::npos; };
        if (has("\nddp:") ? !has("\ntrain:") : has("ConfigContainer") && !has("\nmodel:")) add_cut(name, {});
    }

    /// Orbax parses each host's record of its arrays before it restores any.
    void read_array_records() {
        if (!folder_.has_file("_CHECKPOINT_METADATA")) return;
        for (const std::string& item : folder_.folders()) {
            const std::string path = item + "/array_metadatas/";
            const Folder records = folder_.holds(path) ? folder_ / path : Folder();
            for (const std::string& name : records.files()) {
                if (!name.starts_with("process_")) continue;
                const SharedSource file = records.store()->open(name);
                if (file->size() < 2 || file->read(file->size() - 2, 2) != "]}") add_cut(path + name, {only_training});
            }
        }
    }

    [[nodiscard]] std::vector<Damage> damage() && { return std::move(damage_); }

private:
    [[nodiscard]] bool is_told_otherwise(const std::string& key, const Series& now) const {
        const auto is_there = [&](const std::string& start) {
            return std::ranges::any_of(
                now, [&](const auto& one) { return one.first.starts_with(start) && !one.second.empty(); });
        };
        const std::string holder = key.substr(0, key.find('/') + 1);
        if (!holder.empty() && holder != key && !folder_.has_folder(last_name(holder))) return true;
        // A reader counts the ranks that a name states.
        if (key.find("world_size") != std::string::npos) return is_there(key);
        // People gather an optimizer's shards into a file beside them.
        return key.starts_with("opt") && !is_there(key) && is_there("opt");
    }

    void add_cut(const std::string& path, std::vector<std::string> names) {
        const std::string label = folder_.label(path);
        damage_.push_back({fmt::format("{} is cut short.", label), std::move(names), DamageKind::file, {label}});
    }

    void add(const std::string& path, const std::string& evidence) {
        const std::string label = folder_.label(path);
        if (std::ranges::count(damage_, std::vector{label}, &Damage::files) > 0) return;
        damage_.push_back(
            {fmt::format("{} is missing: {}.", label, evidence), {only_training}, DamageKind::file, {label}});
    }

    const Folder& folder_;
    const Trainer& trainer_;
    std::vector<Damage> damage_;
};

}  // namespace

std::vector<Damage> unmet_needs(const Step& step, const Folder& folder, const Trainer& trainer,
                                const Checkpoint& opened) {
    Needs needs(folder, trainer);
    needs.hold_to_own_files(is_gathered(opened));
    needs.hold_to_neighbours(step, totals_of(opened).ranks);
    needs.read_configs();
    needs.read_run_config();
    needs.read_array_records();
    return std::move(needs).damage();
}

std::string why_unloadable(const Folder& folder, const Trainer& trainer, const Checkpoint& opened) {
    static const RE2 own_optimizer(R"(optimizer.*|latest)");
    if (*trainer.model_formats == '\0' || !folder || !is_flat(opened)) return "";
    if (!RE2::FullMatch(opened.format, compiled(trainer.model_formats))) {
        return fmt::format("its model is saved as {}, which {} does not load", opened.format, trainer.name);
    }
    if (!is_gathered(opened) || folder.has_like(own_optimizer)) return "";
    return fmt::format("its optimizer is saved with the model, where {} does not look for it", trainer.name);
}

}  // namespace shardwright::runs
