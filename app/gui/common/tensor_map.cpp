#include "app/gui/common/tensor_map.h"

#include "views/text.h"

namespace shardwright::gui {

TensorMap::TensorMap(QWidget* parent) : HeatMap(parent) {
    connect(this, &HeatMap::pictureWanted, this, &TensorMap::read);
    connect(this, &HeatMap::pictureChanged, this, [this] {
        if (!plane()) reader_.abandon();
    });
}

void TensorMap::showTensor(const Tensor& tensor, const Plane& plane, std::vector<SavedAxis> mesh,
                           std::optional<Tensor> baseline) {
    tensor_ = tensor;
    baseline_ = std::move(baseline);
    setPlane(plane, baseline_.value_or(tensor_), std::move(mesh));
}

void TensorMap::showEvent(QShowEvent* /*event*/) {
    if (is_stale_) read();
}

void TensorMap::read() {
    reader_.abandon();
    is_stale_ = !isVisible();
    const std::optional<Plane>& shown_plane = plane();
    if (is_stale_ || !shown_plane) return;
    const PictureRequest request{tensor_, baseline_, *shown_plane, visibleArea(), roomForCells()};
    reader_.start(
        [request](Progress& progress) {
            return is_worth_sketching(request) ? sketch_picture(request, progress) : exact_picture(request, progress);
        },
        [this, request](const Picture& picture) {
            setPicture(picture);
            if (!picture.is_exact) readExactly(request);
        },
        [this](const Error& error) { fail(error); });
}

void TensorMap::readExactly(const PictureRequest& request) {
    reader_.start([request](Progress& progress) { return exact_picture(request, progress); },
                  [this](const Picture& picture) { setPicture(picture); }, [this](const Error& error) { fail(error); });
}

void TensorMap::fail(const Error& error) {
    setMessage(views::shown(error.what()), views::Tone::bad);
}

}  // namespace shardwright::gui
