#include "app/gui/status_line.h"

namespace shardwright::gui {

StatusLine::StatusLine() {
    setTextFormat(Qt::PlainText);
    setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
}

void StatusLine::setFacts(const QString& facts) {
    facts_ = facts;
    fit();
}

void StatusLine::resizeEvent(QResizeEvent* /*event*/) {
    fit();
}

void StatusLine::fit() {
    const QString between = " · ";
    const QFontMetrics metrics = fontMetrics();
    const int room = contentsRect().width() - 2 * metrics.averageCharWidth();
    QStringList lines;
    for (const QString& fact : facts_.split(between)) {
        if (!lines.isEmpty() && metrics.horizontalAdvance(lines.last() + between + fact) <= room) {
            lines.last() += between + fact;
        } else {
            lines << metrics.elidedText(fact, Qt::ElideMiddle, room);
        }
    }
    setText(lines.join('\n'));
}

}  // namespace shardwright::gui
