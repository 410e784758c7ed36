#include "app/gui/convert_page.h"

#include <QClipboard>
#include <QFontDatabase>
#include <QGuiApplication>
#include <QScrollArea>
#include <QSplitter>

#include "views/text.h"

namespace shardwright::gui {
namespace {

using operations::ConvertReport;
using operations::ConvertRequest;
using views::shown;
using Lines = std::vector<MessageCard::Line>;

/// How long typing must rest before planning starts.
constexpr std::chrono::milliseconds typing_pause(150);

Lines with_caveats(Lines lines, const ConvertReport& report) {
    for (const Omission& omission : report.omissions) {
        lines.push_back(
            {ConvertPage::tr("Not in the target: %1").arg(shown(operations::describe(omission))), Tone::warning});
    }
    for (const std::string& finding : report.findings) lines.push_back({shown(finding), Tone::warning});
    for (const std::string& notice : report.notices) lines.push_back({shown(notice), Tone::warning});
    return lines;
}

Lines plan_lines(const ConvertReport& report) {
    const QString writes = ConvertPage::tr("Writes %1: %2 in %3")
                               .arg(shown(counted(report.tensors, "tensor")), shown(format_bytes(report.file_bytes)),
                                    shown(counted(report.files.size(), "file")));
    return with_caveats(
        {{writes},
         {ConvertPage::tr("Uses at most %1 of buffers").arg(shown(format_bytes(report.memory_bytes)))},
         {ConvertPage::tr("%1 free at the destination").arg(shown(format_bytes(report.free_bytes))), Tone::good}},
        report);
}

}  // namespace

ConvertPage::ConvertPage(JobsPanel& jobs, QWidget* parent) : QWidget(parent), jobs_(jobs) {
    set_background(*this, "page");
    summary_->setObjectName("plan summary");
    convert_->setObjectName("convert");
    convert_->setEnabled(false);
    command_->setObjectName("command");
    command_->setReadOnly(true);
    command_->setFont(QFontDatabase::systemFont(QFontDatabase::FixedFont));
    auto* copy = new QPushButton(tr("Copy command"));

    auto* settings = new QWidget;
    set_background(*settings, "page");
    auto* column = new QVBoxLayout(settings);
    column->setContentsMargins(16, 16, 16, 8);
    column->setSpacing(14);
    column->addWidget(form_);
    column->addWidget(summary_);
    column->addWidget(convert_, 0, Qt::AlignRight);
    column->addStretch();
    auto* scroller = new QScrollArea;
    scroller->setFrameShape(QFrame::NoFrame);
    scroller->setWidgetResizable(true);
    scroller->setWidget(settings);
    auto* splitter = new QSplitter;
    splitter->setHandleWidth(1);
    splitter->setChildrenCollapsible(false);
    splitter->addWidget(scroller);
    splitter->addWidget(picture_);
    splitter->setSizes({850, 1150});
    auto* footer = new QHBoxLayout;
    footer->setContentsMargins(16, 6, 16, 12);
    footer->addWidget(command_, 1);
    footer->addWidget(copy);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(splitter, 1);
    layout->addLayout(footer);

    pause_.setSingleShot(true);
    pause_.setInterval(typing_pause);
    connect(&pause_, &QTimer::timeout, this, &ConvertPage::plan);
    connect(form_, &ConvertForm::changed, this, &ConvertPage::invalidatePlan);
    connect(convert_, &QPushButton::clicked, this, &ConvertPage::convert);
    connect(copy, &QPushButton::clicked, this, [this] { QGuiApplication::clipboard()->setText(command_->text()); });
}

void ConvertPage::setDocument(SharedDocument document) {
    document_ = std::move(document);
    picture_->clear();
    summary_->setLines({});
    form_->setSource(document_);
    invalidatePlan();
}

void ConvertPage::showEvent(QShowEvent* /*event*/) {
    if (is_plan_stale_) pause_.start();
}

void ConvertPage::invalidatePlan() {
    ++revision_;
    planner_.abandon();
    pause_.stop();
    convert_->setEnabled(false);
    is_plan_stale_ = document_ != nullptr;
    if (!document_) return;
    command_->setText(QString::fromStdString(operations::command_line(form_->request())));
    command_->setCursorPosition(0);
    if (isVisible()) pause_.start();
}

void ConvertPage::plan() {
    is_plan_stale_ = false;
    planner_.start(
        [request = form_->request(), document = document_](Progress&) {
            return PlanPreview::of(operations::prepare_conversion(request, document->checkpoint()));
        },
        [this](const PlanPreview& preview) { showPlan(preview); },
        [this](const Error& error) {
            picture_->clear();
            summary_->setLines({{shown(error.what()), Tone::bad}});
        });
}

void ConvertPage::showPlan(const PlanPreview& preview) {
    picture_->showPlan(preview);
    summary_->setLines(plan_lines(preview.prepared.report));
    convert_->setEnabled(true);
}

void ConvertPage::convert() {
    convert_->setEnabled(false);
    summary_->setLines({{tr("Converting in the background. The target appears when it is complete.")}});
    const ConversionJob* job = jobs_.startConversion(form_->request(), document_);
    connect(job, &ConversionJob::succeeded, this, [this, revision = revision_](const ConvertReport& report) {
        if (revision != revision_) return;
        summary_->setLines(with_caveats({{shown(operations::outcome_of(report)), Tone::good}}, report));
    });
    connect(job, &ConversionJob::failed, this, [this, revision = revision_](const QString& message) {
        if (revision != revision_) return;
        summary_->setLines({{message, Tone::bad}});
        convert_->setEnabled(true);
    });
}

}  // namespace shardwright::gui
