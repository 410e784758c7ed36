#pragma once

#include <QBoxLayout>
#include <QDoubleSpinBox>

#include "app/gui/path_field.h"
#include "app/operations/adapter_request.h"

namespace shardwright::gui {

/// The adapters of a merge, each with its scale and alpha. There is always at least one row, which may be blank.
class AdapterList : public QWidget {
    Q_OBJECT

public:
    explicit AdapterList(QWidget* parent = nullptr);

    /// In the first blank row, or in a new one. Does nothing if it is listed already.
    void add(const std::filesystem::path& path);
    /// Those whose path is filled in.
    [[nodiscard]] std::vector<operations::AdapterRequest> requests() const;

signals:
    void changed();

private:
    struct Row {
        QWidget* box;
        PathField* path;
        QDoubleSpinBox* scale;
        QDoubleSpinBox* alpha;
    };

    PathField* addRow();
    void remove(QWidget* box);

    std::vector<Row> rows_;
    QVBoxLayout* layout_ = new QVBoxLayout(this);
};

}  // namespace shardwright::gui
