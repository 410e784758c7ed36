#include "converters/formats/megatron/settings.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "converters/containers/yaml.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/model/settings.h"
#include "core/base/error.h"
#include "core/checkpoint/side_files.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::megatron {
namespace {

ValueBuilder::Id add_to(ValueBuilder& builder, const Setting& setting) {
    if (const auto* flag = std::get_if<bool>(&setting.value)) return ValueBuilder::boolean(*flag);
    if (const auto* number = std::get_if<std::int64_t>(&setting.value)) return builder.integer(*number);
    const auto* text = std::get_if<std::string>(&setting.value);
    return text != nullptr ? builder.text(*text) : ValueBuilder::none();
}

Value with_changes(ValueRef args, const std::vector<Setting>& changes) {
    ValueBuilder builder;
    std::vector<ValueBuilder::Member> members;
    for (const Setting& change : changes) {
        if (change.is_needed || args.plain().find(change.name)) {
            members.emplace_back(change.name, add_to(builder, change));
        }
    }
    const ValueBuilder::Id edited = builder.edited(args, members);
    return std::move(builder).finish(edited);
}

bool is_part_of_args(const Item& item) {
    return item.path.size() > 1 && item.path.front().text == "args";
}

/// The members of the container at `depth` that `items` lie in. They share their keys before that depth.
std::vector<ValueBuilder::Member> members_of(std::span<const Item* const> items, std::size_t depth,
                                             ValueBuilder& builder) {
    std::vector<ValueBuilder::Member> members;
    while (!items.empty()) {
        const Item& first = *items.front();
        const Key& key = first.path[depth];
        const auto is_inside = [&](const Item* item) {
            return item->path.size() > depth + 1 && item->path[depth].text == key.text;
        };
        const auto count = std::max<std::size_t>(std::ranges::find_if_not(items, is_inside) - items.begin(), 1);
        if (!is_inside(&first)) {
            members.emplace_back(key.text, builder.copy(first.load()));
        } else if (const ValueRef whole = key.container.plain().find(key.text)) {
            members.emplace_back(key.text, builder.copy(whole));
        } else {
            const auto inner = members_of(items.first(count), depth + 1, builder);
            std::vector<ValueBuilder::Id> elements(inner.size());
            std::ranges::transform(inner, elements.begin(), &ValueBuilder::Member::second);
            members.emplace_back(key.text,
                                 first.path[depth + 1].is_index ? builder.list(elements) : builder.dict(inner));
        }
        items = items.subspan(count);
    }
    return members;
}

/// A selection has taken them apart, as one does to be rid of a field whose class an older release lacks.
Value what_is_left_of_args(const Checkpoint& checkpoint) {
    std::vector<const Item*> parts;
    for (const Item& item : checkpoint.items) {
        if (is_part_of_args(item)) parts.push_back(&item);
    }
    ValueBuilder builder;
    const ValueBuilder::Id args = builder.name_space(members_of(parts, 1, builder));
    return std::move(builder).finish(args);
}

Value args_from(ValueRef config) {
    ValueBuilder builder;
    std::vector<ValueBuilder::Member> members;
    for (std::size_t i = 0; i < config.size(); ++i) {
        if (config.key(i).is(ValueKind::text)) members.emplace_back(config.key(i).as_string(), builder.copy(config[i]));
    }
    const auto add = [&](const char* name, ValueBuilder::Id value) {
        if (!config.find(name)) members.emplace_back(name, value);
    };
    for (const auto& [own, args] : {std::pair("num_moe_experts", "num_experts"),
                                    {"seq_length", "max_position_embeddings"},
                                    {"num_layers_in_first_pipeline_stage", "decoder_first_pipeline_num_layers"},
                                    {"num_layers_in_last_pipeline_stage", "decoder_last_pipeline_num_layers"}}) {
        if (config.find(own)) add(args, builder.copy(config.find(own)));
    }
    add("group_query_attention", ValueBuilder::boolean(size_in(config, "num_query_groups").has_value()));
    const bool has_gelu = describe(config.find("activation_func"), 200).find("gelu") != std::string::npos;
    if (const auto is_gated = flag_in(config, "gated_linear_unit")) {
        add("swiglu", ValueBuilder::boolean(*is_gated && !has_gelu));
    }
    if (const auto is_tied = flag_in(config, "share_embeddings_and_output_weights")) {
        add("untie_embeddings_and_output_weights", ValueBuilder::boolean(!*is_tied));
    }
    if (config.find("tensor_model_parallel_size")) add("pipeline_model_parallel_size", builder.integer(1));
    const ValueBuilder::Id args = builder.name_space(members);
    return std::move(builder).finish(args);
}

}  // namespace

void take_settings_from(Checkpoint& checkpoint, std::string_view file_name, std::string_view section) {
    const SharedSource file = side_file(checkpoint, file_name);
    if (checkpoint.settings || !file) return;
    try {
        const auto model = recipes::Settings(read_yaml(*file), file->label()).model_section(section);
        if (!size_in(model.fields(), "num_layers")) return;
        checkpoint.settings = args_from(model.fields());
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        checkpoint.notices.push_back(
            warning("sizes-unknown", "The model's sizes are not known, which changes no value. {}", error.what()));
        return;
    }
    if (checkpoint.mesh.empty()) checkpoint.mesh = mesh_of(checkpoint.settings);
}

Json Setting::json() const {
    if (const auto* flag = std::get_if<bool>(&value)) return *flag;
    if (const auto* number = std::get_if<std::int64_t>(&value)) return *number;
    const auto* text = std::get_if<std::string>(&value);
    return text != nullptr ? Json(*text) : Json();
}

Value args_of(const Checkpoint& checkpoint) {
    if (std::ranges::any_of(checkpoint.items, is_part_of_args)) return what_is_left_of_args(checkpoint);
    if (checkpoint.settings.plain().is(ValueKind::dict)) return checkpoint.settings;
    const auto item = std::ranges::find(checkpoint.items, "args", &Item::name);
    const Value args = item == checkpoint.items.end() ? Value() : item->load();
    return args.plain().is(ValueKind::dict) ? args : Value();
}

void edit_args(Checkpoint& checkpoint, const std::vector<Setting>& changes) {
    if (!checkpoint.settings.plain().is(ValueKind::dict)) return;
    checkpoint.settings = with_changes(checkpoint.settings, changes);
    for (Item& item : checkpoint.items) {
        if (item.name == "args") item = make_item(item, checkpoint.settings);
        // A format without objects has an item for each member.
        for (const Setting& change : changes) {
            if (item.name != "args." + change.name) continue;
            if (const ValueRef value = checkpoint.settings.plain().find(change.name)) item = make_item(item, value);
        }
    }
}

void update_args(Checkpoint& checkpoint, const std::vector<Setting>& changes) {
    const Value args = args_of(checkpoint);
    if (!args) return;
    checkpoint.settings = with_changes(args, changes);

    // Megatron cannot load without them, so they come back if a selection left them out.
    std::erase_if(checkpoint.items, [](const Item& item) { return item.name == "args" || is_part_of_args(item); });
    checkpoint.items.insert(checkpoint.items.begin(), make_item({"args", {}}, checkpoint.settings));
    for (Omission& omission : checkpoint.omissions) {
        std::erase(omission.names, "args");
    }
    std::erase_if(checkpoint.omissions, [](const Omission& omission) { return omission.names.empty(); });
}

}  // namespace shardwright::megatron
