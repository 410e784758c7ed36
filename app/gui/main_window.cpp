#include "app/gui/main_window.h"

#include <QDropEvent>
#include <QFileDialog>
#include <QMenuBar>
#include <QMessageBox>
#include <QMimeData>
#include <QStatusBar>

#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::shown;

constexpr int sidebar_width = 250;

QStringList local_paths_in(const QMimeData& dropped) {
    QStringList paths;
    for (const QUrl& url : dropped.urls()) {
        if (url.isLocalFile()) paths << url.toLocalFile();
    }
    return paths;
}

}  // namespace

MainWindow::MainWindow() {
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
    statusBar()->setSizeGripEnabled(false);
    setAcceptDrops(true);
    // A text field would take a dropped path as text.
    for (QWidget* child : findChildren<QWidget*>()) child->setAcceptDrops(false);
    resize(1360, 820);

    connect(tabs_, &QTabBar::currentChanged, this, &MainWindow::showCurrentPage);
    connect(checkpoints_, &CheckpointList::currentChanged, this, &MainWindow::showDocument);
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
    tabs_->addTab(tr("Browse"));
    tabs_->addTab(tr("Convert"));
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
    failure_card_->setObjectName("open failures");
    for (QWidget* page : std::initializer_list<QWidget*>{browse_, convert_, welcome_}) pages_->addWidget(page);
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
    body->setSizes({sidebar_width, 1100});
    for (QSplitter* splitter : {sidebar, body}) splitter->setHandleWidth(1);
    return body;
}

void MainWindow::addMenus() {
    QMenu* file = menuBar()->addMenu(tr("&File"));
    file->addAction(tr("&Open Folder…"), QKeySequence::Open, this, &MainWindow::chooseFolder);
    file->addAction(tr("Open &File…"), tr("Ctrl+Shift+O"), this, &MainWindow::chooseFile);
    file->addAction(tr("&Close Checkpoint"), tr("Ctrl+W"), checkpoints_, &CheckpointList::closeCurrent);
    file->addSeparator();
    file->addAction(tr("&Quit"), tr("Ctrl+Q"), this, &QWidget::close);
    QMenu* view = menuBar()->addMenu(tr("&View"));
    view->addAction(tr("&Browse"), tr("Ctrl+1"), this, [this] { showPage(Page::browse); });
    view->addAction(tr("&Convert"), tr("Ctrl+2"), this, [this] { showPage(Page::convert); });
    view->addAction(tr("&Filter Names"), QKeySequence::Find, this, [this] {
        showPage(Page::browse);
        browse_->focusFilter();
    });
    menuBar()->addMenu(tr("&Help"))->addAction(tr("&About"), this, [this] {
        QMessageBox::about(
            this, tr("Shardwright"),
            tr("Shardwright %1\nOpen, inspect and convert sharded checkpoints.").arg(SHARDWRIGHT_VERSION));
    });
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
    waiting_ << path;
    if (opener_.isRunning()) return;
    failures_.clear();
    openNext();
}

void MainWindow::openNext() {
    failure_card_->setLines(failures_);
    if (waiting_.isEmpty()) {
        const SharedDocument document = checkpoints_->current();
        status_->setText(document ? shown(document->summary) : QString());
        return;
    }
    const std::filesystem::path path = to_path(waiting_.takeFirst());
    status_->setText(tr("Opening %1…").arg(shown(path.string())));
    opener_.start([path](Progress& progress) { return open_document(path, progress); },
                  [this](const SharedDocument& document) {
                      checkpoints_->add(document);
                      openNext();
                  },
                  [this](const Error& error) {
                      failures_.push_back({shown(error.what()), Tone::bad});
                      emit openFailed(failures_.back().text);
                      openNext();
                  });
}

void MainWindow::showDocument() {
    const SharedDocument document = checkpoints_->current();
    failure_card_->setLines({});
    browse_->setDocument(document);
    convert_->setDocument(document);
    tabs_->setEnabled(document != nullptr);
    status_->setText(document ? shown(document->summary) : QString());
    setWindowTitle(document ? tr("%1 – Shardwright").arg(document->title()) : tr("Shardwright"));
    showCurrentPage();
}

void MainWindow::showCurrentPage() {
    pages_->setCurrentIndex(checkpoints_->current() ? tabs_->currentIndex() : pages_->indexOf(welcome_));
}

void MainWindow::showPage(Page page) {
    tabs_->setCurrentIndex(static_cast<int>(page));
}

bool MainWindow::select(const QString& name) {
    return browse_->select(name.toStdString());
}

bool MainWindow::isBusy() const {
    return opener_.isRunning() || convert_->isPlanning();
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
        this, tr("Shardwright"), tr("A conversion is still running. Cancel it and quit? Its target stays as it was."),
        QMessageBox::Yes | QMessageBox::No, QMessageBox::No);
    event->setAccepted(answer == QMessageBox::Yes);
}

}  // namespace shardwright::gui
