#include "tests/fuzz/exercise.h"

#include <algorithm>
#include <stdexcept>

#include "converters/shardwright.h"
#include "core/checkpoint/listing.h"
#include "core/engine/writer.h"

namespace shardwright::fuzz {
namespace {

constexpr std::size_t most_entries = 12;

/// One refusal must not keep the other entries from being tried.
void despite_refusal(const std::function<void()>& work) {
    try {
        work();
    } catch (const Error& error) {
        require(*error.what() != '\0', "an error says something");
    }
}

}  // namespace

void exercise(const ByteSource& source) {
    despite_refusal([&] {
        const std::int64_t length = std::ssize(source.head(256));
        std::ignore = source.read(source.size() - length, length);
    });
}

void exercise(const Tensor& tensor) {
    if (volume(tensor.shape) == 0) return;
    Box corner = Box::whole(tensor.shape);
    std::int64_t room = 256;
    for (std::size_t axis = corner.axes(); axis-- > 0;) {
        corner.shape[axis] = std::min({corner.shape[axis], room, std::int64_t{8}});
        room /= corner.shape[axis];
    }
    despite_refusal([&] {
        TileReader reader;
        std::ignore = tensor.source->access_pattern();
        std::ignore = reader.read(tensor, corner);
        std::ranges::transform(tensor.shape, corner.shape, corner.origin.begin(), std::minus());
        const auto bytes = reader.read(tensor, corner);
        require(std::ssize(bytes) == volume(corner.shape) * width_of(tensor.dtype), "a tile has the size of its box");
    });
}

void exercise(const Checkpoint& checkpoint) {
    std::ignore = summary_of(checkpoint);
    for (std::size_t i = 0; i < std::min(checkpoint.tensors.size(), most_entries); ++i) exercise(checkpoint.tensors[i]);
    for (std::size_t i = 0; i < std::min(checkpoint.items.size(), most_entries); ++i) {
        despite_refusal([&] {
            std::ignore = describe(checkpoint.items[i].load(), 100'000);
            std::ignore = values_of(checkpoint.items[i]);
        });
    }
}

Checkpoint open_and_exercise(Files files, const std::string& file) {
    Checkpoint checkpoint = open_checkpoint(Location{memory_folder(std::move(files)), file}, formats());
    pair_quantized_tensors(checkpoint);
    exercise(checkpoint);
    return checkpoint;
}

void plan_writing(const Checkpoint& checkpoint, std::string_view format) {
    despite_refusal([&] {
        checkpoint.require_sound();
        const Format& writable = writable_format(format);
        WriteOptions options{"target", std::nullopt, std::nullopt};
        if (writable.has_shards) options.placement = place_as_stored(checkpoint);
        std::ignore = writable.make_writer(checkpoint, options);
    });
}

void require(bool holds, const char* property) {
    if (!holds) throw std::logic_error(property);
}

}  // namespace shardwright::fuzz
