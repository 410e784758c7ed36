#include "converters/transforms/optimizer/carry.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "converters/model/named_state.h"
#include "converters/transforms/optimizer/masters.h"
#include "converters/transforms/optimizer/pytorch_forms.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::optimizer {
namespace {

using WeightShapes = std::unordered_map<std::string, Dims>;

WeightShapes shapes_of_weights(const Checkpoint& checkpoint) {
    WeightShapes shapes;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor) == Role::model) shapes.emplace(tensor.name, tensor.shape);
    }
    return shapes;
}

/// A run of another model only gives a layout. Its weights' names end otherwise.
bool has_kinds_of_weights_of(const Checkpoint& own, const Checkpoint& run) {
    const auto kind_of_weight = [](const std::string& name) {
        const auto keys = split(name, '.');
        return fmt::format("{}.{}", keys.size() > 1 ? keys[keys.size() - 2] : "", keys.back());
    };
    std::set<std::string> kinds;
    for (const auto& [name, shape] : shapes_of_weights(own)) kinds.insert(kind_of_weight(name));
    const WeightShapes theirs = shapes_of_weights(run);
    const auto is_known = [&](const auto& weight) { return kinds.contains(kind_of_weight(weight.first)); };
    return 2 * std::ranges::count_if(theirs, is_known) >= std::ssize(theirs);
}

/// Whether a parameter of `run` is in a group of another number in `own`. `dcp.load` would not notice.
bool has_other_groups(const Checkpoint& own, const Checkpoint& run) {
    const auto groups_in = [](const Checkpoint& checkpoint) {
        std::map<std::string, std::size_t> groups;
        const State state = read_named(checkpoint, find_named(checkpoint).value_or(NamedLayout()));
        for (const Parameter& parameter : state.parameters) groups.emplace(parameter.name, parameter.group);
        return groups;
    };
    return !std::ranges::includes(groups_in(own), groups_in(run));
}

/// Names that each stand for all below them too.
class NameRoots {
public:
    explicit NameRoots(std::span<const std::string> names) : names_(names.begin(), names.end()) {}

    [[nodiscard]] bool hold(std::string_view name) const {
        for (std::size_t end = name.size(); end != std::string_view::npos; end = name.rfind('.')) {
            name = name.substr(0, end);
            if (names_.contains(name)) return true;
        }
        return false;
    }

private:
    std::set<std::string, std::less<>> names_;
};

void remove_entries(Checkpoint& checkpoint, std::span<const std::string> names) {
    const NameRoots roots(names);
    const auto is_named = [&](const Entry& entry) { return roots.hold(entry.name); };
    std::erase_if(checkpoint.tensors, is_named);
    std::erase_if(checkpoint.items, is_named);
    std::erase_if(checkpoint.side_files, [&](const SharedSource& file) { return roots.hold(file->name()); });
}

/// The names of a checkpoint's entries and side files, which must outlive this.
class PresentNames {
public:
    explicit PresentNames(const Checkpoint& checkpoint) {
        for (const Tensor& tensor : checkpoint.tensors) names_.insert(tensor.name);
        for (const Item& item : checkpoint.items) names_.insert(item.name);
        for (const SharedSource& file : checkpoint.side_files) names_.insert(file->name());
    }

    [[nodiscard]] bool have_any_within(const std::string& root) const {
        const auto below = names_.lower_bound(root + ".");
        return names_.contains(root) || (below != names_.end() && is_within(*below, root));
    }

private:
    std::set<std::string_view, std::less<>> names_;
};

/// They describe the model too, so they are the translation's to carry.
bool is_trainers_settings(const std::string& name) {
    return is_within(name, "args") || name.ends_with(".yaml");
}

bool has_optimizer_left(const Checkpoint& checkpoint) {
    const auto is_its_file = [](const SharedSource& file) {
        return is_training_file(file->name()) && file->name().find("opt") != std::string::npos;
    };
    return std::ranges::any_of(checkpoint.side_files, is_its_file) ||
           std::ranges::any_of(checkpoint.tensors,
                               [](const Tensor& tensor) { return role_of(tensor) == Role::optimizer; });
}

