#include "core/layout/model_outline.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/base/text.h"
#include "core/layout/mesh.h"

namespace shardwright {
namespace {

/// Where the keys after `run` start in `name`, or npos.
std::size_t find_run(std::string_view name, std::string_view run) {
    for (std::size_t at = name.find(run); at != std::string_view::npos; at = name.find(run, at + 1)) {
        const std::size_t end = at + run.size();
        if ((at == 0 || name[at - 1] == '.') && end < name.size() && name[end] == '.') return end + 1;
    }
    return std::string_view::npos;
}

std::optional<std::int64_t> number_at(std::string_view name, std::size_t start) {
    if (start == std::string_view::npos) return std::nullopt;
    const auto number = parse_integer(name.substr(start, name.find('.', start) - start));
    return number && *number >= 0 && *number < Mesh::max_ranks ? number : std::nullopt;
}

struct Member {
    Membership membership;
    /// Tells one list from another, such as a vision tower's layers from the decoder's.
    std::string_view list;
};

/// `free_axis` is the one that a stack would take.
Member member_of(const Tensor& tensor, const Repetition& keys, std::size_t free_axis) {
    const std::string_view name = tensor.name;
    for (const std::string& run : keys.stacked) {
        const std::size_t rest = find_run(name, run);
        if (rest == std::string_view::npos || number_at(name, rest) || free_axis >= tensor.shape.size()) continue;
        return {{std::nullopt, free_axis, tensor.shape[free_axis]}, run};
    }
    for (const std::string& run : keys.numbered) {
        const std::size_t rest = find_run(name, run);
        if (const auto number = number_at(name, rest)) {
            return {{number, std::nullopt, *number + 1}, name.substr(0, rest)};
        }
    }
    return {};
}

std::vector<Membership> settle(const std::vector<Member>& members) {
    std::map<std::string_view, std::int64_t> lengths;
    // Where tensors differ on the first axis, the name only resembles that of a stack.
    std::set<std::string_view> false_stacks;
    for (const auto& [membership, list] : members) {
        std::int64_t& length = lengths.try_emplace(list, membership.count).first->second;
        if (membership.axis && (length != membership.count || length > Mesh::max_ranks)) false_stacks.insert(list);
        length = std::max(length, membership.count);
    }
    std::vector<Membership> settled;
    settled.reserve(members.size());
    for (const auto& [membership, list] : members) {
        settled.push_back(false_stacks.contains(list) ? Membership()
                                                      : Membership{membership.number, membership.axis, lengths[list]});
    }
    return settled;
}

}  // namespace

ModelOutline outline_of(const Checkpoint& checkpoint, const Rules& rules) {
    ModelOutline outline;
    std::vector<Member> members(checkpoint.tensors.size());
    for (std::size_t i = 0; i < members.size(); ++i) members[i] = member_of(checkpoint.tensors[i], rules.layers(), 0);
    outline.layers = settle(members);
    for (std::size_t i = 0; i < members.size(); ++i) {
        members[i] = member_of(checkpoint.tensors[i], rules.experts(), outline.layers[i].axis ? 1 : 0);
        outline.layer_count = std::max(outline.layer_count, outline.layers[i].count);
    }
    outline.experts = settle(members);
    return outline;
}

}  // namespace shardwright
