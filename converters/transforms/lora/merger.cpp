#include "converters/transforms/lora/merger.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "converters/model/config_json.h"
#include "converters/transforms/lora/dora.h"
#include "converters/transforms/lora/new_head.h"
#include "converters/transforms/lora/probes.h"
#include "converters/transforms/lora/rounding.h"
#include "converters/transforms/lora/ties.h"
#include "converters/transforms/lora/training_faults.h"
#include "converters/transforms/quantize/dequantize.h"
#include "converters/transforms/translate/hf_head.h"
#include "converters/transforms/translate/hf_names.h"
#include "core/base/text.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/cut_like.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::lora {
namespace {

/// All that happens to one tensor.
struct Draft {
    Tensor start;  ///< The base's, or what replaces it.
    DType dtype;
    std::vector<Change> changes = {};
    std::vector<Contribution> contributions = {};
    const Replacement* whole = nullptr;
    const Replacement* rows = nullptr;
    const Update* latest = nullptr;
};

Tensor with_rows(const Tensor& tensor, const Replacement& replacement) {
    std::map<std::int64_t, std::int64_t> sources;
    for (std::int64_t i = 0; i < std::ssize(replacement.rows); ++i) {
        const std::int64_t row = replacement.rows[i];
        if (row >= 0 && row < tensor.shape[0] && sources.emplace(row, i).second) continue;
        throw Error(ErrorKind::usage,
                    "Its token {} is listed twice, or is not among the {} rows of '{}'. If the vocabulary grew, save "
                    "the adapter with save_embedding_layers=True.",
                    row, tensor.shape[0], tensor.name);
    }
    const Tensor old_rows = cast(tensor, DType::float32);
    const Tensor new_rows = cast(replacement.value, DType::float32);
    TensorComposer composer(DType::float32, tensor.shape);
    std::int64_t next = 0;
    const auto keep_until = [&](std::int64_t end) {
        composer.place(old_rows, {{next, 0}, {end - next, tensor.shape[1]}}, {next, 0});
    };
    for (const auto& [row, source] : sources) {
        keep_until(row);
        composer.place(new_rows, {{source, 0}, {1, tensor.shape[1]}}, {row, 0});
        next = row + 1;
    }
    keep_until(tensor.shape[0]);
    return std::move(composer).finish(tensor);
}

/// What the model computes in, if that has 16 bits.
DType dequantized_type(const ModelConfig& config) {
    for (const char* key : {"dtype", "torch_dtype"}) {
        if (config.value(key) == "float16") return DType::float16;
    }
    return DType::bfloat16;
}

void add_once(Diagnostics& to, const Diagnostics& notices) {
    for (const Diagnostic& notice : notices) {
        if (std::ranges::count(to, notice) == 0) to.push_back(notice);
    }
}

Model dequantized(Model model) {
    dequantize(model, DType::float32);
    return model;
}

class Merger {
public:
    Merger(Model base, SavedNames names, std::span<const Adapter> adapters, const MergeOptions& options,
           bool is_whole_model)
        : adapters_(adapters),
          options_(options),
          quantized_(quantized_names(base.checkpoint)),
          merge_{dequantized(std::move(base)), {}, {}, {}},
          weights_(merge_.model, std::move(names), options.renaming, is_whole_model) {}

    Merge run() && {
        Report& plan = merge_.plan;
        for (const Adapter& adapter : adapters_) {
            edits_.push_back(edits_of(adapter, weights_));
            if (edits_.back().unmergeable.empty()) require_finite_factors(adapter.checkpoint);
            // In a save of a model with its adapter, the other tensors are the base itself.
            if (adapter.checkpoint.label == merge_.model.checkpoint.label) edits_.back().replacements.clear();
            plan.adapters.push_back(
                {adapter.checkpoint.label, edits_.back().kind, adapter.scale, adapter.checkpoint.tensors.size()});
        }
        plan.notices = weights_.name_notices();
        ties_ = ties_of(weights_, edits_);
        std::vector<bool> replaces(edits_.size());
        for (std::size_t i = 0; i < edits_.size(); ++i) replaces[i] = add_replacements(i);
        for (std::size_t i = 0; i < edits_.size(); ++i) {
            Edits& edits = edits_[i];
            for (const Update& update : edits.updates) {
                edits.attempt(update.tensor, [&] { add_update(i, update); });
            }
            if (edits.unmergeable.empty() && !replaces[i]) {
                refuse_untrained(adapters_[i], edits.updates, options_.engine);
                if (edits_.size() > 1) refuse_negligible(i);
            }
            for (const UnmergeableTensor& misfit : edits.unmergeable) plan.unmergeable.emplace_back(misfit).adapter = i;
            add_once(plan.notices, edits.notices);
        }
        edits_.clear();  // With a tensor for each expert, these take tens of megabytes.
        finish_tensors();
        correct_config();
        return std::move(merge_);
    }

private:
    static std::set<std::string> quantized_names(const Checkpoint& base) {
        std::set<std::string> names;
        for (const Tensor& tensor : base.tensors) {
            if (!tensor.quantized_with.empty()) names.insert(tensor.name);
        }
        return names;
    }

