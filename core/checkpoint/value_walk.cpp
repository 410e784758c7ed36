#include "core/checkpoint/value_walk.h"

#include <unordered_set>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/checkpoint/value_graph.h"

namespace shardwright {
namespace {

constexpr std::size_t member_bytes = 64;
constexpr std::size_t least_allowance = 128 * mebibyte;
constexpr std::size_t allowance_for_a_word = 256;

void check_depth(std::size_t depth) {
    if (depth > max_nesting) {
        throw Error(ErrorKind::unsupported, "a container holds itself, or is nested more than {} deep", max_nesting);
    }
}

void walk_leaves(const std::string& name, ValueRef value,
                 const std::function<void(const std::string&, ValueRef)>& visit) {
    const ValueRef plain = value.plain();
    if (!value.has_members() || plain.size() == 0) {
        visit(name, value);
        return;
    }
    for (std::size_t i = 0; i < plain.size(); ++i) walk_leaves(name + "." + member_name(value, i), plain[i], visit);
}

}  // namespace

WalkLimit::WalkLimit(ValueRef root)
    : bytes_left_(least_allowance + (root ? allowance_for_a_word * root.graph()->weight() : 0)) {}

void WalkLimit::visit(std::size_t depth, std::size_t bytes) {
    check_depth(depth);
    if (member_bytes + bytes > bytes_left_) {
        throw Error(ErrorKind::unsupported, "its shared containers expand to too many entries");
    }
    bytes_left_ -= member_bytes + bytes;
}

void WalkLimit::visit_all(ValueRef value, std::size_t depth, std::size_t name_bytes) {
    const ValueRef plain = value.plain();
    const bool is_string = plain.kind() >= ValueKind::text && plain.kind() <= ValueKind::byte_array;
    visit(depth, name_bytes + (is_string ? plain.as_string().size() : 0));
    if (!value.has_members()) return;
    for (std::size_t i = 0; i < plain.size(); ++i) {
        visit_all(plain[i], depth + 1, name_bytes + 1 + member_name(value, i).size());
    }
}

bool MemberSearch::finds_in(ValueRef value, std::size_t depth) {
    if (is_wanted_(value)) return true;
    if (!value.has_members()) return false;
    if (const auto known = known_.find(value); known != known_.end()) return known->second;
    check_depth(depth);
    const ValueRef plain = value.plain();
    bool is_found = false;
    for (std::size_t i = 0; i < plain.size() && !is_found; ++i) is_found = finds_in(plain[i], depth + 1);
    return known_[value] = is_found;
}

std::string member_name(ValueRef container, std::size_t index) {
    if (!container.plain().is(ValueKind::dict)) return std::to_string(index);
    const ValueRef key = container.plain().key(index);
    return key.is(ValueKind::text) ? std::string(key.as_string()) : describe(key, 1000);
}

void for_each_leaf(const std::string& name, ValueRef value,
                   const std::function<void(const std::string&, ValueRef)>& visit) {
    WalkLimit(value).visit_all(value, 0, name.size());
    walk_leaves(name, value, visit);
}

std::vector<ValueRef> blobs_in(ValueRef value) {
    std::vector<ValueRef> blobs;
    std::vector<ValueRef> pending{value};
    std::unordered_set<ValueRef, ValueIdentity> seen;
    while (!pending.empty()) {
        const ValueRef next = pending.back();
        pending.pop_back();
        if (next.kind() < ValueKind::tuple || !seen.insert(next).second) continue;
        if (next.is(ValueKind::blob)) {
            blobs.push_back(next);
        } else if (next.is(ValueKind::object)) {
            for (const ObjectPart part : {ObjectPart::callable, ObjectPart::arguments, ObjectPart::keywords,
                                          ObjectPart::appended, ObjectPart::assigned, ObjectPart::state}) {
                pending.push_back(next.part(part));
            }
        } else {
            for (std::size_t i = 0; i < next.size(); ++i) {
                if (next.is(ValueKind::dict)) pending.push_back(next.key(i));
                pending.push_back(next[i]);
            }
        }
    }
    return blobs;
}

}  // namespace shardwright
