#pragma once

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

    /// `tensor` is one of the document's. The slice and the zoom stay if the shape does.
    void showTensor(SharedDocument document, const Tensor& tensor);
    /// Lets go of the document, while the panel is out of sight.
    void release();
    /// Selects one of the tensor's shards, and moves the slice into it.
    void markShard(const Shard& shard);
    /// As `markShard`, in the view of shards.
    void showShard(const Shard& shard);
    /// Zooms the map to an element, if the tensor has it.
    void showElement(const Dims& index);
    /// The command line that gives the figures on show, or the numbers of the slice.
    [[nodiscard]] std::string command() const;
    [[nodiscard]] JobRunner& saver() { return saver_; }

signals:
    void commandChanged();

protected:
    void showEvent(QShowEvent* event) override;
    void hideEvent(QHideEvent* event) override;

private:
    [[nodiscard]] QLayout* makeToolbar();
    [[nodiscard]] QWidget* makeShardView();
    void enableSaving();
    void showView(QWidget* view);
    void showPlane();
    void showTable();
    void savePicture();
    void saveSlice();
    void save(const QString& file, const std::function<void(Progress&)>& write);

    SharedDocument document_;
    Tensor tensor_;
    JobRunner saver_{this};

    QButtonGroup* modes_ = new QButtonGroup(this);
    SliceBar* slices_ = new SliceBar;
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
