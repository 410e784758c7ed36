#include "converters/formats/megatron/rank_merge.h"

#include <algorithm>
#include <map>
#include <set>

#include "converters/formats/megatron/rank_parts.h"
#include "converters/formats/replicas.h"
#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/checkpoint/tensor_assembly.h"

namespace shardwright::megatron {
namespace {

/// Parts with the same place stand for the same elements.
auto place_of(const RankPart& part, bool is_cut) {
    return std::tuple(part.name.layer, part.name.expert, is_cut ? part.tp_index : 0);
}

/// Whether any of `parts` differs from the one of `firsts` that has its place.
bool any_differs(const std::vector<RankPart>& firsts, const std::vector<RankPart>& parts, bool is_cut) {
    std::map<std::tuple<std::int64_t, std::optional<std::int64_t>, int>, const Tensor*> by_place;
    for (const RankPart& part : firsts) by_place.emplace(place_of(part, is_cut), part.tensor);
    return std::ranges::any_of(parts, [&](const RankPart& part) {
        const auto first = by_place.find(place_of(part, is_cut));
        return first != by_place.end() && first->second != part.tensor && copies_differ(*first->second, *part.tensor);
    });
}

/// The first of the parts of each layer and expert and, if the parameter `is_cut`, of each tensor-parallel rank.
std::vector<RankPart> without_copies(std::vector<RankPart> parts, bool is_cut) {
    std::set<std::tuple<std::int64_t, std::optional<std::int64_t>, int>> places;
    std::erase_if(parts, [&](const RankPart& part) { return !places.insert(place_of(part, is_cut)).second; });
    return parts;
}

class Merger {
public:
    Merger(const ModelFacts& facts, Checkpoint& checkpoint) : facts_(facts), checkpoint_(checkpoint) {}

    JoinedState run(std::vector<RankPart> parts, bool has_every_stage) && {
        std::vector<std::string> names;
        std::int64_t layers = 0;
        for (RankPart& part : parts) {
            if (part.name.block == "decoder.layers.") layers = std::max(layers, part.name.layer + 1);
            std::string name = part.logical_name(part.name.key);
            if (part.holder->is_dense_replica && !part.is_of_experts()) {
                dense_replicas_[name].push_back(std::move(part));
                continue;
            }
            if (!groups_.contains(name)) names.push_back(name);
            groups_[name].push_back(std::move(part));
        }
        for (const std::string& name : names) {
            try {
                add(name, groups_.at(name));
            } catch (const Error& error) {
                checkpoint_.damage.push_back(
                    {fmt::format("{}: '{}' cannot be joined: {}.", checkpoint_.label, name, error.what()), {name}});
            }
        }
        if (!has_every_stage) {
            withdraw_tensors("a whole stage or expert rank is missing");
        } else if (layers > 0 && facts_.layers && layers != facts_.layers) {
            withdraw_tensors(
                fmt::format("its files hold {} layers and its args give {}", layers, facts_.layers.value_or(0)));
        }
        report_differing_copies(checkpoint_, differing_);
        report_unknown_splits();
        return std::move(state_);
    }

private:
    void withdraw_tensors(std::string_view cause) {
        Damage& damage = checkpoint_.damage.emplace_back();
        damage.kind = DamageKind::coverage;
        damage.message = fmt::format("{}: the model's tensors cannot be joined, since {}.", checkpoint_.label, cause);
        for (const Tensor& tensor : checkpoint_.tensors) damage.names.push_back(tensor.name);
        checkpoint_.tensors.clear();
    }

    void report_unknown_splits() {
        if (!kept_apart_.empty()) {
            checkpoint_.notices.push_back(
                harm("ranks-not-joined",
                     "{}: it is not known how the ranks divide some parameters, so each rank's part is a tensor of "
                     "its own, which no model loads: {}.",
                     checkpoint_.label, quote_some(kept_apart_))
                    .about(kept_apart_));
        }
        if (taken_for_copies_.empty()) return;
        checkpoint_.notices.push_back(
            warning("taken-for-copies",
                    "It is not known how the ranks divide {}. All hold the same, so it is listed once.",
                    quote_some(taken_for_copies_))
                .about(taken_for_copies_));
    }

