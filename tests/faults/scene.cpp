#include "tests/faults/scene.h"

#include <fmt/core.h>

#include <QRegularExpression>
#include <algorithm>
#include <csignal>
#include <cstring>

#include "tests/faults/sweep.h"

namespace shardwright::test {
namespace {

using enum WriterCase::Kind;

std::string without(const std::string& text, const char* pattern) {
    return QString::fromStdString(text).remove(QRegularExpression(pattern)).toStdString();
}

bool mentions(const std::string& text, const std::string& word) {
    return text.find(word) != std::string::npos;
}

/// An OCDBT manifest has a random id, and ends with its checksum. A JUnit report has durations.
std::string settled(const std::string& name, std::string bytes) {
    if (name.ends_with(".xml")) return without(bytes, R"( time="[0-9.]+")");
    constexpr std::size_t id_start = 14;
    constexpr std::size_t id_size = 16;
    if (!name.ends_with("manifest.ocdbt") || bytes.size() < id_start + id_size) return bytes;
    return bytes.replace(bytes.size() - 4, 4, "sum").replace(id_start, id_size, "id");
}

bool is_hidden(const std::string& name) {
    return name.starts_with('.');
}

bool is_marker(const std::string& name) {
    return name.ends_with("-unfinished");
}

/// What a trainer's glob would find.
Entries in_sight(Entries entries) {
    std::erase_if(entries, [](const auto& entry) { return is_hidden(entry.first) || is_marker(entry.first); });
    return entries;
}

bool includes(const Entries& all, const Entries& some) {
    return std::ranges::includes(all, some);
}

std::string described(const Entries& entries) {
    std::string text = "[";
    for (const auto& [name, files] : entries) text += fmt::format(" {} ({} files)", name, files.size());
    return text + " ]";
}

std::string described(const Ending& ending) {
    const Call* call = ending.struck();
    return (call != nullptr ? "at " + call->name + " " + call->path + ", " : "") + "status " +
           std::to_string(ending.status) + ", signal " + std::to_string(ending.signal) + ": " + ending.err;
}

/// After its failure the program may go on: it is a hint, a clean-up, or a look at what is not needed.
bool may_be_passed_over(const Call& call) {
    if (call.name == "rename") return mentions(call.path, ".shardwright-replaced");
    return !std::set<std::string>{"write", "fsync", "create", "mkdir", "resize"}.contains(call.name);
}

bool is_in_workspace(const std::string& path) {
    return mentions(path, ".shardwright-partial");
}

}  // namespace

Entries entries_of(const fs::path& folder) {
    Entries entries;
    for (const std::string& name : names_in(folder)) {
        auto& files = entries[name];
        if (is_hidden(name)) continue;
        files = fs::is_directory(folder / name) ? snapshot_of(folder / name)
                                                : decltype(snapshot_of(folder)){{"", read_file(folder / name)}};
        for (auto& [path, bytes] : files) bytes = settled(std::string(name).append(path), std::move(bytes));
    }
    return entries;
}

Scene::Scene(const WriterCase& writer, bool has_old_target, std::string quirks)
    : writer_(writer), has_old_target_(has_old_target), quirks_(std::move(quirks)) {
    make_sources(root_);
    sources_ = snapshot_of(root_ / "sources");
    fs::create_directory(outputs());
    if (has_old_target) before_ = written_by(1);
    fs::copy(outputs(), root_ / "before", fs::copy_options::recursive);
    after_ = written_by(2, &clean_run_);
    after_next_ = written_by(3);
    demand(clean_run_.count("write") > 0, "the shim sees no write");
    demand(before_ != after_ && after_ != after_next_, "the versions cannot be told apart");
}

FaultyRun Scene::start(int version, const Fault& fault) const {
    // A manager saves one step in each run, so without an old one it begins with step 1.
    const int number = writer_.kind == adds_steps && !has_old_target_ ? version - 1 : version;
    Launch launch = writer_.launch(root_, outputs() / writer_.target, number, has_old_target_ || version == 3);
    launch.quirks += " " + quirks_;
    return {root_, launch, fault};
}

Entries Scene::written_by(int version, Ending* ending) const {
    const Ending ended = start(version, {}).finish();
    demand(ended.status == 0, "an undisturbed run of version " + std::to_string(version) + ": " + described(ended));
    if (ending != nullptr) *ending = ended;
    Entries entries = entries_of(outputs());
    demand(entries == in_sight(entries), "an undisturbed run leaves " + described(entries));
    return entries;
}

void Scene::reset() const {
    fs::remove_all(outputs());
    fs::copy(root_ / "before", outputs(), fs::copy_options::recursive);
}

bool Scene::try_fault(const Fault& fault) {
    reset();
    const Ending ending = start(2, fault).finish();
    const Entries found = entries_of(outputs());
    const bool is_killed = fault.effect == "kill" && ending.signal == SIGKILL;
    try {
        demand(snapshot_of(root_ / "sources") == sources_, "the source has changed");
        const bool has_leftovers = found != in_sight(found);
        // The ranks of a killed run may still be clearing up, and the next run must cope with just that.
        if (has_leftovers && !writer_.is_on_ranks()) judge_leftovers();
        is_killed ? judge_kill(found) : judge_ending(fault, ending, found);
        if (has_leftovers || is_killed) judge_next_run();
    } catch (const Violation& violation) {
        throw Violation(violation.what() + ("; it left " + described(found) + "; " + described(ending)));
    }
    return fault.effect == "kill" ? ending.status != 0 : ending.struck() != nullptr;
}

void Scene::judge_kill(const Entries& found) const {
    Entries seen = in_sight(found);
    for (const auto& [name, files] : seen) demand(!found.contains(name + "-unfinished"), name + " is marked");
    if (seen == before_ || seen == after_) return;
    if (writer_.kind == removes_first && seen.empty()) return;
    if (writer_.kind == adds_steps) {
        Entries with_the_displaced = after_;
        with_the_displaced.insert(before_.begin(), before_.end());
        return demand(seen == with_the_displaced, "a step is lost or not whole");
    }
    judge_set_aside(seen);
}

/// The target may be absent only between the two renames of a file system that cannot exchange names.
void Scene::judge_set_aside(const Entries& seen) const {
    const fs::path aside = outputs() / ("." + writer_.target + ".shardwright-replaced");
    demand(seen.empty() && mentions(quirks_, "rename-flags") && fs::is_directory(aside), "the target is not whole");
    demand(mentions(FaultyRun(root_, {{"shardwright", "ls", outputs() / writer_.target}}).finish().err, aside),
           "ls does not say where the old target is");
    const Ending unforced = FaultyRun(root_, writer_.launch(root_, outputs() / writer_.target, 3, false)).finish();
    demand(unforced.status == 2 && entries_of(outputs()) == before_, "the next run does not put the old target back");
}

void Scene::judge_ending(const Fault& fault, const Ending& ending, const Entries& found) const {
    const Call* call = ending.struck();
    const Entries seen = in_sight(found);
    if (call == nullptr || fault.effect == "short" || (fault.effect == "kill" && ending.status == 0)) {
        return demand(ending.status == 0 && found == after_, "it does not simply succeed");
    }
    const bool is_told = mentions(ending.err, std::strerror(static_cast<int>(fault.value)));
    const bool is_about_input = !mentions(call->path, outputs());
    if (ending.status == 0) {
        demand(is_told || may_be_passed_over(*call), "the failure goes unreported");
        return demand(seen == after_ || (is_told && includes(seen, after_)), "it succeeds without the new target");
    }
    demand(ending.status == 2 || (ending.status == 1 && writer_.kind == removes_first), "the status is wrong");
    if (fault.effect != "kill" && ending.status == 2) {
        demand(is_told || is_about_input, "the message lacks the cause");
        demand(mentions(ending.err, root_), "the message names no file");
    }
    if (writer_.kind == removes_first) {
        // A report that says why the checks could not be made is a whole one too.
        const bool is_whole = seen.empty() || seen.begin()->second.at("").ends_with("</testsuites>\n");
        demand(is_whole, "the report is cut short");
    } else if (fault.effect == "fail-from" && mentions(ending.err, "rename that back")) {
        judge_set_aside(seen);
    } else {
        demand(seen == (mentions(ending.err, "is in place") ? after_ : before_),
               "it fails, but the target has changed");
    }
    demand(found == seen || call->name == "remove" || fault.effect == "fail-from", "it does not clear up");
}

std::string Scene::as_commands_see_it() const {
    std::string text;
    for (const char* command : {"ls", "steps", "resume"}) {
        const Ending ending = FaultyRun(root_, {{"shardwright", command, outputs(), "--json"}}).finish();
        text += described(ending) + ending.out;
    }
    return text;
}

void Scene::judge_leftovers() {
    std::vector<fs::path> hidden;
    std::string shape = described(in_sight(entries_of(outputs())));
    for (fs::recursive_directory_iterator entry(outputs()), end; entry != end; ++entry) {
        if (entry.depth() == 2) entry.disable_recursion_pending();
        if (is_in_workspace(entry->path())) hidden.push_back(entry->path());
        if (entry.depth() == 0) shape += entry->path().filename();
    }
    if (!leftovers_judged_.insert(shape + std::to_string(hidden.size())).second) return;

    for (const fs::path& path : hidden) {
        if (path.filename() == "lock") continue;
        const Ending listed = FaultyRun(root_, {{"shardwright", "ls", path}}).finish();
        demand(listed.status == 2, "ls takes " + path.string() + " for a checkpoint");
    }
    const std::string with_leftovers = as_commands_see_it();
    fs::create_directory(root_ / "away");
    for (const std::string& name : names_in(outputs())) {
        if (is_hidden(name)) fs::rename(outputs() / name, root_ / "away" / name);
    }
    const std::string without_leftovers = as_commands_see_it();
    for (const std::string& name : names_in(root_ / "away")) fs::rename(root_ / "away" / name, outputs() / name);
    demand(with_leftovers == without_leftovers, "leftovers make " + with_leftovers + " of " + without_leftovers);
}

void Scene::judge_next_run() const {
    demand(written_by(3) == after_next_, "the next run writes something else");
}

void Scene::judge_race(const Ending& of_version_2, const Ending& of_version_3) {
    const Entries found = entries_of(outputs());
    const std::string story =
        "; it left " + described(found) + "; " + described(of_version_2) + described(of_version_3);
    std::vector<Entries> allowed;
    if (of_version_2.status == 0) allowed.push_back(after_);
    if (of_version_3.status == 0) allowed.push_back(after_next_);
    if (allowed.empty()) allowed.push_back(before_);
    demand(std::ranges::count(allowed, in_sight(found)) > 0, "the target is not that of a run that succeeded" + story);
    for (const Ending* ending : {&of_version_2, &of_version_3}) {
        demand(ending->status == 0 || (ending->status == 2 && mentions(ending->err, root_)), "a bad ending" + story);
    }
    if (found != in_sight(found)) judge_next_run();
}

void judge_order_of_syncs(const std::vector<Call>& calls) {
    std::set<std::string> unsynced;
    std::string unsynced_name;
    int commits = 0;
    for (const auto& [name, path, to, is_struck] : calls) {
        if (name == "write" || name == "resize") unsynced.insert(path);
        if (name == "create" || name == "mkdir") unsynced.insert(fs::path(path).lexically_normal().parent_path());
        if (name == "fsync") unsynced.erase(path);
        if (name == "fsync" && path == fs::path(unsynced_name).parent_path()) unsynced_name.clear();
        const bool discards = name == "remove" || (name == "rename" && is_in_workspace(to));
        demand(!discards || unsynced_name.empty(),
               fmt::format("{} goes before the name {} is synced", path, unsynced_name));
        if (name != "rename" || !is_in_workspace(path) || is_in_workspace(to)) continue;
        for (const std::string& other : unsynced) demand(!other.starts_with(path), other + " is not synced");
        unsynced_name = to;
        ++commits;
    }
    demand(commits > 0, "nothing is renamed into place");
    demand(unsynced_name.empty(), "the name " + unsynced_name + " is never synced");
}

}  // namespace shardwright::test
