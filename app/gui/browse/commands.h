#pragma once

#include <string>

#include "app/gui/common/document.h"

/// The shell commands that tell what Browse shows.
namespace shardwright::gui {

/// Of everything if `group` is empty.
[[nodiscard]] std::string ls_command(const Place& place, const std::string& group);
[[nodiscard]] std::string show_command(const Place& place, const std::string& name, const std::string& slice = "");
[[nodiscard]] std::string stats_command(const Place& place, const std::string& tensor);

}  // namespace shardwright::gui
