#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/layout/mesh.h"

namespace shardwright {
namespace {

constexpr std::size_t max_mesh_axes = 32;

bool is_name(std::string_view text) {
    const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; };
    return !text.empty() && is_letter(text[0]) &&
           std::ranges::all_of(text, [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); });
}

bool has_usual_name(const MeshAxis& axis) {
    return std::ranges::count(usual_order, axis.name) > 0;
}

/// The trainers' terms are read in any case. Other names are JAX's, where case counts.
std::string term_name(std::string_view typed) {
    const std::string lower = lower_case(trim(typed));
    const bool is_ours = std::ranges::count(usual_order, lower) > 0 || lower == "etp" || lower == "vpp" ||
                         lower == "order" || lower == "layers";
    return is_ours ? lower : std::string(trim(typed));
}

/// Even fsdp=1 may be: it says that the ranks which the experts leave over shard them, and hold no copies.
bool is_worth_stating(const Mesh& mesh, std::string_view axis) {
    return mesh.size_of(axis) > 1 || (axis == "fsdp" && mesh.experts().size_of(axis) > 1);
}

}  // namespace

class MeshParser {
public:
    explicit MeshParser(std::string_view text) : text_(text) {}

    Mesh parse() && {
        for (const std::string_view term : split(text_, ',')) read(term);
        if (sizes_.size() > max_mesh_axes) throw refusal(fmt::format("it has more than {} axes", max_mesh_axes));
        if (std::ranges::all_of(sizes_, has_usual_name)) {
            arrange_as_trainers_do();
        } else {
            if (expert_tp_) throw refusal("etp goes only with the axes tp, cp, ep, fsdp, dp and pp");
            mesh_.axes_ = order_.empty() ? sizes_ : ordered(sizes_, order_);
            require_few_ranks();
        }
        check_pipeline();
        return std::move(mesh_);
    }

private:
    [[nodiscard]] Error refusal(std::string_view why) const {
        return {ErrorKind::usage, "cannot use the layout '{}': {}.", printable(text_), why};
    }

    void read(std::string_view term) {
        const auto sides = split(term, '=');
        const std::string name = term_name(sides[0]);
        if (sides.size() != 2 || !is_name(name)) {
            throw refusal(fmt::format("'{}' is not AXIS=SIZE. Write it as fsdp=8, tp=2,pp=4 or data=2,model=4",
                                      printable(trim(term))));
        }
        if (!seen_.insert(name).second) throw refusal(name + " is given twice");
        if (name == "order") {
            for (const std::string_view axis : split(sides[1], '-')) order_.push_back(term_name(axis));
        } else if (name == "layers") {
            for (const std::string_view count : split(sides[1], '+')) {
                mesh_.uneven_layers_.push_back(number(count, 0, "each count in layers=3+4+4+3"));
            }
        } else {
            const int size = number(sides[1], 1, "the size of " + name);
            if (name == "vpp") {
                mesh_.virtual_stages_ = size;
            } else if (name == "etp") {
                expert_tp_ = size;
            } else {
                sizes_.push_back({name, size});
            }
        }
    }

    [[nodiscard]] int number(std::string_view typed, int least, std::string_view what) const {
        const auto value = parse_integer(trim(typed));
        if (!value || *value < least) throw refusal(fmt::format("{} must be a whole number from {}", what, least));
        if (*value > Mesh::max_ranks) throw refusal(fmt::format("{} is more than {}", what, Mesh::max_ranks));
        return static_cast<int>(*value);
    }

    [[nodiscard]] int size(std::string_view name) const {
        const auto found = std::ranges::find(sizes_, name, &MeshAxis::name);
        return found == sizes_.end() ? 1 : found->size;
    }

    void require_few_ranks() const {
        std::int64_t ranks = 1;
        for (const MeshAxis& axis : mesh_.axes_) {
            ranks *= axis.size;
            if (ranks > Mesh::max_ranks) throw refusal(fmt::format("it has more than {} ranks", Mesh::max_ranks));
        }
    }

    /// `axes` with the slowest first, by `order`, which has the fastest first.
    [[nodiscard]] std::vector<MeshAxis> ordered(std::vector<MeshAxis> axes,
                                                const std::vector<std::string>& order) const {
        for (const std::string& name : order) {
            if (std::ranges::count(order, name) > 1) throw refusal(fmt::format("its order has {} twice", name));
            if (std::ranges::count(usual_order, name) == 0 && !seen_.contains(name)) {
                throw refusal(fmt::format("its order has '{}', which is not one of its axes", printable(name)));
            }
        }
        for (const MeshAxis& axis : axes) {
            if (axis.size > 1 && std::ranges::count(order, axis.name) == 0) {
                throw refusal(
                    fmt::format("its order lacks {}. List the axes from the fastest to the slowest, as in "
                                "order=tp-dp-pp",
                                axis.name));
            }
        }
        std::ranges::stable_sort(axes, std::greater(),
                                 [&](const MeshAxis& axis) { return std::ranges::find(order, axis.name); });
        return axes;
    }

