#include "converters/formats/megatron/buckets.h"

#include <algorithm>
#include <map>

#include "converters/formats/megatron/model_parameters.h"
#include "converters/formats/megatron/optimizer_groups.h"
#include "converters/formats/megatron/stored_buckets.h"
#include "core/base/text.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/tensor_assembly.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::megatron {
namespace {

using BucketKinds = std::map<std::string, Tensor>;

/// A box of a weight, and where its state lies.
struct BucketSlice {
    const Tensor* weight;
    Box box;
    const BucketKinds* bucket;
    std::int64_t start;

    void put(const std::string& kind, TensorAssembly& assembly, const Box& region) const {
        assembly.place_flat(bucket->at(kind), {{start}, {volume(box.shape)}}, region, 0);
    }
};

class BucketMap {
public:
    /// It points into `checkpoint`. Throws if the buckets cannot be proven.
    explicit BucketMap(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {
        if (checkpoint.format != "megatron-dist" && checkpoint.format != "nemo") {
            throw Error(ErrorKind::unsupported, "They are in {}, not in a save of Megatron's.", checkpoint.format);
        }
        require_provable(checkpoint.settings);
        chain_ = stored_optimizers(checkpoint);
        parameters_ = parameters_in(checkpoint);
        is_placed_.resize(parameters_.size());
        const bool are_experts_apart = std::ranges::any_of(chain_, &StoredOptimizer::is_of_experts);
        const int tp = tensor_ranks(false).value_or(saved_size("tp"));
        map_ranks(
            false, tp, [](int) { return true; },
            [&](const ModelParameter& parameter) { return !parameter.expert || !are_experts_apart; });
        if (are_experts_apart) map_experts(tensor_ranks(true).value_or(tp), ranks_of(false) / tp);
    }

    [[nodiscard]] std::vector<Value> states() const {
        std::vector<Value> found(chain_.size());
        std::ranges::transform(chain_, found.begin(), &StoredOptimizer::state);
        return found;
    }

    /// Of every trained weight, in their order. With `only_masters`, no moments.
    [[nodiscard]] std::vector<Tensor> state_tensors(bool only_masters) const {
        std::map<const Tensor*, std::vector<Box>> frozen;
        for (std::size_t i = 0; i < parameters_.size(); ++i) {
            if (is_placed_[i]) continue;
            for (const ModelParameter::Part& part : parameters_[i].parts) frozen[part.weight].push_back(part.box);
        }
        std::vector<Tensor> tensors;
        for (const auto& [weight, slices] : slices_) {
            tensors.push_back(masters_of(*weight, frozen[weight]));
            for (const auto& [kind, bucket] : *slices.front().bucket) {
                if (kind != "param" && !only_masters) tensors.push_back(assembled(*weight, kind, frozen[weight]));
            }
        }
        return tensors;
    }

    /// The master weights that further ranks have of a norm or a tied embedding, under the names of their buckets.
    [[nodiscard]] std::vector<Tensor> copies_of_masters() const {
        std::vector<Tensor> tensors;
        for (const BucketSlice& copy : copies_) {
            const Tensor& bucket = copy.bucket->at("param");
            TensorAssembly assembly(bucket.dtype, copy.box.shape);
            copy.put("param", assembly, Box::whole(copy.box.shape));
            tensors.push_back(proven_by(sliced(*copy.weight, copy.box), std::move(assembly).finish(bucket)));
        }
        return tensors;
    }

    [[nodiscard]] Diagnostics notes() const {
        std::vector<std::string> frozen;
        std::vector<std::string> in_stacks;
        for (std::size_t i = 0; i < parameters_.size(); ++i) {
            if (is_placed_[i]) continue;
            frozen.push_back(parameters_[i].name);
            if (slices_.contains(parameters_[i].parts.front().weight)) in_stacks.push_back(parameters_[i].name);
        }
        Diagnostics found{note("buckets-mapped",
                               "The optimizer's buckets are read by parameter, as fully_reshardable has them.{}",
                               frozen.empty() ? "" : fmt::format(" They have no state of {}.", quote_some(frozen)))};
        if (in_stacks.empty()) return found;
        found.push_back(note("frozen-in-stack",
                             "{} had no state, unlike other layers or experts of the same tensors. A Megatron job that "
                             "keeps them frozen loads state by parameter only with "
                             "--no-ckpt-load-validate-sharding-integrity.",
                             quote_some(in_stacks, 1)));
        return found;
    }

private:
    using Ranks = std::map<int, std::vector<StoredBuffer>>;

    [[nodiscard]] int saved_size(std::string_view axis) const {
        const auto found = std::ranges::find(checkpoint_.mesh, axis, &SavedAxis::name);
        return found == checkpoint_.mesh.end() ? 1 : found->size;
    }

    /// By the chunks of a weight that is always cut, since NeMo's strategy may overrule its config, and verl has none.
    [[nodiscard]] std::optional<int> tensor_ranks(bool of_experts) const {
        const auto found = std::ranges::find_if(parameters_, [&](const ModelParameter& parameter) {
            const std::string& name = parameter.name;
            return parameter.expert.has_value() == of_experts && name.find("vision") == std::string::npos &&
                   name.ends_with(of_experts ? ".linear_fc2.weight" : "word_embeddings.weight");
        });
        if (found == parameters_.end()) return std::nullopt;
        return static_cast<int>(found->parts.front().chunks);
    }

    [[nodiscard]] int ranks_of(bool of_experts) const {
        int count = 0;
        for (const StoredOptimizer& optimizer : chain_) {
            if (optimizer.is_of_experts != of_experts || optimizer.ranks.empty()) continue;
            count = std::max(count, optimizer.ranks.rbegin()->first + 1);
        }
        return count;
    }

    void map_experts(int etp, int stages) {
        const int ep =
            saved_size("ep") > 1 ? saved_size("ep") : std::max(ranks_of(true) / etp / std::max(stages, 1), 1);
        std::int64_t experts = 0;
        for (const ModelParameter& parameter : parameters_) {
            experts = std::max(experts, parameter.expert.value_or(-1) + 1);
        }
        for (int place = 0; place < ep; ++place) {
            map_ranks(
                true, etp, [&](int rank) { return rank / etp % ep == place; },
                [&](const ModelParameter& parameter) {
                    return parameter.expert && *parameter.expert * ep / experts == place;
                });
        }
    }

    /// Tensor-parallel ranks have the same parameters in the same places, so only the first of each is searched.
    void map_ranks(bool of_experts, int tp, const std::function<bool(int)>& takes_rank,
                   const std::function<bool(const ModelParameter&)>& may_have) {
        std::vector<std::size_t> numbers;
        std::vector<RankParameter> candidates;
        for (std::size_t i = 0; i < parameters_.size(); ++i) {
            if (!may_have(parameters_[i])) continue;
            numbers.push_back(i);
            candidates.push_back(parameters_[i].on_rank(0, tp));
        }
        give_turns(candidates);

        std::vector<std::vector<const StoredBuffer*>> peers;
        for (const StoredOptimizer& optimizer : chain_) {
            if (optimizer.is_of_experts == of_experts) add_peers(optimizer.ranks, tp, takes_rank, peers);
        }
        std::vector<FlatBuffer> buffers;
        for (const auto& alike : peers) {
            buffers.push_back({{}, alike.front()->dtype});
            for (const BucketKinds& kinds : alike.front()->buckets) buffers.back().buckets.push_back(kinds.at("param"));
        }
        const auto places = find_parameters(candidates, buffers);
        for (std::size_t i = 0; i < places.size(); ++i) {
            for (const FlatPlace& place : places[i]) add_slices(numbers[place.parameter], place, peers[i]);
        }
    }

    /// Adds for each buffer what its `tp` ranks have.
    void add_peers(const Ranks& ranks, int tp, const std::function<bool(int)>& takes_rank,
                   std::vector<std::vector<const StoredBuffer*>>& peers) {
        for (const auto& [rank, buffers] : ranks) {
            const int first = rank - rank % tp;
            for (const int peer : {first, first + (rank + 1) % tp}) {
                if (ranks.contains(peer) && ranks.at(peer).size() == buffers.size()) continue;
                throw Error(ErrorKind::unsupported, "With tp={}, dp_group_idx_{} should have the buffers that {} has.",
                            tp, peer, rank);
            }
        }
        for (const auto& [rank, buffers] : ranks) {
            for (std::size_t i = 0; rank % tp == 0 && takes_rank(rank) && i < buffers.size(); ++i) {
                auto& alike = peers.emplace_back();
                for (int peer = rank; peer < rank + tp; ++peer) alike.push_back(&ranks.at(peer)[i]);
                for (const StoredBuffer* buffer : alike) require_alike(*buffer, buffers[i]);
            }
        }
    }

    void require_alike(const StoredBuffer& buffer, const StoredBuffer& first) {
        for (std::size_t i = 0; i < std::max(buffer.buckets.size(), first.buckets.size()); ++i) {
            const bool is_in_both = i < std::min(buffer.buckets.size(), first.buckets.size());
            const BucketKinds& kinds = i < buffer.buckets.size() ? buffer.buckets[i] : first.buckets[i];
            if (!is_in_both || kinds.at("param").shape != first.buckets[i].at("param").shape) {
                throw Error(ErrorKind::unsupported, "'{}' is unlike that of another tensor-parallel rank.",
                            kinds.at("param").name);
            }
            if (usual_kinds_ == nullptr) usual_kinds_ = &kinds;
            const auto is_alike = [](const auto& a, const auto& b) {
                return a.first == b.first && a.second.dtype == b.second.dtype;
            };
            if (std::ranges::equal(kinds, *usual_kinds_, is_alike)) continue;
            throw Error(ErrorKind::unsupported, "'{}' and '{}' have different state beside them.",
                        kinds.at("param").name, usual_kinds_->at("param").name);
        }
    }

    /// As in Megatron's own save, the first rank's counts where several have the same.
    void add_slices(std::size_t number, const FlatPlace& place, std::span<const StoredBuffer* const> peers) {
        const auto tp = static_cast<int>(peers.size());
        const RankParameter first = parameters_[number].on_rank(0, tp);
        for (int rank = 0; rank < tp; ++rank) {
            RankParameter own = parameters_[number].on_rank(rank, tp);
            std::int64_t start = place.start;
            for (std::size_t i = 0; i < own.slices.size(); ++i) {
                auto& [weight, box] = own.slices[i];
                const bool is_a_copy = is_placed_[number] || (rank > 0 && box == first.slices[i].box);
                const std::int64_t count = volume(box.shape);
                (is_a_copy ? copies_ : slices_[weight])
                    .push_back({weight, std::move(box), &peers[rank]->buckets[place.bucket], start});
                start += count;
            }
        }
        is_placed_[number] = true;
    }

    /// The boxes of `frozen` layers or experts are zeros.
    [[nodiscard]] Tensor assembled(const Tensor& weight, const std::string& kind, std::span<const Box> frozen) const {
        const std::vector<BucketSlice>& slices = slices_.at(&weight);
        const Tensor& bucket = slices.front().bucket->at(kind);
        TensorAssembly assembly(bucket.dtype, weight.shape);
        for (const BucketSlice& slice : slices) slice.put(kind, assembly, slice.box);
        if (!frozen.empty()) {
            TensorComposer composer(bucket.dtype, weight.shape);
            composer.place_zeros(Box::whole(weight.shape));
            const Tensor zeros = std::move(composer).finish({});
            for (const Box& box : frozen) assembly.place(zeros, box, box.origin);
        }
        const std::string name = state_name(kind, weight.name);
        const bool is_told_by_name = role_of(name) == Role::optimizer;
        return std::move(assembly).finish(
            {name, {}, bucket.position, is_told_by_name ? std::nullopt : std::optional(Role::optimizer)});
    }

    /// What was not trained is its own master.
    [[nodiscard]] Tensor masters_of(const Tensor& weight, std::span<const Box> frozen) const {
        Tensor trained = proven_by(weight, assembled(weight, "param", frozen));
        if (frozen.empty()) return trained;
        const Tensor widened = cast(weight, trained.dtype);
        TensorComposer composer(trained.dtype, weight.shape);
        for (const BucketSlice& slice : slices_.at(&weight)) composer.place(trained, slice.box, slice.box.origin);
        for (const Box& box : frozen) composer.place(widened, box, box.origin);
        return std::move(composer).finish(trained);
    }

    const Checkpoint& checkpoint_;
    std::vector<StoredOptimizer> chain_;
    std::vector<ModelParameter> parameters_;
    std::vector<bool> is_placed_;
    const BucketKinds* usual_kinds_ = nullptr;
    /// By weight, and so in the checkpoint's order.
    std::map<const Tensor*, std::vector<BucketSlice>> slices_;
    std::vector<BucketSlice> copies_;
};

bool is_no_fault_of_the_files(const Error& error) {
    return error.kind() == ErrorKind::io || error.ends_the_run();
}

std::string cause_of(const Error& error) {
    return error.causes().empty() ? error.what() : error.causes().front().text;
}

}  // namespace

bool is_bucket(const Tensor& tensor) {
    return tensor.name.find(".bucket_idx_") != std::string::npos && is_of_buckets(tensor.name);
}

bool has_buckets(const Checkpoint& checkpoint) {
    return std::ranges::any_of(checkpoint.tensors, is_bucket);
}

void map_buckets(Checkpoint& checkpoint) {
    if (!has_buckets(checkpoint) || !checkpoint.damage.empty()) return;
    std::erase_if(checkpoint.notices, [](const Diagnostic& notice) { return notice.code == "unproven-state"; });
    std::vector<std::string> buckets;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (is_bucket(tensor)) buckets.push_back(tensor.name);
    }
    try {
        const BucketMap map(checkpoint);
        std::vector<Tensor> state = map.state_tensors(false);
        set_reshardable_optimizers(checkpoint, map.states());
        append(checkpoint.notices, map.notes());
        std::erase_if(checkpoint.tensors, is_bucket);
        std::erase_if(checkpoint.items, [](const Item& item) { return is_of_buckets(item.name); });
        std::ranges::move(state, std::back_inserter(checkpoint.tensors));
    } catch (const Error& error) {
        if (is_no_fault_of_the_files(error)) throw;
        if (error.has("masters-differ")) {
            checkpoint.damage.push_back({fmt::format("{}: {}", checkpoint.label, cause_of(error)), std::move(buckets)});
            return;
        }
        checkpoint.notices.push_back(
            note("unproven-state", "The optimizer's buckets cannot be mapped to parameters. {}", cause_of(error))
                .about(std::move(buckets)));
    }
}

