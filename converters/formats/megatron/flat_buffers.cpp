#include "converters/formats/megatron/flat_buffers.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <unordered_map>

#include "converters/formats/megatron/common_state.h"
#include "core/analysis/scan.h"
#include "core/base/elastic_thread_pool.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/stepped_source.h"
#include "core/engine/tile_reader.h"
#include "core/tensor/cast.h"
#include "core/tensor/index_at.h"
#include "core/tensor/stretch.h"

namespace shardwright::megatron {
namespace {

constexpr std::int64_t sample_length = 64;

/// The first elements of `box`, rounded to `dtype`, as bytes that are equal where the numbers are.
std::string sample_of(const Tensor& tensor, const Box& box, DType dtype) {
    const Box head = stretch_at(box, 0, sample_length);
    const std::int64_t count = volume(head.shape);
    TileReader reader;
    std::vector<std::byte> rounded(count * width_of(dtype));
    cast_floats(tensor.dtype, dtype, reader.read(tensor, head).data(), rounded.data(), count);
    std::vector<float> numbers(count);
    cast_floats(dtype, DType::float32, rounded.data(), reinterpret_cast<std::byte*>(numbers.data()), count);
    std::ranges::replace_if(numbers, [](float x) { return std::isnan(x); }, std::numeric_limits<float>::quiet_NaN());
    return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(float)};
}

/// Finds parameters by how their saved weights begin.
class SampleIndex {
public:
    explicit SampleIndex(std::span<const RankParameter> parameters) {
        std::vector<std::string> samples(parameters.size());
        overlapped_for(parameters.size(), [&](std::size_t i) {
            if (parameters[i].size() == 0) return;
            const auto& [weight, box] = parameters[i].slices.front();
            if (is_cast_target(weight->dtype)) samples[i] = sample_of(*weight, box, weight->dtype);
        });
        for (std::size_t i = 0; i < samples.size(); ++i) {
            if (samples[i].empty()) continue;
            lengths_.insert(samples[i].size());
            by_sample_[std::move(samples[i])].push_back(i);
        }
    }

    [[nodiscard]] std::vector<std::size_t> starting(const std::string& sample) const {
        std::vector<std::size_t> found;
        for (const std::size_t length : lengths_) {
            const auto known = length <= sample.size() ? by_sample_.find(sample.substr(0, length)) : by_sample_.end();
            if (known != by_sample_.end()) found.insert(found.end(), known->second.begin(), known->second.end());
        }
        return found;
    }

private:
    std::set<std::size_t> lengths_;
    std::unordered_map<std::string, std::vector<std::size_t>> by_sample_;
};

/// Megatron stores a chunk for each parameter and each gap. Empty if the bucket has one for each rank instead.
std::set<std::int64_t> chunk_edges_of(const Tensor& bucket) {
    std::set<std::int64_t> edges{bucket.shape[0]};
    std::set<int> ranks;
    for (const Shard& shard : bucket.source->shards()) {
        edges.insert(shard.box.origin[0]);
        ranks.insert(shard.rank);
    }
    return bucket.source->shards().size() > ranks.size() ? edges : std::set<std::int64_t>();
}

template <typename... Args>
[[noreturn]] void refuse_as_unproven(fmt::format_string<Args...> format, Args&&... args) {
    throw Error(ErrorKind::unsupported, refusal("unproven-state", format, std::forward<Args>(args)...));
}

/// Goes through one buffer. A parameter whose values no other has is an anchor. Between anchors, parameters of equal
/// values are taken as they follow each other in a known order, if just one reading skips the fewest.
class BufferWalk {
public:
    struct Pick {
        FlatPlace place;
        /// The others that it could be by its values.
        std::vector<std::size_t> rivals;
        /// Whether nothing but parameters in their known order lie between it and an anchor.
        bool is_anchored;
    };

    BufferWalk(std::span<const RankParameter> parameters, const SampleIndex& samples, const FlatBuffer& buffer)
        : parameters_(parameters), samples_(samples), buffer_(buffer) {
        for (const Tensor& bucket : buffer.buckets) edges_.push_back(chunk_edges_of(bucket));
    }

    std::vector<Pick> run() && {
        std::vector<Pick> picks;
        Previous previous;
        for (std::optional<Slot> slot = slot_from(0, 0, 0); slot;) {
            if (slot->matches->empty()) refuse_unmatched(*slot, previous);
            const Reading reading = slot->matches->size() == 1 ? Reading{{{*slot, slot->matches->front()}}, 0, true}
                                                               : best_reading(*slot, previous);
            for (const auto& [taken, parameter] : reading.picks) {
                picks.push_back({{parameter, taken.bucket, taken.start}, *taken.matches, reading.is_anchored});
                std::erase(picks.back().rivals, parameter);
            }
            previous = reading.picks.back().second;
            slot = slot_after(reading.picks.back().first, reading.picks.back().second);
        }
        return picks;
    }

private:
    using Previous = std::optional<std::size_t>;

