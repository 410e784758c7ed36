#include "core/training/collective.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/ranks/message.h"

namespace shardwright::training {
namespace {

constexpr std::int64_t succeeded = -1;

void pack(const Error& error, detail::Packer& outcome) {
    const Error::Place& place = error.place();
    outcome.number(static_cast<std::int64_t>(error.kind())).text(error.what());
    outcome.number(place.rank).text(place.entry);
    for (const std::string& file : place.files) outcome.text(file);
}

/// What is left of a failure's outcome after its message.
Error::Place place_in(detail::Unpacker& outcome) {
    Error::Place place{.rank = static_cast<int>(outcome.number())};
    place.entry = outcome.text();
    while (outcome.has_more()) place.files.emplace_back(outcome.text());
    return place;
}

/// `own` gets the Error, if there is one.
std::string attempt(std::string_view activity, const std::function<std::string()>& work, std::exception_ptr& own) {
    detail::Packer outcome;
    outcome.text(activity);
    try {
        const std::string result = work();
        outcome.number(succeeded).text(result);
    } catch (const Error& error) {
        own = std::current_exception();
        pack(error, outcome);
    } catch (const std::exception& error) {
        pack(Error(ErrorKind::io, "{}", error.what()), outcome);
    } catch (...) {
        pack(Error(ErrorKind::io, "an exception of an unknown type"), outcome);
    }
    return outcome.finish();
}

}  // namespace

std::vector<std::string> gather_results(Communicator& ranks, std::string_view activity,
                                        const std::function<std::string()>& work) {
    std::exception_ptr own;
    std::vector<std::string> results = ranks.all_gather(attempt(activity, work, own));
    const std::string first_activity(detail::Unpacker(results.front()).text());
    std::vector<std::pair<std::size_t, ErrorKind>> failures;
    Error::Place place;
    for (std::size_t rank = 0; rank < results.size(); ++rank) {
        detail::Unpacker outcome(results[rank]);
        if (const std::string_view other = outcome.text(); other != first_activity) {
            throw Error(ErrorKind::usage, "rank 0 is {} while rank {} is {}. Every rank must make the same calls.",
                        first_activity, rank, other);
        }
        const std::int64_t kind = outcome.number();
        std::string text(outcome.text());
        if (kind != succeeded) {
            if (failures.empty()) place = place_in(outcome);
            failures.emplace_back(rank, static_cast<ErrorKind>(kind));
        }
        results[rank] = std::move(text);
    }
    if (failures.empty()) return results;

    const auto [rank, kind] = failures.front();
    if (std::ranges::count(results, results[rank]) == std::ssize(results)) {
        // Codes and remedies do not travel, but here every rank has them.
        if (own) std::rethrow_exception(own);
        throw Error(kind, "{}", results[rank]).at(place);
    }
    const std::string others = failures.size() > 1 ? fmt::format(" (of {} that failed)", failures.size()) : "";
    throw Error(kind, "rank {}{}: {}", rank, others, results[rank]).at({.rank = static_cast<int>(rank)}).at(place);
}

void run_together(Communicator& ranks, std::string_view activity, const std::function<void()>& work) {
    std::ignore = gather_results(ranks, activity, [&] {
        work();
        return std::string();
    });
}

std::string ask_first_rank(Communicator& ranks, std::string_view activity, const std::function<std::string()>& work) {
    return gather_results(ranks, activity, [&] { return ranks.rank() == 0 ? work() : std::string(); }).front();
}

}  // namespace shardwright::training