    [[nodiscard]] bool is_tied_copy(const std::string& name, const std::vector<RankPart>& parts) const {
        const auto embedding = groups_.find("embedding.word_embeddings.weight");
        if (!facts_.is_tied || name != "output_layer.weight" || embedding == groups_.end()) return false;
        return std::ranges::equal(
            parts, std::span(embedding->second).first(std::min(parts.size(), embedding->second.size())),
            [](const RankPart& a, const RankPart& b) { return !copies_differ(*a.tensor, *b.tensor); });
    }

    void add(const std::string& name, const std::vector<RankPart>& parts) {
        if (is_tied_copy(name, parts)) {
            omit(checkpoint_.omissions, "the last stage's copy of the tied embedding", name, Omission::Kind::redundant);
            return;
        }
        // Experts that are fused into one tensor differ between expert ranks, whatever the tensor is called.
        const ParameterName& first = parts.front().name;
        const Split split = parts.front().is_of_experts() && !first.expert ? Split::unknown : split_of(first.key);
        std::optional<std::size_t> axis;
        if (split == Split::rows || split == Split::columns) axis = split == Split::rows ? 0 : 1;
        const std::vector<RankPart> firsts = without_copies(parts, axis.has_value());
        const bool does_any_differ = any_differs(firsts, parts, axis.has_value());
        const bool is_unknown = split == Split::unknown && !may_differ_by_rank(name);
        if (is_unknown && does_any_differ) {
            keep_apart(name, parts);
            return;
        }
        const std::vector<RankPart> copies = copies_of(name, firsts);
        if (does_any_differ || any_differs(firsts, copies, axis.has_value())) differing_.push_back(name);
        if (is_unknown && firsts.size() < parts.size()) taken_for_copies_.push_back(name);
        join(name, firsts, axis, copies);
    }

    /// The parts that repeat `firsts`: on other tensor-parallel and expert ranks, and on the last stage if it is tied.
    [[nodiscard]] std::vector<RankPart> copies_of(const std::string& name, const std::vector<RankPart>& firsts) const {
        std::set<const Tensor*> used;
        for (const RankPart& part : firsts) used.insert(part.tensor);
        const Tensor& model = *firsts.front().tensor;
        std::vector<RankPart> copies;
        const auto take = [&](const std::string& key) {
            for (const auto* groups : {&groups_, &dense_replicas_}) {
                if (!groups->contains(key)) continue;
                std::ranges::copy_if(groups->at(key), std::back_inserter(copies), [&](const RankPart& part) {
                    const Tensor& copy = *part.tensor;
                    return !used.contains(&copy) && copy.dtype == model.dtype && copy.shape == model.shape;
                });
            }
        };
        take(name);
        if (facts_.is_tied && name == "embedding.word_embeddings.weight") take("output_layer.weight");
        return copies;
    }

    void keep_apart(const std::string& name, const std::vector<RankPart>& parts) {
        std::map<std::string, std::vector<RankPart>> by_rank;
        for (const RankPart& part : parts) {
            std::string own = fmt::format("{}.tp_{}", name, part.holder->tp);
            if (part.name.block.empty() && facts_.pp > 1) own += fmt::format("_pp_{}", part.holder->pp);
            if (part.name.block.empty() && part.holder->chunks.size() > 1) own += fmt::format("_chunk_{}", part.chunk);
            if (part.is_of_experts() && !part.name.expert) own += fmt::format("_ep_{}", part.holder->ep);
            by_rank[own].push_back(part);
        }
        for (const auto& [own, held] : by_rank) {
            join(own, held, std::nullopt);
            kept_apart_.push_back(own);
        }
    }

    /// A gated MLP's first layer has twice the rows that its second has columns. Each rank holds its gate rows and
    /// then its up rows, while the whole has all gate rows first.
    [[nodiscard]] bool is_gated(const RankPart& part) const {
        const std::string key = second_layer_of(part.name.key);
        if (key.empty()) return false;
        const auto second = groups_.find(part.logical_name(key));
        if (second == groups_.end() && part.tp_count == 1) return false;
        if (second == groups_.end() || second->second.front().tensor->shape.size() != 2) {
            throw Error(ErrorKind::unsupported, "without '{}' it cannot be told whether it is gated", key);
        }
        return part.tensor->shape.front() == checked_multiply(2, second->second.front().tensor->shape.back());
    }

