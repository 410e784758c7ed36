#include "converters/transforms/lora/dora.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <numeric>

#include "core/checkpoint/cast.h"
#include "core/checkpoint/stored_tensor.h"

namespace shardwright::lora {
namespace {

/// `strides` lead through `sums`, and are 0 along the axes that are summed over. Returns the end of the values used.
const float* add_squares(const float* values, std::span<const std::int64_t> shape,
                         std::span<const std::int64_t> strides, double* sums) {
    const auto square = [](double value) { return value * value; };
    if (shape.size() > 1) {
        for (std::int64_t i = 0; i < shape[0]; ++i) {
            values = add_squares(values, shape.subspan(1), strides.subspan(1), sums + i * strides[0]);
        }
        return values;
    }
    if (strides[0] == 0) {
        *sums += std::transform_reduce(values, values + shape[0], 0.0, std::plus(), square);
    } else {
        for (std::int64_t i = 0; i < shape[0]; ++i) sums[i * strides[0]] += square(values[i]);
    }
    return values + shape[0];
}

/// The scales as float32 bytes.
class LazyScales final : public ByteSource {
public:
    LazyScales(Tensor direction, const Tensor& magnitude, EngineOptions engine)
        : ByteSource(magnitude.name, magnitude.name),
          direction_(std::move(direction)),
          magnitude_(cast(magnitude, DType::float32)),
          engine_(std::move(engine)) {}

    [[nodiscard]] std::int64_t size() const override { return magnitude_.byte_count(); }

private:
    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        const std::scoped_lock lock(mutex_);
        if (scales_.empty()) scales_ = compute();
        std::memcpy(into.data(), reinterpret_cast<const std::byte*>(scales_.data()) + offset, into.size());
    }

    [[nodiscard]] std::vector<double> squared_lengths() const {
        Dims strides = c_strides(magnitude_.shape);
        for (std::size_t axis = 0; axis < strides.size(); ++axis) {
            if (magnitude_.shape[axis] == 1) strides[axis] = 0;
        }
        std::vector<double> sums(static_cast<std::size_t>(volume(magnitude_.shape)));
        std::mutex adding;
        Progress unseen;
        const TensorJob job{&direction_};
        Engine(engine_, unseen).run("", {&job, 1}, [&](const Tile& tile) {
            std::vector<double> own(static_cast<std::size_t>(span_of(tile.box.shape, strides)));
            add_squares(reinterpret_cast<const float*>(tile.bytes.data()), tile.box.shape, strides, own.data());
            const auto first = sums.begin() + offset_of(tile.box.origin, Dims(strides.size(), 0), strides);
            const std::scoped_lock lock(adding);
            std::transform(own.begin(), own.end(), first, first, std::plus());
        });
        return sums;
    }

    [[nodiscard]] std::vector<float> compute() const {
        // A pass brings its own threads and buffers, so only one runs at a time. One may need another's result.
        static std::mutex one_pass;
        std::vector<float> scales(static_cast<std::size_t>(volume(magnitude_.shape)));
        TileReader reader(*engine_.device);
        std::ignore = reader.read(direction_, Box::whole(Dims(direction_.shape.size(), 1)));  // Runs those first.
        const auto lengths = reader.read(magnitude_, Box::whole(magnitude_.shape));
        std::memcpy(scales.data(), lengths.data(), lengths.size());

        const std::scoped_lock lock(one_pass);
        const std::vector<double> sums = squared_lengths();
        for (std::size_t i = 0; i < scales.size(); ++i) scales[i] /= static_cast<float>(std::sqrt(sums[i]));
        return scales;
    }

    Tensor direction_;
    Tensor magnitude_;
    EngineOptions engine_;
    mutable std::mutex mutex_;
    mutable std::vector<float> scales_;
};

}  // namespace

BlockScales rescaling(const Tensor& direction, const Tensor& magnitude, const EngineOptions& engine) {
    const auto bytes = std::make_shared<const LazyScales>(direction, magnitude, engine);
    const Dims& shape = magnitude.shape;
    const std::vector<Shard> shards{{Box::whole(shape), bytes, unknown_rank, 0, bytes->size()}};
    Dims block = direction.shape;
    for (std::size_t axis = 0; axis < block.size(); ++axis) {
        if (shape[axis] > 1) block[axis] = 1;
    }
    auto source = std::make_shared<StoredTensor>(DType::float32, shape, shards, locate_bare_shard);
    return {{magnitude, DType::float32, shape, std::move(source), {}}, std::move(block)};
}

}  // namespace shardwright::lora
