#pragma once

#include <cstdint>
#include <string_view>

namespace shardwright {

/// What a file beside a checkpoint's own is for. The kinds up to `document` belong to a model.
enum class SideFileKind : std::uint8_t {
    config,
    quantization,  ///< Settings that describe quantised weights, outside config.json.
    vocabulary,    ///< The file that makes a tokenizer: tokenizer.json, a SentencePiece model, vocab.txt.
    tokenizer,     ///< The tokenizer's other files.
    chat_template,
    processor,
    code,
    document,  ///< The card or the licence.
    trainer,   ///< What a trainer keeps in a step, and reads again when it resumes.
    state,     ///< Training state under a name that no known trainer reads from a converted step.
    weights,
    by_product,  ///< Hidden files, logs, scripts, data, pictures, and exports for other runtimes.
    other,
};

/// Goes by the name alone, which may be a path inside the checkpoint's folder. A folder's ends with "/".
[[nodiscard]] SideFileKind side_file_kind(std::string_view name);

/// Whether `name` is that of a config, a tokenizer, a processor, a chat template, model code, a licence or a card.
[[nodiscard]] bool is_model_side_file(std::string_view name);

/// The name that a file had before a trainer put it into a folder of its own, or a .nemo archive put a hash before it.
[[nodiscard]] std::string_view original_name(std::string_view name);

}  // namespace shardwright
