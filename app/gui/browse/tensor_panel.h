#pragma once

#include <QCheckBox>
#include <QStackedWidget>

#include "app/gui/browse/number_table.h"
#include "app/gui/browse/statistics_panel.h"
#include "app/gui/common/message_card.h"
#include "app/gui/common/slice_bar.h"
#include "app/gui/common/tensor_map.h"
#include "views/shard_table_model.h"

namespace shardwright::gui {

/// One tensor as a heat map, a map of its shards or a table of numbers, above its statistics.
/// Its `actions` save the picture and the slice.
class TensorPanel : public QWidget {
    Q_OBJECT

public:
    explicit TensorPanel(QWidget* parent = nullptr);

    /// `row` is a tensor, cells or a shard of the view. It opens at the worst plane that is known among them. Otherwise
    /// the slice and the zoom stay if the shape does.
    void showRow(SharedView view, const views::OutlineRow& row);
    /// These two are of the view that is on show, or comes next. They may be null.
    void setMarks(std::shared_ptr<const Marks> marks);
    void setRealWeights(std::shared_ptr<const api::RealWeights> weights);
    /// Lets go of the view, while the panel is out of sight.
    void release();
    /// Selects one of the tensor's shards, and moves the slice into it.
    void markShard(const Shard& shard);
    /// Marks the shard of that rank or file which lies in the plane, or else the first. False if there is none.
    bool markShardOf(int rank, const std::string& file);
    void showShards() { showView(shard_map_->parentWidget()); }
    /// Zooms the map to an element, if the tensor has it.
    void showElement(const Dims& index);
    /// The command line that gives the figures on show, or the numbers of the slice.
    [[nodiscard]] std::string command() const;
    [[nodiscard]] JobRunner& saver() { return saver_; }

signals:
    void commandChanged();
    /// The user has moved the plane into another layer or expert. `cell` is of the view's map.
    void cellChosen(std::size_t cell);
    void stepClicked(const std::filesystem::path& step);

protected:
    void showEvent(QShowEvent* event) override;
    void hideEvent(QHideEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;

private:
    [[nodiscard]] QLayout* makeToolbar();
    [[nodiscard]] QWidget* makeShardView();
    void connectStatistics();
    void showTensor();
    /// Ticks the sliders, and goes to the worst plane unless the user has chosen one. Returns whether it moved.
    bool applyMarks();
    [[nodiscard]] std::vector<TensorMark> marks() const;
    [[nodiscard]] bool isStacked() const;
    /// Nothing unless the tensor is stacked, and the plane lies in one of its cells.
    [[nodiscard]] std::optional<std::size_t> cellOnShow() const;
    void showNotice();
    void applyColoring();
    void enableSaving();
    void showView(QWidget* view);
    void showPlane();
    void showTable();
    void savePicture();
    void saveSlice();
    void save(const QString& file, const std::function<void(Progress&)>& write);

    SharedView view_;
    const Tensor* stored_ = nullptr;  ///< One of the view's.
    Tensor tensor_;                   ///< That, or the numbers that it stands for.
    std::size_t first_cell_ = 0;      ///< With the next, the cells that were asked for.
    std::size_t cell_count_ = 0;
    bool is_plane_chosen_ = false;
    bool is_second_moment_ = false;
    std::shared_ptr<const Marks> marks_;
    std::vector<TensorMark> own_marks_;  ///< From reading the tensor here.
    std::shared_ptr<const api::RealWeights> real_weights_;
    JobRunner saver_{this};

    QButtonGroup* modes_ = new QButtonGroup(this);
    SliceBar* slices_ = new SliceBar;
    QCheckBox* scales_ = new QCheckBox(tr("Apply the scales"));
    QAction* magnitude_ = nullptr;
    QAction* logarithmic_ = nullptr;
    MessageCard* notice_ = new MessageCard;
    QStackedWidget* views_ = new QStackedWidget;
    TensorMap* values_ = new TensorMap;
    views::ShardMap* shard_map_ = new views::ShardMap;
    views::ShardTableModel* shards_ = new views::ShardTableModel(this);
    QTreeView* shard_table_ = make_table(shards_, tr("Shard table"));
    NumberTable* numbers_ = new NumberTable;
    StatisticsPanel* statistics_ = new StatisticsPanel;
};

}  // namespace shardwright::gui
