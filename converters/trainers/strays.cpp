#include "converters/trainers/strays.h"

#include <re2/re2.h>

#include <algorithm>

#include "converters/trainers/sight.h"
#include "core/base/error.h"
#include "core/base/units.h"

namespace shardwright::runs {
namespace {

class CheckpointSearch {
public:
    CheckpointSearch(const std::function<bool(const std::string&)>& is_known, std::span<const Format> formats)
        : is_known_(is_known), formats_(formats) {}

    std::vector<std::string> names_in(const Folder& folder, int depth) {
        static const RE2 no_place_for_one(R"((?i)\..*|data(sets?)?|.*cache.*|wandb)");
        std::vector<std::string> found;
        // Below the top, one is enough.
        const auto is_wanted = [&](const std::string& name) {
            return (depth == 0 || found.empty()) && ++entries_ <= most_entries && !is_known_(folder.label(name));
        };
        for (const std::string& name : folder.files()) {
            if (is_wanted(name) && is_saved_state({folder.store(), name})) found.push_back(name);
        }
        for (const std::string& name : folder.folders()) {
            if (RE2::FullMatch(name, no_place_for_one) || !is_wanted(name) || loops(folder, name + "/")) continue;
            if (!names_in(folder / name, depth + 1).empty()) found.push_back(name);
        }
        return found;
    }

private:
    static constexpr int most_entries = 100'000;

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

    const std::function<bool(const std::string&)>& is_known_;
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

std::vector<std::string> checkpoints_in(const Folder& folder, const std::function<bool(const std::string&)>& is_known,
                                        std::span<const Format> formats) {
    return CheckpointSearch(is_known, formats).names_in(folder, 0);
}

}  // namespace shardwright::runs
