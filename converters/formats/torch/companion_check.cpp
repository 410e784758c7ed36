#include "converters/formats/torch/companion_check.h"

#include <algorithm>
#include <set>

#include "converters/formats/model_folder.h"
#include "converters/formats/torch/archive.h"
#include "converters/formats/torch/torch.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/listing.h"

namespace shardwright::checks {
namespace {

/// Throws at the first tensor or value that cannot be read or fails its checksum.
void read_everything(const Checkpoint& checkpoint, const Engine& engine) {
    list(checkpoint).checkpoint.require_sound();
    std::vector<TensorJob> jobs;
    std::set<const TensorSource*> sources;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (sources.insert(tensor.source.get()).second) jobs.push_back({&tensor});
    }
    engine.run("Checking", jobs, [](const Tile&) {});
}

std::vector<std::string> companions_in(const Store& folder, const Checkpoint& checkpoint) {
    std::set<std::string> covered;
    for (const SharedSource& file : checkpoint.files) covered.insert(file->label());
    return files_where(folder, [&](const std::string& name) {
        return has_suffix(name, torch::file_suffixes) && !covered.contains(folder.label(name));
    });
}

/// False if it is no torch.save file after all.
bool check_state_file(const SharedSource& file, const Engine* engine) {
    reject_empty_or_lfs_pointer(*file);
    const std::string head = file->head(32);
    if (file->name().ends_with(".pt") && head.find_first_not_of('\0') == std::string::npos) {
        throw Error(ErrorKind::damaged, "{} starts with zeros, as a file does that never reached the disk",
                    file->label());
    }
    if (!torch::starts_like_archive(head)) return false;
    std::ignore = torch::read_archive(ByteRange::all_of(file));
    if (engine == nullptr) return true;
    // One rank's part of a tensor has holes on its own, which is no damage to the step.
    if (const Checkpoint state = torch::open_one_file(file); state.damage.empty()) read_everything(state, *engine);
    return true;
}

}  // namespace

std::vector<Checkpoint> open_companions(const Checkpoint& checkpoint, const Store& folder) {
    std::vector<Checkpoint> companions;
    for (const std::string& name : companions_in(folder, checkpoint)) {
        try {
            const SharedSource file = folder.open(name);
            if (!torch::starts_like_archive(file->head(32))) continue;
            if (Checkpoint state = torch::open_one_file(file); state.damage.empty()) {
                companions.push_back(std::move(state));
            }
        } catch (const Error& error) {
            if (error.kind() != ErrorKind::unsupported) throw;
        }
    }
    return companions;
}

Check check_companions(const Checkpoint& checkpoint, const Store& folder, const Engine* engine) {
    std::vector<Finding> findings;
    std::vector<std::string> sound;
    for (const std::string& name : companions_in(folder, checkpoint)) {
        try {
            if (check_state_file(folder.open(name), engine)) sound.push_back(name);
        } catch (const Error& error) {
            if (error.kind() == ErrorKind::unsupported) continue;  // It says nothing against the file.
            if (error.kind() != ErrorKind::damaged && error.kind() != ErrorKind::not_found) throw;
            findings.push_back({error.what(), {}, name});
        }
    }
    if (sound.empty() && findings.empty()) return skipped("companions", std::string(no_companions));
    std::string if_any = "Damage in " + extent_of(findings) + " beside the checkpoint";
    return verdict("companions", std::move(findings), CheckStatus::fail,
                   fmt::format("{} {}", engine != nullptr ? "Read" : "Opened", quote_some(sound)), std::move(if_any));
}

}  // namespace shardwright::checks
