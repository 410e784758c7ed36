#include "app/launch/round_trip/job.h"

#include <nlohmann/json.hpp>

#include "app/launch/request_json.h"
#include "app/launch/round_trip/suite.h"
#include "app/launch/round_trip/synthetic.h"
#include "converters/formats/contents.h"
#include "converters/model/layout/model_rules.h"
#include "converters/transforms/translate/megatron_args.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/checked.h"
#include "core/storage/store.h"

namespace shardwright::launch {
namespace {

Json groups_json(const std::vector<SavedGroup>& groups) {
    Json list = Json::array();
    for (const auto& [path, tensors] : groups) list.push_back({{"path", path}, {"tensors", tensors}});
    return list;
}

std::vector<SavedGroup> groups_from_json(const Json& list) {
    std::vector<SavedGroup> groups;
    for (const Json& group : list) groups.push_back({group.at("path"), group.at("tensors")});
    return groups;
}

Json findings_json(const std::vector<Finding>& findings) {
    Json list = Json::array();
    for (const Finding& finding : findings) {
        list.push_back(Json::array({finding.message, finding.tensor, finding.file, finding.rank,
                                    finding.index ? Json(*finding.index) : Json()}));
    }
    return list;
}

std::vector<Finding> findings_from_json(const Json& list) {
    std::vector<Finding> findings;
    for (const Json& row : list) {
        findings.push_back({row.at(0), row.at(1), row.at(2), row.at(3)});
        if (!row.at(4).is_null()) findings.back().index = row.at(4).get<Dims>();
    }
    return findings;
}

}  // namespace

Checkpoint TripOrder::open_model() const {
    if (synthetic_bytes == 0) return open_input(source);
    return synthetic_model(synthetic_bytes, std::array{Mesh::parse(trip.save_as), Mesh::parse(trip.load_as)});
}

Layout TripOrder::layout(const std::string& mesh, const Checkpoint& model) const {
    Layout whole = layout_for(Model::of(model, Families::with(source.families)), Mesh::parse(mesh));
    if (!rules.empty()) whole.rules = Rules::parse(open_file(rules)->read_all(64 * mebibyte), rules.string());
    return whole;
}

std::string_view TripOrder::top_key() const {
    return top_key_of(trip.format);
}

std::string TripOrder::encode() const {
    return encode_message({{"trip", launch::json_of(trip)},
                           {"source", launch::json_of(source)},
                           {"synthetic_bytes", synthetic_bytes},
                           {"rules", path_for_ranks(rules)},
                           {"folder", path_for_ranks(folder)},
                           {"device", device},
                           {"rank_memory", rank_memory},
                           {"engine", launch::json_of(engine)},
                           {"groups", groups_json(groups)}});
}

TripOrder TripOrder::decode(std::string_view text, int ranks_on_host) {
    const Json json = decode_message(text);
    return {trip_from_json(json.at("trip")),
            input_from_json(json.at("source")),
            json.at("synthetic_bytes"),
            json.at("rules").get<std::string>(),
            json.at("folder").get<std::string>(),
            json.at("device"),
            json.at("rank_memory"),
            engine_from_json(json.at("engine"), ranks_on_host),
            groups_from_json(json.at("groups"))};
}

std::string TripResult::encode() const {
    return encode_message(Json::array({refusal, findings_json(faults), findings_json(differences), groups_json(groups),
                                       values, seconds, is_on_gpu, why_not_on_gpu, nccl_bytes}));
}

TripResult TripResult::decode(std::string_view text) {
    const Json row = decode_message(text);
    return {row.at(0),
            findings_from_json(row.at(1)),
            findings_from_json(row.at(2)),
            groups_from_json(row.at(3)),
            row.at(4),
            row.at(5),
            row.at(6),
            row.at(7),
            row.at(8)};
}

Checkpoint as_held(Checkpoint model, const api::RoundTrip& trip, const Layout& layout) {
    for (Tensor& tensor : model.tensors) {
        if (!trip.pads_vocabulary || tensor.shape.empty() || !recipes::is_vocabulary_tensor(tensor.name)) continue;
        tensor.shape[0] = round_up(tensor.shape[0], recipes::megatrons_divisor * layout.mesh.size_of("tp"));
    }
    return model;
}

}  // namespace shardwright::launch
