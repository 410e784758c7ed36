#include <re2/re2.h>

#include <algorithm>

#include "converters/containers/zarr/array.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/formats/torch/archive.h"
#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/checkpoint/soundness.h"

namespace shardwright::megatron {
namespace {

/// How many pieces the object has that "shard_1.0_2.4.pt" is one of. Nothing for any other name.
std::optional<std::int64_t> piece_count(const std::string& name) {
    static const RE2 piece(R"(shard_[\d.]*_([\d.]*)\.pt)");
    std::string grid;
    if (!RE2::FullMatch(name, piece, &grid)) return std::nullopt;
    std::int64_t count = 1;
    for (const std::string_view extent : split(grid, '.')) {
        count = checked_multiply(count, parse_integer(extent).value_or(1));
    }
    return count;
}

void add_pieces(Checkpoint& checkpoint, const Store& folder, const std::string& key,
                const std::vector<std::string>& files) {
    const std::int64_t expected = piece_count(files.front()).value_or(0);
    if (std::ssize(files) < expected) {
        throw Error(ErrorKind::damaged, "{} has {} of its {} pieces; the others are missing", folder.label(key),
                    files.size(), expected);
    }
    for (const std::string& name : files) {
        const SharedSource file = folder.open(fmt::format("{}/{}", key, name));
        checkpoint.files.push_back(file);
        const std::size_t position = checkpoint.tensors.size() + checkpoint.items.size();
        checkpoint.items.push_back({{file->name().substr(0, file->name().rfind('.')), {}, position},
                                    [file] { return torch::read_archive(ByteRange::all_of(file)).root; },
                                    {}});
    }
}

/// The folder `key` is a tensor if it has chunks, which are named by numbers, or an object if it has pieces.
void add_key(Checkpoint& checkpoint, const Store& folder, const std::string& key) {
    const auto content = folder.subfolder(key);
    std::vector<std::string> files = content ? content->list().files : std::vector<std::string>();
    const auto is_chunk = [](const std::string& name) {
        return name.find_first_not_of("0123456789.") == std::string::npos;
    };
    if (zarr::has_array(folder, key) || std::ranges::any_of(files, is_chunk)) {
        zarr::Array array = zarr::open_array(folder, key, zarr::AbsentChunk::is_damage);
        array.tensor.position = checkpoint.tensors.size() + checkpoint.items.size();
        checkpoint.tensors.push_back(std::move(array.tensor));
        std::ranges::move(array.files, std::back_inserter(checkpoint.files));
        return;
    }
    if (files.empty() && content && content->list().folders.empty() && !key.starts_with('.')) {
        throw Error(ErrorKind::damaged, "{} is empty, so its files are missing", folder.label(key));
    }
    std::erase_if(files, [](const std::string& name) { return !piece_count(name); });
    if (!files.empty()) add_pieces(checkpoint, folder, key, files);
}

}  // namespace

bool detect_zarr(const Location& location) {
    const Store& folder = *location.folder;
    if (!location.file.empty() && location.file != config_name && location.file != common_name) return false;
    if (const std::string backend = backend_of(folder); !backend.empty()) return backend == "zarr";
    const auto is_array = [&](const std::string& name) { return zarr::has_array(folder, name); };
    return folder.has_file(common_name) && std::ranges::any_of(folder.list().folders, is_array);
}

Checkpoint open_zarr(const Location& location) {
    const Store& folder = *location.folder;
    Checkpoint checkpoint;
    checkpoint.label = folder.label("");
    for (const std::string& key : folder.list().folders) {
        try {
            add_key(checkpoint, folder, key);
        } catch (const Error& error) {
            checkpoint.damage.push_back(Damage::of(error.within(folder.label(key)), {key}, DamageKind::file));
        }
    }
    add_common_file(checkpoint, folder);
    check_index(checkpoint);
    adopt_iteration(checkpoint, folder);
    check_commit_mark(checkpoint, folder);
    return checkpoint;
}

}  // namespace shardwright::megatron
