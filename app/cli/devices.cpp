#include "converters/api/devices.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "app/cli/command.h"
#include "app/cli/terminal.h"
#include "core/base/json.h"

namespace shardwright::cli {
namespace {

using api::DeviceChoice;
using api::DevicesResult;

const char* name_of(CudaState state) {
    switch (state) {
        case CudaState::ready: return "ready";
        case CudaState::no_module: return "no-module";
        case CudaState::no_driver: return "no-driver";
        case CudaState::old_driver: return "old-driver";
        case CudaState::no_gpu: return "no-gpu";
        default: return "failed";
    }
}

Json text_or_null(const std::string& text) {
    return text.empty() ? Json() : Json(text);
}

void print_devices_as_json(const DevicesResult& result) {
    Json devices = Json::array();
    for (const auto& [name, description, obstacle] : result.choices) {
        devices.push_back({{"name", name},
                           {"description", description},
                           {"usable", obstacle.empty()},
                           {"reason", text_or_null(obstacle)}});
    }
    Json gpus = Json::array();
    for (const GpuInfo& gpu : result.cuda.gpus) {
        gpus.push_back({{"index", gpu.index},
                        {"name", gpu.name},
                        {"memory", gpu.memory},
                        {"compute_capability", gpu.compute_capability}});
    }
    const Json cuda{{"state", name_of(result.cuda.state)},
                    {"reason", text_or_null(result.cuda.reason)},
                    {"module", text_or_null(result.cuda.module_path)},
                    {"runtime", text_or_null(result.cuda.runtime_version)},
                    {"driver", text_or_null(result.cuda.driver_version)},
                    {"gpus", gpus}};
    print(dump_json({{"devices", devices}, {"auto", result.automatic}, {"cuda", cuda}}, 1) + "\n");
}

void print_devices(const DevicesResult& result) {
    Table table({{"DEVICE"}, {"FOUND"}});
    for (const DeviceChoice& choice : result.choices) {
        const bool is_usable = choice.obstacle.empty();
        table.add({choice.name, is_usable ? choice.description : choice.description + ". " + choice.obstacle},
                  is_usable ? Style::plain : Style::dim);
    }
    table.print();
    print(fmt::format("\nauto is {}. {}\n", result.automatic, result.automatic_reason));
    if (const CudaSurvey& cuda = result.cuda; cuda.state == CudaState::ready) {
        print(fmt::format("The module was built with CUDA {}, and the driver runs CUDA {}.\n", cuda.runtime_version,
                          cuda.driver_version));
    }
}

class DevicesCommand final : public Command {
public:
    void declare(const Syntax& syntax) override {
        syntax.examples(R"(  shardwright devices
  shardwright devices --json)");
    }

    int run(const CommonOptions& common) override {
        (common.json ? print_devices_as_json : print_devices)(api::list_devices());
        return exit_fine;
    }
};

}  // namespace

std::unique_ptr<Command> make_devices() {
    return std::make_unique<DevicesCommand>();
}

}  // namespace shardwright::cli
