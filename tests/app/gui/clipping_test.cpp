// No text is cut off on any page, in the smallest windows. Only paths and names may lose a part, to an ellipsis.

#include <QScrollArea>
#include <QScrollBar>
#include <QStyleOption>

#include "tests/app/gui/user.h"

namespace shardwright::test {
namespace {

bool has_room_for(const QLineEdit& line, const QString& text) {
    QStyleOptionFrame option;
    option.initFrom(&line);
    const QRect room = line.style()->subElementRect(QStyle::SE_LineEditContents, &option, &line);
    return line.fontMetrics().horizontalAdvance(text) + 4 <= room.width();
}

bool has_room_for(const QComboBox& box, const QString& text) {
    QStyleOptionComboBox option;
    option.initFrom(&box);
    const QRect room = box.style()->subControlRect(QStyle::CC_ComboBox, &option, QStyle::SC_ComboBoxEditField, &box);
    return box.fontMetrics().horizontalAdvance(text) + 2 <= room.width();
}

/// Empty if the widget shows all that it has to say.
QString text_cut_in(const QWidget& widget) {
    if (const auto* label = qobject_cast<const QLabel*>(&widget)) {
        const QSize needed =
            label->wordWrap() ? QSize(0, label->heightForWidth(label->width())) : label->minimumSizeHint();
        return label->size().expandedTo(needed) == label->size() ? QString() : label->text();
    }
    if (const auto* button = qobject_cast<const QAbstractButton*>(&widget)) {
        return button->sizeHint().width() <= button->width() ? QString() : button->text();
    }
    if (const auto* line = qobject_cast<const QLineEdit*>(&widget)) {
        const bool is_name = line->inherits("shardwright::gui::PathLine") || line->parent()->inherits("QComboBox");
        const QString text = line->text().isEmpty() ? line->placeholderText() : is_name ? QString() : line->text();
        return has_room_for(*line, text) ? QString() : text;
    }
    if (const auto* box = qobject_cast<const QComboBox*>(&widget)) {
        const bool is_name = box->inherits("shardwright::gui::PlaceBox") || box->isEditable();
        return is_name || has_room_for(*box, box->currentText()) ? QString() : box->currentText();
    }
    return {};
}

QStringList clipped_in(const QWidget& window) {
    QStringList faults;
    for (const QWidget* widget : window.findChildren<QWidget*>()) {
        if (!widget->isVisible() || widget->isWindow()) continue;
        const QString called = QString("%1 '%2%3'")
                                   .arg(widget->metaObject()->className(), widget->objectName(),
                                        widget->property("text").toString().left(20));
        if (const QString text = text_cut_in(*widget); !text.isEmpty()) faults << called + " cuts off: " + text;
        const QWidget* parent = widget->parentWidget();
        const bool is_placed = parent->layout() != nullptr && !widget->size().isEmpty();
        if (is_placed && !parent->rect().contains(widget->geometry())) faults << called + " sticks out";
        const auto* scroller = qobject_cast<const QScrollArea*>(widget);
        if (scroller != nullptr && scroller->horizontalScrollBar()->maximum() > 0) {
            faults << called + " scrolls sideways";
        }
    }
    return faults;
}

/// Collects what is clipped wherever it is told to look.
class Inspector : public User {
public:
    explicit Inspector(QSize size) : size_(size) { window.resize(size); }

    void look(const QString& where) {
        wait();
        if (window.size() != size_) {
            faults << QString("%1: the window is %2x%3").arg(where).arg(window.width()).arg(window.height());
        }
        for (const QString& fault : clipped_in(window)) faults << where + ": " + fault;
    }

    void look_after(std::initializer_list<const char*> buttons) {
        for (const char* button : buttons) {
            if (!the<QAbstractButton>(button).isVisible()) continue;
            the<QAbstractButton>(button).click();
            look(window.findChild<QTabBar*>()->tabText(window.findChild<QTabBar*>()->currentIndex()) + ", " + button);
        }
    }

    void look_at(Page page) {
        go_to(page);
        window.startPage();
        look(window.findChild<QTabBar*>()->tabText(static_cast<int>(page)));
    }

    QStringList faults;

private:
    QSize size_;
};

}  // namespace

class ClippingTest : public QObject {
    Q_OBJECT

private slots:
    void what_is_cut_off_is_noticed() {
        QWidget window;
        auto* box = new QComboBox;
        box->addItem("Too long to be seen");
        auto* row = new QHBoxLayout(&window);
        for (QWidget* part : QList<QWidget*>{new QLabel(box->currentText()), new QPushButton(box->currentText()),
                                             new QLineEdit(box->currentText()), box}) {
            part->setFixedWidth(50);
            row->addWidget(part);
        }
        window.show();
        QCOMPARE(clipped_in(window).size(), 4);
    }

    void a_paragraph_breaks_a_name_that_is_wider_than_itself() {
        const std::unique_ptr<QLabel> name(gui::make_paragraph("decoder.layers.mlp.experts.experts.linear_fc1.weight"));
        QVERIFY(name->heightForWidth(100) >= 3 * name->heightForWidth(1000));
    }

    void no_page_cuts_anything_off_data() {
        QTest::addColumn<QSize>("size");
        QTest::newRow("1080p at scale 2") << QSize(960, 540);
        QTest::newRow("720p") << QSize(1280, 720);
    }

    void no_page_cuts_anything_off() {
        QFETCH(const QSize, size);
        const TemporaryFolder folder;
        Inspector user(size);
        user.look("Welcome");
        user.open(folder.copy(corpus_folder() / "megatron-llama-tp2pp2/ckpt", "llama3-8b-pretrain-lr3e-4-warmup2000"));
        user.open(tiny_llama().parent_path() / "tiny-blow-up");
        for (const Page page : {Page::overview, Page::run, Page::browse}) user.look_at(page);
        user.look_after({"shards", "table", "by file"});
        user.look_at(Page::compare);
        user.look_after({"by layer", "maps", "more options"});
        user.look_at(Page::convert);
        user.look_after({"goal export", "goal resume", "goal custom", "more options"});
        user.look_at(Page::validate);
        user.choose("launch", "Host file");
        user.look_after({"more options"});

        user.window.findChild<gui::CheckpointList*>()->closeAllIn("/");
        for (const char* part : {"base", "adapter"}) user.open(peft(part));
        user.look_at(Page::merge);
        user.look_after({"more options"});
        for (const QString& fault : std::as_const(user.faults)) qWarning().noquote() << fault;
        QVERIFY2(user.faults.isEmpty(), qPrintable(user.faults.value(0)));
    }
};

SHARDWRIGHT_SUITE(ClippingTest)

}  // namespace shardwright::test

#include "clipping_test.moc"
