#include "converters/trainers/strays.h"

#include <re2/re2.h>

#include <algorithm>

#include "converters/trainers/folder.h"
#include "core/base/error.h"
#include "core/base/units.h"

namespace shardwright::runs {
namespace {

class CheckpointSearch {
public:
    CheckpointSearch(std::span<const fs::path> known, std::span<const Format> formats) : formats_(formats) {
        for (const fs::path& path : known) {
            if (!path.empty()) known_.push_back(real_path(path));
        }
    }

    std::vector<std::string> names_in(const fs::path& path, int depth) {
        static const RE2 no_place_for_one(R"((?i)\..*|data(sets?)?|.*cache.*|wandb)");
        const std::shared_ptr<const Store> folder = folder_store(path);
        std::vector<std::string> found;
        // Below the top, one is enough.
        const auto is_wanted = [&](const std::string& name) {
            return (depth == 0 || found.empty()) && ++entries_ <= most_entries && !is_known(path / name);
        };
        for (const std::string& name : folder->list().files) {
            if (is_wanted(name) && is_saved_state({folder, name})) found.push_back(name);
        }
        for (const std::string& name : folder->list().folders) {
            if (depth == most_depth || RE2::FullMatch(name, no_place_for_one) || !is_wanted(name)) continue;
            if (!names_in(path / name, depth + 1).empty()) found.push_back(name);
        }
        return found;
    }

private:
    static constexpr int most_depth = 5;
    static constexpr int most_entries = 100'000;

    [[nodiscard]] bool is_known(const fs::path& path) const {
        return !known_.empty() && std::ranges::count(known_, real_path(path)) > 0;
    }

    [[nodiscard]] bool is_saved_state(const Location& file) const {
        // Archives and pickles of other things start as checkpoints do, so for those the name counts too.
        static const RE2 likely(
            R"([^.]*|.*\.(distcp|metadata|safetensors|pt|pth|bin|ckpt|msgpack|nemo|keras|h5|hdf5))");
        static const RE2 in_no_known_format(
            R"((?i)\.zarray|zarr\.json|.*\.(data-\d+-of-\d+|pdparams)|)"
            R"(.*(checkpoint|ckpt|model|weights|epoch|step).*\.(npz|pkl|eqx|tar)|.*\.(pt|pth|ckpt)\.tar)");
        // A file that grows cannot be read.
        static const RE2 of_a_launch(R"(training_args\.bin|events\.out\..*|.*\.(log|out|err|txt|csv|jsonl?|ya?ml))");
        if (RE2::FullMatch(file.file, in_no_known_format)) return true;
        if (RE2::FullMatch(file.file, of_a_launch)) return false;
        try {
            if (!RE2::FullMatch(file.file, likely)) return starts_as_saved_tensors(*file.folder->open(file.file));
            return std::ranges::any_of(
                formats_, [&](const Format& format) { return format.detect != nullptr && format.detect(file); });
        } catch (const Error& error) {
            if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
            return false;  // A broken link, or a pipe.
        }
    }

    std::vector<fs::path> known_;
    std::span<const Format> formats_;
    int entries_ = 0;
};

}  // namespace

bool starts_as_saved_tensors(const ByteSource& file) {
    using namespace std::string_view_literals;
    const std::string head = file.head(512);
    const bool is_torch_zip = head.starts_with("PK") && head.find("/data.pkl") != std::string::npos;
    const bool is_older_torch = head.starts_with('\x80') && head.find("\x8a\x0a\x6c\xfc\x9c\x46") < 16;
    if (is_torch_zip || is_older_torch) return file.head(4 * mebibyte).find("torch._utils") != std::string::npos;
    return head.starts_with("\x89HDF") || head.find("\0\0\0\0{\""sv, 4) == 4;
}

std::vector<std::string> checkpoints_in(const fs::path& folder, std::span<const fs::path> known,
                                        std::span<const Format> formats) {
    return is_folder(folder) ? CheckpointSearch(known, formats).names_in(folder, 0) : std::vector<std::string>();
}

}  // namespace shardwright::runs
