#include <QAbstractItemModelTester>
#include <QSignalSpy>

#include "tests/support/checkpoints.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"
#include "views/colors.h"
#include "views/name_tree_model.h"
#include "views/shard_table_model.h"
#include "views/share_bar_delegate.h"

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

const OutlineRow* row_named(const OutlineRow& root, std::string_view name) {
    return find_row(root, [&](const OutlineRow& row) { return row.name() == name; });
}

}  // namespace

class ViewsTest : public QObject {
    Q_OBJECT

    Listing listing_ = list(checkpoint_with({"h.10.up", "h.9.up", "h.9.down", "norm"}, {2, 5}));
    std::shared_ptr<const OutlineRow> tree_ = std::make_shared<OutlineRow>(outline_by_name(listing_));

private slots:
    void the_tree_is_in_natural_order_with_totals() {
        NameTreeModel model;
        const QAbstractItemModelTester tester(&model);
        model.setOutline(tree_);
        QCOMPARE(outline_of(model), (QStringList{"h 120 B", "  9 80 B", "    down 2×5 f32 40 B", "    up 2×5 f32 40 B",
                                                 "  10.up 2×5 f32 40 B", "norm 2×5 f32 40 B"}));
        QCOMPARE(model.indexOf(row_named(*tree_, "h.9")).data(share_role), 2.0 / 3);
        QCOMPARE(model.indexOf(row_named(*tree_, "h.10.up")).data(), "10.up");
        model.setOutline(nullptr);
        QCOMPARE(outline_of(model), QStringList());
    }

    void the_filter_keeps_what_has_every_word() {
        NameTreeModel model;
        const QAbstractItemModelTester tester(&model);
        const Progress progress;
        model.setOutline(std::make_shared<OutlineRow>(filtered(*tree_, "UP  h.9 2x5", progress)));
        QCOMPARE(outline_of(model), (QStringList{"h 40 B", "  9 40 B", "    up 2×5 f32 40 B"}));
        QCOMPARE(row_named(*model.outline(), "h.9.up")->original, row_named(*tree_, "h.9.up"));
        QVERIFY(filtered(*tree_, "up bfloat16", progress).children.empty());
    }

    void very_many_siblings_are_split_into_ranges_until_the_filter_leaves_few() {
        std::vector<std::string> names(2500);
        for (std::size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("g.t{}", i);
        const Listing listing = list(checkpoint_with(names, {1}));
        NameTreeModel model;
        const QAbstractItemModelTester tester(&model);
        model.setOutline(std::make_shared<OutlineRow>(outline_by_name(listing)));
        QCOMPARE(outline_of(model).filter("…"),
                 (QStringList{"  t0 … t999 4.00 kB", "  t1000 … t1999 4.00 kB", "  t2000 … t2499 2.00 kB"}));
        std::vector<std::string> listed;
        for (const OutlineRow* row : members_of(model.outline()->children.at(0))) listed.emplace_back(row->name());
        QCOMPARE(listed, names);
        const OutlineRow few = filtered(*model.outline(), "999", Progress());
        QCOMPARE(few.children.at(0).children.size(), 2U);
        QCOMPARE(few.children.at(0).children.back().label, "t1999");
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
