#include "app/gui/common/disposal.h"

#include <QCoreApplication>

namespace shardwright::gui {
namespace {

/// It is drained with the application, while all that a destructor may need is still there.
void drain_with_application() {
    qAddPostRoutine([] { disposal_queue().drain(); });
}

Q_COREAPP_STARTUP_FUNCTION(drain_with_application)

}  // namespace

WorkQueue& disposal_queue() {
    static WorkQueue queue;
    return queue;
}

}  // namespace shardwright::gui
