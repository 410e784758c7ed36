#include "tests/fuzz/memory_folder.h"

#include <algorithm>

#include "core/base/text.h"
#include "tests/support/files.h"

namespace shardwright::fuzz {
namespace {

class MemoryFolder final : public Store {
public:
    explicit MemoryFolder(Files files) : files_(std::move(files)) {
        for (const auto& [path, content] : files_) {
            const std::string first = path.substr(0, path.find('/'));
            std::vector<std::string>& names = first == path ? listing_.files : listing_.folders;
            if (names.empty() || names.back() != first) names.push_back(first);
        }
        std::ranges::sort(listing_.files, natural_less);
        std::ranges::sort(listing_.folders, natural_less);
    }

    [[nodiscard]] FileLabel label(const std::string& name) const override { return "memory/" + name; }
    [[nodiscard]] const Listing& list() const override { return listing_; }

    [[nodiscard]] SharedSource find(const std::string& name) const override {
        const auto found = files_.find(name);
        return found == files_.end() ? nullptr : memory_source(*found->second, name, label(name));
    }

    [[nodiscard]] std::shared_ptr<const Store> subfolder(const std::string& name) const override {
        const std::string prefix = name.ends_with('/') ? name : name + "/";
        Files below;
        for (const auto& [path, content] : files_) {
            if (path.starts_with(prefix)) below[path.substr(prefix.size())] = content;
        }
        return below.empty() ? nullptr : memory_folder(std::move(below));
    }

private:
    Files files_;
    Listing listing_;
};

}  // namespace

Files files_below(const std::filesystem::path& folder) {
    Files files;
    for (const auto& [path, content] : test::snapshot_of(folder)) files = with_file(std::move(files), path, content);
    return files;
}

Files with_file(Files files, const std::string& name, std::string_view content) {
    files[name] = std::make_shared<const std::string>(content);
    return files;
}

std::shared_ptr<const Store> memory_folder(Files files) {
    return std::make_shared<MemoryFolder>(std::move(files));
}

}  // namespace shardwright::fuzz
