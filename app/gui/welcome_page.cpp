#include "app/gui/welcome_page.h"

#include <QCoreApplication>
#include <QDir>

#include "app/gui/widgets.h"

namespace shardwright::gui {

WelcomePage::WelcomePage(QWidget* parent) : QWidget(parent) {
    set_background(*this, "page");
    const QString example_path = QDir::cleanPath(QCoreApplication::applicationDirPath() + "/../examples/tiny-llama");
    QPushButton* folder = make_primary_button(tr("Open a folder…"));
    auto* file = new QPushButton(tr("Open a file…"));
    auto* example = new QPushButton(tr("Try the example"));
    example->setEnabled(QDir(example_path).exists());
    QLabel* title = make_title(tr("Drop a checkpoint here"));
    title->setAlignment(Qt::AlignCenter);

    auto* buttons = new QHBoxLayout;
    buttons->addStretch();
    for (QPushButton* button : {folder, file, example}) buttons->addWidget(button);
    buttons->addStretch();
    auto* layout = new QVBoxLayout(this);
    layout->setSpacing(14);
    layout->addStretch(2);
    layout->addWidget(title);
    layout->addWidget(make_label(tr("Its folder, its index, or any one of its files. It is only read."), Tone::muted),
                      0, Qt::AlignHCenter);
    layout->addLayout(buttons);
    layout->addStretch(3);

    connect(folder, &QPushButton::clicked, this, &WelcomePage::folderRequested);
    connect(file, &QPushButton::clicked, this, &WelcomePage::fileRequested);
    connect(example, &QPushButton::clicked, this, [this, example_path] { emit openRequested(example_path); });
}

}  // namespace shardwright::gui
