#pragma once

#include <QBoxLayout>
#include <QCheckBox>
#include <QDoubleSpinBox>
#include <QPushButton>

#include "app/gui/common/option_fields.h"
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
    /// Keeps the row's options. Does nothing unless `from` is listed, and `to` is not.
    void replace(const std::filesystem::path& from, const std::filesystem::path& to);
    /// Does nothing unless it is listed.
    void remove(const std::filesystem::path& path);
    [[nodiscard]] bool contains(const std::filesystem::path& path) const;
    /// Takes back the word that the base is rewritten, which was given of another base.
    void forgetBase();
    /// As `OptionFields::action_for`. Null if there are several adapters, since a remedy does not say which it means.
    [[nodiscard]] std::function<void()> actionFor(const Remedy& remedy) const;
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
    [[nodiscard]] const Row* rowOf(const std::filesystem::path& path) const;
    void removeRow(QWidget* box);
    void refresh();

    QString name_;
    std::vector<Row> rows_;
    QVBoxLayout* layout_ = new QVBoxLayout(this);
    QPushButton* another_ = new QPushButton(tr("+ Another adapter"));
};

}  // namespace shardwright::gui
