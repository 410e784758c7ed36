#include <QApplication>

#include "app/gui/theme.h"
#include "tests/support/suite.h"

int main(int argc, char** argv) {
    qputenv("QT_QPA_PLATFORM", "offscreen");
    QApplication application(argc, argv);
    shardwright::gui::apply_theme();
    return shardwright::test::run_suite(QCoreApplication::arguments());
}
