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
    void showTensor(const Tensor& tensor, const Plane& plane, std::vector<SavedAxis> mesh,
                    std::optional<Tensor> baseline = std::nullopt);

protected:
    void showEvent(QShowEvent* event) override;

private:
    void read();
    void readExactly(const PictureRequest& request);
    void fail(const Error& error);

    Tensor tensor_;
    std::optional<Tensor> baseline_;
    bool is_stale_ = false;
    JobRunner reader_{this};
};

}  // namespace shardwright::gui
