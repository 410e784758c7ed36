#include "converters/transforms/optimizer/follow.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "converters/transforms/optimizer/masters.h"
#include "converters/transforms/translate/operations.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::optimizer {
namespace {

[[noreturn]] void refuse_to_follow(const std::string& cause) {
    throw Error(ErrorKind::unsupported,
                refusal("state-cannot-follow", "{}", cause).with({"weights-only", "", "Leave the training state out"}));
}

/// A weight of the result, and the parameters that it is made of.
struct Descent {
    std::string name;
    std::vector<const Parameter*> parameters;
    /// It has the elements of its only parameter, in their places.
    bool is_intact = false;
};

class Follower {
public:
    Follower(const State& state, const Model& source, Transformed& result, const Transform& transform)
        : state_(state),
          source_(source),
          result_(result),
          transform_(transform),
          before_(recipes::tensors_by_name(source.checkpoint)),
          uncast_(
              recipes::tensors_by_name(transform(source, {.is_cast = false, .lacks_state = true}).model.checkpoint)),
          tied_(tied_to_parameters(state, source.checkpoint)) {
        find_descents();
    }

    State follow(bool keeps_masters) {
        State followed = state_;
        followed.parameters.clear();
        std::set<std::string> keys;
        for (const Descent& descent : descents_) {
            followed.parameters.push_back(joined(descent));
            for (const auto& [key, moment] : descent.parameters.front()->moments) keys.insert(key);
        }
        for (const std::string& key : keys) follow_moments(key, followed);
        if (keeps_masters) follow_masters(followed);
        return followed;
    }

private:
    void find_descents() {
        std::unordered_map<std::string, std::size_t> numbers;
        std::set<std::string_view> trained;
        for (const Parameter& parameter : state_.parameters) {
            trained.insert(parameter.name);
            for (const std::string& name : heirs_of(parameter.name)) {
                const auto [number, is_new] = numbers.try_emplace(name, descents_.size());
                if (is_new) descents_.push_back({name, {}});
                descents_[number->second].parameters.push_back(&parameter);
            }
        }
        for (const auto& [name, heirs] : result_.lineage) {
            if (trained.contains(name) || tied_.contains(name)) continue;
            for (const std::string& heir : heirs) {
                if (!numbers.contains(heir)) continue;
                refuse_to_follow(fmt::format("'{}' is made of '{}', which is trained, and of '{}', which is not.", heir,
                                             descents_[numbers.at(heir)].parameters.front()->name, name));
            }
        }
        for (Descent& descent : descents_) {
            descent.is_intact = descent.parameters.size() == 1 &&
                                uncast_.at(descent.name).source == before_.at(descent.parameters.front()->name).source;
        }
    }

    /// A weight that the result has under several names has its state under one, which is not the output layer's.
    [[nodiscard]] std::vector<std::string> heirs_of(const std::string& parameter) const {
        const auto found = result_.lineage.find(parameter);
        if (found == result_.lineage.end()) return {};
        std::vector<std::string> heirs = found->second;
        std::ranges::stable_partition(heirs, [](const std::string& name) {
            return name.find("head") == std::string::npos && name.find("output") == std::string::npos;
        });
        std::set<const TensorSource*> sources;
        std::erase_if(heirs, [&](const std::string& name) {
            return !uncast_.contains(name) || !sources.insert(uncast_.at(name).source.get()).second;
        });
        return heirs;
    }

    /// All but its tensors.
    Parameter joined(const Descent& descent) {
        const Parameter& first = *descent.parameters.front();
        Parameter made{.name = descent.name, .group = first.group, .step = first.step, .values = first.values};
        for (const Parameter* other : descent.parameters) {
            const auto pair = [&] {
                return fmt::format("'{}' is made of '{}' and '{}'", descent.name, first.name, other->name);
            };
            if (!descent.is_intact) require_shaped_as_weight(*other, descent);
            const auto key_of = [](const auto& moment) { return moment.first; };
            if (!std::ranges::equal(first.moments, other->moments, {}, key_of, key_of) ||
                !first.values.differences(other->values).empty()) {
                refuse_to_follow(pair() + ", for which the optimizer keeps different kinds of state.");
            }
            if (other->step != first.step && !std::exchange(has_unlike_steps_, true)) {
                report(fmt::format("{}, which have had {} and {} updates.", pair(), first.step.value_or(0),
                                   other->step.value_or(0)));
            }
            made.step = std::max(made.step, other->step);
            if (other->group == first.group) continue;
            const auto keys = state_.groups[first.group].differences(state_.groups[other->group]);
            if (!keys.empty() && !std::exchange(has_unlike_groups_, true)) {
                report(fmt::format("{}, whose groups differ in {}.", pair(), quote_some(keys)));
            }
        }
        return made;
    }

