#include "core/layout/cuts.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_map>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/layout/divisibility.h"

namespace shardwright {
namespace {

using AxisOrWhole = std::optional<int>;

/// What `rule` says about the mesh axis, under its own name or its usual one. Null if nothing.
const AxisOrWhole* entry_for(const SplitRule& rule, std::string_view mesh_axis) {
    auto found = rule.cuts.find(mesh_axis);
    if (found == rule.cuts.end()) found = rule.cuts.find(usual_name(mesh_axis));
    return found == rule.cuts.end() ? nullptr : &found->second;
}

/// The mesh's axes in the order in which they cut. As in DTensor, FSDP cuts what the others leave on a rank.
std::vector<std::size_t> cutting_order(const Mesh& mesh) {
    std::vector<std::size_t> order(mesh.axes().size());
    for (std::size_t i = 0; i < order.size(); ++i) order[i] = i;
    std::ranges::stable_partition(order, [&](std::size_t i) { return usual_name(mesh.axes()[i].name) != "fsdp"; });
    return order;
}

bool names_an_axis_of(const Mesh& mesh, const PartitionSpec& spec) {
    return std::ranges::any_of(spec, [&](const std::vector<std::string>& names) {
        return std::ranges::any_of(names, [&](const std::string& name) { return mesh.find(name).has_value(); });
    });
}

/// 0 if there are no numbers.
std::int64_t common_divisor(const std::vector<std::int64_t>& numbers) {
    std::int64_t common = 0;
    for (const std::int64_t number : numbers) common = std::gcd(common, number);
    return common;
}

class Cutter {
public:
    Cutter(const Checkpoint& checkpoint, const Layout& layout)
        : checkpoint_(checkpoint), layout_(layout), expert_mesh_(layout.mesh.experts()), rules_(layout.rules) {
        rules_.append(layout.model.rules);
        outline_ = outline_of(checkpoint, rules_, layout.model.layers);
        for (const Tensor& tensor : checkpoint.tensors) {
            by_name_.emplace(tensor.name, &tensor);
            const auto spec = follows_saved_specs_ ? std::nullopt : saved_spec(tensor);
            if (spec && names_an_axis_of(layout.mesh, *spec)) follows_saved_specs_ = true;
        }
    }

    Cuts cut() && {
        check_axis_names();
        lay_out_pipeline();
        cuts_.tensors.reserve(checkpoint_.tensors.size());
        for (std::size_t i = 0; i < checkpoint_.tensors.size(); ++i) cuts_.tensors.push_back(cut_tensor(i));
        cuts_.notices = divisibility_.check(layout_.mesh);
        const bool may_be_in_specs = layout_.mesh.find("ep") && (follows_saved_specs_ || !layout_.specs.empty());
        if (!has_experts_ && layout_.mesh.size_of("ep") > 1 && !may_be_in_specs) {
            throw Error(ErrorKind::usage,
                        "ep={} needs experts, and no tensor is named like one. Leave ep out, or say with --rules which "
                        "tensors are experts.",
                        layout_.mesh.size_of("ep"));
        }
        add_notices();
        return std::move(cuts_);
    }

private:
    void check_axis_names() const {
        std::vector<std::string> known(usual_order.begin(), usual_order.end());
        std::set<std::string_view> meant;
        for (const SavedAxis& axis : checkpoint_.mesh) meant.insert(axis.name);
        for (const SplitRule& rule : layout_.rules.all()) {
            for (const auto& [name, axis] : rule.cuts) {
                meant.insert(name);
                if (name != "pp" && (is_usual_axis(name) || layout_.mesh.find(name))) continue;
                throw Error(ErrorKind::usage, "{}: the rule '{}' has the field '{}', which is {}.{}",
                            layout_.rules.label(), rule.match, name,
                            name == "pp" ? R"(not needed: "layers" and "stage" say what a pipeline divides)"
                                         : "no axis of the layout " + layout_.mesh.text(),
                            name == "pp" ? "" : suggestion(name, known));
            }
        }
        known.insert(known.end(), {"vpp", "etp"});
        for (const MeshAxis& axis : layout_.mesh.axes()) {
            if (is_usual_axis(axis.name) || meant.contains(axis.name) || !layout_.specs.empty()) continue;
            throw Error(
                ErrorKind::usage,
                "the layout has the axis '{0}', which no rule uses. The built-in rules know {1}, data and model. "
                "With --rules, \"{0}\": 0 in a rule cuts along it, and \"{0}\": null makes it hold copies.",
                axis.name, join(known, ", "));
        }
    }

