#pragma once

#include <QScrollArea>

#include "app/gui/common/job_runner.h"
#include "core/analysis/triage.h"
#include "views/module_grid.h"

namespace shardwright::gui {

/// A section of a comparison by module and layer. Each row has a scale of its own: the relative L2 difference against
/// the row's median. It is arranged in the background.
class DiffGrid : public QScrollArea {
    Q_OBJECT

public:
    explicit DiffGrid(QWidget* parent = nullptr);

    void setEntries(const std::shared_ptr<const Triage>& triage, DiffSection section);
    /// `cell` is of the triage's map.
    void setCurrent(std::optional<std::size_t> cell);
    /// On the grid inside. Null if it has no such entry.
    [[nodiscard]] QRectF rectOf(std::string_view name) const;

signals:
    void entryChosen(const shardwright::DiffEntry& entry);
    /// These two are of the entry that was chosen last.
    void entryActivated();
    void menuRequested(const QPoint& where);

private:
    struct Arranged {
        std::shared_ptr<const Triage> triage = nullptr;
        std::vector<const DiffEntry*> entries = {};
        views::ModuleTable table = {};
    };

    [[nodiscard]] static Arranged arranged(const std::shared_ptr<const Triage>& triage, DiffSection section);

    std::pair<std::shared_ptr<const Triage>, DiffSection> wanted_;
    std::shared_ptr<const Arranged> shown_ = std::make_shared<Arranged>();
    std::optional<std::size_t> current_;
    JobRunner arranger_{this};
    views::ModuleGrid* grid_ = new views::ModuleGrid;
};

}  // namespace shardwright::gui
