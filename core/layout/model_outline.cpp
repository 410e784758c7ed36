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
Member member_of(const Tensor& tensor, const Repetition& keys, std::size_t free_axis, Stage end) {
    const std::string_view name = tensor.name;
    for (const std::string& run : keys.stacked) {
        const std::size_t rest = find_run(name, run);
        if (rest == std::string_view::npos || number_at(name, rest) || free_axis >= tensor.shape.size()) continue;
        return {{std::nullopt, free_axis, tensor.shape[free_axis]}, end == Stage::every ? run : name.substr(0, rest)};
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

Stage end_of(std::string_view name, const PipelineEnds& ends) {
    const auto is_above = [&](const std::string& run) { return find_run(name, run) != std::string_view::npos; };
    if (std::ranges::any_of(ends.first, is_above)) return Stage::first;
    return std::ranges::any_of(ends.last, is_above) ? Stage::last : Stage::every;
}

void count_layers(ModelOutline& outline) {
    std::int64_t at_the_ends = 0;
    for (std::size_t i = 0; i < outline.layers.size(); ++i) {
        std::int64_t& longest = outline.ends[i] == Stage::every ? outline.layer_count : at_the_ends;
        longest = std::max(longest, outline.layers[i].count);
    }
    if (outline.layer_count > 0 || at_the_ends == 0) return;
    // A tower that is saved alone is the model.
    outline.layer_count = at_the_ends;
    std::ranges::fill(outline.ends, Stage::every);
}

void end_pipeline_after(ModelOutline& outline, std::int64_t layers) {
    for (std::size_t i = 0; i < outline.layers.size(); ++i) {
        Membership& member = outline.layers[i];
        if (outline.ends[i] != Stage::every || member.count != outline.layer_count || !member.number) continue;
        if (*member.number >= layers) outline.ends[i] = Stage::last;
        member.count = layers;
    }
    outline.layer_count = layers;
}

}  // namespace

ModelOutline outline_of(const Checkpoint& checkpoint, const Rules& rules, std::optional<std::int64_t> layers) {
    ModelOutline outline;
    std::vector<Member> members(checkpoint.tensors.size());
    for (std::size_t i = 0; i < members.size(); ++i) {
        outline.ends.push_back(end_of(checkpoint.tensors[i].name, rules.ends()));
        members[i] = member_of(checkpoint.tensors[i], rules.layers(), 0, outline.ends[i]);
    }
    outline.layers = settle(members);
    for (std::size_t i = 0; i < members.size(); ++i) {
        const std::size_t free_axis = outline.layers[i].axis ? 1 : 0;
        members[i] = member_of(checkpoint.tensors[i], rules.experts(), free_axis, outline.ends[i]);
    }
    outline.experts = settle(members);
    count_layers(outline);
    const bool has_stacks =
        std::ranges::any_of(outline.layers, [](const Membership& member) { return member.axis.has_value(); });
    if (layers && *layers < outline.layer_count && !has_stacks) end_pipeline_after(outline, *layers);
    return outline;
}

}  // namespace shardwright
