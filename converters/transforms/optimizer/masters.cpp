#include "converters/transforms/optimizer/masters.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "converters/formats/megatron/flat_buffers.h"
#include "converters/transforms/translate/directions.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/tensor_composer.h"
#include "core/engine/bands.h"

namespace shardwright::optimizer {
namespace {

bool starts_as_rounded(const Tensor& weight, const Tensor& master) {
    const Bands bands(Box::whole(weight.shape), 256);
    return bands.count() == 0 ||
           recipes::have_same_bits(sliced(weight, bands[0]), cast(sliced(master, bands[0]), weight.dtype));
}

bool is_excluded(const std::string& name, const Selection& selection) {
    return std::ranges::any_of(selection.exclude, [&](const std::string& pattern) {
        return is_within(name, pattern) || glob_matches(pattern, name);
    });
}

bool is_narrow_weight(const Tensor& tensor) {
    return role_of(tensor) == Role::model && (tensor.dtype == DType::bfloat16 || tensor.dtype == DType::float16);
}

/// A ZeRO save opens with its master copies for weights.
State masters_beside(const Checkpoint& step, const Selection& selection,
                     const std::function<Checkpoint(const std::filesystem::path&)>& open) {
    State state;
    for (const StepPart& part : step.parts) {
        if (part.kind != StepPart::Kind::copy || is_excluded(part.path, selection)) continue;
        const auto file = std::ranges::find_if(
            part.files, [](const SharedSource& own) { return own->name().ends_with("optim_states.pt"); });
        if (file == part.files.end()) continue;
        const Checkpoint save = open(std::filesystem::path((*file)->label()).parent_path());
        save.require_sound();
        for (const Tensor& tensor : save.tensors) {
            if (role_of(tensor) == Role::model) state.parameters.push_back({.name = tensor.name, .master = tensor});
        }
    }
    return state;
}

/// Takes the master copies out of `state`, by the names of their weights, tied ones included.
std::unordered_map<std::string, Tensor> released_masters(State& state, const Checkpoint& checkpoint) {
    std::unordered_map<std::string, Tensor> masters;
    for (Parameter& parameter : state.parameters) {
        if (const std::optional<Tensor> master = std::exchange(parameter.master, std::nullopt)) {
            masters.emplace(parameter.name, *master);
        }
    }
    if (masters.empty()) return masters;
    for (const auto& [copy, original] : tied_to_parameters(state, checkpoint)) {
        if (masters.contains(original)) masters.emplace(copy, masters.at(original));
    }
    return masters;
}

}  // namespace

std::map<std::string, std::string> tied_to_parameters(const State& state, const Checkpoint& checkpoint) {
    std::unordered_set<std::string_view> trained;
    for (const Parameter& parameter : state.parameters) trained.insert(parameter.name);
    std::unordered_map<const TensorSource*, const Tensor*> by_source;
    std::vector<const Tensor*> embeddings;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (!trained.contains(tensor.name)) continue;
        by_source.emplace(tensor.source.get(), &tensor);
        if (recipes::is_vocabulary_tensor(tensor.name)) embeddings.push_back(&tensor);
    }
    std::map<std::string, std::string> tied;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (trained.contains(tensor.name) || role_of(tensor) != Role::model) continue;
        if (const auto same = by_source.find(tensor.source.get()); same != by_source.end()) {
            tied.emplace(tensor.name, same->second->name);
            continue;
        }
        // DCP saves a tied weight under each of its names. Of other weights, equal numbers would prove nothing.
        if (tensor.shape.size() != 2) continue;
        const auto equal = std::ranges::find_if(
            embeddings, [&](const Tensor* embedding) { return recipes::have_same_bits(*embedding, tensor); });
        if (equal != embeddings.end()) tied.emplace(tensor.name, (*equal)->name);
    }
    return tied;
}

void promote_masters(State& state, Checkpoint& checkpoint, std::span<const std::string> allowed) {
    const std::unordered_map<std::string, Tensor> masters = released_masters(state, checkpoint);
    const bool is_trusted = std::ranges::count(allowed, "masters-differ") > 0;
    std::unordered_map<const TensorSource*, std::shared_ptr<const TensorSource>> promoted;
    std::vector<std::string> differing;
    for (Tensor& weight : checkpoint.tensors) {
        const auto found = masters.find(weight.name);
        if (found == masters.end()) continue;
        const Tensor& master = found->second;
        const bool fits = master.dtype == DType::float32 && master.shape == weight.shape;
        const bool is_rounded =
            fits && kind_of(weight.dtype) == NumberKind::floating && starts_as_rounded(weight, master);
        if (!is_narrow_weight(weight) && (!fits || is_rounded || weight.dtype != master.dtype)) continue;
        if (!is_rounded) differing.push_back(weight.name);
        if (!fits) continue;
        std::shared_ptr<const TensorSource>& source = promoted[master.source.get()];
        if (!source) source = is_trusted || !is_rounded ? master.source : megatron::proven_by(weight, master).source;
        weight.source = source;
        weight.dtype = master.dtype;
        weight.origin = {};
    }
    if (!differing.empty()) {
        checkpoint.notices.push_back(
            harm("masters-differ", "{}: the optimizer's master weights do not round to the saved {}.", checkpoint.label,
                 quote_some(differing))
                .about(differing)
                .with({"exclude", "PATTERN", "Leave the optimizer out by its name, and take the saved weights"}));
    }
    if (promoted.empty()) return;
    checkpoint.notices.push_back(note("masters-taken", "The optimizer's float32 master copies stand for {}.",
                                      counted(promoted.size(), "weight")));
}

void take_masters(Model& model, DType dtype, const Selection& selection, std::span<const std::string> allowed,
                  const std::function<Checkpoint(const std::filesystem::path&)>& open) {
    Checkpoint& checkpoint = model.checkpoint;
    const auto is_recast = [&](const Tensor& tensor) { return is_narrow_weight(tensor) && tensor.dtype != dtype; };
    if (std::ranges::none_of(checkpoint.tensors, is_recast)) return;
    if (selection.weights_only && width_of(dtype) < width_of(DType::float32)) return;
    const auto report_unread = [&](const std::string& cause) {
        if (find_code(checkpoint.notices, "masters-unread") != nullptr) return;
        checkpoint.notices.push_back(
            warning("masters-unread", "The saved weights are cast, since no master copies can be had: {}", cause));
    };
    State state;
    try {
        if (const Form* form = form_of(checkpoint); form != nullptr && form->keeps_masters) {
            state = form->read(model);
        } else if (selection.weights_only) {
            state = masters_beside(checkpoint, selection, open);
        }
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        report_unread(error.causes().empty() ? error.what() : error.causes().front().text);
    }
    if (const Diagnostic* unproven = find_code(checkpoint.notices, "unproven-state")) report_unread(unproven->text);
    for (Parameter& parameter : state.parameters) {
        if (parameter.master && is_excluded(parameter.master->name, selection)) parameter.master.reset();
    }
    promote_masters(state, checkpoint, allowed);
}

}  // namespace shardwright::optimizer