/// Whether `selected` still has weights that are trained, all their state, and the groups.
bool keeps_state_whole(const State& state, const Checkpoint& source, const Checkpoint& selected) {
    std::unordered_set<std::string_view> dropped;
    for (const Tensor& tensor : source.tensors) dropped.insert(tensor.name);
    for (const Tensor& tensor : selected.tensors) dropped.erase(tensor.name);
    const auto is_kept = [&](const Parameter& parameter) { return !dropped.contains(parameter.name); };
    const auto is_cut = [&](const Parameter& parameter) {
        return is_kept(parameter) && std::ranges::any_of(parameter.moments, [&](const auto& moment) {
                   return dropped.contains(moment.second.name);
               });
    };
    const NameRoots roots(state.origin.optimizer);
    const auto is_its = [&](const Item& item) { return roots.hold(item.name); };
    return std::ranges::any_of(state.parameters, is_kept) && std::ranges::none_of(state.parameters, is_cut) &&
           (std::ranges::none_of(source.items, is_its) || std::ranges::any_of(selected.items, is_its));
}

/// Whether `after`, which was read from `result`, is what `before` must have become.
bool has_followed(const State& before, const State& after, const Transformed& result, const WeightShapes& old_shapes) {
    const WeightShapes shapes = shapes_of_weights(result.model.checkpoint);
    std::unordered_map<std::string_view, const Parameter*> heirs;
    for (const Parameter& parameter : after.parameters) heirs.emplace(parameter.name, &parameter);
    const auto new_name = [&](const std::string& name) {
        const auto found = result.lineage.find(name);
        return found != result.lineage.end() && found->second.size() == 1 ? found->second.front() : name;
    };
    const auto has_its_heir = [&](const Parameter& parameter) {
        const auto found = result.lineage.contains(parameter.name) ? heirs.find(new_name(parameter.name)) : heirs.end();
        if (found == heirs.end()) return false;
        const Parameter& heir = *found->second;
        const auto is_its_heir = [&](const auto& old, const auto& now) {
            const bool fitted = old.second.shape == old_shapes.at(parameter.name);
            return new_name(old.second.name) == now.second.name &&
                   (!fitted || now.second.shape == shapes.at(heir.name));
        };
        return std::ranges::equal(parameter.moments, heir.moments, is_its_heir) &&
               before.groups[parameter.group].differences(after.groups[heir.group]).empty();
    };
    return before.parameters.size() == after.parameters.size() && std::ranges::all_of(before.parameters, has_its_heir);
}

/// The rows that a merge has added to a vocabulary have had no gradient, and master copies lack the merge. Lifts the
/// merge's harm if only such rows stood in the way.
void fit_to_merged_weights(State& state, const Checkpoint& unmerged, Checkpoint& merged) {
    const WeightShapes before = shapes_of_weights(unmerged);
    const WeightShapes after = shapes_of_weights(merged);
    bool fits = before.size() == after.size();
    for (Parameter& parameter : state.parameters) {
        fits = !std::exchange(parameter.master, std::nullopt) && after.contains(parameter.name) && fits;
        if (!after.contains(parameter.name)) continue;
        const Dims& shape = after.at(parameter.name);
        for (auto& [key, moment] : parameter.moments) {
            const bool has_grown = moment.shape != shape && moment.shape == before.at(parameter.name);
            if (has_grown && !moment.shape.empty() && !shape.empty()) moment = resized(moment, 0, shape[0]);
            fits = fits && moment.shape == shape && is_of_gradients(key);
        }
    }
    const NameRoots roots(state.origin.optimizer);
    std::erase_if(merged.notices, [&](const Diagnostic& notice) {
        return fits && notice.code == Code("stale-master-weights") &&
               std::ranges::all_of(notice.entries, [&](const std::string& name) { return roots.hold(name); });
    });
}

/// Has the lineage lead to the names that a form has given the tensors, which were `named` before.
void follow_written_names(Transformed& result, std::span<const Tensor> named) {
    std::unordered_map<const TensorSource*, std::vector<std::string>> by_source;
    for (const Tensor& tensor : result.model.checkpoint.tensors) by_source[tensor.source.get()].push_back(tensor.name);
    recipes::Lineage step;
    for (const Tensor& tensor : named) {
        const auto found = by_source.find(tensor.source.get());
        if (found != by_source.end() && std::ranges::count(found->second, tensor.name) == 0) {
            step[tensor.name] = found->second;
        }
    }
    recipes::continue_lineage(result.lineage, step);
}

/// A step lies beside its parameter's moments, in the source and in the target.
void follow_steps(recipes::Lineage& lineage, const State& state) {
    const auto step_beside = [](const std::string& name) { return name.substr(0, name.rfind('.')) + ".step"; };
    for (const Parameter& parameter : state.parameters) {
        if (parameter.moments.empty()) continue;
        const std::string& moment = parameter.moments.begin()->second.name;
        std::vector<std::string> steps = lineage.contains(moment) ? lineage.at(moment) : std::vector<std::string>();
        std::ranges::transform(steps, steps.begin(), step_beside);
        lineage.try_emplace(step_beside(moment), std::move(steps));
    }
}

