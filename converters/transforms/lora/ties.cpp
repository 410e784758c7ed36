#include "converters/transforms/lora/ties.h"

#include <nlohmann/json.hpp>

#include <algorithm>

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
    return matters && base.config().value("tie_word_embeddings") == true &&
           have_same_elements(*base.embedding(), *base.head());
}

bool breaks_tie(const Replacement* embedding, const Replacement* head) {
    using Tie = Replacement::Tie;
    if (head == nullptr) return embedding != nullptr && embedding->tie == Tie::broken;
    if (embedding == nullptr) return head->tie != Tie::kept;
    return embedding->tie == Tie::broken || head->tie == Tie::broken ||
           !have_same_elements(embedding->value, head->value);
}

bool updates_apart(const BaseWeights& base, const Edits& edits) {
    const auto embedding = std::ranges::find(edits.updates, base.embedding(), &Update::weight);
    const auto head = std::ranges::find(edits.updates, base.head(), &Update::weight);
    const auto none = edits.updates.end();
    if (edits.tie_of_updates == Replacement::Tie::kept || (embedding == none && head == none)) return false;
    return embedding != none && head != none ? !is_same_update(*embedding, *head)
                                             : edits.tie_of_updates == Replacement::Tie::broken;
}

Ties::Head fate_of_head(const BaseWeights& base, std::span<const Edits> adapters) {
    using enum Ties::Head;
    const Replacement* new_head = replacement_of(base.head(), adapters);
    const bool is_replaced = breaks_tie(replacement_of(base.embedding(), adapters), new_head);
    if (!is_replaced &&
        std::ranges::none_of(adapters, [&](const Edits& edits) { return updates_apart(base, edits); })) {
        return as_it_was;
    }
    const bool is_adapted = new_head != nullptr || std::ranges::any_of(adapters, [&](const Edits& edits) {
                                return std::ranges::count(edits.updates, base.head(), &Update::weight) > 0;
                            });
    if (!is_adapted && !base.uses_head()) return as_it_was;
    if (!is_adapted && !base.is_head_named()) return stuck;
    return is_replaced ? replaced_apart : updated_apart;
}

}  // namespace

bool is_same_update(const Update& one, const Update& other) {
    return one.weight != other.weight && have_same_elements(one.product.first, other.product.second) &&
           have_same_elements(one.product.second, other.product.first);
}

Ties ties_of(const BaseWeights& base, std::span<const Edits> adapters) {
    Ties ties;
    std::unordered_map<const TensorSource*, std::size_t> first_with;
    if (base.embedding() != nullptr) first_with[base.embedding()->source.get()] = base.index_of(*base.embedding());
    ties.owners.reserve(base.tensors().size());
    for (const Tensor& tensor : base.tensors()) {
        ties.owners.push_back(first_with.try_emplace(tensor.source.get(), base.index_of(tensor)).first->second);
    }
    if (base.embedding() == nullptr || base.head() == nullptr || !is_tied_in_base(base, adapters)) return ties;
    ties.head = fate_of_head(base, adapters);
    ties.owners[base.index_of(*base.head())] = base.index_of(ties.is_head_untied() ? *base.head() : *base.embedding());
    return ties;
}

}  // namespace shardwright::lora
