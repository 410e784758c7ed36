#pragma once

#include <cstdint>

namespace shardwright::gui {

enum class Theme : std::uint8_t {
    system,  ///< As the palette that the application started with.
    light,
    dark,
};

/// Gives the application its look. It may be called again at any time.
void apply_theme(Theme theme = Theme::system);

}  // namespace shardwright::gui
