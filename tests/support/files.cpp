#include "tests/support/files.h"

#include <algorithm>
#include <fstream>

namespace shardwright::test {

fs::path TemporaryFolder::copy(const fs::path& original, const fs::path& name) const {
    fs::copy(original, *this / name, fs::copy_options::recursive);
    return *this / name;
}

std::string read_file(const fs::path& path) {
    std::string content(fs::file_size(path), '\0');
    std::ifstream file(path, std::ios::binary);
    file.exceptions(std::ios::failbit);
    file.read(content.data(), std::ssize(content));
    return content;
}

void write_file(const fs::path& path, std::string_view content) {
    fs::create_directories(path.parent_path());
    std::ofstream file(path, std::ios::binary);
    file.exceptions(std::ios::failbit);
    file << content << std::flush;
}

std::vector<std::string> names_in(const fs::path& folder) {
    std::vector<std::string> names;
    for (const auto& entry : fs::directory_iterator(folder)) names.push_back(entry.path().filename());
    std::ranges::sort(names);
    return names;
}

std::map<std::string, std::string> snapshot_of(const fs::path& folder) {
    std::map<std::string, std::string> files;
    for (const auto& entry : fs::recursive_directory_iterator(folder)) {
        if (entry.is_regular_file()) files[entry.path().lexically_relative(folder)] = read_file(entry);
    }
    return files;
}

void flip_bit_within(const fs::path& file, std::string_view bytes) {
    std::string content = read_file(file);
    const std::size_t at = content.find(bytes);
    if (at == std::string::npos) throw std::logic_error(file.string() + " does not hold the bytes to damage");
    content[at + bytes.size() / 2] ^= 1;
    write_file(file, content);
}

}  // namespace shardwright::test
