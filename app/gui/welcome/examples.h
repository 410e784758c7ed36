#pragma once

#include <QStringList>
#include <vector>

#include "app/gui/common/workspace.h"

namespace shardwright::gui {

/// Bundled checkpoints with which to try a page.
struct Example {
    Page page;
    QString title;
    QString text;
    QStringList paths;  ///< In `examples_folder`.
    QString selected = {};
    QString layout = {};
};

/// In the order of the tabs.
[[nodiscard]] std::vector<Example> examples();

/// Beside the program's folder, be that built or installed. Only the first call looks at the disk.
[[nodiscard]] const QString& examples_folder();

}  // namespace shardwright::gui
