#include "converters/api/layouts.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "app/cli/command.h"
#include "app/cli/terminal.h"
#include "core/base/json.h"
#include "core/base/units.h"
#include "core/layout/mesh.h"

namespace shardwright::cli {
namespace {

void print_layouts_as_json(const api::LayoutsReport& report, int gpus) {
    Json json{{"gpus", gpus}, {"weight_bytes", report.weight_bytes}, {"layouts", Json::array()}};
    for (const api::FittingLayout& layout : report.layouts) {
        json["layouts"].push_back({{"layout", layout.text},
                                   {"tp", layout.tp},
                                   {"pp", layout.pp},
                                   {"ep", layout.ep},
                                   {"etp", layout.etp},
                                   {"dp", layout.dp},
                                   {"bytes_per_rank", std::ranges::max(layout.stage_bytes)},
                                   {"stage_bytes", layout.stage_bytes}});
    }
    print(dump_json(json, 1) + "\n");
}

void print_layouts(const api::LayoutsReport& report) {
    Table table({{"FULLEST RANK", true}, {"EMPTIEST", true}, {"LAYOUT"}});
    for (const api::FittingLayout& layout : report.layouts) {
        const auto [least, most] = std::ranges::minmax(layout.stage_bytes);
        table.add({format_bytes(most), format_bytes(least), layout.text});
    }
    table.print();
}

class LayoutsCommand final : public Command {
public:
    void declare(const Syntax& syntax) override {
        syntax.argument("PATH", request_.input.path, path_help);
        syntax.options(
            {api::count_option("gpus", request_.gpus, Mesh::max_ranks, "How many ranks the job has"),
             api::option("rules", "FILE", request_.rules, "How to cut tensors that no built-in rule knows")});
        syntax.options(api::options_of(request_.input));
        syntax.examples(R"(  shardwright layouts model --gpus 64
  shardwright layouts dcp-ckpt --hf-assets base --gpus 8 --json)");
    }

    int run(const CommonOptions& common) override {
        const api::LayoutsReport report = api::list_layouts(request_);
        if (common.json) {
            print_layouts_as_json(report, request_.gpus);
        } else {
            if (!common.quiet) {
                print(fmt::format("{} for {} of weights on {}\n\n", counted(report.layouts.size(), "layout"),
                                  format_bytes(report.weight_bytes), counted(request_.gpus, "GPU")));
            }
            print_layouts(report);
        }
        print_diagnostics(report.notices);
        return exit_fine;
    }

private:
    api::LayoutsRequest request_;
};

}  // namespace

std::unique_ptr<Command> make_layouts() {
    return std::make_unique<LayoutsCommand>();
}

}  // namespace shardwright::cli
