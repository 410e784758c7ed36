#pragma once

#include <set>

#include "app/gui/common/job_runner.h"
#include "app/gui/common/workspace.h"
#include "app/gui/run/run_sheet.h"

namespace shardwright::gui {

/// Follows one open run in the background, and gives its steps their verdicts in the workspace.
class RunTracker : public QObject {
    Q_OBJECT

public:
    using Reading = api::RunFollower::Reading;

    RunTracker(Workspace& workspace, std::filesystem::path run, QObject* parent);

    /// Takes the place of what it is doing. It does nothing until this has been called once.
    void follow(Reading reading);
    /// While it watches, it reads each step that lands.
    void setWatching(bool is_watching);

    [[nodiscard]] JobRunner& runner() { return runner_; }
    /// Null until the run has been listed.
    [[nodiscard]] const SharedSheet& sheet() const { return sheet_; }
    /// Nothing if the workspace does not list it yet.
    [[nodiscard]] std::optional<Place> placeOf(std::size_t step) const;

signals:
    void sheetChanged();
    void failed(const QString& message);

private:
    struct Desk;
    struct News;

    void refresh();
    void takeNews();
    void finish();
    void postVerdicts();

    Workspace& workspace_;
    std::filesystem::path run_;
    std::shared_ptr<Desk> desk_;
    SharedSheet sheet_;
    std::vector<NotedPlace> listed_;
    std::map<std::filesystem::path, FileStamp> stamps_;  ///< From before each step was read.
    std::set<std::filesystem::path> outdated_;           ///< For the next job to forget.
    bool has_begun_ = false;
    bool is_asked_ = false;  ///< For more than the cache knows.
    bool is_watching_ = false;
    bool is_stale_ = false;
    bool may_read_unasked_ = true;
    QTimer news_ticker_;
    QTimer poster_;
    JobRunner runner_{this};
};

}  // namespace shardwright::gui
