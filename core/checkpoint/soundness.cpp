#include "core/checkpoint/soundness.h"

#include <unordered_map>

#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/storage/store.h"

namespace shardwright {
namespace {

/// {'a.b': x, 'a': {'b': y}} has two entries named a.b.
void make_names_distinct(Checkpoint& checkpoint) {
    std::unordered_map<std::string, std::size_t> uses;
    std::vector<std::string> given;
    const auto claim = [&](Entry& entry) {
        std::size_t& count = uses[entry.name];
        if (++count == 1) return;
        const std::string name = entry.name;
        entry.name = fmt::format("{}#{}", name, count);
        while (!uses.try_emplace(entry.name, 1).second) entry.name = fmt::format("{}#{}", name, ++count);
        given.push_back(entry.name);
    };
    for (Tensor& tensor : checkpoint.tensors) claim(tensor);
    for (Item& item : checkpoint.items) claim(item);
    if (given.empty()) return;
    checkpoint.notices.push_back(
        warning("duplicate-names", "Entries with the name of an earlier one get a number: {}.", quote_some(given)));
}

}  // namespace

void FileDemands::add(const SharedSource& file, std::int64_t offset, std::int64_t length, const std::string& name) {
    if (!is_placeholder(*file) && fits(offset, length, file->size())) return;
    Shortfall& shortfall = shortfalls_[file->name()];
    shortfall.file = file;
    shortfall.needed = std::max(shortfall.needed, checked_add(offset, length));
    if (shortfall.names.empty() || shortfall.names.back() != name) shortfall.names.push_back(name);
}

void FileDemands::report_to(Checkpoint& checkpoint) const {
    for (const auto& [name, shortfall] : shortfalls_) {
        const ByteSource& file = *shortfall.file;
        const std::string state =
            is_placeholder(file) ? "is missing"
                                 : fmt::format("is truncated: it has {} of {} bytes", file.size(), shortfall.needed);
        checkpoint.damage.push_back({fmt::format("{} {}, so {} cannot be read. Was the save or the copy interrupted?",
                                                 file.label(), state, quote_some(shortfall.names)),
                                     shortfall.names,
                                     DamageKind::file,
                                     {file.label()}});
    }
}

void check_index(Checkpoint& checkpoint, FileDemands demands) {
    make_names_distinct(checkpoint);
    for (const Tensor& tensor : checkpoint.tensors) {
        for (const Shard& shard : tensor.source->shards()) {
            // An empty shard is never read, by torch either, so losing its bytes loses nothing.
            if (volume(shard.box.shape) > 0) demands.add(shard.file, shard.offset, shard.length, tensor.name);
        }
        const auto* stored = dynamic_cast<const StoredTensor*>(tensor.source.get());
        if (stored == nullptr || stored->fault().empty()) continue;
        checkpoint.damage.push_back(
            {fmt::format("{}: '{}' cannot be read: {}.", checkpoint.label, tensor.name, stored->fault()),
             {tensor.name},
             DamageKind::coverage});
    }
    demands.report_to(checkpoint);
}

}  // namespace shardwright
