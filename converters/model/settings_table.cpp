#include "converters/model/settings_table.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "converters/model/rope_settings.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

using TableJson = nlohmann::ordered_json;

std::vector<std::string> names_in_formula(const std::string& text) {
    static const RE2 name(R"('[^']*'|([A-Za-z_]\w*)[\w.]*)");
    std::vector<std::string> names;
    re2::StringPiece rest(text);
    for (std::string next; RE2::FindAndConsume(&rest, name, &next);) {
        if (!next.empty()) names.push_back(next);
    }
    return names;
}

using LookupAtLayer = std::function<Formula::Lookup(const Formula::Lookup& indices)>;

/// A formula that asks for `layer` gives a list, with its value for each of the `layers`.
Json value_by_layer(const Formula& formula, const LookupAtLayer& lookup_at, const Json& layers) {
    std::int64_t layer = 0;
    bool is_by_layer = false;
    const Formula::Lookup lookup = lookup_at([&](std::string_view name) {
        if (name != "layer") return Json();
        is_by_layer = true;
        return Json(layer);
    });
    Json first = formula.value(lookup);
    if (!is_by_layer) return first;
    // One layer beyond the limit is enough for TrainerSettings to refuse.
    const std::int64_t count =
        layers.is_number_integer() ? std::min<std::int64_t>(layers.get<std::int64_t>(), most_stated_layers + 1) : 0;
    Json list = Json::array();
    for (; layer < count; ++layer) list.push_back(formula.value(lookup));
    return list;
}

Json value_in_config(const Formula& formula, const ModelConfig& config) {
    const Json layers = config.value("layers");
    const auto lookup_at = [&](const Formula::Lookup& indices) { return config.lookup(indices); };
    return in_context(config.label(), [&] {
        return value_by_layer(formula, lookup_at, layers.is_null() ? config.value("num_hidden_layers") : layers);
    });
}

Json value_in_trainer(const Formula& formula, const TrainerSettings& trainer) {
    const auto lookup_at = [&](const Formula::Lookup& indices) -> Formula::Lookup {
        return [&trainer, indices](std::string_view name) {
            return name == "layer" ? indices(name) : trainer.value(name);
        };
    };
    return in_context(trainer.label(), [&] { return value_by_layer(formula, lookup_at, trainer.value("num_layers")); });
}

/// So that the error names the key, and not the field that it would become.
void check_number(const ModelConfig& config, const std::string& key) {
    const Json value = config.value(key);
    const double number = value.is_number() ? value.get<double>() : 0;
    if (!std::isfinite(number)) throw Error(ErrorKind::damaged, "{}: {} cannot be {}", config.label(), key, number);
    if (key == "num_hidden_layers" && number > most_stated_layers) {
        throw Error(ErrorKind::unsupported, "{}: {} is {}, and the limit is {}", config.label(), key, number,
                    most_stated_layers);
    }
}

TableJson table_of_common_sizes() {
    TableJson table;
    for (const MegatronField& field : megatron_fields()) {
        if (!field.size_key.empty()) table["same"][field.size_key] = field.name;
    }
    return table;
}

void require_field(const TableJson& name) {
    if (name.is_string() && find_megatron_field(name.get<std::string>()) != nullptr) return;
    throw Error(ErrorKind::usage, "{} is none of Megatron's fields that describe a model", name.dump());
}

void require_kind(const std::string& key, const TableJson& value, TableJson::value_t kind) {
    if (value.type() == kind) return;
    throw Error(ErrorKind::usage, "'{}' must be a JSON {}, not {}", key, TableJson(kind).type_name(), value.dump());
}

void check_scaling_form(const std::string& kind, const TableJson& form) {
    require_kind(kind, form, TableJson::value_t::object);
    for (const auto& part : form.items()) {
        if (part.key() != "when" && part.key() != "same") {
            throw Error(ErrorKind::usage, "'{}' has '{}', but only 'when' and 'same' are known", kind, part.key());
        }
        require_kind(part.key(), part.value(), TableJson::value_t::object);
        for (const auto& row : part.value().items()) {
            require_field(part.key() == "same" ? row.value() : TableJson(row.key()));
        }
    }
}

