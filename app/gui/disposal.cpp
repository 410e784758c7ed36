#include "app/gui/disposal.h"

#include <QCoreApplication>

namespace shardwright::gui {

QThreadPool& disposal_pool() {
    // It is drained with the application, while all that a destructor may need is still there.
    static QThreadPool* const pool = [] {
        qAddPostRoutine([] { disposal_pool().waitForDone(); });
        auto* made = new QThreadPool;
        made->setMaxThreadCount(1);
        return made;
    }();
    return *pool;
}

}  // namespace shardwright::gui
