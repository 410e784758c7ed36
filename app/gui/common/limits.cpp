#include "app/gui/common/limits.h"

#include <QDialog>
#include <QDialogButtonBox>
#include <QFormLayout>
#include <algorithm>
#include <mutex>

#include "app/gui/common/fields.h"
#include "converters/api/options.h"
#include "core/engine/engine.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

std::mutex limits_mutex;
api::Arguments limits_given;

QString limits_text() {
    QStringList parts;
    for (const api::Argument& limit : Limits::arguments()) parts << views::shown(limit.option + " " + limit.value);
    return parts.isEmpty() ? LimitsButton::tr("Limits…") : LimitsButton::tr("Limits: %1").arg(parts.join(", "));
}

}  // namespace

Limits& Limits::instance() {
    static Limits limits;
    return limits;
}

api::Arguments Limits::arguments() {
    const std::scoped_lock lock(limits_mutex);
    return limits_given;
}

void Limits::set(api::Arguments arguments) {
    EngineOptions trial;
    for (const api::Argument& argument : arguments) api::set(api::options_of(trial), argument);
    {
        const std::scoped_lock lock(limits_mutex);
        if (api::shell_words(arguments) == api::shell_words(limits_given)) return;
        limits_given = std::move(arguments);
    }
    emit changed();
}

QStringList Limits::saved() {
    QStringList texts;
    for (const api::Argument& limit : arguments()) texts << QString::fromStdString(limit.option + "=" + limit.value);
    return texts;
}

void Limits::restore(const QStringList& saved) {
    api::Arguments arguments;
    for (const QString& text : saved) {
        arguments.push_back({text.section('=', 0, 0).toStdString(), text.section('=', 1).toStdString()});
    }
    try {
        set(std::move(arguments));
    } catch (const Error&) {
        set({});
    }
}

LimitsButton::LimitsButton(QWidget* parent) : QPushButton(limits_text(), parent) {
    setObjectName("limits");
    setProperty("role", "link");
    setToolTip(tr("Threads and memory, for every job and scan"));
    connect(this, &QPushButton::clicked, this, &LimitsButton::ask);
    connect(&Limits::instance(), &Limits::changed, this, [this] { setText(limits_text()); });
}

void LimitsButton::ask() {
    auto* dialog = new QDialog(window());
    dialog->setAttribute(Qt::WA_DeleteOnClose);
    dialog->setWindowTitle(tr("Limits"));
    auto* rows = new QFormLayout(dialog);
    rows->addRow(make_label(tr("Each job, comparison, scan and picture that starts from now on keeps to these.")));
    EngineOptions any;
    const api::Arguments given = Limits::arguments();
    std::vector<std::pair<std::string, QLineEdit*>> fields;
    for (const api::Option& option : api::options_of(any)) {
        auto* field = fields.emplace_back(option.name, new QLineEdit).second;
        const auto value = std::ranges::find(given, option.name, &api::Argument::option);
        if (value != given.end()) field->setText(QString::fromStdString(value->value));
        const QString name = views::shown(option.name);
        rows->addRow(label_for(*field, name.left(1).toUpper() + name.mid(1)), field);
        rows->addRow(QString(), make_label(views::shown(option.help), Tone::muted));
    }
    QLabel* complaint = make_paragraph({}, Tone::bad);
    complaint->setObjectName("limits complaint");
    auto* buttons = new QDialogButtonBox(QDialogButtonBox::Ok | QDialogButtonBox::Cancel);
    rows->addRow(complaint);
    rows->addRow(buttons);
    connect(buttons, &QDialogButtonBox::rejected, dialog, &QDialog::reject);
    connect(buttons, &QDialogButtonBox::accepted, dialog, [dialog, fields, complaint] {
        api::Arguments arguments;
        for (const auto& [name, field] : fields) {
            if (!text_of(field).empty()) arguments.push_back({name, text_of(field)});
        }
        try {
            Limits::instance().set(std::move(arguments));
            dialog->accept();
        } catch (const Error& error) {
            complaint->setText(views::shown(error.what()));
        }
    });
    dialog->open();
}

}  // namespace shardwright::gui
