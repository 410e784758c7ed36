#include "converters/containers/tar.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "converters/containers/compressed.h"
#include "core/base/checked.h"
#include "core/base/little_endian.h"
#include "core/base/stray_files.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright::tar {
namespace {

constexpr std::int64_t block_bytes = 512;
constexpr std::int64_t max_extension_bytes = mebibyte;
/// Of the names and places of all members. In a gzipped archive they can be far larger than the file.
constexpr std::int64_t max_directory_bytes = 256 * mebibyte;

using Members = std::map<std::string, ByteRange>;

/// What a gzip file decodes to, or else `file` itself. The decoded size is not recorded past 4 GiB, so the result
/// claims the most that deflate can give, and fails where the stream really ends.
SharedSource decoded(const SharedSource& file) {
    const std::string head = file->head(66 * kibibyte);
    if (head.size() < 18 || !head.starts_with("\x1f\x8b\x08")) return file;
    const auto has = [&](int flag) { return (head[3] & flag) != 0; };
    std::size_t at = 10;
    if (has(4)) at += 2 + load<std::uint16_t>(&head[at]);
    for (const int text_flag : {8, 16}) {
        if (has(text_flag)) at = std::min(head.find('\0', at), head.size()) + 1;
    }
    const auto start = std::min(static_cast<std::int64_t>(at) + (has(2) ? 2 : 0), file->size());
    return deflate_source({file, start, file->size() - start}, checked_multiply(file->size(), 1032));
}

std::string_view text_in(std::string_view field) {
    return field.substr(0, field.find('\0'));
}

/// Octal, or with the top bit set, GNU's big-endian binary. -1 if it is neither.
std::int64_t number_in(std::string_view field) {
    std::int64_t number = 0;
    if (field.front() == '\x80') {
        for (const char byte : field.substr(1)) {
            number = checked_add(checked_multiply(number, 256), static_cast<unsigned char>(byte));
        }
        return number;
    }
    const std::string_view digits = trim(text_in(field));
    return std::from_chars(digits.begin(), digits.end(), number, 8).ptr == digits.end() ? number : -1;
}

bool is_header(std::string_view block) {
    if (std::ssize(block) < block_bytes) return false;
    std::string summed(block);
    summed.replace(148, 8, 8, ' ');
    const auto add = [](std::int64_t sum, char byte) { return sum + static_cast<unsigned char>(byte); };
    return block[148] != '\x80' &&
           number_in(block.substr(148, 8)) == std::accumulate(summed.begin(), summed.end(), std::int64_t{0}, add);
}

/// What extension headers say about the member that follows them.
struct Overrides {
    std::optional<std::string> path;
    std::optional<std::string> link;
    std::optional<std::int64_t> size;

    /// Each record is "LENGTH KEY=VALUE\n", and its length counts all of that.
    void read_pax(std::string_view records) {
        while (!records.empty()) {
            const std::size_t space = records.find(' ');
            const auto length = static_cast<std::size_t>(parse_integer(records.substr(0, space)).value_or(0));
            if (space == std::string_view::npos || length < space + 2 || length > records.size()) {
                throw Error(ErrorKind::damaged, "a PAX header is malformed");
            }
            const std::string_view record = records.substr(space + 1, length - space - 2);
            if (record.starts_with("path=")) path = record.substr(5);
            if (record.starts_with("linkpath=")) link = record.substr(9);
            if (record.starts_with("size=")) size = parse_integer(record.substr(5)).value_or(-1);
            if (record.starts_with("GNU.sparse.")) {
                throw Error(ErrorKind::unsupported, "it has a sparse member. Unpack it first.");
            }
            records.remove_prefix(length);
        }
    }
};

std::string path_in(std::string_view header) {
    const bool has_prefix = header.substr(257, 6) == std::string_view("ustar\0", 6) && header[345] != '\0';
    const std::string name(text_in(header.substr(0, 100)));
    return has_prefix ? fmt::format("{}/{}", text_in(header.substr(345, 155)), name) : name;
}

std::string plain_path(std::string_view path) {
    while (path.starts_with("./")) path.remove_prefix(2);
    return std::string(path);
}

/// Gathers the files and the hard links to them.
class Directory {
public:
    void add(std::string_view header, const Overrides& overrides, ByteRange content) {
        const std::string path = overrides.path.value_or(path_in(header));
        bytes_ += std::ssize(path) + member_bytes;
        if (bytes_ > max_directory_bytes) {
            throw Error(ErrorKind::unsupported, "its list of members exceeds the limit of {}",
                        format_bytes(max_directory_bytes));
        }
        const char type = header[156];
        if (type == '1') {
            const auto original =
                members_.find(plain_path(overrides.link ? *overrides.link : text_in(header.substr(157, 100))));
            if (original == members_.end()) {
                throw Error(ErrorKind::unsupported, "the link {} cannot be followed. Unpack it first.", path);
            }
            content = original->second;
        }
        if (type == '0' || type == '\0' || type == '1') members_[plain_path(path)] = std::move(content);
    }

