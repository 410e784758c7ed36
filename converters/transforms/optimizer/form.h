#pragma once

#include <span>

#include "converters/model/model.h"
#include "converters/model/optimizer_state.h"
#include "core/checkpoint/rename.h"

namespace shardwright::optimizer {

struct Form;

/// What the state is written for.
struct Destination {
    /// The name of the target's format.
    std::string_view format;
    /// A save of the job that is to load the target. May be null, and may be of any form or hold no state.
    const Checkpoint* like = nullptr;
    /// The source as it was opened, for what a form keeps of its own and for the trainer's settings.
    const Checkpoint* source = nullptr;
    /// Whether the source is of another kind of job. If not, the entries of `State::Origin::progress` are still in
    /// place.
    bool is_other_trainer = false;
    /// Whether the weights have lost whatever the source's training loop had put before their names.
    bool is_translated = false;
    /// What the user has done to the source's names.
    Renaming renaming = {};
};

/// One trainer's way to keep its state: a row of the table.
struct Form {
    /// For messages: "Megatron".
    std::string_view name;
    /// Whether `checkpoint` holds an optimizer in this form. It looks only at the index.
    bool (*detect)(const Checkpoint& checkpoint);
    /// Of a model that `detect` takes, before any selection or renaming. Throws a refusal that names what cannot be
    /// tied to a weight. It is called only if the state must change, or for the master copies
    /// of a form that keeps them.
    State (*read)(const Model& model);
    /// Whether a target in the format of that name must have this form. Null if none must.
    bool (*is_form_of)(std::string_view format);
    /// Adds the entries to a model whose weights have their final names, shapes and dtype, and edits the trainer's
    /// settings. It comes before the layout is applied and before the format's `adapt`. What the trainer could not go
    /// on with is a harm among the notices. Null if the form is only read; the target then gets PyTorch's.
    void (*write)(const State& state, const Destination& destination, Model& model);
    /// If set, `write` gets a master copy of each weight that a cast has narrowed, beside those that the source had.
    /// If not, master copies become the weights, and `write` gets none.
    bool keeps_masters = false;
    /// Its tensors are named after their weights, and nothing else is. So while it stays in this form and its trainer's
    /// names, the transforms carry it as they do any tensor, and it is never read.
    bool follows_by_name = false;
    /// It knows its parameters by number. Asking for any names in a DCP then asks for PyTorch's form too.
    bool has_numbers = false;
};

/// The more particular come first.
[[nodiscard]] std::span<const Form> forms();

/// Null if it has no optimizer, or one in no known form.
[[nodiscard]] const Form* form_of(const Checkpoint& checkpoint);

}  // namespace shardwright::optimizer
