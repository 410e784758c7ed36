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
};

}  // namespace shardwright::gui
