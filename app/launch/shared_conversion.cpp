#include "app/launch/shared_conversion.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>

#include "app/launch/launch.h"
#include "app/launch/request_json.h"
#include "core/gpu/cuda.h"

namespace shardwright::api {
namespace {

namespace fs = std::filesystem;

Json json_of(const ConvertRequest& request, const std::vector<AdapterRequest>& adapters) {
    // Taking it apart makes a field that is added to it a compile error here.
    const auto& [source, target, format, layout, like, rules, dtype, max_file_size, dry_run, verify, force, engine,
                 ranks, launch] = request;
    return {{"source", api::json_of(source)},
            {"adapters", api::json_of(InputRequest{.path = {}, .adapters = adapters})},
            {"target", path_for_ranks(target)},
            {"format", format},
            {"layout", layout},
            {"like", path_for_ranks(like)},
            {"rules", path_for_ranks(rules)},
            {"dtype", dtype},
            {"max_file_size", max_file_size},
            {"force", force},
            {"engine", api::json_of(engine)},
            {"ranks", ranks}};
}

MergeRequest request_from(const Json& json, int ranks_on_host) {
    const auto text = [&](const char* field) { return json.at(field).get<std::string>(); };
    return {{.source = input_from_json(json.at("source")),
             .target = text("target"),
             .format = text("format"),
             .layout = text("layout"),
             .like = text("like"),
             .rules = text("rules"),
             .dtype = text("dtype"),
             .max_file_size = text("max_file_size"),
             .force = json.at("force").get<bool>(),
             .engine = engine_from_json(json.at("engine"), ranks_on_host),
             .ranks = json.at("ranks").get<int>()},
            input_from_json(json.at("adapters")).adapters};
}

/// The ranks of a host take its GPUs in turn, since a context on every one would cost each rank gigabytes.
const Device& own_gpu(int rank_on_host) {
    std::vector<GpuInfo> usable = cuda_survey().gpus;
    std::erase_if(usable, [](const GpuInfo& gpu) { return !gpu.obstacle.empty(); });
    return cuda_device(usable.at(rank_on_host % usable.size()).index);
}

/// What the paths of a request led to. In a run that is still training, that may change from one opening to the next.
Json inputs_of(const PreparedConversion& conversion, const lora::Merge& merge) {
    Json paths = Json::array();
    const auto add = [&](const std::string& label) {
        std::error_code unreachable;
        paths.push_back(fs::weakly_canonical(label, unreachable).string());
    };
    add(conversion.report.source);
    for (const lora::AdapterReport& adapter : merge.plan.adapters) add(adapter.label);
    return paths;
}

/// The sums travel as bits, since JSON has no NaN.
Json json_of_tallies(const lora::Merge& merge) {
    Json tallies = Json::array();
    for (const auto& [name, tally] : merge.tallies) {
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

std::vector<std::string> gather_receipts(const MergeRequest& request, const PreparedConversion& conversion,
                                         const lora::Merge& merge, const fs::path& staged, Progress& progress) {
    Json order = json_of(request.output, request.adapters);
    order["staged"] = staged.string();
    order["inputs"] = inputs_of(conversion, merge);
    const WorkerJob job{share_task, encode_message(std::move(order)), request.output.ranks, staged.parent_path()};
    const LaunchOutcome outcome = launch_workers(job, request.output.launch, progress);
    if (outcome.failure) {
        std::string line = describe(*outcome.failure);
        std::ranges::replace(line, '\n', ' ');
        throw Error(outcome.failure->kind, "{}", line);
    }
    std::vector<std::string> receipts;
    for (const std::string& text : outcome.results) {
        const Json result = decode_message(text);
        receipts.push_back(result.at("receipt").get<std::string>());
        add_tallies(merge, result.at("tallies"));
    }
    return receipts;
}

}  // namespace

Conversion::Delegate on_ranks(const ConvertRequest& request, const PreparedConversion& prepared, Progress& progress) {
    return [&](const fs::path& staged) { return gather_receipts({request, {}}, prepared, {}, staged, progress); };
}

Conversion::Delegate on_ranks(const MergeRequest& request, const PreparedMerge& prepared, Progress& progress) {
    return [&](const fs::path& staged) {
        return gather_receipts(request, prepared.output, prepared.merge, staged, progress);
    };
}

std::string write_share(const std::string& order, int rank, int rank_on_host, int ranks_on_host, Progress& progress) {
    const Json json = decode_message(order);
    MergeRequest request = request_from(json, ranks_on_host);
    if (json.at("engine").at("device") == "cuda" && ranks_on_host > 1) {
        request.output.engine.device = &own_gpu(rank_on_host);
    }
    progress.begin("Planning");
    const PreparedMerge prepared =
        request.adapters.empty() ? PreparedMerge{{}, prepare_conversion(request.output)} : prepare_merge(request);
    if (const Json inputs = inputs_of(prepared.output, prepared.merge); inputs != json.at("inputs")) {
        throw Error(ErrorKind::usage,
                    "the inputs are now {}, but were {} at the start. If the run is still training, name one step.",
                    dump_json(inputs), dump_json(json.at("inputs")));
    }
    const std::string receipt = prepared.output.conversion->write_share(
        Engine(request.output.engine, progress), json.at("staged").get<std::string>(), rank, request.output.ranks);
    return encode_message({{"receipt", receipt}, {"tallies", json_of_tallies(prepared.merge)}});
}

}  // namespace shardwright::api
