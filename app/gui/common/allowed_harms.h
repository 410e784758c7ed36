#pragma once

#include <QBoxLayout>
#include <QWidget>
#include <string>
#include <vector>

namespace shardwright::gui {

/// The codes of the harms that the user has accepted, each as a red button that takes that back.
class AllowedHarms : public QWidget {
    Q_OBJECT

public:
    explicit AllowedHarms(QWidget* parent = nullptr);

    void add(const std::string& code);
    void clear();
    [[nodiscard]] const std::vector<std::string>& codes() const { return codes_; }

signals:
    void changed();

private:
    void refill();

    std::vector<std::string> codes_;
    QVBoxLayout* layout_ = new QVBoxLayout(this);
};

}  // namespace shardwright::gui
