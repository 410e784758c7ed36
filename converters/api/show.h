#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "converters/api/input.h"
#include "core/checkpoint/listing.h"
#include "core/tensor/slice.h"

namespace shardwright::api {

struct ShowRequest {
    InputRequest input;
    std::string name;
    std::string slice = {};  ///< Empty for all of it.
};

/// A tensor and the part of it that was asked for, or else the values of that name and below it.
struct ShowResult {
    Checkpoint checkpoint;
    std::optional<Tensor> tensor;
    Slice slice;
    std::vector<NamedValue> values;
    /// Those of the source that concern the tensor and are not allowed. They keep it from being saved.
    Diagnostics harms = {};
    /// The codes of the harms that the request accepts.
    std::vector<std::string> allow = {};
};

/// Reads no elements yet. Throws if there is no such name, or if it is damaged.
[[nodiscard]] ShowResult run_show(const ShowRequest& request);

/// Passes the elements in `box` to `take` in C order, a stretch at a time. A checksum is checked if the box holds all
/// that it covers, or always if `check_all` is set, which may read more than the box.
void read_box(const Tensor& tensor, const Box& box, bool check_all, Progress& progress,
              const std::function<void(std::span<const std::byte>)>& take);

/// Saves the slice of the shown tensor as a .npy file, whole or not at all. Returns the dtype that the file has:
/// floats that NumPy lacks are widened to float32, which is exact.
DType save_npy(const ShowResult& shown, const std::filesystem::path& target, bool force, Progress& progress);

}  // namespace shardwright::api
