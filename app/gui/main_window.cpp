#include "app/gui/main_window.h"

#include <QDropEvent>
#include <QFileDialog>
#include <QMenuBar>
#include <QMessageBox>
#include <QMimeData>
#include <QPainter>
#include <QStatusBar>
#include <algorithm>

#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::shown;

constexpr int sidebar_width = 230;

QStringList local_paths_in(const QMimeData& dropped) {
    QStringList paths;
    for (const QUrl& url : dropped.urls()) {
        if (url.isLocalFile()) paths << url.toLocalFile();
    }
    return paths;
}

/// A tensor in four shards.
QIcon make_icon() {
    QPixmap icon(128, 128);
    icon.fill(Qt::transparent);
    QPainter painter(&icon);
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setPen(Qt::NoPen);
    for (const int rank : {0, 1, 2, 3}) {
        painter.setBrush(views::rank_color(rank));
        painter.drawRoundedRect(QRect(6 + 62 * (rank % 2), 6 + 62 * (rank / 2), 54, 54), 10, 10);
    }
    painter.end();
    return icon;
}

}  // namespace

MainWindow::MainWindow(Preferences preferences) : preferences_(std::move(preferences)) {
    auto* center = new QWidget;
    auto* layout = new QVBoxLayout(center);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addWidget(makeHeader());
    layout->addWidget(make_rule());
    layout->addWidget(makeBody(), 1);
    setCentralWidget(center);
    addMenus();
    statusBar()->addWidget(status_, 1);
    status_->setMinimumWidth(1);
    statusBar()->setSizeGripEnabled(false);
    setWindowIcon(make_icon());
    setAcceptDrops(true);
    // A text field would take a dropped path as text.
    for (QWidget* child : findChildren<QWidget*>()) child->setAcceptDrops(false);
    if (!restoreGeometry(preferences_.geometry)) resize(1360, 820);

    connect(tabs_, &QTabBar::currentChanged, this, &MainWindow::showCurrentPage);
    connect(checkpoints_, &CheckpointList::currentChanged, this, &MainWindow::showDocument);
    connect(checkpoints_, &CheckpointList::openRequested, this, &MainWindow::openPlace);
    connect(checkpoints_, &CheckpointList::placesChanged, this, [this] {
        const std::vector<Place> places = checkpoints_->places();
        compare_->setPlaces(places);
        convert_->setPlaces(places);
        merge_->setPlaces(places);
    });
    connect(convert_, &ConvertPage::sourceChosen, checkpoints_, &CheckpointList::choose);
    connect(jobs_, &JobsPanel::openRequested, this, [this](const QString& path) {
        open(path);
        showPage(Page::browse);
    });
    connect(welcome_, &WelcomePage::openRequested, this, &MainWindow::open);
    connect(welcome_, &WelcomePage::folderRequested, this, &MainWindow::chooseFolder);
    connect(welcome_, &WelcomePage::fileRequested, this, &MainWindow::chooseFile);
    showDocument();
}

QWidget* MainWindow::makeHeader() {
    for (const QString& name : {tr("Browse"), tr("Compare"), tr("Convert"), tr("Merge LoRA")}) tabs_->addTab(name);
    tabs_->setAccessibleName(tr("Pages"));
    tabs_->setDrawBase(false);
    auto* open_button = new QPushButton(tr("Open…"));
    open_button->setObjectName("open");
    connect(open_button, &QPushButton::clicked, this, &MainWindow::chooseFolder);
    auto* header = new QWidget;
    auto* layout = new QGridLayout(header);
    layout->setContentsMargins(10, 0, 10, 0);
    layout->addWidget(open_button, 0, 0, Qt::AlignLeft);
    layout->addWidget(tabs_, 0, 1, Qt::AlignLeft | Qt::AlignBottom);
    layout->setColumnMinimumWidth(0, sidebar_width);
    layout->setColumnStretch(1, 1);
    return header;
}

