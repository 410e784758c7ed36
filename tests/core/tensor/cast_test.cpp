#include "core/tensor/cast.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>

#include "tests/support/dice.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// A narrow floating type, from its specification. tests/interop holds the same casts to torch itself.
struct Narrow {
    DType dtype;
    int mantissa_bits;
    int bias;
    std::uint32_t largest;  ///< The code of the largest finite number.
    bool has_negative_zero;

    [[nodiscard]] std::uint32_t sign() const { return 1U << (8 * width_of(dtype) - 1); }

    [[nodiscard]] float magnitude(std::uint32_t code) const {
        const int exponent = static_cast<int>(code >> mantissa_bits);
        const std::uint32_t mantissa = (code & ((1U << mantissa_bits) - 1)) + (exponent > 0 ? 1U << mantissa_bits : 0);
        return std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - bias - mantissa_bits);
    }

    [[nodiscard]] std::uint32_t negated(std::uint32_t code) const {
        return code == 0 && !has_negative_zero ? 0 : code | sign();
    }
};

constexpr auto narrow_types = std::to_array<Narrow>({
    {DType::bfloat16, 7, 127, 0x7f7f, true},
    {DType::float16, 10, 15, 0x7bff, true},
    {DType::float8_e5m2, 2, 15, 0x7b, true},
    {DType::float8_e4m3fn, 3, 7, 0x7e, true},
    {DType::float8_e5m2fnuz, 2, 16, 0x7f, false},
    {DType::float8_e4m3fnuz, 3, 8, 0x7f, false},
});

/// The portable code is held to the specifications, and the vector code to the portable.
template <typename To, typename From>
To cast_one(DType from, DType to, From value) {
    To result{};
    portable_cast_floats(from, to, reinterpret_cast<const std::byte*>(&value), reinterpret_cast<std::byte*>(&result),
                         1);
    return result;
}

std::uint32_t narrowed(float value, DType to) {
    return cast_one<std::uint32_t>(DType::float32, to, value);
}

/// Every pattern of a narrow type. For float32, every pattern of the high half, with the low halves that lie on and
/// beside a tie of any narrow type. For float64, those as the high half, and low bits that tip some of the ties.
std::string patterns_of(DType dtype) {
    const auto width = static_cast<std::size_t>(width_of(dtype));
    std::vector<std::uint64_t> lows{0};
    for (std::uint64_t tie = 0x1000; width >= 4 && tie <= 0x10000; tie += 0x1000) {
        lows.insert(lows.end(), {tie - 1, tie % 0x10000, tie % 0x10000 + 1});
    }
    const std::uint64_t highs = width == 1 ? 0x100 : 0x10000;
    std::string bytes(highs * lows.size() * width, '\0');
    char* next = bytes.data();
    for (const std::uint64_t low : lows) {
        for (std::uint64_t high = 0; high < highs; ++high, next += width) {
            const std::uint64_t single = width >= 4 ? high << 16 | low : high;
            const std::uint64_t bits = width == 8 ? single << 32 | (low & 1) : single;
            std::memcpy(next, &bits, width);
        }
    }
    return bytes;
}

void add_a_row_for_each_narrow_type() {
    QTest::addColumn<std::size_t>("row");
    for (std::size_t row = 0; row < narrow_types.size(); ++row) {
        QTest::newRow(std::string(name_of(narrow_types[row].dtype)).c_str()) << row;
    }
}

}  // namespace

class CastTest : public QObject {
    Q_OBJECT

private slots:
    void every_finite_code_widens_exactly_data() { add_a_row_for_each_narrow_type(); }
    void every_finite_code_widens_exactly() {
        QFETCH(std::size_t, row);
        const Narrow& type = narrow_types[row];
        for (std::uint32_t code = 0; code <= type.largest; ++code) {
            QVERIFY(cast_one<float>(type.dtype, DType::float32, code) == type.magnitude(code));
            QVERIFY(cast_one<double>(type.dtype, DType::float64, type.negated(code)) == -type.magnitude(code));
        }
    }

    void every_gap_rounds_to_the_nearest_and_ties_to_even_data() { add_a_row_for_each_narrow_type(); }
    void every_gap_rounds_to_the_nearest_and_ties_to_even() {
        QFETCH(std::size_t, row);
        const Narrow& type = narrow_types[row];
        for (std::uint32_t below = 0; below < type.largest; ++below) {
            const float low = type.magnitude(below);
            const float high = type.magnitude(below + 1);
            const float middle = low + (high - low) / 2;
            for (const auto& [value, code] :
                 {std::pair(low, below), std::pair(std::nextafter(middle, low), below),
                  std::pair(middle, below + below % 2), std::pair(std::nextafter(middle, high), below + 1)}) {
                QCOMPARE(narrowed(value, type.dtype), code);
                QCOMPARE(narrowed(-value, type.dtype), type.negated(code));
            }
        }
    }

