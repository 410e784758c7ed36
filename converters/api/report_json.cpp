#include "converters/api/report_json.h"

#include <nlohmann/json.hpp>

#include <cmath>

namespace shardwright::api {
namespace {

Json figure_or_text(double value) {
    if (std::isfinite(value)) return value;
    return std::isnan(value) ? "nan" : "inf";
}

Json with_figures(Json object, const std::optional<lora::Figures>& figures) {
    object["update"] = figures ? figure_or_text(figures->update) : Json();
    object["lost"] = figures ? figure_or_text(figures->lost) : Json();
    object["changed"] = figures ? figure_or_text(figures->changed) : Json();
    return object;
}

Json json_of_weight(const lora::WeightReport& weight) {
    Json parts = Json::array();
    for (const lora::Contribution& part : weight.contributions) {
        parts.push_back({{"adapter", part.adapter},
                         {"kind", part.kind},
                         {"rank", part.rank > 0 ? Json(part.rank) : Json()},
                         {"scale", part.scale}});
    }
    return with_figures({{"name", weight.name},
                         {"dtype", name_of(weight.dtype)},
                         {"shape", weight.shape},
                         {"rank", parts.back()["rank"]},
                         {"scale", parts.back()["scale"]},
                         {"parts", parts}},
                        weight.figures);
}

void add_merge(Json& all, const lora::Report& merge) {
    all = with_figures(std::move(all), merge.overall);
    Json& adapters = all["adapters"] = Json::array();
    for (const lora::AdapterReport& adapter : merge.adapters) {
        adapters.push_back(
            {{"path", adapter.label}, {"kind", adapter.kind}, {"scale", adapter.scale}, {"tensors", adapter.tensors}});
    }
    Json& weights = all["weights"] = Json::array();
    for (const lora::WeightReport& weight : merge.weights) weights.push_back(json_of_weight(weight));
    all["untouched"] = merge.untouched;
}

std::vector<std::string> texts_where(std::span<const Diagnostic> diagnostics, bool is_note) {
    std::vector<std::string> texts;
    for (const Diagnostic& diagnostic : diagnostics) {
        if ((diagnostic.severity == Severity::note) == is_note) texts.push_back(diagnostic.text);
    }
    return texts;
}

}  // namespace

Json json_of(std::span<const Diagnostic> diagnostics) {
    Json list = Json::array();
    for (const auto& [code, severity, text, file, entries, remedies] : diagnostics) {
        Json options = Json::array();
        for (const Remedy& remedy : remedies) {
            options.push_back({{"option", remedy.option},
                               {"value", remedy.value.empty() ? Json() : Json(remedy.value)},
                               {"effect", remedy.effect}});
        }
        list.push_back({{"code", code.name()},
                        {"severity", name_of(severity)},
                        {"text", text},
                        {"file", file.empty() ? Json() : Json(file)},
                        {"entries", entries},
                        {"remedies", options}});
    }
    return list;
}

std::vector<std::string> notes_among(std::span<const Diagnostic> diagnostics) {
    return texts_where(diagnostics, true);
}

std::vector<std::string> warnings_among(std::span<const Diagnostic> diagnostics) {
    return texts_where(diagnostics, false);
}

Json json_of(const ConvertReport& report) {
    Json files = Json::array();
    for (const PlannedFile& file : report.files) files.push_back({{"name", file.name}, {"bytes", file.size}});
    Json left_out = Json::array();
    for (const Omission& omission : report.omissions) {
        left_out.push_back({{"reason", omission.reason}, {"names", omission.names}});
    }
    Json outcomes = Json::array();
    for (const TensorOutcome& outcome : report.outcomes) {
        outcomes.push_back({{"name", outcome.name},
                            {"targets", outcome.targets},
                            {"left_out", outcome.reason.empty() ? Json() : Json(outcome.reason)}});
    }
    Json all = {
        {"source", report.source},
        {"target", report.target},
        {"format", report.format},
        {"layout", report.layout.empty() ? Json() : Json(report.layout)},
        {"tensors", report.tensors},
        {"shards", report.shards},
        {"ranks", report.ranks},
        {"tensor_bytes", report.tensor_bytes},
        {"bytes", report.file_bytes},
        {"free_bytes", report.free_bytes},
        {"replaced",
         report.replaced ? Json{{"files", report.replaced->files}, {"bytes", report.replaced->bytes}} : Json()},
        {"memory_bytes", report.memory_bytes},
        {"files", files},
        {"uncovered", report.uncovered},
        {"left_out", left_out},
        {"source_tensors", outcomes},
        {"notes", notes_among(report.notices)},
        {"warnings", warnings_among(report.notices)},
        {"diagnostics", json_of(report.notices)},
        {"written", report.is_written},
        {"verified", report.is_verified},
        {"seconds", report.seconds},
    };
    if (report.merge) add_merge(all, *report.merge);
    return all;
}

}  // namespace shardwright::api
