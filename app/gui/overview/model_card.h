#pragma once

#include "app/gui/common/document.h"
#include "core/analysis/model_map.h"

namespace shardwright::gui {

/// What a checkpoint is, from its index and its settings.
struct ModelCard {
    QString title = {};      ///< "Qwen3Moe, 30.5 B parameters"
    QStringList facts = {};  ///< "48 layers", "bfloat16", "tp=2 pp=4"
    std::int64_t weight_bytes = 0;
    std::int64_t optimizer_bytes = 0;
    std::int64_t other_bytes = 0;

    /// It reads the config and some values: call it in a job.
    [[nodiscard]] static ModelCard of(const Document& document, const ModelMap& map);
};

}  // namespace shardwright::gui
