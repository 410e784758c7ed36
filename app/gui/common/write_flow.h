#pragma once

#include "app/gui/common/jobs_panel.h"
#include "app/gui/common/output_form.h"

namespace shardwright::gui {

/// Takes a page that writes a checkpoint from its form to a plan, and from there to a job. The page's button works only
/// while the plan on show is that of the form, and nothing is planned while the page is out of sight.
class WriteFlow : public QObject {
    Q_OBJECT

public:
    /// `refusals` is the card in which the page shows a refusal. All must last as long as `page`, which owns the flow.
    WriteFlow(QWidget& page, JobsPanel& jobs, OutputForm& form, QPushButton& button, MessageCard& refusals);

    /// What is on show no longer holds. It asks for a plan at once, or when the page is next shown.
    void replan();

    /// Answers `planWanted`. `work` makes a dry run of the ConvertRequest that it is given, in the background.
    /// `present` shows its result and gives the words for it. A target that is taken is refused, but the plan is still
    /// shown.
    template <typename Work, typename Present>
    void plan(Work work, Present present) {
        planner_.start(
            [work = std::move(work), asked = form_.request()](Progress& progress) {
                api::ConvertRequest request = asked;
                request.dry_run = true;
                request.engine = NamedDevice{"cpu"}.engine();  // For its limits.
                try {
                    return std::pair(work(request, progress), Lines());
                } catch (const Error& error) {
                    if (!is_target_taken(error)) throw;
                    return std::pair(work(with_unused_target(request), progress), refusal_lines(error));
                }
            },
            [this, present](const auto& planned) {
                Statement statement = present(planned.first);
                statement.refusal.insert(statement.refusal.begin(), planned.second.begin(), planned.second.end());
                settle(statement);
            },
            [this](const Error& error) {
                emit planFailed();
                settle({{}, refusal_lines(error)});
            });
    }

    /// Starts the job. `title` has a place, %1, for the target's name.
    void write(const QString& title, OrderMaker make_order);

signals:
    void planWanted();
    void planFailed();
    /// Of a plan, or of a job while the form still describes it.
    void told(const shardwright::gui::Statement& statement);
    /// While the form still describes the job.
    void written(const shardwright::api::ConvertReport& report);

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    [[nodiscard]] static bool is_target_taken(const Error& error);
    /// It is beside the request's own and has its suffix, so that the plan is the same.
    [[nodiscard]] static api::ConvertRequest with_unused_target(api::ConvertRequest request);
    void settle(const Statement& statement);

    QWidget& page_;
    JobsPanel& jobs_;
    OutputForm& form_;
    QPushButton& button_;
    MessageCard& refusals_;
    bool is_plan_due_ = true;
    int revision_ = 0;  ///< Counts changes to the form.
    JobRunner planner_{this};
};

}  // namespace shardwright::gui
