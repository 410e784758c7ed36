#include "core/analysis/key_types.h"

#include <map>

#include "core/base/error.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright {
namespace {

/// For the name of a container and the text of one of its keys: the key as Python writes it, or "[0]" for a position.
using KeySpellings = std::map<std::pair<std::string, std::string>, std::string>;

void add_key(KeySpellings& spellings, const std::string& container, const Key& key) {
    // Nearly all keys are words, which only text is spelled as.
    const bool is_word = !key.text.empty() && key.text.front() >= 'a' && key.text.front() <= 'z';
    if (is_word || (!key.is_index && !key.original)) return;
    spellings.try_emplace({container, key.text}, key.is_index ? "[" + key.text + "]" : describe(key.original, 60));
}

std::string member_of(const std::string& container, const Key& key) {
    return container.empty() ? key.text : container + "." + key.text;
}

void add_path(KeySpellings& spellings, const Entry& entry) {
    std::string container;
    for (const Key& key : entry.path) {
        add_key(spellings, container, key);
        container = member_of(container, key);
    }
}

void add_members(KeySpellings& spellings, const std::string& name, ValueRef value) {
    for (std::size_t i = 0; value.has_members() && i < value.plain().size(); ++i) {
        const Key key = Key::of_member(value, i);
        add_key(spellings, name, key);
        if (value.plain()[i].has_members()) add_members(spellings, member_of(name, key), value.plain()[i]);
    }
}

KeySpellings key_spellings_of(const Checkpoint& checkpoint, bool tensors_only) {
    KeySpellings spellings;
    for (const Tensor& tensor : checkpoint.tensors) add_path(spellings, tensor);
    if (tensors_only) return spellings;
    for (const Item& item : checkpoint.items) {
        add_path(spellings, item);
        try {
            const Value value = item.load();
            WalkLimit(value).visit_all(value, 0, item.name.size());
            add_members(spellings, item.name, value);
        } catch (const Error& error) {
            if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        }
    }
    return spellings;
}

}  // namespace

std::vector<Comparison> compare_key_types(const Checkpoint& left, const Checkpoint& right, bool tensors_only) {
    const KeySpellings lefts = key_spellings_of(left, tensors_only);
    const KeySpellings rights = lefts.empty() ? KeySpellings() : key_spellings_of(right, tensors_only);
    std::vector<Comparison> mismatches;
    const std::string* last_container = nullptr;
    for (const auto& [place, spelling] : lefts) {
        const auto twin = rights.find(place);
        if (twin == rights.end() || twin->second == spelling) continue;
        if (last_container != nullptr && *last_container == place.first) continue;
        last_container = &place.first;
        Comparison& result = mismatches.emplace_back();
        result.name = place.first.empty() ? "(top level)" : place.first;
        result.role = role_of(place.first + "." + place.second);
        result.left.text = spelling;
        result.right.text = twin->second;
        result.remark = fmt::format("Its keys are of another type: {} → {}", spelling, twin->second);
    }
    return mismatches;
}

}  // namespace shardwright
