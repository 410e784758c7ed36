#include "converters/containers/zarr/metadata.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "converters/containers/python_json.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::zarr {
namespace {

Error unsupported(std::string_view what, ValueRef which) {
    return {ErrorKind::unsupported, "the {} {} is not supported", what, describe(which)};
}

Dims dims_of(ValueRef list) {
    Dims dims;
    for (std::size_t i = 0; i < list.size(); ++i) dims.push_back(list[i].as_integer());
    return dims;
}

std::string_view text_or(ValueRef field, std::string_view otherwise) {
    return is_given(field) ? field.as_string() : otherwise;
}

/// zarr 3 gives a codec, a grid or a key encoding as its name, or as a name with a configuration.
struct Extension {
    ValueRef name;
    ValueRef configuration;

    explicit Extension(ValueRef json)
        : name(json.is(ValueKind::text) ? json : required_field(json, "name")),
          configuration(json.find("configuration")) {}

    [[nodiscard]] bool is(std::string_view wanted) const { return name.as_string() == wanted; }
};

/// zarr 2 has NumPy's codes, such as "<f4", and names for the types that NumPy lacks. zarr 3 has only names.
void read_dtype(ValueRef field, Metadata& metadata) {
    static const std::map<char, std::string_view> kinds{{'f', "float"}, {'i', "int"}, {'u', "uint"}, {'c', "complex"}};
    std::string name(field.is(ValueKind::text) ? field.as_string() : "");
    if (name.size() >= 3 && name.find_first_of("<>|") == 0) {
        metadata.is_big_endian = name[0] == '>';
        const std::int64_t width = parse_integer(name.substr(2, 3)).value_or(0);
        if (name.substr(1) == "b1") {
            name = "bool";
        } else if (kinds.contains(name[1])) {
            name = fmt::format("{}{}", kinds.at(name[1]), 8 * width);
        }
    }
    const std::optional<DType> dtype = dtype_named(name);
    if (!dtype) throw unsupported("dtype", field);
    metadata.dtype = *dtype;
}

bool is_zero(ValueRef value) {
    switch (value.kind()) {
        case ValueKind::boolean: return !value.as_boolean();
        case ValueKind::integer: return value.as_integer() == 0;
        case ValueKind::real: return value.as_real() == 0 && !std::signbit(value.as_real());
        case ValueKind::list: return value.size() == 2 && is_zero(value[0]) && is_zero(value[1]);
        default: return false;
    }
}

void refuse_any(std::string_view what, ValueRef list) {
    if (is_given(list) && list.size() > 0) throw unsupported(what, list[0]);
}

Codec codec_named(std::string_view what, ValueRef name) {
    static const std::map<std::string_view, Codec> codecs{
        {"zstd", Codec::zstd}, {"blosc", Codec::blosc}, {"gzip", Codec::gzip}, {"zlib", Codec::gzip}};
    const auto found = codecs.find(name.as_string());
    if (found == codecs.end()) throw unsupported(what, name);
    return found->second;
}

void read_version_2(ValueRef json, Metadata& metadata) {
    read_dtype(required_field(json, "dtype"), metadata);
    metadata.file_shape = metadata.chunk_shape = dims_of(required_field(json, "chunks"));
    metadata.separator = text_or(json.find("dimension_separator"), ".");
    if (const ValueRef order = required_field(json, "order"); order.as_string() != "C") {
        throw unsupported("order", order);
    }
    refuse_any("filter", json.find("filters"));
    if (const ValueRef compressor = required_field(json, "compressor"); is_given(compressor)) {
        metadata.codec = codec_named("compressor", required_field(compressor, "id"));
    }
}

/// A list of codecs that is "bytes" and then perhaps one other.
struct Chain {
    bool is_big_endian = false;
    ValueRef second;  ///< Its name.
};

Chain read_chain(ValueRef codecs) {
    for (std::size_t i = 0; i < codecs.size(); ++i) {
        const Extension codec(codecs[i]);
        if (i > 1 || (i == 0 && !codec.is("bytes"))) throw unsupported("codec", codec.name);
    }
    return {text_or(Extension(codecs[0]).configuration.find("endian"), "little") == "big",
            codecs.size() == 2 ? Extension(codecs[1]).name : ValueRef()};
}

ChunkTable read_table(ValueRef configuration) {
    const ValueRef codecs = required_field(configuration, "index_codecs");
    const Chain chain = read_chain(codecs);
    if (chain.second && chain.second.as_string() != "crc32c") throw unsupported("codec", chain.second);
    if (chain.is_big_endian) throw unsupported("index codec", codecs[0]);
    return {text_or(configuration.find("index_location"), "end") != "start", static_cast<bool>(chain.second)};
}

void read_codecs(ValueRef codecs, Metadata& metadata) {
    metadata.chunk_shape = metadata.file_shape;
    if (const Extension first(codecs[0]); first.is("sharding_indexed")) {
        if (codecs.size() > 1) throw unsupported("codec", Extension(codecs[1]).name);
        metadata.chunk_shape = dims_of(required_field(first.configuration, "chunk_shape"));
        metadata.table = read_table(first.configuration);
        codecs = required_field(first.configuration, "codecs");
    }
    const Chain chain = read_chain(codecs);
    metadata.is_big_endian = chain.is_big_endian;
    if (chain.second) metadata.codec = codec_named("codec", chain.second);
}

void read_version_3(ValueRef json, Metadata& metadata) {
    read_dtype(required_field(json, "data_type"), metadata);
    const Extension grid(required_field(json, "chunk_grid"));
    if (!grid.is("regular")) throw unsupported("chunk grid", grid.name);
    metadata.file_shape = dims_of(required_field(grid.configuration, "chunk_shape"));

    const Extension naming(required_field(json, "chunk_key_encoding"));
    if (!naming.is("default") && !naming.is("v2")) throw unsupported("chunk key encoding", naming.name);
    metadata.name_prefix = naming.is("v2") ? "" : "c";
    metadata.separator = text_or(naming.configuration.find("separator"), naming.is("v2") ? "." : "/");

    refuse_any("storage transformer", json.find("storage_transformers"));
    read_codecs(required_field(json, "codecs"), metadata);
}

void check_shapes(const Metadata& metadata) {
    const auto& [shape, file, chunk] = std::tie(metadata.shape, metadata.file_shape, metadata.chunk_shape);
    bool is_grid = file.size() == shape.size() && chunk.size() == shape.size();
    for (std::size_t axis = 0; is_grid && axis < shape.size(); ++axis) {
        is_grid = chunk[axis] > 0 && file[axis] > 0 && file[axis] % chunk[axis] == 0;
    }
    if (!is_grid) {
        throw Error(ErrorKind::damaged, "chunks of {} in files of {} cannot make an array of {}", format_shape(chunk),
                    format_shape(file), format_shape(shape));
    }
    std::ignore = checked_byte_count(shape, width_of(metadata.dtype));
    std::ignore = checked_byte_count(file, width_of(metadata.dtype));
}

}  // namespace

std::string Metadata::file_name(const Dims& cell) const {
    std::string name = name_prefix;
    for (const std::int64_t index : cell) name += (name.empty() ? "" : separator) + std::to_string(index);
    return name.empty() ? "0" : name;
}

Metadata read_metadata(const ByteSource& file) {
    const Value json = read_python_json(file);
    Metadata metadata;
    in_context(file.label(), [&] {
        const ValueRef version = required_field(json, "zarr_format");
        if (version.as_integer() != 2 && version.as_integer() != 3) throw unsupported("zarr version", version);
        metadata.shape = dims_of(required_field(json, "shape"));
        version.as_integer() == 2 ? read_version_2(json, metadata) : read_version_3(json, metadata);
        check_shapes(metadata);
    });
    if (const ValueRef fill = json.find("fill_value"); is_given(fill)) {
        metadata.fill_value = describe(fill);
        // The type that is a bare exponent has no zero.
        metadata.is_fill_zero = is_zero(fill) && metadata.dtype != DType::float8_e8m0fnu;
    }
    return metadata;
}

}  // namespace shardwright::zarr
