#pragma once

#include <initializer_list>
#include <optional>

#include "core/checkpoint/checkpoint.h"

namespace shardwright::recipes {

/// A trainer's settings as its file spells them. A field may have several names, of which the first that is set counts;
/// one that is None counts as not set. A field of the wrong kind is an error that names the file.
class Settings {
public:
    using Names = std::initializer_list<std::string_view>;

    Settings() = default;
    Settings(Value fields, std::string label) : fields_(std::move(fields)), label_(std::move(label)) {}

    /// Megatron's `args`, or the model's part of NeMo's or Megatron-Bridge's YAML. Empty if there are none.
    [[nodiscard]] static Settings of_trainer(const Checkpoint& checkpoint);
    explicit operator bool() const { return fields_.plain().is(ValueKind::dict); }
    [[nodiscard]] const std::string& label() const { return label_; }
    [[nodiscard]] ValueRef fields() const { return fields_.plain(); }

    /// Also true for a field that is None.
    [[nodiscard]] bool mentions(std::string_view name) const { return static_cast<bool>(fields_.plain().find(name)); }
    [[nodiscard]] std::vector<std::string> names() const;
    [[nodiscard]] ValueRef field(Names names) const;
    [[nodiscard]] Settings section(Names names) const { return {Value(field(names)), label_}; }
    /// These settings with those of `other` in place of them or beside them, and with its label.
    [[nodiscard]] Settings overlaid(const Settings& other) const;
    /// The section of a YAML file that describes the model, together with the part that Megatron-Bridge nests in it.
    [[nodiscard]] Settings model_section(std::string_view name) const;
    /// A whole number from 1. Anything less counts as not set, as tools write 0 or -1 for that.
    [[nodiscard]] std::optional<std::int64_t> size(Names names) const;
    [[nodiscard]] std::optional<double> number(Names names) const;
    [[nodiscard]] std::optional<bool> flag(Names names) const;
    /// Empty if it is not set.
    [[nodiscard]] std::string text(Names names) const;

private:
    [[nodiscard]] ValueRef field_of_kind(Names names, std::initializer_list<ValueKind> kinds, const char* wanted) const;

    Value fields_;
    std::string label_;
};

}  // namespace shardwright::recipes
