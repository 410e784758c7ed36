#include "app/gui/main_window.h"

#include <QDropEvent>
#include <QFileDialog>
#include <QInputDialog>
#include <QMessageBox>
#include <QMimeData>
#include <QStatusBar>
#include <algorithm>

#include "app/gui/common/limits.h"
#include "app/gui/common/path_text.h"
#include "app/gui/focus_ring.h"
#include "app/gui/welcome/examples.h"
#include "app/gui/wheel_guard.h"
#include "converters/api/devices.h"
#include "core/analysis/check.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::shown;

constexpr int sidebar_width = 230;
constexpr int least_sidebar_width = 180;
constexpr int least_page_width = 730;
constexpr std::size_t most_failures_shown = 4;

QStringList local_paths_in(const QMimeData& dropped) {
    QStringList paths;
    for (const QUrl& url : dropped.urls()) {
        if (url.isLocalFile()) paths << url.toLocalFile();
    }
    return paths;
}

QString device_text(const api::DevicesResult& devices) {
    const auto cuda = std::ranges::find(devices.choices, "cuda", &api::DeviceChoice::name);
    const bool has_gpu = cuda != devices.choices.end() && cuda->obstacle.empty();
    return has_gpu ? MainWindow::tr("Devices: CPU and CUDA") : MainWindow::tr("Device: CPU");
}

}  // namespace

MainWindow::MainWindow(Preferences preferences) : preferences_(std::move(preferences)) {
    Limits::instance().restore(preferences_.limits);
    auto* center = new QWidget(this);
    auto* layout = new QVBoxLayout(center);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addWidget(makeHeader());
    layout->addWidget(make_rule());
    layout->addWidget(makeBody(center), 1);
    setCentralWidget(center);
    addMenus();
    addStatusBar();
    unstyled_.reset();
    followOpener();
    setWindowIcon(QIcon(":/shardwright.png"));
    new FocusRing(*this);
    new WheelGuard(*this);
    jobs_->follow(browse_->saver(), tr("Save from Browse"));
    setAcceptDrops(true);
    // A text field would take a dropped path as text.
    for (QWidget* child : findChildren<QWidget*>()) child->setAcceptDrops(false);
    if (!restoreGeometry(preferences_.geometry)) resize(1360, 820);

    connect(tabs_, &QTabBar::currentChanged, this, &MainWindow::showCurrentPage);
    followWorkspace();
    connect(validate_, &ValidatePage::findingChosen, this,
            [this](const Place& place, const Finding& finding) { workspace_->browse(place, Spot::of(finding)); });
    connect(convert_, &ConvertPage::sourceChosen, workspace_, &Workspace::choose);
    connect(jobs_, &JobsPanel::openRequested, this, [this](const QString& path) {
        open(path);
        showPage(Page::browse);
    });
    connect(welcome_, &WelcomePage::openRequested, this, &MainWindow::open);
    connect(welcome_, &WelcomePage::folderRequested, this, &MainWindow::chooseFolder);
    connect(welcome_, &WelcomePage::fileRequested, this, &MainWindow::chooseFile);
    connect(welcome_, &WelcomePage::exampleRequested, this, &MainWindow::tryExample);
    std::ignore = examples_folder();  // Before the event loop, which does not wait for a disk.
    showDocument();
    checkpoints_->setFocus();
}

void MainWindow::followWorkspace() {
    connect(workspace_, &Workspace::currentChanged, this, &MainWindow::showDocument);
    connect(workspace_, &Workspace::openRequested, this, &MainWindow::openPlace);
    connect(workspace_, &Workspace::placesChanged, this, [this] {
        const std::vector<Place> places = workspace_->places();
        convert_->setPlaces(places);
        merge_->setPlaces(places);
        validate_->setPlaces(places);
    });
    connect(workspace_, &Workspace::pageRequested, this, [this](Page page, const std::function<void()>& arrive) {
        opener_.afterOpening([this, page, arrive] {
            showPage(page);
            arrive();
        });
    });
    connect(workspace_, &Workspace::placesChanged, this, &MainWindow::fitSidebar);
    connect(overview_, &OverviewPage::reloadRequested, this, &MainWindow::reload);
    connect(&lookout_, &Lookout::resumptionFound, checkpoints_, &CheckpointList::setResumptionFailure);
    connect(checkpoints_, &CheckpointList::runChosen, this, [this] { showPage(Page::run); });
}