    void lay_out_pipeline() {
        const int stages = layout_.mesh.size_of("pp");
        if (outline_.layer_count == 0) return;
        const std::vector<int> parts = layout_.mesh.layers_per_part(outline_.layer_count);
        for (std::size_t part = 0; part < parts.size(); ++part) {
            cuts_.stage_of_layer.insert(cuts_.stage_of_layer.end(), parts[part], static_cast<int>(part % stages));
        }
    }

    TensorCut cut_tensor(std::size_t index) {
        const Tensor& tensor = checkpoint_.tensors[index];
        const auto match = rules_.find(tensor.name);
        const bool is_users = match && match->rule < rules_.all().data() + layout_.rules.all().size();
        if (match) used_.insert(match->rule);

        TensorCut cut;
        cut.layers = outline_.layers[index];
        cut.experts = outline_.experts[index];
        place_in_pipeline(cut, outline_.ends[index], match ? match->rule : nullptr);
        const AxisOrWhole* expert_axis = match ? entry_for(*match->rule, "ep") : nullptr;
        cut.is_of_experts = cut.experts.count > 0 || (expert_axis != nullptr && *expert_axis);
        has_experts_ = has_experts_ || cut.is_of_experts;
        if (cut.experts.count > 0) require_experts(cut.experts.count);
        if (tensor.shape.empty() || volume(tensor.shape) == 0) return cut;

        if (const auto spec = is_users ? std::nullopt : spec_for(tensor)) {
            follow_spec(cut, *spec);
        } else if (match) {
            follow_rule(cut, tensor, *match);
        } else {
            const SplitRule no_rule;
            follow_rule(cut, tensor, {&no_rule, true});
            if (wants_a_rule(cut)) cuts_.uncovered.push_back(tensor.name);
        }
        return cut;
    }

    void place_in_pipeline(TensorCut& cut, Stage end, const SplitRule* rule) {
        const int last = layout_.mesh.size_of("pp") - 1;
        if (end != Stage::every) {
            cut.stage = end == Stage::first ? 0 : last;
        } else if (cut.layers.count > 0 && cut.layers.count == outline_.layer_count) {
            if (cut.layers.number) cut.stage = cuts_.stage_of_layer[*cut.layers.number];
        } else if (cut.layers.count > 0) {
            cut.stage = 0;
        } else if (rule != nullptr && rule->stage != Stage::every) {
            cut.stage = rule->stage == Stage::first ? 0 : last;
            cut.is_tied = !rule->tied_to.empty() && std::ranges::none_of(checkpoint_.tensors, [&](const Tensor& other) {
                return other.name.ends_with(rule->tied_to);
            });
        }
    }

    [[nodiscard]] const Mesh& mesh_of(const TensorCut& cut) const {
        return cut.is_of_experts ? expert_mesh_ : layout_.mesh;
    }

    [[nodiscard]] bool wants_a_rule(const TensorCut& cut) const {
        return std::ranges::any_of(mesh_of(cut).axes(), [&](const MeshAxis& axis) {
            return axis.size > 1 && (usual_name(axis.name) == "tp" || !is_usual_axis(axis.name) ||
                                     (axis.name == "pp" && cut.layers.count == 0 && !cut.stage));
        });
    }

    [[nodiscard]] std::optional<PartitionSpec> spec_for(const Tensor& tensor) const {
        const auto given = layout_.specs.find(tensor.name);
        if (given != layout_.specs.end() && given->second.size() == tensor.shape.size()) return given->second;
        return follows_saved_specs_ ? saved_spec(tensor) : std::nullopt;
    }

