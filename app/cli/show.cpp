#include "converters/api/show.h"

#include <fmt/format.h>

#include <utility>

#include "app/cli/array_text.h"
#include "app/cli/command.h"
#include "app/cli/interruption.h"
#include "app/cli/json_values.h"
#include "app/cli/progress_bar.h"
#include "app/cli/terminal.h"
#include "core/base/json.h"
#include "core/base/text.h"

namespace shardwright::cli {
namespace {

struct ShowArguments {
    api::ShowRequest request;
    std::filesystem::path out;
    bool force = false;
};

using api::ShowResult;

std::string json_description(const std::string& name, DType dtype, const Dims& shape) {
    return fmt::format(R"("name": {}, "dtype": "{}", "shape": {})", json_string(name), name_of(dtype), json_of(shape));
}

void print_tensor_json(const Tensor& tensor, const Slice& slice) {
    // Held back for a while, so that an error in all but a large tensor leaves no half of an object behind.
    std::string json = "{" + json_description(tensor.name, tensor.dtype, slice.shape) + R"(, "data": [)";
    std::string_view separator;
    Progress progress;
    api::read_box(tensor, slice.box, false, progress, [&](std::span<const std::byte> bytes) {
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
    print(fmt::format("{}{}  {}\n{}\n", styled(Style::bold, tensor.name), part,
                      styled(Style::dim, fmt::format("{} · {} · {}", name_of(tensor.dtype), format_shape(tensor.shape),
                                                     counted(tensor.source->shards().size(), "shard"))),
                      elements));
}

void print_values(const ShowArguments& arguments, const ShowResult& shown, const CommonOptions& common) {
    if (common.json) {
        print(fmt::format("{{\n \"name\": {},\n {}\n}}\n", json_string(arguments.request.name),
                          json_value_fields(shown.values)));
        return;
    }
    for (const auto& [name, value] : shown.values) print(printable(name + " = " + describe(value, 100'000)) + "\n");
}

void save(const ShowArguments& arguments, const ShowResult& shown, const CommonOptions& common) {
    api::refuse_target_in_input(arguments.request.input, arguments.out);
    const DType dtype = [&] {
        Progress progress;
        const Interruption interruption(progress);
        const ProgressBar bar(progress, common.quiet);
        return api::save_npy(shown, arguments.out, arguments.force, progress);
    }();
    if (shown.tensor && dtype != shown.tensor->dtype) {
        print_note(
            fmt::format("NumPy has no {}, so the same numbers are saved as float32.", name_of(shown.tensor->dtype)));
    }
    if (common.json) {
        print(fmt::format("{{{}, \"out\": {}}}\n", json_description(arguments.request.name, dtype, shown.slice.shape),
                          json_string(arguments.out.string())));
    } else if (!common.quiet) {
        print(fmt::format("Wrote {}: {} {}\n", printable(arguments.out.string()), name_of(dtype),
                          format_shape(shown.slice.shape)));
    }
}

class ShowCommand final : public Command {
public:
    void declare(const Syntax& syntax) override {
        syntax.argument("PATH", arguments_.request.input.path, path_help);
        syntax.argument("NAME", arguments_.request.name, "As `ls --all` lists it");
        syntax.options({api::option("slice", "SLICE", arguments_.request.slice, "A part, as in NumPy: 0:4,:"),
                        api::option("out", "FILE", arguments_.out, "Save it as a .npy file"),
                        api::flag("force", arguments_.force, "Replace that file if it exists")});
        syntax.options(api::options_of(arguments_.request.input));
        syntax.examples(R"(  shardwright show ckpt model.embed_tokens.weight --slice 0:4,:8
  shardwright show ckpt lm_head.weight --out head.npy
  shardwright show ckpt optim.param_groups)");
    }

    int run(const CommonOptions& common) override {
        const ShowResult shown = api::run_show(arguments_.request);
        if (!arguments_.out.empty()) {
            save(arguments_, shown, common);
        } else if (!shown.tensor) {
            print_values(arguments_, shown, common);
        } else {
            (common.json ? print_tensor_json : print_tensor)(*shown.tensor, shown.slice);
        }
        print_diagnostics(shown.checkpoint.notices);
        return exit_fine;
    }

private:
    ShowArguments arguments_;
};

}  // namespace

std::unique_ptr<Command> make_show() {
    return std::make_unique<ShowCommand>();
}

}  // namespace shardwright::cli
