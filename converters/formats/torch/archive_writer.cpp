#include "converters/formats/torch/archive_writer.h"

#include "converters/formats/torch/archive.h"
#include "converters/formats/torch/saved_array.h"
#include "converters/formats/torch/storage_types.h"
#include "core/storage/crc32.h"

namespace shardwright::torch {

ArchiveWriter::ArchiveWriter(pickle::Pickler::Substitute substitute)
    : pickler_([this, substitute = std::move(substitute)](ValueRef value) {
          if (!value.is(ValueKind::blob)) return substitute && substitute(value);
          blob(value);
          return true;
      }) {}

std::size_t ArchiveWriter::add_storage(std::int64_t bytes) {
    storages_.push_back({bytes, {}});
    return storages_.size() - 1;
}

std::size_t ArchiveWriter::add_storage(std::string content) {
    const std::int64_t bytes = std::ssize(content);
    storages_.push_back({bytes, ByteRange::all_of(memory_source(std::move(content), "", ""))});
    return storages_.size() - 1;
}

void ArchiveWriter::storage_id(const pickle::Pickler::Body& storage_class, std::size_t storage, std::int64_t count) {
    pickler_.persistent_id([&] {
        pickler_.shared_text("storage");
        storage_class();
        pickler_.text(std::to_string(storage));
        pickler_.shared_text("cpu");
        pickler_.integer(count);
    });
}

void ArchiveWriter::blob(ValueRef value) {
    const StorageId id = StorageId::from(value[0]);
    const auto [known, is_new] = blob_storages_.try_emplace({value.graph(), id.key}, storages_.size());
    if (is_new) {
        const ByteRange bytes = value.as_blob();
        storages_.push_back({bytes.length, bytes});
    }
    storage_id([&] { pickler_.value(value[0][1]); }, known->second, id.count);
}

void ArchiveWriter::tensor(std::size_t storage, DType dtype, const Dims& shape, ValueRef maker) {
    const std::optional<std::string_view> storage_class = storage_class_of(dtype);
    const std::string_view function = storage_class ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3";
    const auto arguments = [&] {
        if (storage_class) {
            storage_id([&] { pickler_.symbol("torch", *storage_class); }, storage, volume(shape));
        } else {
            storage_id([&] { pickler_.symbol("torch.storage", "UntypedStorage"); }, storage, storages_[storage].bytes);
        }
        pickler_.integer(0);
        pickler_.tuple_of(shape);
        pickler_.tuple_of(c_strides(shape));
        pickler_.boolean(requires_grad(maker));
        pickler_.call("collections", "OrderedDict", [] {});
        if (!storage_class) pickler_.symbol("torch", name_of(dtype));
    };
    if (!is_typed_rebuild(maker)) {
        pickler_.call("torch._utils", function, arguments);
        return;
    }
    pickler_.call(maker.module_name(), maker.type_name(), [&] {
        pickler_.symbol("torch._utils", function);
        pickler_.value(maker.part(ObjectPart::arguments)[1]);
        pickler_.tuple(arguments);
        pickler_.value(maker.part(ObjectPart::arguments)[3]);
    });
}

void ArchiveWriter::seal() {
    // There is no ".format_version" record: it would promise torch's own order and padding of the records.
    const auto add_small = [&](const std::string& name, std::string content) {
        layout_.add("archive/" + name, std::ssize(content));
        small_records_.push_back(std::move(content));
    };
    add_small("data.pkl", pickler_.finish());
    add_small("byteorder", "little");
    add_small("version", "3\n");
    for (std::size_t i = 0; i < storages_.size(); ++i) {
        layout_.add(fmt::format("archive/data/{}", i), storages_[i].bytes);
    }
}

std::int64_t ArchiveWriter::offset_of(std::size_t storage) const {
    return layout_.content_offset(small_records_.size() + storage);
}

void ArchiveWriter::write(const OutputFile& file, std::int64_t offset,
                          const std::function<std::uint32_t(std::size_t)>& crc_of, Progress& progress) const {
    std::vector<std::uint32_t> crcs;
    std::string start;
    for (const std::string& content : small_records_) {
        crcs.push_back(shardwright::crc_of(content));
        start += layout_.header(crcs.size() - 1, crcs.back()) + content;
    }
    file.write(offset, start);
    for (std::size_t i = 0; i < storages_.size(); ++i) {
        const ByteRange& copied = storages_[i].copied_from;
        const std::size_t record = crcs.size();
        crcs.push_back(copied.source ? copy_range(copied, file, offset + offset_of(i), progress) : crc_of(i));
        file.write(offset + layout_.header_offset(record), layout_.header(record, crcs.back()));
    }
    file.write(offset + layout_.directory_offset(), layout_.directory(crcs));
}

std::string ArchiveWriter::bytes() const {
    std::vector<std::string> contents = small_records_;
    for (const Storage& storage : storages_) {
        std::string& content = contents.emplace_back();
        stream_checked(storage.copied_from, [&](std::span<const std::byte> block) {
            content.append(reinterpret_cast<const char*>(block.data()), block.size());
        });
    }
    std::vector<std::uint32_t> crcs;
    std::string all;
    for (const std::string& content : contents) {
        crcs.push_back(crc_of(content));
        all += layout_.header(crcs.size() - 1, crcs.back()) + content;
    }
    return all + layout_.directory(crcs);
}

std::string saved_bytes(ValueRef value) {
    ArchiveWriter archive;
    archive.pickler().value(value);
    archive.seal();
    return archive.bytes();
}

}  // namespace shardwright::torch