    [[nodiscard]] DType result_type(const Tensor& weight) const {
        if (kind_of(weight.dtype) != NumberKind::floating) return weight.dtype;
        return options_.dtype.value_or(quantized_.contains(weight.name) ? dequantized_type(weights_.config())
                                                                        : weight.dtype);
    }

    Draft& draft_of(const Tensor& weight) {
        const std::size_t index = ties_.owners[weights_.index_of(weight)];
        const Tensor& owner = weights_.tensors()[index];
        return drafts_.try_emplace(index, Draft{owner, result_type(owner)}).first->second;
    }

    /// Returns whether any differs from what it replaces.
    bool add_replacements(std::size_t adapter) {
        Edits& edits = edits_[adapter];
        std::ranges::stable_partition(edits.replacements, [](const Replacement& one) { return one.rows.empty(); });
        bool differs = false;
        for (const Replacement& replacement : edits.replacements) {
            edits.attempt(replacement.value.name, [&] {
                add_replacement(adapter, replacement, *replacement.weight, differs);
                if (const Tensor* twin = twin_of(*replacement.weight)) {
                    add_replacement(adapter, replacement, *twin, differs);
                }
            });
        }
        if (differs && adapters_[adapter].scale != 1) {
            edits.notices.push_back(warning("scale-partial",
                                            "The scale does not apply to the tensors that {} replaces whole.",
                                            adapters_[adapter].checkpoint.label));
        }
        return differs;
    }

    /// The tensor that was one with `weight` until the updates, or null.
    [[nodiscard]] const Tensor* twin_of(const Tensor& weight) const {
        if (ties_.head != Ties::Head::updated_apart) return nullptr;
        if (&weight == weights_.head()) return weights_.embedding();
        return &weight == weights_.embedding() ? weights_.head() : nullptr;
    }

    void add_replacement(std::size_t adapter, const Replacement& replacement, const Tensor& weight, bool& differs) {
        Draft& draft = draft_of(weight);
        const Replacement*& earlier = replacement.rows.empty() ? draft.whole : draft.rows;
        if (earlier != nullptr) {
            if (earlier->rows == replacement.rows && have_same_elements(earlier->value, replacement.value)) return;
            throw Error(ErrorKind::usage, "It replaces '{}', which an earlier '{}' replaces with other values.",
                        draft.start.name, earlier->value.name);
        }
        if (replacement.rows.empty() && draft.rows != nullptr) {
            throw Error(ErrorKind::usage,
                        "It would undo the rows that an earlier adapter replaces. Name this one first.");
        }
        Tensor value = replacement.rows.empty() ? replacement.value : with_rows(draft.start, replacement);
        std::ignore = cast(value, draft.dtype);
        if (adapters_[adapter].scale < 0 && !have_same_elements(draft.start, value)) {
            throw Error(ErrorKind::usage, "It replaces '{}' whole, which a negative --scale cannot undo.",
                        draft.start.name);
        }
        if (!have_same_elements(cast(draft.start, draft.dtype), value)) {
            // A mask, for one, is infinite in the base too.
            if (!is_finite(replacement.value) && is_finite(draft.start)) {
                throw Error(ErrorKind::damaged, "It has infinite or NaN values. Did training diverge?");
            }
            differs = true;
            merge_.replaced.insert(draft.start.name);
        }
        static_cast<Entry&>(value) = static_cast<const Entry&>(draft.start);
        draft.start = cut_like(std::move(value), draft.start);
        draft.contributions.push_back({adapter, replacement.rows.empty() ? "replaced" : "rows replaced"});
        earlier = &replacement;
    }

