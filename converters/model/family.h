#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/base/json.h"

namespace shardwright {

/// All that is known of the models of one `model_type`: a file in families/, or a user's. docs/family-files.md gives
/// its form. Each section is read by the code that it concerns.
class Family {
public:
    /// `whole` has all that the family inherits.
    Family(nlohmann::ordered_json whole, std::string label);

    [[nodiscard]] const std::string& model_type() const { return model_type_; }
    /// Names its file, for errors.
    [[nodiscard]] const std::string& label() const { return label_; }
    [[nodiscard]] const nlohmann::ordered_json& whole() const { return *whole_; }
    /// Null if the family has none of that name.
    [[nodiscard]] const nlohmann::ordered_json& section(const std::string& name) const;

private:
    std::shared_ptr<const nlohmann::ordered_json> whole_;
    std::string label_;
    std::string model_type_;
};

/// The built-in families, and a user's own, which replace those of their model type. A file is parsed when it is first
/// asked for. It `extends` another as a JSON merge patch (RFC 7386): objects merge, and null removes.
class Families {
public:
    /// The built-in ones alone, if there are no `files`.
    [[nodiscard]] static std::shared_ptr<const Families> with(std::span<const std::filesystem::path> files = {});

    /// Null if there is none. It lives as long as this does.
    [[nodiscard]] const Family* find(std::string_view model_type) const;
    /// A user's first, then by name.
    [[nodiscard]] std::vector<const Family*> all() const;

private:
    void add(const std::filesystem::path& file);

    std::vector<std::unique_ptr<const Family>> own_;
};

/// The model types and texts of the files in families/.
[[nodiscard]] std::span<const std::pair<std::string_view, std::string_view>> built_in_family_files();

}  // namespace shardwright
