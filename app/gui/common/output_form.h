#pragma once

#include <QCheckBox>
#include <QComboBox>
#include <QFormLayout>
#include <map>

#include "app/gui/common/allowed_harms.h"
#include "app/gui/common/device_box.h"
#include "app/gui/common/document.h"
#include "app/gui/common/layout_field.h"
#include "app/gui/common/option_fields.h"
#include "app/gui/common/path_field.h"
#include "converters/api/convert.h"

namespace shardwright::gui {

/// What a conversion is for. It fills in some fields, and folds away those that it has little need of.
enum class Goal : std::uint8_t { export_model, resume, custom, undecided };

/// The fields that say what to write, for a conversion or a merge. It shows those that apply to the chosen format, and
/// suggests a target until the user types one.
///
/// What is filled in belongs to one checkpoint or run, and is set aside while another is the source. Consent lasts less
/// long. That to replace is for one source, one path and one write; that to a harm, for one source and one result.
class OutputForm : public QWidget {
    Q_OBJECT

public:
    /// A merge starts with fewer fields on show.
    enum class Purpose : std::uint8_t { convert, merge };

    /// What its widest row needs, with a scroll bar beside it.
    static constexpr int least_width = 364;

    /// `inputs` are the page's own rows, which go on top. One without a name is as wide as the form.
    OutputForm(Purpose purpose, const std::vector<std::pair<QString, QWidget*>>& inputs, QWidget* parent = nullptr);

    /// Forgets what was filled in for any other.
    void setPlaces(const std::vector<Place>& places);
    void setSource(SharedDocument source);
    /// For a change to the page's own inputs. `mark` ends the suggested name.
    void setOtherInputs(std::string mark);
    /// Ticks or clears Replace without asking for a new plan, and tells how it was.
    bool exchangeReplacing(bool may_replace);
    /// As `OptionFields::action_for`.
    [[nodiscard]] std::function<void()> actionFor(const Remedy& remedy);
    void chooseGoal(Goal goal);
    /// Each checkpoint or run starts `undecided`. It falls back to `custom` when a format is chosen that does not serve
    /// it.
    [[nodiscard]] Goal goal() const { return goal_; }
    [[nodiscard]] const Format& format() const;
    void setInputVisible(QWidget& input, bool is_visible) { rows_->setRowVisible(&input, is_visible); }
    void proposeLayout(const QString& layout) { layout_->setText(layout); }
    /// There must be a source.
    [[nodiscard]] api::ConvertRequest request() const;
    [[nodiscard]] NamedDevice device() const { return device_->device(); }

signals:
    void changed();

private:
    /// What was filled in for one checkpoint or run.
    struct Draft {
        QStringList values;                      ///< Of the `resultFields`.
        QString typed_target = {};               ///< Empty while the suggestion stands.
        std::filesystem::path destination = {};  ///< Empty unless a folder was chosen for the suggestion.
        Goal goal = Goal::undecided;
    };

    /// Those that decide what the target holds.
    [[nodiscard]] QList<QWidget*> resultFields() const;
    void nameOptions();
    void takeUp(const Draft& draft);
    void withdrawConsent();
    [[nodiscard]] QList<QWidget*> foldedFields() const;
    void showRows();
    void showChips(const QList<QWidget*>& fields);
    void fillChoices();
    void addRows();
    void refresh();
    void chooseDestination();
    [[nodiscard]] std::filesystem::path suggestedTarget() const;

    Purpose purpose_;
    Goal goal_ = Goal::undecided;
    SharedDocument source_;
    std::vector<Format> formats_;
    std::vector<Place> places_;
    std::map<std::filesystem::path, Draft> set_aside_;
    QString typed_target_;
    std::filesystem::path destination_;
    std::string mark_;
    QList<QWidget*> rare_fields_;  ///< Shown on request.
    OptionFields options_;

    QFormLayout* rows_ = new QFormLayout(this);
    QComboBox* format_ = new QComboBox;
    LayoutField* layout_ = new LayoutField;
    PathField* like_ = new PathField(tr("Like"), PathField::Kind::any, tr("Another checkpoint"));
    PathField* rules_ = new PathField(tr("Rules"), PathField::Kind::json_file, tr("Built in"));
    QLineEdit* max_file_size_ = new QLineEdit;
    QComboBox* names_ = new QComboBox;
    PathField* recipe_ = new PathField(tr("Recipe"), PathField::Kind::json_file, tr("Built in, by model family"));
    PathField* assets_ = new PathField(tr("Model files"), PathField::Kind::folder, tr("With config and tokenizer"));
    PathField* family_ = new PathField(tr("Family"), PathField::Kind::json_file, tr("Built in, by model type"));
    PathField* fill_from_ = new PathField(tr("Fill from"), PathField::Kind::folder, tr("A base, for missing parts"));
    QComboBox* dtype_ = new QComboBox;
    OptionalSpinBox* vocabulary_ = new OptionalSpinBox;
    QComboBox* content_ = new QComboBox;
    QLineEdit* include_ = new QLineEdit;
    QLineEdit* exclude_ = new QLineEdit;
    QLineEdit* strip_prefix_ = new QLineEdit;
    QLineEdit* renaming_ = new QLineEdit;
    DeviceBox* device_ = new DeviceBox;
    OptionalSpinBox* ranks_ = new OptionalSpinBox;
    QLineEdit* launcher_ = new QLineEdit;
    PathField* host_file_ = new PathField(tr("Host file"), PathField::Kind::file, tr("As mpirun reads it"));
    OptionalSpinBox* timeout_ = new OptionalSpinBox;
    QLineEdit* target_ = new PathLine;
    QCheckBox* verify_ = new QCheckBox(tr("Read the result back and check it"));
    QCheckBox* force_ = new QCheckBox(tr("Replace the target if it exists"));
    AllowedHarms* allowed_ = new AllowedHarms;
    QPushButton* more_ = make_toggle({}, "link");
    QWidget* chips_ = new QWidget;  ///< One for each option that is set and folded away.
};

}  // namespace shardwright::gui