    void add_update(std::size_t adapter, const Update& update) {
        const Tensor& weight = *update.weight;
        if (kind_of(weight.dtype) != NumberKind::floating || width_of(weight.dtype) == 1) {
            throw Error(ErrorKind::unsupported,
                        "'{}' is {}, so it is quantised, but not with scales that are known here. Merge into the model "
                        "as it was before quantisation.",
                        weight.name, name_of(weight.dtype));
        }
        const double scale = adapters_[adapter].scale;
        if (update.magnitude && scale < 0) {
            throw Error(ErrorKind::usage, "DoRA gives each row a new length, which a negative --scale cannot undo.");
        }
        if (update.magnitude && scale != 1) {
            add_once(edits_[adapter].notices,
                     {warning("scale-partial",
                              "The scale multiplies only the low-rank part of {}. DoRA's magnitudes apply in full.",
                              adapters_[adapter].checkpoint.label)});
        }
        Draft& draft = draft_of(weight);
        if (draft.latest != nullptr && draft.contributions.back().adapter == adapter &&
            is_same_update(*draft.latest, update)) {
            has_tied_update_ = true;
            return;
        }
        LowRank product = update.product;
        product.scale = static_cast<float>(product.scale * scale);
        std::ignore = updated(draft.start, {product}, DType::float32);  // Checks the shapes.
        draft.changes.emplace_back(product);
        Contribution contribution{adapter, "LoRA", product.first.shape.back(), product.scale};
        if (update.is_bias) contribution = {adapter, "bias", 0, product.scale};
        if (update.magnitude) {
            contribution.kind = "DoRA";
            const Tensor direction = updated(draft.start, draft.changes, DType::float32);
            draft.changes.emplace_back(rescaling(direction, *update.magnitude, options_.engine));
        }
        draft.contributions.push_back(std::move(contribution));
        draft.latest = &update;
    }

    /// The figures are those of all adapters together, so they cannot show that one of them does nothing.
    void refuse_negligible(std::size_t adapter) {
        const std::vector<Update>& updates = edits_[adapter].updates;
        for (const Update& update : updates) {
            if (update.magnitude) return;
            const Draft& draft = draft_of(*update.weight);
            LowRank product = update.product;
            product.scale = static_cast<float>(product.scale * adapters_[adapter].scale);
            if (!have_same_elements(updated(draft.start, {product}, draft.dtype), draft.start)) return;
        }
        throw Error(ErrorKind::usage, refusal("no-effect",
                                              "{}: this adapter changes no weight, not even '{}'. Its updates are so "
                                              "small that rounding loses all of them.",
                                              adapters_[adapter].checkpoint.label, updates.front().weight->name)
                                          .with({"dtype", "float32", "Keep them"}));
    }

    [[nodiscard]] Tensor finished(const Draft& draft) {
        merge_.plan.weights.push_back({draft.start.name, draft.dtype, draft.start.shape, draft.contributions});
        if (draft.changes.empty()) return cast(draft.start, draft.dtype);
        auto tally = std::make_shared<UpdateTally>();
        merge_.tallies[draft.start.name] = tally;
        return merge_.updated.emplace_back(updated(draft.start, draft.changes, draft.dtype, tally));
    }

    /// Reads a little of some weights, with tallies of its own. The choice shifts from one stride to the next, so that
    /// it does not meet the same projection of every layer.
    void sample_rounding() {
        constexpr std::size_t most_weights = 128;
        const std::size_t stride = (drafts_.size() + most_weights - 1) / most_weights;
        std::size_t place = 0;
        for (const auto& [index, draft] : drafts_) {
            const bool is_chosen = place % stride == place / stride % stride;
            ++place;
            if (!is_chosen || draft.changes.empty() || width_of(draft.dtype) >= width_of(DType::float32)) continue;
            const auto tally = std::make_shared<UpdateTally>();
            merge_.sample[draft.start.name] =
                sample_of(updated(draft.start, draft.changes, draft.dtype, tally), *tally);
        }
    }

    void finish_tensors() {
        std::erase_if(drafts_, [](const auto& entry) { return entry.second.contributions.empty(); });
        if (!options_.dtype && merge_.plan.unmergeable.empty()) sample_rounding();
        std::map<std::size_t, Tensor> results;
        for (auto& [index, draft] : drafts_) {
            results.emplace(index, finished(draft));
            draft.changes = std::vector<Change>();
        }
        std::ranges::sort(merge_.plan.weights, natural_less, &WeightReport::name);

        std::vector<Tensor>& tensors = merge_.model.checkpoint.tensors;
        if (ties_.is_head_untied() && tensors.size() < weights_.tensors().size()) tensors.push_back(*weights_.head());
        for (std::size_t i = 0; i < tensors.size(); ++i) {
            Tensor& tensor = tensors[i];
            if (const auto result = results.find(ties_.owners[i]); result != results.end()) {
                follow_new_shape(weights_.tensors()[i], result->second.shape);
                merge_.holders.emplace(result->second.name, tensor.name);
                tensor.source = result->second.source;
                tensor.dtype = result->second.dtype;
                tensor.shape = result->second.shape;
                continue;
            }
            ++merge_.plan.untouched;
            if (quantized_.contains(tensor.name)) tensor = cast(tensor, result_type(tensor));
        }
        drop_own_factors();
    }

