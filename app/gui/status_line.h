#pragma once

#include <QLabel>

namespace shardwright::gui {

/// Facts with " · " between them, on as many lines as its width takes. A label that wraps would make a status bar as
/// high as it could ever need.
class StatusLine : public QLabel {
public:
    StatusLine();

    void setFacts(const QString& facts);

protected:
    void resizeEvent(QResizeEvent* event) override;

private:
    void fit();

    QString facts_;
};

}  // namespace shardwright::gui