    void arrange_as_trainers_do() {
        if (order_.empty()) order_.assign(usual_order.begin(), usual_order.end());
        const int ep = size("ep");
        std::erase_if(sizes_, [](const MeshAxis& axis) { return axis.name == "ep"; });
        const int expert_tp = expert_tp_.value_or(size("tp"));
        const std::int64_t expert_ranks = std::int64_t{expert_tp} * ep;
        if (expert_ranks > Mesh::max_ranks) throw refusal(fmt::format("it has more than {} ranks", Mesh::max_ranks));
        if (!seen_.contains("dp") && !seen_.contains("fsdp")) {
            const auto least = expert_ranks / std::gcd(expert_ranks, std::int64_t{size("tp")} * size("cp"));
            if (least > 1) sizes_.push_back({"dp", static_cast<int>(least)});
            if (least > 1) put_in_order("dp", {"pp"});
        }
        mesh_.axes_ = ordered(sizes_, order_);
        require_few_ranks();
        if (ep > 1 || expert_tp != size("tp")) {
            carve_experts(ep, expert_tp);
        } else if (seen_.contains("ep")) {
            // The same ranks, but a target that would otherwise keep its experts apart can tell that ep=1 was asked
            // for.
            mesh_.expert_axes_ = mesh_.axes_;
            mesh_.expert_axes_.push_back({"ep", 1});
        }
    }

    /// Unless the order has `name`, makes it just faster than the first of `slower`.
    void put_in_order(const std::string& name, const std::vector<std::string>& slower) {
        if (std::ranges::count(order_, name) == 0) order_.insert(std::ranges::find_first_of(order_, slower), name);
    }

    void carve_experts(int ep, int expert_tp) {
        const int in_a_stage = mesh_.ranks() / size("pp");
        if (in_a_stage % (ep * expert_tp) != 0) {
            throw refusal(
                fmt::format("the experts need a multiple of ep*etp = {} ranks in each stage, and it has {}. "
                            "ep adds no ranks: raise dp, or leave dp and fsdp out",
                            ep * expert_tp, in_a_stage));
        }
        const int rest = in_a_stage / (ep * expert_tp);
        const int dp = seen_.contains("fsdp") ? std::gcd(rest, size("dp")) : rest;
        std::vector<MeshAxis> axes{{"tp", expert_tp}, {"ep", ep}, {"fsdp", rest / dp}, {"dp", dp}, {"pp", size("pp")}};
        std::erase_if(axes, [](const MeshAxis& axis) { return axis.size == 1 && axis.name != "ep"; });
        put_in_order("dp", {"pp"});
        put_in_order("ep", {"fsdp", "dp"});
        put_in_order("tp", order_);
        mesh_.expert_axes_ = ordered(axes, order_);
        const auto stage_stride = [](const Mesh& mesh) { return mesh.stride_of(mesh.find("pp").value_or(0)); };
        if (size("pp") > 1 && stage_stride(mesh_) != stage_stride(mesh_.experts())) {
            throw refusal(
                "in this order a rank would have the experts of another stage. Make pp the last of the order");
        }
    }

    void check_pipeline() {
        const std::int64_t parts = std::int64_t{size("pp")} * mesh_.virtual_stages_;
        if (mesh_.virtual_stages_ > 1 && size("pp") == 1) throw refusal("vpp needs a pp of 2 or more");
        if (parts > Mesh::max_ranks) throw refusal(fmt::format("pp*vpp is more than {}", Mesh::max_ranks));
        if (!mesh_.uneven_layers_.empty() && std::ssize(mesh_.uneven_layers_) != parts) {
            throw refusal(fmt::format("layers must have a count for each of the pp*vpp = {} parts, and it has {}",
                                      parts, mesh_.uneven_layers_.size()));
        }
    }

    std::string_view text_;
    Mesh mesh_;
    std::set<std::string> seen_;
    std::vector<MeshAxis> sizes_;
    std::vector<std::string> order_;
    std::optional<int> expert_tp_;
};

Mesh Mesh::parse(std::string_view text) {
    return MeshParser(text).parse();
}

std::string Mesh::text() const {
    std::vector<std::string> terms;
    const auto add = [&](std::string_view name, int size) { terms.push_back(fmt::format("{}={}", name, size)); };
    const bool is_named = !std::ranges::all_of(axes_, has_usual_name);
    if (is_named) {
        for (const MeshAxis& axis : axes_) add(axis.name, axis.size);
    } else {
        for (const std::string_view name : {"fsdp", "tp", "cp", "dp", "pp", "ep"}) {
            if (is_worth_stating(*this, name)) add(name, size_of(name));
        }
        if (terms.empty()) add(axes_.empty() ? "tp" : axes_.front().name, 1);
        if (size_of("etp") != size_of("tp")) add("etp", size_of("etp"));
    }
    if (virtual_stages_ > 1) add("vpp", virtual_stages_);
    if (!uneven_layers_.empty()) terms.push_back(fmt::format("layers={}", fmt::join(uneven_layers_, "+")));

    const auto is_usual = [](const std::vector<std::string>& order) {
        return std::ranges::is_sorted(order, {},
                                      [](const std::string& name) { return std::ranges::find(usual_order, name); });
    };
    std::vector<std::string> order = order_of(axes_);
    const std::vector<std::string> expert_order = order_of(expert_axes_);
    if (is_named || (is_usual(order) && is_usual(expert_order))) return join(terms, ",");
    auto slower = order.end();
    for (auto name = expert_order.rbegin(); name != expert_order.rend(); ++name) {
        const auto known = std::ranges::find(order, *name);
        slower = known != order.end() ? known : order.insert(slower, *name);
    }
    return fmt::format("{},order={}", join(terms, ","), join(order, "-"));
}

}  // namespace shardwright
