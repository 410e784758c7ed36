#include "app/gui/common/tensor_map.h"

#include <mutex>
#include <thread>

#include "app/gui/common/device_box.h"
#include "app/gui/common/limits.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

/// Where the user has set limits, the maps take turns, so that three of them need no more than one.
Picture picture_within_limits(const PictureRequest& request, Progress& progress) {
    static std::mutex turn;
    std::unique_lock lock(turn, std::defer_lock);
    while (!Limits::arguments().empty() && !lock.try_lock()) {
        progress.throw_if_cancelled();
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    const EngineOptions limits = NamedDevice{"cpu"}.engine();
    return exact_picture(request, progress, {limits.threads, limits.memory});
}

}  // namespace

TensorMap::TensorMap(QWidget* parent) : HeatMap(parent) {
    // A new tensor, a new size and the promise of a whole picture come in one breath, and only the last counts.
    reader_.setPause(std::chrono::milliseconds(1));
    connect(this, &HeatMap::pictureWanted, this, &TensorMap::read);
    connect(this, &HeatMap::pictureChanged, this, [this] {
        if (!plane()) reader_.abandon();
    });
}

void TensorMap::showTensor(const Tensor& tensor, const Plane& plane, std::vector<SavedAxis> mesh,
                           std::optional<Tensor> baseline) {
    if (tensor.source != tensor_.source || plane != this->plane()) whole_ = nullptr;
    tensor_ = tensor;
    baseline_ = std::move(baseline);
    setPlane(plane, baseline_.value_or(tensor_), std::move(mesh));
}

void TensorMap::expectWhole() {
    is_whole_expected_ = true;
    read();
}

void TensorMap::setWhole(std::shared_ptr<const Picture> whole) {
    whole_ = std::move(whole);
    if (std::exchange(is_whole_expected_, false)) read();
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
    const bool is_of_all = request.area == shown_plane->area();
    const bool is_awaited = is_of_all && is_whole_expected_;
    reader_.start(
        [request, is_awaited, whole = is_of_all ? whole_ : nullptr](Progress& progress) {
            if (whole) return coarsened(*whole, request.most_cells);
            if (is_worth_sketching(request)) return sketch_picture(request, progress);
            return is_awaited ? Picture() : picture_within_limits(request, progress);
        },
        [this, request, is_awaited](const Picture& picture) {
            setPicture(picture);
            if (!picture.is_exact && !is_awaited) readExactly(request);
        },
        [this](const Error& error) { fail(error); });
}

void TensorMap::readExactly(const PictureRequest& request) {
    reader_.start([request](Progress& progress) { return picture_within_limits(request, progress); },
                  [this](const Picture& picture) { setPicture(picture); }, [this](const Error& error) { fail(error); });
}

void TensorMap::fail(const Error& error) {
    setMessage(views::shown(error.what()), views::Tone::bad);
}

}  // namespace shardwright::gui
