#pragma once

#include "converters/model/family.h"
#include "converters/model/formula.h"
#include "converters/model/settings.h"

namespace shardwright {

class TrainerSettings;

/// A model's settings under the keys of its config.json, whichever tool stated them. A trainer's settings are the
/// truth: they correct a config.json that is there, and without one they choose the family.
///
/// The language model's settings stand at the top, also where the file nests them in `text_config`, and RoPE's are
/// `rope_theta`, `rope_scaling` and `partial_rotary_factor` in either spelling of the file.
class ModelConfig {
public:
    ModelConfig() = default;
    /// Empty if the checkpoint has no settings of any kind, or if they cannot be read.
    [[nodiscard]] static ModelConfig of(const Checkpoint& checkpoint, const Families& families);
    /// Of a config.json alone, which may be null.
    [[nodiscard]] static ModelConfig of_file(const SharedSource& file, const Families& families);
    /// Of the content of a config.json. Empty if it has no `model_type`.
    [[nodiscard]] static ModelConfig of(const Json& config, std::string label, const Families& families);
    /// What the family's config.json means if it states nothing.
    [[nodiscard]] static ModelConfig of(const Family& family, std::string label);

    explicit operator bool() const { return !label().empty(); }
    /// Empty where a trainer's settings fit no family. The common sizes are there all the same.
    [[nodiscard]] std::string model_type() const;
    /// The file that most of it came from.
    [[nodiscard]] const std::string& label() const;
    /// That of the model type, or else that of its `text_config`. Null if neither is known.
    [[nodiscard]] const Family* language_family() const;
    /// Throws what kept a file of settings from being read, if anything did.
    void require_readable() const;

    /// One of the family's `sizes`, or else a setting, or else the family's default for it. Dots lead into sections,
    /// and "megatron." to the trainer's own fields. Null if it has no value. Within a size its own name is the setting.
    [[nodiscard]] Json value(std::string_view name) const;
    /// `indices` come first, also within sizes, unless they give null. The result keeps the settings alive.
    [[nodiscard]] Formula::Lookup lookup(Formula::Lookup indices = {}) const;
    /// Whether a file gives it, if only as null.
    [[nodiscard]] bool is_stated(std::string_view name) const;
    /// The file and the field that a setting came from, as "hidden_size in run/config.json".
    [[nodiscard]] std::string origin(const std::string& name) const;
    /// The language model's settings that are stated or have a default.
    [[nodiscard]] std::vector<std::string> keys() const;

    /// Empty unless Megatron, Megatron-Bridge or NeMo stated the settings.
    [[nodiscard]] const TrainerSettings& trainer() const;
    /// What config.json says by itself. Empty if there is none, or if it cannot be read.
    [[nodiscard]] ModelConfig given() const;
    /// The same, but it throws if that cannot be read.
    [[nodiscard]] ModelConfig readable_given() const;
    /// The content of config.json as it stands, also if it has no `model_type`. Null if there is none.
    [[nodiscard]] const Json& document() const;
    /// What `checkpoint` states by now. A trainer's settings count only if they did before.
    [[nodiscard]] ModelConfig updated(const Checkpoint& checkpoint, const Families& families) const;
    /// With the members of `changes` in place of its own.
    [[nodiscard]] ModelConfig with(const Json& changes) const;

private:
    struct Data;

    explicit ModelConfig(Data data);
    [[nodiscard]] const Data& data() const;
    [[nodiscard]] Json value(std::string_view name, const Formula::Lookup& indices,
                             std::vector<std::string_view> open_sizes) const;
    [[nodiscard]] ModelConfig following(TrainerSettings trainer, const Checkpoint& checkpoint,
                                        const Families& families) const;

    std::shared_ptr<const Data> data_;
};

/// Null unless `section` is an object that has `key`.
[[nodiscard]] const Json& member_of(const Json& section, std::string_view key);

struct SettingDifference {
    /// A key of config.json, or a trainer's field that has none.
    std::string name;
    /// As JSON.
    std::string left;
    std::string right;
};

/// The settings by which two models compute differently, in whichever form each stated them. What one side cannot tell
/// is no difference, and neither are the size of the vocabulary and the tying, which the tensors show.
[[nodiscard]] std::vector<SettingDifference> differing_settings(const ModelConfig& left, const ModelConfig& right);

}  // namespace shardwright
