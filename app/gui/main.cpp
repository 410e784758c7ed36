#include <QCommandLineParser>
#include <QRegularExpression>
#include <atomic>
#include <csignal>
#include <cstdio>

#include "app/gui/main_window.h"
#include "app/gui/theme.h"

namespace {

using shardwright::gui::MainWindow;

constexpr int exit_trouble = 2;
constexpr std::chrono::milliseconds poll(50);

std::atomic<int> caught_signal = 0;

int complain(const QString& message) {
    std::fprintf(stderr, "shardwright-gui: %s\n", qUtf8Printable(message));
    return exit_trouble;
}

/// Ends the event loop on Ctrl-C instead of the process, so that running conversions clean up.
void quit_on_signals(QApplication& application) {
    for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int caught) { caught_signal = caught; });
    auto* timer = new QTimer(&application);
    QObject::connect(timer, &QTimer::timeout, [] {
        if (caught_signal != 0) QApplication::exit(128 + caught_signal);
    });
    timer->start(4 * poll);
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

/// Applies --select and --screenshot. Returns the exit status if the program is to end now.
std::optional<int> finish_start(MainWindow& window, const QCommandLineParser& parser, bool has_failed) {
    if (parser.isSet("select") && !window.select(parser.value("select"))) {
        has_failed = true;
        complain(QString("the checkpoint has no '%1'").arg(parser.value("select")));
    }
    if (!parser.isSet("screenshot")) return std::nullopt;
    QApplication::processEvents();
    if (!window.grab().save(parser.value("screenshot"))) return complain("cannot write " + parser.value("screenshot"));
    return has_failed ? exit_trouble : 0;
}

}  // namespace

int main(int argc, char** argv) {
    QStringList arguments;
    for (int i = 1; i < argc; ++i) arguments << argv[i];
    if (!choose_platform(arguments)) {
        return complain("there is no display. `shardwright --help` shows the command line.");
    }
    QApplication application(argc, argv);
    QApplication::setApplicationVersion(SHARDWRIGHT_VERSION);

    QCommandLineParser parser;
    parser.setApplicationDescription("Open, inspect and convert sharded training checkpoints.");
    parser.addPositionalArgument("PATH", "A checkpoint's folder, its index, or any one of its files", "[PATH...]");
    parser.addOptions({{"page", "Start on this page: browse or convert", "PAGE", "browse"},
                       {"select", "Select this tensor, value or group", "NAME"},
                       {"screenshot", "Save a picture of the window, and quit; needs no display", "FILE.png"}});
    parser.addHelpOption();
    parser.addVersionOption();
    if (!parser.parse(QApplication::arguments())) return complain(parser.errorText());
    parser.process(application);
    const auto page = QStringList{"browse", "convert"}.indexOf(parser.value("page"));
    if (page < 0) {
        return complain(QString("'%1' is not a page. The pages are browse and convert.").arg(parser.value("page")));
    }

    shardwright::gui::apply_theme(application);
    quit_on_signals(application);
    MainWindow window;
    bool has_failed = false;
    QObject::connect(&window, &MainWindow::openFailed, [&](const QString& message) {
        has_failed = true;
        complain(message);
    });
    for (const QString& path : parser.positionalArguments()) window.open(path);
    window.showPage(static_cast<MainWindow::Page>(page));
    window.show();

    QTimer start;
    QObject::connect(&start, &QTimer::timeout, [&] {
        if (window.isBusy()) return;
        start.stop();
        if (const auto status = finish_start(window, parser, has_failed)) QApplication::exit(*status);
    });
    start.start(poll);
    return QApplication::exec();
}
