#include "converters/transforms/translate/conventions.h"

#include <algorithm>

#include "core/checkpoint/rename.h"

namespace shardwright::recipes {
namespace {

/// NeMo's names are Megatron's, inside a wrapper.
Checkpoint with_nemos_prefix(Checkpoint source) {
    if (std::ranges::none_of(source.tensors,
                             [](const Tensor& tensor) { return tensor.name.starts_with("decoder."); })) {
        return source;
    }
    return rename(std::move(source),
                  {.rules = {R"(^(optimizer\.state\.\w+\.)?(embedding|decoder|output_layer|mtp)\.=\1module.\2.)"}});
}

}  // namespace

Conventions conventions_of(std::string_view format) {
    if (format == "hf") return {.names = "hf", .holds_only_weights = true};
    if (format == "nemo") return {.is_trainers = true, .updates_its_layout = true, .wrap_names = with_nemos_prefix};
    if (format.starts_with("megatron")) return {.names = "megatron", .is_trainers = true, .updates_its_layout = true};
    return {};
}

}  // namespace shardwright::recipes
