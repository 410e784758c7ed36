#include "app/gui/common/adapter_list.h"

#include <algorithm>

#include "app/gui/common/fields.h"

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

    /// Qt would drop a decimal comma as one between thousands, and take "0,5" for 5.
    QValidator::State validate(QString& text, int& position) const override {
        return QDoubleSpinBox::validate(text.replace(',', '.'), position);
    }
};

}  // namespace

AdapterList::AdapterList(QString name, QWidget* parent) : QWidget(parent), name_(std::move(name)) {
    another_->setObjectName("add adapter");
    another_->setProperty("role", "link");
    layout_->setContentsMargins({});
    layout_->setSpacing(4);
    layout_->addWidget(another_);
    addRow();
    refresh();
    connect(another_, &QPushButton::clicked, this, [this] {
        addRow().path->setFocus();
        refresh();
    });
}

const AdapterList::Row& AdapterList::addRow() {
    const Row row{new QWidget,
                  new PathField(name_, PathField::Kind::any, tr("Its folder or file")),
                  new QWidget,
                  new NumberBox(tr("Scale"), -1e6, 1, 0.1),
                  new NumberBox(tr("Alpha"), 0, 0, 1),
                  new QCheckBox(tr("The base is rewritten"))};
    layOutOptions(row);
    auto* column = new QVBoxLayout(row.box);
    column->setContentsMargins({});
    column->setSpacing(5);
    column->addWidget(row.path);
    column->addWidget(row.options);
    layout_->insertWidget(layout_->count() - 1, row.box);

    // Tab would come to a new row last in the whole window. Qt moves a widget with its children if it has a proxy.
    row.box->setFocusPolicy(Qt::TabFocus);
    row.box->setFocusProxy(row.path);
    setTabOrder(another_, row.box);
    setTabOrder(row.box, another_);
    row.box->setFocusProxy(nullptr);
    row.box->setFocusPolicy(Qt::NoFocus);
    on_change({row.path, row.scale, row.alpha, row.is_base_rewritten}, [this] { refresh(); });
    return rows_.emplace_back(row);
}

void AdapterList::layOutOptions(const Row& row) {
    row.scale->setToolTip(tr("Multiplies the update. A negative scale takes the adapter out."));
    row.alpha->setToolTip(tr("In place of the adapter's own. Tunix adapters record none."));
    row.alpha->setSpecialValueText(tr("Own"));
    row.is_base_rewritten->setObjectName("rewritten base");
    row.is_base_rewritten->setToolTip(
        tr("The base is the one that PiSSA, OLoRA or their like left behind (--adapter-base rewritten)"));
    QPushButton* close = make_cross_button(tr("Remove this adapter"));
    close->setObjectName("remove adapter");
    auto* grid = new QGridLayout(row.options);
    grid->setContentsMargins({});
    grid->setSpacing(5);
    grid->addWidget(make_label(tr("Scale")), 0, 0);
    grid->addWidget(row.scale, 0, 1);
    grid->addWidget(make_label(tr("Alpha")), 0, 2);
    grid->addWidget(row.alpha, 0, 3);
    grid->addWidget(close, 0, 4);
    grid->addWidget(row.is_base_rewritten, 1, 0, 1, -1);
    for (const int column : {1, 3}) grid->setColumnStretch(column, 1);
    connect(close, &QPushButton::clicked, this, [this, box = row.box] {
        removeRow(box);
        if (rows_.empty()) addRow();
        rows_.back().path->setFocus();
        refresh();
    });
}

void AdapterList::removeRow(QWidget* box) {
    std::erase_if(rows_, [&](const Row& row) { return row.box == box; });
    box->hide();
    box->deleteLater();
}

void AdapterList::refresh() {
    for (const Row& row : rows_) row.options->setVisible(!row.path->path().empty());
    another_->setVisible(!rows_.back().path->path().empty());
    emit changed();
}

const AdapterList::Row* AdapterList::rowOf(const std::filesystem::path& path) const {
    const auto row = std::ranges::find(rows_, path, [](const Row& each) { return each.path->path(); });
    return row == rows_.end() ? nullptr : &*row;
}

bool AdapterList::contains(const std::filesystem::path& path) const {
    return rowOf(path) != nullptr;
}

void AdapterList::add(const std::filesystem::path& path) {
    if (contains(path)) return;
    const Row* blank = rowOf({});
    (blank == nullptr ? addRow() : *blank).path->setPath(path);
}

void AdapterList::replace(const std::filesystem::path& from, const std::filesystem::path& to) {
    if (const Row* row = rowOf(from); row != nullptr && !contains(to)) row->path->setPath(to);
}

void AdapterList::remove(const std::filesystem::path& path) {
    const Row* row = rowOf(path);
    if (row == nullptr) return;
    removeRow(row->box);
    if (rows_.empty()) addRow();
    refresh();
}

void AdapterList::forgetBase() {
    for (const Row& row : rows_) row.is_base_rewritten->setChecked(false);
}

std::function<void()> AdapterList::actionFor(const Remedy& remedy) const {
    const std::vector<api::AdapterRequest> listed = requests();
    const Row* row = listed.size() == 1 ? rowOf(listed.front().path) : nullptr;
    if (row == nullptr) return nullptr;
    OptionFields fields;
    fields.add({}, {{"scale", row->scale}, {"alpha", row->alpha}});
    if (remedy.value == "rewritten") fields.add({}, {{"adapter-base", row->is_base_rewritten}});
    return fields.action_for(remedy);
}

void AdapterList::setRequests(const std::vector<api::AdapterRequest>& requests) {
    while (!rows_.empty()) removeRow(rows_.back().box);
    for (const api::AdapterRequest& request : requests) {
        const Row& row = addRow();
        row.path->setPath(request.path);
        row.scale->setValue(request.scale.value_or(1));
        row.alpha->setValue(request.alpha.value_or(0));
        row.is_base_rewritten->setChecked(request.is_base_rewritten);
    }
    if (rows_.empty()) addRow();
    refresh();
}

std::vector<api::AdapterRequest> AdapterList::requests() const {
    std::vector<api::AdapterRequest> requests;
    for (const Row& row : rows_) {
        if (row.path->path().empty()) continue;
        api::AdapterRequest& request = requests.emplace_back();
        request.path = row.path->path();
        if (row.scale->value() != 1) request.scale = row.scale->value();
        if (row.alpha->value() != 0) request.alpha = row.alpha->value();
        request.is_base_rewritten = row.is_base_rewritten->isChecked();
    }
    return requests;
}

}  // namespace shardwright::gui
