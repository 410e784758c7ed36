#pragma once

#include <QWidget>

class QVBoxLayout;

namespace shardwright::gui {

/// What the window shows while nothing is open.
class WelcomePage : public QWidget {
    Q_OBJECT

public:
    explicit WelcomePage(QWidget* parent = nullptr);

    /// The latest first.
    void setRecent(const QStringList& paths);

signals:
    void folderRequested();
    void fileRequested();
    void openRequested(const QString& path);
    /// A position in `examples()`.
    void exampleRequested(int example);

private:
    [[nodiscard]] QWidget* makeDropZone();
    [[nodiscard]] QLayout* makeCards();

    QVBoxLayout* recent_;
};

}  // namespace shardwright::gui
