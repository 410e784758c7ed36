#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace shardwright {

/// The numbers in a name, such as {"layer": 3, "expert": 0}.
using Indices = std::map<std::string, std::int64_t>;

/// A name in which a key in braces stands for a number: "model.layers.{layer}.mlp.up_proj.weight". Text may
/// stand before the braces, as in "layers_{layer}".
class NamePattern {
public:
    explicit NamePattern(std::string_view text);

    /// What the braces hold, in order.
    [[nodiscard]] std::vector<std::string> index_names() const;
    /// The pattern without the key `{index}`.
    [[nodiscard]] NamePattern without(const std::string& index) const;
    [[nodiscard]] std::size_t key_count() const { return keys_.size(); }

    /// Whether `keys` start with the pattern.
    [[nodiscard]] std::optional<Indices> match(std::span<const std::string_view> keys) const;
    /// An index that `indices` lacks keeps its braces.
    [[nodiscard]] std::string filled(const Indices& indices) const;

private:
    std::vector<std::string> keys_;
};

}  // namespace shardwright
