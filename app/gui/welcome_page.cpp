#include "app/gui/welcome_page.h"

#include <QCoreApplication>
#include <QDir>

#include "app/gui/widgets.h"

namespace shardwright::gui {

WelcomePage::WelcomePage(QWidget* parent) : QWidget(parent) {
    set_background(*this, "page");
    QPushButton* folder = make_primary_button(tr("Open a folder…"));
    auto* file = new QPushButton(tr("Open a file…"));
    QLabel* title = make_title(tr("Drop a checkpoint here"));
    title->setAlignment(Qt::AlignCenter);

    auto* buttons = new QHBoxLayout;
    buttons->addStretch();
    for (QPushButton* button : {folder, file}) buttons->addWidget(button);
    buttons->addStretch();
    auto* layout = new QVBoxLayout(this);
    layout->setSpacing(14);
    layout->addStretch(2);
    layout->addWidget(title);
    layout->addWidget(make_label(tr("Its folder, its index, or any one of its files. It is only read."), Tone::muted),
                      0, Qt::AlignHCenter);
    layout->addLayout(buttons);
    layout->addSpacing(26);
    layout->addWidget(make_section_title(tr("Or try an example")), 0, Qt::AlignHCenter);
    layout->addWidget(makeExample(tr("A sharded Llama with Adam state, to browse and convert"), {"tiny-llama"}), 0,
                      Qt::AlignHCenter);
    layout->addWidget(makeExample(tr("A model, its LoRA adapter and PEFT's merge, to compare and merge"),
                                  {"tiny-lora/base", "tiny-lora/adapter", "tiny-lora/merged"}),
                      0, Qt::AlignHCenter);
    layout->addStretch(3);

    connect(folder, &QPushButton::clicked, this, &WelcomePage::folderRequested);
    connect(file, &QPushButton::clicked, this, &WelcomePage::fileRequested);
}

QWidget* WelcomePage::makeExample(const QString& text, const QStringList& paths) {
    auto* button = new QPushButton(text);
    button->setObjectName(paths.first());
    button->setProperty("role", "link");
    connect(button, &QPushButton::clicked, this, [this, paths] {
        const QString folder = QDir::cleanPath(QCoreApplication::applicationDirPath() + "/../examples");
        for (const QString& path : paths) emit openRequested(folder + '/' + path);
    });
    return button;
}

}  // namespace shardwright::gui
