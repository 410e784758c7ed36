#include "converters/trainers/hosts.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <set>

#include "converters/formats/rank_names.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright::runs {
namespace {

bool is_of_a_rank(const std::string& name) {
    static const RE2 usual(R"(__\d+_\d+\.distcp|ocdbt\.process_\d+/|(model|optimizer)_\d+\.pt|)"
                           R"(rng_state_\d+\.pth|random_states_\d+\.pkl)");
    static const RE2 composers_step(R"(ep\d+-ba\d+/)");  // Its "ep" is the epoch, not an expert's rank.
    return RE2::FullMatch(name, usual) || (may_name_a_rank(name) && !RE2::FullMatch(name, composers_step));
}

/// A file that several hosts have must be the same on all, unless it is each one's own record of the launch.
void require_same(const ByteSource& a, const ByteSource& b) {
    static const RE2 of_the_save(R"(.*\.(metadata|distcp|safetensors)|metadata\.pkl|common\.pt|latest.*)");
    const std::string name = last_name(a.name());
    if (!RE2::FullMatch(name, of_the_save) && !is_of_a_rank(name)) return;
    // A zip ends with its members' checksums.
    const std::int64_t length = std::min(a.size(), 64 * kibibyte);
    if (a.size() == b.size() && a.head(length) == b.head(length) &&
        a.read(a.size() - length, length) == b.read(a.size() - length, length)) {
        return;
    }
    throw Error(ErrorKind::damaged, refusal("two-saves", "{} and {} differ, so the hosts' folders are not of one save.",
                                            a.label(), b.label()));
}

class JoinedStore final : public Store, public std::enable_shared_from_this<JoinedStore> {
public:
    using Place = std::pair<std::shared_ptr<const Store>, std::string>;

    JoinedStore(std::vector<Folder> hosts, Place place) : hosts_(std::move(hosts)), place_(std::move(place)) {
        for (const Folder& host : hosts_) {
            std::ranges::copy(host.files(), std::back_inserter(names_.files));
            std::ranges::copy(host.folders(), std::back_inserter(names_.folders));
        }
        for (auto* names : {&names_.files, &names_.folders}) {
            std::ranges::sort(*names, natural_less);
            names->erase(std::ranges::unique(*names).begin(), names->end());
        }
    }

    [[nodiscard]] std::size_t host_count() const { return hosts_.size(); }

    [[nodiscard]] FileLabel label(const std::string& name) const override { return holder_of(name).label(name); }
    [[nodiscard]] const Listing& list() const override { return names_; }
    [[nodiscard]] Place parent() const override { return place_; }
    [[nodiscard]] Place follow(const std::string& name) const override { return holder_of(name).follow(name); }

    [[nodiscard]] std::optional<Stat> stat(const std::string& name) const override {
        return holder_of(name).stat(name);
    }

    [[nodiscard]] SharedSource find(const std::string& name) const override {
        SharedSource first;
        for (const Folder& host : hosts_) {
            const SharedSource file = has(host, name) ? host.store()->find(name) : nullptr;
            if (file && first) require_same(*first, *file);
            if (!first) first = file;
        }
        return first ? first : hosts_.front().store()->find(name);
    }

    [[nodiscard]] std::shared_ptr<const Store> subfolder(const std::string& name) const override {
        std::vector<Folder> inner;
        for (const Folder& host : hosts_) {
            if (Folder found = host / name) inner.push_back(std::move(found));
        }
        if (inner.empty()) return nullptr;
        return std::make_shared<JoinedStore>(std::move(inner),
                                             has_folder(name) ? Place{shared_from_this(), name} : Place());
    }

private:
    static bool has(const Folder& host, const std::string& name) {
        return name.find('/') != std::string::npos ? host.holds(name) : host.has_file(name) || host.has_folder(name);
    }

    [[nodiscard]] const Store& holder_of(const std::string& name) const {
        const auto holder = std::ranges::find_if(hosts_, [&](const Folder& host) { return has(host, name); });
        return *(holder != hosts_.end() ? *holder : hosts_.front()).store();
    }

    std::vector<Folder> hosts_;
    Place place_;
    Listing names_;
};

enum class Ranks : std::uint8_t { unknown, shared, different };

/// Holds two folders against each other, and else the newest folders that both have.
Ranks ranks_of(const Folder& a, const Folder& b, int depth) {
    constexpr int most_folders_tried = 3;
    // Only torchtitan numbers these by rank. Elsewhere they are several models.
    static const RE2 numbered(R"((model|optimizer)_\d+\.pt)");
    static const RE2 of_torchtitan(R"(metadata\.pkl|train_state_\d+\.pt)");
    const bool is_torchtitans = a.has_like(of_torchtitan) || b.has_like(of_torchtitan);
    std::map<std::string, std::set<std::string>> series;
    for (std::string& name : a.entries()) {
        if (!is_torchtitans && RE2::FullMatch(name, numbered)) continue;
        if (is_of_a_rank(name)) series[without_numbers(name)].insert(std::move(name));
    }
    std::map<std::string, bool> has_shared_rank;
    for (const std::string& name : b.entries()) {
        const auto alike = series.find(without_numbers(name));
        if (alike != series.end()) has_shared_rank[alike->first] |= alike->second.contains(name);
    }
    if (!has_shared_rank.empty()) {
        const bool are_all_shared = std::ranges::all_of(has_shared_rank, [](const auto& one) { return one.second; });
        return are_all_shared ? Ranks::shared : Ranks::different;
    }
    int tried = 0;
    for (auto name = a.folders().rbegin(); depth > 0 && name != a.folders().rend(); ++name) {
        if (!b.has_folder(*name) || (without_numbers(*name) != *name && ++tried > most_folders_tried)) continue;
        if (const Ranks found = ranks_of(a / *name, b / *name, depth - 1); found != Ranks::unknown) return found;
    }
    return Ranks::unknown;
}

}  // namespace

bool spans_hosts(const Folder& folder) {
    const auto* joined = dynamic_cast<const JoinedStore*>(folder.store().get());
    return joined != nullptr && joined->host_count() > 1;
}

Folder joined_hosts(const Folder& folder) {
    constexpr std::size_t most_hosts = 4096;
    constexpr std::size_t most_other_folders = 4;
    constexpr int most_depth = 5;
    const std::vector<std::string>& names = folder.folders();
    if (names.size() > most_hosts) return {};
    for (std::size_t first = 0; first + 1 < names.size() && first <= most_other_folders; ++first) {
        std::vector<Folder> hosts{folder / names[first]};
        std::set<std::string> taken{names[first] + "/"};
        for (std::size_t i = first + 1; i < names.size() && i - first - hosts.size() <= most_other_folders; ++i) {
            Folder other = folder / names[i];
            const Ranks ranks = ranks_of(hosts.front(), other, most_depth);
            if (ranks == Ranks::shared) return {};
            if (ranks == Ranks::unknown) continue;
            hosts.push_back(std::move(other));
            taken.insert(names[i] + "/");
        }
        if (hosts.size() < 2) continue;
        hosts.insert(hosts.begin(), folder.without([&](const std::string& name) { return taken.contains(name); }));
        return Folder(std::make_shared<JoinedStore>(std::move(hosts), folder.store()->parent()));
    }
    return {};
}

}  // namespace shardwright::runs
