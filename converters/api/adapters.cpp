#include "converters/api/adapters.h"

#include "converters/shardwright.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::api {
namespace {

lora::Adapter open_adapter(const AdapterRequest& request) {
    if (request.path.empty()) {
        throw Error(ErrorKind::usage, "--scale and --alpha belong to an adapter, but none is named");
    }
    Checkpoint checkpoint = open_checkpoint(request.path);
    // A file that is named by itself comes without its folder.
    constexpr const char* settings = "adapter_config.json";
    if (!checkpoint.is_folder && !side_file_anywhere(checkpoint, settings)) {
        const Location location = Location::of(runs::local_path(request.path));
        if (location.folder->has_file(settings)) checkpoint.side_files.push_back(location.folder->open(settings));
    }
    return {std::move(checkpoint), request.scale.value_or(1), request.alpha, request.is_base_rewritten};
}

}  // namespace

lora::MergeOptions merge_options(const InputRequest& base, const std::string& dtype) {
    return {dtype.empty() ? std::nullopt : std::optional(parse_dtype(dtype)), base.renaming, base.translation()};
}

lora::Merge merge_adapters(Checkpoint base, std::span<const AdapterRequest> adapters,
                           const lora::MergeOptions& options) {
    std::vector<lora::Adapter> opened;
    opened.reserve(adapters.size());
    for (const AdapterRequest& adapter : adapters) opened.push_back(open_adapter(adapter));
    return lora::merge(std::move(base), opened, options);
}

std::string options_of(const AdapterRequest& adapter, const std::string& dashes) {
    std::string text;
    if (adapter.scale) text += fmt::format(" {}scale {}", dashes, *adapter.scale);
    if (adapter.alpha) text += fmt::format(" {}alpha {}", dashes, *adapter.alpha);
    if (adapter.is_base_rewritten) text += fmt::format(" {}adapter-base rewritten", dashes);
    return text;
}

}  // namespace shardwright::api
