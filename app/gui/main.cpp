#include <QApplication>
#include <QCommandLineParser>
#include <QFile>
#include <QPointer>
#include <QRegularExpression>
#include <QScopeGuard>
#include <QTemporaryDir>
#include <atomic>
#include <clocale>
#include <csignal>
#include <cstdio>
#include <deque>

#include "app/gui/common/path_text.h"
#include "app/gui/common/picture_file.h"
#include "app/gui/main_window.h"
#include "app/gui/theme.h"
#include "views/text.h"

namespace {

using shardwright::gui::Goal;
using shardwright::gui::JobRunner;
using shardwright::gui::MainWindow;
using shardwright::gui::Page;
using shardwright::gui::Preferences;
using shardwright::gui::save_picture;
using shardwright::gui::Theme;
using shardwright::gui::to_path;

constexpr int exit_trouble = 2;
constexpr std::chrono::milliseconds poll(50);

std::atomic<int> caught_signal = 0;

int complain(const QString& message) {
    std::fprintf(stderr, "shardwright-gui: %s\n", qUtf8Printable(message));
    return exit_trouble;
}

bool is_scale(const QString& text) {
    return text.toDouble() >= 0.5 && text.toDouble() <= 4;
}

/// Ends the event loop on Ctrl-C or a hang-up instead of the process, so that what it is saving cleans up.
void quit_on_signals(QApplication& application) {
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
        // One that is ignored, as under nohup, stays so.
        if (std::signal(number, [](int caught) { caught_signal = caught; }) == SIG_IGN) std::signal(number, SIG_IGN);
    }
    auto* timer = new QTimer(&application);
    QObject::connect(timer, &QTimer::timeout, [] {
        if (caught_signal != 0) QApplication::exit(128 + caught_signal);
    });
    timer->start(4 * poll);
}

/// Qt calls `exit` when it loses the display, as when ssh drops, and that unwinds no stack. It does destroy this
/// thread's own variables, before the static ones that jobs use.
void clean_up_on_exit(MainWindow& window) {
    thread_local const auto stopper = qScopeGuard([alive = QPointer(&window)] {
        if (!alive) return;
        for (JobRunner* runner : alive->findChildren<JobRunner*>()) runner->stop();
    });
}

/// Qt aborts if it finds no display. What needs none is given the platform that needs none.
bool choose_platform(const QStringList& arguments) {
    for (const char* variable : {"QT_QPA_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY"}) {
        if (!qEnvironmentVariableIsEmpty(variable)) return true;
    }
    if (arguments.contains("-platform")) return true;
    qputenv("QT_QPA_PLATFORM", "offscreen");
    return !arguments.filter(QRegularExpression("^(--screenshot|--help|--version|-h$|-v$)")).isEmpty();
}

/// Qt takes the scale from the environment, before the arguments are parsed.
void set_scale(const QStringList& arguments) {
    const QString scale = QRegularExpression("(?:^|\n)--scale[=\n](.*)").match(arguments.join('\n')).captured(1);
    if (is_scale(scale)) qputenv("QT_SCALE_FACTOR", scale.toUtf8());
}

/// Calls each of `steps` in turn, each once the window has come to rest.
void run_at_rest(MainWindow& window, std::deque<std::function<void()>> steps) {
    auto* timer = new QTimer(&window);
    QObject::connect(timer, &QTimer::timeout, [&window, timer, steps = std::move(steps)]() mutable {
        if (window.isBusy()) return;
        steps.front()();
        steps.pop_front();
        if (steps.empty()) timer->stop();
    });
    timer->start(poll);
}

/// Which of `choices` the option names. If none, it complains and gives -1.
int choice_for(const QCommandLineParser& parser, const QString& option, const QStringList& choices) {
    const auto choice = static_cast<int>(choices.indexOf(parser.value(option)));
    if (choice < 0) {
        complain(QString("'%1' is not a %2. Choose one of: %3.").arg(parser.value(option), option, choices.join(", ")));
    }
    return choice;
}

void describe_options(QCommandLineParser& parser) {
    parser.setApplicationDescription("Inspect, compare, convert and merge sharded training checkpoints.");
    parser.addPositionalArgument("PATH", "A run, a checkpoint's folder, its index, or any one of its files",
                                 "[PATH...]");
    parser.addOptions(
        {{"page", "Start on this page: overview, browse, run, compare, convert, merge or validate", "PAGE", "overview"},
         {"select", "Select this tensor, value or group", "NAME"},
         {"scan", "Read the checkpoint for the Overview at once, however large it is"},
         {"goal", "Choose this goal on the Convert page: export, resume or custom", "GOAL", "custom"},
         {"layout", "Fill in this layout on the Convert page", "LAYOUT"},
         {"save-as", "Fill in the layout that ranks save in, on the Validate page", "LAYOUT"},
         {"load-as", "Fill in the layout that they load in", "LAYOUT"},
         {"theme", "The colours: system, light or dark", "THEME", "system"},
         {"size", "The window's size, such as 1280x720", "SIZE"},
         {"scale", "Draw everything so many times as large, as on a dense screen", "FACTOR"},
         {"screenshot", "Save a picture of the window, and quit; needs no display", "FILE.png"}});
    parser.addHelpOption();
    parser.addVersionOption();
}

