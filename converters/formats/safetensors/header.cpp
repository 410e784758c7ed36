#include "converters/formats/safetensors/header.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "core/base/checked.h"
#include "core/base/json.h"
#include "core/base/little_endian.h"
#include "core/base/text.h"

namespace shardwright::safetensors {
namespace {

/// The safetensors library refuses longer ones.
constexpr std::int64_t max_header_bytes = 100'000'000;
constexpr std::int64_t length_bytes = 8;

using Code = std::pair<DType, std::string_view>;

constexpr auto codes = std::to_array<Code>({
    {DType::float64, "F64"},
    {DType::float32, "F32"},
    {DType::float16, "F16"},
    {DType::bfloat16, "BF16"},
    {DType::float8_e4m3fn, "F8_E4M3"},
    {DType::float8_e5m2, "F8_E5M2"},
    {DType::float8_e4m3fnuz, "F8_E4M3FNUZ"},
    {DType::float8_e5m2fnuz, "F8_E5M2FNUZ"},
    {DType::float8_e8m0fnu, "F8_E8M0"},
    {DType::float4_e2m1fn_x2, "F4"},
    {DType::int64, "I64"},
    {DType::int32, "I32"},
    {DType::int16, "I16"},
    {DType::int8, "I8"},
    {DType::uint64, "U64"},
    {DType::uint32, "U32"},
    {DType::uint16, "U16"},
    {DType::uint8, "U8"},
    {DType::boolean, "BOOL"},
    {DType::complex64, "C64"},
});

Dims integers_from(const Json& entry, const char* field) {
    const auto is_count = [](const Json& number) { return number.is_number_unsigned(); };
    if (!entry.contains(field) || !entry[field].is_array() || !std::ranges::all_of(entry[field], is_count)) {
        throw Error(ErrorKind::damaged, "\"{}\" must be a list of whole numbers", field);
    }
    return entry[field].get<Dims>();
}

HeaderEntry entry_from(const std::string& name, const Json& fields, std::int64_t data_offset) {
    const Dims range = integers_from(fields, "data_offsets");
    if (range.size() != 2 || range[0] < 0 || range[1] < range[0]) {
        throw Error(ErrorKind::damaged, "\"data_offsets\" must be a begin and an end");
    }
    if (!fields.contains("dtype") || !fields["dtype"].is_string()) throw Error(ErrorKind::damaged, "it has no dtype");
    HeaderEntry entry{name, DType::uint8, integers_from(fields, "shape"), checked_add(data_offset, range[0]),
                      range[1] - range[0]};

    const auto& code = fields["dtype"].get_ref<const std::string&>();
    const auto* known = std::ranges::find(codes, code, &Code::second);
    const bool is_packed = known != codes.end() && kind_of(known->first) == NumberKind::packed;
    if (known == codes.end() || (is_packed && (entry.shape.empty() || entry.shape.back() % 2 != 0))) {
        entry.unsupported = fmt::format("torch has no dtype for {} of shape {}", code, format_shape(entry.shape));
        return entry;
    }
    entry.dtype = known->first;
    if (is_packed) entry.shape.back() /= 2;  // The header counts numbers, and torch counts pairs.
    if (checked_byte_count(entry.shape, width_of(entry.dtype)) != entry.length) {
        throw Error(ErrorKind::damaged, "{} bytes do not make a {} tensor of shape {}", entry.length,
                    name_of(entry.dtype), format_shape(entry.shape));
    }
    return entry;
}

Header header_from(const Json& json, std::int64_t data_offset) {
    Header header{.entries = {}, .metadata = {}, .end = data_offset};
    for (const auto& field : json.items()) {
        if (field.key() != "__metadata__") {
            header.entries.push_back(in_context(fmt::format("'{}'", field.key()),
                                                [&] { return entry_from(field.key(), field.value(), data_offset); }));
            continue;
        }
        for (const auto& [key, text] : field.value().items()) {
            if (text.is_string()) header.metadata[key] = text.get<std::string>();
        }
    }
    std::ranges::stable_sort(header.entries, {},
                             [](const HeaderEntry& entry) { return std::pair(entry.offset, entry.length); });
    for (const HeaderEntry& entry : header.entries) {
        if (entry.offset != header.end) {
            throw Error(ErrorKind::damaged, "'{}' starts at byte {}, but the data before it ends at {}", entry.name,
                        entry.offset, header.end);
        }
        header.end = checked_add(header.end, entry.length);
    }
    return header;
}

}  // namespace

bool looks_like_header(const ByteSource& file, std::int64_t offset) {
    if (!fits(offset, length_bytes + 1, file.size())) return false;
    const std::string start = file.read(offset, length_bytes + 1);
    return start.back() == '{' && load<std::uint32_t>(start.data() + 4) == 0;
}

Header read_header(const ByteSource& file, std::int64_t offset) {
    return in_context(file.label(), [&] {
        if (!looks_like_header(file, offset)) {
            throw Error(ErrorKind::damaged, "there is no safetensors header at byte {}", offset);
        }
        const auto length = load<std::int64_t>(file.read(offset, length_bytes).data());
        if (length > max_header_bytes) {
            throw Error(ErrorKind::damaged, "its header claims {} bytes, and the limit is {}", length,
                        max_header_bytes);
        }
        const Json json = parse_json(file.read(offset + length_bytes, length), "its header");
        return header_from(json, offset + length_bytes + length);
    });
}

bool can_hold(DType dtype, const Dims& shape) {
    return std::ranges::find(codes, dtype, &Code::first) != codes.end() &&
           (kind_of(dtype) != NumberKind::packed || !shape.empty());
}

std::string make_header(std::span<HeaderEntry> entries, const std::map<std::string, std::string>& metadata) {
    std::string json = "{\"__metadata__\":" + dump_json(metadata);
    std::int64_t end = 0;
    for (HeaderEntry& entry : entries) {
        Dims shape = entry.shape;
        if (kind_of(entry.dtype) == NumberKind::packed) shape.back() *= 2;
        entry.offset = end;
        end += entry.length;
        json += fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", json_string(entry.name),
                            std::ranges::find(codes, entry.dtype, &Code::first)->second, fmt::join(shape, ","),
                            entry.offset, end);
    }
    json += '}';
    json.resize(static_cast<std::size_t>(round_up(std::ssize(json), 8)), ' ');
    if (std::ssize(json) > max_header_bytes) {
        throw Error(ErrorKind::unsupported, "one safetensors header cannot list {} tensors. Lower --max-file-size.",
                    entries.size());
    }
    for (HeaderEntry& entry : entries) entry.offset += length_bytes + std::ssize(json);
    std::string header;
    append(header, static_cast<std::uint64_t>(json.size()));
    return header + json;
}

}  // namespace shardwright::safetensors
