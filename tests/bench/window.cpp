// How soon the window shows things, and how long it ever keeps its user waiting: window-bench INPUTS SCRATCH
// INPUTS holds wide/, dcp/ and dcp-b/; with "-" only the inputs that are made here are measured. It needs no display.
// The status is 1 if a figure is over its limit.

#include <fmt/format.h>

#include <QApplication>
#include <QElapsedTimer>
#include <QTemporaryDir>
#include <QTest>
#include <ctime>
#include <fstream>

#include "app/gui/common/disposal.h"
#include "app/gui/common/path_text.h"
#include "app/gui/main_window.h"
#include "converters/api/convert.h"
#include "tests/bench/file_calls.h"
#include "views/heat_map.h"
#include "views/module_grid.h"
#include "views/rank_mesh.h"

namespace {

using namespace shardwright;
using gui::Page;
namespace fs = std::filesystem;

constexpr int rounds = 5;
constexpr double tree_limit = 1000;
constexpr double picture_limit = 100;
constexpr double stall_limit = 50;
constexpr double tour_stall_limit = 100;
constexpr int many_tensors = 100'000;
constexpr int many_ranks = 1024;
constexpr int many_steps = 500;
constexpr int patience_ms = 300'000;
/// A fast typist's.
constexpr int key_interval_ms = 60;

double milliseconds_on(clockid_t clock) {
    timespec now{};
    clock_gettime(clock, &now);
    return 1e3 * static_cast<double>(now.tv_sec) + 1e-6 * static_cast<double>(now.tv_nsec);
}

/// In milliseconds. The time of the UI thread itself tells a slow window from a busy machine.
struct Time {
    double wall = 0;
    double thread = 0;

    static Time now() { return {milliseconds_on(CLOCK_MONOTONIC), milliseconds_on(CLOCK_THREAD_CPUTIME_ID)}; }
    Time operator-(const Time& start) const { return {wall - start.wall, thread - start.thread}; }
};

class Report {
public:
    /// A `limit` of 0 is none.
    void add(std::string_view what, const Time& time, double limit) {
        const bool is_over = limit > 0 && time.wall > limit;
        if (is_over) over_.emplace_back(what);
        fmt::print("{:<52}{:8.1f} {:12.1f} {:>8} {}\n", what, time.wall, time.thread,
                   limit > 0 ? fmt::format("{:g}", limit) : "", is_over ? "OVER" : "");
        std::fflush(stdout);
    }

    void add_median(std::string_view what, std::vector<Time> times, double limit) {
        std::ranges::sort(times, {}, &Time::wall);
        add(what, times[times.size() / 2], limit);
    }

    [[nodiscard]] const std::vector<std::string>& over() const { return over_; }

private:
    std::vector<std::string> over_;
};

/// A window, and a timer that is due every millisecond. The longest gap between two of its ticks is the longest stall.
class Session {
public:
    Session() {
        QObject::connect(&window, &gui::MainWindow::openFailed,
                         [this](const QString& message) { failure_ = message.toStdString(); });
        QObject::connect(&ticker_, &QTimer::timeout, [this] {
            const Time gap = Time::now() - std::exchange(last_tick_, Time::now());
            longest_ = {std::max(longest_.wall, gap.wall), std::max(longest_.thread, gap.thread)};
        });
        ticker_.setTimerType(Qt::PreciseTimer);
        ticker_.start(1);
        window.resize(1360, 820);
        window.showPage(Page::browse);
        window.show();
    }

    template <typename Widget>
    [[nodiscard]] Widget& the(const char* name) const {
        for (Widget* widget : window.findChildren<Widget*>(name)) {
            if (widget->isVisible()) return *widget;
        }
        throw Error(ErrorKind::not_found, "the window shows no '{}'", name);
    }

    void wait_until(const std::function<bool()>& is_done) const {
        const QDeadlineTimer deadline(patience_ms);
        do {
            QCoreApplication::processEvents(QEventLoop::WaitForMoreEvents);
            QCoreApplication::sendPostedEvents(nullptr, QEvent::DeferredDelete);
            if (!failure_.empty()) throw Error(ErrorKind::io, "{}", failure_);
            if (deadline.hasExpired()) throw Error(ErrorKind::io, "the window did not finish");
        } while (!is_done());
    }

    void pause() const {
        const QDeadlineTimer over(key_interval_ms);
        wait_until([&] { return over.hasExpired(); });
    }

