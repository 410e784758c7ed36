#include "app/gui/welcome/welcome_page.h"

#include <QIcon>

#include "app/gui/common/widgets.h"
#include "app/gui/preferences.h"
#include "app/gui/welcome/examples.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

constexpr int column_width = 860;
constexpr int icon_side = 56;
constexpr qsizetype most_recent_shown = 4;

}  // namespace

WelcomePage::WelcomePage(QWidget* parent) : QWidget(parent), recent_(new QVBoxLayout) {
    set_background(*this, "page");
    recent_->setSpacing(2);
    auto* content = new QWidget;
    content->setMaximumWidth(column_width);
    auto* column = new QVBoxLayout(content);
    column->setSpacing(10);
    column->addStretch(2);
    column->addWidget(makeDropZone());
    column->addSpacing(6);
    column->addWidget(make_section_title(tr("Or try an example")));
    column->addLayout(makeCards());
    column->addSpacing(6);
    column->addLayout(recent_);
    column->addStretch(3);
    auto* centered = new QWidget;
    auto* row = new QHBoxLayout(centered);
    row->addStretch(1);
    row->addWidget(content, 100);
    row->addStretch(1);
    QWidget* scroller = scrolling(centered);
    scroller->setFocusPolicy(Qt::NoFocus);  // It follows the focus through its buttons.
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(scroller);
}

QWidget* WelcomePage::makeDropZone() {
    auto* icon = new QLabel;
    icon->setPixmap(QIcon(":/shardwright.png").pixmap(icon_side));
    QLabel* title = make_title(tr("Drop a checkpoint or a run here"));
    QLabel* hint = make_paragraph(tr("Its folder, its index, or any one of its files. It is only read.\n"
                                     "PyTorch, Hugging Face, Megatron, NeMo, DeepSpeed, Orbax and Keras."),
                                  Tone::muted);
    QPushButton* folder = make_primary_button(tr("Open a folder…"));
    auto* file = new QPushButton(tr("Open a file…"));
    file->setObjectName("open a file");
    connect(folder, &QPushButton::clicked, this, &WelcomePage::folderRequested);
    connect(file, &QPushButton::clicked, this, &WelcomePage::fileRequested);

    auto* buttons = new QHBoxLayout;
    buttons->addStretch();
    for (QPushButton* button : {folder, file}) buttons->addWidget(button);
    buttons->addStretch();
    auto* zone = new QWidget;
    set_background(*zone, "drop zone");
    auto* layout = new QVBoxLayout(zone);
    layout->setContentsMargins(24, 16, 24, 18);
    layout->setSpacing(8);
    for (QLabel* label : {icon, title, hint}) {
        label->setAlignment(Qt::AlignCenter);
        layout->addWidget(label);
    }
    layout->addLayout(buttons);
    return zone;
}

QLayout* WelcomePage::makeCards() {
    constexpr int cards_in_a_row = 3;
    auto* cards = new QGridLayout;
    for (const Example& example : examples()) {
        QPushButton* card = make_card_button(example.title, example.text, 3);
        card->setObjectName("try " + example.title.toLower());
        const int index = cards->count();
        connect(card, &QPushButton::clicked, this, [this, index] { emit exampleRequested(index); });
        cards->addWidget(card, index / cards_in_a_row, index % cards_in_a_row);
    }
    return cards;
}

void WelcomePage::setRecent(const QStringList& paths) {
    while (const QLayoutItem* item = recent_->takeAt(0)) {
        item->widget()->hide();
        item->widget()->deleteLater();
        delete item;
    }
    if (!paths.isEmpty()) recent_->addWidget(make_section_title(tr("Recent")));
    for (const QString& path : paths.mid(0, most_recent_shown)) {
        auto* link = new QPushButton(views::plain_menu_text(recent_name_of(path), fontMetrics()));
        link->setMinimumWidth(1);
        link->setObjectName("recent link");
        link->setProperty("role", "link");
        link->setCursor(Qt::PointingHandCursor);
        connect(link, &QPushButton::clicked, this, [this, path] { emit openRequested(path); });
        recent_->addWidget(link, 0, Qt::AlignLeft);
    }
}

}  // namespace shardwright::gui
