#include "tests/fuzz/targets.h"

#include <array>

#include "core/base/error.h"

namespace shardwright::fuzz {

bool Target::takes(std::string_view input) const {
    try {
        run(input);
        return true;
    } catch (const Error&) {
        return false;
    }
}

std::span<const Target> targets() {
    static const std::array all{pickle_target,     zip_target,    tar_target,     safetensors_target, dcp_index_target,
                                ocdbt_target,      zarr_target,   msgpack_target, numpy_target,       script_target,
                                item_index_target, layout_target, rules_target};
    return all;
}

}  // namespace shardwright::fuzz
