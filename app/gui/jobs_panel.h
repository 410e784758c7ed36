#pragma once

#include <QProgressBar>
#include <QTimer>
#include <QToolButton>

#include "app/gui/document.h"
#include "app/gui/job_runner.h"
#include "app/gui/widgets.h"
#include "app/operations/convert.h"

namespace shardwright::gui {

/// One conversion in the background, and the row that shows it: progress while it runs, then its outcome.
class ConversionJob : public QWidget {
    Q_OBJECT

public:
    ConversionJob(const operations::ConvertRequest& request, const SharedDocument& source, QWidget* parent = nullptr);

    [[nodiscard]] bool isRunning() const { return runner_.isRunning(); }

signals:
    void succeeded(const shardwright::operations::ConvertReport& report);
    void failed(const QString& message);
    void openRequested(const QString& path);

private:
    void showProgress();
    void showOutcome(const QString& text, Tone tone);
    void succeed(const operations::ConvertReport& report);
    void fail(const Error& error);

    QTimer ticker_;
    JobRunner runner_;
    QProgressBar* bar_ = new QProgressBar;
    QLabel* status_ = make_paragraph({}, Tone::muted);
    QToolButton* close_ = new QToolButton;
    QPushButton* open_ = new QPushButton(tr("Open the result"));
};

/// The conversions that run, and those that have ended and were not dismissed. It hides itself until there is one.
class JobsPanel : public QWidget {
    Q_OBJECT

public:
    explicit JobsPanel(QWidget* parent = nullptr);

    /// The panel owns the job.
    const ConversionJob* startConversion(const operations::ConvertRequest& request, const SharedDocument& source);
    [[nodiscard]] bool hasRunningJobs() const;

signals:
    void openRequested(const QString& path);

private:
    QVBoxLayout* rows_ = new QVBoxLayout;
};

}  // namespace shardwright::gui
