#include "converters/api/resumable_form.h"

#include <algorithm>

#include "converters/api/convert.h"
#include "converters/api/step_target.h"

namespace shardwright::api {

ResumableForm ResumableForm::of(const Checkpoint& opened) {
    const std::string_view of_step = step_format_of(opened);
    if (of_step == "trainer") {
        const auto is_fsdps = [](const StepPart& part) { return part.path.starts_with("pytorch_model_fsdp"); };
        return {"trainer", std::ranges::any_of(opened.parts, is_fsdps) ? "fsdp" : "dp"};
    }
    if (of_step == "verl") return {"verl", opened.format == "megatron-dist" ? "" : "fsdp"};
    if (opened.format == "deepspeed") return {"deepspeed", "dp"};
    const std::vector<Format> formats = target_formats();
    const auto own = std::ranges::find(formats, opened.format, &Format::name);
    return {own != formats.end() && own->has_shards ? opened.format : "dcp"};
}

bool is_one_trainers(const Format& format) {
    return format.adapt != nullptr || format.name == "verl";
}

}  // namespace shardwright::api