void check_table(const TableJson& table) {
    using enum TableJson::value_t;
    static const std::map<std::string, TableJson::value_t> kinds{
        {"same", object},    {"to_hf", object},    {"to_megatron", object}, {"rope_scaling", object},
        {"demands", object}, {"harmless", object}, {"built_by", string},    {"needs_config", boolean}};
    require_kind("settings", table, object);
    for (const auto& part : table.items()) {
        const auto kind = kinds.find(part.key());
        if (kind == kinds.end()) throw Error(ErrorKind::usage, "the key '{}' is not known", part.key());
        require_kind(part.key(), part.value(), kind->second);
        if (!part.value().is_structured()) continue;
        for (const auto& row : part.value().items()) {
            if (part.key() == "rope_scaling") {
                check_scaling_form(row.key(), row.value());
                continue;
            }
            require_kind(row.key(), row.value(), part.key() == "harmless" ? array : string);
            for (const TableJson& text : row.value()) require_kind(row.key(), text, string);
            if (part.key() == "same") require_field(row.value());
            if (part.key() == "to_megatron") require_field(row.key());
        }
    }
}

std::string contradiction_of(const TrainerSettings& trained, const TrainerSettings& given) {
    for (const MegatronField& field : megatron_fields()) {
        if (field.size_key.empty() || !trained.states(field.name) || !trained.has_effect(field.name)) continue;
        const Json own = trained.value(field.name);
        const Json other = given.value(field.name);
        if (own.is_null() || other.is_null() || own == other || !given.states(field.name)) continue;
        return fmt::format("{} is {} in {}, but {} by {}. They describe different models.", field.name, dump_json(own),
                           trained.label(), dump_json(other), given.label());
    }
    return "";
}

/// What the trainer states, and the given config's word on all else.
TrainerSettings completed_by(const TrainerSettings& trained, const TrainerSettings& given) {
    Json rest = given.stated();
    for (const auto& field : trained.stated().items()) rest.erase(field.key());
    // A window that no sequence has filled was never in effect.
    const Json window = given.value("window_size");
    if (trained.value("window_size").is_null() && window.is_array() && window.size() == 2 &&
        trained.trained_length() > 0 && window[0] >= trained.trained_length() - 1) {
        rest.update({{"window_size", window}, {"window_attn_skip_freq", given.value("window_attn_skip_freq")}});
    }
    const TrainerSettings both = trained.with(rest);
    Json idle = Json::object();
    for (const auto& field : both.stated().items()) {
        const std::string& name = field.key();
        if (!both.has_effect(name) && !given.has_effect(name)) idle[name] = given.stated().value(name, Json());
    }
    return both.with(idle);
}

/// Whether `key` names the activation, and the trainer's file is verl's, which leaves out all functions. Where another
/// file has none, its class has the family's.
bool is_untold_activation(const std::string& key, const TrainerSettings& trained) {
    return (key.ends_with("hidden_act") || key == "hidden_activation") &&
           trained.label().ends_with("transformer_config.json");
}

std::size_t ancestors_of(const Family& family, const Families& families) {
    std::size_t count = 0;
    for (const Family* one = &family; one != nullptr && one->section("extends").is_string() && count < 16; ++count) {
        one = families.find(one->section("extends").get<std::string>());
    }
    return count;
}

}  // namespace

SettingsTable::SettingsTable(const Family* family) : section_(table_of_common_sizes()) {
    if (family != nullptr && !family->section("settings").is_null()) {
        family_ = family;
        section_ = family->section("settings");
    }
    in_context(family_ != nullptr ? family_->label() + ": settings" : "settings", [&] {
        check_table(section_);
        read_rows("to_hf", to_hf_);
        read_rows("to_megatron", to_megatron_);
        read_rows("demands", demands_);
    });
    for (const auto& pair : part("same").items()) {
        const auto& field = pair.value().get_ref<const std::string&>();
        if (!part("to_hf").contains(pair.key())) to_hf_.push_back({pair.key(), Formula(field)});
        if (!part("to_megatron").contains(field)) to_megatron_.push_back({field, Formula(pair.key())});
        keys_.insert(pair.key());
    }
    if (family_ == nullptr) return;
    const auto add_names = [&](const std::string& text) {
        for (std::string& name : names_in_formula(text)) keys_.insert(std::move(name));
    };
    keys_.insert("rope_scaling");
    for (const Row& row : to_hf_) keys_.insert(row.name);
    for (const Row& row : to_megatron_) add_names(row.formula.text());
    for (const Row& row : demands_) add_names(row.formula.text());
    // The sizes that the rows name read further keys.
    for (std::size_t before = 0; before != keys_.size();) {
        before = keys_.size();
        for (const auto& size : family_->section("sizes").items()) {
            if (reads(size.key()) && size.value().is_string()) add_names(size.value().get<std::string>());
        }
    }
}

