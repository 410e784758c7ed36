#pragma once

#include "app/gui/common/job_runner.h"
#include "views/heat_map.h"

namespace shardwright::gui {

/// A heat map that reads its own pictures in the background, and only while it can be seen: a sketch, then all.
class TensorMap : public views::HeatMap {
    Q_OBJECT

public:
    explicit TensorMap(QWidget* parent = nullptr);

    /// With a `baseline` it shows `tensor` less that, under the baseline's shards. `plane` must lie in both.
    /// It forgets any whole picture of another tensor or plane.
    void showTensor(const Tensor& tensor, const Plane& plane, std::vector<SavedAxis> mesh,
                    std::optional<Tensor> baseline = std::nullopt);

    /// Somebody else is reading all of the plane, so until `setWhole` it only sketches that.
    void expectWhole();
    /// A fine picture of all of the plane, of which it makes the one that it needs. With null it reads by itself.
    void setWhole(std::shared_ptr<const Picture> whole);

protected:
    void showEvent(QShowEvent* event) override;

private:
    void read();
    void readExactly(const PictureRequest& request);
    void fail(const Error& error);

    Tensor tensor_;
    std::optional<Tensor> baseline_;
    std::shared_ptr<const Picture> whole_;
    bool is_whole_expected_ = false;
    bool is_stale_ = false;
    JobRunner reader_{this};
};

}  // namespace shardwright::gui
