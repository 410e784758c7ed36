#include "core/checkpoint/side_files.h"

#include <algorithm>

#include "core/base/encoding.h"
#include "core/base/units.h"

namespace shardwright {

SharedSource side_file(const Checkpoint& checkpoint, std::string_view name) {
    const auto found = std::ranges::find(checkpoint.side_files, name, &ByteSource::name);
    return found == checkpoint.side_files.end() ? nullptr : *found;
}

SharedSource side_file_anywhere(const Checkpoint& checkpoint, std::string_view name) {
    const auto found = std::ranges::find_if(checkpoint.side_files, [&](const SharedSource& file) {
        return std::string_view(file->name()).substr(file->name().rfind('/') + 1) == name;
    });
    return found == checkpoint.side_files.end() ? nullptr : *found;
}

void set_side_file(Checkpoint& checkpoint, SharedSource file) {
    std::erase_if(checkpoint.side_files, [&](const SharedSource& old) { return old->name() == file->name(); });
    checkpoint.side_files.push_back(std::move(file));
}

bool edit_side_file(Checkpoint& checkpoint, std::string_view name,
                    const std::function<std::string(std::string text)>& edit) {
    const SharedSource file = side_file(checkpoint, name);
    if (!file) return false;
    const std::string before = decoded_text(file->read_all(64 * mebibyte));
    std::string after = edit(before);
    if (after == before) return false;
    std::ranges::replace(checkpoint.side_files, file, memory_source(std::move(after), file->name(), file->label()));
    return true;
}

}  // namespace shardwright
