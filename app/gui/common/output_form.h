#pragma once

#include <QCheckBox>
#include <QComboBox>
#include <QFormLayout>

#include "app/gui/common/device_box.h"
#include "app/gui/common/document.h"
#include "app/gui/common/layout_field.h"
#include "app/gui/common/path_field.h"
#include "converters/api/convert.h"

namespace shardwright::gui {

/// The fields that say what to write, for a conversion or a merge. It shows those that apply to the chosen format, and
/// suggests a target until the user types one.
class OutputForm : public QWidget {
    Q_OBJECT

public:
    /// A merge starts with fewer fields on show.
    enum class Purpose : std::uint8_t { convert, merge };

    /// `inputs` are the page's own rows, which go on top.
    OutputForm(Purpose purpose, const std::vector<std::pair<QString, QWidget*>>& inputs, QWidget* parent = nullptr);

    void setSource(SharedDocument source);
    void proposeLayout(const QString& layout) { layout_->setText(layout); }
    /// There must be a source.
    [[nodiscard]] api::ConvertRequest request() const;
    [[nodiscard]] NamedDevice device() const { return device_->device(); }

signals:
    void changed();

private:
    void fillChoices();
    void addRows();
    void refresh();
    void chooseDestination();
    [[nodiscard]] const Format& format() const;
    [[nodiscard]] std::filesystem::path suggestedTarget() const;

    Purpose purpose_;
    SharedDocument source_;
    std::vector<Format> formats_ = api::target_formats();
    std::filesystem::path destination_;  ///< The folder in which a target is suggested.
    bool is_target_chosen_ = false;
    std::vector<QWidget*> rare_fields_;  ///< Shown on request.

    QFormLayout* rows_ = new QFormLayout(this);
    QComboBox* format_ = new QComboBox;
    LayoutField* layout_ = new LayoutField;
    PathField* like_ = new PathField(tr("Like"), PathField::Kind::any, tr("A checkpoint whose layout to copy"));
    PathField* rules_ = new PathField(tr("Rules"), PathField::Kind::json_file, tr("Built in"));
    QLineEdit* max_file_size_ = new QLineEdit;
    QComboBox* names_ = new QComboBox;
    PathField* recipe_ = new PathField(tr("Recipe"), PathField::Kind::json_file, tr("Built in, by model family"));
    PathField* assets_ = new PathField(tr("Tokenizer"), PathField::Kind::folder, tr("A Hugging Face model's folder"));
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
    QLineEdit* target_ = new QLineEdit;
    QCheckBox* verify_ = new QCheckBox(tr("Read the result back and check it"));
    QCheckBox* force_ = new QCheckBox(tr("Replace the target if it exists (--force)"));
    QPushButton* more_ = make_toggle({}, "link");
};

}  // namespace shardwright::gui
