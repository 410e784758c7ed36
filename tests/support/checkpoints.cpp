#include "tests/support/checkpoints.h"

#include <numeric>

#include "core/checkpoint/listing.h"
#include "core/checkpoint/stored_tensor.h"

namespace shardwright::test {
namespace {

Tensor make_tensor(std::string name, DType dtype, Dims shape, const std::vector<Box>& boxes,
                   std::vector<StoredArray> arrays) {
    std::vector<Shard> shards;
    for (std::size_t i = 0; i < boxes.size(); ++i) {
        const ByteRange& record = arrays[i].record;
        shards.push_back({boxes[i], record.source, static_cast<int>(i), record.offset, record.length});
    }
    Tensor tensor;
    tensor.name = std::move(name);
    tensor.dtype = dtype;
    tensor.shape = std::move(shape);
    tensor.source = std::make_shared<StoredTensor>(
        dtype, tensor.shape, std::move(shards),
        [arrays = std::move(arrays)](const Shard&, std::size_t index) { return arrays[index]; });
    return tensor;
}

ByteRange in_memory(std::string bytes) {
    return ByteRange::all_of(memory_source(std::move(bytes), "memory", "(memory)"));
}

StoredArray store_at_random(Dice& dice, const Array& array, const Box& box) {
    std::vector<std::size_t> fastest_first(box.axes());
    std::iota(fastest_first.rbegin(), fastest_first.rend(), 0);
    if (dice.one_in(2)) dice.shuffle(fastest_first);
    Dims strides(box.axes());
    std::int64_t span = dice.one_in(4) ? 2 : 1;
    for (const std::size_t axis : fastest_first) {
        strides[axis] = span;
        span = span * box.shape[axis] + (dice.one_in(4) ? 3 : 0);
    }

    const std::int64_t width = width_of(array.dtype);
    const std::int64_t misalignment = dice.between(0, 7);
    const std::int64_t first = dice.between(0, 5);
    std::string bytes = dice.bytes(misalignment + (first + span) * width);
    for (const Dims& index : indices_in(box)) {
        std::int64_t at = first;
        for (std::size_t axis = 0; axis < box.axes(); ++axis) at += (index[axis] - box.origin[axis]) * strides[axis];
        bytes.replace(misalignment + at * width, width, array.element(index));
    }
    return {{in_memory(std::move(bytes)).source, misalignment, (first + span) * width}, first, strides};
}

}  // namespace

Tensor tensor_of(const Array& array) {
    return make_tensor(array.name, array.dtype, array.shape, {Box::whole(array.shape)},
                       {{in_memory(array.bytes), 0, c_strides(array.shape)}});
}

Tensor scattered(Dice& dice, const Array& array) {
    if (array.bytes.empty()) return tensor_of(array);
    const std::vector<Box> boxes = random_tiling(dice, array.shape);
    std::vector<StoredArray> arrays;
    arrays.reserve(boxes.size());
    for (const Box& box : boxes) arrays.push_back(store_at_random(dice, array, box));
    return make_tensor(array.name, array.dtype, array.shape, boxes, std::move(arrays));
}

Tensor broadcast_tensor(std::string name, Dims shape) {
    const Box whole = Box::whole(shape);
    return make_tensor(std::move(name), DType::float32, std::move(shape), {whole},
                       {{in_memory("1234"), 0, whole.origin}});
}

Checkpoint checkpoint_of(std::vector<Tensor> tensors) {
    Checkpoint checkpoint;
    checkpoint.tensors = std::move(tensors);
    for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) checkpoint.tensors[i].position = i;
    return checkpoint;
}

Checkpoint checkpoint_with(const std::vector<std::string>& names, const Dims& shape) {
    Dice dice(1);
    std::vector<Tensor> tensors;
    tensors.reserve(names.size());
    for (const std::string& name : names) tensors.push_back(tensor_of(random_array(dice, name, DType::float32, shape)));
    return checkpoint_of(std::move(tensors));
}

std::string bytes_of(const Tensor& tensor) {
    TileReader reader;
    const auto bytes = reader.read(tensor, Box::whole(tensor.shape));
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::vector<std::string> names_of(const Checkpoint& checkpoint) {
    std::vector<std::string> names;
    names.reserve(checkpoint.tensors.size());
    for (const Tensor& tensor : checkpoint.tensors) names.push_back(tensor.name);
    for (const NamedValue& value : list(checkpoint).values) names.push_back(value.name);
    return names;
}

std::vector<std::string> omitted_from(const Checkpoint& checkpoint) {
    std::vector<std::string> names;
    for (const Omission& omission : checkpoint.omissions) std::ranges::copy(omission.names, std::back_inserter(names));
    return names;
}

std::vector<std::string> write(Checkpoint checkpoint, std::string_view format, const std::filesystem::path& target,
                               ConversionOptions options, const EngineOptions& engine) {
    Progress progress;
    return texts_of(Conversion(std::move(checkpoint), writable_format(format), target, std::move(options))
                        .run(Engine(engine, progress)));
}

}  // namespace shardwright::test
