#include "converters/transforms/lora/edits.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/sentence.h"
#include "core/base/units.h"
#include "core/checkpoint/role.h"

namespace shardwright::lora {
namespace {

/// Trainers that shard parameters leave empty stand-ins when an adapter is saved without gathering them.
void refuse_empty(const Checkpoint& adapter) {
    const char* cause =
        "That happens when an adapter is saved from DeepSpeed ZeRO-3 or FSDP without gathering its parameters, or from "
        "a model that was already merged. Save it again.";
    if (adapter.tensors.empty()) throw Error(ErrorKind::damaged, "the adapter is empty: it has no tensors. {}", cause);
    for (const Tensor& tensor : adapter.tensors) {
        if (volume(tensor.shape) > 0) continue;
        throw Error(ErrorKind::damaged, "'{}' is empty: its shape is {}. {}", tensor.name, format_shape(tensor.shape),
                    cause);
    }
}

}  // namespace

bool is_factor(const Tensor& tensor) {
    static const RE2 part(R"(lora_|\.adapter\.(.*\.)?(linear_in|linear_out|weight_magnitude))");
    return RE2::PartialMatch(tensor.name, part);
}

void Edits::attempt(const std::string& tensor, const std::function<void()>& work) {
    try {
        work();
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        const Diagnostic cause =
            error.causes().empty() ? refusal("unmergeable", "{}", error.what()) : error.causes().front();
        unmergeable.push_back({0, tensor, as_sentence(cause.text), cause.code, cause.remedies});
    }
}

void Edits::replace(const Tensor& weight, const Tensor& value, Replacement::Tie tie) {
    Dims wanted = weight.shape;
    const bool may_grow = wanted.size() == 2 || (wanted.size() == 1 && weight.name.ends_with("bias"));
    if (may_grow && !value.shape.empty()) wanted.front() = value.shape.front();
    if (value.shape != wanted) {
        throw Error(ErrorKind::usage,
                    "Its shape is {}, but that of '{}', which it replaces, is {}. Was the adapter trained on another "
                    "model?",
                    format_shape(value.shape), weight.name, format_shape(weight.shape));
    }
    replacements.push_back({&weight, value, tie});
}

Dims Edits::shape_of(const Tensor& weight) const {
    for (const Replacement& replacement : replacements) {
        if (replacement.weight->source == weight.source && replacement.rows.empty()) return replacement.value.shape;
    }
    return weight.shape;
}

const Tensor& Factors::any() const {
    if (a != nullptr || b != nullptr) return a != nullptr ? *a : *b;
    return magnitude != nullptr ? *magnitude : *bias;
}

void Factors::require_pair() const {
    if (a == nullptr || b == nullptr) {
        throw Error(ErrorKind::damaged, "The layer's factor {} is missing. Is the adapter only a part of a save?",
                    a == nullptr ? "A" : "B");
    }
    if (a->shape.size() < 2 || b->shape.size() < 2) {
        throw Error(ErrorKind::damaged,
                    "The factors have the shapes {} and {}, so they are not matrices. Were they saved as FSDP's flat "
                    "shards?",
                    format_shape(a->shape), format_shape(b->shape));
    }
}

Error Factors::misfit_with(const std::string& weight, const Dims& shape) const {
    return {
        ErrorKind::usage,
        "The factors' shapes, {} and {}, do not fit '{}', which is {}. Was the adapter trained on another model, or "
        "with another vocabulary?",
        format_shape(a->shape),
        format_shape(b->shape),
        weight,
        format_shape(shape)};
}

Tensor arranged(const Tensor& tensor, const TensorComposer::AxisMap& axes) {
    Dims shape;
    shape.reserve(axes.size());
    for (const int axis : axes) shape.push_back(axis == TensorComposer::no_axis ? 1 : tensor.shape.at(axis));
    TensorComposer composer(tensor.dtype, shape);
    composer.place(tensor, Box::whole(tensor.shape), Dims(shape.size(), 0), axes);
    return std::move(composer).finish(tensor);
}

LowRank matrix_product(const Tensor& a, const Tensor& b, double scale, bool is_transposed) {
    const int stacked = static_cast<int>(a.shape.size()) - 2;
    const auto spread = [&](const Tensor& factor, int long_axis, bool is_along_rows) {
        TensorComposer::AxisMap axes(static_cast<std::size_t>(stacked));
        std::iota(axes.begin(), axes.end(), 0);
        axes.push_back(is_along_rows ? stacked + long_axis : TensorComposer::no_axis);
        axes.push_back(is_along_rows ? TensorComposer::no_axis : stacked + long_axis);
        axes.push_back(stacked + 1 - long_axis);
        return arranged(factor, axes);
    };
    return {spread(a, 1, is_transposed), spread(b, 0, !is_transposed), static_cast<float>(scale)};
}

double number_in(ValueRef field, std::string_view key) {
    if (field.is(ValueKind::integer)) return static_cast<double>(field.as_integer());
    if (field.is(ValueKind::real) && std::isfinite(field.as_real())) return field.as_real();
    throw Error(ErrorKind::damaged, "{} is {}, but it must be a number", key, field ? describe(field) : "missing");
}

Error needs_alpha(ErrorKind kind, std::string_view cause) {
    return {kind,
            refusal("alpha-unknown", "{}", cause).with({"alpha", "X", "Give the alpha that it was trained with"})};
}

Edits edits_of(Adapter adapter, BaseWeights& base) {
    Checkpoint& checkpoint = adapter.checkpoint;
    checkpoint.require_sound();
    return in_context(checkpoint.label, [&] {
        const std::size_t state =
            std::erase_if(checkpoint.tensors, [](const Tensor& tensor) { return role_of(tensor) != Role::model; });
        refuse_empty(checkpoint);
        for (const auto reader : {qwix_edits, nemo_edits, peft_edits}) {
            std::optional<Edits> edits = reader(adapter, base);
            if (!edits) continue;
            if (state > 0) {
                edits->notices.push_back(note("adapter-state-unused",
                                              "{} also holds {} of training state, which a merge does not need.",
                                              checkpoint.label, counted(state, "tensor")));
            }
            return std::move(*edits);
        }
        const auto unknown = std::ranges::find_if(checkpoint.tensors, is_factor);
        if (unknown != checkpoint.tensors.end()) {
            throw Error(ErrorKind::unsupported, "'{}' is not named as PEFT, NeMo or qwix name the factors of a LoRA",
                        unknown->name);
        }
        throw Error(ErrorKind::usage, "this is not a LoRA adapter: no tensor is a factor, such as lora_A. {}",
                    std::ranges::any_of(base.tensors(), is_factor) ? "The base has some: are the two swapped?"
                                                                   : "Is it a whole model, or one already merged?");
    });
}

}  // namespace shardwright::lora