    void follow_spec(TensorCut& cut, const PartitionSpec& spec) const {
        cut.is_of_experts = false;
        cut.experts = {};
        cut.layers.axis.reset();
        for (std::size_t axis = 0; axis < spec.size(); ++axis) {
            for (const std::string& name : spec[axis]) {
                auto mesh_axis = layout_.mesh.find(name);
                if (!mesh_axis) mesh_axis = layout_.mesh.find(usual_name(name));
                if (!mesh_axis || std::ranges::count(cut.steps, *mesh_axis, &TensorCut::Step::mesh_axis) > 0) continue;
                if (layout_.mesh.axes()[*mesh_axis].name == "pp") cut.stage.reset();
                cut.steps.push_back({*mesh_axis, axis});
            }
        }
    }

    void follow_rule(TensorCut& cut, const Tensor& tensor, const Rules::Match& match) {
        const Mesh& mesh = mesh_of(cut);
        const SplitRule& rule = *match.rule;
        const int stacked_axes = (cut.layers.axis ? 1 : 0) + (cut.experts.axis ? 1 : 0);
        find_segments(cut, tensor, match);
        for (const std::size_t mesh_axis : cutting_order(mesh)) {
            const auto& [name, size] = mesh.axes()[mesh_axis];
            const std::string_view role = usual_name(name);
            const AxisOrWhole* entry = entry_for(rule, name);
            if (role == "ep" && cut.experts.count > 0) continue;
            if (entry == nullptr ? role != "fsdp" : !*entry) continue;
            const auto axis = axis_in(tensor, entry != nullptr ? *entry : stacked_axes);
            // A parameter's state may have fewer axes than the parameter, as Adafactor's has. It then stays whole.
            if (!axis && (size == 1 || match.is_follower || entry == nullptr)) continue;
            if (!axis) {
                throw Error(ErrorKind::usage,
                            "the rule '{}' cuts axis {}, but '{}' has the shape {}. Give it a rule with --rules.",
                            rule.match, entry->value_or(0), tensor.name, format_shape(tensor.shape));
            }
            cut.steps.push_back({mesh_axis, *axis});
            if (role != "fsdp" && size > 1) check_step(cut, tensor, match);
        }
    }

    static std::optional<std::size_t> axis_in(const Tensor& tensor, AxisOrWhole axis) {
        if (!axis) return std::nullopt;
        const std::int64_t from_start = *axis < 0 ? *axis + std::ssize(tensor.shape) : *axis;
        if (from_start < 0 || from_start >= std::ssize(tensor.shape)) return std::nullopt;
        return static_cast<std::size_t>(from_start);
    }

    void find_segments(TensorCut& cut, const Tensor& tensor, const Rules::Match& match) const {
        const SplitRule& rule = *match.rule;
        const AxisOrWhole* entry = entry_for(rule, "tp");
        const auto axis = entry != nullptr ? axis_in(tensor, *entry) : std::nullopt;
        if (!axis || axis == cut.layers.axis || axis == cut.experts.axis) return;
        // Segments matter only to tp. Gated halves are always stored apart, as Megatron does it.
        std::vector<std::int64_t> shares = mesh_of(cut).size_of("tp") > 1 ? rule.segments : std::vector<std::int64_t>();
        if (!rule.gated_before.empty() && is_gated(tensor, *axis, rule)) shares = {1, 1};
        const std::int64_t common = common_divisor(shares);
        if (common == 0) return;
        const std::int64_t units = std::reduce(shares.begin(), shares.end()) / common;
        if (tensor.shape[*axis] % units != 0) {
            if (match.is_follower) return;
            throw Error(ErrorKind::usage,
                        "the rule '{}' has the segments {} on axis {}, but '{}' has the shape {}. Give it a rule with "
                        "--rules.",
                        rule.match, fmt::join(shares, "+"), *axis, tensor.name, format_shape(tensor.shape));
        }
        for (std::int64_t& share : shares) share = share / common * (tensor.shape[*axis] / units);
        cut.segments = std::move(shares);
        cut.fused_axis = *axis;
    }

    /// They run along the axis that `tp` cuts in a weight that follows a gate, which is usually the last.
    [[nodiscard]] std::int64_t inputs_of(const Tensor& weight) const {
        const auto match = rules_.find(weight.name);
        const AxisOrWhole* entry = match ? entry_for(*match->rule, "tp") : nullptr;
        const auto axis = entry != nullptr ? axis_in(weight, *entry) : std::nullopt;
        return weight.shape[axis.value_or(weight.shape.size() - 1)];
    }