    void a_nan_stays_one_whatever_its_payload_data() { add_a_row_for_each_narrow_type(); }
    void a_nan_stays_one_whatever_its_payload() {
        QFETCH(std::size_t, row);
        const DType dtype = narrow_types[row].dtype;
        for (const std::uint32_t nan : {0x7f800001U, 0x7fc00000U, 0x7fffffffU, 0xff800001U, 0xffffffffU}) {
            QVERIFY(std::isnan(cast_one<float>(dtype, DType::float32, narrowed(std::bit_cast<float>(nan), dtype))));
        }
    }

    void finite_numbers_beyond_the_range_are_counted() {
        const std::array values{65504.0F, 65519.0F, 65520.0F, -1e9F, INFINITY, NAN};
        std::array<std::uint16_t, values.size()> halves{};
        QCOMPARE(cast_floats(DType::float32, DType::float16, std::as_bytes(std::span(values)).data(),
                             std::as_writable_bytes(std::span(halves)).data(), values.size()),
                 2);
        QCOMPARE(std::vector(halves.begin(), halves.begin() + 5),
                 (std::vector<std::uint16_t>{0x7bff, 0x7bff, 0x7c00, 0xfc00, 0x7c00}));
    }

    void long_unaligned_runs_agree_with_single_elements_data() { add_a_row_for_each_narrow_type(); }
    void long_unaligned_runs_agree_with_single_elements() {
        QFETCH(std::size_t, row);
        const DType to = narrow_types[row].dtype;
        constexpr std::int64_t count = 5003;
        const std::string source = Dice(row).bytes(1 + 4 * count);
        std::vector<std::byte> target(1 + width_of(to) * count);
        cast_floats(DType::float32, to, reinterpret_cast<const std::byte*>(&source[1]), &target[1], count);
        for (std::int64_t i = 0; i < count; ++i) {
            float value = 0;
            std::uint32_t code = 0;
            std::memcpy(&value, &source[1 + 4 * i], 4);
            std::memcpy(&code, &target[1 + width_of(to) * i], width_of(to));
            QCOMPARE(code, narrowed(value, to));
        }
    }

    void vector_and_portable_casts_agree_on_every_pattern_data() {
        QTest::addColumn<int>("source");
        std::vector<DType> sources{DType::float64, DType::float32, DType::float8_e8m0fnu};
        for (const Narrow& type : narrow_types) sources.push_back(type.dtype);
        for (const DType dtype : sources) QTest::newRow(std::string(name_of(dtype)).c_str()) << static_cast<int>(dtype);
    }
    void vector_and_portable_casts_agree_on_every_pattern() {
        QFETCH(int, source);
        const auto from = static_cast<DType>(source);
        const std::string patterns = patterns_of(from);
        const auto* bytes = reinterpret_cast<const std::byte*>(patterns.data());
        const std::int64_t count = std::ssize(patterns) / width_of(from);
        std::vector<DType> targets{DType::float64, DType::float32};
        for (const Narrow& type : narrow_types) targets.push_back(type.dtype);
        for (const DType to : targets) {
            std::string fast(count * width_of(to), 'a');
            std::string plain(fast.size(), 'b');
            QCOMPARE(cast_floats(from, to, bytes, reinterpret_cast<std::byte*>(fast.data()), count),
                     portable_cast_floats(from, to, bytes, reinterpret_cast<std::byte*>(plain.data()), count));
            QVERIFY2(fast == plain, std::string(name_of(to)).c_str());
            QVERIFY(to != from || plain == patterns);
        }
    }

    void dtypes_are_read_as_people_type_them() {
        for (const char* text : {"bfloat16", "BF16", "torch.bfloat16"}) QCOMPARE(parse_dtype(text), DType::bfloat16);
        for (const char* text : {"fp16", "half", "f16"}) QCOMPARE(parse_dtype(text), DType::float16);
        VERIFY_REFUSED(parse_dtype("bfloat61"), "bfloat61", "bfloat16");
    }
};

SHARDWRIGHT_SUITE(CastTest)

}  // namespace shardwright::test

#include "cast_test.moc"
