#include "app/gui/common/allowed_harms.h"

#include <algorithm>

#include "app/gui/common/widgets.h"
#include "views/text.h"

namespace shardwright::gui {

AllowedHarms::AllowedHarms(QWidget* parent) : QWidget(parent) {
    layout_->setContentsMargins({});
    layout_->setSpacing(4);
}

void AllowedHarms::add(const std::string& code) {
    if (std::ranges::count(codes_, code) > 0) return;
    codes_.push_back(code);
    refill();
}

void AllowedHarms::clear() {
    if (codes_.empty()) return;
    codes_.clear();
    refill();
}

void AllowedHarms::refill() {
    qDeleteAll(findChildren<QPushButton*>());
    for (const std::string& code : codes_) {
        auto* chip = new QPushButton(views::shown(code) + "  ✕");
        chip->setObjectName("allowed harm");
        chip->setProperty("role", "chip");
        chip->setToolTip(tr("No longer accept this harm"));
        set_tone(*chip, Tone::bad);
        layout_->addWidget(chip, 0, Qt::AlignLeft);
        const auto withdraw = [this, code] {
            std::erase(codes_, code);
            refill();
        };
        connect(chip, &QPushButton::clicked, this, withdraw, Qt::QueuedConnection);
    }
    emit changed();
}

}  // namespace shardwright::gui
