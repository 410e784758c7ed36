#include "app/launch/round_trip/request.h"

#include "app/launch/launch.h"
#include "app/launch/round_trip/job.h"
#include "converters/api/devices.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright::launch {

namespace fs = std::filesystem;

TripSuite suite_of(const api::RoundTripRequest& request) {
    const api::RoundTrip& trip = request.trip;
    if (request.suite.empty()) {
        if (trip.save_as.empty() || trip.load_as.empty()) {
            throw Error(ErrorKind::usage,
                        "a round trip needs both --save-as and --load-as, as in --save-as tp=2,pp=4 --load-as "
                        "tp=4,pp=2, or else a --suite, such as builtin");
        }
        require_valid(trip);
        return {{trip}};
    }
    if (!(trip.save_as + trip.load_as + trip.format).empty() || trip.is_async || trip.is_fully_parallel) {
        throw Error(ErrorKind::usage,
                    "a --suite has its own layouts, formats and modes. Leave out --save-as, --load-as, --to, --async "
                    "and --fully-parallel.");
    }
    return TripSuite::named(request.suite);
}

fs::path scratch_parent(const api::RoundTripRequest& request) {
    return request.scratch.empty() ? fs::temp_directory_path() : request.scratch;
}

void require_valid(const api::RoundTripRequest& request) {
    std::ignore = suite_of(request);
    for (const std::string& size : {request.synthetic, request.rank_memory}) {
        if (!size.empty()) std::ignore = parse_bytes(size);
    }
    std::ignore = TripOrder{.trip = {}, .rules = request.rules}.layout("tp=1", {});
    if (std::error_code ignored; !request.scratch.empty() && !fs::is_directory(request.scratch, ignored)) {
        throw Error(ErrorKind::not_found, "--scratch {} is not a folder", request.scratch.string());
    }
    // Whether there is a GPU is for the ranks to say, since they may be on other machines.
    const std::string device = lower_case(request.device);
    if (device != "cuda" && !(device.starts_with("cuda:") && parse_integer(device.substr(5)))) {
        std::ignore = api::device_named(device);
    }
    require_valid(request.launch);
}

}  // namespace shardwright::launch
