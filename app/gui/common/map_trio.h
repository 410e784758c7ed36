#pragma once

#include <array>

#include "app/gui/common/slice_bar.h"
#include "app/gui/common/tensor_map.h"
#include "app/gui/common/widgets.h"

namespace shardwright::gui {

/// Two tensors and the second less the first, as maps that zoom together. The two have the same colour scale.
class MapTrio : public QWidget {
    Q_OBJECT

public:
    struct Side {
        std::optional<Tensor> tensor = std::nullopt;
        std::vector<SavedAxis> mesh = {};
        /// Shown if there is no tensor.
        QString text = {};
    };

    /// The maps are named "first map", "second map" and "difference map".
    explicit MapTrio(const std::array<QString, 3>& titles, QWidget* parent = nullptr);

    /// Of more than two axes, it shows the plane through `index`, if that is given. `mapped` is as in `SliceBar`.
    void showSides(const QString& name, Side first, Side second, const Dims& index = {},
                   const MappedTensor* mapped = nullptr);
    void setTitles(const std::array<QString, 3>& titles);
    [[nodiscard]] SliceBar& slices() const { return *slices_; }
    /// A line below the name, until other sides are shown.
    void setNote(const QString& note);
    /// Shows words in place of the maps.
    void showText(const QString& name, const QString& text, Tone tone);
    void clear() { showText({}, {}, Tone::plain); }

protected:
    void resizeEvent(QResizeEvent* event) override;

private:
    void arrangeHeading();
    void showPlane();
    void matchCells();
    void showSide(TensorMap& map, const Side& side) const;

    Side first_;
    Side second_;
    QHBoxLayout* heading_ = new QHBoxLayout;
    QLabel* name_ = make_title();
    QLabel* text_ = make_paragraph();
    std::array<QLabel*, 3> titles_{make_caption({}), make_caption({}), make_caption({})};
    QWidget* pictures_ = new QWidget;
    SliceBar* slices_ = new SliceBar;
    std::array<TensorMap*, 3> maps_{new TensorMap, new TensorMap, new TensorMap};
};

}  // namespace shardwright::gui
