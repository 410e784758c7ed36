#include "app/cli/progress_bar.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>

#include "app/cli/terminal.h"
#include "core/base/text.h"

namespace shardwright::cli {
namespace {

constexpr std::chrono::milliseconds redraw_interval(100);

int terminal_columns() {
    winsize size{};
    return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

/// A line that wrapped could not be erased, so a narrow terminal loses the bar first and then the figures.
std::string line_for(const Progress::Snapshot& now, int columns) {
    if (now.total == 0) return now.stage + "…";
    const std::string figures = fmt::format("{:3.0f}%  {}", 100 * now.fraction(), now.describe());
    const int room = columns - static_cast<int>(display_width(now.stage + figures)) - 4;
    if (room < 0) return fmt::format("{} {:.0f}%", now.stage, 100 * now.fraction());
    const int width = std::min(room / 5 * 5, 30);
    std::string bar;
    for (int cell = 0; cell < width; ++cell) bar += cell < now.fraction() * width ? "█" : "░";
    return fmt::format("{} {} {}", now.stage, bar, figures);
}

void draw_until_stopped(const std::stop_token& stop, const Progress& progress) {
    std::mutex mutex;
    std::condition_variable_any wake;
    std::unique_lock lock(mutex);
    std::size_t drawn = 0;
    const auto draw = [&](const std::string& line) {
        const std::size_t width = display_width(line);
        std::fputs(fmt::format("\r{}{:{}}\r", line, "", drawn - std::min(drawn, width)).c_str(), stderr);
        drawn = width;
    };
    while (!wake.wait_for(lock, stop, redraw_interval, [&] { return stop.stop_requested(); })) {
        Progress::Snapshot now = progress.snapshot();
        now.stage = printable(now.stage);  // It may name a step.
        draw(line_for(now, terminal_columns()));
    }
    if (drawn > 0) draw("");
}

}  // namespace

ProgressBar::ProgressBar(const Progress& progress, bool is_quiet) {
    if (!is_quiet && ::isatty(STDERR_FILENO) == 1) drawer_ = std::jthread(draw_until_stopped, std::cref(progress));
}

}  // namespace shardwright::cli
