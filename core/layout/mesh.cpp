#include "core/layout/mesh.h"

#include <set>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {

Mesh Mesh::parse(std::string_view text) {
    const auto refusal = [&](std::string_view why) {
        return Error(ErrorKind::usage, "cannot use the layout '{}': {}. Write it as fsdp=8, tp=2 or fsdp=2,tp=4.", text,
                     why);
    };
    Mesh mesh;
    std::set<std::string> seen;
    for (const std::string_view term : split(text, ',')) {
        const auto sides = split(term, '=');
        const std::string axis = lower_case(trim(sides[0]));
        if (sides.size() != 2) throw refusal(fmt::format("'{}' is not AXIS=SIZE", trim(term)));
        if (axis != "fsdp" && axis != "tp") throw refusal(fmt::format("the axis '{}' is not supported", axis));
        if (!seen.insert(axis).second) throw refusal(axis + " is given twice");
        const auto size = parse_integer(trim(sides[1]));
        if (!size || *size < 1) throw refusal(fmt::format("the size of {} must be a whole number from 1", axis));
        if (*size > max_ranks / mesh.ranks()) throw refusal(fmt::format("it has more than {} ranks", max_ranks));
        (axis == "tp" ? mesh.tp : mesh.fsdp) = static_cast<int>(*size);
    }
    return mesh;
}

std::string Mesh::text() const {
    if (tp == 1) return fmt::format("fsdp={}", fsdp);
    return fsdp == 1 ? fmt::format("tp={}", tp) : fmt::format("fsdp={},tp={}", fsdp, tp);
}

}  // namespace shardwright
