#include "converters/formats/hdf5/blueprint.h"
#include "converters/formats/hdf5/library/image_driver.h"
#include "converters/formats/hdf5/library/new_types.h"
#include "converters/formats/plain_entries.h"
#include "core/base/units.h"

namespace shardwright::hdf5 {
namespace {

/// Datasets from this size on start at a page.
constexpr hsize_t aligned_from = 64 * kibibyte;
constexpr hsize_t page_bytes = 4 * kibibyte;

std::vector<hsize_t> to_sizes(const Dims& dims) {
    return {dims.begin(), dims.end()};
}

Handle space_of(const Dims& shape) {
    if (shape.empty()) return Handle(H5Screate(H5S_SCALAR));
    return Handle(H5Screate_simple(static_cast<int>(shape.size()), to_sizes(shape).data(), nullptr));
}

/// In a mapping, a single % starts a pattern.
std::string as_pattern(std::string_view name) {
    std::string pattern;
    for (const char c : name) pattern.append(c == '%' ? 2 : 1, c);
    return pattern;
}

void add_attributes(hid_t object, const Attributes& attributes) {
    for (const auto& [name, content] : attributes) {
        const auto add = [&, &name = name](hid_t type, const Dims& shape, const void* elements) {
            const Handle id(H5Acreate2(object, name.c_str(), type, space_of(shape), H5P_DEFAULT, H5P_DEFAULT));
            checked(H5Awrite(id, type, elements));
        };
        if (const auto* text = std::get_if<std::string>(&content)) {
            const char* const characters = text->c_str();
            add(text_type(), {}, static_cast<const void*>(&characters));
        } else if (const auto* numbers = std::get_if<Dims>(&content)) {
            add(H5T_STD_I64LE, {std::ssize(*numbers)}, numbers->data());
        } else {
            add(H5T_STD_I64LE, {}, &std::get<std::int64_t>(content));
        }
    }
}

/// Creation properties that record no time, so that the same content gives the same file.
Handle timeless(hid_t property_class) {
    Handle properties(H5Pcreate(property_class));
    checked(H5Pset_obj_track_times(properties, false));
    return properties;
}

Handle create_file(FileImage& image) {
    const Handle access = access_to(image);
    checked(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V110));
    checked(H5Pset_alignment(access, aligned_from, page_bytes));
    const Handle creation = timeless(H5P_FILE_CREATE);
    checked(H5Pset_link_creation_order(creation, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED));
    return Handle(H5Fcreate("image", H5F_ACC_TRUNC, creation, access));
}

/// Makes one dataset.
class DatasetMaker {
public:
    DatasetMaker(hid_t file, const DatasetBlueprint& blueprint) : file_(file), blueprint_(blueprint) {}

    Handle make() && {
        if (blueprint_.value) return with_value(blueprint_.value.plain());
        const Handle type = stored_type(blueprint_.dtype);
        if (blueprint_.sources.empty()) {
            checked(H5Pset_alloc_time(properties_, H5D_ALLOC_TIME_EARLY));
            checked(H5Pset_fill_time(properties_, H5D_FILL_TIME_NEVER));
        } else if (const std::string nan = nan_element(blueprint_.dtype); !nan.empty()) {
            checked(H5Pset_fill_value(properties_, type, nan.data()));
        }
        const Handle selection = space_of(blueprint_.shape);
        for (const auto& [file, dataset, box] : blueprint_.sources) {
            checked(H5Sselect_hyperslab(selection, H5S_SELECT_SET, to_sizes(box.origin).data(), nullptr,
                                        std::vector<hsize_t>(box.axes(), 1).data(), to_sizes(box.shape).data()));
            checked(H5Pset_virtual(properties_, selection, as_pattern(file).c_str(), as_pattern(dataset).c_str(),
                                   space_of(box.shape)));
        }
        return create(type, space_of(blueprint_.shape));
    }

private:
    Handle create(hid_t type, hid_t space) {
        const Handle link(H5Pcreate(H5P_LINK_CREATE));
        checked(H5Pset_char_encoding(link, H5T_CSET_UTF8));
        return Handle(H5Dcreate2(file_, blueprint_.link.c_str(), type, space, link, properties_, H5P_DEFAULT));
    }

    Handle holding(hid_t type, const Dims& shape, const void* elements) {
        Handle dataset = create(type, space_of(shape));
        if (volume(shape) > 0) checked(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, elements));
        return dataset;
    }

    template <typename Number>
    Handle with_number(DType dtype, Number number) {
        return holding(stored_type(dtype), {}, &number);
    }

    Handle with_text(const std::string& text) {
        const char* const characters = text.c_str();
        return holding(text_type(), {}, static_cast<const void*>(&characters));
    }

    Handle with_value(ValueRef value) {
        switch (value.kind()) {
            case ValueKind::none: return create(H5T_STD_U8LE, Handle(H5Screate(H5S_NULL)));
            case ValueKind::boolean: return with_number(DType::boolean, value.as_boolean());
            case ValueKind::integer: return with_number(DType::int64, value.as_integer());
            case ValueKind::real: return with_number(DType::float64, value.as_real());
            case ValueKind::text:
                if (is_clean_text(value.as_string())) return with_text(std::string(value.as_string()));
                [[fallthrough]];
            case ValueKind::bytes:
            case ValueKind::byte_array:
                return holding(H5T_STD_U8LE, {std::ssize(value.as_string())}, value.as_string().data());
            default: return with_text(python_json_of(value));
        }
    }

    hid_t file_;
    const DatasetBlueprint& blueprint_;
    Handle properties_ = timeless(H5P_DATASET_CREATE);
};

}  // namespace

BuiltFile build_file(const FileBlueprint& blueprint) {
    BuiltFile built{{}, std::vector<std::int64_t>(blueprint.datasets)};
    std::vector<std::int64_t> lengths(blueprint.datasets);
    const Lock lock;
    Handle file = create_file(built.image);
    add_attributes(file, blueprint.attributes);
    for (std::size_t i = 0; i < blueprint.datasets; ++i) {
        const DatasetBlueprint dataset = blueprint.dataset(i);
        in_context(fmt::format("'{}'", dataset.link), [&] {
            Handle id = DatasetMaker(file, dataset).make();
            add_attributes(id, dataset.attributes);
            if (!dataset.value && dataset.sources.empty()) lengths[i] = volume(dataset.shape) * width_of(dataset.dtype);
            if (lengths[i] > 0) built.offsets[i] = checked(static_cast<std::int64_t>(H5Dget_offset(id)));
            std::move(id).close();
        });
    }
    std::move(file).close();
    // The library may have written something, freed it, and then given its place to elements or cut it off.
    for (std::size_t i = 0; i < lengths.size(); ++i) built.image.erase(built.offsets[i], lengths[i]);
    built.image.erase(built.image.size, INT64_MAX - built.image.size);
    return built;
}

}  // namespace shardwright::hdf5