    void require_shaped_as_weight(const Parameter& parameter, const Descent& descent) const {
        const Dims& shape = before_.at(parameter.name).shape;
        for (const auto& [key, moment] : parameter.moments) {
            if (moment.shape == shape && kind_of(moment.dtype) == NumberKind::floating && width_of(moment.dtype) > 1) {
                continue;
            }
            refuse_to_follow(fmt::format("'{}' is {} {} and its parameter {}, so it cannot follow that into '{}'.",
                                         moment.name, name_of(moment.dtype), format_shape(moment.shape),
                                         format_shape(shape), descent.name));
        }
        for (const auto& [key, value] : parameter.values.members()) {
            if (blobs_in(value).empty()) continue;
            refuse_to_follow(fmt::format("the '{}' of '{}' is no plain tensor, so it cannot follow that into '{}'.",
                                         key, parameter.name, descent.name));
        }
    }

    void report(std::string_view cause) { result_.model.checkpoint.notices.push_back(state_lost(cause)); }

    /// What the transforms make of the tensors that `pick` gives, if any, in the places of their weights.
    recipes::TensorsByName transformed(recipes::Quantity quantity,
                                       const std::function<const Tensor*(const Parameter&)>& pick) const {
        std::unordered_map<std::string_view, const Tensor*> picked;
        for (const Parameter& parameter : state_.parameters) {
            if (const Tensor* tensor = pick(parameter)) picked.emplace(parameter.name, tensor);
        }
        Model model = source_;
        for (Tensor& weight : model.checkpoint.tensors) {
            const auto tie = tied_.find(weight.name);
            const auto found = picked.find(tie == tied_.end() ? weight.name : tie->second);
            if (found == picked.end() || found->second->shape != weight.shape) continue;
            weight.source = found->second->source;
            weight.dtype = found->second->dtype;
            weight.origin = {};
        }
        return recipes::tensors_by_name(transform_(std::move(model), {quantity, false, true}).model.checkpoint);
    }

    /// What `made` has in the place of the new weight, under a name of its own.
    Tensor heir(const recipes::TensorsByName& made, const Descent& descent, const std::string& key) const {
        const auto found = made.find(descent.name);
        if (found == made.end() || found->second.shape != uncast_.at(descent.name).shape) {
            refuse_to_follow(fmt::format("the '{}' of '{}' cannot follow that into '{}'.", key,
                                         descent.parameters.front()->name, descent.name));
        }
        Tensor tensor = found->second;
        tensor.name = fmt::format("optimizer.state.{}.{}", descent.name, key);
        return tensor;
    }

    void follow_moments(const std::string& key, State& followed) {
        const auto moment_of = [&](const Parameter& parameter) {
            const auto moment = parameter.moments.find(key);
            return moment == parameter.moments.end() ? nullptr : &moment->second;
        };
        const auto quantity = is_of_gradients(key) ? recipes::Quantity::moments : recipes::Quantity::other_state;
        std::optional<recipes::TensorsByName> made;
        for (std::size_t i = 0; i < descents_.size(); ++i) {
            const Descent& descent = descents_[i];
            const Tensor* first = moment_of(*descent.parameters.front());
            if (first == nullptr) continue;
            if (!descent.is_intact && !made) made = transformed(quantity, moment_of);
            const Tensor moment = made && !descent.is_intact ? heir(*made, descent, key) : *first;
            for (const Parameter* part : descent.parameters) {
                result_.lineage[moment_of(*part)->name].push_back(moment.name);
            }
            followed.parameters[i].moments.emplace(key, moment);
        }
    }

    void follow_masters(State& followed) {
        const auto master_of = [](const Parameter& parameter) {
            return parameter.master ? &*parameter.master : nullptr;
        };
        const bool has_masters = std::ranges::any_of(state_.parameters, master_of);
        const recipes::TensorsByName made = has_masters ? transformed(recipes::Quantity::weights, master_of) : uncast_;
        const recipes::TensorsByName weights = recipes::tensors_by_name(result_.model.checkpoint);
        for (std::size_t i = 0; i < descents_.size(); ++i) {
            const Descent& descent = descents_[i];
            const Tensor master = heir(made, descent, "master");
            const bool had_one = descent.parameters.front()->master.has_value();
            if (!had_one && width_of(master.dtype) <= width_of(weights.at(descent.name).dtype)) continue;
            followed.parameters[i].master = master;
            for (const Parameter* part : descent.parameters) {
                if (const Tensor* own = master_of(*part)) result_.lineage[own->name].push_back(master.name);
            }
        }
    }

    const State& state_;
    const Model& source_;
    Transformed& result_;
    const Transform& transform_;
    recipes::TensorsByName before_;
    recipes::TensorsByName uncast_;
    std::map<std::string, std::string> tied_;
    std::vector<Descent> descents_;
    bool has_unlike_steps_ = false;
    bool has_unlike_groups_ = false;
};

}  // namespace

bool is_of_gradients(std::string_view key) {
    return key.find("exp_avg") != std::string_view::npos || key.starts_with("momentum") || key == "square_avg" ||
           key == "grad_avg" || key == "exp_inf" || key == "sum";
}

State follow(const State& state, const Model& source, Transformed& result, const Transform& transform,
             bool keeps_masters) {
    return in_context(source.checkpoint.label,
                      [&] { return Follower(state, source, result, transform).follow(keeps_masters); });
}

}  // namespace shardwright::optimizer
