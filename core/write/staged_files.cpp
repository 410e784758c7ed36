#include "core/write/staged_files.h"

#include <algorithm>
#include <set>

#include "core/base/elastic_thread_pool.h"
#include "core/ranks/message.h"
#include "core/storage/crc32.h"

namespace shardwright {

using training::detail::Packer;
using training::detail::Unpacker;

/// What the receipts of all ranks say.
struct StagedFiles::Shares {
    Receipts receipts;
    /// For each file, bytes that it must hold.
    std::vector<std::vector<ByteAt>> edges;
};

StagedFiles::StagedFiles(const PlannedWrite& planned, const std::filesystem::path& staged, Role role)
    : planned_(planned), plan_(planned.plan()) {
    if (std::error_code unseen; !std::filesystem::is_directory(staged.parent_path(), unseen)) {
        throw Error(ErrorKind::io, "cannot see {}, which rank 0 has made. All ranks must share one file system.",
                    staged.parent_path().string());
    }
    for (const PlannedFile& file : plan_.files) {
        files_.emplace_back(
            plan_.is_folder ? staged / file.name : staged, label_of(file), file.size,
            OutputFile::Shared{staged.parent_path(), role == Role::rank ? &edges_.emplace_back() : nullptr});
    }
}

std::string StagedFiles::label_of(const PlannedFile& file) const {
    return (plan_.is_folder ? planned_.target() / file.name : planned_.target()).string();
}

void StagedFiles::create(const Progress& progress) const {
    for (const OutputFile& file : files_) {
        progress.throw_if_cancelled();
        file.create();
    }
}

std::int64_t StagedFiles::fingerprint() const {
    Packer packer;
    for (const std::vector<PlannedShard>& shards : plan_.tensors) {
        for (const PlannedShard& shard : shards) {
            const PlannedFile& file = plan_.files[shard.file];
            packer.text(file.name).number(file.size).number(shard.offset).dims(shard.box.origin);
        }
    }
    return crc_of(packer.finish());
}

void StagedFiles::sync(const Engine& engine) const {
    overlapped_for(
        files_.size(),
        [&](std::size_t i) {
            engine.progress().throw_if_cancelled();
            files_[i].sync();
            if (planned_.options().verify) files_[i].drop_cache();
        },
        engine.threads());
}

void StagedFiles::finish(const Engine& engine, const Receipts& receipts) const {
    engine.progress().begin("Finishing");
    planned_.finish(files_, receipts, engine.progress());
    engine.progress().begin("Syncing");
    sync(engine);
}

Receipts StagedFiles::write_alone(const Engine& engine, std::span<const TensorPart> parts) const {
    Receipts receipts = write_tiles(engine, planned_.source(), plan_, files_, parts);
    finish(engine, receipts);
    return receipts;
}

std::string StagedFiles::write_share(const Engine& engine, std::span<const TensorPart> parts) const {
    const Receipts receipts = write_tiles(engine, planned_.source(), plan_, files_, parts);
    sync(engine);

    std::int64_t elements = 0;
    std::set<std::size_t> tensors;
    for (const auto& [tensor, box] : parts) {
        elements += volume(box.shape);
        tensors.insert(tensor);
    }
    Packer receipt;
    Packer edges;
    for (std::size_t file = 0; file < edges_.size(); ++file) {
        for (const auto& [offset, value] : edges_[file].bytes()) {
            edges.count(file).number(offset).number(std::to_integer<int>(value));
        }
    }
    receipt.number(fingerprint()).number(elements).text(edges.finish());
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

StagedFiles::Shares StagedFiles::combine(const std::vector<std::string>& receipts) const {
    const std::int64_t own_plan = fingerprint();
    Receipts combined = blank_receipts(plan_);
    std::vector<std::vector<ByteAt>> edges(files_.size());
    std::int64_t unwritten = totals_of(planned_.source()).elements;
    for (std::size_t rank = 0; rank < receipts.size(); ++rank) {
        Unpacker receipt(receipts[rank]);
        if (receipt.number() != own_plan) {
            throw Error(ErrorKind::usage, "rank {} planned other files. Do all ranks run the same program?", rank);
        }
        unwritten -= receipt.number();
        for (Unpacker own(receipt.text()); own.has_more();) {
            std::vector<ByteAt>& of_file = edges.at(own.count());
            of_file.push_back({own.number(), static_cast<std::byte>(own.number())});
        }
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
    return {std::move(combined), std::move(edges)};
}

Receipts StagedFiles::finish_shares(const Engine& engine, const std::vector<std::string>& receipts) const {
    Shares shares = combine(receipts);
    create(engine.progress());
    finish(engine, shares.receipts);
    // Only now, since this process's own writes may have undone the ranks'.
    overlapped_for(
        files_.size(),
        [&](std::size_t i) {
            if (files_[i].holds(shares.edges[i])) return;
            throw Error(ErrorKind::io,
                        refusal("writes-lost",
                                "{} does not hold what the ranks wrote to it. Its file system loses writes when "
                                "several hosts share a file, as a mounted bucket does. Write from one process, or to "
                                "another file system.",
                                label_of(plan_.files[i]))
                            .in_file(label_of(plan_.files[i])));
        },
        engine.threads());
    return std::move(shares.receipts);
}

}  // namespace shardwright
