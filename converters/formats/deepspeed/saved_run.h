#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "converters/formats/deepspeed/partitioning.h"
#include "converters/formats/deepspeed/tag_folder.h"

namespace shardwright::deepspeed {

/// The files that a checkpoint was opened from, with those of rank 0 read again. They tell what its entries do not: the
/// classes of objects, the order of the parameters, and the weights as the model holds them.
class SavedRun {
public:
    /// Throws, for the user, unless `checkpoint` is a sound ZeRO save whose optimizer can be cut anew.
    explicit SavedRun(const Checkpoint& checkpoint);

    [[nodiscard]] const TagFolder& tag() const { return tag_; }
    /// The name of the tag's folder, or the usual one if that has none to go by.
    [[nodiscard]] std::string tag_name() const;
    [[nodiscard]] const SharedSource& file(const std::string& name) const;

    [[nodiscard]] const RankFile& model() const { return model_; }
    [[nodiscard]] const Partition& first() const { return first_; }
    [[nodiscard]] const Partitioning& partitioning() const { return partitioning_; }

    /// What the model's state dict has under `name`, or absent.
    [[nodiscard]] ValueRef in_module(const std::string& name) const;
    /// Its place in that dict.
    [[nodiscard]] std::optional<std::size_t> place_in_module(const std::string& name) const;

    /// The settings of the group of `vector`. Absent with `elastic_checkpoint`.
    [[nodiscard]] ValueRef group_of(std::size_t vector) const;

private:
    std::map<std::string, SharedSource> files_;
    TagFolder tag_;
    Partition first_;
    RankFile model_;
    Partitioning partitioning_;
    ValueRef module_;
    std::unordered_map<std::string, std::size_t> places_;
};

/// For a checkpoint in which the entry `name` is not as it was opened.
[[nodiscard]] Error changed_entry(const std::string& name);

}  // namespace shardwright::deepspeed
