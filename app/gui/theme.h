#pragma once

#include <QString>
#include <cstdint>

namespace shardwright::gui {

enum class Theme : std::uint8_t {
    system,  ///< As the palette that the application started with.
    light,
    dark,
};

/// Gives the application its look. It may be called again at any time.
void apply_theme(Theme theme = Theme::system);

/// Takes the theme's style sheet off the application while it lasts. Qt applies a sheet anew to all below a widget
/// whenever that gets a parent, which would be most of the time that it takes to put a window together.
class StyleSheetPause {
public:
    StyleSheetPause();
    StyleSheetPause(const StyleSheetPause&) = delete;
    StyleSheetPause& operator=(const StyleSheetPause&) = delete;
    ~StyleSheetPause();

private:
    QString sheet_;
};

}  // namespace shardwright::gui
