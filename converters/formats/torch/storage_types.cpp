#include "converters/formats/torch/storage_types.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"

namespace shardwright::torch {
namespace {

using StorageClass = std::pair<DType, std::string_view>;

/// For writing, the first row with a dtype counts.
constexpr auto storage_classes = std::to_array<StorageClass>({
    {DType::float64, "DoubleStorage"},
    {DType::float32, "FloatStorage"},
    {DType::float16, "HalfStorage"},
    {DType::bfloat16, "BFloat16Storage"},
    {DType::int64, "LongStorage"},
    {DType::int32, "IntStorage"},
    {DType::int16, "ShortStorage"},
    {DType::int8, "CharStorage"},
    {DType::uint8, "ByteStorage"},
    {DType::boolean, "BoolStorage"},
    {DType::complex64, "ComplexFloatStorage"},
    {DType::complex128, "ComplexDoubleStorage"},
    {DType::uint8, "UntypedStorage"},
    {DType::uint8, "QUInt8Storage"},
    {DType::uint8, "QUInt4x2Storage"},
    {DType::uint8, "QUInt2x4Storage"},
    {DType::int8, "QInt8Storage"},
    {DType::int32, "QInt32Storage"},
});

}  // namespace

std::optional<std::string_view> storage_class_of(DType dtype) {
    const auto* known = std::ranges::find(storage_classes, dtype, &StorageClass::first);
    return known != storage_classes.end() ? std::optional(known->second) : std::nullopt;
}

DType dtype_of_storage(ValueRef storage_class) {
    const auto* known = std::ranges::find(storage_classes, storage_class.type_name(), &StorageClass::second);
    if (known == storage_classes.end()) {
        throw Error(ErrorKind::unsupported, "{} is not a known storage class", describe(storage_class));
    }
    return known->first;
}

std::optional<DType> dtype_of_symbol(ValueRef symbol) {
    return symbol.is(ValueKind::symbol) ? dtype_named(symbol.type_name()) : std::nullopt;
}

}  // namespace shardwright::torch
