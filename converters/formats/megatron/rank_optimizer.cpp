#include "converters/formats/megatron/rank_optimizer.h"

#include <re2/re2.h>

#include <algorithm>
#include <unordered_map>

#include "converters/formats/megatron/flat_buffers.h"
#include "converters/formats/megatron/optimizer_groups.h"
#include "converters/formats/megatron/param_groups.h"
#include "core/base/text.h"
#include "core/checkpoint/tensor_assembly.h"
#include "core/checkpoint/value_builder.h"
#include "core/engine/tile_reader.h"

namespace shardwright::megatron {
namespace {

template <typename... Args>
Error not_tied(fmt::format_string<Args...> format, Args&&... args) {
    return {ErrorKind::unsupported, refusal("unproven-state", format, std::forward<Args>(args)...)};
}

/// Chained optimizers are saved as a list.
std::vector<Value> chain_of_rank(const RankOptimizer& rank) {
    const ValueRef saved = rank.saved.plain();
    if (saved.is(ValueKind::dict)) return {rank.saved};
    std::vector<Value> chain;
    for (std::size_t i = 0; saved.is(ValueKind::list) && i < saved.size(); ++i) chain.emplace_back(saved[i]);
    return chain;
}

struct HeldParameter {
    const Tensor* weight;
    std::size_t chunk;
};

/// In the model's order, without what is known to be no parameter.
std::vector<HeldParameter> parameters_held(const RankState& rank) {
    static const RE2 parameter_of_router(R"(\.router\.(weight|bias)$)");
    std::vector<HeldParameter> held;
    for (std::size_t chunk = 0; chunk < rank.chunks.size(); ++chunk) {
        for (const Tensor& tensor : rank.chunks[chunk]) {
            const bool is_buffer = tensor.name.find(".router.") != std::string::npos &&
                                   !RE2::PartialMatch(tensor.name, parameter_of_router);
            if (!is_buffer && volume(tensor.shape) > 0) held.push_back({&tensor, chunk});
        }
    }
    return held;
}

/// The key of a buffer is "param_torch:bfloat16", or before that the dtypes of its parameters and their gradients.
DType dtype_of_buffer(const Key& key) {
    static const RE2 first_dtype(R"(torch[.:](\w+))");
    std::string name;
    RE2::PartialMatch(key.text, first_dtype, &name);
    for (const DType dtype : {DType::bfloat16, DType::float16, DType::float32}) {
        if (name == name_of(dtype)) return dtype;
    }
    throw not_tied("it has a buffer for {}, whose master weights prove nothing.", key.text);
}

/// The buffers of distrib_optim.pt, in their order.
std::vector<ParameterState> buffers_in(const std::vector<Tensor>& flat) {
    std::vector<ParameterState> buffers;
    std::string last;
    for (const Tensor& tensor : flat) {
        if (tensor.path.size() < 3 || tensor.path.back().is_index || tensor.shape.size() != 1) {
            throw not_tied("'{}' is not a whole buffer, as distrib_optim.pt has had them since 2024.", tensor.name);
        }
        const std::string buffer = name_of({tensor.path.begin(), tensor.path.end() - 1});
        if (std::exchange(last, buffer) != buffer) buffers.emplace_back();
        buffers.back().emplace(tensor.path.back().text, tensor);
    }
    return buffers;
}

void add_flat_state(const std::vector<Tensor>& flat, RankState& rank) {
    const std::vector<HeldParameter> held = parameters_held(rank);
    std::vector<RankParameter> parameters;
    parameters.reserve(held.size());
    for (const auto& [weight, chunk] : held) {
        parameters.push_back({weight->name, {{weight, Box::whole(weight->shape)}}, {std::ssize(parameters)}});
    }
    const std::vector<ParameterState> states = buffers_in(flat);
    std::vector<FlatBuffer> buffers;
    for (const ParameterState& state : states) {
        if (!state.contains("param")) throw not_tied("'{}' has no master weights.", state.begin()->second.name);
        const Tensor& masters = state.at("param");
        buffers.push_back({{masters}, dtype_of_buffer(masters.path[masters.path.size() - 2])});
    }
    const auto places = find_parameters(parameters, buffers);
    for (std::size_t i = 0; i < places.size(); ++i) {
        for (const FlatPlace& place : places[i]) {
            const auto& [weight, chunk] = held[place.parameter];
            for (const auto& [key, buffer] : states[i]) {
                TensorAssembly part(buffer.dtype, weight->shape);
                part.place_flat(buffer, {{place.start}, {volume(weight->shape)}}, Box::whole(weight->shape), 0);
                rank.optimizer[{chunk, weight->name}].emplace(key, std::move(part).finish({buffer.name, {}}));
            }
        }
    }
}

/// One parameter group of an optimizer that knows its parameters by number.
struct NumberedGroup {
    std::vector<ParameterState> members;
    /// Of those members that are not float32 themselves.
    std::vector<const Tensor*> masters = {};
    bool has_masters = false;

