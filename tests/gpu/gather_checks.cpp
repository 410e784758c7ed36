#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/base/error.h"
#include "core/base/parallel.h"
#include "core/base/units.h"
#include "core/tensor/cast.h"
#include "tests/gpu/arrays.h"
#include "tests/gpu/harness.h"

namespace shardwright::test {
namespace {

/// The strides of an array whose axes may be in any order and have gaps.
Dims random_strides(Dice& dice, const Dims& shape) {
    std::vector<std::size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (dice.one_in(4)) dice.shuffle(order);
    const bool has_gaps = !dice.one_in(3);
    Dims strides(shape.size());
    std::int64_t stride = dice.one_in(8) ? 3 : 1;
    for (const std::size_t axis : order) {
        strides[axis] = stride;
        stride *= std::max<std::int64_t>(shape[axis], 1);
        if (has_gaps) {
            stride = dice.pick<std::int64_t>(
                {stride, stride + 1, (stride / 16 + 1) * 16, stride < 999 ? stride * 3 : stride});
        }
    }
    return strides;
}

Dims random_shape(Dice& dice) {
    const std::int64_t axes = dice.pick<std::int64_t>({0, 1, 1, 2, 2, 2, 3, 3, 4, 7});
    Dims shape(axes);
    for (std::int64_t& extent : shape) extent = dice.between(1, axes > 3 ? 3 : 12);
    if (axes == 1) shape[0] = dice.between(0, 9000);
    if (axes == 2 || axes == 3) shape.back() = dice.pick<std::int64_t>({dice.between(0, 70), 64, 256 / axes});
    return shape;
}

/// A piece with arrays of its own, and what a loop over its elements makes of the target.
class Case {
public:
    Case(const Device& device, Dice& dice, bool casts) {
        const Dims shape = random_shape(dice);
        piece_.copy = {dice.pick<std::int64_t>({1, 2, 4, 8, 16}), shape, random_strides(dice, shape),
                       random_strides(dice, shape)};
        if (!shape.empty() && dice.one_in(10)) piece_.copy.from_strides[0] = 0;
        if (casts) {
            piece_.cast = {dice.pick(cast_targets()), dice.pick(cast_targets())};
            piece_.copy.width = width_of(piece_.cast->from);
        }
        const auto bytes = [&](const Dims& strides, std::int64_t width) {
            return dice.bytes(volume(shape) == 0 ? 0 : span_of(shape, strides) * width);
        };
        const std::string source = bytes(piece_.copy.from_strides, piece_.copy.width);
        wanted_ = bytes(piece_.copy.to_strides, piece_.to_width());
        piece_.from = arrays_.emplace_back(device, dice, source).data();
        piece_.to = arrays_.emplace_back(device, dice, wanted_).data();
        copy_naively(0, bytes_of(source), bytes_of(wanted_));
    }

    [[nodiscard]] const Gather& piece() const { return piece_; }
    [[nodiscard]] std::int64_t overflows() const { return overflows_; }
    void verify() const { expect_same_bytes(arrays_.back().content(), wanted_); }

private:
    void copy_naively(std::size_t axis, const std::byte* from, std::byte* to) {
        const StridedCopy& copy = piece_.copy;
        if (axis < copy.shape.size()) {
            for (std::int64_t i = 0; i < copy.shape[axis]; ++i) {
                copy_naively(axis + 1, from + i * copy.from_strides[axis] * copy.width,
                             to + i * copy.to_strides[axis] * piece_.to_width());
            }
        } else if (piece_.cast) {
            overflows_ += cast_floats(piece_.cast->from, piece_.cast->to, from, to, 1);
        } else {
            std::memcpy(to, from, copy.width);
        }
    }

