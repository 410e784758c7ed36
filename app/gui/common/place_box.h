#pragma once

#include <QComboBox>

#include "app/gui/common/document.h"

namespace shardwright::gui {

/// Chooses among the checkpoints and steps of the sidebar.
class PlaceBox : public QComboBox {
    Q_OBJECT

public:
    /// `name` is for tests and screen readers.
    explicit PlaceBox(const QString& name, QWidget* parent = nullptr);

    /// Keeps the choice if it is still among them.
    void setPlaces(std::vector<Place> places);
    /// Chooses nothing if it is not among them.
    void setPlace(const std::optional<Place>& place);
    [[nodiscard]] std::optional<Place> place() const;

    /// The choice as it is drawn. Where room is short the run's name gives way, and never the step.
    [[nodiscard]] QString shownText() const;

signals:
    void placeChanged();

protected:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;

private:
    std::vector<Place> places_;
};

}  // namespace shardwright::gui
