#include "converters/formats/torch/companion_check.h"

#include <algorithm>
#include <set>

#include "converters/formats/torch/archive.h"
#include "converters/formats/torch/torch.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/listing.h"

namespace shardwright::checks {
namespace {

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

void read_everything(const Checkpoint& checkpoint, const Engine& engine) {
    list(checkpoint).checkpoint.require_sound();
    std::vector<TensorJob> jobs;
    std::set<const TensorSource*> sources;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (sources.insert(tensor.source.get()).second) jobs.push_back({&tensor});
    }
    engine.run("Checking", jobs, [](const Tile&) {});
}

Check check_companions(const Checkpoint& checkpoint, const Store& folder, const Engine* engine) {
    std::set<std::string> covered;
    for (const SharedSource& file : checkpoint.files) covered.insert(file->label());
    std::vector<Finding> findings;
    std::vector<std::string> sound;
    for (const std::string& name : folder.list().files) {
        const std::string suffix = std::filesystem::path(name).extension().string();
        const bool is_state = std::ranges::count(torch::file_suffixes, suffix) > 0;
        if (!is_state || name.starts_with('.') || covered.contains(folder.label(name))) continue;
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
