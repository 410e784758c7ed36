#include "app/gui/overview/lead_list.h"

#include <QPainter>

#include "core/base/units.h"
#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

constexpr std::size_t cards_at_a_time = 6;

/// A label breaks lines at spaces only, and names have none.
QString breakable(QString text) {
    constexpr qsizetype longest_whole_word = 28;
    for (qsizetype i = 0, start = 0; i < text.size(); ++i) {
        if (text[i].isSpace()) start = i;
        if (i - start < longest_whole_word) continue;
        const qsizetype dot = text.lastIndexOf('.', i);
        start = i = dot > start + 1 ? dot + 1 : i;
        text.insert(i, QChar(0x200b));
    }
    return text;
}

}  // namespace

class LeadList::Card : public QWidget {
public:
    explicit Card(LeadList& list) : QWidget(&list), list_(list) {
        setObjectName("finding");
        setCursor(Qt::PointingHandCursor);
        QFont strong = title_->font();
        strong.setWeight(QFont::DemiBold);
        title_->setFont(strong);
        auto* layout = new QVBoxLayout(this);
        layout->setContentsMargins(14, 9, 10, 10);
        layout->setSpacing(3);
        for (QLabel* label : {title_, details_}) {
            label->setTextInteractionFlags(Qt::NoTextInteraction);
            layout->addWidget(label);
        }
        auto* buttons = new QHBoxLayout;
        buttons->setContentsMargins(0, 3, 0, 0);
        buttons->setSpacing(6);
        for (QPushButton* button : {show_, over_steps_}) {
            button->setProperty("role", "narrow");
            buttons->addWidget(button);
        }
        buttons->addStretch();
        layout->addLayout(buttons);
        show_->setObjectName("show finding");
        over_steps_->setObjectName("over steps");
        connect(show_, &QPushButton::clicked, this, [this] { emit list_.tensorWanted(Spot(lead_.spot)); });
        connect(over_steps_, &QPushButton::clicked, this, [this] { emit list_.overStepsWanted(Spot(lead_.spot)); });
    }

    void setLead(const Lead& lead, bool is_of_run) {
        lead_ = lead;
        title_->setText(breakable(lead.title));
        details_->setText(breakable(lead.details.join('\n')));
        details_->setVisible(!lead.details.isEmpty());
        show_->setText(lead.spot.tensor.empty() ? LeadList::tr("Show file") : LeadList::tr("Show tensor"));
        show_->setVisible(!lead.spot.tensor.empty() || !lead.spot.file.empty());
        over_steps_->setVisible(is_of_run && lead.cell);
        setAccessibleName(lead.title);
        setAccessibleDescription(lead.details.join('\n'));
        update();
    }

protected:
    void mousePressEvent(QMouseEvent* /*event*/) override { emit list_.chosen(lead_); }

    void paintEvent(QPaintEvent* /*event*/) override {
        QPainter painter(this);
        painter.setRenderHint(QPainter::Antialiasing);
        painter.setPen(palette().color(QPalette::Mid));
        painter.drawRoundedRect(QRectF(rect()).adjusted(0.5, 0.5, -0.5, -0.5), 7, 7);
        painter.fillRect(QRectF(0, 9, 3, height() - 18), views::color_of(lead_.tone, palette()));
    }

private:
    LeadList& list_;
    Lead lead_;
    QLabel* title_ = make_paragraph();
    QLabel* details_ = make_paragraph({}, Tone::muted);
    QPushButton* show_ = new QPushButton;
    QPushButton* over_steps_ = new QPushButton(LeadList::tr("Over steps"));
};

LeadList::LeadList(QWidget* parent) : QWidget(parent), wanted_(cards_at_a_time) {
    setObjectName("findings");
    more_->setObjectName("more findings");
    more_->setProperty("role", "link");
    remark_->setObjectName("findings remark");
    assurances_->setObjectName("assurances");
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(14, 10, 16, 8);
    layout->setSpacing(10);
    card_layout_->setSpacing(8);
    layout->addWidget(make_title(tr("Findings")));
    layout->addLayout(card_layout_);
    for (QWidget* part : std::initializer_list<QWidget*>{more_, remark_, assurances_}) layout->addWidget(part);
    layout->addStretch();
    connect(more_, &QPushButton::clicked, this, [this] {
        wanted_ += cards_at_a_time;
        refresh();
    });
    refresh();
}

void LeadList::setOutlook(std::shared_ptr<const Outlook> outlook) {
    outlook_ = std::move(outlook);
    if (!outlook_) wanted_ = cards_at_a_time;
    refresh();
}

void LeadList::addCard() {
    card_layout_->addWidget(cards_.emplace_back(new Card(*this)));
}

void LeadList::refresh() {
    const std::size_t count = outlook_ ? std::min(wanted_, outlook_->leads.size()) : 0;
    while (cards_.size() < count) addCard();
    for (std::size_t i = 0; i < cards_.size(); ++i) {
        if (i < count) cards_[i]->setLead(outlook_->leads[i], !outlook_->survey->document->place.run.empty());
        cards_[i]->setVisible(i < count);
    }
    const std::size_t hidden = outlook_ ? outlook_->lead_count - count : 0;
    const bool can_show_more = outlook_ && count < outlook_->leads.size();
    more_->setText(views::shown(counted(hidden, "more finding")) + "…");
    more_->setVisible(can_show_more);

    QString remark;
    if (hidden > 0 && !can_show_more) {
        remark = tr("And %1 more. The command below, or Validate, lists them.")
                     .arg(views::count_text(static_cast<std::int64_t>(hidden)));
    } else if (outlook_ && outlook_->figures->unread_weight_bytes > 0) {
        remark = tr("A scan finds NaN, blank shards, and layers that are unlike their peers.");
    }
    remark_->setText(remark);
    remark_->setVisible(!remark.isEmpty());
    QStringList lines;
    for (const QString& line : outlook_ ? outlook_->assurances : QStringList()) lines << "✓ " + line;
    assurances_->setText(lines.join('\n'));
}

}  // namespace shardwright::gui
