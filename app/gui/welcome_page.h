#pragma once

#include <QWidget>

namespace shardwright::gui {

/// What the window shows while nothing is open.
class WelcomePage : public QWidget {
    Q_OBJECT

public:
    explicit WelcomePage(QWidget* parent = nullptr);

signals:
    void folderRequested();
    void fileRequested();
    void openRequested(const QString& path);

private:
    /// `paths` are in the folder of examples beside that of the program.
    [[nodiscard]] QWidget* makeExample(const QString& text, const QStringList& paths);
};

}  // namespace shardwright::gui
