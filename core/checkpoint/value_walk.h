#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/checkpoint/value.h"

namespace shardwright {

inline constexpr std::size_t max_nesting = 200;

/// Stops a walk over the members of a value that contains itself, or whose shared parts multiply without bound. What it
/// allows grows with the file that the value is from.
class WalkLimit {
public:
    explicit WalkLimit(ValueRef root);

    /// Counts one member, `depth` levels below the root, for which the walk copies `bytes` of names and the like.
    void visit(std::size_t depth, std::size_t bytes);

    /// Counts `value` and all its members as a listing would show them, under a name of `name_bytes`.
    void visit_all(ValueRef value, std::size_t depth = 0, std::size_t name_bytes = 0);

private:
    std::size_t bytes_left_;
};

/// Tells whether a container has a wanted member at any depth, looking at each shared container once.
class MemberSearch {
public:
    explicit MemberSearch(std::function<bool(ValueRef)> is_wanted) : is_wanted_(std::move(is_wanted)) {}

    /// Whether `value` is wanted, or holds something that is.
    [[nodiscard]] bool finds_in(ValueRef value, std::size_t depth = 0);

private:
    std::function<bool(ValueRef)> is_wanted_;
    std::unordered_map<ValueRef, bool, ValueIdentity> known_;
};

/// What member `index` of a container adds to a name: its key as Python's `str` gives it, or the index.
[[nodiscard]] std::string member_name(ValueRef container, std::size_t index);

/// Calls `visit` for everything below `value` that has no members of its own, with its dotted name below `name`.
/// If a WalkLimit would stop that, it throws before the first call.
void for_each_leaf(const std::string& name, ValueRef value,
                   const std::function<void(const std::string& name, ValueRef leaf)>& visit);

/// The blobs anywhere inside `value`, objects included.
[[nodiscard]] std::vector<ValueRef> blobs_in(ValueRef value);

}  // namespace shardwright
