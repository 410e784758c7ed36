#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

/// Each of our parsers as a function of bytes, with what follows it in real use.
namespace shardwright::fuzz {

using Seeds = std::vector<std::string>;

struct Target {
    std::string_view name;
    /// Inputs made of our fixtures.
    Seeds (*seeds)();
    /// May refuse the input with an Error. Any other exception, or a crash, is a fault.
    void (*run)(std::string_view input);

    /// Runs it, and tells whether the input was taken.
    [[nodiscard]] bool takes(std::string_view input) const;
};

[[nodiscard]] std::span<const Target> targets();

extern const Target pickle_target;
extern const Target zip_target;
extern const Target script_target;
extern const Target item_index_target;
extern const Target tar_target;
extern const Target safetensors_target;
extern const Target dcp_index_target;
extern const Target ocdbt_target;
extern const Target zarr_target;
extern const Target msgpack_target;
extern const Target numpy_target;
extern const Target layout_target;
extern const Target rules_target;

}  // namespace shardwright::fuzz
