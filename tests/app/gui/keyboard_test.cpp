#include <QAccessible>
#include <QApplication>
#include <QButtonGroup>
#include <QRegularExpression>
#include <QSet>

#include "app/gui/welcome/examples.h"
#include "tests/app/gui/user.h"
#include "views/heat_map.h"

namespace shardwright::test {
namespace {

/// A user with no mouse. Keys go wherever the focus is.
class Typist : public User {
public:
    Typist() {
        window.activateWindow();
        wait_until([this] { return window.isActiveWindow(); });
    }

    void hit(const char* keys) const {
        QTest::keySequence(window.windowHandle(), QKeySequence(keys));
        wait();
    }

    void write(const QString& text) const {
        QTest::keyClicks(QApplication::focusWidget(), text);
        wait();
    }

    [[nodiscard]] static QString focus() { return QApplication::focusWidget()->objectName(); }
    [[nodiscard]] int page() const { return window.findChild<QTabBar*>()->currentIndex(); }
};

QString spoken_name(QWidget& widget) {
    return QAccessible::queryAccessibleInterface(&widget)->text(QAccessible::Name);
}

/// Those that a user could click to work them. Of buttons that exclude each other, the arrow keys reach the rest.
QList<QWidget*> controls_in(const QWidget& window) {
    QList<QWidget*> controls;
    for (QWidget* widget : window.findChildren<QWidget*>()) {
        const auto* button = qobject_cast<QAbstractButton*>(widget);
        const bool is_by_arrows = button != nullptr && button->group() != nullptr && !button->isChecked();
        const bool takes_tab = (widget->focusPolicy() & Qt::TabFocus) != 0 && widget->focusProxy() == nullptr;
        const bool is_control = takes_tab || (button != nullptr && !widget->parent()->inherits("QLineEdit"));
        if (is_control && !is_by_arrows && widget->isVisible() && widget->isEnabled()) controls << widget;
    }
    return controls;
}

}  // namespace

class KeyboardTest : public QObject {
    Q_OBJECT

private slots:
    void every_control_is_reached_by_tab_and_has_a_name_data() {
        QTest::addColumn<QString>("card");
        QTest::newRow("welcome") << "";
        for (const gui::Example& example : gui::examples()) {
            QTest::newRow(qPrintable(example.title)) << "try " + example.title.toLower();
        }
    }

    void every_control_is_reached_by_tab_and_has_a_name() {
        QFETCH(const QString, card);
        Typist user;
        if (!card.isEmpty()) user.click(qPrintable(card));
        const QList<QWidget*> controls = controls_in(user.window);
        QVERIFY(controls.size() > 5);
        QSet<QWidget*> reached;
        for (qsizetype i = 0; i < 2 * controls.size(); ++i) {
            QTest::keyClick(user.window.windowHandle(), Qt::Key_Tab);
            reached << QApplication::focusWidget();
        }
        QStringList faults;
        for (QWidget* control : controls) {
            const QString called =
                QString("%1 '%2' (%3)")
                    .arg(control->metaObject()->className(), control->objectName(), spoken_name(*control));
            if (!reached.contains(control)) faults << called + " is not reached";
            if (!spoken_name(*control).contains(QRegularExpression("[A-Za-z]"))) faults << called + " has no name";
        }
        QVERIFY2(faults.isEmpty(), qPrintable(faults.join('\n')));
    }

    void a_nan_is_found_without_a_mouse() {
        Typist user;
        user.open(tiny_llama().parent_path() / "tiny-run", Page::convert);
        user.hit("Ctrl+F");
        user.write("layers.1 up_proj");
        user.hit("Down");
        QCOMPARE(Typist::focus(), "name tree");
        QVERIFY(user.the<QWidget>("focus ring").parent() == QApplication::focusWidget());
        user.hit("Ctrl+C");
        QCOMPARE(QGuiApplication::clipboard()->text(), "model.model.layers.1.mlp.up_proj.weight");

        for (int i = 0; i < 8 && Typist::focus() != "values map"; ++i) user.hit("Tab");
        user.hit("Return");
        const auto& map = user.the<views::HeatMap>("values map");
        QVERIFY(volume(map.picture().area.shape) < 100);
        QCOMPARE(map.describe(map.pointOf(29, 5)).first(), "[29, 5] = NaN");
        user.hit("Alt+3");
        User::wait_until([&] { return user.the<QWidget>("number table").isVisible(); });
        user.hit("Ctrl+Shift+C");
        VERIFY_MENTIONS(QGuiApplication::clipboard()->text().toStdString(), "shardwright show", "--step 300");
    }

    void the_shortcuts_turn_pages_walk_the_steps_reload_and_close() {
        const TemporaryFolder folder;
        const fs::path run = folder.copy(tiny_llama().parent_path() / "tiny-run", "run");
        Typist user;
        user.hit("Ctrl+3");
        QCOMPARE(user.page(), 0);
        user.open(run);
        user.hit("Ctrl+3");
        user.hit("Ctrl+PgUp");
        QCOMPARE(user.page(), 1);
        user.hit("Ctrl+0");
        user.hit("Up");
        VERIFY_MENTIONS(user.window.windowTitle().toStdString(), "step 200");
        std::ignore = folder.copy(run / "step-100", "run/step-500");
        user.hit("F5");
        QCOMPARE(user.outline("checkpoints").last(), "  step 500 | resumes here");
        user.hit("Ctrl+W");
        QCOMPARE(user.rows_in("checkpoints"), 0);
        user.hit("F5");
        QVERIFY(user.the<QWidget>("try browse").isVisible());
    }
};

SHARDWRIGHT_SUITE(KeyboardTest)

}  // namespace shardwright::test

#include "keyboard_test.moc"