    /// Where a parameter starts.
    struct Slot {
        std::size_t bucket;
        std::int64_t base;  ///< What it is aligned to. Not 0 where several buckets lie end to end.
        std::int64_t start;
        const std::vector<std::size_t>* matches;
    };

    struct Reading {
        std::vector<std::pair<Slot, std::size_t>> picks;
        std::int64_t skipped = 0;
        bool is_anchored = false;
    };

    /// What counts as skipped between two parameters whose order is not known, and before a slot that nothing matches.
    static constexpr std::int64_t unrelated = std::int64_t{1} << 32;
    static constexpr std::int64_t dead_end = unrelated << 8;

    [[nodiscard]] bool fits(std::size_t parameter, std::size_t bucket, std::int64_t start) const {
        const RankParameter& own = parameters_[parameter];
        const std::int64_t end = start + own.size();
        const std::set<std::int64_t>& edges = edges_[bucket];
        return end > start && own.slices.front().weight->dtype == buffer_.dtype &&
               end <= buffer_.buckets[bucket].shape[0] &&
               (edges.empty() || (edges.contains(start) && edges.contains(end)));
    }

    [[nodiscard]] std::vector<std::size_t> alike_at(std::size_t bucket, std::int64_t start) const {
        const Tensor& masters = buffer_.buckets[bucket];
        if (start >= masters.shape[0]) return {};
        return samples_.starting(sample_of(masters, {{start}, {masters.shape[0] - start}}, buffer_.dtype));
    }

    const std::vector<std::size_t>* matches_at(std::size_t bucket, std::int64_t start) {
        const auto [known, is_new] = matches_.try_emplace({bucket, start});
        if (is_new) {
            known->second = alike_at(bucket, start);
            std::erase_if(known->second, [&](std::size_t parameter) { return !fits(parameter, bucket, start); });
        }
        return &known->second;
    }

    /// Where buckets lie end to end, their gaps are zeros.
    [[nodiscard]] bool is_gap(std::size_t bucket, std::int64_t begin, std::int64_t end) const {
        if (begin == end) return true;
        const std::string sample = sample_of(buffer_.buckets[bucket], {{begin}, {end - begin}}, buffer_.dtype);
        return sample.find_first_not_of('\0') == std::string::npos;
    }

    /// Nothing at the end of the buffer.
    std::optional<Slot> slot_from(std::size_t bucket, std::int64_t base, std::int64_t end) {
        for (; bucket < buffer_.buckets.size(); ++bucket, base = end = 0) {
            const std::int64_t length = buffer_.buckets[bucket].shape[0];
            const std::int64_t start = base + (end - base + bucket_alignment - 1) / bucket_alignment * bucket_alignment;
            const Slot aligned{bucket, base, start, matches_at(bucket, start)};
            if (edges_[bucket].empty() && !matches_at(bucket, end)->empty() &&
                (aligned.matches->empty() || !is_gap(bucket, end, std::min(start, length)))) {
                return Slot{bucket, end, end, matches_at(bucket, end)};
            }
            // The bucket before a tied embedding ends with the gap.
            if (end != length && start != length) return aligned;
        }
        return std::nullopt;
    }

    std::optional<Slot> slot_after(const Slot& slot, std::size_t parameter) {
        return slot_from(slot.bucket, slot.base, slot.start + parameters_[parameter].size());
    }

    /// A buffer has its parameters in reverse. Negative if `second` cannot follow `first`.
    [[nodiscard]] std::int64_t skipped_between(std::size_t first, std::size_t second, std::size_t order) const {
        const RankParameter& a = parameters_[first];
        const RankParameter& b = parameters_[second];
        if (a.turns.empty() || b.turns.empty() || a.module != b.module) return unrelated;
        return a.turns[order] - b.turns[order] - 1;
    }

    [[nodiscard]] std::optional<std::size_t> nearest_after(std::size_t last, std::span<const std::size_t> choice,
                                                           std::size_t order) const {
        std::optional<std::size_t> nearest;
        std::int64_t least = unrelated;
        for (const std::size_t parameter : choice) {
            const std::int64_t skipped = skipped_between(last, parameter, order);
            if (skipped < 0 || skipped >= least) continue;
            nearest = parameter;
            least = skipped;
        }
        return nearest;
    }

