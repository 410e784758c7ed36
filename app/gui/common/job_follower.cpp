#include "app/gui/common/job_follower.h"

#include <algorithm>
#include <mutex>
#include <thread>

#include "app/gui/common/disposal.h"
#include "app/launch/process.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using launch::JobState;

Lines verdict_lines_of(const api::ValidateReport& report) {
    Lines lines{
        {report.is_ok ? JobFollower::tr("Passed") : JobFollower::tr("Failed"), report.is_ok ? Tone::good : Tone::bad}};
    for (const Check& check : report.checks) {
        if (check.status != CheckStatus::fail && check.status != CheckStatus::warn) continue;
        lines.push_back({views::shown(check.name + ": " + check.message),
                         check.status == CheckStatus::fail ? Tone::bad : Tone::warning});
    }
    return lines;
}

Outcome outcome_of_job(const launch::JobStatus& status, const launch::JobReport& report, bool writes) {
    // A report is written as soon as the work is done, so it holds whatever became of the process afterwards.
    if (report.validated) return {verdict_lines_of(*report.validated), {}};
    if (const auto& written = report.written) {
        Outcome outcome = outcome_lines(*written);
        if (const auto& merge = written->merge) {
            outcome.news.insert(outcome.news.begin() + 1, {views::shown(api::outcome_of(*merge))});
        }
        return outcome;
    }
    switch (status.state) {
        case JobState::refused:
            if (status.causes.empty()) return {{{views::shown(status.error), Tone::bad}}, {}};
            return {refusal_lines(Error(ErrorKind::usage, status.causes)), {}};
        case JobState::cancelled:
            return {{{writes ? JobFollower::tr("Cancelled. The target is as it was before.")
                             : JobFollower::tr("Cancelled, so not everything was checked."),
                      writes ? Tone::muted : Tone::warning}},
                    {}};
        case JobState::died: {
            QString text = JobFollower::tr("Its process died without a word: it was killed, or its machine went down.");
            if (writes) text += JobFollower::tr(" Running it again clears what it left beside the target.");
            return {{{text, Tone::bad}}, {}};
        }
        default: return {{{JobFollower::tr("It has ended, but its report could not be kept."), Tone::warning}}, {}};
    }
}

JobResult result_of(const launch::JobRecord& job, launch::JobStatus status) {
    JobResult result{std::move(status), launch::report_of(job)};
    result.outcome = outcome_of_job(result.status, result.report, !job.order.target.empty());
    if (result.report.written) result.status.state = JobState::succeeded;
    if (!result.report.validated) return result;
    for (const Check& check : result.report.validated->checks) {
        const bool is_of_something_else = check.name == "against" || check.name.starts_with("round-trip");
        if (check.status != CheckStatus::fail || is_of_something_else) continue;
        result.has_faults = true;
        result.faults.insert(result.faults.end(), check.findings.begin(), check.findings.end());
    }
    return result;
}

}  // namespace

/// Holds what the following thread has learnt until the UI thread next looks.
class JobFollower::Mailbox {
public:
    struct News {
        std::optional<launch::JobRecord> record;
        Progress::Snapshot progress;
        std::vector<std::shared_ptr<const Check>> checks;
        std::vector<api::RankEvent> events;
    };

    /// Cancelling `following` leaves the job alone.
    JobResult follow(const launch::JobRecord& job, const Progress& following) {
        using namespace std::chrono_literals;
        change([&](News& news) { news.record = job; });
        launch::JobEvents events(job);
        for (auto pause = 10ms;; pause = std::min(pause + pause / 8, 500ms)) {
            if (is_cancel_due_.exchange(false)) pass_on_cancellation(job);
            launch::JobStatus status = launch::status_of(job);
            events.read(
                [&](const Check& check) { put(share_off_thread(check)); },
                [&](const api::RankEvent& event) { change([&](News& news) { news.events.push_back(event); }); });
            if (status.has_ended()) return result_of(job, std::move(status));
            change([&](News& news) { news.progress = progress_of(job, status); });
            for (auto slept = 0ms; slept < pause && !is_cancel_due_; slept += 10ms) {
                following.throw_if_cancelled();
                std::this_thread::sleep_for(10ms);
            }
        }
    }

    void cancel() { is_cancel_due_ = true; }

    [[nodiscard]] News take() {
        const std::scoped_lock lock(mutex_);
        return std::exchange(news_, {std::nullopt, news_.progress, {}, {}});
    }

private:
    void change(const std::function<void(News&)>& work) {
        const std::scoped_lock lock(mutex_);
        work(news_);
    }

    void put(const std::shared_ptr<const Check>& check) {
        change([&](News& news) { news.checks.push_back(check); });
    }

    void pass_on_cancellation(const launch::JobRecord& job) {
        try {
            launch::cancel_job(job);
            remark_ = "Cancelling…";
        } catch (const Error& error) {
            remark_ = fmt::format("It goes on: {}", error.what());
        }
    }

    [[nodiscard]] Progress::Snapshot progress_of(const launch::JobRecord& job, const launch::JobStatus& status) const {
        if (status.state == JobState::silent) return {fmt::format("No word from {} for minutes", job.host)};
        if (!remark_.empty()) return {remark_};
        Progress::Snapshot progress = status.progress;
        if (job.host != launch::host_name()) progress.stage += " on " + job.host;
        if (!job.is_listed) progress.stage += " (no other window will find it, since the journal cannot be written)";
        return progress;
    }

    std::mutex mutex_;
    News news_;
    std::atomic<bool> is_cancel_due_ = false;
    std::string remark_;  ///< In place of the progress. Only the following thread uses it.
};

JobFollower::JobFollower(Source source, QObject* parent) : QObject(parent), mailbox_(std::make_shared<Mailbox>()) {
    const auto end = [this](const SharedResult& result) {
        ticker_.stop();
        deliver();
        emit ended(result);
    };
    connect(&ticker_, &QTimer::timeout, this, &JobFollower::deliver);
    ticker_.start(std::chrono::milliseconds(100));
    runner_.start([source = std::move(source), mailbox = mailbox_](
                      Progress& following) { return share_off_thread(mailbox->follow(source(), following)); },
                  end,
                  [end](const Error& error) {
                      end(share_off_thread(
                          JobResult{.status = {.state = JobState::refused}, .outcome = {refusal_lines(error), {}}}));
                  });
}

void JobFollower::cancel() {
    mailbox_->cancel();
}

void JobFollower::deliver() {
    Mailbox::News news = mailbox_->take();
    if (news.record) record_ = std::move(news.record);
    for (const std::shared_ptr<const Check>& check : news.checks) emit checked(check);
    emit ranksHeard(news.events);
    emit advanced(news.progress);
}

}  // namespace shardwright::gui
