#pragma once

#include "app/gui/common/document.h"
#include "app/gui/common/text_table.h"
#include "converters/api/convert.h"

namespace shardwright::gui {

/// Asks for a number of GPUs, and lists the layouts that divide the model among them.
class LayoutPicker : public QWidget {
    Q_OBJECT

public:
    explicit LayoutPicker(QWidget* parent = nullptr);

    /// The form gives it a row of its own.
    [[nodiscard]] QWidget* gpusField() const { return gpus_; }

    /// False if the layouts for this request have yet to be found. `layoutChosen` then follows: with the request's
    /// own layout if that is for as many GPUs, and else with the one most like the source's.
    [[nodiscard]] bool settle(const SharedDocument& source, const api::ConvertRequest& request, const Format& format);

signals:
    void gpusChanged();
    void layoutChosen(const QString& layout);

private:
    struct Choices;

    void showChoices(const Choices& choices, const std::string& current);
    void mark(const std::string& layout);

    std::weak_ptr<const Document> source_;
    std::string asked_;  ///< All else that the list depends on.
    std::shared_ptr<const TextRows> rows_;
    JobRunner finder_{this};

    OptionalSpinBox* gpus_ = new OptionalSpinBox;
    TextTable* table_;
    QLabel* remark_ = make_paragraph({}, Tone::muted);
};

}  // namespace shardwright::gui
