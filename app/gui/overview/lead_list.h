#pragma once

#include "app/gui/common/widgets.h"
#include "app/gui/overview/survey.h"

namespace shardwright::gui {

/// Findings as cards, a few at first, and below them what was found to be in order.
class LeadList : public QWidget {
    Q_OBJECT

public:
    explicit LeadList(QWidget* parent = nullptr);

    /// Null empties it, and folds it up again.
    void setOutlook(std::shared_ptr<const Outlook> outlook);

signals:
    /// By a click on its card.
    void chosen(const shardwright::gui::Lead& lead);
    void tensorWanted(const shardwright::gui::Spot& spot);
    void overStepsWanted(const shardwright::gui::Spot& spot);

private:
    class Card;

    void addCard();
    void refresh();

    std::shared_ptr<const Outlook> outlook_;
    std::size_t wanted_;
    std::vector<Card*> cards_;  ///< Those that are not needed are hidden.
    QVBoxLayout* card_layout_ = new QVBoxLayout;
    QPushButton* more_ = new QPushButton;
    QLabel* remark_ = make_paragraph({}, Tone::muted);
    QLabel* assurances_ = make_paragraph({}, Tone::good);
};

}  // namespace shardwright::gui