class Carrier {
public:
    Carrier(Model model, const Route& route, const Transform& transform, const Form& from)
        : model_(std::move(model)),
          source_(route.unmerged != nullptr ? *route.unmerged : model_),
          route_(route),
          transform_(transform),
          from_(from),
          to_(&from) {
        choose_form();
    }

    Transformed run() {
        const Checkpoint selected = select(model_.checkpoint, route_.selection);
        if (to_ == nullptr || !has_optimizer_left(selected)) return transform_(model_, {});
        if (!is_other_trainer_ && !is_other_naming_) return within_form(selected);
        State state = from_.read(source_);
        return keeps_state_whole(state, model_.checkpoint, selected) ? carried(std::move(state), selected)
                                                                     : transform_(model_, {});
    }

private:
    /// Leaves it null if the entries are only to follow by their names.
    void choose_form() {
        const recipes::Translation& translation = route_.translation;
        const std::string wanted = lower_case(trim(translation.names));
        const std::string present = translation.changes_names() ? recipes::naming_of(model_) : "";
        is_other_naming_ = wanted.empty() ? !translation.recipe.empty() : !present.empty() && present != wanted;
        const auto is_demanded = [&](const Form& form) { return form.is_form_of && form.is_form_of(route_.format); };
        const auto demanded = std::ranges::find_if(forms(), is_demanded);
        const bool is_like = route_.like != nullptr && route_.like->format == route_.format;
        const Form* of_like = is_like ? form_of(*route_.like) : nullptr;
        if (demanded != forms().end()) {
            to_ = &*demanded;
        } else if (of_like != nullptr && of_like->write != nullptr && !of_like->follows_by_name) {
            to_ = of_like;
        } else if (is_other_naming_ || (from_.has_numbers && !wanted.empty() && route_.format == "dcp")) {
            to_ = wanted == "torchtitan" ? &torchtitan_form : &pytorch_form;
        }
        const bool is_same_form = to_->name == from_.name;
        const bool is_renamed = !route_.renaming.rules.empty() || !route_.renaming.strip_prefixes.empty();
        const bool is_any_loops = to_->name == pytorch_form.name || to_->name == torchtitan_form.name;
        is_other_trainer_ = !is_same_form || (to_ == of_like && is_any_loops && !is_renamed && is_like_of_other_loop());
        // No optimizer of JAX's would load any of these forms.
        if ((is_same_form && from_.follows_by_name) || wanted == "maxtext" || wanted == "tunix") {
            to_ = nullptr;
        } else if (to_->write == nullptr) {
            to_ = &pytorch_form;
        }
    }

    /// Whether the job in `like` has a weight or an optimizer's entry that the source does not have, or other groups.
    [[nodiscard]] bool is_like_of_other_loop() const {
        const Checkpoint& own = model_.checkpoint;
        std::unordered_set<std::string_view> names;
        for (const Tensor& tensor : own.tensors) names.insert(tensor.name);
        for (const Item& item : own.items) names.insert(item.name);
        const auto is_lacking = [&](const Entry& entry) {
            return role_of(entry) == Role::optimizer && !names.contains(entry.name);
        };
        const auto is_tensor_lacking = [&](const Tensor& tensor) {
            return role_of(tensor) != Role::bookkeeping && !names.contains(tensor.name);
        };
        if (!has_kinds_of_weights_of(own, *route_.like)) return false;
        return std::ranges::any_of(route_.like->tensors, is_tensor_lacking) ||
               std::ranges::any_of(route_.like->items, is_lacking) || has_other_groups(own, *route_.like);
    }

    /// The entries go along as any others do, and are made anew only if they no longer fit the weights.
    Transformed within_form(const Checkpoint& selected) {
        const WeightShapes before = shapes_of_weights(source_.checkpoint);
        const WeightShapes kept = shapes_of_weights(selected);
        const auto is_dropped = [&](const Parameter& parameter) { return !kept.contains(parameter.name); };
        std::string cause;
        std::optional<State> state = kept.size() < before.size() ? read_if_possible(source_, cause) : std::nullopt;
        // What is left of a dropped layer's state could be in the way of the layer that takes its number.
        if (state && std::ranges::any_of(state->parameters, is_dropped) &&
            keeps_state_whole(*state, model_.checkpoint, selected)) {
            return carried(std::move(*state), selected);
        }

        Transformed plain = transform_(model_, {});
        const WeightShapes after = shapes_of_weights(plain.model.checkpoint);
        const bool needs_names = find_code(plain.model.checkpoint.notices, "like-names-differ") != nullptr;
        if (before == after && !needs_names && keeps_names(plain.lineage)) return plain;
        if (!state && cause.empty()) state = read_if_possible(source_, cause);
        if (!state) {
            report_unread(plain, before, after, cause);
            return plain;
        }
        if (!keeps_state_whole(*state, model_.checkpoint, selected)) return plain;
        const std::optional<State> now =
            from_.detect(plain.model.checkpoint) ? read_if_possible(plain.model, cause) : std::nullopt;
        if (now && !needs_names && has_followed(*state, *now, plain, before)) return plain;
        return carried(std::move(*state), selected);
    }

