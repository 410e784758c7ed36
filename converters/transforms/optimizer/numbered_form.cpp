#include "converters/transforms/optimizer/numbered_form.h"

#include <algorithm>
#include <unordered_map>

#include "converters/model/named_state.h"
#include "converters/model/saved_names.h"
#include "converters/transforms/optimizer/numbered_state.h"
#include "converters/transforms/optimizer/pytorch_forms.h"
#include "core/checkpoint/role.h"

namespace shardwright::optimizer {
namespace {

/// A model whose optimizer is among its entries, with names for keys.
struct NamedCopy {
    Model model;
    std::vector<ModelMember> members = {};
    bool was_numbered = false;
    /// What each tensor was called before.
    std::unordered_map<const TensorSource*, std::string> old_names = {};
};

NamedCopy named_copy_of(Model model) {
    NamedCopy copy{std::move(model)};
    Checkpoint& checkpoint = copy.model.checkpoint;
    open_optimizer_file(checkpoint);
    for (const Tensor& tensor : checkpoint.tensors) copy.old_names.emplace(tensor.source.get(), tensor.name);
    if (const std::optional<KeyPath> root = find_numbered(checkpoint)) {
        copy.members = name_state(copy.model, *root);
        copy.was_numbered = true;
    } else if (!find_named(checkpoint)) {
        copy.members = members_in_order(copy.model);
        take_memory_form(checkpoint, copy.members);
    }
    return copy;
}

NamedLayout layout_in(const Checkpoint& named) {
    std::optional<NamedLayout> layout = find_named(named);
    if (layout) return std::move(*layout);
    throw Error(
        ErrorKind::unsupported,
        refusal("optimizer-unnamed", "The optimizer of {} has parameters that are none of its weights.", named.label)
            .with({"weights-only", "", "Leave the training state out"}));
}

/// The files have the experts one by one, where the optimizer had one parameter for all.
std::vector<Parameter> as_stored(Parameter parameter, const ModelMember& member, const SavedNames& names) {
    std::vector<Parameter> parts(member.stored.size(), parameter);
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i].name = member.stored[i];
    for (auto& [key, moment] : parameter.moments) {
        if (parts.size() == 1) break;
        const std::string own_name = std::exchange(moment.name, parameter.name);
        moment.path.clear();
        std::vector<Tensor> slices = names.unfused(names.renamed(moment));
        if (slices.size() != parts.size()) {
            throw Error(ErrorKind::unsupported,
                        refusal("state-cannot-follow", "'{}' cannot be divided among the experts.", own_name)
                            .with({"weights-only", "", "Leave the training state out"}));
        }
        for (std::size_t i = 0; i < parts.size(); ++i) (parts[i].moments[key] = std::move(slices[i])).name = own_name;
    }
    return parts;
}

/// The inverse, for all of `state`.
void restack(State& state, std::span<const ModelMember> members, const SavedNames& names) {
    std::unordered_map<std::string, const Parameter*> stored;
    for (const Parameter& parameter : state.parameters) stored.emplace(parameter.name, &parameter);
    std::unordered_map<std::string_view, const ModelMember*> holders;
    for (const ModelMember& member : members) {
        for (const std::string& name : member.stored) holders.emplace(name, &member);
    }
    std::vector<Parameter> parameters;
    for (const Parameter& parameter : state.parameters) {
        const ModelMember& member = *holders.at(parameter.name);
        if (member.stored.front() != parameter.name) continue;
        Parameter& whole = parameters.emplace_back(parameter);
        whole.name = member.tensor.name;
        for (auto& moment : whole.moments) {
            const auto find = [&](const std::string& name) {
                return stored.contains(name) ? &stored.at(name)->moments.at(moment.first) : nullptr;
            };
            std::vector<std::string> used;
            if (member.stored.size() > 1) {
                moment.second = names.shaped_like(member.tensor, find, used).value_or(moment.second);
            }
        }
    }
    state.parameters = std::move(parameters);
}

bool has_numbered_state(const Checkpoint& checkpoint) {
    return optimizer_file_of(checkpoint) || find_numbered(checkpoint);
}

State read_numbered_state(const Model& model) {
    const NamedCopy copy = named_copy_of(model);
    std::ignore = layout_in(copy.model.checkpoint);
    State state = pytorch_form.read(copy.model);
    if (const SharedSource file = optimizer_file_of(model.checkpoint)) state.origin.optimizer = {file->name()};

    std::unordered_map<std::string_view, const ModelMember*> members;
    for (const ModelMember& member : copy.members) members.emplace(member.tensor.name, &member);
    const SavedNames names = SavedNames::of(model);
    for (Parameter& parameter : std::exchange(state.parameters, {})) {
        for (auto& [key, moment] : parameter.moments) moment.name = copy.old_names.at(moment.source.get());
        const auto member = members.find(parameter.name);
        if (member == members.end()) {
            state.parameters.push_back(std::move(parameter));
        } else {
            std::ranges::move(as_stored(std::move(parameter), *member->second, names),
                              std::back_inserter(state.parameters));
        }
    }
    return state;
}

void write_numbered_state(const State& state, const Destination& destination, Model& model) {
    // Only the job that numbered its parameters can be relied on to number them so again.
    if (destination.is_other_trainer) return pytorch_form.write(state, destination, model);
    const NamedCopy source = named_copy_of(model.with(*destination.source));
    NamedLayout layout = layout_in(source.model.checkpoint);
    Checkpoint& checkpoint = model.checkpoint;
    State own = state;
    const auto is_remade = [](const ModelMember& member) { return member.stored != std::vector{member.tensor.name}; };
    if (std::ranges::any_of(source.members, is_remade)) {
        const std::vector<ModelMember> members = members_in_order(model);
        if (members.empty()) {
            checkpoint.notices.push_back(
                state_lost("Under their new names, the weights do not tell what the optimizer had."));
            return;
        }
        restack(own, members, SavedNames::of(model));
    }
    write_named(own, layout, checkpoint);
    if (source.was_numbered) number_state(checkpoint, layout.root);

    const SharedSource file = optimizer_file_of(*destination.source);
    if (!file) return;
    checkpoint.files.push_back(file);
    const auto part = std::ranges::find(checkpoint.parts, file->name(), &StepPart::path);
    if (part != checkpoint.parts.end()) *part = {part->kind, part->path, "torch", "optimizer", true};
}

}  // namespace

const Form numbered_form{.name = "numbered",
                         .detect = has_numbered_state,
                         .read = read_numbered_state,
                         .is_form_of = nullptr,
                         .write = write_numbered_state,
                         .has_numbers = true};

}  // namespace shardwright::optimizer
