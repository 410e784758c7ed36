#include "converters/api/families.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "converters/model/family_tensors.h"
#include "converters/transforms/translate/recipe.h"
#include "converters/transforms/translate/recipe_fields.h"
#include "core/base/error.h"
#include "core/base/json_fields.h"
#include "core/base/text.h"

namespace shardwright::api {
namespace {

using FamilyJson = nlohmann::ordered_json;

constexpr std::size_t family_file_width = 120;

/// `value` after `start`: on one line where it fits, and else with a line for each member that has members.
std::string laid_out(const FamilyJson& value, const std::string& start, const std::string& indent) {
    if (!value.is_structured()) return indent + start + value.dump(-1, ' ', true, FamilyJson::error_handler_t::replace);
    std::vector<std::string> bare;
    std::vector<std::string> lines;
    bool may_join = false;
    for (const auto& member : value.items()) {
        const std::string key = value.is_object() ? json_string(member.key()) + ": " : "";
        const std::string text = laid_out(member.value(), key, indent + "  ");
        const bool is_short = !indent.empty() && !member.value().is_object() && text.find('\n') == std::string::npos;
        bare.emplace_back(trim(text));
        if (is_short && may_join && lines.back().size() + bare.back().size() + 3 <= family_file_width) {
            lines.back() += ", " + bare.back();
        } else {
            lines.push_back(text);
        }
        may_join = is_short;
    }
    const std::string_view marks = value.is_object() ? "{}" : "[]";
    std::string line = fmt::format("{}{}{}{}{}", indent, start, marks[0], join(bare, ", "), marks[1]);
    if (line.size() < family_file_width && line.find('\n') == std::string::npos) return line;
    return fmt::format("{0}{1}{2}\n{3}\n{0}{4}", indent, start, marks[0], join(lines, ",\n"), marks[1]);
}

TrainerCheck check_from(const std::string& trainer, const FamilyJson& row) {
    if (row == false) return {trainer};
    require_known_fields(Json(row), {"stand_ins", "unverified"});
    return {trainer, true, recipes::fields::texts_in(row, "stand_ins"), recipes::fields::texts_in(row, "unverified")};
}

std::vector<TrainerCheck> checks_of(const Family& family) {
    FamilyJson rows = FamilyJson::object();
    for (const std::string& naming : recipes::namings_of(family)) rows[naming] = false;
    if (const FamilyJson& stated = family.section("checked"); !stated.is_null()) rows.merge_patch(stated);
    std::vector<TrainerCheck> checks;
    in_context(fmt::format(R"({}: "checked")", family.label()), [&] {
        if (!rows.is_object()) throw Error(ErrorKind::usage, "it must be an object");
        for (const auto& row : rows.items()) checks.push_back(check_from(row.key(), row.value()));
    });
    return checks;
}

}  // namespace

std::vector<FamilySummary> list_families(const Families& families) {
    std::vector<FamilySummary> summaries;
    for (const Family* family : families.all()) {
        const FamilyJson& architecture = family->section("architecture");
        FamilySummary summary{family->model_type(), architecture.is_string() ? architecture.get<std::string>() : ""};
        if (!FamilyTensors(*family).rows().empty()) summary.namings.emplace_back("hf");
        std::ranges::copy(recipes::namings_of(*family), std::back_inserter(summary.namings));
        summary.checks = checks_of(*family);
        summaries.push_back(std::move(summary));
    }
    return summaries;
}

std::string family_file(const Families& families, const std::string& model_type) {
    const Family* family = families.find(model_type);
    if (family == nullptr) {
        std::vector<std::string> types;
        for (const Family* other : families.all()) types.push_back(other->model_type());
        throw Error(ErrorKind::not_found, "there is no family '{}'.{} `shardwright families` lists them.", model_type,
                    suggestion(model_type, types));
    }
    FamilyJson whole = family->whole();
    whole.erase("extends");
    whole.erase("checked");
    if (whole.contains("tensors")) whole["tensors"] = tensors_written_out(*family);
    return laid_out(whole, "", "") + "\n";
}

}  // namespace shardwright::api
