#include "core/base/json_fields.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {

void require_known_fields(const Json& object, const std::vector<std::string>& known) {
    if (!object.is_object()) throw Error(ErrorKind::usage, "expected an object with the fields {}", join(known, ", "));
    for (const auto& [field, value] : object.items()) {
        if (std::ranges::find(known, field) != known.end()) continue;
        throw Error(ErrorKind::usage, "unknown field '{}'; the fields are {}.{}", field, join(known, ", "),
                    suggestion(field, known));
    }
}

void require_first_version(const Json& document) {
    if (!document.contains("version") || document["version"] == 1) return;
    throw Error(ErrorKind::unsupported, "its \"version\" is {}, and this program reads only the number 1",
                dump_json(document["version"]));
}

}  // namespace shardwright
