#include "converters/formats/megatron/rank_optimizer_writer.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>

#include "converters/formats/megatron/chained_optimizers.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/kept_state.h"
#include "converters/formats/megatron/param_groups.h"
#include "converters/formats/megatron/parameter_names.h"
#include "converters/formats/megatron/rank_buffer.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::megatron {
namespace {

Key position_key(std::size_t index) {
    return {std::to_string(index), true};
}

KeyPath keys_below(KeyPath above, std::initializer_list<Key> keys) {
    above.insert(above.end(), keys);
    return above;
}

Value list_of_numbers(std::int64_t first, std::int64_t end) {
    ValueBuilder builder;
    std::vector<ValueBuilder::Id> numbers;
    for (std::int64_t number = first; number < end; ++number) numbers.push_back(builder.integer(number));
    const ValueBuilder::Id list = builder.list(numbers);
    return std::move(builder).finish(list);
}

void add_members(StateFile& file, const KeyPath& keys, const optimizer::Values& values) {
    for (const auto& [key, value] : values.members()) file.add_value(keys_below(keys, {{key}}), value);
}

Error state_unplaced(const std::string& cause) {
    return {ErrorKind::unsupported, refusal("optimizer-bound", "mp_rank files cannot hold this optimizer: {}.", cause)
                                        .with({"to", "megatron-dist", "Write torch_dist, which keeps it by parameter"})
                                        .with({"weights-only", "", "Leave the training state out"})};
}

}  // namespace

void sort_as_registered(std::vector<LocalParameter>& parameters) {
    std::ranges::stable_sort(parameters, {}, [](const LocalParameter& parameter) {
        const ParameterName name = ParameterName::parse(parameter.name, false);
        int section = 1;
        if (name.block.empty()) section = name.key.starts_with("embedding.") ? 0 : 2;
        return std::tuple(parameter.chunk, section, name.layer, name.key.starts_with("output_layer."));
    });
    // An expert's parameters follow each other: within the layer, or if they are grouped, within each linear module.
    const auto experts_of = [](const LocalParameter& parameter) {
        static const RE2 numbered(R"((.*\.experts\.(?:local_experts|linear_fc\d))\..*)");
        std::string module;
        RE2::FullMatch(parameter.name, numbered, &module);
        return std::pair(parameter.chunk, module);
    };
    for (auto first = parameters.begin(); first != parameters.end();) {
        const auto module = experts_of(*first);
        const auto end = std::find_if(first, parameters.end(),
                                      [&](const LocalParameter& next) { return experts_of(next) != module; });
        std::ranges::stable_sort(
            first, end, {}, [](const LocalParameter& next) { return ParameterName::parse(next.name, false).expert; });
        first = end;
    }
}

RankOptimizerWriter::RankOptimizerWriter(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {
    std::unordered_map<std::string_view, std::size_t> numbers;
    for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) numbers.emplace(checkpoint.tensors[i].name, i);
    for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
        const std::optional<StateName> name = StateName::of(checkpoint.tensors[i].name);
        if (!name) continue;
        const auto weight = numbers.find(name->weight);
        if (weight == numbers.end() || checkpoint.tensors[weight->second].shape != checkpoint.tensors[i].shape) {
            throw state_unplaced(fmt::format("'{}' has no weight of its shape", checkpoint.tensors[i].name));
        }
        states_[weight->second].emplace_back(name->key, i);
    }
    if (states_.empty()) return;
    chain_ = optimizers_in(checkpoint);
    if (chain_.empty()) throw state_unplaced("its parameter groups are left out");
    is_distributed_ = static_cast<bool>(chain_.front().plain().find("param_state_sharding_type"));
}

KeyPath RankOptimizerWriter::keys_of(std::size_t member, KeyPath above) const {
    if (chain_.size() > 1) above.push_back(position_key(member));
    return above;
}

RankOptimizerWriter::Trained RankOptimizerWriter::trained_by(std::size_t member, const Rank& rank) const {
    // If there are two for the dense parameters, the first virtual chunk has one to itself.
    const std::size_t dense = chain_.size() - (is_for_experts(chain_.back()) ? 1 : 0);
    Trained trained;
    for (const LocalParameter& parameter : rank.parameters) {
        const bool is_apart = dense == 0 || (dense < chain_.size() && is_an_experts(parameter.name));
        if (states_.contains(parameter.tensor) && member == (is_apart ? dense : std::min(parameter.chunk, dense - 1))) {
            trained.push_back(&parameter);
        }
    }
    return trained;
}

void RankOptimizerWriter::add_state_dict(const Rank& rank, StateFile& file) const {
    for (std::size_t member = 0; member < chain_.size(); ++member) {
        if (!is_distributed_) add_by_number(member, trained_by(member, rank), file);
        if (!chain_[member].plain().find("optimizer")) continue;
        optimizer::Values outer = optimizer::Values::of(chain_[member]);
        outer.erase(is_distributed_ ? "param_state_sharding_type" : "optimizer");
        add_members(file, keys_of(member, {{"optimizer"}}), outer);
    }
}

