#include "converters/model/family_tensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

using Section = nlohmann::ordered_json;

/// Bounds the product of the spellings of nested groups.
constexpr std::size_t most_spellings = 256;

bool is_group_key(std::string_view key) {
    return key.ends_with('.') || key == "or";
}

Section written_out(Section group, const Section::json_pointer& path) {
    if (!group.is_object()) return group;
    for (const auto& member : group.items()) {
        if (is_group_key(member.key())) member.value() = written_out(std::move(member.value()), path / member.key());
    }
    if (!group.contains("like")) return group;
    const Section like = group["like"];
    const Family* other = like.is_string() ? Families::with()->find(like.get<std::string>()) : nullptr;
    const Section others = other != nullptr ? tensors_written_out(*other) : Section();
    if (other == nullptr || !others.contains(path)) {
        throw Error(ErrorKind::usage, "tensors{} is like {}, which is no built-in family with such a group",
                    path.to_string(), dump_json(like));
    }
    Section whole = others.at(path);
    group.erase("like");
    whole.merge_patch(group);
    return whole;
}

std::string without_numbers(std::span<const std::string_view> keys) {
    std::string outline;
    for (const std::string_view key : keys) {
        outline += key.starts_with('{') || parse_integer(key) ? std::string_view("#") : key;
        outline += '.';
    }
    return outline;
}

[[noreturn]] void refuse_member(const std::string& key, const Section& value, std::string_view wanted) {
    throw Error(ErrorKind::usage, "\"{}\" must be {}, not {}", key, wanted, dump_json(value));
}

Formula formula_in(const std::string& key, const Section& value) {
    if (value.is_boolean()) return Formula(value.get<bool>() ? "True" : "False");
    if (!value.is_string() && !value.is_number_integer()) refuse_member(key, value, "a formula");
    return Formula(value.is_string() ? value.get<std::string>() : value.dump());
}

std::vector<Formula> formulas_in(const std::string& key, const Section& value) {
    if (!value.is_array()) refuse_member(key, value, "a list of formulas");
    std::vector<Formula> formulas;
    for (const Section& element : value) formulas.push_back(formula_in(key, element));
    return formulas;
}

/// Returns whether `key` is one that rows and groups both have.
bool read_common_member(TensorNode& node, const std::string& key, const Section& value) {
    if (key == "if") node.condition = formula_in(key, value);
    if (key == "optional") node.optional = formula_in(key, value);
    return key == "if" || key == "optional" || key == "as";
}

TensorRow::Float32 float32_in(const std::string& key, const Section& value) {
    if (value == true) return TensorRow::Float32::always;
    if (value == "float16") return TensorRow::Float32::beside_float16;
    if (value != false) refuse_member(key, value, R"(true, false or "float16")");
    return TensorRow::Float32::never;
}

TensorRow::Part role_in(const std::string& key, const Section& value) {
    if (value == "embedding") return TensorRow::Part::embedding;
    if (value == "head") return TensorRow::Part::head;
    if (value != "classifier") refuse_member(key, value, R"("embedding", "head" or "classifier")");
    return TensorRow::Part::classifier;
}

void read_row_member(TensorRow& row, const std::string& key, const Section& value) {
    if (key == "tp" || key == "ep") {
        const bool is_axis = value.is_number_unsigned() && value < row.shape.size();
        if (!is_axis && value != false) refuse_member(key, value, "an axis of its shape");
        if (is_axis) (key == "tp" ? row.tp : row.ep) = value.get<int>();
    } else if (key == "segments") {
        row.segments = formulas_in(key, value);
    } else if (key == "tied") {
        row.tied = formula_in(key, value);
    } else if (key == "float32") {
        row.float32 = float32_in(key, value);
    } else if (key == "role") {
        row.part = role_in(key, value);
    } else if (key != "shape" && key != "bias") {
        throw Error(ErrorKind::usage, "a tensor has no \"{}\"", key);
    }
}

/// The entry of the bias that goes with the weight in `entry`.
Section bias_beside(const Section& entry, const TensorRow& weight, const TensorNode& node) {
    if (!node.key.ends_with("weight") || weight.shape.empty()) {
        throw Error(ErrorKind::usage, "only a weight with a shape can have a \"bias\"");
    }
    const std::string condition = formula_in("bias", entry["bias"]).text();
    Section bias{{"shape", Section::array({weight.shape.front().text()})},
                 {"if", node.condition ? fmt::format("({}) and ({})", node.condition->text(), condition) : condition}};
    for (const char* key : {"optional", "float32", "tp", "segments"}) {
        const bool is_of_cut = key == std::string_view("tp") || key == std::string_view("segments");
        if (entry.contains(key) && (!is_of_cut || weight.tp == 0)) bias[key] = entry[key];
    }
    return bias;
}

void check_sizes_and_defaults(const Family& family) {
    for (const char* name : {"sizes", "defaults"}) {
        const Section& section = family.section(name);
        if (!section.is_null() && !section.is_object()) refuse_member(name, section, "an object");
    }
    for (const auto& size : family.section("sizes").items()) {
        if (!size.value().is_string()) refuse_member(size.key(), size.value(), "a formula in quotes");
        in_context(fmt::format("sizes: '{}'", size.key()), [&] { return formula_in(size.key(), size.value()); });
    }
}

}  // namespace