    [[nodiscard]] bool has_known_order(const Slot& slot) const {
        return std::ranges::none_of(*slot.matches, [&](std::size_t i) { return parameters_[i].turns.empty(); });
    }

    /// Takes `slot` for `parameter`, and goes on in `order` up to the next anchor. Nothing if an anchor contradicts it.
    std::optional<Reading> reading_from(Slot slot, std::size_t parameter, Previous previous, std::size_t order) {
        const std::int64_t before = previous ? skipped_between(*previous, parameter, order) : 0;
        if (before < 0) return std::nullopt;
        Reading reading{{{slot, parameter}}};
        std::optional<Slot> next = slot_after(slot, parameter);
        for (; next && next->matches->size() > 1 && has_known_order(*next); next = slot_after(slot, parameter)) {
            const std::optional<std::size_t> nearest = nearest_after(parameter, *next->matches, order);
            if (!nearest) break;
            reading.skipped += skipped_between(parameter, *nearest, order);
            reading.picks.emplace_back(slot = *next, parameter = *nearest);
        }
        std::int64_t after = 0;
        if (next) after = next->matches->empty() ? dead_end : unrelated;
        if (next && next->matches->size() == 1) after = skipped_between(parameter, next->matches->front(), order);
        if (after < 0) return std::nullopt;
        reading.is_anchored = reading.skipped == 0 && ((previous && before == 0) || (next && after == 0));
        reading.skipped += before + after;
        return reading;
    }

    Reading best_reading(const Slot& slot, Previous previous) {
        if (!has_known_order(slot)) refuse_choice(slot);
        const auto have_same_picks = [](const Reading& a, const Reading& b) {
            return std::ranges::equal(a.picks, b.picks,
                                      [](const auto& x, const auto& y) { return x.second == y.second; });
        };
        Reading best{.picks = {}, .skipped = std::numeric_limits<std::int64_t>::max()};
        bool is_tied = false;
        for (const std::size_t parameter : *slot.matches) {
            for (std::size_t order = 0; order < parameters_[parameter].turns.size(); ++order) {
                std::optional<Reading> reading = reading_from(slot, parameter, previous, order);
                if (!reading || reading->skipped > best.skipped) continue;
                is_tied = reading->skipped == best.skipped && (is_tied || !have_same_picks(*reading, best));
                best = std::move(*reading);
            }
        }
        // After a dead end, the slot that nothing matches is what the user has to hear of.
        if (best.picks.empty() || (best.skipped < dead_end && (is_tied || best.skipped >= 2 * unrelated))) {
            refuse_choice(slot);
        }
        return best;
    }

    [[noreturn]] void refuse_choice(const Slot& slot) const {
        std::vector<std::string> names;
        for (const std::size_t parameter : *slot.matches) names.push_back(parameters_[parameter].name);
        refuse_as_unproven("{} begin with equal values, and no known order tells which is at element {} of '{}'.",
                           quote_some(names), slot.start, buffer_.buckets[slot.bucket].name);
    }

    [[noreturn]] void refuse_unmatched(const Slot& slot, Previous previous) const {
        const std::string& bucket = buffer_.buckets[slot.bucket].name;
        if (const auto alike = alike_at(slot.bucket, slot.start); alike.size() == 1) {
            refuse_as_unproven("'{}' begins at element {} of '{}', but does not end where a chunk does.",
                               parameters_[alike.front()].name, slot.start, bucket);
        }
        std::vector<std::size_t> fitting;
        for (std::size_t i = 0; i < parameters_.size(); ++i) {
            if (fits(i, slot.bucket, slot.start)) fitting.push_back(i);
        }
        if (fitting.empty()) {
            refuse_as_unproven("No saved weight of {} has the size of what begins at element {} of '{}'.",
                               name_of(buffer_.dtype), slot.start, bucket);
        }
        const std::optional<std::size_t> due = previous ? nearest_after(*previous, fitting, 0) : std::nullopt;
        throw Error(ErrorKind::damaged,
                    refusal("masters-differ",
                            "The master weights at element {} of '{}' round to no saved weight of their size, such as "
                            "'{}'. One of the two is damaged, or they are of different steps.",
                            slot.start, bucket, parameters_[due.value_or(fitting.back())].name)
                        .about({bucket}));
    }

