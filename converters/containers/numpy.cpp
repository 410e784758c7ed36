#include "converters/containers/numpy.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>

#include "converters/containers/zip/signatures.h"
#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/base/little_endian.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/storage/crc32.h"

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

constexpr std::int64_t max_header_bytes = mebibyte;
constexpr std::int64_t max_text_bytes = 64 * mebibyte;

std::string read_part(const ByteRange& bytes, std::int64_t offset, std::int64_t length) {
    if (!fits(offset, length, bytes.length)) {
        throw Error(ErrorKind::damaged, "it is truncated. Was the save or the copy interrupted?");
    }
    return bytes.source->read(bytes.offset + offset, length);
}

/// `fields` is a Python dict. Python 2 wrote an L after a long integer.
void parse_fields(const std::string& fields, Header& header) {
    static const RE2 structured(R"(['"]descr['"]\s*:\s*[\[(])", RE2::Latin1);
    static const RE2 descr(R"(['"]descr['"]\s*:\s*['"]([^'"]+)['"])", RE2::Latin1);
    static const RE2 order(R"(['"]fortran_order['"]\s*:\s*(True|False))", RE2::Latin1);
    static const RE2 shape(R"(['"]shape['"]\s*:\s*\(((?:\s*\d{1,18}L?\s*,)*(?:\s*\d{1,18}L?)?)\s*\))", RE2::Latin1);
    if (RE2::PartialMatch(fields, structured)) return;
    std::string is_fortran;
    std::string extents;
    if (!RE2::PartialMatch(fields, descr, &header.descr) || !RE2::PartialMatch(fields, order, &is_fortran) ||
        !RE2::PartialMatch(fields, shape, &extents)) {
        throw Error(ErrorKind::damaged, "its header does not give a dtype, an order and a shape");
    }
    header.is_fortran = is_fortran == "True";
    std::erase(extents, 'L');
    for (const std::string_view extent : split(extents, ',')) {
        if (const auto number = parse_integer(trim(extent))) header.shape.push_back(*number);
    }
    if (header.shape.size() > max_axes) {
        throw Error(ErrorKind::unsupported, "it has {} axes, and the limit is {}", header.shape.size(), max_axes);
    }
}

std::string utf8_of(std::string_view utf32, bool is_big_endian) {
    std::string text;
    for (std::size_t at = 0; at < utf32.size(); at += 4) {
        auto point = load<std::uint32_t>(&utf32[at]);
        if (is_big_endian) point = __builtin_bswap32(point);
        if (point > 0x10ffff) throw Error(ErrorKind::damaged, "its text is not Unicode");
        const int more = int{point >= 0x80} + int{point >= 0x800} + int{point >= 0x10000};
        text += static_cast<char>((more == 0 ? 0U : 0xff80U >> more) | (point >> (6 * more)));
        for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80U | ((point >> (6 * i)) & 0x3fU));
    }
    return text;
}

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

Dims strides_of(const Dims& shape, bool is_fortran) {
    if (!is_fortran) return c_strides(shape);
    Dims strides = c_strides(Dims(shape.rbegin(), shape.rend()));
    std::ranges::reverse(strides);
    return strides;
}

bool starts_like_npy(const ByteRange& bytes) {
    return bytes.length >= std::ssize(npy_magic) && read_part(bytes, 0, std::ssize(npy_magic)) == npy_magic;
}

bool starts_like_npz(const ByteSource& file) {
    const std::string head = file.head(kibibyte);
    if (head.starts_with(zip::end_signature)) return file.name().ends_with(".npz");  // It has no member to go by.
    if (!head.starts_with(zip::local_signature) || std::ssize(head) < zip::local_size) return false;
    return std::string_view(head).substr(zip::local_size, load<std::uint16_t>(&head[26])).ends_with(".npy");
}

Header read_header(const ByteRange& bytes) {
    const std::string start = read_part(bytes, 0, 12);
    if (!start.starts_with(npy_magic)) throw Error(ErrorKind::damaged, "it does not start as a .npy file does");
    const int version = static_cast<unsigned char>(start[6]);
    if (version < 1 || version > 3) throw Error(ErrorKind::unsupported, "its header has the version {}", version);
    const std::int64_t begin = version == 1 ? 10 : 12;
    const std::int64_t length = version == 1 ? load<std::uint16_t>(&start[8]) : load<std::uint32_t>(&start[8]);
    if (length > max_header_bytes) {
        throw Error(ErrorKind::unsupported, "its header has {}, and the limit is {}", format_bytes(length),
                    format_bytes(max_header_bytes));
    }
    Header header{.descr = "", .length = begin + length};
    parse_fields(read_part(bytes, begin, length), header);
    return header;
}

Type type_of(const Header& header) {
    std::string_view code = header.descr;
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    const auto* known = std::ranges::find(codes, code, &Code::second);
    if (known != codes.end()) return {known->first, header.descr.starts_with('>') && width_of(known->first) > 1};
    if (code.empty()) throw Error(ErrorKind::unsupported, "it is a structured array, and no tensor has fields");
    if (code == "O") throw Error(ErrorKind::unsupported, "it is an array of Python objects, not of numbers");
    throw Error(ErrorKind::unsupported, "its dtype '{}' is not a tensor's{}", printable(header.descr),
                code.starts_with('V') ? ". NumPy saves bfloat16 and float8 so, without saying which it was" : "");
}

std::optional<std::string> read_lone_text(const ByteRange& bytes, const Header& header) {
    static const RE2 text_type(R"([<>|=]?([US])(\d{1,9}))", RE2::Latin1);
    std::string kind;
    std::int64_t count = 0;
    if (!header.shape.empty() || !RE2::FullMatch(header.descr, text_type, &kind, &count)) return std::nullopt;
    const std::int64_t length = kind == "U" ? 4 * count : count;
    if (length > max_text_bytes || header.length + length < bytes.length) return std::nullopt;
    std::string text = read_part(bytes, header.length, length);
    if (bytes.crc) stream_checked(bytes, [](auto) {});
    if (kind == "U") text = utf8_of(text, header.descr.starts_with('>'));
    text.erase(text.find_last_not_of('\0') + 1);
    return text;
}

}  // namespace shardwright::numpy
