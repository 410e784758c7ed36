#include "converters/formats/hdf5/library/types.h"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>

#include "core/base/text.h"

namespace shardwright::hdf5 {
namespace {

using Found = std::optional<ElementType>;

/// Whether every bit of the type counts, in one of the two usual orders.
bool is_dense(hid_t type) {
    const H5T_order_t order = H5Tget_order(type);
    return H5Tget_precision(type) == 8 * H5Tget_size(type) && H5Tget_offset(type) == 0 &&
           (order == H5T_ORDER_LE || order == H5T_ORDER_BE);
}

Found in_own_order(std::optional<DType> dtype, hid_t type) {
    if (!dtype || !is_dense(type)) return std::nullopt;
    return ElementType{*dtype, H5Tget_order(type) == H5T_ORDER_BE};
}

Found integer_type(hid_t type, bool is_signed) {
    return in_own_order(dtype_named(fmt::format("{}int{}", is_signed ? "" : "u", 8 * H5Tget_size(type))), type);
}

Found float_type(hid_t type) {
    static constexpr auto exponents = std::to_array<std::pair<DType, std::size_t>>({{DType::float64, 11},
                                                                                    {DType::float32, 8},
                                                                                    {DType::float16, 5},
                                                                                    {DType::bfloat16, 8},
                                                                                    {DType::float8_e5m2, 5}});
    std::size_t sign_at = 0;
    std::size_t exponent_at = 0;
    std::size_t exponent_bits = 0;
    std::size_t mantissa_at = 0;
    std::size_t mantissa_bits = 0;
    checked(H5Tget_fields(type, &sign_at, &exponent_at, &exponent_bits, &mantissa_at, &mantissa_bits));
    const std::size_t size = H5Tget_size(type);
    for (const auto& [dtype, bits] : exponents) {
        if (std::cmp_not_equal(size, width_of(dtype)) || bits != exponent_bits) continue;
        const bool is_ieee = mantissa_at == 0 && exponent_at == mantissa_bits && sign_at == exponent_at + bits &&
                             sign_at == 8 * size - 1 && H5Tget_ebias(type) == (std::size_t{1} << (bits - 1)) - 1 &&
                             H5Tget_norm(type) == H5T_NORM_IMPLIED;
        if (is_ieee) return in_own_order(dtype, type);
    }
    return std::nullopt;
}

std::string member_name(hid_t type, unsigned member) {
    const std::unique_ptr<char, decltype(&H5free_memory)> name(H5Tget_member_name(type, member), H5free_memory);
    return name ? lower_case(name.get()) : "";
}

/// h5py's bool, or else the integers that stand for the names.
Found enum_type(hid_t type) {
    const Handle base(H5Tget_super(type));
    const auto has = [&](const char* name, char wanted) {
        char value = 0;
        return H5Tenum_valueof(type, name, &value) >= 0 && value == wanted;
    };
    if (H5Tget_size(type) == 1 && H5Tget_size(base) == 1 && H5Tget_nmembers(type) == 2 && has("FALSE", 0) &&
        has("TRUE", 1)) {
        return ElementType{DType::boolean};
    }
    return integer_type(base, H5Tget_sign(base) == H5T_SGN_2);
}

Found complex_type(hid_t type) {
    if (H5Tget_nmembers(type) != 2 || H5Tget_member_class(type, 0) != H5T_FLOAT) return std::nullopt;
    const std::string names = member_name(type, 0) + " " + member_name(type, 1);
    const Handle real(H5Tget_member_type(type, 0));
    const Handle imaginary(H5Tget_member_type(type, 1));
    const Found part = float_type(real);
    if (!part || (names != "r i" && names != "real imag") || H5Tequal(real, imaginary) <= 0 ||
        H5Tget_member_offset(type, 0) != 0 || H5Tget_member_offset(type, 1) != H5Tget_size(real)) {
        return std::nullopt;
    }
    for (const DType dtype : {DType::complex32, DType::complex64, DType::complex128}) {
        if (component_of(dtype) == part->dtype) return ElementType{dtype, part->is_big_endian};
    }
    return std::nullopt;
}

Found own_type(hid_t type) {
    switch (H5Tget_class(type)) {
        case H5T_INTEGER: return integer_type(type, H5Tget_sign(type) == H5T_SGN_2);
        case H5T_BITFIELD: return integer_type(type, false);
        case H5T_FLOAT: return float_type(type);
        case H5T_ENUM: return enum_type(type);
        case H5T_COMPOUND: return complex_type(type);
        default: return std::nullopt;
    }
}

std::string_view class_name(hid_t type) {
    switch (H5Tget_class(type)) {
        case H5T_INTEGER: return "unusual integers";
        case H5T_FLOAT: return "unusual floats";
        case H5T_OPAQUE: return "opaque values";
        case H5T_COMPOUND: return "compound records";
        case H5T_REFERENCE: return "references";
        case H5T_VLEN: return "sequences of varying length";
        case H5T_ARRAY: return "arrays";
        case H5T_STRING: return "strings";
        default: return "unusual values";
    }
}

}  // namespace

ElementType element_type_of(hid_t type, std::string_view attribute) {
    const std::size_t size = H5Tget_size(type);
    const Found own = own_type(type);
    const bool is_bits = own ? kind_of(own->dtype) == NumberKind::unsigned_integer : H5Tget_class(type) == H5T_OPAQUE;
    const bool is_big_endian = own && own->is_big_endian;
    const std::optional<DType> named = dtype_named(attribute);
    if (is_bits && named && std::cmp_equal(size, width_of(*named)) &&
        !(is_big_endian && kind_of(*named) == NumberKind::complex)) {
        return {*named, is_big_endian, true};
    }
    if (own && std::cmp_equal(size, width_of(own->dtype))) return *own;
    throw Error(ErrorKind::unsupported, "its elements are {} of {} bytes, for which there is no dtype",
                class_name(type), size);
}

bool can_supply(const ElementType& source, const ElementType& whole) {
    if (source.dtype == whole.dtype) return true;
    // The attribute may be on one of the two only.
    const ElementType& bare = source.is_from_attribute ? whole : source;
    return source.is_from_attribute != whole.is_from_attribute && width_of(source.dtype) == width_of(whole.dtype) &&
           kind_of(bare.dtype) == NumberKind::unsigned_integer;
}

}  // namespace shardwright::hdf5
