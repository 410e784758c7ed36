#include "converters/formats/deepspeed/repartition.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "converters/formats/deepspeed/experts.h"
#include "converters/formats/torch/saved_array.h"
#include "core/base/checked.h"
#include "core/layout/mesh.h"

namespace shardwright::deepspeed {
namespace {

constexpr std::int64_t default_sub_group_size = 1'000'000'000;
constexpr std::int64_t parameter_alignment_bytes = 16;

struct Group {
    std::vector<Parameter> parameters;
    std::size_t origin;
    int expert_ranks;
};

ValueRef zero_setting(const SavedRun& run, std::string_view key) {
    return config_of(run.model()).find("zero_optimization").plain().find(key);
}

std::optional<DType> working_dtype(const SavedRun& run, const std::string& name) {
    const auto array = torch::saved_array(run.in_module(name));
    return array ? std::optional(array->dtype) : std::nullopt;
}

std::vector<Parameter> saved_group(const SavedRun& run, std::size_t vector) {
    const auto slots = run.partitioning().packing.slots_in(vector);
    return {slots.begin(), slots.end()};
}

std::int64_t elements_in(std::span<const Parameter> parameters) {
    std::int64_t count = 0;
    for (const Parameter& parameter : parameters) count += volume(parameter.shape);
    return count;
}

/// Stage 3 ends a sub-group once a rank has `size` elements of it, and where the group or the dtype changes.
Dims sub_group_lengths(const SavedRun& run, int ranks, std::int64_t size) {
    Dims lengths;
    std::pair<std::size_t, std::optional<DType>> last;
    for (const Packing::Slot& slot : run.partitioning().packing.all_slots()) {
        const std::size_t group = run.first().groups.at(slot.vector);
        const std::optional<DType> dtype = working_dtype(run, slot.name);
        const std::pair kind(group, dtype ? dtype : last.second);
        if (lengths.empty() || kind != last || lengths.back() >= size) lengths.push_back(0);
        lengths.back() += divide_up(volume(slot.shape), ranks);
        last = kind;
    }
    return lengths;
}

/// The size that gives the saved sub-groups: the stated one, the default, or else the roundest number that does.
std::int64_t sub_group_size_of(const SavedRun& run, std::vector<std::string>& assumed) {
    Dims saved;
    for (const Tensor& vector : run.first().weights) saved.push_back(volume(vector.shape));
    const auto explains = [&](std::int64_t size) {
        return sub_group_lengths(run, run.partitioning().ranks, size) == saved;
    };
    const ValueRef stated = zero_setting(run, "sub_group_size");
    if (stated.is(ValueKind::integer) && explains(stated.as_integer())) return stated.as_integer();
    if (stated.is(ValueKind::real) && stated.as_real() >= 0) {
        const auto size = static_cast<std::int64_t>(std::min(stated.as_real(), 1e18));
        if (explains(size)) return size;
    }
    if (explains(default_sub_group_size)) return default_sub_group_size;
    for (std::int64_t unit = 1000 * default_sub_group_size; unit > 0; unit /= 10) {
        for (std::int64_t size = unit; size < 10 * unit; size += unit) {
            if (!explains(size)) continue;
            assumed.push_back(fmt::format("sub_group_size is {}", size));
            return size;
        }
    }
    throw Error(ErrorKind::unsupported,
                refusal("optimizer-bound",
                        "The config in the save has no sub_group_size that gives its {} sub-groups, so it cannot be "
                        "told which DeepSpeed would make on other ranks.",
                        saved.size())
                    .with({"to", "dcp", "Write shards that PyTorch loads"}));
}

Repartition repartition_by_parameter(const SavedRun& run, int ranks) {
    const Packing& saved = run.partitioning().packing;
    const std::vector<Parameter> parameters(saved.all_slots().begin(), saved.all_slots().end());
    Dims lengths;
    std::vector<std::string> assumed;
    if (ranks == run.partitioning().ranks) {
        for (std::size_t vector = 0; vector < saved.vector_count(); ++vector) lengths.push_back(saved.length(vector));
    } else {
        lengths = sub_group_lengths(run, ranks, sub_group_size_of(run, assumed));
    }
    Repartition result{{Packing::by_parameter(parameters, std::move(lengths), ranks), ranks}};
    result.assumed = std::move(assumed);
    const auto step_of = [&](std::size_t vector) {
        return run.first().file.fingerprint(run.first().states[vector].find("step"));
    };
    for (std::size_t i = 0; i < parameters.size(); ++i) {
        const std::size_t origin = saved.all_slots()[i].vector;
        result.origins.resize(result.partitioning.packing.all_slots()[i].vector + 1, origin);
        if (origin == result.origins.back() || step_of(origin) == step_of(result.origins.back())) continue;
        throw Error(ErrorKind::unsupported,
                    refusal("optimizer-bound", "'{}' would share a sub-group with parameters of another step count.",
                            parameters[i].name));
    }
    result.origins.resize(result.partitioning.packing.vector_count(), saved.vector_count() - 1);
    return result;
}

/// With `round_robin_gradients`, the parameters are dealt out to the ranks in turn, and then packed rank by rank.
std::vector<std::size_t> round_robin_order(std::size_t count, int ranks) {
    std::vector<std::size_t> order(count);
    std::iota(order.begin(), order.end(), std::size_t{0});
    std::ranges::stable_sort(order, {}, [&](std::size_t i) { return i % static_cast<std::size_t>(ranks); });
    return order;
}

std::vector<Parameter> dealt_out(const std::vector<Parameter>& parameters, int ranks) {
    std::vector<Parameter> dealt;
    dealt.reserve(parameters.size());
    for (const std::size_t i : round_robin_order(parameters.size(), ranks)) dealt.push_back(parameters[i]);
    return dealt;
}

std::vector<Parameter> taken_back(const std::vector<Parameter>& dealt, int ranks) {
    std::vector<Parameter> parameters(dealt.size());
    for (std::size_t at = 0; const std::size_t i : round_robin_order(dealt.size(), ranks)) parameters[i] = dealt[at++];
    return parameters;
}

/// Without a config, by which of the two readings leaves a group in the model's order. Nothing if that does not tell.
std::optional<bool> is_round_robin(const SavedRun& run) {
    // The separate BF16 optimizer has no such setting.
    if (!optional_member(run.first().wrapper, "zero_stage")) return false;
    if (config_of(run.model())) return is_true(zero_setting(run, "round_robin_gradients"));
    const auto is_in_order = [&](const std::vector<Parameter>& group) {
        const auto place = [&](const Parameter& parameter) { return run.place_in_module(parameter.name); };
        return std::ranges::is_sorted(group, {}, place);
    };
    const Packing& packing = run.partitioning().packing;
    for (std::size_t vector = 0; vector < packing.vector_count(); ++vector) {
        const std::vector<Parameter> saved = saved_group(run, vector);
        if (is_in_order(saved) != is_in_order(taken_back(saved, packing.parts(vector)))) return !is_in_order(saved);
    }
    return std::nullopt;
}

bool is_of_experts(const Group& group) {
    return !group.parameters.empty() && std::ranges::all_of(group.parameters, [](const Parameter& parameter) {
        return ExpertName::of(parameter.name).has_value();
    });
}

bool has_same_settings(const SavedRun& run, const Group& one, const Group& other) {
    const RankFile& file = run.first().file;
    const ValueRef settings = run.group_of(one.origin);
    for (std::size_t i = 0; settings && i < settings.size(); ++i) {
        const std::string_view key = settings.key(i).as_string();
        if (key != "params" &&
            file.fingerprint(settings[i]) != file.fingerprint(run.group_of(other.origin).find(key))) {
            return false;
        }
    }
    return true;
}

/// Undoes the splitting of groups of experts at `most` elements.
std::vector<Group> rejoined(const SavedRun& run, const std::vector<Group>& groups, std::int64_t most) {
    std::vector<Group> whole;
    for (std::size_t i = 0; i < groups.size(); ++i) {
        const Group& group = groups[i];
        const bool continues = i > 0 && is_of_experts(group) && is_of_experts(groups[i - 1]) &&
                               elements_in(groups[i - 1].parameters) + volume(group.parameters.front().shape) > most &&
                               has_same_settings(run, group, groups[i - 1]);
        if (continues) {
            std::ranges::copy(group.parameters, std::back_inserter(whole.back().parameters));
        } else {
            whole.push_back(group);
        }
    }
    return whole;
}

/// What `group` has of each layer's first expert, for each expert that one of `expert_ranks` ranks holds.
std::vector<Parameter> for_each_local_expert(const SavedRun& run, const Group& group, int expert_ranks) {
    std::vector<std::vector<std::pair<ExpertName, Dims>>> layers;
    for (const Parameter& parameter : group.parameters) {
        const ExpertName name = ExpertName::of(parameter.name).value_or(ExpertName());
        if (name.number != 0) continue;
        if (layers.empty() || layers.back().front().first.layer != name.layer) layers.emplace_back();
        layers.back().emplace_back(name, parameter.shape);
    }
    std::vector<Parameter> parameters;
    for (const auto& layer : layers) {
        const std::string& layer_name = layer.front().first.layer;
        const std::int64_t count = run.partitioning().experts.at(layer_name);
        if (count % expert_ranks != 0) {
            throw Error(ErrorKind::usage, "ep={} does not divide the {} experts of '{}'. For that layer, ep can be {}.",
                        expert_ranks, count, layer_name.substr(0, layer_name.size() - 1), divisors_text(count));
        }
        for (std::int64_t expert = 0; expert < count / expert_ranks; ++expert) {
            for (const auto& [name, shape] : layer) parameters.push_back({name.numbered(expert), shape});
        }
    }
    return parameters;
}

/// The groups that a rank has if every layer's experts lie on `expert_ranks` ranks.
std::vector<Group> with_expert_ranks(const SavedRun& run, const std::vector<Group>& groups, int expert_ranks,
                                     std::int64_t group_size) {
    const bool is_split = std::ranges::none_of(groups, [&](const Group& group) {
        return is_of_experts(group) && group.parameters.size() > 1 && elements_in(group.parameters) > group_size;
    });
    const std::int64_t most = is_split ? group_size : std::numeric_limits<std::int64_t>::max();
    const int saved_ranks = run.partitioning().expert_ranks();
    std::vector<Group> result;
    for (Group& group : rejoined(run, groups, most)) {
        if (!is_of_experts(group)) {
            result.push_back(std::move(group));
            continue;
        }
        if (group.expert_ranks != saved_ranks || for_each_local_expert(run, group, saved_ranks) != group.parameters) {
            throw Error(ErrorKind::usage,
                        refusal("optimizer-bound",
                                "The layers differ in ep_size, or the group of '{}' does not hold the same of every "
                                "expert, so ep cannot change. Leave it out of the layout to keep ep={}.",
                                group.parameters.front().name, saved_ranks));
        }
        std::optional<std::int64_t> size;
        for (Parameter& parameter : for_each_local_expert(run, group, expert_ranks)) {
            if (!size || *size + volume(parameter.shape) > most) {
                result.push_back({{}, group.origin, expert_ranks});
                size = 0;
            }
            size = size.value_or(0) + volume(parameter.shape);
            result.back().parameters.push_back(std::move(parameter));
        }
    }
    return result;
}

/// With `parameter_alignment`, each parameter starts on a multiple of this many elements.
std::int64_t alignment_of(const SavedRun& run, const std::vector<Dims>& saved_gaps) {
    const auto has_gaps = [](const Dims& gaps) { return std::ranges::count(gaps, 0) < std::ssize(gaps); };
    if (!is_true(zero_setting(run, "parameter_alignment")) && std::ranges::none_of(saved_gaps, has_gaps)) return 1;
    for (const Packing::Slot& slot : run.partitioning().packing.all_slots()) {
        if (const auto dtype = working_dtype(run, slot.name)) return parameter_alignment_bytes / width_of(*dtype);
    }
    // Only experts are trained.
    const bool is_narrow = is_true(config_of(run.model()).find("bf16").plain().find("enabled")) ||
                           is_true(config_of(run.model()).find("fp16").plain().find("enabled"));
    return parameter_alignment_bytes / width_of(is_narrow ? DType::bfloat16 : DType::float32);
}

Dims gaps_after(std::span<const Parameter> parameters, std::int64_t alignment) {
    Dims gaps(parameters.size(), 0);
    for (std::size_t i = 0; i + 1 < parameters.size(); ++i) {
        gaps[i] = round_up(volume(parameters[i].shape), alignment) - volume(parameters[i].shape);
    }
    return gaps;
}

Repartition repartition_by_group(const SavedRun& run, int ranks, const SavedAxis& expert_axis,
                                 std::int64_t expert_group_size) {
    const Partitioning& saved = run.partitioning();
    const std::optional<bool> round_robin = is_round_robin(run);
    const bool is_dealt = round_robin.value_or(false);
    std::vector<Group> groups;
    bool order_matters = false;
    for (std::size_t vector = 0; vector < saved.packing.vector_count(); ++vector) {
        const std::vector<Parameter> packed = saved_group(run, vector);
        const std::vector<Parameter> undone = taken_back(packed, saved.packing.parts(vector));
        groups.push_back({is_dealt ? undone : packed, vector, saved.expert_ranks(vector)});
        order_matters = order_matters || dealt_out(undone, std::max(ranks / groups.back().expert_ranks, 1)) != packed;
    }
    if (expert_axis.size != saved.expert_ranks()) {
        groups = with_expert_ranks(run, groups, expert_axis.size, expert_group_size);
    }

    const std::vector<Dims> saved_gaps = run.first().gaps();
    const std::int64_t alignment = alignment_of(run, saved_gaps);
    std::vector<std::vector<Parameter>> packed;
    std::vector<int> parts;
    std::vector<Dims> gaps;
    std::vector<std::size_t> origins;
    for (const Group& group : groups) {
        if (ranks % group.expert_ranks != 0) {
            throw Error(ErrorKind::usage, "some experts lie on {} ranks, which does not divide dp={}.",
                        group.expert_ranks, ranks);
        }
        parts.push_back(ranks / group.expert_ranks);
        packed.push_back(is_dealt ? dealt_out(group.parameters, parts.back()) : group.parameters);
        origins.push_back(group.origin);
        if (saved_gaps.empty()) continue;
        const bool is_as_saved = packed.back() == saved_group(run, group.origin);
        gaps.push_back(is_as_saved ? saved_gaps[group.origin] : gaps_after(packed.back(), alignment));
    }
    Repartition result{{Packing::by_group(packed, gaps, std::move(parts)), ranks,
                        saved.is_data_first || expert_axis.stride > 1, saved.experts},
                       std::move(origins),
                       gaps};
    result.is_regrouped = result.origins.size() != saved.packing.vector_count() ||
                          std::ranges::adjacent_find(result.origins) != result.origins.end();
    if (!round_robin && order_matters) result.assumed.emplace_back("round_robin_gradients is false");
    // The files show the order of the ranks only if they had both several experts' parts and several parts of each.
    const auto shows_order = [](const Partitioning& one) {
        return 1 < one.expert_ranks() && one.expert_ranks() < one.ranks;
    };
    if (!config_of(run.model()) && !shows_order(saved) && shows_order(result.partitioning)) {
        result.assumed.emplace_back("use_data_before_expert_parallelism is false");
    }
    return result;
}

}  // namespace

Repartition repartition(const SavedRun& run, std::span<const SavedAxis> mesh, std::int64_t expert_group_size) {
    const int ranks = axis_of(mesh, "dp").size;
    if (run.first().stage == 3) return repartition_by_parameter(run, ranks);
    return repartition_by_group(run, ranks, axis_of(mesh, "ep"), expert_group_size);
}

SavedAxis axis_of(std::span<const SavedAxis> mesh, const std::string& name) {
    const auto found = std::ranges::find(mesh, name, &SavedAxis::name);
    return found == mesh.end() ? SavedAxis{name} : *found;
}

}  // namespace shardwright::deepspeed
