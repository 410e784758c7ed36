#include <algorithm>

#include "converters/model/expected_tensors.h"
#include "converters/model/other_types.h"
#include "converters/model/settings_table.h"
#include "core/base/error.h"

namespace shardwright {
namespace {

class SettingsComparison {
public:
    SettingsComparison(const ModelConfig& left, const ModelConfig& right)
        : left_(left), right_(right), left_table_(left.language_family()), right_table_(right.language_family()) {}

    std::vector<SettingDifference> differences() && {
        const bool has_tables = left_table_.is_whole() && right_table_.is_whole();
        if (has_tables || (left_.trainer() && right_.trainer())) compare_fields();
        const Family* family = left_.language_family();
        const bool is_one_family = family != nullptr && family == right_.language_family();
        if (!has_tables && !is_one_family && !left_.model_type().empty() && !right_.model_type().empty()) {
            compare("model_type", left_.model_type(), right_.model_type());
        }
        std::set<std::string> beyond;
        for (const auto& [config, table] : {std::pair(&left_, &left_table_), std::pair(&right_, &right_table_)}) {
            for (std::string& key : has_tables ? table->uncarried(*config) : config->keys()) {
                beyond.insert(std::move(key));
            }
        }
        beyond.erase("auto_map");
        beyond.erase("is_causal");
        beyond.erase("is_decoder");
        for (const std::string& key : beyond) {
            if (has_tables || is_comparable(key)) compare(key, left_.value(key), right_.value(key));
        }
        const Json kind = left_.value("rope_scaling.rope_type");
        if (kind == "dynamic" || kind == "longrope") {
            const char* length = "max_position_embeddings";
            compare(length, left_.value(length), right_.value(length));
        }
        compare_masks();
        compare_towers();
        return std::move(found_);
    }

private:
    /// Megatron's fields have one form for what a config.json can say in several.
    static TrainerSettings fields_of(const ModelConfig& config, const SettingsTable& table) {
        if (!config.trainer()) return table.to_megatron(config);
        const TrainerSettings trainer = table.in_own_form(config.trainer());
        return config.given() && table.is_whole() ? table.to_megatron(config).with(trainer.stated()) : trainer;
    }

    void compare_fields() {
        const TrainerSettings left = fields_of(left_, left_table_);
        const TrainerSettings right = fields_of(right_, right_table_);
        const auto cannot_tell = [](const ModelConfig& config, const TrainerSettings& fields, const std::string& name) {
            return config.trainer() && !fields.states(name) && fields.is_default(name);
        };
        for (const std::string& field : left.differences(right)) {
            // Where only one side has a field, the switch for it differs too.
            if (left.has_effect(field) != right.has_effect(field)) continue;
            if (cannot_tell(left_, left, field) || cannot_tell(right_, right, field)) continue;
            std::string key = left_table_.key_of(field);
            if (key.empty()) key = right_table_.key_of(field);
            if (key.empty() || !compare(key, left_.value(key), right_.value(key))) {
                compare(field, left.shortest(field), right.shortest(field));
            }
        }
    }

    /// Whether a token sees those that follow it.
    void compare_masks() {
        const auto causality = [](const ModelConfig& config) {
            const Json stated = config.value("is_causal");
            const bool is_decoder =
                SettingsTable(config.language_family()).is_whole() || class_of(config).ends_with("ForCausalLM");
            return stated.is_null() && is_decoder ? Json(true) : stated;
        };
        compare_if_known("is_causal", causality(left_), causality(right_));
        // Only BERT and its kin heed it.
        if (!left_.value("type_vocab_size").is_null()) {
            compare_if_known("is_decoder", left_.value("is_decoder"), right_.value("is_decoder"));
        }
    }

    /// The settings of towers, and of how their output reaches the language model.
    void compare_towers() {
        for (const char* key :
             {"vision_feature_layer", "vision_feature_select_strategy", "vision_aspect_ratio", "projector_hidden_act",
              "mm_tokens_per_image", "spatial_merge_size", "scale_factor", "downsample_factor", "downsample_ratio"}) {
            compare_if_known(key, left_.value(key), right_.value(key));
        }
        for (const char* tower : {"vision_config", "audio_config"}) {
            const Json left = tower_settings(left_, tower);
            const Json right = tower_settings(right_, tower);
            for (const auto& setting : left.items()) {
                if (!steers_the_computation(setting.key(), nullptr) || setting.value().is_object()) continue;
                compare_if_known(fmt::format("{}.{}", tower, setting.key()), setting.value(),
                                 member_of(right, setting.key()));
            }
        }
    }

    void compare_if_known(const std::string& name, const Json& left, const Json& right) {
        if (!left.is_null() && !right.is_null()) compare(name, left, right);
    }

    /// Without a table only the name tells whether a key is the model's, and only a value what it says.
    [[nodiscard]] bool is_comparable(const std::string& key) const {
        if (!steers_the_computation(key, left_.language_family()) || left_table_.is_harmless(key)) return false;
        if (key == "rope_scaling") return left_.given() && right_.given();
        if (key.find("window") != std::string::npos && left_.value("use_sliding_window") == false &&
            right_.value("use_sliding_window") == false) {
            return false;
        }
        const auto tells = [&](const ModelConfig& config) {
            const Json value = config.value(key);
            if (!value.is_null()) return !value.is_object();
            const bool is_described = config.given() && config.language_family() != nullptr;
            return is_off_if_null(key) && (is_described || config.is_stated(key));
        };
        return tells(left_) && tells(right_);
    }

    /// Returns whether they differ.
    bool compare(const std::string& name, const Json& left, const Json& right) {
        if (say_the_same(left, right)) return false;
        if (std::ranges::count(found_, name, &SettingDifference::name) == 0) {
            found_.push_back({name, dump_json(left), dump_json(right)});
        }
        return true;
    }

    const ModelConfig& left_;
    const ModelConfig& right_;
    SettingsTable left_table_;
    SettingsTable right_table_;
    std::vector<SettingDifference> found_;
};

}  // namespace

std::vector<SettingDifference> differing_settings(const ModelConfig& left, const ModelConfig& right) {
    if (!left || !right) return {};
    try {
        return SettingsComparison(left, right).differences();
    } catch (const Error&) {
        // A config that describes no model is for `validate` to report.
        return {};
    }
}

}  // namespace shardwright
