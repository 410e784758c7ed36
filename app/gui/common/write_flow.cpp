#include "app/gui/common/write_flow.h"

#include <QEvent>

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

void WriteFlow::write(const QString& title, const QString& meanwhile, WritingJob::Work work) {
    button_.clearFocus();  // Or being disabled would pass it on, as Tab does.
    button_.setEnabled(false);
    emit told({{{meanwhile}}});
    const WritingJob* job = jobs_.start(title, form_.request().target, std::move(work));
    const bool may_replace = form_.exchangeReplacing(false);
    connect(job, &WritingJob::ended, this,
            [this, may_replace, revision = revision_](const Statement& statement, bool has_succeeded) {
                if (revision != revision_) return;
                // The target is as it was, so the consent has not been used.
                if (!has_succeeded) form_.exchangeReplacing(may_replace);
                button_.setEnabled(!has_succeeded);
                emit told(statement);
                if (has_succeeded) emit written();
            });
}

}  // namespace shardwright::gui
