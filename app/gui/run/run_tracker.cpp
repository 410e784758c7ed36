#include "app/gui/run/run_tracker.h"

#include <mutex>

#include "app/gui/common/device_box.h"
#include "app/gui/common/disposal.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

/// What takes about a second is read unasked. Opening a step counts as reading some bytes.
constexpr std::int64_t bytes_read_unasked = 512 * mebibyte;
constexpr std::int64_t bytes_of_an_opening = 16 * mebibyte;
/// In one turn of the event loop.
constexpr int most_verdicts_at_once = 16;

}  // namespace

struct RunTracker::News {
    SharedSheet sheet = {};
    std::map<std::filesystem::path, FileStamp> stamps = {};
};

/// What the jobs, which run one after another, share with each other and with the UI thread.
struct RunTracker::Desk {
    explicit Desk(const std::filesystem::path& run) : follower(run) {}

    void follow(Reading reading, Progress& progress) {
        for (const std::filesystem::path& step : take(outdated)) follower.forget(step);
        const auto stamp = [this](const std::filesystem::path& step) {
            FileStamp now = FileStamp({step}).renewed();
            const std::scoped_lock lock(mutex);
            news.stamps[step] = std::move(now);
        };
        const auto tell = [this](api::SharedRunState state) {
            SharedSheet sheet = share_off_thread(RunSheet::of(std::move(state)));
            const std::scoped_lock lock(mutex);
            news.sheet = std::move(sheet);
        };
        const EngineOptions engine = reading <= Reading::nothing ? EngineOptions() : NamedDevice().engine();
        tell(follower.follow(reading, engine, progress, {stamp, tell}));
    }

    template <typename Shared>
    [[nodiscard]] Shared take(Shared& shared) {
        const std::scoped_lock lock(mutex);
        return std::exchange(shared, {});
    }

    api::RunFollower follower;  ///< Only for jobs.
    std::mutex mutex;
    News news;
    std::set<std::filesystem::path> outdated;
};

RunTracker::RunTracker(Workspace& workspace, std::filesystem::path run, QObject* parent)
    : QObject(parent),
      workspace_(workspace),
      run_(std::move(run)),
      desk_(make_off_thread<Desk>(run_)),
      listed_(workspace.stepsOf(run_)) {
    poster_.setSingleShot(true);
    connect(&poster_, &QTimer::timeout, this, &RunTracker::postVerdicts);
    connect(&news_ticker_, &QTimer::timeout, this, &RunTracker::takeNews);
    connect(&workspace_, &Workspace::placesChanged, this, [this] {
        std::vector<NotedPlace> steps = workspace_.stepsOf(run_);
        if (steps == listed_) return;
        listed_ = std::move(steps);
        if (!listed_.empty()) refresh();
    });
    const auto look_again = [this](const Place& place) {
        const Workspace::Row* row = place.run == run_ ? workspace_.rowOf(place) : nullptr;
        if (row == nullptr || !has_begun_) return;
        outdated_.insert(row->path);
        stamps_.erase(row->path);
        refresh();
    };
    connect(&workspace_, &Workspace::filesChanged, this, look_again);
    // Another page has scanned a step.
    connect(&workspace_, &Workspace::verdictChanged, this, [this, look_again](const Place& place) {
        if (place.run == run_ && workspace_.verdictOn(place, Verdict::Source::scan) != nullptr &&
            workspace_.verdictOn(place, Verdict::Source::run) == nullptr) {
            runner_.isRunning() ? refresh() : look_again(place);
        }
    });
}

void RunTracker::follow(Reading reading) {
    has_begun_ = true;
    is_stale_ = false;
    is_asked_ = is_asked_ || reading != Reading::known;
    if (reading > Reading::nothing) may_read_unasked_ = false;
    {
        const std::scoped_lock lock(desk_->mutex);
        desk_->outdated.merge(std::exchange(outdated_, {}));
    }
    news_ticker_.start(100);
    runner_.start(
        [desk = desk_, reading](Progress& progress) {
            desk->follow(reading, progress);
            return true;
        },
        [this](bool) { finish(); },
        [this](const Error& error) {
            may_read_unasked_ = false;
            news_ticker_.stop();
            takeNews();
            if (error.kind() != ErrorKind::cancelled) emit failed(views::shown(error.what()));
        });
}

void RunTracker::setWatching(bool is_watching) {
    is_watching_ = is_watching;
    if (is_watching) refresh();
}

void RunTracker::refresh() {
    is_stale_ = true;
    if (!has_begun_ || runner_.isRunning()) return;
    follow(is_watching_ ? Reading::newest : is_asked_ ? Reading::nothing : Reading::known);
}

void RunTracker::finish() {
    news_ticker_.stop();
    takeNews();
    const api::RunState& state = *sheet_->state;
    const std::int64_t cost =
        state.unread_bytes() + bytes_of_an_opening * static_cast<std::int64_t>(state.unread_steps());
    const bool is_quick = cost > 0 && cost <= bytes_read_unasked;
    if (is_asked_ && std::exchange(may_read_unasked_, false) && is_quick) follow(Reading::all);
    if (is_stale_) refresh();
}

void RunTracker::takeNews() {
    News news = desk_->take(desk_->news);
    for (auto& [step, stamp] : news.stamps) {
        if (!outdated_.contains(step)) stamps_[step] = std::move(stamp);
    }
    if (!news.sheet) return;
    sheet_ = std::move(news.sheet);
    postVerdicts();
    emit sheetChanged();
}

std::optional<Place> RunTracker::placeOf(std::size_t step) const {
    const std::string& path = sheet_->state->details[step].path.native();
    const auto listed = std::ranges::find_if(listed_, [&](const NotedPlace& any) { return any.path.native() == path; });
    return listed != listed_.end() ? std::optional(listed->place) : std::nullopt;
}

void RunTracker::postVerdicts() {
    int posted = 0;
    for (std::size_t step = 0; step < sheet_->steps(); ++step) {
        const RunSheet::Mark& mark = sheet_->marks[step];
        const auto stamp = mark.word.isEmpty() ? stamps_.end() : stamps_.find(sheet_->state->details[step].path);
        const std::optional<Place> place = stamp != stamps_.end() ? placeOf(step) : std::nullopt;
        if (!place) continue;
        const Verdict* known = workspace_.verdictOn(*place, Verdict::Source::run);
        if (known != nullptr && known->word == mark.word && known->remark == mark.remark) continue;
        if (++posted > most_verdicts_at_once) return poster_.start(0);
        workspace_.setVerdict(*place, {Verdict::Source::run, mark.word, mark.tone, mark.remark, stamp->second});
    }
}

}  // namespace shardwright::gui
