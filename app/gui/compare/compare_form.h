#pragma once

#include <QCheckBox>

#include "app/gui/common/adapter_list.h"
#include "app/gui/common/device_box.h"
#include "app/gui/common/option_fields.h"
#include "app/gui/common/place_box.h"
#include "app/gui/common/widgets.h"
#include "converters/api/diff.h"

namespace shardwright::gui {

/// The two sides of a comparison and its options. When a side becomes another checkpoint or run, its own options are
/// cleared, and so are those for both sides that are folded away.
class CompareForm : public QWidget {
    Q_OBJECT

public:
    /// `action` goes at the end of the first row.
    explicit CompareForm(QPushButton* action, QWidget* parent = nullptr);

    void setPlaces(const std::vector<Place>& places);
    /// Until the user has chosen, the sides are the last two checkpoints that were opened, or a run's last two steps.
    /// An adapter that is opened after a model is passed over.
    void offer(const Document& document);
    /// The same for one that was read again, which moves the sides only to a run's new step.
    void offerAgain(const Document& document);
    /// Stops `offer` from changing the sides.
    void settle() { is_settled_ = true; }
    void setSides(const Place& left, const Place& right);

    /// Throws if a side is missing or a tolerance is no number.
    [[nodiscard]] api::DiffRequest request() const;
    [[nodiscard]] NamedDevice device() const { return device_->device(); }
    /// A side that is not chosen has no path.
    [[nodiscard]] std::array<Place, 2> sides() const;
    [[nodiscard]] const OptionFields& options() const { return options_; }

signals:
    void changed();

private:
    /// The fields that apply to one side.
    struct SideFields {
        PlaceBox* place;
        AdapterList* adapters;
        QLineEdit* prefixes = new QLineEdit;
        QLineEdit* renaming = new QLineEdit;
        std::filesystem::path subject = {};  ///< The checkpoint or run that they were filled in for.

        /// Throws if no checkpoint is chosen.
        [[nodiscard]] api::InputRequest request() const;
    };

    [[nodiscard]] QWidget* makeOptions();
    void nameOptions();
    void followPlace(SideFields& side);
    void swapSides();

    OptionFields options_;
    QPushButton* more_ = nullptr;
    bool is_settled_ = false;
    std::optional<Place> last_offered_;
    bool was_adapter_offered_ = false;
    SideFields left_{new PlaceBox(tr("Left")), new AdapterList(tr("Adapter left"))};
    SideFields right_{new PlaceBox(tr("Right")), new AdapterList(tr("Adapter right"))};
    QComboBox* names_ = new QComboBox;
    QLineEdit* atol_ = new QLineEdit;
    QLineEdit* rtol_ = new QLineEdit;
    OptionalSpinBox* vocabulary_ = new OptionalSpinBox;
    PathField* recipe_ = new PathField(tr("Recipe"), PathField::Kind::json_file, tr("Built in, by model family"));
    PathField* assets_ = new PathField(tr("HF assets"), PathField::Kind::folder, tr("A folder with config.json"));
    QLineEdit* allowed_ = new QLineEdit;
    DeviceBox* device_ = new DeviceBox;
    QLineEdit* include_ = new QLineEdit;
    QLineEdit* exclude_ = new QLineEdit;
    QCheckBox* weights_only_ = new QCheckBox(tr("Weights only"));
    QCheckBox* tensors_only_ = new QCheckBox(tr("Tensors only"));
};

}  // namespace shardwright::gui
