#include "converters/formats/hdf5/library/values.h"

#include <algorithm>
#include <functional>

#include "converters/formats/plain_entries.h"
#include "core/base/units.h"
#include "core/checkpoint/value_graph.h"

namespace shardwright::hdf5 {
namespace {

using Id = ValueGraph::Id;
/// Reads all elements into a buffer, as the given type.
using Read = std::function<herr_t(hid_t type, void* buffer)>;

constexpr std::int64_t max_elements = 1 << 20;
constexpr std::int64_t max_bytes = 64 * mebibyte;

/// Bytes that are not UTF-8 stay bytes, since no pickle could hold them as text.
Id add_text(ValueGraph& graph, std::string_view text) {
    return graph.add_string(is_utf8(text) ? ValueKind::text : ValueKind::bytes, text);
}

std::vector<Id> add_strings(ValueGraph& graph, hid_t type, std::size_t count, const Read& read) {
    std::vector<Id> ids;
    if (checked(H5Tis_variable_str(type)) > 0) {
        std::vector<char*> pointers(count);
        checked(read(type, static_cast<void*>(pointers.data())));
        std::vector<std::unique_ptr<char, decltype(&H5free_memory)>> owned;
        owned.reserve(count);
        for (char* pointer : pointers) owned.emplace_back(pointer, H5free_memory);
        for (const auto& text : owned) ids.push_back(add_text(graph, text ? text.get() : ""));
        return ids;
    }
    const std::size_t width = H5Tget_size(type);
    std::string all(count * width, '\0');
    checked(read(type, all.data()));
    const H5T_str_t padding = H5Tget_strpad(type);
    for (std::size_t i = 0; i < count; ++i) {
        const std::string_view text = std::string_view(all).substr(i * width, width);
        const std::size_t end = padding == H5T_STR_NULLTERM
                                    ? text.find('\0')
                                    : text.find_last_not_of(padding == H5T_STR_SPACEPAD ? ' ' : '\0') + 1;
        ids.push_back(add_text(graph, text.substr(0, end)));
    }
    return ids;
}

template <typename Number, typename Add>
std::vector<Id> add_numbers(hid_t as, std::size_t count, const Read& read, Add add) {
    std::vector<Number> numbers(count);
    checked(read(as, numbers.data()));
    std::vector<Id> ids(count);
    std::ranges::transform(numbers, ids.begin(), add);
    return ids;
}

std::vector<Id> add_elements(ValueGraph& graph, hid_t type, std::size_t count, const Read& read) {
    if (H5Tget_class(type) == H5T_STRING) return add_strings(graph, type, count, read);
    if (H5Tget_class(type) == H5T_FLOAT) {
        return add_numbers<double>(H5T_NATIVE_DOUBLE, count, read, [&](double x) { return graph.add_real(x); });
    }
    if (H5Tget_class(type) == H5T_INTEGER && H5Tget_sign(type) == H5T_SGN_NONE) {
        return add_numbers<std::uint64_t>(H5T_NATIVE_UINT64, count, read, [&](std::uint64_t x) {
            if (std::in_range<std::int64_t>(x)) return graph.add_integer(static_cast<std::int64_t>(x));
            return graph.add_string(ValueKind::text, std::to_string(x));
        });
    }
    return add_numbers<std::int64_t>(H5T_NATIVE_INT64, count, read,
                                     [&](std::int64_t x) { return graph.add_integer(x); });
}

Id nest(ValueGraph& graph, std::span<const Id> elements, std::span<const std::int64_t> shape) {
    if (shape.empty()) return elements.front();
    std::vector<Id> members(shape.front());
    for (std::size_t i = 0; i < members.size(); ++i) {
        const std::size_t each = elements.size() / members.size();
        members[i] = nest(graph, elements.subspan(i * each, each), shape.subspan(1));
    }
    return graph.add_parent(ValueKind::list, members);
}

Value value_of(hid_t type, hid_t space, const Read& read) {
    const auto graph = std::make_shared<ValueGraph>();
    if (H5Sget_simple_extent_type(space) == H5S_NULL) return Value(graph->at(ValueGraph::none_id));
    const Dims shape = shape_of(space);
    Dims lists = shape;  // An empty axis does not make the lists before it fewer.
    std::ranges::replace(lists, 0, 1);
    if (checked_byte_count(lists, static_cast<std::int64_t>(H5Tget_size(type))) > max_bytes ||
        volume(lists) > max_elements) {
        throw Error(ErrorKind::unsupported, "with the shape {} it is too large for a plain value", format_shape(shape));
    }
    const auto count = static_cast<std::size_t>(volume(shape));
    const std::vector<Id> elements = count > 0 ? add_elements(*graph, type, count, read) : std::vector<Id>();
    return Value(graph->at(nest(*graph, elements, shape)));
}

}  // namespace

Value dataset_value(hid_t dataset) {
    return value_of(Handle(H5Dget_type(dataset)), Handle(H5Dget_space(dataset)), [&](hid_t as, void* buffer) {
        return H5Dread(dataset, as, H5S_ALL, H5S_ALL, H5P_DEFAULT, buffer);
    });
}

Value packed_dataset_value(hid_t dataset) {
    const Dims shape = shape_of(Handle(H5Dget_space(dataset)));
    const bool is_bytes = shape.size() == 1 && H5Tequal(Handle(H5Dget_type(dataset)), H5T_STD_U8LE) > 0;
    if (!is_bytes || shape.front() > max_bytes) return dataset_value(dataset);
    std::string bytes(shape.front(), '\0');
    checked(H5Dread(dataset, H5T_STD_U8LE, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()));
    const auto graph = std::make_shared<ValueGraph>();
    return Value(graph->at(graph->add_string(ValueKind::bytes, bytes)));
}

std::vector<std::string> attribute_names(hid_t object) {
    std::vector<std::string> names;
    const auto add = [](hid_t, const char* name, const H5A_info_t*, void* result) noexcept -> herr_t {
        static_cast<std::vector<std::string>*>(result)->emplace_back(name);
        return 0;
    };
    checked(H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, add, &names));
    return names;
}

Value attribute_value(hid_t object, const std::string& name) {
    if (checked(H5Aexists(object, name.c_str())) == 0) return {};
    const Handle attribute(H5Aopen(object, name.c_str(), H5P_DEFAULT));
    const Handle type(H5Aget_type(attribute));
    const H5T_class_t kind = H5Tget_class(type);
    const bool is_number = (kind == H5T_INTEGER || kind == H5T_FLOAT || kind == H5T_ENUM) && H5Tget_size(type) <= 8;
    if (kind != H5T_STRING && !is_number) return {};
    return value_of(type, Handle(H5Aget_space(attribute)),
                    [&](hid_t as, void* buffer) { return H5Aread(attribute, as, buffer); });
}

std::optional<std::string> attribute_text(hid_t object, const std::string& name) {
    const Value text = attribute_value(object, name);
    return text.is(ValueKind::text) ? std::optional(std::string(text.as_string())) : std::nullopt;
}

std::optional<Dims> attribute_dims(hid_t object, const std::string& name) {
    const Value list = attribute_value(object, name);
    if (!list.is(ValueKind::list)) return std::nullopt;
    Dims dims;
    for (std::size_t i = 0; i < list.size(); ++i) {
        if (!list[i].is(ValueKind::integer)) return std::nullopt;
        dims.push_back(list[i].as_integer());
    }
    return dims;
}

}  // namespace shardwright::hdf5
