#pragma once

#include <QMainWindow>
#include <QStackedWidget>
#include <QTabBar>

#include "app/gui/browse/browse_page.h"
#include "app/gui/checkpoint_list.h"
#include "app/gui/common/banner.h"
#include "app/gui/compare/compare_page.h"
#include "app/gui/convert/convert_page.h"
#include "app/gui/lookout.h"
#include "app/gui/merge/merge_page.h"
#include "app/gui/opener.h"
#include "app/gui/overview/overview_page.h"
#include "app/gui/preferences.h"
#include "app/gui/run/run_page.h"
#include "app/gui/status_line.h"
#include "app/gui/theme.h"
#include "app/gui/validate/validate_page.h"
#include "app/gui/welcome/welcome_page.h"

namespace shardwright::gui {

/// Wires the opener and the sidebar to the pages.
class MainWindow : public QMainWindow {
    Q_OBJECT

public:
    explicit MainWindow(Preferences preferences = {});

    [[nodiscard]] Preferences preferences() const;

    /// Opens in the background. Several paths open in the order of the calls.
    void open(const QString& path);
    void showPage(Page page);
    void chooseGoal(Goal goal) { convert_->chooseGoal(goal); }
    void proposeLayout(const QString& layout) { convert_->proposeLayout(layout); }
    void proposeRoundTrip(const QString& save_as, const QString& load_as) {
        validate_->proposeRoundTrip(save_as, load_as);
    }
    /// Does what the page on show does unasked for checkpoints that were named with it: it compares or validates them.
    void startPage();
    /// Reads the current checkpoint for the Overview, however large it is.
    void scan() { overview_->scan(); }
    /// Selects on the page on show, and in Browse. False if neither has such a name.
    bool select(const QString& name);
    [[nodiscard]] Workspace& workspace() const { return *workspace_; }

    /// Whether it is still opening, planning or reading what it shows. Jobs that write do not count.
    [[nodiscard]] bool isBusy() const;

signals:
    void openFailed(const QString& message);

protected:
    void dragEnterEvent(QDragEnterEvent* event) override;
    void dropEvent(QDropEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void closeEvent(QCloseEvent* event) override;

private:
    [[nodiscard]] QWidget* makeHeader();
    [[nodiscard]] QWidget* makeBody(QWidget* center);
    void addPages();
    void addPage(Page page, const QString& title, QWidget* widget);
    [[nodiscard]] Page currentPage() const;
    void addStatusBar();
    void followWorkspace();
    void followOpener();
    void addMenus();
    void fillFileMenu(QMenu& menu);
    void fillRecentMenu(QMenu& menu);
    void fillViewMenu(QMenu& menu);
    void fillHelpMenu(QMenu& menu);
    void tryExample(int index);
    void chooseFolder();
    void chooseFile();
    void askForPath();
    void focusFilter();
    [[nodiscard]] QString dialogFolder() const;
    void openPlace(const Place& place);
    void reload();
    void addFailure(const Place& place, const Error& error);
    void showFailures();
    void add(const SharedDocument& document);
    void showDocument();
    void showStatus();
    void fitSidebar();
    void showCurrentPage();

    std::optional<StyleSheetPause> unstyled_{std::in_place};  ///< Until the pages have been put together.
    Preferences preferences_;
    Lines failures_;                   ///< Since the opener was last at rest.
    std::optional<Place> damaged_;     ///< The last of those that Validate can look into.
    std::filesystem::path reloading_;  ///< The checkpoint or run that is being read again.
    Opener opener_;
    JobRunner device_finder_;
    QList<QAction*> document_actions_;  ///< Those that need an open checkpoint.

    Workspace* workspace_ = new Workspace(this);
    Lookout lookout_{*workspace_};

    QTabBar* tabs_ = new QTabBar;
    CheckpointList* checkpoints_ = new CheckpointList(*workspace_);
    JobsPanel* jobs_ = new JobsPanel;
    Banner* failure_banner_ = new Banner("open failures");
    QStackedWidget* pages_ = new QStackedWidget;
    QSplitter* body_ = nullptr;
    bool is_sidebar_dragged_ = false;
    OverviewPage* overview_ = new OverviewPage(*workspace_);
    WelcomePage* welcome_ = new WelcomePage;
    BrowsePage* browse_ = new BrowsePage(*workspace_);
    RunPage* run_ = new RunPage(*workspace_);
    ComparePage* compare_ = new ComparePage(*workspace_, *jobs_);
    ConvertPage* convert_ = new ConvertPage(*workspace_, *jobs_);
    MergePage* merge_ = new MergePage(*jobs_);
    ValidatePage* validate_ = new ValidatePage(*workspace_, *jobs_);
    StatusLine* status_ = new StatusLine;
};

}  // namespace shardwright::gui
