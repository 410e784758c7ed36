#include "converters/checks/format_facts.h"

#include <algorithm>

#include "core/base/error.h"

namespace shardwright::checks {
namespace {

bool has_file(const Checkpoint& checkpoint, std::string_view end_of_name) {
    return std::ranges::any_of(checkpoint.files,
                               [&](const SharedSource& file) { return file->name().ends_with(end_of_name); });
}

}  // namespace

std::string_view sign_of_finish(const Checkpoint& checkpoint) {
    const std::string& format = checkpoint.format;
    if (!checkpoint.is_folder) return "";
    if (format == "dcp") return "The index is there, which is written last";
    if (format == "megatron-dist" || format == "megatron-zarr") return "metadata.json is there, which is written last";
    if (format == "nemo") return "No marker calls it unfinished";
    if (format == "orbax" && has_file(checkpoint, "_CHECKPOINT_METADATA")) return "The save was committed";
    return "";
}

std::vector<Damage> tracker_faults(const runs::Run& run) {
    if (run.tracker.empty()) return {};
    const std::string tracker = run.folder.label(run.tracker);
    std::vector<Damage> faults;
    for (const Diagnostic& doubt : run.warnings) {
        if (doubt.code == "tracker-unusable") faults.push_back({doubt.text, {}, DamageKind::unfinished, {tracker}});
    }
    for (const runs::Step& step : run.steps) {
        const std::string sign = step.is_tracked ? runs::why_unfinished(step) : "";
        if (sign.empty()) continue;
        faults.push_back(
            {fmt::format("{} names {}, but {}.", tracker, step.name, sign), {}, DamageKind::unfinished, {tracker}});
    }
    return faults;
}

std::string_view why_loss_is_unseen(const Checkpoint& checkpoint) {
    const bool is_of_slices = checkpoint.format == "safetensors" && totals_of(checkpoint).ranks > 0;
    return is_of_slices ? "Nothing is amiss, but these slices record neither whole shapes nor the number of ranks" : "";
}

std::string_view why_no_checksums(const Checkpoint& checkpoint) {
    const std::string& format = checkpoint.format;
    if (format == "safetensors") return "safetensors stores none";
    if (format == "hdf5") return "HDF5 stores none but in Fletcher-32 and gzip chunks; any such were verified";
    if (format == "megatron-zarr") return "zarr stores none of the data";
    if (format == "orbax") {
        return "Orbax stores none of the data; any CRC-32Cs of OCDBT's index and zarr's chunk tables were verified";
    }
    return "None were written, as in torch's old format, DCP's safetensors items, or after set_crc32_options(False)";
}

}  // namespace shardwright::checks