QWidget* MainWindow::makeBody() {
    auto* sidebar = new QSplitter(Qt::Vertical);
    sidebar->addWidget(checkpoints_);
    sidebar->addWidget(jobs_);
    sidebar->setSizes({700, 300});
    sidebar->setMinimumWidth(sidebar_width);
    failure_card_->setObjectName("open failures");
    for (QWidget* page : std::initializer_list<QWidget*>{browse_, compare_, convert_, merge_, welcome_}) {
        pages_->addWidget(page);
    }
    auto* work = new QWidget;
    auto* layout = new QVBoxLayout(work);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addWidget(failure_card_);
    layout->addWidget(pages_, 1);
    auto* body = new QSplitter;
    body->addWidget(sidebar);
    body->addWidget(work);
    body->setStretchFactor(1, 1);
    body->setSizes({sidebar_width, 1});
    for (QSplitter* splitter : {sidebar, body}) splitter->setHandleWidth(1);
    return body;
}

void MainWindow::addMenus() {
    QMenu* file = menuBar()->addMenu(tr("&File"));
    file->addAction(tr("&Open Folder…"), QKeySequence::Open, this, &MainWindow::chooseFolder);
    file->addAction(tr("Open &File…"), tr("Ctrl+Shift+O"), this, &MainWindow::chooseFile);
    QMenu* recent = file->addMenu(tr("Open &Recent"));
    recent->setObjectName("recent");
    connect(recent, &QMenu::aboutToShow, this, [this, recent] { fillRecent(*recent); });
    file->addAction(tr("&Close Checkpoint"), tr("Ctrl+W"), checkpoints_, &CheckpointList::closeCurrent);
    file->addSeparator();
    file->addAction(tr("&Quit"), tr("Ctrl+Q"), this, &QWidget::close);
    QMenu* view = menuBar()->addMenu(tr("&View"));
    for (int page = 0; page < tabs_->count(); ++page) {
        view->addAction(tabs_->tabText(page), tr("Ctrl+%1").arg(page + 1), this,
                        [this, page] { tabs_->setCurrentIndex(page); });
    }
    view->addSeparator();
    view->addAction(tr("&Filter Names"), QKeySequence::Find, this, [this] {
        showPage(Page::browse);
        browse_->focusFilter();
    });
    QMenu* themes = view->addMenu(tr("&Theme"));
    for (const auto& [name, theme] : {std::pair(tr("As the &System"), Theme::system),
                                      std::pair(tr("&Light"), Theme::light), std::pair(tr("&Dark"), Theme::dark)}) {
        themes->addAction(name, this, [this, chosen = theme] { apply_theme(preferences_.theme = chosen); });
    }
    menuBar()->addMenu(tr("&Help"))->addAction(tr("&About"), this, [this] {
        QMessageBox::about(
            this, tr("Shardwright"),
            tr("Shardwright %1\nInspect, compare, convert and merge sharded checkpoints.").arg(SHARDWRIGHT_VERSION));
    });
}

void MainWindow::fillRecent(QMenu& menu) {
    menu.clear();
    for (const QString& path : std::as_const(preferences_.recent)) {
        menu.addAction(QString(path).replace("&", "&&"), this, [this, path] { open(path); });
    }
    if (menu.isEmpty()) menu.addAction(tr("Nothing yet"))->setEnabled(false);
}

Preferences MainWindow::preferences() const {
    return {saveGeometry(), preferences_.theme, preferences_.recent};
}

QString MainWindow::dialogFolder() const {
    const SharedDocument document = checkpoints_->current();
    return document ? from_path(document->home.parent_path()) : QString();
}

void MainWindow::chooseFolder() {
    const QString folder = QFileDialog::getExistingDirectory(this, tr("Open a checkpoint folder"), dialogFolder());
    if (!folder.isEmpty()) open(folder);
}