class FamilyTensors::Reader {
public:
    /// The spellings of what stands before a key. The first is that of `save_pretrained`.
    using Prefixes = std::vector<std::string>;

    explicit Reader(Parsed& parsed) : parsed_(parsed) {}

    TensorNode group(std::string key, const Section& entry, const Prefixes& outer) {
        TensorNode node{.key = std::move(key)};
        const Prefixes prefixes = spell(node, entry.value("also", Section::object()), outer);
        for (const auto& member : entry.items()) {
            const std::string& name = member.key();
            const Section& value = member.value();
            if (value.is_null() || name == "also" || read_common_member(node, name, value) || value == false) continue;
            if (!value.is_object()) refuse_member(name, value, "an object, or false");
            in_context(fmt::format("'{}'", name), [&] { add_member(node, name, value, prefixes); });
        }
        return node;
    }

private:
    static Prefixes spell(TensorNode& node, const Section& others, const Prefixes& outer) {
        if (!others.is_object()) refuse_member("also", others, "an object");
        for (const auto& other : others.items()) {
            if (other.value() != false) node.other_keys.emplace_back(other.key(), formula_in("also", other.value()));
        }
        Prefixes prefixes;
        for (const std::string& prefix : outer) {
            prefixes.push_back(prefix + node.key);
            for (const auto& other : node.other_keys) prefixes.push_back(prefix + other.first);
        }
        if (prefixes.size() > most_spellings) throw Error(ErrorKind::usage, "it has too many spellings");
        return prefixes;
    }

    void add_member(TensorNode& node, const std::string& name, const Section& entry, const Prefixes& prefixes) {
        const Section key = entry.value("as", Section(name));
        if (!key.is_string()) refuse_member("as", key, "a text");
        if (name == "or") {
            TensorNode form = group("", entry, prefixes);
            const std::vector<TensorNode> further = std::exchange(form.other_forms, {});
            node.other_forms.push_back(std::move(form));
            node.other_forms.insert(node.other_forms.end(), further.begin(), further.end());
        } else if (is_group_key(name)) {
            node.members.push_back(group(key.get<std::string>(), entry, prefixes));
        } else {
            add_row(node, key.get<std::string>(), entry, prefixes);
        }
    }

    void add_row(TensorNode& parent, const std::string& key, const Section& entry, const Prefixes& prefixes) {
        const std::size_t place = parsed_.rows.size();
        TensorNode node{.key = key, .row = place};
        TensorRow row{prefixes.front() + key, formulas_in("shape", entry.value("shape", Section()))};
        for (const auto& member : entry.items()) {
            if (member.value().is_null() || read_common_member(node, member.key(), member.value())) continue;
            read_row_member(row, member.key(), member.value());
        }
        for (const std::string& prefix : prefixes) {
            const std::string name = prefix + key;
            parsed_.spellings[without_numbers(split(name, '.'))].emplace_back(NamePattern(name), place);
        }
        parsed_.rows.push_back(row);
        parent.members.push_back(node);
        if (entry.value("bias", Section(false)) == false) return;
        const Section bias = bias_beside(entry, row, node);
        add_row(parent, key.substr(0, key.rfind("weight")) + "bias", bias, prefixes);
    }

    Parsed& parsed_;
};

Section tensors_written_out(const Family& family) {
    return in_context(family.label(), [&] { return written_out(family.section("tensors"), Section::json_pointer()); });
}

FamilyTensors::FamilyTensors(const Family& family) {
    const Section section = tensors_written_out(family);
    const auto parsed = std::make_shared<Parsed>();
    parsed_ = parsed;
    if (section.is_null()) return;
    in_context(family.label(), [&] {
        if (!section.is_object()) refuse_member("tensors", section, "an object");
        check_sizes_and_defaults(family);
        parsed->tree = in_context("tensors", [&] { return Reader(*parsed).group("", section, {""}); });
    });
    const std::string first_layer = layers();
    for (const TensorNode& member : parsed->tree.members) {
        const bool has_both =
            (embedding().empty() || embedding().starts_with(member.key)) && first_layer.starts_with(member.key);
        if (has_both && member.key.size() > parsed->root.size()) parsed->root = member.key;
    }
}

std::optional<FamilyTensors::Match> FamilyTensors::match(std::string_view name) const {
    const std::vector<std::string_view> keys = split(name, '.');
    const auto candidates = parsed_->spellings.find(without_numbers(keys));
    if (candidates == parsed_->spellings.end()) return std::nullopt;
    for (const auto& [pattern, row] : candidates->second) {
        if (auto indices = pattern.match(keys)) return Match{&parsed_->rows[row], std::move(*indices)};
    }
    return std::nullopt;
}

std::string FamilyTensors::layers() const {
    for (const TensorRow& row : rows()) {
        if (const std::size_t at = row.name.find("{layer}"); at != std::string::npos) return row.name.substr(0, at);
    }
    return "";
}

std::string FamilyTensors::name_of_part(TensorRow::Part part) const {
    const auto row = std::ranges::find(parsed_->rows, part, &TensorRow::part);
    return row == parsed_->rows.end() ? "" : row->name;
}

}  // namespace shardwright
