#pragma once

#include <QMainWindow>
#include <QStackedWidget>
#include <QTabBar>

#include "app/gui/browse_page.h"
#include "app/gui/checkpoint_list.h"
#include "app/gui/convert_page.h"
#include "app/gui/welcome_page.h"

namespace shardwright::gui {

/// Opens checkpoints, and wires the sidebar to the pages.
class MainWindow : public QMainWindow {
    Q_OBJECT

public:
    enum class Page : std::uint8_t { browse, convert };

    MainWindow();

    /// Opens in the background. Several paths open in the order of the calls.
    void open(const QString& path);
    void showPage(Page page);
    /// False if the current checkpoint has no such name.
    bool select(const QString& name);

    /// Whether it is still opening or planning. Conversions do not count.
    [[nodiscard]] bool isBusy() const;

signals:
    void openFailed(const QString& message);

protected:
    void dragEnterEvent(QDragEnterEvent* event) override;
    void dropEvent(QDropEvent* event) override;
    void closeEvent(QCloseEvent* event) override;

private:
    [[nodiscard]] QWidget* makeHeader();
    [[nodiscard]] QWidget* makeBody();
    void addMenus();
    void chooseFolder();
    void chooseFile();
    [[nodiscard]] QString dialogFolder() const;
    void openNext();
    void showDocument();
    void showCurrentPage();

    QStringList waiting_;
    std::vector<MessageCard::Line> failures_;
    JobRunner opener_;

    QTabBar* tabs_ = new QTabBar;
    CheckpointList* checkpoints_ = new CheckpointList;
    JobsPanel* jobs_ = new JobsPanel;
    MessageCard* failure_card_ = new MessageCard;
    QStackedWidget* pages_ = new QStackedWidget;
    WelcomePage* welcome_ = new WelcomePage;
    BrowsePage* browse_ = new BrowsePage;
    ConvertPage* convert_ = new ConvertPage(*jobs_);
    QLabel* status_ = make_label();
};

}  // namespace shardwright::gui
