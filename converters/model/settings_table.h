#pragma once

#include "converters/model/model_config.h"
#include "converters/model/trainer_settings.h"

namespace shardwright {

/// What it takes for a config.json to say what a trainer's settings do.
struct Reconciliation {
    /// The keys to set. All of them if no config was given.
    Json changes = Json::object();
    /// The trainer's field that each of them follows.
    std::map<std::string, std::string> fields = {};
    /// Says in which size the two differ, if they describe different models.
    std::string contradiction = {};
    /// The trainer's fields that the config still contradicts.
    std::vector<std::string> lost_fields = {};
    /// The config's settings that the trainer did not have, as "key=value".
    std::vector<std::string> lost_settings = {};
};

/// The `settings` of a family's file: one table between the keys of config.json and Megatron's fields, which is walked
/// both ways. docs/family-files.md gives its form. A setting is carried only if it is the same after the way there and
/// back, so a table need not list what it cannot express.
class SettingsTable {
public:
    /// A family that is null or has no table gets one of the common sizes alone. Throws if the table is malformed.
    explicit SettingsTable(const Family* family);

    /// Whether it knows all that the family computes.
    [[nodiscard]] bool is_whole() const { return family_ != nullptr; }
    /// If not empty, what builds the model, since Megatron's flags cannot.
    [[nodiscard]] std::string builder() const { return section_.value("built_by", ""); }
    /// Whether the family has more than a trainer's settings tell, such as a vision tower.
    [[nodiscard]] bool needs_config() const { return section_.value("needs_config", false); }

    [[nodiscard]] TrainerSettings to_megatron(const ModelConfig& config) const;
    [[nodiscard]] Json to_hf(const TrainerSettings& trainer) const;
    /// `trainer` in the form that the table speaks of, GPTModel's or HybridModel's.
    [[nodiscard]] TrainerSettings in_own_form(const TrainerSettings& trainer) const;
    /// `given` may be empty.
    [[nodiscard]] Reconciliation reconcile(const TrainerSettings& trainer, const ModelConfig& given) const;

    /// The keys of `config` that `to_megatron` loses: they break a demand, or are set and unclassed.
    [[nodiscard]] std::vector<std::string> uncarried(const ModelConfig& config) const;
    /// Whether the table or the family's sizes read or write that key.
    [[nodiscard]] bool reads(const std::string& key) const { return keys_.contains(key); }
    [[nodiscard]] bool is_harmless(const std::string& key) const;
    /// The key that tells one of Megatron's fields, or "".
    [[nodiscard]] std::string key_of(const std::string& field) const;

private:
    struct Row {
        std::string name;
        Formula formula;
    };

    void read_rows(const char* name, std::vector<Row>& rows);
    [[nodiscard]] const nlohmann::ordered_json& part(const char* name) const;
    [[nodiscard]] Json scaling_to_megatron(const Json& scaling) const;
    [[nodiscard]] Json scaling_to_hf(const TrainerSettings& trainer) const;
    [[nodiscard]] std::string field_of(const std::string& key) const;
    void correct(const TrainerSettings& trained, const ModelConfig& given, Reconciliation& result) const;
    void find_losses(const TrainerSettings& trained, const ModelConfig& config, Reconciliation& result) const;

    const Family* family_ = nullptr;
    nlohmann::ordered_json section_;
    std::vector<Row> to_hf_;
    std::vector<Row> to_megatron_;
    std::vector<Row> demands_;
    std::set<std::string> keys_;
};

struct ClosestFamily {
    /// Null if no table can be walked with the settings.
    const Family* family = nullptr;
    /// Whether they differ from it only in what the tensors do not show.
    bool has_its_weights = false;
};

/// The family whose table loses least of `trainer`. Of several that lose nothing, the one that the others extend.
[[nodiscard]] ClosestFamily closest_family(const TrainerSettings& trainer, const Families& families);

}  // namespace shardwright
