#pragma once

#include "converters/model/model_config.h"

namespace shardwright {

/// A checkpoint, and what its tensors mean. It is made once. A stage that changes config.json does so through
/// config_json.h, which keeps the rest true.
struct Model {
    Checkpoint checkpoint;
    /// Those that `family` was chosen from.
    std::shared_ptr<const Families> families;
    ModelConfig config = {};
    /// Null if it is unknown. Then no config is made, and a base must vouch for an export.
    const Family* family = nullptr;
    /// Whose names the tensors have, once `recipes::naming_of` has been asked. Whatever renames them resets it.
    std::optional<std::string> naming = std::nullopt;

    [[nodiscard]] static Model of(Checkpoint checkpoint, std::shared_ptr<const Families> families = Families::with());

    /// The same model in `other` tensors, such as a selection of them. With none, it is the description alone.
    [[nodiscard]] Model with(Checkpoint other) const { return {std::move(other), families, config, family}; }

    /// For a stage that has replaced side files, or edited the trainer's settings.
    void follow_settings();
    /// For one that has found a trainer's settings where the reader of the format looks for none.
    void follow_trainer();
};

}  // namespace shardwright
