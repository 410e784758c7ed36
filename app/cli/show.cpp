#include "app/cli/array_text.h"
#include "app/cli/commands.h"
#include "app/cli/interruption.h"
#include "app/cli/json_values.h"
#include "app/cli/progress_bar.h"
#include "app/cli/terminal.h"
#include "core/base/json.h"
#include "core/base/text.h"

namespace shardwright::cli {
namespace {

using operations::ShowResult;

std::string json_description(const std::string& name, DType dtype, const Dims& shape) {
    return fmt::format(R"("name": {}, "dtype": "{}", "shape": {})", json_string(name), name_of(dtype), json_of(shape));
}

void print_tensor_json(const Tensor& tensor, const Slice& slice) {
    // Held back for a while, so that an error in all but a large tensor leaves no half of an object behind.
    std::string json = "{" + json_description(tensor.name, tensor.dtype, slice.shape) + R"(, "data": [)";
    std::string_view separator;
    Progress progress;
    operations::read_box(tensor, slice.box, false, progress, [&](std::span<const std::byte> bytes) {
        if (std::ssize(json) > 16 * mebibyte) print(std::exchange(json, ""));
        for (std::int64_t at = 0; at < std::ssize(bytes); at += width_of(tensor.dtype)) {
            json.append(std::exchange(separator, ", ")).append(json_of(element_at(tensor.dtype, bytes.data() + at)));
        }
    });
    print(json + "]}\n");
}

void print_tensor(const Tensor& tensor, const Slice& slice) {
    const std::string elements = array_text(tensor, slice);
    const std::string part = slice.box == Box::whole(tensor.shape) ? "" : format_box(slice.box);
    print(fmt::format("{}{}  {}\n{}\n", styled(Style::bold, printable(tensor.name)), part,
                      styled(Style::dim, fmt::format("{} · {} · {}", name_of(tensor.dtype), format_shape(tensor.shape),
                                                     counted(tensor.source->shards().size(), "shard"))),
                      elements));
}

void print_values(const ShowCommand& command, const ShowResult& shown, const OutputOptions& output) {
    if (output.json) {
        print(fmt::format("{{\n \"name\": {},\n {}\n}}\n", json_string(command.request.name),
                          json_value_fields(shown.values)));
        return;
    }
    for (const auto& [name, value] : shown.values) print(printable(name + " = " + describe(value, 100'000)) + "\n");
}

void save(const ShowCommand& command, const ShowResult& shown, const OutputOptions& output) {
    operations::refuse_target_in_input(command.request.input, command.out);
    const DType dtype = [&] {
        Progress progress;
        const Interruption interruption(progress);
        const ProgressBar bar(progress, output.quiet);
        return operations::save_npy(shown, command.out, command.force, progress);
    }();
    if (shown.tensor && dtype != shown.tensor->dtype) {
        print_note(
            fmt::format("NumPy has no {}, so the same numbers are saved as float32.", name_of(shown.tensor->dtype)));
    }
    if (output.json) {
        print(fmt::format("{{{}, \"out\": {}}}\n", json_description(command.request.name, dtype, shown.slice.shape),
                          json_string(command.out.string())));
    } else if (!output.quiet) {
        print(fmt::format("Wrote {}: {} {}\n", printable(command.out.string()), name_of(dtype),
                          format_shape(shown.slice.shape)));
    }
}

}  // namespace

int run(const ShowCommand& command, const OutputOptions& output) {
    const ShowResult shown = operations::run_show(command.request);
    if (!command.out.empty()) {
        save(command, shown, output);
    } else if (!shown.tensor) {
        print_values(command, shown, output);
    } else {
        (output.json ? print_tensor_json : print_tensor)(*shown.tensor, shown.slice);
    }
    for (const std::string& notice : shown.checkpoint.notices) print_note(notice);
    return exit_fine;
}

}  // namespace shardwright::cli
