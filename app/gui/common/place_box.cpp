#include "app/gui/common/place_box.h"

#include <algorithm>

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
        for (const Place& choice : places_) {
            // Two checkpoints are often both called "ckpt".
            const bool has_namesake = std::ranges::count(places_, choice.title(), &Place::title) > 1;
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

}  // namespace shardwright::gui