    [[nodiscard]] bool is_gated(const Tensor& tensor, std::size_t axis, const SplitRule& rule) const {
        // The weight after it is the nearest of that name in the tree of keys.
        // For optimizer state, that weight's own state will do.
        const std::string_view name = tensor.name;
        const std::string_view last_key = name.substr(std::min(name.rfind('.'), name.size()));
        for (std::size_t end = name.size(); end != std::string_view::npos && end > 0; end = name.rfind('.', end - 1)) {
            const std::string weight = fmt::format("{}.{}", name.substr(0, end), rule.gated_before);
            auto next = by_name_.find(weight);
            if (next == by_name_.end()) next = by_name_.find(fmt::format("{}{}", weight, last_key));
            if (next == by_name_.end() || next->second->shape.empty()) continue;
            return tensor.shape[axis] == 2 * inputs_of(*next->second);
        }
        return layout_.model.is_gated && tensor.shape[axis] % 2 == 0;
    }

    void require_experts(std::int64_t count) {
        divisibility_.require("ep", {count, fmt::format("the model's {} experts", count)});
    }

    /// Records what the last step of `cut` must divide.
    void check_step(const TensorCut& cut, const Tensor& tensor, const Rules::Match& match) {
        const auto [mesh_axis, axis] = cut.steps.back();
        const MeshAxis& cutter = mesh_of(cut).axes()[mesh_axis];
        const std::int64_t length =
            cut.segments.empty() || cut.fused_axis != axis ? tensor.shape[axis] : common_divisor(cut.segments);
        const std::string& divides = match.rule->divides;
        if (usual_name(cutter.name) == "ep" && !match.is_follower) {
            require_experts(length);
        } else if (divides.empty() || match.is_follower) {
            if (length % cutter.size != 0) {
                uneven_[fmt::format("{}={}", cutter.name, cutter.size)].push_back(tensor.name);
            }
        } else {
            const std::string name = cutter.size == layout_.mesh.size_of(cutter.name) ? cutter.name : "etp";
            if (const auto count = layout_.model.counts.find(divides); count != layout_.model.counts.end()) {
                const auto [number, may_be_shared] = count->second;
                divisibility_.require(name, {number, fmt::format("the model's {} {}", number, divides), may_be_shared});
            }
            divisibility_.require(
                name, {length, fmt::format("{}, the size of '{}' along its {}", length, tensor.name, divides)});
        }
    }

    void add_notices() {
        for (const SplitRule& rule : std::span(rules_.all()).first(layout_.rules.all().size())) {
            if (used_.contains(&rule)) continue;
            cuts_.notices.push_back(
                warning("rule-unused", "The rule '{}' is the first match for no tensor.", rule.match));
        }
        for (const auto& [axis, names] : uneven_) {
            cuts_.notices.push_back(
                note("uneven-shards", "{} does not divide {}, so the last shards are smaller, as DTensor makes them.",
                     axis, quote_some(names)));
        }
        if (outline_.layer_count == 0 && layout_.mesh.size_of("pp") > 1) {
            cuts_.notices.push_back(warning(
                "no-layers",
                "No tensor is named like a layer, so pp has none to divide. --rules can say where the layers are."));
        }
    }

    const Checkpoint& checkpoint_;
    const Layout& layout_;
    Mesh expert_mesh_;
    Rules rules_;  ///< The user's, then the model's.
    ModelOutline outline_;
    std::unordered_map<std::string_view, const Tensor*> by_name_;
    /// Not if all were saved whole, or cut along axes that are gone, since the rules then know better.
    bool follows_saved_specs_ = false;

    Cuts cuts_;
    Divisibility divisibility_;
    std::set<const SplitRule*> used_;
    std::map<std::string, std::vector<std::string>> uneven_;  ///< By the axis that does not divide them.
    bool has_experts_ = false;
};

}  // namespace

Cuts cuts_of(const Checkpoint& checkpoint, const Layout& layout) {
    return Cutter(checkpoint, layout).cut();
}

}  // namespace shardwright
