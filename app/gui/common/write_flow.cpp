#include "app/gui/common/write_flow.h"

#include <QEvent>

#include "views/text.h"

namespace shardwright::gui {

WriteFlow::WriteFlow(QWidget& page, JobsPanel& jobs, OutputForm& form, QPushButton& button, MessageCard& refusals)
    : QObject(&page), page_(page), jobs_(jobs), form_(form), button_(button), refusals_(refusals) {
    planner_.setPause(typing_pause);
    button_.setEnabled(false);
    page_.installEventFilter(this);
    connect(&form_, &OutputForm::changed, this, &WriteFlow::replan);
}

bool WriteFlow::eventFilter(QObject* /*watched*/, QEvent* event) {
    if (event->type() == QEvent::Show && is_plan_due_) replan();
    return false;
}

void WriteFlow::replan() {
    ++revision_;
    planner_.abandon();
    button_.setEnabled(false);
    refusals_.setRemediesEnabled(false);
    is_plan_due_ = !page_.isVisible();
    if (!is_plan_due_) emit planWanted();
}

bool WriteFlow::is_target_taken(const Error& error) {
    return error.has("target-exists") || error.has("target-is-run") || error.has("target-not-a-checkpoint");
}

api::ConvertRequest WriteFlow::with_unused_target(api::ConvertRequest request) {
    const bool ends_in_slash = !request.target.has_filename();
    const std::filesystem::path taken = ends_in_slash ? request.target.parent_path() : request.target;
    request.target =
        taken.parent_path() / fmt::format("planned-only-{}{}", taken.filename().string(), ends_in_slash ? "/" : "");
    return request;
}

void WriteFlow::settle(const Statement& statement) {
    refusals_.setRemediesEnabled(true);
    button_.setEnabled(statement.refusal.empty());
    emit told(statement);
}

void WriteFlow::write(const QString& title, OrderMaker make_order) {
    button_.clearFocus();  // Or being disabled would pass it on, as Tab does.
    button_.setEnabled(false);
    emit told(
        {{{tr("Writing in the background, which goes on if this window closes. The target appears when it is "
              "complete.")}}});
    const std::filesystem::path name = (form_.request().target / "").parent_path().filename();
    const JobFollower& job = jobs_.start(title.arg(views::shown(name.string())), std::move(make_order));
    const bool may_replace = form_.exchangeReplacing(false);
    connect(&job, &JobFollower::ended, this, [this, may_replace, revision = revision_](const SharedResult& result) {
        if (revision != revision_) return;
        const launch::JobState state = result->status.state;
        const bool is_refused = state == launch::JobState::refused || state == launch::JobState::died;
        // The target is as it was, so the consent has not been used.
        if (!result->has_succeeded()) form_.exchangeReplacing(may_replace);
        button_.setEnabled(!result->has_succeeded());
        Lines lines = result->outcome.news;
        lines.insert(lines.end(), result->outcome.notes.begin(), result->outcome.notes.end());
        emit told(is_refused ? Statement{{}, lines} : Statement{lines});
        if (const auto& report = result->report.written) emit written(*report);
    });
}

}  // namespace shardwright::gui
