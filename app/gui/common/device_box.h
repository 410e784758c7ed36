#pragma once

#include <QComboBox>

#include "app/gui/common/job_runner.h"
#include "converters/api/option.h"
#include "core/engine/engine.h"

namespace shardwright::gui {

/// The value of `--device`. It stays a name until a job needs it, since starting a GPU takes long. Both the engine
/// and the arguments come with the window's `Limits`.
struct NamedDevice {
    std::string name = "auto";

    /// Call it in a job. Throws if the device cannot be used.
    [[nodiscard]] EngineOptions engine() const;
    [[nodiscard]] api::Arguments arguments() const;
    /// " --device cuda:1 --threads 4", or nothing for "auto" without limits.
    [[nodiscard]] std::string argument() const;
};

/// Chooses the device. It looks for GPUs in the background when it is first shown, and lists those that cannot be used
/// with the reason.
class DeviceBox : public QComboBox {
    Q_OBJECT

public:
    explicit DeviceBox(QWidget* parent = nullptr);

    [[nodiscard]] NamedDevice device() const;
    /// Work on other machines may choose a device that this one lacks.
    void setRemote(bool is_remote);

protected:
    void showEvent(QShowEvent* event) override;

private:
    bool is_remote_ = false;
    JobRunner surveyor_{this};
};

}  // namespace shardwright::gui
