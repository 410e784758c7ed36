#include "converters/formats/torch/saved_array.h"

#include <algorithm>

#include "converters/containers/numpy.h"
#include "converters/formats/torch/storage_types.h"
#include "core/base/checked.h"
#include "core/base/units.h"

namespace shardwright::torch {
namespace {

bool is_rebuild(ValueRef value, std::string_view prefix) {
    return value.is(ValueKind::object) && value.module_name().starts_with("torch") &&
           value.type_name().starts_with(prefix);
}

bool has_flag(ValueRef flags, std::string_view name) {
    return flags.find(name) && flags.find(name).as_boolean();
}

/// `(storage, offset, shape, strides[, requires_grad, hooks[, dtype][, flags]])`
std::optional<SavedArray> dense_tensor(std::string_view function, ValueRef arguments) {
    const bool has_dtype = function == "_rebuild_tensor_v3";
    if (!has_dtype && function != "_rebuild_tensor_v2" && function != "_rebuild_tensor") return std::nullopt;
    // A tensor that was pickled without torch.save has its storage nested in the pickle.
    if (!arguments[0].is(ValueKind::blob)) return std::nullopt;
    const StorageId storage = StorageId::from(arguments[0][0]);
    const std::optional<DType> dtype = has_dtype ? dtype_of_symbol(arguments[6]) : storage.dtype;
    if (!dtype) return std::nullopt;

    SavedArray array;
    array.dtype = *dtype;
    array.offset = checked_add(arguments[1].as_integer(), storage.view_offset);
    array.shape = dims_from(arguments[2]);
    array.strides = dims_from(arguments[3]);
    array.storage_key = storage.key;
    if (const std::size_t flags = has_dtype ? 7 : 6; arguments.size() > flags) {
        array.encoding.is_negated = has_flag(arguments[flags], "neg");
        array.encoding.is_conjugated = has_flag(arguments[flags], "conj");
    }
    return array;
}

std::optional<SavedArray> numpy_array(ValueRef content, ValueRef pickled_type, ValueRef shape, bool is_fortran) {
    const auto type = numpy::pickled_type(pickled_type);
    if (!type) return std::nullopt;
    SavedArray array;
    array.dtype = type->dtype;
    array.encoding.is_big_endian = type->is_big_endian;
    array.shape = dims_from(shape);
    array.content = Value(content);
    std::ignore = checked_byte_count(array.shape, width_of(array.dtype));
    array.strides = numpy::strides_of(array.shape, is_fortran);
    return array;
}

std::optional<SavedArray> numpy_array(ValueRef value) {
    const ValueRef arguments = value.part(ObjectPart::arguments);
    const ValueRef state = value.part(ObjectPart::state);
    if (value.type_name() == "_frombuffer" && arguments.size() >= 4) {
        const std::string_view order = arguments[3].as_string();
        if (order == "C" || order == "F") return numpy_array(arguments[0], arguments[1], arguments[2], order == "F");
    }
    if (value.type_name() == "_reconstruct" && state.is(ValueKind::tuple) && state.size() == 5) {
        const bool is_fortran = state[3].is(ValueKind::boolean) ? state[3].as_boolean() : state[3].as_integer() != 0;
        return numpy_array(state[4], state[2], state[1], is_fortran);
    }
    return std::nullopt;
}

/// Bytes inside a pickle. They are not copied, since any number of arrays may share them.
class PickledBytes final : public ByteSource {
public:
    PickledBytes(const Value& content, const std::string& label)
        : ByteSource("", label), owner_(content), bytes_(std::as_bytes(std::span(content.as_string()))) {}

    [[nodiscard]] std::int64_t size() const override { return std::ssize(bytes_); }

private:
    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        std::ranges::copy(bytes_.subspan(offset, into.size()), into.begin());
    }

    Value owner_;
    std::span<const std::byte> bytes_;
};

}  // namespace

StoredArray SavedArray::locate(const Storages& storages, const std::string& label) const {
    if (is_numpy()) return {ByteRange::all_of(std::make_shared<PickledBytes>(content, label)), 0, strides, encoding};
    StoredArray array{storages.locate(storage_key), offset, strides, encoding};
    // With strides of 0, one stored element could keep a reader busy for years.
    constexpr std::int64_t max_repeated_bytes = 64 * gibibyte;
    if (volume(shape) * width_of(dtype) - array.record.length > max_repeated_bytes) {
        throw Error(ErrorKind::unsupported, "{}: it expands {} to the shape {}, and the limit for that is {}", label,
                    format_bytes(array.record.length), format_shape(shape), format_bytes(max_repeated_bytes));
    }
    array.encoding.is_big_endian = storages.is_big_endian();
    return array;
}

std::optional<SavedArray> saved_array(ValueRef value) {
    const ValueRef maker = without_parameter(value);
    if (!maker.is(ValueKind::object)) return std::nullopt;
    const ValueRef arguments = maker.part(ObjectPart::arguments);
    std::optional<SavedArray> array;
    if (maker.module_name().starts_with("numpy.")) {
        array = numpy_array(maker);
    } else if (is_typed_rebuild(maker)) {
        array = dense_tensor(arguments[0].type_name(), arguments[2]);
    } else if (is_rebuild(maker, "_rebuild_tensor")) {
        array = dense_tensor(maker.type_name(), arguments);
    }
    if (!array) return std::nullopt;
    array->maker = maker;
    std::ignore = checked_byte_count(array->shape, width_of(array->dtype));
    return array;
}

bool is_tensor_like(ValueRef value) {
    if (!value.is(ValueKind::object)) return false;
    if (is_rebuild(value, "_rebuild_") || without_parameter(value) != value) return true;
    if (value.module_name().starts_with("numpy.")) return numpy_array(value).has_value();
    return value.module_name().starts_with("torch.") && value.type_name() == "ShardedTensor";
}

bool is_typed_rebuild(ValueRef value) {
    return is_rebuild(value, "_rebuild_from_type");
}

bool requires_grad(ValueRef maker) {
    if (!is_rebuild(maker, "_rebuild_")) return false;
    const ValueRef arguments =
        is_typed_rebuild(maker) ? maker.part(ObjectPart::arguments)[2] : maker.part(ObjectPart::arguments);
    return arguments.size() > 4 && arguments[4].is(ValueKind::boolean) && arguments[4].as_boolean();
}

ValueRef without_parameter(ValueRef value) {
    const bool is_parameter = is_rebuild(value, "_rebuild_parameter") || is_rebuild(value, "Parameter");
    if (!is_parameter || value.part(ObjectPart::arguments).size() == 0) return value;
    return value.part(ObjectPart::arguments)[0];
}

Dims dims_from(ValueRef value) {
    const ValueRef integers = value.plain();
    if (integers.size() > max_axes) {
        throw Error(ErrorKind::unsupported, "it has {} axes, and the limit is {}", integers.size(), max_axes);
    }
    Dims dims(integers.size());
    for (std::size_t i = 0; i < dims.size(); ++i) dims[i] = integers[i].plain().as_integer();
    return dims;
}

}  // namespace shardwright::torch