void RankOptimizerWriter::add_by_number(std::size_t member, const Trained& trained, StateFile& file) const {
    std::vector<optimizer::Values> groups = groups_in(chain_[member]);
    std::vector<Trained> by_group(groups.size());
    for (const LocalParameter* parameter : trained) {
        const auto group = group_of(groups, parameter->name, parameter->shape.size(), checkpoint_.settings);
        if (!group) {
            throw state_unplaced(fmt::format("it is not known which parameter group has '{}'", parameter->name));
        }
        by_group[*group].push_back(parameter);
    }
    const bool has_masters = static_cast<bool>(chain_[member].plain().find("optimizer"));
    const KeyPath outer = keys_of(member, {{"optimizer"}});
    const KeyPath inner = has_masters ? keys_below(outer, {{"optimizer"}}) : outer;
    const Value step(inner_optimizer(chain_[member]).find("state").plain().find("common_step"));
    if (trained.empty()) file.add_value(keys_below(inner, {{"state"}}), optimizer::Values().dict());

    std::int64_t number = 0;
    for (std::size_t group = 0; group < groups.size(); ++group) {
        groups[group].set("params", list_of_numbers(number, number + std::ssize(by_group[group])));
        const KeyPath masters = keys_below(outer, {{"fp32_from_fp16_params"}, position_key(group)});
        std::size_t master = 0;
        for (const LocalParameter* parameter : by_group[group]) {
            const KeyPath state = keys_below(inner, {{"state"}, Key::of_integer(number++)});
            if (step) file.add_value(keys_below(state, {{"step"}}), step);
            for (const auto& [key, tensor] : states_.at(parameter->tensor)) {
                file.add_tensor(
                    key == "fp32_param" ? keys_below(masters, {position_key(master++)}) : keys_below(state, {{key}}),
                    tensor, parameter->shape, parameter->boxes);
            }
        }
        if (has_masters && master == 0) file.add_value(masters, list_of_numbers(0, 0));
        file.add_value(keys_below(inner, {{"param_groups"}, position_key(group)}), groups[group].dict());
    }
}

void RankOptimizerWriter::add_buffers(const Rank& rank, StateFile& file) const {
    for (std::size_t member = 0; member < chain_.size(); ++member) {
        const KeyPath keys = keys_of(member, {});
        if (!(is_for_experts(chain_[member]) ? rank.is_first_of_experts : rank.is_first_of_dense) && !keys.empty()) {
            file.add_value(keys, ValueBuilder().finish(ValueBuilder::none()));
            continue;
        }
        file.add_value(keys_below(keys, {{"buckets_coalesced"}}), ValueBuilder().finish(ValueBuilder::boolean(true)));
        // There is one for each chunk and dtype, in the order of their first parameters.
        const auto kind_of = [&](const LocalParameter* parameter) {
            return std::pair(parameter->chunk, checkpoint_.tensors[parameter->tensor].dtype);
        };
        Trained rest = trained_by(member, rank);
        for (std::size_t number = 0; !rest.empty(); ++number) {
            const auto kind = kind_of(rest.front());
            const auto end = std::stable_partition(
                rest.begin(), rest.end(), [&](const LocalParameter* parameter) { return kind_of(parameter) == kind; });
            add_buffer(keys_below(keys, {position_key(number), key_of_buffer(kind.second)}), {rest.begin(), end}, rank,
                       file);
            rest.erase(rest.begin(), end);
        }
    }
}

void RankOptimizerWriter::add_buffer(const KeyPath& keys, const Trained& trained, const Rank& rank,
                                     StateFile& file) const {
    std::int64_t elements = 0;
    for (const LocalParameter& parameter : rank.parameters) elements += volume(parameter.shape);
    BufferCursor cursor = BufferCursor::of(checkpoint_.settings, rank.stage, trained.front()->chunk, elements);
    std::map<std::string, std::vector<StateFile::Run>> runs;
    for (auto next = trained.rbegin(); next != trained.rend(); ++next) {
        const LocalParameter& parameter = **next;
        const std::int64_t start =
            cursor.place(volume(parameter.shape), is_shared_embedding(parameter.name, checkpoint_.settings));
        for (const auto& [key, tensor] : states_.at(parameter.tensor)) {
            runs[key].push_back({tensor, parameter.boxes, start});
        }
    }
    for (auto& [key, of_key] : runs) {
        if (of_key.size() < trained.size() || !runs.contains("param")) {
            throw state_unplaced(fmt::format("'{}' or the master weights are left out for some parameters", key));
        }
        file.add_flat_tensor(keys_below(keys, {{key}}), cursor.end(), std::move(of_key));
    }
    optimizer::Values length;
    length.set_integer("numel_unpadded", cursor.end());
    add_members(file, keys, length);
}

/// Each release reads only the keys that it writes, and the checkpoint's version tells which those are.
Key RankOptimizerWriter::key_of_buffer(DType dtype) const {
    const Value version = optimizer::value_at(checkpoint_, "checkpoint_version");
    if (version.is(ValueKind::real) && version.as_real() > 3.05) return {fmt::format("param_torch:{}", name_of(dtype))};
    const bool has_wide_gradients = flag_in(checkpoint_.settings, "accumulate_allreduce_grads_in_fp32") == true;
    const auto graph = std::make_shared<ValueGraph>();
    const auto symbol = [&](DType named) {
        return graph->add_parent(ValueKind::symbol, std::array{graph->add_string(ValueKind::text, "torch"),
                                                               graph->add_string(ValueKind::text, name_of(named))});
    };
    const std::array dtypes{symbol(dtype), symbol(has_wide_gradients ? DType::float32 : dtype)};
    const std::array member{graph->add_parent(ValueKind::tuple, dtypes), ValueGraph::none_id};
    return Key::of_member(graph->at(graph->add_parent(ValueKind::dict, member)), 0);
}

}  // namespace shardwright::megatron
