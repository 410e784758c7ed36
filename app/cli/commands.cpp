#include <array>

#include "app/cli/command.h"

namespace shardwright::cli {

// Each is defined in the file of its name.
std::unique_ptr<Command> make_ls();
std::unique_ptr<Command> make_show();
std::unique_ptr<Command> make_stats();
std::unique_ptr<Command> make_diff();
std::unique_ptr<Command> make_convert();
std::unique_ptr<Command> make_merge();
std::unique_ptr<Command> make_validate();
std::unique_ptr<Command> make_layouts();
std::unique_ptr<Command> make_steps();
std::unique_ptr<Command> make_resume();
std::unique_ptr<Command> make_families();
std::unique_ptr<Command> make_devices();

std::span<const CommandRow> commands() {
    static constexpr auto table = std::to_array<CommandRow>({
        {"ls", "List a checkpoint's tensors and values", make_ls},
        {"show", "Print or save one tensor or value", make_show},
        {"stats", "Measure each tensor or shard, and flag what looks wrong", make_stats},
        {"diff", "Compare two checkpoints, and say where and why they differ", make_diff},
        {"convert", "Write a checkpoint in another layout, format or dtype", make_convert},
        {"merge", "Merge LoRA adapters into a base", make_merge},
        {"validate", "Check a checkpoint, or try saves and loads on real ranks", make_validate},
        {"layouts", "List the layouts that divide a model, with the bytes on each rank", make_layouts},
        {"steps", "List a run's steps with size, time and state", make_steps},
        {"resume", "Print the step that a run should go on from", make_resume},
        {"families", "List the families of models that are known, or print one's file", make_families},
        {"devices", "List what --device can be, or say why there is no GPU", make_devices},
    });
    return table;
}

}  // namespace shardwright::cli
