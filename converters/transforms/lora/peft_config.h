#pragma once

#include <memory>

#include "converters/transforms/lora/edits.h"

namespace re2 {
class RE2;
}

namespace shardwright::lora {

/// PEFT's adapter_config.json. An absent key counts as false or empty.
class PeftConfig {
public:
    /// Throws for a variant that must not be merged.
    explicit PeftConfig(const Adapter& adapter);

    [[nodiscard]] bool exists() const { return static_cast<bool>(config_); }
    [[nodiscard]] ValueRef operator[](std::string_view key) const { return config_.find(key); }
    /// As Python's `bool` of the value.
    [[nodiscard]] bool is_set(std::string_view key) const;

    /// Whether the list `key` has `module`, or whole trailing keys of it.
    [[nodiscard]] bool lists(std::string_view key, std::string_view module) const;

    /// What the product of a module's factors is multiplied by. Throws if `rank`, which is theirs, is not the config's.
    [[nodiscard]] double scale_of(const std::string& module, std::int64_t rank, Edits& edits) const;

    /// Whether it was written by PEFT 0.19 or later, which turned the factors of most experts round.
    [[nodiscard]] bool has_new_experts() const;

private:
    struct Pattern {
        std::string text;
        std::shared_ptr<const re2::RE2> regex;
        double value;
    };

    [[nodiscard]] std::vector<Pattern> patterns_in(std::string_view key) const;
    [[nodiscard]] double alpha_for(const std::string& module, Edits& edits) const;
    void refuse_variants(bool is_base_rewritten) const;

    Value config_;
    double alpha_ = 0;
    double rank_ = 0;
    std::vector<Pattern> ranks_;
    std::vector<Pattern> alphas_;
};

/// Whether `ending` is all of `name`, or what follows one of its dots.
[[nodiscard]] bool ends_with_keys(std::string_view name, std::string_view ending);

}  // namespace shardwright::lora
