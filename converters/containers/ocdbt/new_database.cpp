#include "converters/containers/ocdbt/new_database.h"

#include <algorithm>
#include <random>

#include "converters/containers/crc32c.h"
#include "converters/containers/ocdbt/encoding.h"
#include "core/base/little_endian.h"

namespace shardwright::ocdbt {
namespace {

/// Orbax's settings, which bind only a later writer.
constexpr std::uint64_t max_inline_bytes = 1024;
constexpr std::uint64_t max_new_node_bytes = 100'000'000;
constexpr std::uint64_t version_arity_log2 = 4;

/// Appends varints. One below 128 is also the byte of that value.
template <typename... Numbers>
void put(std::string& body, Numbers... numbers) {
    for (std::uint64_t rest : {static_cast<std::uint64_t>(numbers)...}) {
        for (; rest >= 0x80; rest >>= 7) body += static_cast<char>(rest | 0x80);
        body += static_cast<char>(rest);
    }
}

/// Appends the count and the lengths of strings that each start as the one before does. Returns their own bytes.
std::string put_lengths(std::string& body, const std::vector<std::string_view>& strings) {
    put(body, strings.size());
    std::string own_lengths;
    std::string own_bytes;
    for (std::size_t i = 0; i < strings.size(); ++i) {
        const std::string_view before = i > 0 ? strings[i - 1] : "";
        const auto shared = std::ranges::mismatch(strings[i], before).in1 - strings[i].begin();
        if (i > 0) put(body, shared);
        put(own_lengths, std::ssize(strings[i]) - shared);
        own_bytes += strings[i].substr(shared);
    }
    body += own_lengths;
    return own_bytes;
}

void put_files(std::string& body, const std::vector<std::string>& paths) {
    const std::string own_bytes = put_lengths(body, {paths.begin(), paths.end()});
    body.append(paths.size(), '\0');  // None has a base.
    body += own_bytes;
}

std::string envelope(std::string_view magic, const std::string& body) {
    std::string bytes(magic);
    append<std::uint64_t>(bytes, magic.size() + sizeof(std::uint64_t) + 2 + body.size() + sizeof(std::uint32_t));
    put(bytes, 0, 0);  // Version 0, not compressed.
    bytes += body;
    append(bytes, crc32c_of(bytes));
    return bytes;
}

std::string random_uuid() {
    std::random_device source;
    std::string uuid;
    while (uuid.size() < 16) append<std::uint32_t>(uuid, source());
    return uuid;
}

}  // namespace

std::size_t NewDatabase::add_file(std::string path) {
    files_.push_back(std::move(path));
    return files_.size() - 1;
}

void NewDatabase::add_inline(std::string key, std::string value) {
    const std::int64_t length = std::ssize(value);
    records_.push_back({std::move(key), std::move(value), std::nullopt, 0, length});
}

void NewDatabase::add_indirect(std::string key, std::size_t file, std::int64_t offset, std::int64_t length) {
    records_.push_back({std::move(key), "", file, offset, length});
}

std::string NewDatabase::leaf() const {
    std::string body(1, '\0');  // The height.
    put_files(body, files_);
    std::vector<std::string_view> keys(records_.size());
    std::ranges::transform(records_, keys.begin(), &Record::key);
    const std::string key_bytes = put_lengths(body, keys);
    body += key_bytes;
    std::string kinds;
    std::string files;
    std::string offsets;
    std::string inline_values;
    for (const Record& record : records_) {
        put(body, record.length);
        put(kinds, record.file.has_value());
        inline_values += record.inline_value;
        if (!record.file) continue;
        put(files, *record.file);
        put(offsets, record.offset);
    }
    return envelope(node_magic, body + kinds + files + offsets + inline_values);
}

NewDatabase::Index NewDatabase::finish(const std::string& leaf_path, std::int64_t commit_nanoseconds) && {
    std::ranges::sort(records_, {}, &Record::key);
    Index index{leaf(), ""};
    std::int64_t indirect_bytes = 0;
    for (const Record& record : records_) indirect_bytes += record.file ? record.length : 0;

    std::string body = random_uuid();
    put(body, 0, max_inline_bytes, max_new_node_bytes, version_arity_log2,
        0);  // A single manifest, and no compression.
    put_files(body, {leaf_path});
    put(body, 1, 1, 0, 0, 0);  // One version: generation 1, whose root has the height 0 and starts that file.
    put(body, index.leaf.size(), records_.size(), index.leaf.size(), indirect_bytes);
    append(body, commit_nanoseconds);
    put(body, 0);  // No older versions.
    index.manifest = envelope(manifest_magic, body);
    return index;
}

}  // namespace shardwright::ocdbt
