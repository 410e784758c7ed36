#include "app/operations/input.h"

#include "converters/shardwright.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/storage/staged_target.h"

namespace shardwright::operations {

Checkpoint apply_input_options(Checkpoint checkpoint, const InputRequest& request) {
    return rename(select(std::move(checkpoint), request.selection), request.renaming);
}

Checkpoint open_input(const InputRequest& request) {
    return apply_input_options(open_checkpoint(request.path, request.step), request);
}

void refuse_target_in_input(const InputRequest& request, const std::filesystem::path& target) {
    if (request.path.empty() || target.empty() || !overlaps(target, runs::local_path(request.path))) return;
    throw Error(ErrorKind::usage, "the target {} overlaps the source {}. A source is never changed: write elsewhere.",
                target.string(), request.path.string());
}

const Device& device_named(const std::string& name) {
    const std::string wanted = lower_case(name);
    if (wanted == "auto" || wanted == "cpu") return cpu_device();
    if (wanted == "cuda" || wanted.starts_with("cuda:")) {
        throw Error(ErrorKind::unsupported, "--device {}: this build has no CUDA module. Use --device cpu.", name);
    }
    throw Error(ErrorKind::usage, "'{}' is not a device. The devices are auto, cpu and cuda.", name);
}

}  // namespace shardwright::operations
