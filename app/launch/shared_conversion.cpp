#include "app/launch/shared_conversion.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>

#include "app/launch/launch.h"
#include "app/launch/request_json.h"
#include "core/gpu/cuda.h"

namespace shardwright::launch {
namespace {

namespace fs = std::filesystem;

Json order_for(api::ConvertRequest request) {
    request.launch = {};
    return {{"source", path_for_ranks(request.source.path)},
            {"target", path_for_ranks(request.target)},
            {"options", json_of(options_of(request))},
            {"engine", json_of(request.engine)}};
}

api::ConvertRequest request_from(const Json& order, int ranks_on_host) {
    api::ConvertRequest request{.source = {order.at("source").get<std::string>()},
                                .target = order.at("target").get<std::string>(),
                                .engine = engine_from_json(order.at("engine"), ranks_on_host)};
    set_from_json(options_of(request), order.at("options"));
    return request;
}

/// The ranks of a host take its GPUs in turn, since a context on every one would cost each rank gigabytes.
const Device& own_gpu(int rank_on_host) {
    std::vector<GpuInfo> usable = cuda_survey().gpus;
    std::erase_if(usable, [](const GpuInfo& gpu) { return !gpu.obstacle.empty(); });
    return cuda_device(usable.at(rank_on_host % usable.size()).index);
}

/// What the paths of a request led to. In a run that is still training, that may change from one opening to the next.
Json inputs_of(const api::PreparedConversion& prepared) {
    Json paths = Json::array();
    const auto add = [&](const std::string& label) {
        std::error_code unreachable;
        paths.push_back(fs::weakly_canonical(label, unreachable).string());
    };
    add(prepared.report.source);
    if (const lora::Merge* merge = prepared.conversion->merge()) {
        for (const lora::AdapterReport& adapter : merge->plan.adapters) add(adapter.label);
    }
    return paths;
}

/// The sums travel as bits, since JSON has no NaN.
Json json_of_tallies(const lora::Merge* merge) {
    Json tallies = Json::array();
    if (merge == nullptr) return tallies;
    for (const auto& [name, tally] : merge->tallies) {
        const auto [before, update, error, changed, elements] = tally->total();
        if (elements == 0) continue;
        const auto bits = [](double sum) { return std::bit_cast<std::uint64_t>(sum); };
        tallies.push_back(Json::array({name, bits(before), bits(update), bits(error), changed, elements}));
    }
    return tallies;
}

void add_tallies(const lora::Merge& merge, const Json& tallies) {
    for (const Json& row : tallies) {
        const auto sum = [&](std::size_t i) { return std::bit_cast<double>(row.at(i).get<std::uint64_t>()); };
        merge.tallies.at(row.at(0).get<std::string>())
            ->add({sum(1), sum(2), sum(3), row.at(4).get<std::int64_t>(), row.at(5).get<std::int64_t>()});
    }
}

}  // namespace

std::vector<std::string> write_shares(const api::ConvertRequest& request, const api::PreparedConversion& prepared,
                                      const fs::path& staged, Progress& progress) {
    Json order = order_for(request);
    order["staged"] = staged.string();
    order["inputs"] = inputs_of(prepared);
    const WorkerJob job{share_task, encode_message(std::move(order)), request.ranks, staged.parent_path()};
    const LaunchOutcome outcome = launch_workers(job, request.launch, progress);
    if (outcome.failure) {
        std::string line = describe(*outcome.failure);
        std::ranges::replace(line, '\n', ' ');
        throw Error(outcome.failure->kind, "{}", line);
    }
    std::vector<std::string> receipts;
    for (const std::string& text : outcome.results) {
        const Json result = decode_message(text);
        receipts.push_back(result.at("receipt").get<std::string>());
        if (const lora::Merge* merge = prepared.conversion->merge()) add_tallies(*merge, result.at("tallies"));
    }
    return receipts;
}

std::string write_share(const std::string& order, int rank, int rank_on_host, int ranks_on_host, Progress& progress) {
    const Json json = decode_message(order);
    api::ConvertRequest request = request_from(json, ranks_on_host);
    if (json.at("engine").at("device") == "cuda" && ranks_on_host > 1) {
        request.engine.device = &own_gpu(rank_on_host);
    }
    progress.begin("Planning");
    const api::PreparedConversion prepared = prepare_conversion(request);
    if (const Json inputs = inputs_of(prepared); inputs != json.at("inputs")) {
        throw Error(ErrorKind::usage,
                    "the inputs are now {}, but were {} at the start. If the run is still training, name one step.",
                    dump_json(inputs), dump_json(json.at("inputs")));
    }
    const std::string receipt = prepared.conversion->job().write_share(
        Engine(request.engine, progress), json.at("staged").get<std::string>(), rank, request.ranks);
    return encode_message({{"receipt", receipt}, {"tallies", json_of_tallies(prepared.conversion->merge())}});
}

}  // namespace shardwright::launch
