#include "core/training/collective.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/ranks/message.h"

namespace shardwright::training {
namespace {

constexpr std::int64_t succeeded = -1;

void pack_texts(std::span<const std::string> texts, detail::Packer& outcome) {
    outcome.count(texts.size());
    for (const std::string& text : texts) outcome.text(text);
}

std::vector<std::string> texts_in(detail::Unpacker& outcome) {
    std::vector<std::string> texts(outcome.count());
    for (std::string& text : texts) text = outcome.text();
    return texts;
}

void pack(const Error& error, detail::Packer& outcome) {
    const Error::Place& place = error.place();
    outcome.number(static_cast<std::int64_t>(error.kind())).text(error.what());
    outcome.number(place.rank).text(place.entry);
    pack_texts(place.files, outcome);
    for (const Diagnostic& cause : error.causes()) {
        outcome.text(cause.code.name()).text(cause.text).text(cause.file).count(cause.remedies.size());
        for (const Remedy& remedy : cause.remedies) outcome.text(remedy.option).text(remedy.value).text(remedy.effect);
        pack_texts(cause.entries, outcome);
    }
}

/// Takes what is left of a failure's outcome after its kind and its message.
Error error_in(detail::Unpacker& outcome, ErrorKind kind, const std::string& message) {
    const auto text = [&] { return std::string(outcome.text()); };
    Error::Place place{.rank = static_cast<int>(outcome.number())};
    place.entry = text();
    place.files = texts_in(outcome);
    Diagnostics causes;
    while (outcome.has_more()) {
        Diagnostic cause{Code::received(outcome.text()), Severity::harm, text(), text()};
        for (std::size_t left = outcome.count(); left > 0; --left) cause.remedies.push_back({text(), text(), text()});
        causes.push_back(std::move(cause).about(texts_in(outcome)));
    }
    return (causes.empty() ? Error(kind, "{}", message) : Error(kind, std::move(causes))).at(place);
}

std::string attempt(std::string_view activity, const std::function<std::string()>& work) {
    detail::Packer outcome;
    outcome.text(activity);
    try {
        const std::string result = work();
        outcome.number(succeeded).text(result);
    } catch (const Error& error) {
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
    std::vector<std::string> results = ranks.all_gather(attempt(activity, work));
    const std::string first_activity(detail::Unpacker(results.front()).text());
    std::vector<std::pair<std::size_t, Error>> failures;
    for (std::size_t rank = 0; rank < results.size(); ++rank) {
        detail::Unpacker outcome(results[rank]);
        if (const std::string_view other = outcome.text(); other != first_activity) {
            throw Error(ErrorKind::usage, "rank 0 is {} while rank {} is {}. Every rank must make the same calls.",
                        first_activity, rank, other);
        }
        const std::int64_t kind = outcome.number();
        std::string text(outcome.text());
        if (kind != succeeded) failures.emplace_back(rank, error_in(outcome, static_cast<ErrorKind>(kind), text));
        results[rank] = std::move(text);
    }
    if (failures.empty()) return results;

    const auto& [rank, error] = failures.front();
    if (std::ranges::count(results, results[rank]) == std::ssize(results)) throw Error(error);
    const std::string others = failures.size() > 1 ? fmt::format(" (of {} that failed)", failures.size()) : "";
    const std::string culprit = fmt::format("rank {}{}: ", rank, others);
    Diagnostics causes(error.causes().begin(), error.causes().end());
    if (!causes.empty()) causes.front().text.insert(0, culprit);
    throw(causes.empty() ? Error(error.kind(), "{}{}", culprit, error.what()) : Error(error.kind(), std::move(causes)))
        .at({.rank = static_cast<int>(rank)})
        .at(error.place());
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
