#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shardwright::views {

/// What is typed into a filter: words that must all occur, in any case. A word with `*`, `?` or `[` may also be a glob,
/// which runs to the end of the name or of one of its keys: `*.experts.17.*`, `layers.1?.mlp`.
class NameFilter {
public:
    explicit NameFilter(std::string_view words);

    [[nodiscard]] bool is_empty() const { return words_.empty(); }
    /// A plain word may also occur in `more`.
    [[nodiscard]] bool keeps(std::string_view name, std::string_view more = {}) const;

private:
    std::vector<std::string> words_;
};

}  // namespace shardwright::views
