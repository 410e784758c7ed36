#pragma once

#include <QDialog>
#include <QPlainTextEdit>

#include "app/gui/common/command_bar.h"
#include "app/gui/common/text_table.h"
#include "app/launch/journal.h"

namespace shardwright::gui {

/// All the jobs in the journal, and of one its command and what it printed. It keeps looking while it is open.
class JobsDialog : public QDialog {
    Q_OBJECT

public:
    explicit JobsDialog(QWidget* parent);

    /// Opens at the job with that folder, or else at the latest.
    void showJob(const std::filesystem::path& folder);

signals:
    /// The order lacks the consent to replace.
    void repetitionWanted(const shardwright::launch::JobOrder& order);

private:
    struct Listed {
        launch::JobRecord record;
        launch::JobStatus status;
        std::string output = {};  ///< Only of the chosen one.
    };

    void look();
    void showJobs(std::vector<Listed> jobs);
    void showChosen();
    [[nodiscard]] const Listed* chosen() const;

    std::vector<Listed> jobs_;
    TextRows rows_;
    std::filesystem::path chosen_;
    QTimer ticker_;
    JobRunner looker_{this};
    JobRunner canceller_{this};

    TextTable* table_;
    QLabel* state_ = make_paragraph({}, Tone::muted);
    QPlainTextEdit* output_ = new QPlainTextEdit;
    QPushButton* cancel_ = new QPushButton(tr("Cancel the job"));
    QPushButton* again_ = new QPushButton(tr("Run again"));
    CommandBar* command_ = new CommandBar;
};

}  // namespace shardwright::gui
