#pragma once

#include <QAbstractItemModelTester>
#include <QClipboard>
#include <QGuiApplication>

#include "app/gui/main_window.h"
#include "tests/app/gui/scratch_journal.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

using gui::Page;

/// The "base", "adapter" or "merged" model of a LoRA merge that PEFT made.
inline fs::path peft(const char* part) {
    return tiny_llama().parent_path() / "tiny-lora" / part;
}

/// A float32 tensor whose element number i, in C order, is `value(i)`.
inline Tensor floats(const std::string& name, const Dims& shape, const std::function<float(int)>& value) {
    std::string bytes;
    for (int i = 0; i < volume(shape); ++i) {
        const float number = value(i);
        bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
    }
    return tensor_of({name, DType::float32, shape, bytes});
}

/// Saves `tensors` as four ranks would, each with a quarter of the first axis.
inline fs::path saved_by_four_ranks(std::vector<Tensor> tensors, const fs::path& target) {
    write(checkpoint_of(std::move(tensors)), "dcp", target, {.layout = Layout{Mesh::parse("fsdp=4")}});
    return target;
}

/// The window, and the ways in which a user works it. Each waits until the window is at rest again, unless it says
/// otherwise. All of the window's tables and trees are under Qt's model tester.
class User {
public:
    User() {
        for (const QAbstractItemView* view : window.findChildren<QAbstractItemView*>()) {
            const QString type = view->model() != nullptr ? view->model()->metaObject()->className() : "";
            if (type.startsWith("shardwright")) new QAbstractItemModelTester(view->model(), view->model());
        }
        window.resize(1280, 720);
        window.show();
    }

    /// Of several with that name, the last that can be seen.
    template <typename Widget>
    [[nodiscard]] Widget& the(const char* name) const {
        Widget* found = nullptr;
        for (Widget* widget : window.findChildren<Widget*>(name)) {
            if (found == nullptr || widget->isVisible()) found = widget;
        }
        if (found == nullptr) throw std::logic_error(fmt::format("the window has no '{}'", name));
        return *found;
    }

    static void wait_until(const std::function<bool()>& is_done) {
        constexpr int patience_ms = 120'000;
        if (!QTest::qWaitFor(is_done, patience_ms)) throw std::runtime_error("the window did not finish");
    }

    void wait() const {
        // A pending change of layout may start a job, and a job's end a change of layout.
        for (int round = 0; round < 3; ++round) {
            QCoreApplication::processEvents();
            wait_until([this] { return !window.isBusy(); });
        }
    }

    void wait_for_jobs() const {
        wait_until([this] { return !the<gui::JobsPanel>("jobs").hasRunningJobs(); });
        wait();
    }

    void open(const fs::path& path, Page page = Page::browse) {
        window.open(path.c_str());
        window.showPage(page);
        wait();
    }

    /// Opens it on the Convert page, with all options on show.
    void open_to_convert(const fs::path& path) {
        open(path, Page::convert);
        click("goal custom");
    }

    void go_to(Page page) const {
        auto* tabs = window.findChild<QTabBar*>();
        for (int tab = 0; tab < tabs->count(); ++tab) {
            if (tabs->tabData(tab) != static_cast<int>(page)) continue;
            QTest::mouseClick(tabs, Qt::LeftButton, {}, tabs->tabRect(tab).center());
        }
        wait();
    }

    /// Does not wait.
    void press(const char* button) const {
        auto& pressed = the<QAbstractButton>(button);
        if (!pressed.isVisible()) throw std::logic_error(fmt::format("'{}' cannot be seen", button));
        QTest::mouseClick(&pressed, Qt::LeftButton, {}, {8, pressed.height() / 2});
    }

    void click(const char* button) const {
        press(button);
        wait();
    }

    void click_at(QWidget& widget, const QPointF& point) const {
        QTest::mouseClick(&widget, Qt::LeftButton, {}, point.toPoint());
        wait();
    }

    void click_row(const char* view, const QString& text) const {
        auto& tree = the<QTreeView>(view);
        const QModelIndex row =
            tree.model()->match(tree.model()->index(0, 0), Qt::DisplayRole, text, 1, Qt::MatchRecursive).at(0);
        tree.scrollTo(row);
        click_at(*tree.viewport(), tree.visualRect(row).center());
    }

    void key(QWidget& widget, Qt::Key pressed) const {
        QTest::keyClick(&widget, pressed);
        wait();
    }

    /// Replaces the text of a line or a box of numbers.
    template <typename Field = QLineEdit>
    void type(const char* name, const QString& text) const {
        auto& field = the<Field>(name);
        field.selectAll();
        QTest::keyClick(&field, Qt::Key_Delete);
        QTest::keyClicks(&field, text);
        key(field, Qt::Key_Return);
    }

    /// Arrows down to the item that has `wanted` as its data or its text.
    void choose(const char* name, const QString& wanted) const {
        auto& box = the<QComboBox>(name);
        const int index = std::max(box.findData(wanted), box.findText(wanted));
        if (index < 0) throw std::logic_error(fmt::format("'{}' does not offer '{}'", name, wanted.toStdString()));
        QTest::keyClick(&box, Qt::Key_Home);
        wait();
        for (int step = 0; step < index; ++step) key(box, Qt::Key_Down);
    }

    /// A shortcut of the window, such as "F5".
    void shortcut(const char* keys) {
        window.activateWindow();
        wait_until([this] { return window.isActiveWindow(); });
        QTest::keySequence(window.windowHandle(), QKeySequence(keys));
        wait();
    }

    /// Of the paragraph that mentions `words` within the widget of that name. Empty if there is none.
    [[nodiscard]] QString tone_of(const char* within, const QString& words) const {
        for (const QLabel* line : the<QWidget>(within).findChildren<QLabel*>()) {
            if (!line->text().contains(words)) continue;
            return line->property("tone").isValid() ? line->property("tone").toString() : "plain";
        }
        return {};
    }

    [[nodiscard]] fs::path target() const { return the<QLineEdit>("target").text().toStdString(); }
    [[nodiscard]] bool command_has(std::string_view words) const { return command().find(words) != std::string::npos; }
    [[nodiscard]] std::string message(const char* card) const {
        return the<gui::MessageCard>(card).text().toStdString();
    }
    [[nodiscard]] QString label(const char* name) const { return the<QLabel>(name).text(); }
    [[nodiscard]] int rows_in(const char* view) const { return the<QTreeView>(view).model()->rowCount(); }
    [[nodiscard]] QStringList outline(const char* view) const { return outline(*the<QTreeView>(view).model(), {}); }

    /// What "Copy command" copies.
    [[nodiscard]] std::string command() const {
        press("copy command");
        return QGuiApplication::clipboard()->text().toStdString();
    }

    [[nodiscard]] Outcome run_command(const std::string& more = "") const {
        return run_program("sh", {"-c", R"(PATH="$0"; )" + command() + " " + more, built_program("")});
    }

    ScratchJournal journal;
    gui::MainWindow window;

private:
    /// A line for each row, indented by its depth.
    static QStringList outline(const QAbstractItemModel& model, const QModelIndex& parent) {
        QStringList lines;
        for (int row = 0; row < model.rowCount(parent); ++row) {
            QStringList cells;
            for (int column = 0; column < model.columnCount(parent); ++column) {
                cells << model.index(row, column, parent).data().toString();
            }
            lines << cells.join(" | ");
            for (const QString& line : outline(model, model.index(row, 0, parent))) lines << "  " + line;
        }
        return lines;
    }
};

}  // namespace shardwright::test
