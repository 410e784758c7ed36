#pragma once

#include "core/checkpoint/checkpoint.h"

namespace shardwright {

/// Gathers what the files of an index lack, as one Damage for each missing or short file.
class FileDemands {
public:
    /// Notes that the entry `name` needs the bytes [offset, offset + length) of `file`.
    void add(const SharedSource& file, std::int64_t offset, std::int64_t length, const std::string& name);

    void report_to(Checkpoint& checkpoint) const;

private:
    struct Shortfall {
        SharedSource file;
        std::int64_t needed = 0;
        std::vector<std::string> names;
    };

    std::map<std::string, Shortfall> shortfalls_;
};

/// The checks that every format shares, made from the index alone. Adds Damage for shards in missing or short files
/// and for shards that do not tile their tensor, and gives entries that have the same name distinct ones.
void check_index(Checkpoint& checkpoint, FileDemands demands = {});

}  // namespace shardwright
