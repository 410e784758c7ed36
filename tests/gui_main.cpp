#include <QApplication>
#include <QTemporaryDir>

#include "app/gui/theme.h"
#include "tests/support/suite.h"

int main(int argc, char** argv) {
    qputenv("QT_QPA_PLATFORM", "offscreen");
    const QTemporaryDir state;
    qputenv("XDG_STATE_HOME", state.path().toLocal8Bit());
    QApplication application(argc, argv);
    shardwright::gui::apply_theme();
    return shardwright::test::run_suite(QCoreApplication::arguments());
}
