#include "app/gui/common/device_box.h"

#include <QStandardItemModel>

#include "app/gui/common/fields.h"
#include "app/gui/common/limits.h"
#include "converters/api/devices.h"
#include "converters/api/input.h"
#include "converters/api/options.h"
#include "views/text.h"

namespace shardwright::gui {

using views::plain_tool_tip;
using views::shown;

EngineOptions NamedDevice::engine() const {
    EngineOptions options{.device = &api::device_named(name)};
    for (const api::Argument& limit : Limits::arguments()) api::set(api::options_of(options), limit);
    return options;
}

api::Arguments NamedDevice::arguments() const {
    api::Arguments all = Limits::arguments();
    if (name != NamedDevice().name) all.insert(all.begin(), {"device", name});
    return all;
}

std::string NamedDevice::argument() const {
    return api::shell_words(arguments());
}

DeviceBox::DeviceBox(QWidget* parent) : QComboBox(parent) {
    setSizeAdjustPolicy(AdjustToMinimumContentsLengthWithIcon);
    addItem(tr("Auto"), shown(NamedDevice().name));
    // What `device` stands for has changed, so the form must look at it again.
    connect(&Limits::instance(), &Limits::changed, this, [this] { emit currentIndexChanged(currentIndex()); });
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