    void rest() const {
        do {
            pause();
        } while (window.isBusy());
        pause();
    }

    void key(QWidget& widget, Qt::Key pressed, int times = 1) const {
        for (int i = 0; i < times; ++i) {
            QTest::keyClick(&widget, pressed);
            pause();
        }
    }

    void click(const char* name) const {
        auto& button = the<QAbstractButton>(name);
        if (!button.isEnabled()) throw Error(ErrorKind::usage, "'{}' cannot be pressed", name);
        button.click();
    }

    void click_if_offered(const char* name) const {
        for (QAbstractButton* button : window.findChildren<QAbstractButton*>(name)) {
            if (button->isVisible()) button->click();
        }
    }

    void plan_conversion() {
        window.showPage(Page::convert);
        click("goal custom");
    }

    void select(const QString& name) {
        if (!window.select(name)) throw Error(ErrorKind::not_found, "there is no '{}'", name.toStdString());
    }

    /// From the start of `action` until the window is at rest again.
    Time longest_stall(const std::function<void()>& action) {
        rest();
        longest_ = {};
        last_tick_ = Time::now();
        action();
        rest();
        return longest_;
    }

    gui::MainWindow window;

private:
    QTimer ticker_;
    Time last_tick_ = Time::now();
    Time longest_;
    std::string failure_;
};

/// A safetensors file of float32 matrices with four columns, in which every byte is `fill`.
void write_tensors(const fs::path& file, int count, int rows, char fill,
                   const std::function<std::string(int)>& name_of) {
    const int bytes = 16 * rows;
    std::string header;
    for (int i = 0; i < count; ++i) {
        header += fmt::format(R"({}"{}":{{"dtype":"F32","shape":[{},4],"data_offsets":[{},{}]}})", i == 0 ? '{' : ',',
                              name_of(i), rows, i * bytes, (i + 1) * bytes);
    }
    header += '}';
    const std::uint64_t length = header.size();
    std::ofstream(file, std::ios::binary).write(reinterpret_cast<const char*>(&length), sizeof length)
        << header << std::string(static_cast<std::size_t>(count) * static_cast<std::size_t>(bytes), fill);
}

/// Half are a large mixture of experts, and half have no dots, so that all of those are siblings.
void write_many_tensors(const fs::path& file, char fill) {
    write_tensors(file, many_tensors, 4, fill, [](int i) {
        return i % 2 == 0 ? fmt::format("model.layers.{}.mlp.experts.{}.w{}.weight", i / 1536, i % 1536 / 6, i % 6 / 2)
                          : fmt::format("tensor_{}", i);
    });
}

void time_tree(const fs::path& wide, Report& report) {
    std::vector<Time> times;
    for (int round = 0; round < rounds; ++round) {
        gui::disposal_queue().drain();
        const Time start = Time::now();
        Session session;
        session.window.open(wide.c_str());
        const auto* tree = session.window.findChild<QTreeView*>("name tree");
        session.wait_until([&] { return tree->model()->rowCount() > 0; });
        session.window.repaint();
        times.push_back(Time::now() - start);
    }
    report.add_median("a new window with the tree of wide", times, tree_limit);
}

void time_picture(const fs::path& dcp, Report& report) {
    std::vector<Time> sketches;
    std::vector<Time> pictures;
    for (int round = 0; round < rounds; ++round) {
        Session session;
        session.window.open(dcp.c_str());
        session.rest();
        session.select("model.norm.weight");
        session.rest();
        const auto& map = session.the<views::HeatMap>("values map");
        const Time start = Time::now();
        session.select("model.embed_tokens.weight");
        session.wait_until([&] { return map.picture().area.shape == Dims{32000, 2048}; });
        session.window.repaint();
        sketches.push_back(Time::now() - start);
        session.wait_until([&] { return map.picture().is_exact; });
        pictures.push_back(Time::now() - start);
    }
    report.add_median("first picture of 32000x2048", sketches, picture_limit);
    report.add_median("exact picture of it", pictures, 0);
}

/// Does each of `steps`, and reports its longest stall.
void time_stalls(Session& session, std::string_view subject, Report& report,
                 const std::vector<std::pair<const char*, std::function<void()>>>& steps, double limit = stall_limit) {
    for (const auto& [what, action] : steps) {
        report.add(fmt::format("stall, {}: {}", subject, what), session.longest_stall(action), limit);
    }
}

void type_filter(const Session& session, const QString& words) {
    auto& filter = session.the<QLineEdit>("filter");
    for (const QChar letter : words) {
        QTest::keyClicks(&filter, letter);
        session.rest();
    }
    session.key(filter, Qt::Key_Escape);
}

void time_many_tensors(const fs::path& scratch, Report& report) {
    Session session;
    gui::MainWindow& window = session.window;
    const auto close = [&] { window.findChild<gui::CheckpointList*>()->closeCurrent(); };
    const auto in_turn = [&](const std::function<void()>& first, const std::function<void()>& second) {
        return [&session, first, second] {
            first();
            session.rest();
            second();
        };
    };
    time_stalls(session, "100,000 tensors", report,
                {{"open", [&] { window.open((scratch / "many-a.safetensors").c_str()); }},
                 {"filter", [&] { type_filter(session, "e w1 4x4"); }},
                 {"select", in_turn([&] { session.select("tensor_99999"); }, [&] { session.select("model.layers"); })},
                 {"unfold all", [&] { session.key(session.the<QTreeView>("name tree"), Qt::Key_Asterisk); }},
                 {"by file", in_turn([&] { session.click("by file"); }, [&] { session.click("by file"); })},
                 {"plan a conversion", [&] { session.plan_conversion(); }},
                 {"open another", [&] { window.open((scratch / "many-b.safetensors").c_str()); }},
                 {"compare", in_turn([&] { window.showPage(Page::compare); }, [&] { window.startPage(); })},
                 {"validate", in_turn([&] { window.showPage(Page::validate); }, [&] { window.startPage(); })},
                 {"close", in_turn(close, close)}});
}

void time_wide(const fs::path& wide, Report& report) {
    Session session;
    time_stalls(session, "wide", report,
                {{"open", [&] { session.window.open(wide.c_str()); }},
                 {"shards", [&] { session.click("shards"); }},
                 {"by file", [&] { session.click("by file"); }},
                 {"overview", [&] { session.window.showPage(Page::overview); }},
                 {"plan a conversion", [&] { session.plan_conversion(); }}});
}

void time_jobs(const fs::path& inputs, const fs::path& target, Report& report) {
    Session session;
    gui::MainWindow& window = session.window;
    const auto& jobs = *window.findChild<gui::JobsPanel*>();
    for (const char* name : {"dcp-b", "dcp"}) window.open((inputs / name).c_str());
    session.rest();
    session.plan_conversion();
    session.rest();
    session.the<QLineEdit>("target").setText(target.c_str());
    const auto browse_while_converting = [&] {
        session.click("convert");
        window.showPage(Page::browse);
        auto& map = session.the<views::HeatMap>("values map");
        while (jobs.hasRunningJobs()) {
            for (const Qt::Key key : {Qt::Key_Plus, Qt::Key_Down, Qt::Key_Home}) session.key(map, key, 2);
        }
        std::ignore = session.the<QAbstractButton>("open result");
    };
    const auto scan = [&] {
        window.showPage(Page::overview);
        window.scan();
    };
    time_stalls(session, "dcp", report,
                {{"zoom during a conversion", browse_while_converting},
                 {"table of numbers", [&] { session.click("table"); }},
                 {"scan", scan},
                 {"compare", [&] {
                      window.showPage(Page::compare);
                      window.startPage();
                  }}});
}

/// Clicks through what the Overview has: each measure, the experts, a cell and a rank.
void work_overview(Session& session) {
    for (const char* measure : {"by max", "by zeros", "by rms"}) {
        session.click(measure);
        session.rest();
    }
    auto& grid = session.the<views::ModuleGrid>("module grid");
    for (const Qt::Key key : {Qt::Key_Down, Qt::Key_Space, Qt::Key_Down, Qt::Key_Right}) session.key(grid, key);
    for (auto* mesh : session.window.findChildren<views::RankMesh*>("rank mesh")) {
        if (mesh->isVisible()) session.key(*mesh, Qt::Key_Down, 3);
    }
    session.window.resize(1280, 720);
}

/// Opens `path` on the Overview, which scans it, and then turns to each page and lets it work.
void time_tour(std::string_view subject, const fs::path& path, const fs::path& other, Report& report) {
    Session session;
    gui::MainWindow& window = session.window;
    const auto start = [&](Page page) {
        return [&session, page] {
            session.window.showPage(page);
            session.rest();
            session.window.startPage();
        };
    };
    const auto open = [&] {
        window.showPage(Page::overview);
        if (!other.empty()) window.open(other.c_str());
        window.open(path.c_str());
    };
    time_stalls(session, subject, report,
                {{"Overview opens", open},
                 {"Overview scans", [&] { window.scan(); }},
                 {"Overview is worked", [&] { work_overview(session); }},
                 {"Browse", start(Page::browse)},
                 {"Run", start(Page::run)},
                 {"Run bisects", [&] { session.click_if_offered("find first bad step"); }},
                 {"Run reads all", [&] { session.click_if_offered("read all steps"); }},
                 {"Compare", start(Page::compare)},
                 {"Convert", [&] { session.plan_conversion(); }},
                 {"Merge LoRA", start(Page::merge)},
                 {"Validate", start(Page::validate)},
                 {"Overview again", start(Page::overview)},
                 {"reload", [&] { window.open(path.c_str()); }},
                 {"close", [&] { window.findChild<gui::CheckpointList*>()->closeAllIn("/"); }}},
                tour_stall_limit);
}

void time_tours(const fs::path& scratch, Report& report) {
    time_tour("100,000 tensors", scratch / "many-a.safetensors", scratch / "many-b.safetensors", report);
    time_tour("1,024 ranks", scratch / "ranks", scratch / "few.safetensors", report);
    time_tour("500 steps", scratch / "run", {}, report);
}

void write_inputs(const fs::path& scratch) {
    write_many_tensors(scratch / "many-a.safetensors", 60);
    write_many_tensors(scratch / "many-b.safetensors", 61);
    const auto layered = [](int i) { return fmt::format("model.layers.{}.mlp.w{}.weight", i / 3, i % 3); };
    write_tensors(scratch / "few.safetensors", 96, many_ranks, 60, layered);
    const api::ConvertRequest sharding{
        {scratch / "few.safetensors"}, scratch / "ranks", "dcp", fmt::format("fsdp={}", many_ranks)};
    Progress progress;
    std::ignore = api::run_conversion(sharding, api::prepare_conversion(sharding), progress);
    for (int step = 1; step <= many_steps; ++step) {
        const fs::path folder = scratch / "run" / fmt::format("step-{}", 100 * step);
        fs::create_directories(folder);
        // The weights grow near the end, so that there is a departure to show.
        write_tensors(folder / "model.safetensors", 96, 4, step < many_steps - 20 ? 60 : 63, layered);
    }
}

int measure(const fs::path& inputs, const fs::path& scratch) {
    write_inputs(scratch);
    for (const fs::path* folder : {&inputs, &scratch}) {
        if (!folder->empty()) bench::watch_folder(folder->c_str());
    }

    Report report;
    fmt::print("{:<52}{:>8} {:>12} {:>8}\n", "", "ms", "UI thread", "limit");
    time_many_tensors(scratch, report);
    time_tours(scratch, report);
    if (!inputs.empty()) {
        time_tree(inputs / "wide", report);
        time_picture(inputs / "dcp", report);
        time_wide(inputs / "wide", report);
        time_jobs(inputs, scratch / "converted", report);
    }

    // If the other threads made none, then the count is not to be trusted.
    const bench::FileCalls calls = bench::file_calls();
    fmt::print("file calls: {} on the UI thread, {} on others\n", calls.on_main_thread, calls.on_other_threads);
    if (!report.over().empty()) fmt::print("over the limit: {}\n", fmt::join(report.over(), "; "));
    return report.over().empty() && calls.on_main_thread == 0 && calls.on_other_threads > 0 ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 3) throw Error(ErrorKind::usage, "usage: window-bench INPUTS SCRATCH");
    static const fs::path inputs = std::string_view(argv[1]) == "-" ? fs::path() : fs::canonical(argv[1]);
    const QTemporaryDir folder((fs::canonical(argv[2]) / "window-bench").c_str());
    if (!folder.isValid()) throw Error(ErrorKind::io, "cannot make a folder in {}", argv[2]);
    static const fs::path scratch = gui::to_path(folder.path());
    for (const char* variable : {"XDG_CACHE_HOME", "XDG_STATE_HOME"}) qputenv(variable, (scratch / "home").c_str());
    qputenv("QT_QPA_PLATFORM", "offscreen");
    qputenv("QT_LOGGING_RULES", "default.warning=false");
    const QApplication application(argc, argv);
    gui::apply_theme();
    return measure(inputs, scratch);
} catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 2;
}