    [[nodiscard]] static bool keeps_names(const recipes::Lineage& lineage) {
        return std::ranges::all_of(lineage, [](const auto& entry) { return entry.second == std::vector{entry.first}; });
    }

    std::optional<State> read_if_possible(const Model& model, std::string& cause) const {
        try {
            return from_.read(model);
        } catch (const Error& error) {
            if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
            cause = error.causes().empty() ? error.what() : error.causes().front().text;
            return std::nullopt;
        }
    }

    /// State that is not tied to its weights outlasts their renaming, and may outlast the loss of some.
    static void report_unread(Transformed& plain, const WeightShapes& before, const WeightShapes& after,
                              const std::string& cause) {
        for (const auto& [name, heirs] : plain.lineage) {
            if (!before.contains(name) || heirs.empty() || !after.contains(heirs.front())) continue;
            if (after.at(heirs.front()) == before.at(name)) continue;
            plain.model.checkpoint.notices.push_back(state_lost(
                fmt::format("'{}' changes its shape, and the optimizer's state cannot follow: {}", name, cause)));
            return;
        }
    }

    Transformed carried(State state, const Checkpoint& selected) const {
        refuse_unmatched_patterns(selected.notices, route_.allowed);
        Model bare = model_;
        if (route_.unmerged != nullptr) fit_to_merged_weights(state, source_.checkpoint, bare.checkpoint);
        const auto is_unselected_scheduler = [&](const std::string& name) {
            return name.find("sched") != std::string::npos && PresentNames(bare.checkpoint).have_any_within(name) &&
                   !PresentNames(selected).have_any_within(name);
        };
        if (std::ranges::any_of(state.origin.progress, is_unselected_scheduler)) state.scheduler = {};

        const std::vector<std::string> own = own_state(state, selected);
        std::vector<std::string> gone = state.origin.optimizer;
        std::ranges::copy(own, std::back_inserter(gone));
        if (is_other_trainer_) std::ranges::copy(state.origin.progress, std::back_inserter(gone));
        std::erase_if(gone, is_trainers_settings);
        remove_entries(bare.checkpoint, gone);
        const State read = state;
        if (!to_->keeps_masters) promote_masters(state, bare.checkpoint, route_.allowed);

        Transformed result = transform_(bare, {.lacks_state = true});
        Checkpoint& target = result.model.checkpoint;
        settle_patterns(target.notices, selected);
        const State followed = follow(state, bare, result, transform_, to_->keeps_masters);
        account_for(read, result);
        write(followed, result);
        follow_steps(result.lineage, read);
        if (is_other_trainer_) append(target.notices, state.notices);
        report_own_state(target, own);
        return result;
    }

    /// Refuses the patterns that match nothing in the state either.
    void settle_patterns(Diagnostics& notices, const Checkpoint& selected) const {
        const auto drop_unless_in = [&](const Diagnostics& others, bool is_of_renaming) {
            std::erase_if(notices, [&](const Diagnostic& notice) {
                const auto is_same = [&](const Diagnostic& other) { return other.entries == notice.entries; };
                return notice.code == pattern_unmatched && notice.entries.front().starts_with("--") == is_of_renaming &&
                       std::ranges::none_of(others, is_same);
            });
        };
        drop_unless_in(selected.notices, false);
        const auto try_name = [&](const Entry& entry) {
            if (find_code(notices, pattern_unmatched) == nullptr) return;
            Checkpoint probe;
            probe.tensors.emplace_back().name = entry.name;
            drop_unless_in(rename(std::move(probe), route_.renaming).notices, true);
        };
        std::ranges::for_each(selected.items, try_name);
        std::ranges::for_each(selected.tensors, try_name);
        refuse_unmatched_patterns(notices, route_.allowed);
    }

