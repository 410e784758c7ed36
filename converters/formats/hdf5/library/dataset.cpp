#include "converters/formats/hdf5/library/dataset.h"

#include "converters/formats/hdf5/chunked_source.h"
#include "converters/formats/hdf5/library/chunks.h"
#include "converters/formats/hdf5/library/selections.h"
#include "converters/formats/hdf5/library/values.h"

namespace shardwright::hdf5 {
namespace {

/// The element that unwritten parts hold, or "" if the file leaves them undefined.
std::string fill_element(hid_t properties, hid_t type) {
    H5D_fill_value_t state{};
    H5D_fill_time_t time{};
    checked(H5Pfill_value_defined(properties, &state));
    checked(H5Pget_fill_time(properties, &time));
    if (state == H5D_FILL_VALUE_UNDEFINED || time == H5D_FILL_TIME_NEVER) return "";
    std::string element(H5Tget_size(type), '\0');
    checked(H5Pget_fill_value(properties, type, element.data()));
    return element;
}

void reject_external_storage(hid_t properties) {
    if (checked(H5Pget_external_count(properties)) == 0) return;
    throw Error(ErrorKind::unsupported, "its elements are in external raw files, which are not followed");
}

ByteRange elements_of(Dataset& dataset, hid_t id, hid_t type, hid_t properties) {
    const SharedSource& file = dataset.file->source();
    const std::int64_t size = volume(dataset.shape) * width_of(dataset.type.dtype);
    if (size == 0) return {file, 0, 0};
    reject_external_storage(properties);
    const H5D_layout_t layout = checked(H5Pget_layout(properties));
    const std::string fill = fill_element(properties, type);
    const auto or_undefined = [&](SharedSource elements) {
        if (!dataset.has_unwritten_parts || !fill.empty()) return ByteRange::all_of(std::move(elements));
        throw Error(ErrorKind::damaged, "parts of it were never written, and it has no fill value");
    };
    if (layout == H5D_CHUNKED) return or_undefined(chunked_elements(dataset, id, properties, fill));

    // The offset cannot tell an unwritten dataset: after a user block it looks valid.
    const hsize_t stored = H5Dget_storage_size(id);
    dataset.has_unwritten_parts = stored == 0;
    if (stored == 0) return or_undefined(filled_source(*file, fill, size));
    if (std::cmp_not_equal(stored, size)) {
        throw Error(ErrorKind::damaged, "{} bytes are stored for it, but its shape needs {}", stored, size);
    }
    if (layout == H5D_COMPACT) {
        std::string bytes(static_cast<std::size_t>(size), '\0');
        checked(H5Dread(id, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()));
        return ByteRange::all_of(memory_source(std::move(bytes), file->name(), file->label()));
    }
    const auto offset = static_cast<std::int64_t>(H5Dget_offset(id));
    file->require(offset, size);
    return {file, offset, size};
}

}  // namespace

Dataset describe_dataset(const SharedFile& file, const std::string& path, hid_t id) {
    const Handle type(H5Dget_type(id));
    const Handle properties(H5Dget_create_plist(id));
    const Value named = attribute_value(id, "dtype");
    Dataset dataset{file, path, element_type_of(type, named.is(ValueKind::text) ? named.as_string() : "")};
    // This comes first: for an unlimited mapping, the library would work out the shape from sources that it cannot
    // open.
    if (H5Pget_layout(properties) == H5D_VIRTUAL) dataset.mappings = mappings_in(properties);
    const Handle space(H5Dget_space(id));
    if (H5Sget_simple_extent_type(space) == H5S_NULL) throw Error(ErrorKind::damaged, "it has no dataspace");
    dataset.shape = shape_of(space);
    std::ignore = checked_byte_count(dataset.shape, width_of(dataset.type.dtype));
    try {
        if (!dataset.mappings) dataset.elements = elements_of(dataset, id, type, properties);
    } catch (const Error& error) {
        dataset.fault = error.what();
    }
    return dataset;
}

Value plain_value_of(hid_t id) {
    const bool is_text = H5Tget_class(Handle(H5Dget_type(id))) == H5T_STRING;
    const Handle properties(H5Dget_create_plist(id));
    if (H5Pget_layout(properties) == H5D_VIRTUAL) return {};
    if (!is_text && H5Sget_simple_extent_type(Handle(H5Dget_space(id))) != H5S_NULL) return {};
    reject_external_storage(properties);
    require_known_filters(properties);
    return dataset_value(id);
}

Value stored_value_of(hid_t id) {
    const Handle properties(H5Dget_create_plist(id));
    if (H5Pget_layout(properties) == H5D_VIRTUAL) throw Error(ErrorKind::damaged, "it is a value, yet it is virtual");
    reject_external_storage(properties);
    require_known_filters(properties);
    return packed_dataset_value(id);
}

}  // namespace shardwright::hdf5
