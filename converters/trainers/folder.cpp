#include "converters/trainers/folder.h"

#include <algorithm>

#include "converters/formats/torch/archive.h"
#include "converters/formats/torch/torch.h"
#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/engine/tile_reader.h"
#include "core/tensor/element.h"

namespace shardwright::runs {
namespace {

std::string first_like(const std::vector<std::string>& names, const std::string& glob) {
    const auto found = std::ranges::find_if(names, [&](const std::string& name) { return glob_matches(glob, name); });
    return found != names.end() ? *found : "";
}

std::optional<std::int64_t> only_element(const Tensor* tensor) {
    if (tensor == nullptr || volume(tensor->shape) != 1) return std::nullopt;
    TileReader reader;
    const Element element = element_at(tensor->dtype, reader.read(*tensor, Box::whole(tensor->shape)).data());
    const auto* integer = std::get_if<std::int64_t>(&element);
    return integer != nullptr ? std::optional(*integer) : std::nullopt;
}

}  // namespace

Folder::Folder(const fs::path& path) {
    try {
        if (path.empty() || is_folder(path)) names_ = folder_store(path)->list();
    } catch (const Error&) {
        if (is_folder(path)) throw;
    }
}

bool Folder::has_file(std::string_view name) const {
    return std::ranges::find(files(), name) != files().end();
}

bool Folder::has_folder(std::string_view name) const {
    return std::ranges::find(folders(), name) != folders().end();
}

std::string Folder::file_like(const std::string& glob) const {
    return first_like(files(), glob);
}

std::string Folder::folder_like(const std::string& glob) const {
    return first_like(folders(), glob);
}

bool is_there(const fs::path& path) {
    std::error_code failure;
    return fs::exists(path, failure);
}

bool is_folder(const fs::path& path) {
    std::error_code failure;
    return fs::is_directory(path, failure);
}

fs::path named(const fs::path& path) {
    const fs::path plain = path.has_filename() ? path : path.parent_path();
    return plain.filename() == "." || plain.filename() == ".." ? real_path(plain) : plain;
}

fs::path real_path(const fs::path& path) {
    std::error_code failure;
    const fs::path real = fs::weakly_canonical(fs::absolute(path, failure), failure);
    if (failure) return path;
    return real.has_filename() ? real : real.parent_path();
}

std::string text_of(const fs::path& file) {
    return in_context(file.string(), [&] { return std::string(trim(decoded_text(open_file(file)->head(mebibyte)))); });
}

std::optional<std::int64_t> saved_integer(const fs::path& file, const std::string& key) {
    try {
        const SharedSource source = open_file(file);
        const torch::Archive archive = torch::read_archive(ByteRange::all_of(source));
        const ValueRef value = archive.root.plain().find(key);
        if (value.is(ValueKind::integer)) return value.as_integer();
        return value ? only_element(torch::open_one_file(source).find_tensor(key)) : std::nullopt;
    } catch (const Error&) {
        return std::nullopt;
    }
}

}  // namespace shardwright::runs
