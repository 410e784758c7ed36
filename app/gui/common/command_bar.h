#pragma once

#include <string>

#include "app/gui/common/job_runner.h"
#include "app/gui/common/widgets.h"

namespace shardwright::launch {
struct JobOrder;
}

namespace shardwright::gui {

/// The command line that does what a page does, ready to copy. Every option can be seen: long paths and names lose
/// their middle, and if that is not enough it takes more lines.
class CommandBar : public QWidget {
    Q_OBJECT

public:
    explicit CommandBar(QWidget* parent = nullptr);

    /// Adds a button that copies the command as a script for Slurm.
    void offerScript() { copy_script_->show(); }
    void setCommand(const std::string& command);
    /// Sets the command, and what gives its script. That is called in the background.
    void setJob(const std::string& command, std::function<launch::JobOrder()> make_order);

protected:
    void showEvent(QShowEvent* event) override;
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    void showCommand();
    void copyScript();

    QString whole_;
    std::function<launch::JobOrder()> make_order_;
    JobRunner scripter_{this};
    QLabel* command_ = make_label();
    QPushButton* copy_script_ = new QPushButton(tr("Copy as sbatch"));
};

}  // namespace shardwright::gui