    [[nodiscard]] bool wants_master(const Tensor& weight) const {
        return has_masters && weight.dtype != DType::float32;
    }

    /// Whether `weight` can be member number `member`, with `master` the number of the next master weight.
    [[nodiscard]] bool fits(const Tensor& weight, std::size_t member, std::size_t master) const {
        const auto has_shape = [&](const auto& moment) { return moment.second.shape == weight.shape; };
        if (member >= members.size() || !std::ranges::all_of(members[member], has_shape)) return false;
        if (!wants_master(weight)) return true;
        if (master >= masters.size() || masters[master]->shape != weight.shape) return false;
        Box start{Dims(weight.shape.size(), 0), Dims(weight.shape.size(), 1)};
        if (!weight.shape.empty()) start.shape.back() = std::min<std::int64_t>(weight.shape.back(), 256);
        try {
            std::ignore = TileReader().read(proven_by(weight, *masters[master]), start);
            return true;
        } catch (const Error& error) {
            if (!error.has("masters-differ")) throw;
            return false;
        }
    }

    /// The members, which are some of `candidates` in the same order. Nothing unless exactly one choice fits.
    [[nodiscard]] std::optional<std::vector<HeldParameter>> among(const std::vector<HeldParameter>& candidates) const {
        std::vector<HeldParameter> chosen;
        std::size_t master = 0;
        std::size_t last_master = 0;
        for (const HeldParameter& candidate : candidates) {
            const Tensor& weight = *candidate.weight;
            if (fits(weight, chosen.size(), master)) {
                chosen.push_back(candidate);
                last_master = master;
                if (wants_master(weight)) ++master;
            } else if (!chosen.empty() && fits(weight, chosen.size() - 1, last_master)) {
                // Each member gets the first that fits. So if there is another choice, some member has it in a gap.
                return std::nullopt;
            }
        }
        return chosen.size() == members.size() && master == masters.size() ? std::optional(chosen) : std::nullopt;
    }

