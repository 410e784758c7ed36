#include "converters/transforms/translate/recipe.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::recipes {
namespace {

/// How many families it inherits from.
int depth_of(const Family& family, const Families& families) {
    constexpr int most = 64;
    int depth = 0;
    // A user's family may extend the built-in one whose place it takes.
    for (const Family* at = &family; at != nullptr && at->section("extends").is_string() && depth < most; ++depth) {
        const Family* base = families.find(at->section("extends").get<std::string>());
        at = base == at ? nullptr : base;
    }
    return depth;
}

}  // namespace

void Rule::settle() {
    const std::vector<std::string> indices = hf.front().index_names();
    const auto has_other_indices = [](const std::vector<NamePattern>& names) {
        return std::ranges::any_of(
            names, [&](const NamePattern& name) { return name.index_names() != names.front().index_names(); });
    };
    if (has_other_indices(hf) || has_other_indices(native)) {
        throw Error(ErrorKind::usage, "all names of one side must have the same keys in braces");
    }
    for (const std::string& index : indices) {
        if (std::ranges::count(indices, index) == 1) continue;
        throw Error(ErrorKind::usage, R"({{{}}} must be in "hf" only once)", index);
    }
    if (is_padded && (hf.size() > 1 || native.size() > 1)) {
        throw Error(ErrorKind::usage, R"("pad" takes one "hf" name)");
    }
    if (!copy_of.empty()) return;

    stacked = indices;
    if (group->period > 0) {
        if (std::erase(stacked, "layer") == 0) throw Error(ErrorKind::usage, R"("period" needs a {{layer}} in "hf")");
        stacked.insert(stacked.begin(), {"block", "place"});
    }
    for (const std::string& own : native.front().index_names()) {
        if (std::erase(stacked, own) == 1) continue;
        if (group->numbers.contains(own) && std::ranges::count(indices, own) == 0) continue;
        throw Error(ErrorKind::usage, R"({{{}}} must be in the trainer's name at most once, and in "hf" once)", own);
    }
    if (const std::size_t made = count_after(operations, hf.size()); made != native.size()) {
        throw Error(ErrorKind::usage, "the operations make {} tensors, and the trainer has {}", made, native.size());
    }
}

bool Recipe::reorders_rotary_rows() const {
    const auto is_rotary = [](const Operation& operation) { return std::holds_alternative<Rotary>(operation.kind); };
    return std::ranges::any_of(*rules,
                               [&](const Rule& rule) { return std::ranges::any_of(rule.operations, is_rotary); });
}

std::vector<std::string> namings_of(const Family& family) {
    std::vector<std::string> namings;
    for (const auto& [key, section] : family.whole().items()) {
        if (section.is_object() && section.contains("rules")) namings.push_back(key);
    }
    return namings;
}

std::vector<Recipe> recipes_of(const Families& families) {
    std::vector<const Family*> all = families.all();
    std::ranges::stable_sort(all, {}, [&](const Family* family) { return depth_of(*family, families); });
    std::vector<Recipe> recipes;
    for (const Family* family : all) {
        for (const std::string& naming : namings_of(*family)) {
            if (std::optional<Recipe> recipe = Recipe::of(*family, naming)) recipes.push_back(std::move(*recipe));
        }
    }
    return recipes;
}

}  // namespace shardwright::recipes