    /// A save of a model with its adapter may be the base too. The factors must go, or loading would apply them again.
    void drop_own_factors() {
        std::set<std::string_view> factors;
        for (const Adapter& adapter : adapters_) {
            for (const Tensor& tensor : adapter.checkpoint.tensors) {
                if (is_factor(tensor)) factors.insert(tensor.name);
            }
        }
        merge_.plan.untouched -= std::erase_if(merge_.model.checkpoint.tensors, [&](const Tensor& tensor) {
            if (!factors.contains(tensor.name)) return false;
            omit(merge_.model.checkpoint.omissions, "merged into its weight", tensor.name, Omission::Kind::redundant);
            return true;
        });
    }

    [[nodiscard]] std::int64_t rows_of(const Tensor& tensor) const {
        const auto draft = drafts_.find(ties_.owners[weights_.index_of(tensor)]);
        return (draft != drafts_.end() ? draft->second.start : tensor).shape[0];
    }

    /// Only the rows can differ. Those of the vocabulary are left to `correct_config`.
    void follow_new_shape(const Tensor& old, const Dims& shape) {
        const Tensor* embedding = weights_.embedding();
        if (old.shape == shape || &old == embedding) return;
        if (embedding != nullptr && old.shape[0] == embedding->shape[0] &&
            (&old == weights_.head() || shape[0] == rows_of(*embedding))) {
            return;
        }
        Diagnostics& notices = merge_.plan.notices;
        if (recipes::is_label_head(old.name) && set_labels(merge_.model, shape[0], adapters_)) {
            add_once(notices, {note("label-count", "config.json goes from {} to {} labels.", old.shape[0], shape[0])});
            return;
        }
        const std::string change =
            fmt::format("'{}' changes from {} to {}", old.name, format_shape(old.shape), format_shape(shape));
        if (weights_.config() || side_file(merge_.model.checkpoint, "config.json")) {
            notices.push_back(
                harm("merge-changes-shape", "{}, but the model's config would still describe the old shape.", change)
                    .about({old.name}));
        } else {
            notices.push_back(warning("new-shape", "{}. The code that loads it must expect that.", change));
        }
    }

    void correct_config() {
        Report& plan = merge_.plan;
        Model& result = merge_.model;
        if (weights_.embedding() == nullptr) return;

        const std::int64_t rows = rows_of(*weights_.embedding());
        if (rows != weights_.embedding()->shape[0]) {
            const bool is_noted = config_json::edit(result, "vocab_size", std::to_string(rows));
            plan.notices.push_back(note("vocabulary-grown", "The vocabulary goes from {} to {} tokens{}.",
                                        weights_.embedding()->shape[0], rows, is_noted ? ", in config.json too" : ""));
        }
        if (const Tensor* head = weights_.head();
            head != nullptr && head->shape[0] == weights_.embedding()->shape[0] && rows_of(*head) != rows) {
            plan.notices.push_back(harm("merge-changes-shape",
                                        "'{}' would have {} rows, but '{}' {}. Did the adapter save only one of them?",
                                        weights_.embedding()->name, rows, head->name, rows_of(*head)));
        }
        if (ties_.is_head_untied()) {
            const bool is_noted = recipes::state_untied(result);
            plan.notices.push_back(note("untied", "'{}' is no longer tied to '{}'{}.", weights_.head()->name,
                                        weights_.embedding()->name,
                                        is_noted ? ", so tie_word_embeddings becomes false in config.json" : ""));
        }
        if (has_tied_update_) {
            plan.notices.push_back(
                note("tied-update",
                     "The embedding and the head share one update. It is added once, as in training; "
                     "PEFT's own merge adds it twice."));
        }
        if (ties_.head == Ties::Head::stuck) {
            plan.notices.push_back(
                harm("tied-update-spreads",
                     "Training changed '{}' and not the output layer that is tied to it. The base has no tensor for "
                     "that "
                     "layer, so the merge would change both. Save the base untied, and merge into that.",
                     weights_.embedding()->name)
                    .about({weights_.embedding()->name}));
        }
    }

    std::span<const Adapter> adapters_;
    const MergeOptions& options_;
    std::set<std::string> quantized_;
    Merge merge_;
    BaseWeights weights_;
    std::vector<Edits> edits_;
    Ties ties_;
    bool has_tied_update_ = false;
    std::map<std::size_t, Draft> drafts_;  ///< By the index of the tensor that owns the result.
};

}  // namespace

Merge merge_by_name(Model base, SavedNames names, std::span<const Adapter> adapters, const MergeOptions& options,
                    bool is_whole_model) {
    return Merger(std::move(base), std::move(names), adapters, options, is_whole_model).run();
}

}  // namespace shardwright::lora
