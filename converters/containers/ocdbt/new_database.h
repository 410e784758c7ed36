#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace shardwright::ocdbt {

/// The index of a database with one version, whose tree is one leaf.
class NewDatabase {
public:
    /// Returns the number by which values refer to the file at `path`, which is relative to the database.
    std::size_t add_file(std::string path);

    /// Keys must be distinct, and may come in any order.
    void add_inline(std::string key, std::string value);
    void add_indirect(std::string key, std::size_t file, std::int64_t offset, std::int64_t length);

    [[nodiscard]] bool is_empty() const { return records_.empty(); }

    struct Index {
        std::string leaf;
        std::string manifest;
    };

    /// The content of the file `leaf_path` and of the manifest. Their sizes do not depend on the time.
    [[nodiscard]] Index finish(const std::string& leaf_path, std::int64_t commit_nanoseconds) &&;

private:
    struct Record {
        std::string key;
        std::string inline_value;
        std::optional<std::size_t> file;
        std::int64_t offset;
        std::int64_t length;
    };

    [[nodiscard]] std::string leaf() const;

    std::vector<std::string> files_;
    std::vector<Record> records_;
};

}  // namespace shardwright::ocdbt
