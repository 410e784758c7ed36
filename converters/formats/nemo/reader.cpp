#include <algorithm>

#include "converters/containers/tar.h"
#include "converters/formats/dcp/dcp.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/formats/model_folder.h"
#include "converters/formats/nemo/context.h"
#include "converters/formats/nemo/model_archive.h"
#include "converters/formats/nemo/nemo.h"
#include "converters/formats/safetensors/safetensors.h"
#include "converters/formats/torch/torch.h"
#include "core/base/error.h"

namespace shardwright::nemo {
namespace {

constexpr const char* context_name = "context";
constexpr int max_context_depth = 8;
constexpr std::size_t max_context_folders = 256;

/// The folder of a NeMo 2 step that holds its tensors, or "".
std::string weights_in(const Store& step) {
    if (const auto weights = step.has_folder("weights") ? step.subfolder("weights") : nullptr) {
        const bool is_megatrons = weights->has_file(megatron::common_name) || !megatron::backend_of(*weights).empty();
        if (is_megatrons || (step.has_folder(context_name) && dcp::detect({weights, ""}))) return "weights";
    }
    for (const char* name : {"hf_weights", "hf_adapter"}) {
        if (step.has_folder(name) && step.has_folder(context_name)) return name;
    }
    return "";
}

/// The step that `location` is, or is the weights of.
std::shared_ptr<const Store> step_at(const Location& location) {
    if (location.file.empty() && !weights_in(*location.folder).empty()) return location.folder;
    if (!dcp::detect(location) && !megatron::detect_dist(location) && !megatron::detect_zarr(location)) {
        return nullptr;
    }
    auto [above, name] = location.folder->parent();
    return name == "weights" && above->has_folder(context_name) ? above : nullptr;
}

/// NeMo marks a step while it is written or deleted, with an empty file beside it.
void check_marker(const Store& step, Checkpoint& checkpoint) {
    auto [above, name] = step.parent();
    for (const std::string_view suffix : {".ckpt", "-EMA"}) {
        if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
    }
    const std::string marker = name + "-unfinished";
    if (!above || !above->has_file(marker)) return;
    checkpoint.damage.push_back(
        {fmt::format("{} marks this step as unfinished: it was being written or deleted.", above->label(marker)),
         {},
         DamageKind::unfinished,
         {above->label(marker)}});
}

/// Links back to a folder above would make the tree endless, or multiply it at every level.
void add_context_files(const Store& step, Checkpoint& checkpoint) {
    std::vector<std::string> paths{context_name};
    for (std::size_t next = 0; next < paths.size(); ++next) {
        const std::string prefix = paths[next] + "/";
        if (std::ranges::count(prefix, '/') > max_context_depth || next >= max_context_folders) {
            omit(checkpoint.omissions, "folders in context/ that lie too deep, or are too many", prefix);
            continue;
        }
        const auto folder = step.subfolder(paths[next]);
        if (!folder) continue;
        for (const std::string& name : folder->list().files) add_side_file(checkpoint, step, prefix + name);
        for (const std::string& name : folder->list().folders) paths.push_back(prefix + name);
    }
}

Checkpoint open_step(const Store& step) {
    const std::string name = weights_in(step);
    const Location weights{step.subfolder(name.empty() ? "weights" : name), ""};
    Checkpoint checkpoint;
    if (!name.starts_with("hf_")) {
        checkpoint = open_distributed(weights.folder);
    } else if (safetensors::detect(weights) || torch::detect(weights)) {
        checkpoint = safetensors::detect(weights) ? safetensors::open(weights) : torch::open(weights);
    } else {
        throw Error(ErrorKind::damaged, "{} holds no weights. Is the save unfinished?", weights.label());
    }
    check_marker(step, checkpoint);
    adopt_folder(checkpoint, step, {name, context_name});
    add_context_files(step, checkpoint);
    read_context(checkpoint);
    checkpoint.is_format_default_target = !name.starts_with("hf_");
    return checkpoint;
}

Checkpoint open_archive(const SharedSource& file) {
    auto content = tar::open(file);
    if (content->list().files.empty() && content->list().folders.size() == 1) {
        content = content->subfolder(content->list().folders.front());
    }
    if (!content || !holds_model(*content)) {
        throw Error(ErrorKind::unsupported,
                    "{} is a tar archive, but not a .nemo file with model_config.yaml and weights. Unpack it first.",
                    file->label());
    }
    Checkpoint checkpoint = open_model(*content);
    checkpoint.files.push_back(file);
    if (checkpoint.files.front()->is_sequential()) {
        checkpoint.notices.push_back(note(
            "gzipped",
            "The archive is gzipped, which makes it slow to read. `tar -xf` unpacks it into a folder that opens too."));
    }
    return checkpoint;
}

}  // namespace

bool detect(const Location& location) {
    if (step_at(location)) return true;
    return location.file.empty() ? holds_model(*location.folder)
                                 : tar::looks_like_archive(location.folder->open(location.file));
}

Checkpoint open(const Location& location) {
    if (const auto step = step_at(location)) return open_step(*step);
    return location.file.empty() ? open_model(*location.folder) : open_archive(location.folder->open(location.file));
}

}  // namespace shardwright::nemo
