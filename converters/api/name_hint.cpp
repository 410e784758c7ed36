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
    std::string options;
    std::vector<std::string> names;  ///< Sorted.
};

Reading plain_reading(const Checkpoint& checkpoint) {
    Reading reading;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor.name) == Role::model) reading.names.push_back(tensor.name);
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
        if (is_used) reading.options += fmt::format(R"( --{}-rename '{}\.=')", side, wrapper);
    }
    std::ranges::sort(reading.names);
    return reading;
}

std::vector<Reading> readings_of(const Reading& plain, std::string_view side) {
    std::vector<Reading> readings{plain};
    for (const std::string& prefix : common_prefixes(plain.names)) {
        Reading stripped{fmt::format(" --{}-strip-prefix {}", side, shell_quote(prefix)), plain.names};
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

std::size_t shared_names(const Reading& left, const Reading& right) {
    std::vector<std::string_view> shared;
    std::ranges::set_intersection(left.names, right.names, std::back_inserter(shared));
    return shared.size();
}

}  // namespace

std::string name_hint(const Checkpoint& left, const Checkpoint& right) {
    const Reading left_names = plain_reading(left);
    const Reading right_names = plain_reading(right);
    const std::size_t enough = (std::min(left_names.names.size(), right_names.names.size()) + 1) / 2;
    const std::size_t shared = shared_names(left_names, right_names);
    if (shared >= enough) return {};
    const std::string start = fmt::format("The sides' weights share {} names", shared == 0 ? "no" : "few");

    std::size_t most = shared;
    std::string best;
    const std::vector<Reading> right_readings = readings_of(right_names, "right");
    for (const Reading& one : readings_of(left_names, "left")) {
        for (const Reading& other : right_readings) {
            const std::size_t count = shared_names(one, other);
            const std::string options = one.options + other.options;
            if (count < most || (count == most && options.size() >= best.size())) continue;
            most = count;
            best = options;
        }
    }
    if (most >= enough) return fmt::format("{}. To match {}, add{}", start, counted(most, "tensor"), best);

    const std::string left_naming = recipes::naming_of(left);
    const std::string right_naming = recipes::naming_of(right);
    if (left_naming.empty() || right_naming.empty() || left_naming == right_naming) return {};
    return fmt::format("{}: the left has {} names and the right {} names. To match them, add --names hf", start,
                       left_naming, right_naming);
}

}  // namespace shardwright::api
