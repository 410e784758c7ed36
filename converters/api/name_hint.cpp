#include "converters/api/name_hint.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "converters/transforms/translate/translate.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/role.h"

namespace shardwright::api {
namespace {

/// Keys that torch's wrappers put at any depth.
constexpr auto inner_wrappers =
    std::to_array<std::string_view>({"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"});

/// The names of one side's weights as some options would make them.
struct Reading {
    std::vector<Remedy> options;
    std::vector<std::string> names;  ///< Sorted.
};

Reading plain_reading(const Checkpoint& checkpoint) {
    Reading reading;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor) == Role::model) reading.names.push_back(tensor.name);
    }
    std::ranges::sort(reading.names);
    return reading;
}

/// Those of up to three keys that a good part of the names start with.
std::vector<std::string> common_prefixes(const std::vector<std::string>& names) {
    std::map<std::string_view, std::size_t> counts;
    for (const std::string_view name : names) {
        std::size_t dot = name.find('.');
        for (int keys = 0; keys < 3 && dot != std::string_view::npos; ++keys, dot = name.find('.', dot + 1)) {
            ++counts[name.substr(0, dot + 1)];
        }
    }
    std::vector<std::string> prefixes;
    for (const auto& [prefix, count] : counts) {
        if (3 * count >= names.size()) prefixes.emplace_back(prefix);
    }
    return prefixes;
}

Reading without_inner_wrappers(Reading reading, std::string_view side) {
    for (const std::string_view wrapper : inner_wrappers) {
        const std::string key = std::string(wrapper) + ".";
        bool is_used = false;
        for (std::string& name : reading.names) {
            for (std::size_t at = name.find(key); at != std::string::npos; at = name.find(key)) {
                name.erase(at, key.size());
                is_used = true;
            }
        }
        if (!is_used) continue;
        reading.options.push_back({fmt::format("{}-rename", side), fmt::format(R"({}\.=)", wrapper),
                                   fmt::format("Take {} out of the names on the {}", wrapper, side)});
    }
    std::ranges::sort(reading.names);
    return reading;
}

std::vector<Reading> readings_of(const Reading& plain, std::string_view side) {
    std::vector<Reading> readings{plain};
    for (const std::string& prefix : common_prefixes(plain.names)) {
        const Remedy strip{fmt::format("{}-strip-prefix", side), prefix,
                           fmt::format("Strip {} on the {}", prefix, side)};
        Reading stripped{{strip}, plain.names};
        for (std::string& name : stripped.names) name.erase(0, name.starts_with(prefix) ? prefix.size() : 0);
        std::ranges::sort(stripped.names);
        readings.push_back(std::move(stripped));
    }
    for (std::size_t i = 0, count = readings.size(); i < count; ++i) {
        Reading unwrapped = without_inner_wrappers(readings[i], side);
        if (unwrapped.options != readings[i].options) readings.push_back(std::move(unwrapped));
    }
    return readings;
}

std::size_t length_of(std::span<const Remedy> options) {
    std::size_t length = 0;
    for (const Remedy& option : options) length += option.as_flag().size();
    return length;
}

std::size_t shared_names(const Reading& left, const Reading& right) {
    std::vector<std::string_view> shared;
    std::ranges::set_intersection(left.names, right.names, std::back_inserter(shared));
    return shared.size();
}

}  // namespace

std::optional<Diagnostic> name_hint(const Checkpoint& left, const Checkpoint& right) {
    const Reading left_names = plain_reading(left);
    const Reading right_names = plain_reading(right);
    const std::size_t enough = (std::min(left_names.names.size(), right_names.names.size()) + 1) / 2;
    const std::size_t shared = shared_names(left_names, right_names);
    if (shared >= enough) return {};
    const std::string start = fmt::format("The sides' weights share {} names", shared == 0 ? "no" : "few");

    std::size_t most = shared;
    std::vector<Remedy> best;
    const std::vector<Reading> right_readings = readings_of(right_names, "right");
    for (const Reading& one : readings_of(left_names, "left")) {
        for (const Reading& other : right_readings) {
            const std::size_t count = shared_names(one, other);
            std::vector<Remedy> options = one.options;
            options.insert(options.end(), other.options.begin(), other.options.end());
            if (count < most || (count == most && length_of(options) >= length_of(best))) continue;
            most = count;
            best = std::move(options);
        }
    }
    if (most >= enough) {
        Diagnostic hint = warning("names-differ", "{}, but {} would match if renamed.", start, counted(most, "tensor"));
        hint.remedies = std::move(best);
        return hint;
    }

    const std::string left_naming = recipes::naming_of(left);
    const std::string right_naming = recipes::naming_of(right);
    if (left_naming.empty() || right_naming.empty() || left_naming == right_naming) return {};
    return warning("names-differ", "{}: the left has {} names and the right {} names.", start, left_naming,
                   right_naming)
        .with({"names", "hf", "Give both sides Hugging Face's names"});
}

}  // namespace shardwright::api