    [[nodiscard]] Members members() && { return std::move(members_); }

private:
    static constexpr std::int64_t member_bytes = 128;

    Members members_;
    std::int64_t bytes_ = 0;
};

bool is_extension(char type) {
    return type == 'x' || type == 'g' || type == 'L' || type == 'K';
}

/// The bytes of content that follow `header`. Negative if it is damaged.
std::int64_t size_after(std::string_view header, const Overrides& overrides) {
    if (!is_header(header)) return -1;
    const std::int64_t stated = number_in(header.substr(124, 12));
    if (!is_extension(header[156])) return overrides.size.value_or(stated);
    return stated <= max_extension_bytes ? stated : -1;
}

Members members_of(const SharedSource& archive) {
    Directory directory;
    Overrides next;
    for (std::int64_t at = 0;;) {
        if (!fits(at, block_bytes, archive->size())) {
            throw Error(ErrorKind::damaged, "it is truncated: it has {} bytes, and its next header is at {}",
                        archive->size(), at);
        }
        const std::string header = archive->read(at, block_bytes);
        if (header.find_first_not_of('\0') == std::string::npos) return std::move(directory).members();
        const char type = header[156];
        const std::int64_t size = size_after(header, next);
        if (size < 0) throw Error(ErrorKind::damaged, "the tar header at byte {} is damaged", at);
        at += block_bytes;
        if (type == 'x') next.read_pax(archive->read(at, size));
        if (type == 'L') next.path = text_in(archive->read(at, size));
        if (type == 'K') next.link = text_in(archive->read(at, size));
        if (type == 'S') throw Error(ErrorKind::unsupported, "it has a sparse member. Unpack it first.");
        if (!is_extension(type)) directory.add(header, std::exchange(next, {}), {archive, at, size});
        at = checked_add(at, checked_add(size, (block_bytes - size % block_bytes) % block_bytes));
    }
}

/// The members below one folder of an archive.
class TarStore final : public Store {
public:
    TarStore(std::shared_ptr<const Members> members, std::string archive, std::string prefix)
        : members_(std::move(members)), archive_(std::move(archive)), prefix_(std::move(prefix)) {
        std::set<std::string> folders;
        for (auto it = members_->lower_bound(prefix_); it != members_->end() && it->first.starts_with(prefix_); ++it) {
            const std::string rest = it->first.substr(prefix_.size());
            const std::string first = rest.substr(0, rest.find('/'));
            // Side files are copied under their names, so these must not be listed.
            if (first.empty() || first == "." || first == ".." || is_stray_name(first)) continue;
            first == rest ? listing_.files.push_back(first) : void(folders.insert(first));
        }
        listing_.folders.assign(folders.begin(), folders.end());
        std::ranges::sort(listing_.files, natural_less);
        std::ranges::sort(listing_.folders, natural_less);
    }

    [[nodiscard]] FileLabel label(const std::string& name) const override {
        return prefix_.empty() && name.empty() ? archive_ : fmt::format("{}:{}{}", archive_, prefix_, name);
    }

    [[nodiscard]] const Listing& list() const override { return listing_; }

    [[nodiscard]] SharedSource find(const std::string& name) const override {
        const auto member = members_->find(prefix_ + name);
        return member == members_->end() ? nullptr : range_source(member->second, name, label(name));
    }

    [[nodiscard]] std::shared_ptr<const Store> subfolder(const std::string& name) const override {
        auto folder = std::make_shared<TarStore>(members_, archive_, prefix_ + name + "/");
        return folder->list().files.empty() && folder->list().folders.empty() ? nullptr : folder;
    }

private:
    std::shared_ptr<const Members> members_;
    std::string archive_;
    std::string prefix_;
    Listing listing_;
};

}  // namespace

bool looks_like_archive(const SharedSource& file) {
    try {
        return is_header(decoded(file)->head(block_bytes));
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io) throw;
        return false;
    }
}

std::shared_ptr<const Store> open(const SharedSource& file) {
    auto members =
        in_context(file->label(), [&] { return std::make_shared<const Members>(members_of(decoded(file))); });
    return std::make_shared<TarStore>(std::move(members), file->label(), "");
}

}  // namespace shardwright::tar