    /// What the job in `like` saves too is of use to it.
    [[nodiscard]] std::vector<std::string> own_state(const State& state, const Checkpoint& selected) const {
        if (!is_other_trainer_) return {};
        const Checkpoint none;
        const PresentNames shared(to_->name == from_.name && route_.like != nullptr ? *route_.like : none);
        const PresentNames present(selected);
        std::vector<std::string> own = state.origin.own;
        std::erase_if(own, [&](const std::string& name) {
            return is_trainers_settings(name) || shared.have_any_within(name) || !present.have_any_within(name);
        });
        return own;
    }

    /// For the state of weights that are left out, and for master copies that have become the weights.
    void account_for(const State& state, Transformed& result) const {
        for (const Parameter& parameter : state.parameters) {
            const auto heirs = result.lineage.find(parameter.name);
            if (heirs != result.lineage.end() && !heirs->second.empty()) {
                if (parameter.master && !to_->keeps_masters) result.lineage[parameter.master->name] = heirs->second;
                continue;
            }
            for (const auto& [key, moment] : parameter.moments) {
                omit(result.model.checkpoint.omissions, "the optimizer's state for a weight that is left out",
                     moment.name, Omission::Kind::asked);
            }
        }
    }

    void write(const State& state, Transformed& result) const {
        if (state.parameters.empty()) {
            result.model.checkpoint.notices.push_back(state_lost("None of the trained weights reaches the target."));
            return;
        }
        std::vector<Tensor> named = result.model.checkpoint.tensors;
        for (const Parameter& parameter : state.parameters) {
            if (parameter.master) named.push_back(*parameter.master);
            for (const auto& [key, moment] : parameter.moments) named.push_back(moment);
        }
        const Destination destination{
            route_.format,  route_.like, &source_.checkpoint, is_other_trainer_, route_.translation.changes_names(),
            route_.renaming};
        to_->write(state, destination, result.model);
        result.model.naming.reset();
        follow_written_names(result, named);
    }

    /// So it is too for the files and folders of a step's further state, which were never opened.
    void report_own_state(Checkpoint& result, std::vector<std::string> own) const {
        for (Omission& omission : result.omissions) {
            if (!is_other_trainer_ || omission.kind != Omission::Kind::lost) continue;
            for (const StepPart& part : result.parts) {
                if (part.kind == StepPart::Kind::state && std::erase(omission.names, part.path) > 0) {
                    own.push_back(part.path);
                }
            }
        }
        std::erase_if(result.omissions, [](const Omission& omission) { return omission.names.empty(); });
        for (const std::string& name : own) {
            omit(result.omissions, "state that only the source's trainer can use", name, Omission::Kind::asked);
        }
        std::set<std::string> named(own.begin(), own.end());
        for (const Item& item : source_.checkpoint.items) {
            // A trainer saves None for what the run did not have. The state of ranks, which is large, never is that.
            const bool may_be_none = named.contains(item.name) && item.name.find("shard_") == std::string::npos;
            if (may_be_none && in_entry(item.name, item.load).is(ValueKind::none)) named.erase(item.name);
        }
        own.assign(named.begin(), named.end());
        if (own.empty()) return;
        result.notices.push_back(warning("state-without-counterpart",
                                         "The job has no counterpart to {}, and starts that anew.",
                                         quote_some(own, 8)));
    }

    Model model_;
    /// What the state belongs to.
    const Model& source_;
    const Route& route_;
    const Transform& transform_;
    const Form& from_;
    const Form* to_;
    bool is_other_naming_ = false;
    bool is_other_trainer_ = false;
};

bool may_concern_state(const Route& route) {
    const Selection& selection = route.selection;
    if (selection.weights_only) return false;
    const auto is_demanded = [&](const Form& form) { return form.is_form_of && form.is_form_of(route.format); };
    return !selection.include.empty() || !selection.exclude.empty() || !route.renaming.rules.empty() ||
           !route.renaming.strip_prefixes.empty() || route.translation.changes_names() ||
           route.translation.vocab_size || route.like != nullptr || route.unmerged != nullptr ||
           std::ranges::any_of(forms(), is_demanded);
}

}  // namespace

Transformed carry_state(Model model, const Route& route, const Transform& transform) {
    const Checkpoint& source = route.unmerged != nullptr ? route.unmerged->checkpoint : model.checkpoint;
    const Form* from = may_concern_state(route) && source.damage.empty() ? form_of(source) : nullptr;
    if (from == nullptr) return transform(std::move(model), {});
    return Carrier(std::move(model), route, transform, *from).run();
}

}  // namespace shardwright::optimizer