void MainWindow::chooseFile() {
    const QString file = QFileDialog::getOpenFileName(this, tr("Open a checkpoint file"), dialogFolder());
    if (!file.isEmpty()) open(file);
}

void MainWindow::open(const QString& path) {
    openPlace({to_path(path)});
}

void MainWindow::openPlace(const Place& place) {
    waiting_.push_back(place);
    if (opener_.isRunning()) return;
    failures_.clear();
    openNext();
}

void MainWindow::openNext() {
    failure_card_->setLines(failures_);
    if (waiting_.empty()) {
        const SharedDocument document = checkpoints_->current();
        status_->setText(document ? shown(document->summary) : QString());
        return;
    }
    const Place place = waiting_.front();
    waiting_.pop_front();
    status_->setText(tr("Opening %1…").arg(shown(place.path.string())));
    opener_.start([place](Progress& progress) { return open_document(place, progress); },
                  [this](const SharedDocument& document) {
                      add(document);
                      openNext();
                  },
                  [this](const Error& error) {
                      failures_.push_back({shown(error.what()), Tone::bad});
                      checkpoints_->markCurrent();
                      emit openFailed(failures_.back().text);
                      openNext();
                  });
}

void MainWindow::add(const SharedDocument& document) {
    checkpoints_->add(document);
    const bool is_step_of_open_run = !document->place.run.empty() && document->steps.empty();
    if (is_step_of_open_run) return;
    preferences_.add_recent(from_path(document->steps.empty() ? document->place.path : document->place.run));
    compare_->offer(*document);
    merge_->offer(document);
}

void MainWindow::showDocument() {
    const SharedDocument document = checkpoints_->current();
    failure_card_->setLines({});
    browse_->setDocument(document);
    convert_->setDocument(document);
    tabs_->setEnabled(document != nullptr);
    status_->setText(document ? shown(document->summary) : QString());
    setWindowTitle(document ? tr("%1 – Shardwright").arg(document->place.title()) : tr("Shardwright"));
    showCurrentPage();
}

void MainWindow::showCurrentPage() {
    pages_->setCurrentIndex(checkpoints_->current() ? tabs_->currentIndex() : pages_->indexOf(welcome_));
}

void MainWindow::showPage(Page page) {
    tabs_->setCurrentIndex(static_cast<int>(page));
}

void MainWindow::startPage() {
    if (pages_->currentWidget() == compare_) compare_->start();
}

bool MainWindow::select(const QString& name) {
    const bool is_in_tree = browse_->select(name.toStdString());
    const QWidget* page = pages_->currentWidget();
    return (page == compare_ && compare_->select(name)) || (page == convert_ && convert_->select(name)) ||
           (page == merge_ && merge_->select(name)) || is_in_tree;
}

bool MainWindow::isBusy() const {
    return opener_.isRunning() || std::ranges::any_of(pages_->findChildren<JobRunner*>(), &JobRunner::isRunning);
}

void MainWindow::dragEnterEvent(QDragEnterEvent* event) {
    if (local_paths_in(*event->mimeData()).isEmpty()) return;
    // Accepting a move would tell the file manager to delete the checkpoint.
    event->setDropAction(Qt::CopyAction);
    event->accept();
}

void MainWindow::dropEvent(QDropEvent* event) {
    for (const QString& path : local_paths_in(*event->mimeData())) open(path);
    event->setDropAction(Qt::CopyAction);
    event->accept();
}

void MainWindow::closeEvent(QCloseEvent* event) {
    if (!jobs_->hasRunningJobs()) return;
    const auto answer = QMessageBox::question(
        this, tr("Shardwright"),
        tr("A checkpoint is still being written. Cancel it and quit? Its target stays as it was."),
        QMessageBox::Yes | QMessageBox::No, QMessageBox::No);
    event->setAccepted(answer == QMessageBox::Yes);
}

}  // namespace shardwright::gui
