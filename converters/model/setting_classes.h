#pragma once

#include <nlohmann/json.hpp>

#include <map>
#include <span>

#include "converters/model/family.h"
#include "converters/model/formula.h"

/// Which settings change what a model computes. The facts are in setting_classes.json.
///
/// Megatron's `fields` describe the model. They stand with their defaults, under the condition on which they have an
/// effect. One is carried if a family's table has it, and is otherwise refused unless it has its default. A setting
/// that is in no list stops a translation if it is set, so that what a newer release adds is never dropped in silence.
///
/// The lists that let a setting pass: `harmless` concerns training, speed, precision or the layout; `dormant` has an
/// effect only beside a field that is refused; `read` is what `args` have in place of fields; `taken_from_config` is
/// what Megatron-Bridge copies from the config.json of a model with a vision tower, whose export needs that file.
///
/// A key of a described family's config.json is harmless, or else is the model's: it has a default in the family's
/// file, or is null by default and in `off_if_null` or `derived_if_null`. The model's keys travel unchanged between
/// transformers' own forms, and `diff` compares them. A trainer gets them by the family's table, or else is refused.
namespace shardwright {

/// A field of Megatron's TransformerConfig, or of the classes round it, that describes the model.
struct MegatronField {
    std::string name;
    Json usual;
    /// Over the other fields.
    Formula has_effect;
    /// What `args` call it.
    std::string argument;
    /// What NeMo 1 or an older release calls it, or "".
    std::string other_name;
    /// If it is one of the model's sizes, its key in most config.json files. Otherwise "".
    std::string size_key;

    /// Whether one of these lists has it:
    ///   decide_weights          With another value the model has other tensors.
    ///   decide_meaning          With another value the same tensors mean something else.
    ///   left_to_the_class       A file that leaves it out says nothing of it.
    ///   restored                `--use-checkpoint-args` takes it from the checkpoint.
    ///   without_flag            Megatron-LM has it, but no flag for it.
    ///   written_without_effect  A job needs it even where it changes nothing that is computed.
    ///   only_in_nemo            Megatron has a constant in its place.
    [[nodiscard]] bool is(const char* list) const;
};

[[nodiscard]] std::span<const MegatronField> megatron_fields();
/// Null if it is none of them.
[[nodiscard]] const MegatronField* find_megatron_field(std::string_view name);

/// Whether a trainer's setting is one of the fields under any name, or has no say in what the model computes.
[[nodiscard]] bool is_classed_in_trainer(const std::string& name);
/// Whether a key has no say in what any family computes.
[[nodiscard]] bool is_harmless_in_config(const std::string& key);
/// Megatron's args and a config.json hold much beside the model's settings. Those are told by the words in their names.
[[nodiscard]] bool sounds_like_the_models(const std::string& name);
/// Whether a key of a config.json tells how a model computes from given tensors. Beyond what `family` describes, which
/// may be null, only its name tells.
[[nodiscard]] bool steers_the_computation(const std::string& key, const Family* family);
/// Whether null switches off what the key sets, rather than leaving it to other keys.
[[nodiscard]] bool is_off_if_null(const std::string& key);

/// Whether Python takes it for true.
[[nodiscard]] bool is_set(const Json& value);
/// Whether two values say the same. Numbers may have been kept in float32, and all that is not set is alike.
[[nodiscard]] bool say_the_same(const Json& one, const Json& other);
/// `value` as a whole number or a real one, if `usual` is that and nothing is lost. Python's configs check it.
[[nodiscard]] Json typed_like(const Json& usual, const Json& value);
/// "name=value", as Python would show it.
[[nodiscard]] std::string setting_text(std::string_view name, const Json& value);

}  // namespace shardwright