    /// `axis` is the one that tensor parallelism cuts, if any.
    void join(const std::string& name, const std::vector<RankPart>& parts, std::optional<std::size_t> axis,
              const std::vector<RankPart>& copies = {}) {
        checkpoint_.tensors.push_back(joined(name, parts, axis, copies));
        std::map<std::string, std::vector<RankPart>> by_key;
        for (const RankPart& part : parts) {
            const auto state = part.holder->optimizer.find({part.chunk, part.tensor->name});
            if (state == part.holder->optimizer.end()) continue;
            for (const auto& [key, tensor] : state->second) by_key[key].emplace_back(part).tensor = &tensor;
        }
        // As in Megatron's own save by parameter, the first rank's state stands for that of its replicas.
        for (const auto& [key, held] : by_key) {
            if (held.size() < parts.size()) {
                state_.incomplete.push_back(name);
                return;
            }
            state_.tensors.push_back(joined(fmt::format("optimizer.state.{}.{}", key, name), held, axis, {}));
        }
    }

    [[nodiscard]] Tensor joined(const std::string& name, const std::vector<RankPart>& parts,
                                std::optional<std::size_t> axis, const std::vector<RankPart>& copies) const {
        const Tensor& model = *parts.front().tensor;
        if (axis && *axis >= model.shape.size()) {
            throw Error(ErrorKind::damaged, "its shape is {}", format_shape(model.shape));
        }
        const std::int64_t halves = axis && is_gated(parts.front()) ? 2 : 1;
        Dims shape = parts.front().place_in_stack();
        for (const RankPart& part : parts) {
            std::ranges::transform(shape, part.place_in_stack(), shape.begin(),
                                   [](auto a, auto b) { return std::max(a, b); });
        }
        for (std::int64_t& last : shape) ++last;
        const std::size_t stacked = shape.size();
        shape.insert(shape.end(), model.shape.begin(), model.shape.end());
        if (axis) shape[stacked + *axis] = checked_multiply(model.shape[*axis], parts.front().tp_count);

        TensorAssembly assembly(model.dtype, shape);
        const auto put = [&](const RankPart& part, auto place) {
            Dims origin = part.place_in_stack();
            origin.resize(shape.size());
            for (std::int64_t half = 0; half < halves; ++half) {
                const Box piece = axis ? chunk(Box::whole(model.shape), *axis, half, halves) : Box::whole(model.shape);
                if (axis) origin[stacked + *axis] = (half * part.tp_count + part.tp_index) * piece.shape[*axis];
                (assembly.*place)(*part.tensor, piece, origin, part.holder->rank);
            }
        };
        for (const RankPart& part : parts) {
            if (part.tensor->shape != model.shape) {
                throw Error(ErrorKind::damaged, "one rank's part is {} and another's {}", format_shape(model.shape),
                            format_shape(part.tensor->shape));
            }
            put(part, &TensorAssembly::place);
        }
        for (const RankPart& copy : copies) put(copy, &TensorAssembly::place_replica);
        return std::move(assembly).finish({name, {}, checkpoint_.tensors.size()});
    }

    const ModelFacts& facts_;
    Checkpoint& checkpoint_;
    std::map<std::string, std::vector<RankPart>> groups_;  ///< By logical name.
    std::map<std::string, std::vector<RankPart>> dense_replicas_;
    JoinedState state_;
    std::vector<std::string> differing_;
    std::vector<std::string> kept_apart_;
    std::vector<std::string> taken_for_copies_;
};

}  // namespace

JoinedState merge_ranks(const std::vector<RankState>& ranks, const ModelFacts& facts, Checkpoint& checkpoint) {
    std::set<std::pair<int, int>> stages;
    for (const RankState& rank : ranks) stages.emplace(rank.pp, rank.ep);
    return Merger(facts, checkpoint)
        .run(parts_of(ranks, facts), std::ssize(stages) == std::int64_t{facts.pp} * facts.ep);
}

}  // namespace shardwright::megatron
