#pragma once

#include <QBoxLayout>
#include <QCheckBox>
#include <QDoubleSpinBox>
#include <QPushButton>

#include "app/gui/common/path_field.h"
#include "converters/api/input.h"

namespace shardwright::gui {

/// The adapters to merge into a checkpoint. There is always at least one row, which shows its options once it has a
/// path.
class AdapterList : public QWidget {
    Q_OBJECT

public:
    /// `name` is that of each path's field, for tests and screen readers.
    explicit AdapterList(QString name, QWidget* parent = nullptr);

    /// In the first blank row, or in a new one. Does nothing if it is listed already.
    void add(const std::filesystem::path& path);
    void setRequests(const std::vector<api::AdapterRequest>& requests);
    /// Those whose path is filled in.
    [[nodiscard]] std::vector<api::AdapterRequest> requests() const;

signals:
    void changed();

private:
    struct Row {
        QWidget* box;
        PathField* path;
        QWidget* options;
        QDoubleSpinBox* scale;
        QDoubleSpinBox* alpha;
        QCheckBox* is_base_rewritten;
    };

    const Row& addRow();
    void layOutOptions(const Row& row);
    void remove(QWidget* box);
    void refresh();

    QString name_;
    std::vector<Row> rows_;
    QVBoxLayout* layout_ = new QVBoxLayout(this);
    QPushButton* another_ = new QPushButton(tr("+ Another adapter"));
};

}  // namespace shardwright::gui
