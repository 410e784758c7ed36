#include "core/write/shared_write.h"

#include <algorithm>
#include <set>

#include "core/base/parallel.h"
#include "core/ranks/message.h"
#include "core/storage/crc32.h"

namespace shardwright::training {

namespace fs = std::filesystem;

SharedWrite::SharedWrite(const Checkpoint& checkpoint, const Writer& writer, const fs::path& staged,
                         const fs::path& target)
    : checkpoint_(checkpoint), writer_(writer), plan_(writer.plan()) {
    if (std::error_code unseen; !fs::is_directory(staged.parent_path(), unseen)) {
        throw Error(ErrorKind::io, "cannot see {}, which rank 0 has made. All ranks must share one file system.",
                    staged.parent_path().string());
    }
    for (const PlannedFile& file : plan_.files) {
        files_.emplace_back(plan_.is_folder ? staged / file.name : staged,
                            (plan_.is_folder ? target / file.name : target).string(), file.size,
                            OutputFile::Shared{staged.parent_path()});
    }
}

std::int64_t SharedWrite::fingerprint() const {
    detail::Packer packer;
    for (const std::vector<PlannedShard>& shards : plan_.tensors) {
        for (const PlannedShard& shard : shards) {
            const PlannedFile& file = plan_.files[shard.file];
            packer.text(file.name).number(file.size).number(shard.offset).dims(shard.box.origin);
        }
    }
    return crc_of(packer.finish());
}

void SharedWrite::sync(const Engine& engine) const {
    parallel_for(files_.size(), engine.threads(), [&](std::size_t i) { files_[i].sync(); });
}

std::string SharedWrite::write(const Engine& engine, std::span<const TensorPart> parts) const {
    const Receipts receipts = write_tiles(engine, checkpoint_, plan_, files_, parts);
    sync(engine);

    std::int64_t elements = 0;
    std::set<std::size_t> tensors;
    for (const auto& [tensor, box] : parts) {
        elements += volume(box.shape);
        tensors.insert(tensor);
    }
    detail::Packer receipt;
    receipt.number(fingerprint()).number(elements);
    for (const std::size_t tensor : tensors) {
        const std::vector<std::uint32_t>& crcs = receipts.crcs[tensor];
        receipt.count(tensor)
            .number(receipts.overflows[tensor])
            .number(std::ssize(crcs) - std::ranges::count(crcs, 0U));
        for (std::size_t i = 0; i < crcs.size(); ++i) {
            if (crcs[i] != 0) receipt.count(i).number(crcs[i]);
        }
    }
    return receipt.finish();
}

Receipts SharedWrite::combine(const std::vector<std::string>& receipts) const {
    const std::int64_t own_plan = fingerprint();
    Receipts combined = blank_receipts(plan_);
    std::int64_t unwritten = totals_of(checkpoint_).elements;
    for (std::size_t rank = 0; rank < receipts.size(); ++rank) {
        detail::Unpacker receipt(receipts[rank]);
        if (receipt.number() != own_plan) {
            throw Error(ErrorKind::usage, "rank {} planned other files. Do all ranks run the same program?", rank);
        }
        unwritten -= receipt.number();
        while (receipt.has_more()) {
            const std::size_t tensor = receipt.count();
            combined.overflows.at(tensor) += receipt.number();
            for (std::size_t shards = receipt.count(); shards > 0; --shards) {
                std::uint32_t& crc = combined.crcs[tensor].at(receipt.count());
                crc ^= static_cast<std::uint32_t>(receipt.number());
            }
        }
    }
    if (unwritten != 0) throw Error(ErrorKind::usage, "the ranks' parts are {} elements short of the whole", unwritten);
    return combined;
}

void SharedWrite::finish(const Engine& engine, const std::vector<std::string>& receipts) const {
    const Receipts combined = combine(receipts);
    std::vector<bool> has_elements(files_.size());
    for (const std::vector<PlannedShard>& shards : plan_.tensors) {
        for (const PlannedShard& shard : shards) {
            if (volume(shard.box.shape) > 0) has_elements[shard.file] = true;
        }
    }
    for (std::size_t i = 0; i < files_.size(); ++i) has_elements[i] ? files_[i].require_present() : files_[i].create();
    writer_.finish(files_, combined, engine.progress());
    sync(engine);
}

}  // namespace shardwright::training
