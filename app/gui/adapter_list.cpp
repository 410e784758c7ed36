#include "app/gui/adapter_list.h"

#include <QToolButton>
#include <algorithm>

#include "app/gui/widgets.h"

namespace shardwright::gui {
namespace {

/// Takes many decimals, and shows only those that were typed.
class NumberBox : public QDoubleSpinBox {
public:
    NumberBox(const QString& name, double least, double value, double step) {
        setObjectName(name.toLower());
        setAccessibleName(name);
        setLocale(QLocale::c());
        setDecimals(8);
        setRange(least, 1e6);
        setValue(value);
        setSingleStep(step);
        setMinimumWidth(56);
        setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    }

protected:
    [[nodiscard]] QString textFromValue(double value) const override {
        return QString::number(value, 'f', QLocale::FloatingPointShortest);
    }
};

}  // namespace

AdapterList::AdapterList(QWidget* parent) : QWidget(parent) {
    auto* another = new QPushButton(tr("+ Another adapter"));
    another->setObjectName("add adapter");
    another->setProperty("role", "link");
    layout_->setContentsMargins({});
    layout_->setSpacing(8);
    layout_->addWidget(another);
    addRow();
    connect(another, &QPushButton::clicked, this, [this] { addRow()->setFocus(); });
}

PathField* AdapterList::addRow() {
    const Row row{new QWidget, new PathField(tr("Adapter"), PathField::Kind::folder, tr("Its folder or file")),
                  new NumberBox(tr("Scale"), -1e6, 1, 0.1), new NumberBox(tr("Alpha"), 0, 0, 1)};
    row.scale->setToolTip(tr("Multiplies the update. A negative scale takes the adapter out."));
    row.alpha->setToolTip(tr("In place of the adapter's own. Tunix adapters record none."));
    row.alpha->setSpecialValueText(tr("Own"));
    auto* close = new QToolButton;
    close->setObjectName("remove adapter");
    close->setText("✕");
    close->setAutoRaise(true);
    close->setToolTip(tr("Remove this adapter"));
    close->setAccessibleName(close->toolTip());
    auto* grid = new QGridLayout(row.box);
    grid->setContentsMargins({});
    grid->setSpacing(5);
    grid->addWidget(row.path, 0, 0, 1, 5);
    grid->addWidget(make_label(tr("Scale")), 1, 0);
    grid->addWidget(row.scale, 1, 1);
    grid->addWidget(make_label(tr("Alpha")), 1, 2);
    grid->addWidget(row.alpha, 1, 3);
    grid->addWidget(close, 1, 4);
    for (const int column : {1, 3}) grid->setColumnStretch(column, 1);
    layout_->insertWidget(layout_->count() - 1, row.box);
    rows_.push_back(row);

    connect(row.path, &PathField::changed, this, &AdapterList::changed);
    for (QDoubleSpinBox* number : {row.scale, row.alpha}) {
        connect(number, &QDoubleSpinBox::valueChanged, this, &AdapterList::changed);
    }
    connect(close, &QToolButton::clicked, this, [this, box = row.box] { remove(box); });
    return row.path;
}

void AdapterList::remove(QWidget* box) {
    std::erase_if(rows_, [&](const Row& row) { return row.box == box; });
    box->hide();
    box->deleteLater();
    if (rows_.empty()) addRow();
    emit changed();
}

void AdapterList::add(const std::filesystem::path& path) {
    const auto path_of = [](const Row& row) { return row.path->path(); };
    if (std::ranges::count(rows_, path, path_of) > 0) return;
    const auto blank = std::ranges::find(rows_, std::filesystem::path(), path_of);
    (blank == rows_.end() ? addRow() : blank->path)->setPath(path);
}

std::vector<operations::AdapterRequest> AdapterList::requests() const {
    std::vector<operations::AdapterRequest> requests;
    for (const Row& row : rows_) {
        if (row.path->path().empty()) continue;
        operations::AdapterRequest& request = requests.emplace_back();
        request.path = row.path->path();
        if (row.scale->value() != 1) request.scale = row.scale->value();
        if (row.alpha->value() != 0) request.alpha = row.alpha->value();
    }
    return requests;
}

}  // namespace shardwright::gui
