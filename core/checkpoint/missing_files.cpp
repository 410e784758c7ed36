#include "core/checkpoint/missing_files.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/storage/store.h"

namespace shardwright {
namespace {

/// "0, 4 to 7 and 9", with each number spelled by `spell`.
template <typename Spell>
std::string ranges_of(const std::set<int>& numbers, Spell spell) {
    constexpr std::size_t most_ranges = 8;
    std::vector<std::string> ranges;
    for (auto first = numbers.begin(); first != numbers.end();) {
        auto last = std::adjacent_find(first, numbers.end(), [](int a, int b) { return b != a + 1; });
        if (last == numbers.end()) --last;
        ranges.push_back(first == last ? spell(*first) : fmt::format("{} to {}", spell(*first), spell(*last)));
        first = std::next(last);
    }
    if (ranges.size() == 1) return ranges.front();
    const std::string last = ranges.size() > most_ranges ? "others up to " + spell(*numbers.rbegin()) : ranges.back();
    ranges.resize(std::min(ranges.size() - 1, most_ranges));
    return join(ranges, ", ") + " and " + last;
}

std::string describe_ranks(const std::set<int>& missing, std::size_t count) {
    if (missing.empty()) return "";
    return fmt::format("The files of rank{} {} are missing: {} of the {} ranks.", missing.size() == 1 ? "" : "s",
                       ranges_of(missing, [](int rank) { return std::to_string(rank); }), missing.size(), count);
}

/// A name with a place on several axes, as mp_rank_01_002, has no one rank.
int rank_named_by(const std::string& name) {
    static const RE2 on_several_axes(R"(rank_\d+_(pp_rank_)?\d+(_\d+)?/)");
    static const RE2 with_rank(R"((?:rank[-_]?|process_|consolidated\.|^__|/__)(\d{1,6}))");
    int rank = unknown_rank;
    return !RE2::PartialMatch(name, on_several_axes) && RE2::PartialMatch(name, with_rank, &rank) ? rank : unknown_rank;
}

}  // namespace

std::string describe_missing_ranks(const std::set<int>& present, int count) {
    std::set<int> missing;
    for (int rank = 0; rank < count; ++rank) {
        if (!present.contains(rank)) missing.insert(rank);
    }
    return describe_ranks(missing, static_cast<std::size_t>(count));
}

void explain_holes(Checkpoint& checkpoint, const std::set<int>& present, int count) {
    if (std::ranges::count(checkpoint.damage, DamageKind::coverage, &Damage::kind) == 0) return;
    const std::string missing = describe_missing_ranks(present, count);
    if (!missing.empty()) checkpoint.damage.front().message += " " + missing;
}

std::string describe_missing_files(const Checkpoint& checkpoint) {
    std::set<int> places;
    std::set<int> ranks;
    std::set<int> missing_ranks;
    for (int place = 0; const SharedSource& file : checkpoint.files) {
        const int rank = rank_named_by(file->name());
        if (rank != unknown_rank) ranks.insert(rank);
        if (is_placeholder(*file)) {
            places.insert(place);
            missing_ranks.insert(rank);
        }
        ++place;
    }
    if (places.size() < 2) return "";
    if (!missing_ranks.contains(unknown_rank)) return describe_ranks(missing_ranks, ranks.size());
    const auto name_at = [&](int place) { return fmt::format("'{}'", printable(checkpoint.files[place]->name())); };
    const std::string suffix = std::filesystem::path(checkpoint.files[*places.begin()]->name()).extension().string();
    const auto count = std::ranges::count_if(checkpoint.files, [&](const SharedSource& file) {
        return is_placeholder(*file) || file->name().ends_with(suffix);
    });
    return fmt::format("{} of the {} files are missing: {}.", places.size(), count, ranges_of(places, name_at));
}

}  // namespace shardwright
