#include "app/gui/common/layout_field.h"

#include <algorithm>

namespace shardwright::gui {
namespace {

constexpr int boxes_in_a_row = 3;
constexpr int highest_degree = 999'999;

QString axis_of(const QString& term) {
    return term.section('=', 0, 0).trimmed().toLower();
}

}  // namespace

LayoutField::LayoutField(QWidget* parent) : QWidget(parent) {
    auto* layout = new QGridLayout(this);
    layout->setContentsMargins({});
    layout->setHorizontalSpacing(6);
    layout->setVerticalSpacing(5);
    for (const QString name : {"TP", "PP", "EP", "FSDP", "DP", "CP"}) {
        const auto place = static_cast<int>(degrees_.size());
        OptionalSpinBox* box = degrees_[name.toLower()] = new OptionalSpinBox;
        box->setRange(0, highest_degree);
        box->setMinimumWidth(48);
        box->setObjectName(name);
        box->setAccessibleName(name);
        layout->addWidget(make_label(name), place / boxes_in_a_row, 2 * (place % boxes_in_a_row), Qt::AlignRight);
        layout->addWidget(box, place / boxes_in_a_row, 2 * (place % boxes_in_a_row) + 1);
        layout->setColumnStretch(2 * (place % boxes_in_a_row) + 1, 1);
        connect(box, &QSpinBox::valueChanged, this, [this, name](int degree) { setDegree(name.toLower(), degree); });
    }
    text_->setObjectName("layout");
    text_->setAccessibleName(tr("Layout as text"));
    text_->setPlaceholderText(tr("Keep the source's shards"));
    text_->setToolTip(tr("All that --layout takes, such as tp=2,pp=4,vpp=2,order=tp-pp-dp"));
    layout->addWidget(text_, layout->rowCount(), 0, 1, -1);
    connect(text_, &QLineEdit::textEdited, this, &LayoutField::followText);
}

void LayoutField::setText(const QString& text) {
    text_->setText(text);
    followText();
}

void LayoutField::focusInEvent(QFocusEvent* /*event*/) {
    text_->setFocus();
}

void LayoutField::setDegree(const QString& axis, int degree) {
    QStringList terms = text_->text().split(',', Qt::SkipEmptyParts);
    auto term = std::ranges::find(terms, axis, axis_of);
    if (term == terms.end()) term = terms.insert(term, QString());
    *term = QString("%1=%2").arg(axis).arg(degree);
    if (degree == 0) terms.erase(term);
    text_->setText(terms.join(','));
    emit changed();
}

void LayoutField::followText() {
    const QStringList terms = text_->text().split(',', Qt::SkipEmptyParts);
    for (const auto& [axis, box] : degrees_) {
        const auto term = std::ranges::find(terms, axis, axis_of);
        const QSignalBlocker quiet(box);
        box->setValue(term == terms.end() ? 0 : term->section('=', 1).toInt());
    }
    emit changed();
}

}  // namespace shardwright::gui
