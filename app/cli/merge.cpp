#include "converters/api/merge.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <utility>

#include "app/cli/adapter_options.h"
#include "app/cli/convert.h"
#include "app/cli/input_options.h"
#include "app/cli/interruption.h"
#include "app/cli/progress_bar.h"
#include "app/cli/terminal.h"
#include "core/base/text.h"

namespace shardwright::cli {
namespace {

/// Enough for every projection of a dense model of 126 layers, but not for one row an expert.
constexpr std::size_t max_listed_weights = 1000;
constexpr std::size_t abridged_weights = 24;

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

Json json_of_merge(const api::MergeReport& report) {
    Json all = with_figures(cli::json_of(report.output), report.merge.overall);
    Json& adapters = all["adapters"] = Json::array();
    for (const lora::AdapterReport& adapter : report.merge.adapters) {
        adapters.push_back(
            {{"path", adapter.label}, {"kind", adapter.kind}, {"scale", adapter.scale}, {"tensors", adapter.tensors}});
    }
    Json& weights = all["weights"] = Json::array();
    for (const lora::WeightReport& weight : report.merge.weights) weights.push_back(json_of_weight(weight));
    all["untouched"] = report.merge.untouched;
    return all;
}

std::vector<std::string> cells_of(const lora::WeightReport& weight) {
    std::vector<std::string> kinds;
    std::vector<std::string> ranks;
    std::vector<std::string> scales;
    for (const lora::Contribution& part : weight.contributions) {
        kinds.push_back(part.kind);
        if (part.rank > 0) ranks.push_back(std::to_string(part.rank));
        if (!part.kind.ends_with("replaced")) scales.push_back(fmt::format("{:.4g}", part.scale));
    }
    std::vector<std::string> cells{weight.name, join(kinds, ", "), join(ranks, ", "), join(scales, ", "), "", ""};
    if (weight.figures) {
        cells[4] = fmt::format("{:.3g}%", 100 * weight.figures->update);
        cells[5] = fmt::format("{:.1f}%", 100 * weight.figures->lost);
    }
    return cells;
}

void print_weights(const lora::Report& report) {
    std::vector<Table::Column> columns{{"WEIGHT"}, {"KIND"}, {"RANK", true}, {"SCALE", true}};
    if (report.overall) columns.insert(columns.end(), {{"UPDATE", true}, {"LOST", true}});
    Table table(columns);
    std::vector<lora::WeightReport> weights = report.weights;
    if (weights.size() > max_listed_weights) {
        std::ranges::stable_sort(weights, std::greater(), [](const lora::WeightReport& weight) {
            return weight.figures ? weight.figures->lost : 0;
        });
        weights.resize(abridged_weights);
    }
    for (const lora::WeightReport& weight : weights) {
        std::vector<std::string> cells = cells_of(weight);
        cells.resize(columns.size());
        table.add(std::move(cells));
    }
    if (const std::size_t more = report.weights.size() - weights.size(); more > 0) {
        table.add({fmt::format("and {} that lose no more; --json lists all", counted(more, "weight"))}, Style::dim);
    }
    table.print();
    print(fmt::format("\n{}\n\n", api::outcome_of(report)));
    for (const lora::AdapterReport& adapter : report.adapters) {
        print(fmt::format("Add  {}: {} · {}{}\n", styled(Style::bold, adapter.label), adapter.kind,
                          counted(adapter.tensors, "tensor"),
                          adapter.scale != 1 ? fmt::format(" · times {}", adapter.scale) : ""));
    }
}

class MergeCommand final : public Command {
public:
    void declare(const Options& options) override {
        options.argument("BASE", request_.output.source.path, path_help);
        // It takes its turn among the options, since --scale belongs to the adapter before it.
        const auto add = [this](const std::string& path) { add_adapter(request_.output.source.adapters, path); };
        options.repeated("ADAPTER", "", add, "A PEFT, NeMo or Tunix adapter");
        options.argument("TARGET", request_.output.target, "Appears whole or not at all");
        declare_input_options(options, request_.output.source);
        declare_output_options(options, request_.output);
        options.group("Output").flag("--measure", request_.measure, "With --dry-run: read the weights for the figures");
        options.examples(R"(  shardwright merge llama my-lora merged
  shardwright merge llama style merged --scale 0.7 --adapter facts --scale 0.3
  shardwright merge gemma/1 lora-run merged --alpha 32 --dtype float32
  shardwright merge llama my-lora merged --dry-run --measure)");
    }

    int run(const CommonOptions& common) override {
        request_.output.engine = common.engine;
        request_.adapters = std::exchange(request_.output.source.adapters, {});
        api::MergeReport report = [&] {
            Progress progress;
            const ProgressBar bar(progress, common.quiet);
            const Interruption interruption(progress);
            return api::run_merge(request_, progress);
        }();
        api::ConvertReport& output = report.output;
        for (const Diagnostic& notice : report.merge.notices) {
            (notice.severity == Severity::note ? output.notices : output.findings).push_back(notice);
        }
        if (common.json) {
            print(dump_json(json_of_merge(report), 1) + "\n");
        } else if (!common.quiet || !output.is_written) {
            print_weights(report.merge);
        }
        // After a long table, warnings are seen only if they come last.
        const std::vector<std::string> warnings = texts_of(std::exchange(output.findings, {}));
        print_report(output, common);
        for (const std::string& warning : warnings) print_warning(warning);
        return exit_fine;
    }

private:
    api::MergeRequest request_;
};

}  // namespace

std::unique_ptr<Command> make_merge() {
    return std::make_unique<MergeCommand>();
}

}  // namespace shardwright::cli
