#include "app/launch/round_trip/suite.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "converters/training.h"
#include "core/base/json_fields.h"
#include "core/base/text.h"
#include "core/layout/mesh.h"
#include "core/training/backend.h"

namespace shardwright::launch {
namespace {

constexpr std::string_view built_in_text =
#include "app/launch/round_trip/builtin_suite.json.inc"
    ;

constexpr std::size_t most_trips = 10'000;

constexpr auto text_fields = std::to_array<std::pair<const char*, std::string api::RoundTrip::*>>({
    {"name", &api::RoundTrip::name},
    {"save_as", &api::RoundTrip::save_as},
    {"load_as", &api::RoundTrip::load_as},
    {"to", &api::RoundTrip::format},
    {"stager", &api::RoundTrip::stager},
});

constexpr auto flag_fields = std::to_array<std::pair<const char*, bool api::RoundTrip::*>>({
    {"async", &api::RoundTrip::is_async},
    {"fully_parallel", &api::RoundTrip::is_fully_parallel},
    {"save_again", &api::RoundTrip::saves_again},
    {"pad_vocabulary", &api::RoundTrip::pads_vocabulary},
    {"other_seed", &api::RoundTrip::expects_other_seed},
});

std::string text_in(const Json& object, const char* field) {
    if (!object.contains(field)) return "";
    if (object[field].is_string()) return object[field].get<std::string>();
    throw Error(ErrorKind::usage, "\"{}\" must be text in quotes, and is {}", field, dump_json(object[field]));
}

/// Every combination of the fields that are lists.
std::vector<Json> combinations(const Json& run) {
    std::vector<Json> all{run};
    if (!run.is_object()) return all;
    for (const auto& [field, choices] : run.items()) {
        if (!choices.is_array()) continue;
        if (choices.empty()) throw Error(ErrorKind::usage, "\"{}\" is an empty list, so nothing would run", field);
        if (all.size() * choices.size() > most_trips) {
            throw Error(ErrorKind::usage, "it has more than {} combinations", most_trips);
        }
        std::vector<Json> longer;
        for (const Json& chosen : all) {
            for (const Json& choice : choices) longer.emplace_back(chosen)[field] = choice;
        }
        all = std::move(longer);
    }
    return all;
}

void add_run(const Json& run, std::vector<api::RoundTrip>& trips, std::set<std::string>& names) {
    const std::vector<Json> all = combinations(run);
    for (const Json& one : all) {
        api::RoundTrip& trip = trips.emplace_back(trip_from_json(one));
        require_valid(trip);
        if (trip.name.empty() || all.size() > 1) trip.name += (trip.name.empty() ? "" : ", ") + describe(trip);
        if (!names.insert(trip.name).second) throw Error(ErrorKind::usage, "'{}' is in the suite twice", trip.name);
    }
}

void require_savable(const std::string& format) {
    std::vector<std::string> names;
    for (const Format& row : training::all_formats().formats) {
        if (row.make_writer != nullptr) names.emplace_back(row.name);
    }
    if (format.empty() || format == api::default_format || std::ranges::count(names, format) > 0) return;
    throw Error(ErrorKind::usage, "ranks cannot save as '{}'. They save {}.{}", format, join(names, ", "),
                suggestion(format, names));
}

}  // namespace

TripSuite TripSuite::parse(std::string_view json, std::string_view label) {
    const Json document = parse_json(json, label);
    return in_context(label, [&] {
        if (document.is_object()) require_first_version(document);
        require_known_fields(document, {"version", "description", "synthetic", "runs"});
        if (!document.contains("runs") || !document["runs"].is_array() || document["runs"].empty()) {
            throw Error(ErrorKind::usage, R"("runs" must be a list of at least one {{"save_as": …, "load_as": …}})");
        }
        TripSuite suite{{}, text_in(document, "synthetic")};
        if (!suite.synthetic.empty()) std::ignore = parse_bytes(suite.synthetic);
        std::set<std::string> names;
        for (std::size_t i = 0; i < document["runs"].size(); ++i) {
            in_context(fmt::format("run {}", i + 1), [&] { add_run(document["runs"][i], suite.trips, names); });
        }
        return suite;
    });
}

TripSuite TripSuite::named(const std::string& name) {
    if (name == built_in_suite) return parse(built_in_text, "the built-in suite");
    return parse(open_file(name)->read_all(16 * mebibyte), name);
}

void require_valid(const api::RoundTrip& trip) {
    if (trip.save_as.empty() || trip.load_as.empty()) {
        throw Error(ErrorKind::usage, "a round trip needs a layout to save as and one to load as, such as tp=2,pp=4");
    }
    std::ignore = Mesh::parse(trip.save_as);
    std::ignore = Mesh::parse(trip.load_as);
    require_savable(trip.format);
    if (!trip.stager.empty() && trip.stager != "cached" && trip.stager != "deferred") {
        throw Error(ErrorKind::usage, "there is no stager '{}'. Take cached or deferred, or leave it out.",
                    trip.stager);
    }
    if (!trip.stager.empty() && !trip.is_async) throw Error(ErrorKind::usage, R"(a "stager" needs "async": true)");
    if (trip.saves_again && trip.pads_vocabulary) {
        throw Error(ErrorKind::usage, R"(with "pad_vocabulary" two saves differ, so "save_again" cannot compare them)");
    }
}

std::string format_of(const api::RoundTrip& trip) {
    if (trip.format.empty()) return std::string(training::all_formats().folder_format);
    return trip.format == api::default_format ? "" : trip.format;
}

std::string describe(const api::RoundTrip& trip) {
    std::string modes = trip.format == api::default_format ? "default format" : format_of(trip);
    if (trip.is_async) modes += ", async";
    if (!trip.stager.empty()) modes += fmt::format(", {} stager", trip.stager);
    if (trip.is_fully_parallel) modes += ", fully parallel";
    if (trip.saves_again) modes += ", saved again";
    if (trip.pads_vocabulary) modes += ", padded vocabulary";
    if (trip.expects_other_seed) modes += ", other seed";
    return fmt::format("{} to {} ({})", trip.save_as, trip.load_as, modes);
}

Json json_of(const api::RoundTrip& trip) {
    Json run;
    for (const auto& [field, member] : text_fields) run[field] = trip.*member;
    for (const auto& [field, member] : flag_fields) run[field] = trip.*member;
    return run;
}

api::RoundTrip trip_from_json(const Json& run) {
    std::vector<std::string> known;
    known.reserve(text_fields.size() + flag_fields.size());
    for (const auto& [field, member] : text_fields) known.emplace_back(field);
    for (const auto& [field, member] : flag_fields) known.emplace_back(field);
    require_known_fields(run, known);

    api::RoundTrip trip;
    for (const auto& [field, member] : text_fields) trip.*member = text_in(run, field);
    for (const auto& [field, member] : flag_fields) {
        if (!run.contains(field)) continue;
        if (!run[field].is_boolean()) {
            throw Error(ErrorKind::usage, "\"{}\" must be true or false, and is {}", field, dump_json(run[field]));
        }
        trip.*member = run[field].get<bool>();
    }
    return trip;
}

}  // namespace shardwright::launch
