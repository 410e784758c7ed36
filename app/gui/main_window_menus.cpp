#include <QActionGroup>
#include <QMenuBar>
#include <QMessageBox>

#include "app/gui/main_window.h"
#include "app/gui/welcome/examples.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

/// Those that no menu shows.
QString table_of_keys() {
    const std::vector<std::pair<QString, QString>> keys{
        {"Tab, Shift+Tab", MainWindow::tr("The next or the previous field")},
        {"Ctrl+Enter", MainWindow::tr("Press the page's main button")},
        {"Down, Esc", MainWindow::tr("In the filter: go to the matches, or clear it")},
        {"Left, Right, *", MainWindow::tr("In a tree: fold, unfold, or unfold all below")},
        {"Ctrl+C", MainWindow::tr("Copy the whole name, or the selected numbers")},
        {"Alt+1, Alt+2, Alt+3", MainWindow::tr("A tensor's values, shards or table")},
        {"+, −, arrows", MainWindow::tr("In a map: zoom and move")},
        {"Arrows, Space, Enter", MainWindow::tr("In a grid: move, unfold the experts, or show the tensor")},
        {"F3, Shift+F3", MainWindow::tr("In Compare: the next or the previous difference")},
        {"Enter, Home", MainWindow::tr("In a map: go to the largest element, or see all")}};
    QString table = "<table cellpadding=4>";
    for (const auto& [key, action] : keys) {
        table += QString("<tr><td nowrap><b>%1</b></td><td>%2</td></tr>").arg(key, action);
    }
    return table + "</table>";
}

}  // namespace

void MainWindow::addMenus() {
    fillFileMenu(*menuBar()->addMenu(tr("&File")));
    QMenu* edit = menuBar()->addMenu(tr("&Edit"));
    document_actions_ << edit->addAction(tr("&Filter Names"), QKeySequence::Find, this, &MainWindow::focusFilter);
    edit->addAction(tr("&Copy the Command"), tr("Ctrl+Shift+C"), this, [this] {
        if (auto* copy = pages_->currentWidget()->findChild<QPushButton*>("copy command")) copy->click();
    });
    fillViewMenu(*menuBar()->addMenu(tr("&View")));
    fillHelpMenu(*menuBar()->addMenu(tr("&Help")));
}

void MainWindow::fillFileMenu(QMenu& menu) {
    menu.addAction(tr("&Open Folder…"), QKeySequence::Open, this, &MainWindow::chooseFolder);
    menu.addAction(tr("Open &File…"), tr("Ctrl+Shift+O"), this, &MainWindow::chooseFile);
    menu.addAction(tr("Open a &Path…"), tr("Ctrl+L"), this, &MainWindow::askForPath);
    QMenu* recent = menu.addMenu(tr("Open &Recent"));
    recent->setObjectName("recent");
    connect(recent, &QMenu::aboutToShow, this, [this, recent] { fillRecentMenu(*recent); });
    menu.addSeparator();
    QAction* again = menu.addAction(tr("Re&load"), tr("F5"), this, &MainWindow::reload);
    QAction* close = menu.addAction(tr("&Close"), tr("Ctrl+W"), checkpoints_, &CheckpointList::closeCurrent);
    document_actions_ << again << close;
    menu.addSeparator();
    menu.addActions(browse_->savingActions());
    menu.addSeparator();
    menu.addAction(tr("&Quit"), tr("Ctrl+Q"), this, &QWidget::close);
}

void MainWindow::fillRecentMenu(QMenu& menu) {
    menu.clear();
    for (const QString& path : std::as_const(preferences_.recent)) {
        menu.addAction(views::plain_menu_text(recent_name_of(path), menu.fontMetrics()), this,
                       [this, path] { open(path); });
    }
    if (menu.isEmpty()) return menu.addAction(tr("Nothing yet"))->setEnabled(false);
    menu.addSeparator();
    menu.addAction(tr("&Clear the List"), this, [this] {
        preferences_.recent.clear();
        welcome_->setRecent({});
    });
}

void MainWindow::fillViewMenu(QMenu& menu) {
    for (int page = 0; page < tabs_->count(); ++page) {
        menu.addAction(tabs_->tabText(page), tr("Ctrl+%1").arg(page + 1), this, [this, page] {
            if (tabs_->isTabEnabled(page)) tabs_->setCurrentIndex(page);
        });
    }
    menu.addSeparator();
    const auto turn = [this](int pages) {
        tabs_->setCurrentIndex((tabs_->currentIndex() + pages + tabs_->count()) % tabs_->count());
    };
    document_actions_ << menu.addAction(tr("&Next Page"), tr("Ctrl+PgDown"), this, [turn] { turn(1); })
                      << menu.addAction(tr("&Previous Page"), tr("Ctrl+PgUp"), this, [turn] { turn(-1); })
                      << menu.addAction(tr("Go to the &Sidebar"), tr("Ctrl+0"), this,
                                        [this] { checkpoints_->setFocus(Qt::ShortcutFocusReason); });
    menu.addSeparator();
    QMenu* themes = menu.addMenu(tr("&Theme"));
    auto* one_of = new QActionGroup(this);
    for (const auto& [name, theme] : {std::pair(tr("As the &System"), Theme::system),
                                      std::pair(tr("&Light"), Theme::light), std::pair(tr("&Dark"), Theme::dark)}) {
        QAction* action = themes->addAction(name, this, [this, to = theme] { apply_theme(preferences_.theme = to); });
        action->setCheckable(true);
        action->setChecked(theme == preferences_.theme);
        one_of->addAction(action);
    }
    menu.addAction(tr("&Full Screen"), tr("F11"), this,
                   [this] { setWindowState(windowState() ^ Qt::WindowFullScreen); });
}

void MainWindow::fillHelpMenu(QMenu& menu) {
    QMenu* trials = menu.addMenu(tr("Try an &Example"));
    for (const Example& example : examples()) {
        const auto index = static_cast<int>(trials->actions().size());
        trials->addAction(example.title, this, [this, index] { tryExample(index); });
    }
    menu.addAction(tr("&Keys"), tr("F1"), this, [this] { QMessageBox::about(this, tr("Keys"), table_of_keys()); });
    menu.addAction(tr("&About"), this, [this] {
        QMessageBox::about(this, tr("Shardwright"),
                           tr("Shardwright %1\nInspect, compare, convert, merge and validate sharded checkpoints.")
                               .arg(SHARDWRIGHT_VERSION));
    });
}

}  // namespace shardwright::gui
