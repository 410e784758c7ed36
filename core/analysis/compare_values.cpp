#include "core/analysis/compare_values.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/engine/reductions.h"

namespace shardwright {
namespace {

bool have_same_bytes(const ByteRange& left, const ByteRange& right) {
    if (left.length != right.length) return false;
    for (std::int64_t done = 0; done < left.length; done += mebibyte) {
        const std::int64_t length = std::min(mebibyte, left.length - done);
        if (left.source->read(left.offset + done, length) != right.source->read(right.offset + done, length)) {
            return false;
        }
    }
    return true;
}

/// The positions of a container's members, in an order that does not depend on how a set or a dict was filled.
std::vector<std::size_t> canonical_order(ValueRef container) {
    std::vector<std::size_t> order(container.size());
    std::iota(order.begin(), order.end(), 0);
    if (container.is(ValueKind::tuple) || container.is(ValueKind::list) || container.is(ValueKind::symbol)) {
        return order;
    }
    std::vector<std::string> keys;
    keys.reserve(order.size());
    for (const std::size_t i : order) {
        keys.push_back(describe(container.is(ValueKind::dict) ? container.key(i) : container[i], 1000));
    }
    std::ranges::stable_sort(order, {}, [&](std::size_t i) -> const std::string& { return keys[i]; });
    return order;
}

/// Walks two values side by side. It keeps its own stack and visits a pair once, since values may nest without bound
/// and may contain themselves.
class Sameness {
public:
    bool operator()(ValueRef left, ValueRef right) {
        pending_.emplace_back(left, right);
        while (!pending_.empty()) {
            const auto [a, b] = pending_.back();
            pending_.pop_back();
            if (!is_same_so_far(a.plain(), b.plain())) return false;
        }
        return true;
    }

private:
    bool is_same_so_far(ValueRef a, ValueRef b) {
        if (a.kind() != b.kind()) return false;
        switch (a.kind()) {
            case ValueKind::absent:
            case ValueKind::none: return true;
            case ValueKind::boolean: return a.as_boolean() == b.as_boolean();
            case ValueKind::integer: return a.as_integer() == b.as_integer();
            case ValueKind::real:
                return std::bit_cast<std::uint64_t>(a.as_real()) == std::bit_cast<std::uint64_t>(b.as_real());
            case ValueKind::big_integer:
            case ValueKind::text:
            case ValueKind::bytes:
            case ValueKind::byte_array: return a.as_string() == b.as_string();
            default: return !seen_.emplace(a.id(), b.id()).second || has_same_parts_so_far(a, b);
        }
    }

    bool has_same_parts_so_far(ValueRef a, ValueRef b) {
        if (a.is(ValueKind::blob)) return have_same_bytes(a.as_blob(), b.as_blob());
        if (a.is(ValueKind::object)) {
            for (auto part = std::uint8_t{0}; part <= static_cast<std::uint8_t>(ObjectPart::state); ++part) {
                pending_.emplace_back(a.part(ObjectPart{part}), b.part(ObjectPart{part}));
            }
            return true;
        }
        if (a.size() != b.size()) return false;
        const std::vector<std::size_t> in_a = canonical_order(a);
        const std::vector<std::size_t> in_b = canonical_order(b);
        for (std::size_t i = 0; i < in_a.size(); ++i) {
            if (a.is(ValueKind::dict)) pending_.emplace_back(a.key(in_a[i]), b.key(in_b[i]));
            pending_.emplace_back(a[in_a[i]], b[in_b[i]]);
        }
        return true;
    }

    std::vector<std::pair<ValueRef, ValueRef>> pending_;
    std::set<std::pair<ValueRef::Id, ValueRef::Id>> seen_;
};

/// A number as a tensor would hold it.
struct Scalar {
    DType dtype;
    std::array<std::byte, 8> bytes;

    [[nodiscard]] static std::optional<Scalar> of(ValueRef value) {
        using Bytes = decltype(bytes);
        if (value.is(ValueKind::integer)) return Scalar{DType::int64, std::bit_cast<Bytes>(value.as_integer())};
        if (value.is(ValueKind::real)) return Scalar{DType::float64, std::bit_cast<Bytes>(value.as_real())};
        return std::nullopt;
    }
};

void add_figures(Comparison& result, const Scalar& left, const Scalar& right,
                 const std::optional<Tolerance>& tolerance) {
    std::byte mark{};
    const Difference found =
        cpu_reductions().compare({left.dtype, left.bytes.data()}, {right.dtype, right.bytes.data()}, 1,
                                 {tolerance.value_or(Tolerance{})}, &mark);
    if (tolerance) result.is_equal = found.differing == 0;
    const Wide gap = found.max_gap + found.non_finite_gap;
    result.compared = 1;
    result.differing = result.is_equal ? 0 : 1;
    result.max_abs = static_cast<double>(gap);
    result.relative_l2 = gap == 0 ? 0 : static_cast<double>(gap / std::sqrt(found.left_squares));
}

}  // namespace

Compared compared_from(ValueRef value) {
    return {std::nullopt, {}, describe(value, 60)};
}

Comparison compare_values(const std::string& name, ValueRef left, ValueRef right,
                          const std::optional<Tolerance>& tolerance) {
    Comparison result;
    result.name = name;
    result.role = role_of(name) == Role::optimizer ? Role::optimizer : Role::bookkeeping;
    result.left = compared_from(left);
    result.right = compared_from(right);
    try {
        result.is_equal = Sameness()(left, right);
    } catch (const Error& error) {
        result.unreadable = error.within_entry(name).what();
        return result;
    }
    const std::optional<Scalar> left_number = Scalar::of(left.plain());
    const std::optional<Scalar> right_number = Scalar::of(right.plain());
    if (left_number && right_number) add_figures(result, *left_number, *right_number, tolerance);
    if (result.is_equal) return result;
    result.remark = result.left.text == result.right.text ? "Differs inside " + result.left.text
                                                          : result.left.text + " → " + result.right.text;
    return result;
}

}  // namespace shardwright