struct Choices {
    Page page;
    Goal goal;
    Theme theme;
    QSize size;
};

int run_window(QApplication& application, const QCommandLineParser& parser, const Choices& choices) {
    // A picture is the same for every user, and leaves no trace.
    const bool is_for_picture = parser.isSet("screenshot");
    std::optional<QTemporaryDir> journal;
    if (is_for_picture) qputenv("XDG_STATE_HOME", QFile::encodeName(journal.emplace().path()));
    const Preferences preferences = is_for_picture ? Preferences() : Preferences::load();
    apply_theme(parser.isSet("theme") ? choices.theme : preferences.theme);
    quit_on_signals(application);
    MainWindow window(preferences);
    clean_up_on_exit(window);
    bool has_failed = false;
    QObject::connect(&window, &MainWindow::openFailed, [&](const QString& message) {
        has_failed = true;
        complain(message);
    });
    for (const QString& path : parser.positionalArguments()) window.open(path);
    window.proposeRoundTrip(parser.value("save-as"), parser.value("load-as"));
    window.showPage(parser.isSet("select") && !parser.isSet("page") ? Page::browse : choices.page);
    if (!choices.size.isEmpty()) window.resize(choices.size);
    window.show();

    const auto select = [&] {
        if (!parser.isSet("select") || window.select(parser.value("select"))) return;
        has_failed = true;
        complain(QString("the checkpoint has no '%1'").arg(parser.value("select")));
    };
    const auto take_picture = [&] {
        if (!is_for_picture) return;
        QApplication::sendPostedEvents(nullptr, QEvent::LayoutRequest);
        try {
            save_picture(window.grab().toImage(), to_path(parser.value("screenshot")));
        } catch (const std::exception& failure) {
            has_failed = true;
            complain(shardwright::views::shown(failure.what()));
        }
        QApplication::exit(has_failed ? exit_trouble : 0);
    };
    const auto start = [&] {
        // Only now, since a goal and a layout belong to the checkpoint that is current.
        if (parser.isSet("goal")) window.chooseGoal(choices.goal);
        if (parser.isSet("layout")) window.proposeLayout(parser.value("layout"));
        if (parser.isSet("scan")) window.scan();
        window.startPage();
    };
    run_at_rest(window, {start, select, take_picture});
    const int status = QApplication::exec();
    if (!is_for_picture) window.preferences().save();
    return status;
}

}  // namespace

int main(int argc, char** argv) {
    QStringList arguments;
    for (int i = 1; i < argc; ++i) arguments << argv[i];
    if (!choose_platform(arguments)) {
        return complain("there is no display. `shardwright --help` shows the command line.");
    }
    set_scale(arguments);
    QApplication application(argc, argv);
    // Qt has given the C library the user's locale. Numbers and patterns are to mean what they do on the command line.
    for (const int category : {LC_NUMERIC, LC_COLLATE}) std::setlocale(category, "C");
    QApplication::setApplicationVersion(SHARDWRIGHT_VERSION);
    QApplication::setDesktopFileName("shardwright");

    QCommandLineParser parser;
    describe_options(parser);
    if (!parser.parse(QApplication::arguments())) return complain(parser.errorText());
    parser.process(application);
    const QString scale = parser.value("scale");
    if (parser.isSet("scale") && !is_scale(scale)) return complain("--scale takes a number from 0.5 to 4");
    const int page =
        choice_for(parser, "page", {"overview", "browse", "run", "compare", "convert", "merge", "validate"});
    const int theme = choice_for(parser, "theme", {"system", "light", "dark"});
    const int goal = choice_for(parser, "goal", {"export", "resume", "custom"});
    if (page < 0 || theme < 0 || goal < 0) return exit_trouble;
    const QSize size(parser.value("size").section('x', 0, 0).toInt(), parser.value("size").section('x', 1).toInt());
    if (parser.isSet("size") && size.isEmpty()) return complain("--size takes a width and a height, such as 1280x720");

    return run_window(application, parser,
                      {static_cast<Page>(page), static_cast<Goal>(goal), static_cast<Theme>(theme), size});
}
