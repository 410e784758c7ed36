#include "converters/model/model_config.h"

#include <algorithm>
#include <optional>

#include "converters/containers/python_json.h"
#include "converters/model/rope_settings.h"
#include "converters/model/settings_table.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/side_files.h"

namespace shardwright {

struct ModelConfig::Data {
    std::string label = {};
    const Family* family = nullptr;
    Json stated = Json::object();
    /// The stated ones over the defaults.
    Json values = Json::object();
    std::set<std::string> language_keys = {};
    /// For the keys that a trainer's field decides.
    std::map<std::string, std::string> fields = {};
    TrainerSettings trainer = {};
    /// Set where a trainer's settings stand beside a config.json, or in its place.
    std::optional<ModelConfig> given = {};
    std::optional<Error> failure = {};
    std::shared_ptr<const Json> document = {};
};

namespace {

constexpr std::size_t most_nested_sizes = 16;

const Json* nested_setting(const Json& values, std::string_view name) {
    const Json* found = &values;
    for (const std::string_view key : split(name, '.')) {
        const auto next = found->find(key);
        if (next == found->end()) return nullptr;
        found = &*next;
    }
    return found;
}

std::string model_type_in(const Json& config) {
    const auto type = config.find("model_type");
    return type != config.end() && type->is_string() ? type->get<std::string>() : "";
}

/// transformers 5 writes {"__float__": "Infinity"} where earlier releases wrote Infinity.
void decode_infinities(Json& settings) {
    static const Json infinity{{"__float__", "Infinity"}};
    for (Json& setting : settings) {
        if (!setting.is_array()) continue;
        std::replace(setting.begin(), setting.end(), infinity, Json(std::numeric_limits<double>::infinity()));
    }
}

Json language_settings_in(Json settings) {
    flatten_rope(settings);
    decode_infinities(settings);
    return settings;
}

/// Runs `work`, and keeps an error in the settings for those who need them, so that the tensors can still be looked at.
void keeping_failure(std::optional<Error>& failure, const std::function<void()>& work) {
    try {
        work();
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        failure = error;
    }
}

/// What only the tensors of a trainer's save tell.
Json shown_by_tensors(const Checkpoint& checkpoint) {
    const Tensor* embedding = find_weight_ending(checkpoint, "word_embeddings.weight");
    if (embedding == nullptr) return Json::object();
    return {{"vocab_size", embedding->shape[0]},
            {"tie_word_embeddings", find_weight_ending(checkpoint, "output_layer.weight") == nullptr}};
}

/// verl's dump of Megatron's TransformerConfig, if it is about these weights. It leaves out the activation, and mostly
/// RoPE and the vocabulary too, so it can correct a config.json but never stands in for one.
SharedSource dumped_transformer_config(const Checkpoint& checkpoint) {
    const SharedSource file = side_file(checkpoint, "transformer_config.json");
    return file && (checkpoint.format == "megatron-dist" || find_weight_ending(checkpoint, "linear_proj.weight"))
               ? file
               : nullptr;
}

}  // namespace

const Json& member_of(const Json& section, std::string_view key) {
    static const Json absent;
    const auto found = section.find(key);
    return found != section.end() ? *found : absent;
}

ModelConfig::ModelConfig(Data data) : data_(std::make_shared<const Data>(std::move(data))) {}

const ModelConfig::Data& ModelConfig::data() const {
    static const Data none;
    return data_ ? *data_ : none;
}

ModelConfig ModelConfig::of(const Family& family, std::string label) {
    Data data{.label = std::move(label), .family = &family};
    if (family.section("defaults").is_object()) data.values = language_settings_in(family.section("defaults"));
    for (const auto& setting : data.values.items()) data.language_keys.insert(setting.key());
    data.values["rope_scaling"] = usual_rope_scaling(data.values.value("rope_scaling", Json()), data.values);
    data.values["model_type"] = data.stated["model_type"] = family.model_type();
    return ModelConfig(std::move(data));
}

ModelConfig ModelConfig::of(const Json& config, std::string label, const Families& families) {
    if (model_type_in(config).empty()) return {};
    const auto nested = config.find("text_config");
    const Json& own = nested != config.end() && nested->is_object() ? *nested : config;
    const Family* family = families.find(model_type_in(config));
    if (family == nullptr) family = families.find(model_type_in(own));
    Data data = family != nullptr ? of(*family, std::move(label)).data() : Data{.label = std::move(label)};

    const Json language = language_settings_in(own);
    data.stated = language_settings_in(config);
    data.stated.update(language);
    for (const char* key : {"model_type", "architectures", "auto_map", "quantization_config", "tie_word_embeddings"}) {
        if (config.contains(key) && !config[key].is_null()) data.stated[key] = config[key];
    }
    for (const auto& setting : language.items()) data.language_keys.insert(setting.key());
    for (const auto& setting : data.stated.items()) {
        Json& value = data.values[setting.key()];
        if (value.is_object() && setting.value().is_object() && setting.key() != "rope_scaling") {
            value.update(setting.value(), true);
        } else {
            value = setting.value();
        }
    }
    data.values["rope_scaling"] = usual_rope_scaling(data.values.value("rope_scaling", Json()), data.values);
    data.document = std::make_shared<const Json>(config);
    return ModelConfig(std::move(data));
}

ModelConfig ModelConfig::of_file(const SharedSource& file, const Families& families) {
    if (!file) return {};
    Data data;
    std::optional<Error> failure;
    keeping_failure(failure, [&] {
        const Json document = parse_json(file->read_all(64 * mebibyte), file->label());
        data = of(document, file->label(), families).data();
        // One without a `model_type` describes nothing, but may have a `quantization_config`.
        if (!data.document) data.document = std::make_shared<const Json>(document);
    });
    data.failure = std::move(failure);
    return ModelConfig(std::move(data));
}

ModelConfig ModelConfig::of(const Checkpoint& checkpoint, const Families& families) {
    ModelConfig config = of_file(side_file(checkpoint, "config.json"), families);
    const SharedSource dump = dumped_transformer_config(checkpoint);
    std::optional<Error> failure;
    keeping_failure(failure, [&] {
        TrainerSettings trainer = TrainerSettings::of(checkpoint);
        if (!trainer && dump && config) {
            trainer = TrainerSettings::of(recipes::Settings(read_python_json(*dump), dump->label()));
        }
        if (trainer) config = config.following(std::move(trainer), checkpoint, families);
    });
    // With `given` set, `updated` holds a config.json that comes later to the dump.
    if (!failure && (!dump || config.trainer())) return config;
    Data data = config.data();
    data.given = config;
    if (!data.failure) data.failure = failure;
    return ModelConfig(std::move(data));
}

ModelConfig ModelConfig::following(TrainerSettings trainer, const Checkpoint& checkpoint,
                                   const Families& families) const {
    ModelConfig base = *this;
    if (!base) {
        const ClosestFamily closest = closest_family(trainer, families);
        base = closest.has_its_weights ? of(*closest.family, trainer.label()) : ModelConfig(Data{trainer.label()});
        base = base.with(shown_by_tensors(checkpoint));
    }
    const SettingsTable table(base.language_family());
    Reconciliation found = table.reconcile(trainer, *this);
    if (const Json is_tied = trainer.value("share_embeddings_and_output_weights"); is_tied.is_boolean()) {
        found.changes["tie_word_embeddings"] = is_tied;
        found.fields["tie_word_embeddings"] = "share_embeddings_and_output_weights";
    }
    Data data = base.with(found.changes).data();
    data.fields = std::move(found.fields);
    data.trainer = std::move(trainer);
    data.given = *this;
    data.failure = this->data().failure;
    return ModelConfig(std::move(data));
}

std::string ModelConfig::model_type() const {
    return model_type_in(data().values);
}

const std::string& ModelConfig::label() const {
    return data().label;
}

const Family* ModelConfig::language_family() const {
    return data().family;
}

void ModelConfig::require_readable() const {
    if (const std::optional<Error>& failure = data().failure) throw Error(*failure);
}

Json ModelConfig::value(std::string_view name) const {
    return value(name, {}, {});
}

Json ModelConfig::value(std::string_view name, const Formula::Lookup& indices,
                        std::vector<std::string_view> open_sizes) const {
    if (Json index = indices ? indices(name) : Json(); !index.is_null()) return index;
    if (name.starts_with("megatron.")) return trainer().value(name.substr(name.find('.') + 1));
    if (const Family* family = language_family(); family != nullptr && std::ranges::count(open_sizes, name) == 0) {
        const auto& sizes = family->section("sizes");
        if (const auto size = sizes.find(name); size != sizes.end() && size->is_string()) {
            if (open_sizes.size() == most_nested_sizes) {
                throw Error(ErrorKind::usage, "{}: sizes: '{}' is nested too deeply", family->label(), name);
            }
            open_sizes.push_back(name);
            return Formula(size->get<std::string>()).value([&](std::string_view inner) {
                return value(inner, indices, open_sizes);
            });
        }
    }
    const Json* found = nested_setting(data().values, name);
    return found != nullptr ? *found : Json();
}

Formula::Lookup ModelConfig::lookup(Formula::Lookup indices) const {
    return [config = *this, indices = std::move(indices)](std::string_view name) {
        return config.value(name, indices, {});
    };
}

bool ModelConfig::is_stated(std::string_view name) const {
    return nested_setting(data().stated, name) != nullptr;
}

std::string ModelConfig::origin(const std::string& name) const {
    if (const auto field = data().fields.find(name); field != data().fields.end()) {
        const std::string text = trainer().text_of(field->second);
        return fmt::format("{} in {}", text.substr(0, text.find('=')), trainer().label());
    }
    const bool is_default = !is_stated(name) && language_family() != nullptr;
    return fmt::format("{} in {}", name, is_default ? "the defaults of " + language_family()->label() : label());
}

std::vector<std::string> ModelConfig::keys() const {
    return {data().language_keys.begin(), data().language_keys.end()};
}

const TrainerSettings& ModelConfig::trainer() const {
    return data().trainer;
}

ModelConfig ModelConfig::given() const {
    return data().given.value_or(*this);
}

ModelConfig ModelConfig::readable_given() const {
    ModelConfig config = given();
    config.require_readable();
    return config;
}

const Json& ModelConfig::document() const {
    static const Json none;
    if (const std::optional<ModelConfig>& given = data().given) return given->document();
    return data().document ? *data().document : none;
}

ModelConfig ModelConfig::updated(const Checkpoint& checkpoint, const Families& families) const {
    return data().given ? of(checkpoint, families) : of_file(side_file(checkpoint, "config.json"), families);
}

ModelConfig ModelConfig::with(const Json& changes) const {
    Data changed = data();
    for (const auto& change : changes.items()) {
        changed.values[change.key()] = changed.stated[change.key()] = change.value();
        changed.language_keys.insert(change.key());
    }
    return ModelConfig(std::move(changed));
}

}  // namespace shardwright
