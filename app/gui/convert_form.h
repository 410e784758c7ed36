#pragma once

#include <QCheckBox>
#include <QComboBox>
#include <QFormLayout>
#include <QLineEdit>

#include "app/gui/document.h"
#include "app/gui/widgets.h"
#include "app/operations/convert.h"

namespace shardwright::gui {

/// The fields of a conversion. It shows those that apply to the chosen format, and suggests a target until the user
/// types one.
class ConvertForm : public QWidget {
    Q_OBJECT

public:
    explicit ConvertForm(QWidget* parent = nullptr);

    void setSource(SharedDocument source);
    /// There must be a source.
    [[nodiscard]] operations::ConvertRequest request() const;

signals:
    void changed();

private:
    void addRows();
    void refresh();
    void chooseRules();
    void chooseDestination();
    [[nodiscard]] const Format& format() const;
    [[nodiscard]] std::string layoutText() const;
    [[nodiscard]] std::filesystem::path suggestedTarget() const;

    SharedDocument source_;
    std::vector<Format> formats_ = operations::target_formats();
    std::filesystem::path destination_;  ///< The folder in which a target is suggested.
    bool is_target_chosen_ = false;

    QFormLayout* rows_ = new QFormLayout(this);
    QLineEdit* source_path_ = new QLineEdit;
    QComboBox* format_ = new QComboBox;
    OptionalSpinBox* fsdp_ = new OptionalSpinBox;
    OptionalSpinBox* tp_ = new OptionalSpinBox;
    QLineEdit* rules_ = new QLineEdit;
    QLineEdit* max_file_size_ = new QLineEdit;
    QComboBox* dtype_ = new QComboBox;
    QComboBox* content_ = new QComboBox;
    QLineEdit* exclude_ = new QLineEdit;
    QLineEdit* strip_prefix_ = new QLineEdit;
    QLineEdit* target_ = new QLineEdit;
    QCheckBox* verify_ = new QCheckBox(tr("Compare the result with the source"));
    QCheckBox* force_ = new QCheckBox(tr("Replace the target if it exists (--force)"));
    QHBoxLayout* layout_row_ = new QHBoxLayout;
    QHBoxLayout* rules_row_ = nullptr;
};

}  // namespace shardwright::gui
