#pragma once

#include <string>

#include "converters/api/input.h"

/// The shell commands that tell what Browse shows.
namespace shardwright::gui {

/// Of everything if `group` is empty.
[[nodiscard]] std::string ls_command(api::InputRequest input, const std::string& group);
[[nodiscard]] std::string show_command(const api::InputRequest& input, const std::string& name,
                                       const std::string& slice = "");
[[nodiscard]] std::string stats_command(api::InputRequest input, const std::string& tensor);
/// It writes the numbers that a quantised weight stands for.
[[nodiscard]] std::string dequantize_command(api::InputRequest input, const std::string& weight);

}  // namespace shardwright::gui
