#pragma once

#include "converters/model/family.h"
#include "converters/model/formula.h"
#include "converters/model/settings.h"

namespace shardwright {

/// A model's settings under the keys of its config.json, whichever tool stated them.
class ModelConfig {
public:
    ModelConfig() = default;
    /// Empty if the checkpoint has no settings of any kind.
    [[nodiscard]] static ModelConfig of(const Checkpoint& checkpoint, const Families& families);

    explicit operator bool() const { return values_ != nullptr; }
    [[nodiscard]] std::string model_type() const;
    /// The file that most of it came from.
    [[nodiscard]] const std::string& label() const { return label_; }

    /// One of the family's `sizes`, or else a setting, or else the family's default for it. Dots lead into sections,
    /// and a setting that the top lacks is that of `text_config`. Null if it has no value.
    [[nodiscard]] Json value(std::string_view name) const;
    [[nodiscard]] Formula::Lookup lookup() const;

private:
    std::shared_ptr<const Json> values_;
    const Family* family_ = nullptr;
    std::string label_;
};

}  // namespace shardwright