    void give_to(const std::vector<HeldParameter>& chosen, RankState& rank) const {
        auto master = masters.begin();
        for (std::size_t i = 0; i < chosen.size(); ++i) {
            const auto [state, is_new] =
                rank.optimizer.try_emplace({chosen[i].chunk, chosen[i].weight->name}, members[i]);
            if (!is_new) throw not_tied("'{}' fits two parameter groups.", chosen[i].weight->name);
            if (wants_master(*chosen[i].weight)) state->second.emplace("fp32_param", **master++);
        }
    }
};

using TensorsByName = std::unordered_map<std::string, const Tensor*>;

/// `prefix` starts the names of the tensors of `member`. The parameters' own steps are added to `steps`.
std::vector<NumberedGroup> numbered_groups_in(ValueRef member, const std::string& prefix, const TensorsByName& tensors,
                                              std::vector<std::optional<std::int64_t>>& steps) {
    const bool has_masters = static_cast<bool>(member.plain().find("fp32_from_fp16_params"));
    const ValueRef saved = inner_optimizer(member).find("state").plain();
    std::unordered_map<std::int64_t, ValueRef> states;
    for (std::size_t i = 0; i < saved.size(); ++i) states.emplace(saved.key(i).as_integer(), saved[i].plain());

    const auto member_of = [&](std::int64_t number) {
        ParameterState moments;
        const ValueRef state = states.contains(number) ? states.at(number) : ValueRef();
        for (std::size_t i = 0; state && i < state.size(); ++i) {
            const std::string key(state.key(i).as_string());
            const std::string name =
                fmt::format("{}{}state.{}.{}", prefix, has_masters ? "optimizer." : "", number, key);
            if (key == "step") {
                steps.push_back(count_of(state[i]));
            } else if (tensors.contains(name)) {
                moments.emplace(key, *tensors.at(name));
            } else {
                throw not_tied("'{}' is no tensor.", name);
            }
        }
        if (moments.empty()) throw not_tied("the optimizer has no moments for its parameter {}.", number);
        return moments;
    };
    std::vector<NumberedGroup> groups;
    for (const optimizer::Values& settings : groups_in(member)) {
        NumberedGroup group{.members = {}, .has_masters = has_masters};
        const Value numbers = settings.find("params");
        for (std::size_t i = 0; i < numbers.size(); ++i) group.members.push_back(member_of(numbers[i].as_integer()));
        for (std::size_t i = 0;; ++i) {
            const auto master = tensors.find(fmt::format("{}fp32_from_fp16_params.{}.{}", prefix, groups.size(), i));
            if (master == tensors.end()) break;
            group.masters.push_back(master->second);
        }
        groups.push_back(std::move(group));
    }
    return groups;
}

}  // namespace

void OptimizerJoiner::add(const RankOptimizer& saved, RankState& rank) {
    const std::vector<Value> chain = chain_of_rank(saved);
    if (chain.empty()) return;
    const bool is_distributed = !inner_optimizer(chain.front()).find("state");
    if (chain_.empty()) std::tie(chain_, is_distributed_) = std::pair(chain, is_distributed);
    in_context(saved.folder, [&] {
        if (chain.size() != chain_.size() || is_distributed != is_distributed_ || groups_in(chain.front()).empty() ||
            (is_distributed && !saved.tensors.empty())) {
            throw not_tied("its optimizer is of an unknown kind, or of another than the first rank's.");
        }
        for (const Value& member : chain) take_step(step_in(member));
        is_distributed ? add_flat_state(saved.flat, rank) : add_by_number(saved, rank);
    });
}

void OptimizerJoiner::take_step(std::optional<std::int64_t> step) {
    if (step && step_ && step != step_) {
        throw not_tied("some of its state has had {} updates, and some {}.", *step, *step_);
    }
    if (step) step_ = step;
}

void OptimizerJoiner::add_by_number(const RankOptimizer& saved, RankState& rank) {
    TensorsByName tensors;
    for (const Tensor& tensor : saved.tensors) tensors.emplace(tensor.name, &tensor);
    const std::vector<Value> chain = chain_of_rank(saved);
    std::vector<optimizer::Values> settings;
    std::vector<NumberedGroup> groups;
    std::vector<std::optional<std::int64_t>> steps;
    for (std::size_t i = 0; i < chain.size(); ++i) {
        const std::string prefix = saved.saved.plain().is(ValueKind::list) ? fmt::format("{}.", i) : "";
        std::ranges::move(numbered_groups_in(chain[i], prefix, tensors, steps), std::back_inserter(groups));
        std::ranges::move(groups_in(chain[i]), std::back_inserter(settings));
    }
    for (const auto& step : steps) take_step(step);
    has_parameter_steps_ = has_parameter_steps_ || !steps.empty();

    const std::vector<HeldParameter> held = parameters_held(rank);
    std::vector<std::vector<HeldParameter>> by_rule(groups.size());
    for (const HeldParameter& parameter : held) {
        const auto group = group_of(settings, parameter.weight->name, parameter.weight->shape.size(), args_);
        if (group) by_rule[*group].push_back(parameter);
    }
    for (std::size_t i = 0; i < groups.size(); ++i) {
        auto chosen = groups[i].among(by_rule[i]);
        if (!chosen) {
            has_own_groups_ = true;
            chosen = groups[i].among(held);
        }
        if (!chosen) {
            throw not_tied("no one choice of its weights has the shapes{} of the {} members of parameter group {}.",
                           groups[i].has_masters ? " and the master weights" : "", groups[i].members.size(), i);
        }
        groups[i].give_to(*chosen, rank);
    }
}

/// What all ranks have in common of one chained optimizer.
Value OptimizerJoiner::shared_part_of(ValueRef member) const {
    std::vector<optimizer::Values> groups = groups_in(member);
    for (optimizer::Values& group : groups) {
        group.erase("params");
        if (step_ && !has_parameter_steps_ && count_of(group.find("step")) != step_) group.set_integer("step", *step_);
    }
    optimizer::Values inner;
    if (step_ && has_parameter_steps_) {
        optimizer::Values state;
        state.set_real("common_step", static_cast<double>(*step_));
        inner.set("state", state.dict());
    }
    if (!member.plain().find("optimizer")) return with_groups(inner.dict(), groups);
    optimizer::Values outer = optimizer::Values::of(member);
    outer.set("optimizer", inner.dict());
    outer.erase("fp32_from_fp16_params");
    return with_groups(outer.dict(), groups);
}

void OptimizerJoiner::finish(JoinedState state, Checkpoint& checkpoint) const {
    if (!state.incomplete.empty()) {
        throw not_tied("only some layers, experts or ranks have optimizer state for {}.", quote_some(state.incomplete));
    }
    if (state.tensors.empty()) throw not_tied("it has no optimizer state for any weight.");
    std::vector<Value> chain(chain_.size());
    std::ranges::transform(chain_, chain.begin(), [this](const Value& member) { return shared_part_of(member); });

    TensorsByName weights;
    for (const Tensor& weight : checkpoint.tensors) {
        weights.emplace(state_name(is_distributed_ ? "param" : "fp32_param", weight.name), &weight);
    }
    for (Tensor& tensor : state.tensors) {
        if (const auto weight = weights.find(tensor.name); weight != weights.end()) {
            tensor = proven_by(*weight->second, std::move(tensor));
        }
    }
    std::ranges::move(state.tensors, std::back_inserter(checkpoint.tensors));
    if (has_own_groups_) {
        checkpoint.notices.push_back(note(own_groups, "The job groups its parameters by rules of its own."));
    }
    if (is_distributed_) {
        // The files' own args stay as they are.
        const Value settings = std::exchange(checkpoint.settings, {});
        set_reshardable_optimizers(checkpoint, chain);
        checkpoint.settings = settings;
        return;
    }
    ValueBuilder builder;
    std::vector<ValueBuilder::Id> members;
    members.reserve(chain.size());
    for (const Value& member : chain) members.push_back(builder.copy(member));
    const ValueBuilder::Id saved = members.size() == 1 ? members.front() : builder.dict_by_number(members);
    checkpoint.items.push_back(make_item({"optimizer", {{"optimizer"}}}, std::move(builder).finish(saved)));
    optimizer::Values metadata;
    metadata.set_boolean("singleton_local_shards", false);
    metadata.set_boolean("chained_optim_avoid_prefix", true);
    checkpoint.items.push_back(make_item({"content_metadata", {{"content_metadata"}}}, metadata.dict()));
}

}  // namespace shardwright::megatron