Check check_masters(const Checkpoint& checkpoint, const Engine* engine) {
    if (engine == nullptr) return skipped("masters", "--quick reads no tensor");
    if (!checkpoint.damage.empty()) return skipped("masters", "The checkpoint is damaged");
    std::vector<Tensor> masters;
    std::vector<Finding> findings;
    try {
        const BucketMap map(checkpoint);
        masters = map.state_tensors(true);
        std::ranges::move(map.copies_of_masters(), std::back_inserter(masters));
    } catch (const Error& error) {
        if (is_no_fault_of_the_files(error)) throw;
        if (!error.has("masters-differ")) return skipped("masters", "The buckets cannot be mapped. " + cause_of(error));
        findings.push_back({cause_of(error), error.causes().front().entries.front()});
    }
    std::vector<TensorJob> jobs(masters.size());
    std::ranges::transform(masters, jobs.begin(), [](const Tensor& tensor) { return TensorJob{&tensor}; });
    engine->run(
        "Checking master weights", jobs, [](const Tile&) {},
        [&](std::size_t job, const std::string& message) {
            findings.push_back({message.substr(0, message.find('\n')), masters[job].name});
        });
    std::ranges::sort(findings, {}, &Finding::tensor);
    std::string if_any = "Master weights that are not the saved weights in " + extent_of(findings);
    return verdict("masters", std::move(findings), CheckStatus::fail,
                   "The master weights in the buckets round to the saved weights", std::move(if_any));
}

}  // namespace shardwright::megatron