    std::span<const RankParameter> parameters_;
    const SampleIndex& samples_;
    const FlatBuffer& buffer_;
    std::vector<std::set<std::int64_t>> edges_;
    std::map<std::pair<std::size_t, std::int64_t>, std::vector<std::size_t>> matches_;
};

/// What the order has chosen must be chosen once. Away from an anchor, it must also leave no rival without a place,
/// since that might be the one that was trained.
void require_sure_choices(std::span<const RankParameter> parameters,
                          const std::vector<std::vector<BufferWalk::Pick>>& buffers) {
    std::vector<int> uses(parameters.size());
    for (const auto& picks : buffers) {
        std::set<std::size_t> own;
        for (const BufferWalk::Pick& pick : picks) {
            ++uses[pick.place.parameter];
            if (own.insert(pick.place.parameter).second) continue;
            refuse_as_unproven("One buffer has the values of '{}' twice.", parameters[pick.place.parameter].name);
        }
    }
    for (const auto& picks : buffers) {
        for (const auto& [place, rivals, is_anchored] : picks) {
            const auto unplaced = std::ranges::find(rivals, 0, [&](std::size_t rival) { return uses[rival]; });
            if (rivals.empty() || (uses[place.parameter] == 1 && (is_anchored || unplaced == rivals.end()))) continue;
            refuse_as_unproven("'{}' and '{}' begin with equal values, and no known order tells them apart.",
                               parameters[place.parameter].name,
                               parameters[unplaced != rivals.end() ? *unplaced : rivals.front()].name);
        }
    }
}

class ProvenSource final : public SteppedSource {
public:
    ProvenSource(Tensor weight, const Tensor& masters) : SteppedSource(masters.source), weight_(std::move(weight)) {}

private:
    void add_steps(const Box& box, TileProgram& program) const override {
        const auto refuse_element = [this, box](std::int64_t position) { refuse(index_at(box, position)); };
        program.steps.emplace_back(RoundingCheck{Operand::of(weight_, box), refuse_element, weight_.dtype});
    }

    [[noreturn]] void refuse(const Dims& index) const {
        const auto holder = std::ranges::find_if(shards(), [&](const Shard& shard) {
            return intersect(shard.box, {index, Dims(index.size(), 1)}).has_value();
        });
        throw Error(ErrorKind::damaged,
                    refusal("masters-differ",
                            "{}: the master weight {} does not round to that element of '{}'. One of the two is "
                            "damaged, or they are of different steps.",
                            holder->file->label(), format_index(index), weight_.name)
                        .with({"weights-only", "", "Leave the training state out"}));
    }

    Tensor weight_;
};

}  // namespace

std::int64_t RankParameter::size() const {
    std::int64_t count = 0;
    for (const Slice& slice : slices) count += volume(slice.box.shape);
    return count;
}

void require_provable(ValueRef args) {
    for (const char* setting : {"moe_mlp_glu_interleave_size", "moe_shared_expert_glu_interleave_size",
                                "gtp_weight_remat_size", "expert_gtp_weight_remat_size"}) {
        if (size_in(args, setting).value_or(1) == 1) continue;
        refuse_as_unproven("With {}, the optimizer's rows are not in the order of the saved weights.", setting);
    }
    const ValueRef dtype = args.plain().find("main_params_dtype");
    if (flag_in(args, "use_precision_aware_optimizer") == true && dtype &&
        describe(dtype, 200).find("float16") != std::string::npos) {
        refuse_as_unproven("With a main_params_dtype of 16 bits, master weights need not round to the saved ones.");
    }
}

std::vector<std::vector<FlatPlace>> find_parameters(std::span<const RankParameter> parameters,
                                                    std::span<const FlatBuffer> buffers) {
    for (const FlatBuffer& buffer : buffers) {
        for (const Tensor& bucket : buffer.buckets) {
            if (bucket.shape.size() != 1 || !is_cast_target(bucket.dtype)) {
                refuse_as_unproven(
                    "'{}' is {} {}, not a vector of master weights that could be held to the saved ones.", bucket.name,
                    name_of(bucket.dtype), format_shape(bucket.shape));
            }
            if (is_cast_target(buffer.dtype)) continue;
            refuse_as_unproven("'{}' is of quantised parameters, which its master weights do not round to.",
                               bucket.name);
        }
    }
    const SampleIndex samples(parameters);
    std::vector<std::vector<BufferWalk::Pick>> picks(buffers.size());
    overlapped_for(buffers.size(),
                   [&](std::size_t i) { picks[i] = BufferWalk(parameters, samples, buffers[i]).run(); });
    require_sure_choices(parameters, picks);

    std::vector<std::vector<FlatPlace>> places(buffers.size());
    for (std::size_t i = 0; i < buffers.size(); ++i) {
        for (const BufferWalk::Pick& pick : picks[i]) places[i].push_back(pick.place);
    }
    return places;
}

Tensor proven_by(const Tensor& weight, Tensor masters) {
    masters.source = std::make_shared<ProvenSource>(weight, masters);
    return masters;
}

}  // namespace shardwright::megatron
