#include "app/gui/common/place_box.h"

#include <QHelpEvent>
#include <QStylePainter>
#include <QToolTip>
#include <algorithm>
#include <map>

#include "views/text.h"

namespace shardwright::gui {

PlaceBox::PlaceBox(const QString& name, QWidget* parent) : QComboBox(parent) {
    setObjectName(name.toLower());
    setAccessibleName(name);
    setPlaceholderText(tr("Choose…"));
    setSizeAdjustPolicy(AdjustToMinimumContentsLengthWithIcon);
    setMinimumWidth(100);
    setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Fixed);
    connect(this, &QComboBox::currentIndexChanged, this, &PlaceBox::placeChanged);
}

void PlaceBox::setPlaces(std::vector<Place> places) {
    const std::optional<Place> chosen = place();
    {
        const QSignalBlocker quiet(this);
        clear();
        places_ = std::move(places);
        std::map<QString, int> uses;
        for (const Place& choice : places_) ++uses[choice.title()];
        for (const Place& choice : places_) {
            // Two checkpoints are often both called "ckpt".
            const bool has_namesake = uses[choice.title()] > 1;
            const std::filesystem::path above = choice.opened().parent_path();
            addItem((has_namesake ? views::shown(above.filename().string()) + " / " : "") + choice.title());
            setItemData(count() - 1, views::plain_tool_tip(views::shown(choice.path.string())), Qt::ToolTipRole);
        }
        setPlace(chosen);
    }
    if (place() != chosen) emit placeChanged();
}

void PlaceBox::setPlace(const std::optional<Place>& place) {
    const auto found = place ? std::ranges::find(places_, *place) : places_.end();
    setCurrentIndex(found == places_.end() ? -1 : static_cast<int>(found - places_.begin()));
}

std::optional<Place> PlaceBox::place() const {
    return currentIndex() < 0 ? std::nullopt : std::optional(places_[currentIndex()]);
}

QString PlaceBox::shownText() const {
    const std::optional<Place> chosen = place();
    if (!chosen) return {};
    QStyleOptionComboBox option;
    initStyleOption(&option);
    const int room =
        style()->subControlRect(QStyle::CC_ComboBox, &option, QStyle::SC_ComboBoxEditField, this).width() - 4;
    const QFontMetrics metrics = fontMetrics();
    if (chosen->run.empty()) return metrics.elidedText(currentText(), Qt::ElideMiddle, room);
    const QString step = " / " + chosen->name();
    const QString run =
        metrics.elidedText(currentText().chopped(step.size()), Qt::ElideMiddle, room - metrics.horizontalAdvance(step));
    return run.size() > 1 || run + step == currentText() ? run + step
                                                         : metrics.elidedText(chosen->name(), Qt::ElideLeft, room);
}

bool PlaceBox::event(QEvent* event) {
    if (event->type() != QEvent::ToolTip || currentIndex() < 0) return QComboBox::event(event);
    QToolTip::showText(static_cast<QHelpEvent*>(event)->globalPos(), views::plain_tool_tip(currentText()), this);
    return true;
}

void PlaceBox::paintEvent(QPaintEvent* event) {
    if (currentIndex() < 0) return QComboBox::paintEvent(event);
    QStylePainter painter(this);
    painter.setPen(palette().color(QPalette::Text));
    QStyleOptionComboBox option;
    initStyleOption(&option);
    option.currentText = shownText();
    painter.drawComplexControl(QStyle::CC_ComboBox, option);
    painter.drawControl(QStyle::CE_ComboBoxLabel, option);
}

}  // namespace shardwright::gui
