#include "converters/transforms/lora/ties.h"

#include <algorithm>

#include "converters/model/config_json.h"
#include "converters/transforms/lora/probes.h"

namespace shardwright::lora {
namespace {

const Replacement* replacement_of(const Tensor* weight, std::span<const Edits> adapters) {
    for (const Edits& edits : adapters) {
        for (const Replacement& replacement : edits.replacements) {
            if (replacement.weight == weight && replacement.rows.empty()) return &replacement;
        }
    }
    return nullptr;
}

/// Files may hold a tied head as a second copy. If that differs, transformers does not tie it either.
bool is_tied_in_base(const BaseWeights& base, std::span<const Edits> adapters) {
    if (base.head()->source == base.embedding()->source) return true;
    const auto is_on_either = [&](const auto& edit) {
        return edit.weight == base.head() || edit.weight == base.embedding();
    };
    const bool matters = std::ranges::any_of(adapters, [&](const Edits& edits) {
        return std::ranges::any_of(edits.updates, is_on_either) ||
               std::ranges::any_of(edits.replacements, is_on_either);
    });
    const ValueRef is_tied = config_json::setting(base.config(), "tie_word_embeddings");
    return matters && is_tied.is(ValueKind::boolean) && is_tied.as_boolean() &&
           have_same_elements(*base.embedding(), *base.head());
}

bool breaks_tie(const Replacement* embedding, const Replacement* head) {
    using Tie = Replacement::Tie;
    if (head == nullptr) return embedding != nullptr && embedding->tie == Tie::broken;
    if (embedding == nullptr) return head->tie != Tie::kept;
    return embedding->tie == Tie::broken || head->tie == Tie::broken ||
           !have_same_elements(embedding->value, head->value);
}

}  // namespace

Ties ties_of(const BaseWeights& base, std::span<const Edits> adapters) {
    Ties ties;
    std::unordered_map<const TensorSource*, std::size_t> first_with;
    if (base.embedding() != nullptr) first_with[base.embedding()->source.get()] = base.index_of(*base.embedding());
    ties.owners.reserve(base.tensors().size());
    for (const Tensor& tensor : base.tensors()) {
        ties.owners.push_back(first_with.try_emplace(tensor.source.get(), base.index_of(tensor)).first->second);
    }
    if (base.embedding() == nullptr || base.head() == nullptr || !is_tied_in_base(base, adapters)) return ties;
    ties.is_head_untied = breaks_tie(replacement_of(base.embedding(), adapters), replacement_of(base.head(), adapters));
    ties.is_head_tied = !ties.is_head_untied;
    ties.owners[base.index_of(*base.head())] = base.index_of(ties.is_head_tied ? *base.embedding() : *base.head());
    return ties;
}

}  // namespace shardwright::lora
