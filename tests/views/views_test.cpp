#include <QAbstractItemModelTester>
#include <QSignalSpy>

#include "tests/support/checkpoints.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"
#include "views/colors.h"
#include "views/name_tree_model.h"
#include "views/shard_table_model.h"

namespace shardwright::test {
namespace {

using namespace views;

/// A line for each row below `parent`, indented by its depth.
QStringList outline_of(const QAbstractItemModel& model, const QModelIndex& parent = {}) {
    QStringList lines;
    for (int row = 0; row < model.rowCount(parent); ++row) {
        QStringList cells;
        for (int column = 0; column < model.columnCount(parent); ++column) {
            cells << model.index(row, column, parent).data().toString();
        }
        lines << cells.join(' ').simplified();
        for (const QString& line : outline_of(model, model.index(row, 0, parent))) lines << "  " + line;
    }
    return lines;
}

}  // namespace

class ViewsTest : public QObject {
    Q_OBJECT

    Listing listing_ = list(checkpoint_with({"h.10.up", "h.9.up", "h.9.down", "norm"}, {2, 5}));
    std::shared_ptr<const NameNode> tree_ = std::make_shared<NameNode>(make_name_tree(listing_));

private slots:
    void the_tree_is_in_natural_order_with_totals() {
        NameTreeModel model;
        const QAbstractItemModelTester tester(&model);
        model.setTree(tree_);
        QCOMPARE(outline_of(model), (QStringList{"h 120 B", "  9 80 B", "    down 2×5 f32 40 B", "    up 2×5 f32 40 B",
                                                 "  10.up 2×5 f32 40 B", "norm 2×5 f32 40 B"}));
        QCOMPARE(model.indexOf("h").data(share_role), 0.75);
        QCOMPARE(model.nameAt(model.indexOf("h.10.up")), "h.10.up");
        QVERIFY(!model.indexOf("h.1").isValid());
        model.setTree(nullptr);
        QCOMPARE(outline_of(model), QStringList());
    }

    void the_filter_keeps_what_has_every_word() {
        NameTreeModel model;
        model.setTree(tree_);
        NameFilterProxy proxy;
        const QAbstractItemModelTester tester(&proxy);
        proxy.setSourceModel(&model);
        proxy.setWords("UP h.9 2x5");
        QCOMPARE(outline_of(proxy), (QStringList{"h 120 B", "  9 80 B", "    up 2×5 f32 40 B"}));
        proxy.setWords("up bfloat16");
        QCOMPARE(outline_of(proxy), QStringList());
    }

    void the_table_has_a_row_for_each_shard() {
        const Tensor tensor = *open_checkpoint(tiny_llama()).find_tensor("model.lm_head.weight");
        ShardTableModel model;
        const QAbstractItemModelTester tester(&model);
        model.setShards(tensor, mapped_shards(tensor));
        QCOMPARE(outline_of(model),
                 (QStringList{"0 [0:16, 0:16] __0_0.distcp 1.02 kB", "2 [16:32, 0:16] __2_0.distcp 1.02 kB",
                              "1 [32:48, 0:16] __1_0.distcp 1.02 kB", "3 [48:64, 0:16] __3_0.distcp 1.02 kB"}));
    }

    void the_map_draws_each_shard_in_its_place_and_its_ranks_colour() {
        ShardMap map;
        map.resize(400, 420);
        map.setShards({8, 8}, {{{{0, 0}, {4, 8}}, 2, "top"}, {{{4, 4}, {4, 4}}, 1, "bottom right"}});
        const QImage picture = map.grab().toImage();
        const QPoint top(40, 40);
        const QPoint bottom_right(360, 360);
        QCOMPARE(picture.pixelColor(top), rank_color(2));
        QCOMPARE(picture.pixelColor(bottom_right), rank_color(1));
        QVERIFY(!map.shardAt({40, 360}));

        QSignalSpy clicks(&map, &ShardMap::shardClicked);
        QTest::mouseClick(&map, Qt::LeftButton, {}, bottom_right);
        QCOMPARE(clicks.size(), 1);
        QCOMPARE(clicks.first().first(), 1);
    }

    void the_map_shows_the_axes_that_are_cut() {
        ShardMap map;
        map.resize(400, 420);
        map.setShards({2, 100, 100}, {{{{0, 0, 0}, {1, 100, 100}}, 0, ""}, {{{1, 0, 0}, {1, 100, 100}}, 1, ""}});
        QCOMPARE(map.shardAt({200, 160}), 0U);
        QCOMPARE(map.shardAt({200, 240}), 1U);
    }
};

SHARDWRIGHT_SUITE(ViewsTest)

}  // namespace shardwright::test

#include "views_test.moc"
