#pragma once

#include <QCheckBox>

#include "app/gui/place_box.h"
#include "app/gui/widgets.h"
#include "app/operations/diff.h"

namespace shardwright::gui {

/// The two sides of a comparison and its options.
class CompareForm : public QWidget {
    Q_OBJECT

public:
    /// `action` goes at the end of the first row.
    explicit CompareForm(QPushButton* action, QWidget* parent = nullptr);

    void setPlaces(const std::vector<Place>& places);
    /// Until the user has chosen, the sides are the last two checkpoints that were opened, or a run's last two steps.
    /// An adapter that is opened after a model is passed over.
    void offer(const Document& document);
    /// Stops `offer` from changing the sides.
    void settle() { is_settled_ = true; }

    /// Throws if a side is missing or a tolerance is no number.
    [[nodiscard]] operations::DiffRequest request() const;

signals:
    void changed();

private:
    [[nodiscard]] QWidget* makeOptions();
    void swapSides();

    bool is_settled_ = false;
    std::optional<Place> last_offered_;
    bool was_adapter_offered_ = false;
    PlaceBox* left_ = new PlaceBox(tr("Left"));
    PlaceBox* right_ = new PlaceBox(tr("Right"));
    QComboBox* names_ = new QComboBox;
    QLineEdit* atol_ = new QLineEdit;
    QLineEdit* rtol_ = new QLineEdit;
    OptionalSpinBox* vocabulary_ = new OptionalSpinBox;
    QLineEdit* left_prefix_ = new QLineEdit;
    QLineEdit* right_prefix_ = new QLineEdit;
    QLineEdit* include_ = new QLineEdit;
    QLineEdit* exclude_ = new QLineEdit;
    QCheckBox* weights_only_ = new QCheckBox(tr("Weights only"));
    QCheckBox* tensors_only_ = new QCheckBox(tr("Tensors only"));
};

}  // namespace shardwright::gui
