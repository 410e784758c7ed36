#include "core/tensor/slice.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

/// One term for each axis.
std::vector<std::string_view> terms_of(std::string_view text, std::size_t axes) {
    text = trim(text);
    if (text.starts_with('[') && text.ends_with(']')) text = trim(text.substr(1, text.size() - 2));
    std::vector<std::string_view> terms = text.empty() ? std::vector<std::string_view>() : split(text, ',');
    for (std::string_view& term : terms) term = trim(term);
    auto gap = std::ranges::find(terms, "...");
    if (gap != terms.end()) gap = terms.erase(gap);
    if (terms.size() > axes) {
        throw Error(ErrorKind::usage, "the slice '{}' has {} axes, but the tensor has {}", text, terms.size(), axes);
    }
    terms.insert(gap, axes - terms.size(), ":");
    return terms;
}

std::int64_t index_from(std::string_view text, std::int64_t extent) {
    const auto index = parse_integer(text);
    if (!index) throw Error(ErrorKind::usage, "'{}' is not an index. Write a slice as 0:4,: without steps.", text);
    return *index < 0 ? *index + extent : *index;
}

std::int64_t bound_from(std::string_view text, std::int64_t extent, std::int64_t if_absent) {
    return text.empty() ? if_absent : std::clamp<std::int64_t>(index_from(text, extent), 0, extent);
}

}  // namespace

Slice parse_slice(std::string_view text, const Dims& shape) {
    Slice slice{Box::whole(shape), {}};
    const auto terms = terms_of(text, shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        const std::string_view term = terms[axis];
        const std::int64_t extent = shape[axis];
        std::int64_t& begin = slice.box.origin[axis];
        if (const std::size_t colon = term.find(':'); colon != std::string_view::npos) {
            begin = bound_from(trim(term.substr(0, colon)), extent, 0);
            const std::int64_t end = bound_from(trim(term.substr(colon + 1)), extent, extent);
            slice.box.shape[axis] = std::max(end, begin) - begin;
            slice.shape.push_back(slice.box.shape[axis]);
            continue;
        }
        begin = index_from(term, extent);
        slice.box.shape[axis] = 1;
        if (begin < 0 || begin >= extent) {
            throw Error(ErrorKind::usage, "index {} is outside axis {}, whose length is {}", term, axis, extent);
        }
    }
    return slice;
}

}  // namespace shardwright