const TableJson& SettingsTable::part(const char* name) const {
    static const TableJson none = TableJson::object();
    return section_.contains(name) ? section_[name] : none;
}

void SettingsTable::read_rows(const char* name, std::vector<Row>& rows) {
    for (const auto& row : part(name).items()) rows.push_back({row.key(), Formula(row.value().get<std::string>())});
}

Json SettingsTable::scaling_to_megatron(const Json& scaling) const {
    Json fields = Json::object();
    const Json kind = scaling.is_object() ? scaling.value("rope_type", Json()) : Json();
    const auto form =
        kind.is_string() ? part("rope_scaling").find(kind.get<std::string>()) : part("rope_scaling").end();
    if (form == part("rope_scaling").end()) return fields;
    fields.update(Json(form->value("when", TableJson::object())));
    const TableJson pairs = form->value("same", TableJson::object());
    for (const auto& pair : pairs.items()) {
        if (scaling.contains(pair.key())) fields[pair.value().get<std::string>()] = scaling[pair.key()];
    }
    return fields;
}

Json SettingsTable::scaling_to_hf(const TrainerSettings& trainer) const {
    for (const auto& form : part("rope_scaling").items()) {
        const TableJson switches = form.value().value("when", TableJson::object());
        const TableJson pairs = form.value().value("same", TableJson::object());
        bool is_on = true;
        for (const auto& field : switches.items()) is_on = is_on && trainer.value(field.key()) == Json(field.value());
        if (!is_on) continue;
        Json scaling{{"rope_type", form.key()}};
        for (const auto& pair : pairs.items()) scaling[pair.key()] = trainer.value(pair.value().get<std::string>());
        if (Json usual = usual_rope_scaling(scaling, Json::object()); is_set(usual)) return usual;
    }
    return {};
}

TrainerSettings SettingsTable::to_megatron(const ModelConfig& config) const {
    for (const auto& pair : part("same").items()) check_number(config, pair.key());
    Json fields = Json::object();
    for (const Row& row : to_megatron_) {
        Json value = value_in_config(row.formula, config);
        if (is_whole() || !value.is_null()) fields[row.name] = std::move(value);
    }
    fields.update(scaling_to_megatron(config.value("rope_scaling")));
    return {std::move(fields), config.label()};
}

Json SettingsTable::to_hf(const TrainerSettings& trainer) const {
    Json settings = Json::object();
    for (const Row& row : to_hf_) {
        Json value = value_in_trainer(row.formula, trainer);
        const std::string field = field_of(row.name);
        const bool is_idle = !field.empty() && !trainer.has_effect(field);
        if (is_whole() ? !value.is_null() || !is_idle : !value.is_null() && !is_idle) {
            settings[row.name] = std::move(value);
        }
    }
    if (is_whole()) settings["rope_scaling"] = scaling_to_hf(trainer);
    return settings;
}

TrainerSettings SettingsTable::in_own_form(const TrainerSettings& trainer) const {
    return part("to_megatron").contains("hybrid_layer_pattern") ? trainer : trainer.as_gpt_model();
}

std::string SettingsTable::field_of(const std::string& key) const {
    if (key == "rope_scaling") return key;
    const auto row = std::ranges::find(to_hf_, key, &Row::name);
    if (row == to_hf_.end()) return "";
    for (const std::string& name : names_in_formula(row->formula.text())) {
        if (find_megatron_field(name) != nullptr) return name;
    }
    return "";
}

std::string SettingsTable::key_of(const std::string& field) const {
    for (const TableJson& form : part("rope_scaling")) {
        const TableJson pairs = form.value("same", TableJson::object());
        if (form.value("when", TableJson::object()).contains(field) ||
            std::count(pairs.begin(), pairs.end(), field) > 0) {
            return "rope_scaling";
        }
    }
    for (const Row& row : to_hf_) {
        if (field_of(row.name) == field) return row.name;
    }
    return "";
}

bool SettingsTable::is_harmless(const std::string& key) const {
    const auto takes = [&](const TableJson& glob) { return glob_matches(glob.get<std::string>(), key); };
    const auto has_it = [&](const TableJson& globs) { return std::any_of(globs.begin(), globs.end(), takes); };
    return is_harmless_in_config(key) || std::any_of(part("harmless").begin(), part("harmless").end(), has_it);
}

