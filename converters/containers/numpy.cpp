#include "converters/containers/numpy.h"

#include <algorithm>
#include <array>

#include "core/base/checked.h"
#include "core/base/little_endian.h"

namespace shardwright::numpy {
namespace {

using Code = std::pair<DType, std::string_view>;

constexpr auto codes = std::to_array<Code>({
    {DType::float64, "f8"},
    {DType::float32, "f4"},
    {DType::float16, "f2"},
    {DType::int64, "i8"},
    {DType::int32, "i4"},
    {DType::int16, "i2"},
    {DType::int8, "i1"},
    {DType::uint64, "u8"},
    {DType::uint32, "u4"},
    {DType::uint16, "u2"},
    {DType::uint8, "u1"},
    {DType::boolean, "b1"},
    {DType::complex64, "c8"},
    {DType::complex128, "c16"},
});

}  // namespace

std::optional<Type> pickled_type(ValueRef value) {
    if (!value.is(ValueKind::object) || value.module_name() != "numpy" || value.type_name() != "dtype") return {};
    const ValueRef code = value.part(ObjectPart::arguments)[0];
    if (!code.is(ValueKind::text)) return std::nullopt;
    const auto* known = std::ranges::find(codes, code.as_string(), &Code::second);
    if (known == codes.end()) return std::nullopt;
    return Type{known->first, value.part(ObjectPart::state)[1].as_string() == ">"};
}

bool has_dtype(DType dtype) {
    return std::ranges::find(codes, dtype, &Code::first) != codes.end();
}

std::string npy_header(DType dtype, const Dims& shape) {
    if (!has_dtype(dtype)) throw Error(ErrorKind::unsupported, "NumPy has no {}", name_of(dtype));
    std::string extents;
    for (const std::int64_t extent : shape) extents += fmt::format("{},", extent);
    std::string fields =
        fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({})}}", width_of(dtype) == 1 ? '|' : '<',
                    std::ranges::find(codes, dtype, &Code::first)->second, extents);
    std::string header("\x93NUMPY\1\0", 8);
    const std::int64_t before_fields = std::ssize(header) + 2;
    fields.resize(static_cast<std::size_t>(round_up(before_fields + std::ssize(fields) + 1, 64) - before_fields), ' ');
    fields.back() = '\n';
    append(header, static_cast<std::uint16_t>(fields.size()));
    return header + fields;
}

}  // namespace shardwright::numpy
