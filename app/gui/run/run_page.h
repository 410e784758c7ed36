#pragma once

#include <QStackedWidget>
#include <filesystem>
#include <map>

namespace shardwright::gui {

class RunView;
class Workspace;

/// Shows the run that the current step is of. Each open run keeps its view, so that it goes on being watched.
class RunPage : public QStackedWidget {
    Q_OBJECT

public:
    explicit RunPage(Workspace& workspace);

protected:
    void showEvent(QShowEvent* event) override;

private:
    /// Null if the current checkpoint is no step of an open run.
    RunView* showCurrentRun();
    RunView& viewOf(const std::filesystem::path& run);
    /// Once two steps have been scanned, by whatever and whenever, the sidebar is to say how the run goes.
    void recallIfKnown(const std::filesystem::path& run);
    void dropClosedRuns();

    Workspace& workspace_;
    std::map<std::filesystem::path, RunView*> views_;
};

}  // namespace shardwright::gui
