#pragma once

#include <QCheckBox>

#include "app/gui/common/device_box.h"
#include "app/gui/common/option_fields.h"
#include "app/gui/common/path_field.h"
#include "app/gui/common/place_box.h"
#include "app/gui/common/widgets.h"
#include "converters/api/validate.h"

namespace shardwright::gui {

/// What to validate and how thoroughly, and the round trip that ranks are to make with it. The selection,
/// the names, what it is held against and the rules are cleared for another checkpoint or run. A synthetic state gives
/// way to one that is offered.
class ValidateForm : public QWidget {
    Q_OBJECT

public:
    /// `action` goes at the end of the first row.
    explicit ValidateForm(QWidget* action, QWidget* parent = nullptr);

    void setPlaces(const std::vector<Place>& places);
    /// Chooses a checkpoint that is too damaged to open. It stays on offer beside those of the sidebar.
    void offerUnopened(const Place& place);
    /// Chooses a checkpoint that is open, even if it once was not.
    void offerOpened(const Place& place);
    void proposeRoundTrip(const QString& save_as, const QString& load_as);

    /// Nothing if none is chosen, or if the state is synthetic.
    [[nodiscard]] std::optional<Place> place() const;
    /// Whether `place` is a checkpoint that Browse can show.
    [[nodiscard]] bool canBeBrowsed() const;
    /// Nothing if there is neither a checkpoint nor a synthetic state. Throws if a launch lacks its command or file.
    [[nodiscard]] std::optional<api::ValidateRequest> request() const;
    [[nodiscard]] NamedDevice device() const { return device_->device(); }
    [[nodiscard]] const OptionFields& options() const { return options_; }

signals:
    void changed();

private:
    enum class Launch : std::uint8_t { here, host_file, launcher };

    [[nodiscard]] QLayout* makeSubjectRow(const QList<QWidget*>& actions);
    [[nodiscard]] QLayout* makeRoundTripRow();
    [[nodiscard]] QWidget* makeOptions();
    [[nodiscard]] Launch launch() const { return static_cast<Launch>(launch_->currentIndex()); }
    [[nodiscard]] api::RoundTripRequest roundTrips() const;
    /// Those that say which entries are checked, and under what names.
    [[nodiscard]] QList<QWidget*> inputFields() const;
    [[nodiscard]] api::InputRequest input(const Place& subject) const;
    void listPlaces();
    void followSubject();
    void refresh();

    OptionFields options_;
    std::filesystem::path last_subject_;  ///< Its checkpoint or run.
    std::vector<Place> listed_;           ///< In the sidebar, which may list a step that does not open.
    std::vector<Place> unopened_;
    PlaceBox* subject_ = new PlaceBox(tr("Checkpoint"));
    QCheckBox* quick_ = new QCheckBox(tr("Index only"));
    QCheckBox* strict_ = new QCheckBox(tr("Strict"));
    QLineEdit* save_as_ = new QLineEdit;
    QLineEdit* load_as_ = new QLineEdit;
    QCheckBox* async_ = new QCheckBox(tr("Async"));
    QCheckBox* fully_parallel_ = new QCheckBox(tr("Fully parallel"));
    QComboBox* launch_ = new QComboBox;
    PathField* host_file_ = new PathField(tr("Host file"), PathField::Kind::file, tr("For mpirun"));
    QLineEdit* launcher_ = new QLineEdit;
    PathField* against_ = new PathField(tr("Against"), PathField::Kind::any, tr("Checkpoint or listing"));
    QLineEdit* include_ = new QLineEdit;
    QLineEdit* exclude_ = new QLineEdit;
    QCheckBox* weights_only_ = new QCheckBox(tr("Weights only"));
    QLineEdit* strip_prefix_ = new QLineEdit;
    QLineEdit* renaming_ = new QLineEdit;
    QComboBox* names_ = new QComboBox;
    OptionalSpinBox* vocabulary_ = new OptionalSpinBox;
    PathField* recipe_ = new PathField(tr("Recipe"), PathField::Kind::json_file, tr("Built in"));
    PathField* family_ = new PathField(tr("Family"), PathField::Kind::json_file, tr("Built in"));
    PathField* assets_ = new PathField(tr("Model files"), PathField::Kind::folder, tr("A folder"));
    QLineEdit* allowed_ = new QLineEdit;
    QComboBox* format_ = new QComboBox;
    PathField* rules_ = new PathField(tr("Rules"), PathField::Kind::json_file, tr("Built in"));
    PathField* suite_ = new PathField(tr("Suite"), PathField::Kind::json_file, tr("A file, or builtin"));
    QLineEdit* synthetic_ = new QLineEdit;
    PathField* scratch_ = new PathField(tr("Scratch"), PathField::Kind::folder, tr("Temporary folder"));
    QLineEdit* rank_memory_ = new QLineEdit;
    DeviceBox* device_ = new DeviceBox;
    OptionalSpinBox* timeout_ = new OptionalSpinBox;
};

}  // namespace shardwright::gui
