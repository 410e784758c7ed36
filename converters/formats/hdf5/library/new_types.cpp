#include "converters/formats/hdf5/library/new_types.h"

namespace shardwright::hdf5 {
namespace {

Handle copy_of(hid_t type) {
    return Handle(H5Tcopy(type));
}

Handle two_byte_float(std::size_t exponent_bits) {
    constexpr std::size_t sign_at = 15;
    Handle type = copy_of(H5T_IEEE_F32LE);
    checked(H5Tset_fields(type, sign_at, sign_at - exponent_bits, exponent_bits, 0, sign_at - exponent_bits));
    checked(H5Tset_precision(type, 16));
    checked(H5Tset_size(type, 2));
    checked(H5Tset_ebias(type, (std::size_t{1} << (exponent_bits - 1)) - 1));
    return type;
}

Handle bool_type() {
    Handle type(H5Tenum_create(H5T_STD_I8LE));
    const std::int8_t no = 0;
    const std::int8_t yes = 1;
    checked(H5Tenum_insert(type, "FALSE", &no));
    checked(H5Tenum_insert(type, "TRUE", &yes));
    return type;
}

Handle complex_type(DType dtype) {
    // h5py takes "r" and "i" for a complex type of NumPy, and fails for the one that NumPy lacks.
    const bool is_in_numpy = dtype != DType::complex32;
    const Handle part = stored_type(component_of(dtype));
    Handle type(H5Tcreate(H5T_COMPOUND, 2 * H5Tget_size(part)));
    checked(H5Tinsert(type, is_in_numpy ? "r" : "real", 0, part));
    checked(H5Tinsert(type, is_in_numpy ? "i" : "imag", H5Tget_size(part), part));
    return type;
}

}  // namespace

Handle stored_type(DType dtype) {
    if (kind_of(dtype) == NumberKind::complex) return complex_type(dtype);
    switch (dtype) {
        case DType::float64: return copy_of(H5T_IEEE_F64LE);
        case DType::float32: return copy_of(H5T_IEEE_F32LE);
        case DType::float16: return two_byte_float(5);
        case DType::bfloat16: return two_byte_float(8);
        case DType::boolean: return bool_type();
        default: break;
    }
    Handle type = copy_of(kind_of(dtype) == NumberKind::signed_integer ? H5T_STD_I8LE : H5T_STD_U8LE);
    checked(H5Tset_precision(type, 8 * width_of(dtype)));
    return type;
}

Handle text_type() {
    Handle type = copy_of(H5T_C_S1);
    checked(H5Tset_size(type, H5T_VARIABLE));
    checked(H5Tset_cset(type, H5T_CSET_UTF8));
    return type;
}

std::string nan_element(DType dtype) {
    const std::int64_t part_width = width_of(component_of(dtype));
    const bool is_float = kind_of(component_of(dtype)) == NumberKind::floating && part_width > 1;
    // In every IEEE type, a number with all its bits set is a NaN.
    return is_float ? std::string(width_of(dtype), '\xff') : "";
}

}  // namespace shardwright::hdf5