    Gather piece_{};
    std::vector<Array> arrays_;
    std::string wanted_;
    std::int64_t overflows_ = 0;
};

void check_batch(const Device& device, std::uint64_t seed) {
    describe_case(fmt::format("seed {}", seed));
    Dice dice(seed);
    std::vector<Case> cases;
    std::vector<Gather> pieces;
    std::int64_t overflows = 0;
    for (std::int64_t left = dice.between(0, 30); left > 0; --left) {
        pieces.push_back(cases.emplace_back(device, dice, !dice.one_in(3)).piece());
        overflows += cases.back().overflows();
    }
    EXPECT_EQUAL(device.gather_all(pieces), overflows);
    for (const Case& one : cases) one.verify();
}

/// Every code of a narrow type. Of a wide one: ties, their neighbours, the ends of every range, and NaNs of all kinds.
std::string telling_numbers(DType dtype) {
    std::vector<std::uint16_t> codes(width_of(dtype) == 1 ? 256 : 65536);
    std::iota(codes.begin(), codes.end(), 0);
    if (width_of(dtype) == 1) return text_of(std::vector<std::uint8_t>(codes.begin(), codes.end()));
    if (width_of(dtype) == 2) return text_of(codes);
    Dice dice(1);
    std::vector<std::uint32_t> floats;
    for (std::uint32_t top = 0; top < 1 << 13; ++top) {
        for (const std::uint32_t low : {0U, 1U, 0x7ffffU, dice.pick<std::uint32_t>({0x1000, 0x3000, 0x8000, 0x18000}),
                                        dice.pick<std::uint32_t>({0x77fff, 0x78000, 0x7efff, 0x7f000})}) {
            floats.push_back(top << 19 | low);
        }
    }
    if (dtype == DType::float32) return text_of(floats);
    std::vector<std::uint64_t> doubles{0x47efffffefffffff, 0x47effffff0000000, 0x7fefffffffffffff, 1,
                                       0x7ff0000000000001};
    for (const std::uint32_t bits : floats) {
        doubles.push_back(std::bit_cast<std::uint64_t>(double{std::bit_cast<float>(bits)}) +
                          dice.pick<std::uint64_t>({0, 1, 1 << 28, (1 << 28) + 1}));
    }
    return text_of(doubles) + dice.bytes(8000);
}

DEVICE_CHECK(gathers_as_a_naive_loop_does) {
    for (std::uint64_t seed = 0; seed < 400; ++seed) {
        describe_case(fmt::format("seed {}", seed));
        Dice dice(seed);
        const Case one(device, dice, false);
        device.gather(one.piece().copy, one.piece().from, one.piece().to);
        one.verify();
    }
}

DEVICE_CHECK(gathers_and_casts_a_batch_as_a_naive_loop_does) {
    for (std::uint64_t seed = 0; seed < 30; ++seed) check_batch(device, seed);
}

DEVICE_CHECK(serves_more_threads_than_it_has_streams) {
    parallel_for(12, 12, [&](std::size_t i) { check_batch(device, 100 + i); });
}

DEVICE_CHECK(casts_every_pair_of_dtypes_to_the_cpus_bytes) {
    Dice dice(2);
    std::vector<DType> sources = cast_targets();
    sources.push_back(DType::float8_e8m0fnu);
    for (const DType from : sources) {
        const std::string numbers = telling_numbers(from);
        const std::int64_t count = std::ssize(numbers) / width_of(from);
        for (const DType to : cast_targets()) {
            describe_case(fmt::format("{} to {}", name_of(from), name_of(to)));
            std::string wanted(count * width_of(to), '\0');
            const Array source(device, dice, numbers);
            const Array target(device, dice, wanted);
            const std::int64_t overflows = cast_floats(from, to, bytes_of(numbers), bytes_of(wanted), count);
            EXPECT_EQUAL(device.cast(from, to, source.data(), target.data(), count), overflows);
            expect_same_bytes(target.content(), wanted);
        }
    }
}

#ifdef __x86_64__
DEVICE_CHECK(casts_between_float64_and_float32_as_x86_does) {
    const std::string doubles = telling_numbers(DType::float64);
    const std::string floats = telling_numbers(DType::float32);
    std::vector<float> narrowed(doubles.size() / 8);
    std::vector<double> widened(floats.size() / 4);
    std::int64_t overflows = 0;
    for (std::size_t i = 0; i < narrowed.size(); ++i) {
        const double wide = reinterpret_cast<const double*>(doubles.data())[i];
        narrowed[i] = static_cast<float>(wide);
        overflows += std::isfinite(wide) && std::isinf(narrowed[i]) ? 1 : 0;
    }
    for (std::size_t i = 0; i < widened.size(); ++i) widened[i] = reinterpret_cast<const float*>(floats.data())[i];

    std::string found(narrowed.size() * 4, '\0');
    EXPECT_EQUAL(device.cast(DType::float64, DType::float32, bytes_of(doubles), bytes_of(found), std::ssize(narrowed)),
                 overflows);
    expect_same_bytes(found, text_of(narrowed));
    found.resize(widened.size() * 8);
    device.cast(DType::float32, DType::float64, bytes_of(floats), bytes_of(found), std::ssize(widened));
    expect_same_bytes(found, text_of(widened));
}
#endif

DEVICE_CHECK(refuses_to_cast_integers) {
    std::string elements(8, '\0');
    std::string said;
    try {
        device.cast(DType::int32, DType::float32, bytes_of(elements), bytes_of(elements) + 4, 1);
    } catch (const Error& error) {
        said = error.what();
    }
    EXPECT_EQUAL(said, "cannot cast from int32");
}

DEVICE_CHECK(reaches_offsets_beyond_32_bits) {
    constexpr std::int64_t far = 4 * gibibyte + 16;
    const Device::Buffer huge = device.allocate_resident(far + 64);
    const std::string rows = Dice(3).bytes(128);
    device.gather({1, {2, 64}, {64, 1}, {far, 1}}, bytes_of(rows), huge.get());

    std::string found(64, '\0');
    device.gather({1, {64}, {1}, {1}}, huge.get() + far, bytes_of(found));
    expect_same_bytes(found, rows.substr(64));
    found.resize(128);
    device.gather({1, {2, 64}, {far, 1}, {64, 1}}, huge.get(), bytes_of(found));
    expect_same_bytes(found, rows);
}

}  // namespace
}  // namespace shardwright::test
