#include "app/gui/common/device_box.h"

#include <QStandardItemModel>

#include "app/gui/common/fields.h"
#include "converters/api/devices.h"
#include "converters/api/input.h"
#include "views/text.h"

namespace shardwright::gui {

using views::plain_tool_tip;
using views::shown;

EngineOptions NamedDevice::engine() const {
    return {.device = &api::device_named(name)};
}

std::string NamedDevice::argument() const {
    return name == NamedDevice().name ? "" : " --device " + shell_quote(name);
}

DeviceBox::DeviceBox(QWidget* parent) : QComboBox(parent) {
    setSizeAdjustPolicy(AdjustToMinimumContentsLengthWithIcon);
    addItem(tr("Auto"), shown(NamedDevice().name));
}

NamedDevice DeviceBox::device() const {
    return {choice_of(this)};
}

void DeviceBox::setRemote(bool is_remote) {
    is_remote_ = is_remote;
    for (int row = 1; row < count(); ++row) {
        QStandardItem* item = static_cast<QStandardItemModel*>(model())->item(row);
        item->setEnabled(is_remote || item->toolTip().isEmpty());
    }
}

void DeviceBox::showEvent(QShowEvent* event) {
    QComboBox::showEvent(event);
    if (count() > 1 || surveyor_.isRunning()) return;
    surveyor_.start([](Progress&) { return api::list_devices(); },
                    [this](const api::DevicesResult& found) {
                        setItemData(0, plain_tool_tip(shown(found.automatic_reason)), Qt::ToolTipRole);
                        for (const auto& [name, description, obstacle] : found.choices) {
                            addItem(QString("%1 (%2)").arg(shown(name).toUpper(), shown(description)), shown(name));
                            if (obstacle.empty()) continue;
                            setItemData(count() - 1, plain_tool_tip(shown(obstacle)), Qt::ToolTipRole);
                        }
                        setRemote(is_remote_);
                    },
                    [this](const Error& error) { setToolTip(plain_tool_tip(shown(error.what()))); });
}

}  // namespace shardwright::gui
