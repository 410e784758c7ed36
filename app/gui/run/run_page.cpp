#include "app/gui/run/run_page.h"

#include <algorithm>

#include "app/gui/run/run_view.h"

namespace shardwright::gui {

RunPage::RunPage(Workspace& workspace) : workspace_(workspace) {
    QLabel* hint = make_paragraph(tr("This page follows a run's weights over its steps, and says where they depart.\n"
                                     "Open the folder that holds the steps."),
                                  Tone::muted);
    hint->setObjectName("no run");
    hint->setAlignment(Qt::AlignCenter);
    set_background(*hint, "page");
    addWidget(hint);
    connect(&workspace, &Workspace::currentChanged, this, [this] {
        if (isVisible()) showCurrentRun();
    });
    connect(&workspace, &Workspace::placesChanged, this, &RunPage::dropClosedRuns);
    connect(&workspace, &Workspace::verdictChanged, this, [this](const Place& place) { recallIfKnown(place.run); });
    connect(&workspace, &Workspace::overStepsWanted, this, [this](const Spot& spot) {
        if (RunView* view = showCurrentRun()) view->goTo(spot);
    });
}

void RunPage::showEvent(QShowEvent* /*event*/) {
    showCurrentRun();
}

RunView* RunPage::showCurrentRun() {
    const SharedDocument& current = workspace_.current();
    if (!current || current->place.run.empty()) {
        setCurrentIndex(0);
        return nullptr;
    }
    RunView& view = viewOf(current->place.run);
    setCurrentWidget(&view);
    return &view;
}

RunView& RunPage::viewOf(const std::filesystem::path& run) {
    RunView*& view = views_[run];
    if (view == nullptr) {
        view = new RunView(workspace_, run, this);
        addWidget(view);
    }
    return *view;
}

void RunPage::recallIfKnown(const std::filesystem::path& run) {
    if (run.empty() || views_.contains(run)) return;
    const auto is_scanned = [&](const Workspace::Row& row) {
        const bool has_figures =
            row.verdicts.contains(Verdict::Source::scan) || row.verdicts.contains(Verdict::Source::validate);
        return has_figures && row.place.run == run;
    };
    if (std::ranges::count_if(workspace_.rows(), is_scanned) >= 2) viewOf(run).recall();
}

void RunPage::dropClosedRuns() {
    std::erase_if(views_, [this](const auto& entry) {
        if (!workspace_.stepsOf(entry.first).empty()) return false;
        removeWidget(entry.second);
        entry.second->deleteLater();
        return true;
    });
}

}  // namespace shardwright::gui