std::vector<std::string> SettingsTable::uncarried(const ModelConfig& config) const {
    std::vector<std::string> keys;
    for (const Row& demand : demands_) {
        const Json verdict = value_in_config(demand.formula, config);
        if (verdict.is_array() ? !std::all_of(verdict.begin(), verdict.end(), is_set) : !is_set(verdict)) {
            keys.push_back(demand.name);
        }
    }
    const Json scaling = config.value("rope_scaling");
    if (is_set(scaling) && !say_the_same(scaling, scaling_to_hf(to_megatron(config)))) {
        keys.emplace_back("rope_scaling");
    }
    if (config.value("is_causal") == false) keys.emplace_back("is_causal");
    for (const std::string& key : config.keys()) {
        if (key == "is_causal") continue;
        if (!reads(key) && sounds_like_the_models(key) && !is_harmless(key) && is_set(config.value(key))) {
            keys.push_back(key);
        }
    }
    return keys;
}

void SettingsTable::find_losses(const TrainerSettings& trained, const ModelConfig& config,
                                Reconciliation& result) const {
    result.lost_fields = trained.differences(to_megatron(config));
    for (const std::string& key : uncarried(config)) {
        // Settings that have no field for scaling do not deny it.
        if (key == "rope_scaling" && !trained.states("seq_len_interpolation_factor")) continue;
        if (is_untold_activation(key, trained)) continue;
        result.lost_settings.push_back(setting_text(key, config.value(key)));
    }
}

void SettingsTable::correct(const TrainerSettings& trained, const ModelConfig& given, Reconciliation& result) const {
    const TrainerSettings own = to_megatron(given);
    result.contradiction = contradiction_of(trained, own);
    if (!result.contradiction.empty()) {
        result.changes = SettingsTable(nullptr).to_hf(trained);
        return;
    }
    if (!is_whole()) return;
    const TrainerSettings both = completed_by(trained, own);
    const Json before = to_hf(own);
    const Json after = to_hf(both);
    const std::vector<std::string> beyond = uncarried(given);
    for (const auto& setting : after.items()) {
        const std::string& key = setting.key();
        if (is_untold_activation(key, trained)) continue;
        const std::string field = field_of(key);
        const bool is_overruled = std::ranges::count(beyond, key) > 0 && (field.empty() || trained.states(field));
        if (!is_overruled && say_the_same(before.value(key, Json()), setting.value())) continue;
        if (!say_the_same(given.value(key), setting.value())) result.changes[key] = setting.value();
    }
    find_losses(both, given.with(result.changes), result);
}

Reconciliation SettingsTable::reconcile(const TrainerSettings& trainer, const ModelConfig& given) const {
    const TrainerSettings trained = in_own_form(trainer);
    Reconciliation result;
    if (given) {
        correct(trained, given, result);
    } else {
        result.changes = to_hf(trained);
    }
    const ModelConfig defaults = is_whole() ? ModelConfig::of(*family_, trainer.label()) : ModelConfig();
    for (const auto& change : result.changes.items()) {
        change.value() = typed_like(defaults.value(change.key()), change.value());
        if (std::string field = field_of(change.key()); !field.empty()) result.fields[change.key()] = std::move(field);
    }
    if (!given && is_whole()) find_losses(trained, defaults.with(result.changes), result);
    return result;
}

ClosestFamily closest_family(const TrainerSettings& trainer, const Families& families) {
    std::vector<const Family*> candidates = families.all();
    std::ranges::stable_sort(candidates, {}, [&](const Family* family) { return ancestors_of(*family, families); });
    ClosestFamily closest;
    std::pair<std::size_t, std::size_t> least;
    for (const Family* family : candidates) {
        if (family->section("settings").is_null()) continue;
        const SettingsTable table(family);
        Reconciliation found;
        try {
            found = table.reconcile(trainer, {});
        } catch (const Error&) {
            continue;  // The trainer lacks a field that this family cannot do without.
        }
        const auto decides_weights = [](const std::string& name) {
            return find_megatron_field(name)->is("decide_weights");
        };
        const auto other_weights = static_cast<std::size_t>(std::ranges::count_if(found.lost_fields, decides_weights));
        const std::pair loss(other_weights, found.lost_fields.size() + 2 * found.lost_settings.size());
        if (closest.family != nullptr && loss >= least) continue;
        closest = {family, other_weights == 0};
        least = loss;
        if (loss.second == 0) break;
    }
    return closest;
}

}  // namespace shardwright
