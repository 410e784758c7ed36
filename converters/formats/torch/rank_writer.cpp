#include "converters/formats/torch/rank_writer.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "converters/formats/torch/nesting.h"
#include "converters/formats/torch/saved_array.h"
#include "core/base/text.h"
#include "core/engine/writer.h"

namespace shardwright::torch {
namespace {

/// The entries of one set, under the keys that they have in its files, with the rank that alone has each.
using SetEntries = std::vector<std::pair<NestedEntry, std::optional<int>>>;

class RankFile {
public:
    /// A box of a tensor that the engine writes into a storage.
    struct Piece {
        const Tensor* tensor;
        Box box;
    };

    RankFile(const SetEntries& set, RankGrid grid, int rank)
        : archive_([this](ValueRef value) { return shares_.replace_mesh(value); }), shares_(archive_, grid, rank) {
        std::vector<NestedEntry> entries;
        for (const auto& [entry, owner] : set) {
            if (owner.value_or(rank) == rank) entries.push_back(entry);
        }
        pickle_nested(archive_.pickler(), entries,
                      [&](const NestedEntry& entry) { in_entry(entry.entry().name, [&] { write_leaf(entry); }); });
        archive_.seal();
    }

    [[nodiscard]] const ArchiveWriter& archive() const { return archive_; }

    /// By the storage. Planning takes them.
    std::map<std::size_t, Piece> pieces;

private:
    void write_leaf(const NestedEntry& entry) {
        if (entry.item != nullptr) return archive_.pickler().value(loaded_.emplace_back(entry.item->load()));
        const Tensor& tensor = *entry.tensor;
        if (!tensor.origin || saved_array(tensor.origin)) return write_box(tensor, Box::whole(tensor.shape));
        shares_.write(tensor, [&] { write_box(tensor, shares_.box_of(tensor)); });
    }

    void write_box(const Tensor& tensor, const Box& box) {
        const std::int64_t bytes = volume(box.shape) * width_of(tensor.dtype);
        const std::size_t storage = bytes > 0 ? archive_.add_storage(bytes) : archive_.add_storage(std::string());
        if (bytes > 0) pieces.emplace(storage, Piece{&tensor, box});
        archive_.tensor(storage, tensor.dtype, box.shape);
    }

    ArchiveWriter archive_;
    ShareWriter shares_;
    std::vector<Value> loaded_;  ///< The pickler knows values by their addresses, so none may be freed and reused.
};

class RankWriter final : public Writer {
public:
    RankWriter(const Checkpoint& checkpoint, RankGrid grid) : first_tensor_(checkpoint.tensors.data()) {
        plan_.needs_checksums = true;
        plan_.tensors.resize(checkpoint.tensors.size());
        std::map<std::string, SetEntries> sets;
        const auto add = [&](NestedEntry nested) {
            const std::optional<int> owner = rank_in_name(nested.entry());
            nested.keys = nested.entry().keys();
            const bool is_optimizers = nested.keys.size() > 1 && nested.keys.front().text == "optimizer";
            if (owner) nested.keys.pop_back();
            if (is_optimizers) nested.keys.erase(nested.keys.begin());
            sets[is_optimizers ? "optim" : "model"].emplace_back(std::move(nested), owner);
        };
        for (const Tensor& tensor : checkpoint.tensors) add({{}, &tensor});
        for (const Item& item : checkpoint.items) add({{}, nullptr, &item});
        for (const auto& [name, set] : sets) {
            for (int rank = 0; rank < grid.ranks(); ++rank) {
                plan_file(files_.emplace_back(set, grid, rank), rank_file_name(name, grid.ranks(), rank), rank);
            }
        }
    }

    [[nodiscard]] const Plan& plan() const override { return plan_; }

    void finish(const OutputFiles& files, const Receipts& receipts, Progress& progress) const override {
        for (std::size_t i = 0; i < files_.size(); ++i) {
            const auto crc_of = [&](std::size_t storage) {
                const auto& [tensor, shard] = shards_[i].at(storage);
                return receipts.crcs[tensor][shard];
            };
            files_[i].archive().write(files[i], 0, crc_of, progress);
        }
    }

private:
    void plan_file(RankFile& file, std::string name, int rank) {
        auto& shards = shards_.emplace_back();
        for (auto& [storage, piece] : std::exchange(file.pieces, {})) {
            const auto tensor = static_cast<std::size_t>(piece.tensor - first_tensor_);
            shards[storage] = {tensor, plan_.tensors[tensor].size()};
            plan_.tensors[tensor].push_back(
                {std::move(piece.box), rank, plan_.files.size(), file.archive().offset_of(storage)});
        }
        plan_.files.push_back({std::move(name), file.archive().size()});
    }

    const Tensor* first_tensor_;
    Plan plan_;
    std::deque<RankFile> files_;
    /// For each file and storage, the place of its shard in the plan.
    std::vector<std::map<std::size_t, std::pair<std::size_t, std::size_t>>> shards_;
};

}  // namespace

std::string rank_file_name(std::string_view set, int ranks, int rank) {
    return fmt::format("{}_world_size_{}_rank_{}.pt", set, ranks, rank);
}

std::optional<int> rank_in_name(const Entry& entry) {
    constexpr std::string_view start = "rank_";
    if (entry.path.size() < 2 || entry.path.back().original || !entry.path.back().text.starts_with(start)) return {};
    const auto rank = parse_integer(std::string_view(entry.path.back().text).substr(start.size()));
    return rank ? std::optional(static_cast<int>(*rank)) : std::nullopt;
}

std::unique_ptr<Writer> make_rank_writer(const Checkpoint& checkpoint, const WriteOptions& /*options*/) {
    RankGrid grid;
    for (const SavedAxis& axis : checkpoint.mesh) (axis.name == "dp" ? grid.replicas : grid.shards) = axis.size;
    return std::make_unique<RankWriter>(checkpoint, grid);
}

}  // namespace shardwright::torch