void MainWindow::addPages() {
    addPage(Page::overview, tr("Overview"), overview_);
    addPage(Page::browse, tr("Browse"), browse_);
    addPage(Page::run, tr("Run"), run_);
    addPage(Page::compare, tr("Compare"), compare_);
    addPage(Page::convert, tr("Convert"), convert_);
    addPage(Page::merge, tr("Merge LoRA"), merge_);
    addPage(Page::validate, tr("Validate"), validate_);
    pages_->addWidget(welcome_);
}

void MainWindow::addPage(Page page, const QString& title, QWidget* widget) {
    tabs_->setTabData(tabs_->addTab(title), static_cast<int>(page));
    pages_->addWidget(widget);
}

Page MainWindow::currentPage() const {
    return static_cast<Page>(tabs_->tabData(tabs_->currentIndex()).toInt());
}

QWidget* MainWindow::makeHeader() {
    tabs_->setAccessibleName(tr("Pages"));
    tabs_->setDrawBase(false);
    tabs_->setFocusPolicy(Qt::TabFocus);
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

QWidget* MainWindow::makeBody(QWidget* center) {
    auto* sidebar = new QSplitter(Qt::Vertical);
    auto* opening = new ActivityBar(opener_.runner(), Qt::Vertical);
    opening->setContentsMargins(6, 0, 6, 12);
    checkpoints_->layout()->addWidget(opening);
    sidebar->addWidget(checkpoints_);
    sidebar->addWidget(jobs_);
    sidebar->setSizes({700, 300});
    sidebar->setMinimumWidth(least_sidebar_width);
    addPages();
    QSplitter* body = body_ = new QSplitter(center);
    connect(body, &QSplitter::splitterMoved, this, [this] { is_sidebar_dragged_ = true; });
    auto* work = new QWidget;
    body->addWidget(sidebar);
    body->addWidget(work);
    auto* layout = new QVBoxLayout(work);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addWidget(failure_banner_);
    layout->addWidget(pages_, 1);
    body->setStretchFactor(1, 1);
    body->setSizes({sidebar_width, 1});
    for (QSplitter* splitter : {sidebar, body}) {
        splitter->setHandleWidth(1);
        splitter->setChildrenCollapsible(false);
    }
    return body;
}

void MainWindow::addStatusBar() {
    QLabel* device = make_label();
    device->setObjectName("automatic device");
    statusBar()->addWidget(status_, 1);
    statusBar()->addPermanentWidget(jobs_->makeButtons());
    statusBar()->addPermanentWidget(device);
    statusBar()->setSizeGripEnabled(false);
    device_finder_.start([](Progress&) { return api::list_devices(); },
                         [device](const api::DevicesResult& devices) {
                             device->setText(device_text(devices));
                             device->setToolTip(views::plain_tool_tip(shown(devices.automatic_reason)));
                         },
                         [device](const Error& error) { device->setText(shown(error.what())); });
}

void MainWindow::tryExample(int index) {
    const Example example = examples().at(index);
    // The pages fill in their forms from what is open.
    checkpoints_->closeAllIn(to_path(examples_folder()));
    for (const QString& path : example.paths) open(examples_folder() + '/' + path);
    opener_.afterOpening([this, example] {
        if (!example.layout.isEmpty()) proposeLayout(example.layout);
        showPage(example.page);
        if (example.page == Page::overview) scan();
        if (!example.selected.isEmpty()) select(example.selected);
        startPage();
    });
}

Preferences MainWindow::preferences() const {
    return {saveGeometry(), preferences_.theme, preferences_.recent, Limits::saved()};
}

QString MainWindow::dialogFolder() const {
    const SharedDocument document = workspace_->current();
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

void MainWindow::askForPath() {
    QInputDialog dialog(this);
    dialog.setWindowTitle(tr("Open a path"));
    dialog.setLabelText(tr("A run, a checkpoint's folder, its index, or any one of its files"));
    dialog.setOkButtonText(tr("Open"));
    dialog.resize(width() / 2, 0);
    if (dialog.exec() != QDialog::Accepted) return;
    QString path = dialog.textValue().trimmed();
    if (path.startsWith("~/")) path.replace(0, 1, qEnvironmentVariable("HOME"));
    if (!path.isEmpty()) open(path);
}

void MainWindow::focusFilter() {
    const QList<QLineEdit*> fields = pages_->currentWidget()->findChildren<QLineEdit*>();
    const auto filter = std::ranges::find_if(
        fields, [](const QLineEdit* field) { return field->isVisible() && field->objectName().endsWith("filter"); });
    if (filter == fields.end()) {
        showPage(Page::browse);
        return browse_->focusFilter();
    }
    (*filter)->setFocus(Qt::ShortcutFocusReason);
    (*filter)->selectAll();
}

void MainWindow::open(const QString& path) {
    openPlace({to_path(path)});
}

void MainWindow::openPlace(const Place& place) {
    if (!opener_.isBusy()) {
        failures_.clear();
        damaged_.reset();
    }
    const Workspace::Row* row = workspace_->rowOf(place);
    opener_.open(place, row != nullptr ? row->path : std::filesystem::path());
}

void MainWindow::reload() {
    const SharedDocument document = workspace_->current();
    reloading_ = document->place.opened();
    openPlace({reloading_});
    if (document->place.run.empty() || !document->steps.empty()) return;
    // A run opens at its latest step, but a form may have been filled in for the earlier one that was chosen.
    opener_.afterOpening([this, step = document->place] {
        if (workspace_->rowOf(step) != nullptr) workspace_->choose(step);
    });
}

void MainWindow::followOpener() {
    connect(&opener_, &Opener::began, this, [this](const Place& place) {
        showFailures();
        status_->setFacts(tr("Opening %1…").arg(shown(place.path.string())));
    });
    connect(&opener_, &Opener::opened, this, &MainWindow::add);
    connect(&opener_, &Opener::failed, this, &MainWindow::addFailure);
    connect(&opener_, &Opener::finished, this, [this] {
        reloading_.clear();
        showFailures();
        showStatus();
    });
    connect(failure_banner_, &Banner::actionChosen, this, [this] {
        if (damaged_) validate_->offerUnopened(*damaged_);
        failure_banner_->setLines({});  // The checks say the same and more.
        showPage(Page::validate);
        startPage();
    });
}

void MainWindow::addFailure(const Place& place, const Error& error) {
    checkpoints_->markCurrent();
    if (error.kind() == ErrorKind::cancelled) return;
    if (error.kind() == ErrorKind::damaged) validate_->offerUnopened(damaged_.emplace(place));
    failures_.push_back({shown(error.what()), Tone::bad});
    emit openFailed(failures_.back().text);
}

void MainWindow::showFailures() {
    const QString action =
        damaged_ ? tr("Validate %1").arg(views::plain_menu_text(damaged_->name(), fontMetrics())) : QString();
    failure_banner_->setLines(abridged(failures_, most_failures_shown), action);
}

void MainWindow::showStatus() {
    const SharedDocument& document = workspace_->current();
    status_->setFacts(document ? shown(document->summary) : QString());
}

void MainWindow::fitSidebar() {
    if (is_sidebar_dragged_) return;
    const int most =
        std::clamp(width() - least_page_width, least_sidebar_width, std::max(27 * width() / 100, least_sidebar_width));
    const int fitting = std::min(std::max(checkpoints_->wantedWidth(), std::min(sidebar_width, width() / 5)), most);
    body_->setSizes({fitting, width() - fitting - body_->handleWidth()});
}

void MainWindow::resizeEvent(QResizeEvent* event) {
    QMainWindow::resizeEvent(event);
    fitSidebar();
}

void MainWindow::add(const SharedDocument& document) {
    workspace_->add(document);
    if (!document->steps.empty()) lookout_.findResumption(document->place.run);
    const bool is_step_of_open_run = !document->place.run.empty() && document->steps.empty();
    if (is_step_of_open_run) return;
    lookout_.lookNow();
    preferences_.add_recent(from_path(document->place.opened()));
    compare_->outdate(document->place.opened());
    validate_->outdate(document->place.opened());
    if (document->place.opened() == reloading_) return compare_->offerAgain(*document);
    compare_->offer(*document);
    merge_->offer(document);
}

void MainWindow::showDocument() {
    const SharedDocument document = workspace_->current();
    failure_banner_->setLines({});
    convert_->setDocument(document);
    if (document) merge_->follow(document);
    if (document) validate_->offerOpened(document->place);
    if (!document) tabs_->setCurrentIndex(0);
    // Validate can try the machines on a synthetic state, with nothing open.
    for (int tab = 1; tab < tabs_->count(); ++tab) {
        tabs_->setTabEnabled(tab, document || pages_->widget(tab) == validate_);
    }
    for (QAction* action : std::as_const(document_actions_)) action->setEnabled(document != nullptr);
    if (!document) welcome_->setRecent(preferences_.recent);
    showStatus();
    // Qt takes a lone "[*]" for the place of a mark.
    setWindowTitle(document ? tr("%1 – Shardwright").arg(document->place.title().replace("[*]", "[*][*]"))
                            : tr("Shardwright"));
    showCurrentPage();
}

void MainWindow::showCurrentPage() {
    const bool has_work = workspace_->current() || currentPage() == Page::validate;
    pages_->setCurrentIndex(has_work ? tabs_->currentIndex() : pages_->indexOf(welcome_));
}

void MainWindow::showPage(Page page) {
    for (int tab = 0; tab < tabs_->count(); ++tab) {
        if (tabs_->tabData(tab) == static_cast<int>(page)) tabs_->setCurrentIndex(tab);
    }
}

void MainWindow::startPage() {
    if (pages_->currentWidget() == compare_) compare_->start();
    if (pages_->currentWidget() == validate_) validate_->start();
}

bool MainWindow::select(const QString& name) {
    const bool is_in_tree = browse_->select(name.toStdString());
    const QWidget* page = pages_->currentWidget();
    return (page == compare_ && compare_->select(name)) || (page == convert_ && convert_->select(name)) ||
           (page == merge_ && merge_->select(name)) || is_in_tree;
}

bool MainWindow::isBusy() const {
    const auto is_busy = [](const QWidget* part) {
        return std::ranges::any_of(part->findChildren<JobRunner*>(), &JobRunner::isRunning);
    };
    return opener_.isBusy() || device_finder_.isRunning() || lookout_.isBusy() || is_busy(pages_);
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
    if (!jobs_->hasJobsThatEndWithTheWindow()) return;
    QMessageBox question(QMessageBox::Question, tr("Shardwright"), tr("A job is still running. Cancel it and quit?"),
                         QMessageBox::NoButton, this);
    question.setIconPixmap(windowIcon().pixmap(48));
    question.setInformativeText(tr("Conversions, merges and validations go on without the window."));
    const QPushButton* quit = question.addButton(tr("Cancel It and &Quit"), QMessageBox::DestructiveRole);
    question.setDefaultButton(question.addButton(tr("&Keep Running"), QMessageBox::RejectRole));
    question.exec();
    event->setAccepted(question.clickedButton() == quit);
}

}  // namespace shardwright::gui
