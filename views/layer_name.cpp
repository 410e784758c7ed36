#include "views/layer_name.h"

#include "core/base/text.h"

namespace shardwright::views {

LayerName LayerName::of(std::string_view name) {
    for (const std::string_view key : split(name, '.')) {
        const std::string_view end = key.substr(key.rfind('_') + 1);
        if (const std::optional<std::int64_t> number = parse_integer(end)) {
            return {number, std::string(name).replace(end.data() - name.data(), end.size(), "*")};
        }
    }
    return {std::nullopt, std::string(name)};
}

}  // namespace shardwright::views
