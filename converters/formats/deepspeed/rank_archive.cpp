#include "converters/formats/deepspeed/rank_archive.h"

#include "core/storage/crc32.h"
#include "core/tensor/stretch.h"

namespace shardwright::deepspeed {

void RankArchive::dict_like(ValueRef dict, const Changes& changes) {
    pickler().dict([&] {
        for (std::size_t i = 0; i < dict.size(); ++i) {
            const ValueRef key = dict.key(i);
            pickler().value(key);
            const auto change = key.is(ValueKind::text) ? changes.find(key.as_string()) : changes.end();
            change == changes.end() ? pickler().value(dict[i]) : change->second();
        }
    });
}

void RankArchive::list(std::size_t count, const std::function<void(std::size_t)>& element) {
    pickler().list([&] {
        for (std::size_t i = 0; i < count; ++i) element(i);
    });
}

void RankArchive::tensor(DType dtype, const Dims& shape, std::vector<Piece> pieces) {
    const std::size_t storage = archive_.add_storage(volume(shape) * width_of(dtype));
    archive_.tensor(storage, dtype, shape);
    std::erase_if(pieces, [](const Piece& piece) { return piece.run.count == 0; });
    storages_.emplace(storage, Storage{volume(shape), width_of(dtype), std::move(pieces)});
}

void RankArchive::for_each_box(const Piece& piece, const std::function<void(Box, std::int64_t)>& visit) const {
    const Box whole = Box::whole(checkpoint_.tensors[piece.tensor].shape);
    for (std::int64_t done = 0; done < piece.run.count;) {
        Box box = stretch_at(whole, piece.run.first + done, piece.run.count - done);
        const std::int64_t offset = piece.run.offset + done;
        done += volume(box.shape);
        visit(std::move(box), offset);
    }
}

void RankArchive::plan(std::string name, int rank, Plan& plan) const {
    for (const auto& [number, storage] : storages_) {
        const std::int64_t start = archive_.offset_of(number);
        const std::int64_t width = storage.width;
        for (const Piece& piece : storage.pieces) {
            for_each_box(piece, [&](Box box, std::int64_t offset) {
                plan.tensors[piece.tensor].push_back({std::move(box), rank, plan.files.size(), start + offset * width});
            });
        }
    }
    plan.files.push_back({std::move(name), archive_.size()});
}

void RankArchive::write(const OutputFile& file, const Receipts& receipts, std::vector<std::size_t>& next_shards,
                        Progress& progress) const {
    const auto finish_storage = [&](std::size_t number) {
        const Storage& storage = storages_.at(number);
        std::uint32_t crc = 0;
        std::int64_t filled = 0;
        const auto fill_up_to = [&](std::int64_t end, std::uint32_t crc_of_part) {
            filled = end;
            crc ^= crc_share(crc_of_part, (storage.length - end) * storage.width);
        };
        const auto pad_up_to = [&](std::int64_t end) {
            if (end == filled) return;
            const std::string zeros(static_cast<std::size_t>((end - filled) * storage.width), '\0');
            file.write(archive_.offset_of(number) + filled * storage.width, zeros);
            fill_up_to(end, crc_of(zeros));
        };
        for (const Piece& piece : storage.pieces) {
            pad_up_to(piece.run.offset);
            for_each_box(piece, [&](const Box& box, std::int64_t offset) {
                fill_up_to(offset + volume(box.shape), receipts.crcs[piece.tensor][next_shards[piece.tensor]++]);
            });
        }
        pad_up_to(storage.length);
        return crc;
    };
    archive_.write(file, 0, finish_storage, progress);
}

}  // namespace shardwright::deepspeed
