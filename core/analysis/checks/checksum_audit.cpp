#include "core/analysis/checks/checksum_audit.h"

#include <mutex>

#include "core/analysis/scan.h"
#include "core/base/parallel.h"
#include "core/checkpoint/tile_program.h"
#include "core/storage/crc32.h"

namespace shardwright::checks {
namespace {

void add_records(const TileProgram& program, std::vector<ByteRange>& records) {
    for (const Piece& piece : program.pieces) records.push_back(piece.array.record);
    for (const ComputedPiece& computed_piece : program.computed_pieces) {
        add_records(*computed_piece.array.program, records);
    }
}

/// Nothing for a shard that cannot be found, which is another check's finding.
std::vector<ByteRange> records_of(const Tensor& tensor, const Shard& shard) {
    if (volume(shard.box.shape) == 0 || is_padding(shard)) return {};
    try {
        std::vector<ByteRange> records;
        add_records(tensor.source->lower({shard.box.origin, Dims(shard.box.axes(), 1)}), records);
        return records;
    } catch (const Error&) {
        return {};
    }
}

/// Why `record` is wrong, or "".
std::string fault_of(const ByteRange& record, const std::function<void()>& between_blocks) {
    try {
        stream_checked(record, [&](std::span<const std::byte>) { between_blocks(); });
        return "";
    } catch (const Error& error) {
        if (error.ends_the_run()) throw;
        return error.what();
    }
}

}  // namespace

void ChecksumAudit::note_wrong(const std::string& tensor, const std::string& message) {
    if (!told_.contains(message)) noted_.try_emplace(message, tensor);
}

std::map<ChecksumAudit::Place, std::string> ChecksumAudit::confirm(std::span<const Tensor* const> tensors,
                                                                   const Engine& engine) const {
    std::set<std::string_view> names;
    for (const auto& [message, name] : noted_) names.insert(name);
    std::set<Place> known;
    std::vector<ByteRange> suspects;
    for (const Tensor* tensor : tensors) {
        if (!names.contains(tensor->name)) continue;
        for (const Shard& shard : tensor->source->shards()) {
            for (ByteRange& record : records_of(*tensor, shard)) {
                const bool is_new = known.emplace(record.source->label(), record.offset).second;
                if (record.crc && is_new) suspects.push_back(std::move(record));
            }
        }
    }
    std::mutex mutex;
    std::map<Place, std::string> faults;
    parallel_for(suspects.size(), engine.threads(), [&](std::size_t i) {
        std::string fault = fault_of(suspects[i], [&] { engine.progress().throw_if_cancelled(); });
        const std::scoped_lock lock(mutex);
        if (!fault.empty()) faults[{suspects[i].source->label(), suspects[i].offset}] = std::move(fault);
    });
    return faults;
}

void ChecksumAudit::account_for(std::span<const Tensor* const> tensors, const Engine& engine) {
    const std::map<Place, std::string> faults = confirm(tensors, engine);
    for (const Tensor* tensor : tensors) {
        engine.progress().throw_if_cancelled();
        std::set<Place> blamed;
        for (const Shard& shard : tensor->source->shards()) {
            for (const ByteRange& record : records_of(*tensor, shard)) {
                ++(record.crc ? guarded_ : unguarded_);
                if (faults.empty()) continue;
                const auto fault = faults.find({record.source->label(), record.offset});
                if (fault == faults.end() || !blamed.insert(fault->first).second) continue;
                findings_.push_back(finding_in(shard, tensor->name, fault->second));
            }
        }
    }
    // What is left was read for a tensor but is no shard of it, as its scales are, or read well the second time.
    for (const auto& [message, name] : noted_) told_.insert(message);
    for (const auto& [place, message] : faults) noted_.erase(message);
    for (const auto& [message, name] : noted_) findings_.push_back({message, name});
    noted_.clear();
}

void ChecksumAudit::verify(const ByteRange& record, const std::string& name) {
    if (!record.crc) return;
    std::string fault = fault_of(record, [] {});
    if (!fault.empty()) findings_.push_back({std::move(fault), name, record.source->name()});
}

Check ChecksumAudit::result(std::string_view if_none) && {
    if (findings_.empty() && guarded_ == 0) return skipped("checksums", std::string(if_none));
    std::string if_right = "The stored CRC-32 is right for " + counted(guarded_, "shard");
    if (unguarded_ > 0) if_right += "; none is stored for " + counted(unguarded_, "other");
    std::string if_wrong = "Wrong checksums for " + extent_of(findings_);
    return verdict("checksums", std::move(findings_), CheckStatus::fail, std::move(if_right), std::move(if_wrong));
}

}  // namespace shardwright::checks
