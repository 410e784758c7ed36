#include "converters/formats/megatron/settings.h"

#include <algorithm>

#include "converters/containers/yaml.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/model/settings.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/side_files.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::megatron {
namespace {

Setting size(std::string name, std::int64_t value, std::int64_t if_absent) {
    return {std::move(name), value, value != if_absent};
}

/// None for 0.
Setting optional_size(std::string name, std::int64_t value) {
    return value == 0 ? Setting{std::move(name), {}} : Setting{std::move(name), value, true};
}

/// The axes that number the ranks, the fastest first.
std::vector<std::string> order_of(const Mesh& mesh) {
    std::vector<std::string> order;
    for (const MeshAxis& axis : mesh.axes()) {
        if (axis.size > 1) order.insert(order.begin(), axis.name);
    }
    return order;
}

bool follows(const Mesh& mesh, const std::vector<std::string>& order) {
    const auto place = [&](const std::string& name) { return std::ranges::find(order, name); };
    return std::ranges::is_sorted(order_of(mesh), {}, place) &&
           std::ranges::is_sorted(order_of(mesh.experts()), {}, place);
}

bool has_default_order(const Mesh& mesh) {
    return follows(mesh, {usual_order.begin(), usual_order.end()});
}

/// "Et*3|t*4|t*3L"
std::string drawing_of(const std::vector<int>& parts) {
    std::vector<std::string> drawn;
    drawn.reserve(parts.size());
    for (const int layers : parts) drawn.push_back(layers == 0 ? "" : fmt::format("t*{}", layers));
    return "E" + join(drawn, "|") + "L";
}

void add_pipeline(std::vector<Setting>& settings, const Mesh& mesh, std::int64_t layers) {
    const std::vector<int>& uneven = mesh.uneven_layers();
    const int chunks = mesh.size_of("vpp");
    // Every release with uneven stages can give the two ends other counts. Only newer ones take a drawing.
    const bool differs_at_ends =
        chunks == 1 && uneven.size() > 1 && std::ranges::count(uneven, 0) == 0 &&
        std::all_of(uneven.begin() + 1, uneven.end() - 1, [&](int n) { return n == uneven[1]; });
    const int first = differs_at_ends ? uneven.front() : 0;
    const int last = differs_at_ends ? uneven.back() : 0;
    const bool is_drawn = uneven.size() > 1 && !differs_at_ends;
    const std::int64_t in_a_chunk = chunks > 1 && !is_drawn ? layers / mesh.size_of("pp") / chunks : 0;
    settings.insert(settings.end(), {optional_size("virtual_pipeline_model_parallel_size", chunks > 1 ? chunks : 0),
                                     optional_size("num_layers_per_virtual_pipeline_stage", in_a_chunk),
                                     {"num_virtual_stages_per_pipeline_rank", {}},
                                     optional_size("decoder_first_pipeline_num_layers", first),
                                     optional_size("decoder_last_pipeline_num_layers", last),
                                     {"num_layers_in_first_pipeline_stage", optional_size("", first).value},
                                     {"num_layers_in_last_pipeline_stage", optional_size("", last).value},
                                     is_drawn ? Setting{"pipeline_model_parallel_layout", drawing_of(uneven), true}
                                              : Setting{"pipeline_model_parallel_layout", {}},
                                     {"account_for_embedding_in_pipeline_split", false},
                                     {"account_for_loss_in_pipeline_split", false}});
}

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

std::string Setting::literal() const {
    if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
    if (const auto* number = std::get_if<std::int64_t>(&value)) return std::to_string(*number);
    const auto* text = std::get_if<std::string>(&value);
    return text != nullptr ? json_string(*text) : "null";
}

bool has_megatrons_order(const Mesh& mesh) {
    return has_default_order(mesh) || follows(mesh, {"tp", "cp", "ep", "pp", "fsdp", "dp"});
}

std::vector<Setting> settings_for(const Mesh& mesh, std::int64_t layers) {
    for (const MeshAxis& axis : mesh.axes()) {
        if (std::ranges::count(usual_order, axis.name) > 0) continue;
        throw Error(ErrorKind::usage,
                    "Megatron has no axis '{}'. Its layouts are made of tp, pp, vpp, dp, cp, ep and etp.", axis.name);
    }
    const bool has_other_order = has_megatrons_order(mesh) && !has_default_order(mesh);
    std::vector<Setting> settings{
        size("tensor_model_parallel_size", mesh.size_of("tp"), 0),
        size("pipeline_model_parallel_size", mesh.size_of("pp"), 0),
        size("transformer_pipeline_model_parallel_size", mesh.size_of("pp"), mesh.size_of("pp")),
        size("context_parallel_size", mesh.size_of("cp"), 1),
        size("data_parallel_size", std::int64_t{mesh.size_of("dp")} * mesh.size_of("fsdp"), 0),
        size("expert_model_parallel_size", mesh.size_of("ep"), 1),
        size("expert_tensor_parallel_size", mesh.size_of("etp"), mesh.size_of("ep") > 1 ? 0 : mesh.size_of("tp")),
        // Megatron sets these from the sizes above unless the job cuts its weights further, which no mesh here does.
        {"tensor_parallel_num_weight_shards", std::int64_t{mesh.size_of("tp")}},
        {"expert_tensor_parallel_num_weight_shards", std::int64_t{mesh.size_of("etp")}},
        {"gtp_weight_remat_size", std::int64_t{1}},
        {"expert_gtp_weight_remat_size", std::int64_t{1}},
        {"tensor_parallel_num_sequence_shards", {}},
        // With a world size, a reader takes the ranks to be numbered as the other fields say.
        optional_size("world_size", has_megatrons_order(mesh) ? mesh.ranks() : 0),
        {"use_tp_pp_dp_mapping", has_other_order, has_other_order},
    };
    if (mesh.size_of("tp") == 1) settings.push_back({"sequence_parallel", false});
    add_pipeline(settings, mesh, layers);
    return settings;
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

std::string update_yaml(std::string_view yaml, const std::vector<Setting>& changes) {
    std::vector<std::string> lines;
    // Until it is npos again, the lines that go on with a value that has been replaced are skipped.
    std::size_t replaced_indent = std::string_view::npos;
    for (const std::string_view line : split(yaml, '\n')) {
        const std::size_t indent = line.find_first_not_of(' ');
        if (indent != std::string_view::npos &&
            (indent > replaced_indent || (indent == replaced_indent && line[indent] == '-'))) {
            continue;
        }
        replaced_indent = std::string_view::npos;
        const std::size_t colon = line.find(':');
        const auto change = colon == std::string_view::npos
                                ? changes.end()
                                : std::ranges::find(changes, trim(line.substr(0, colon)), &Setting::name);
        if (change == changes.end()) {
            lines.emplace_back(line);
            continue;
        }
        lines.push_back(
            fmt::format("{}: {}{}", line.substr(0, colon), change->literal(), line.ends_with('\r') ? "\r" : ""));
        replaced_indent = indent;
    }
    return join(lines, "\n");
}

}  // namespace shardwright::megatron
