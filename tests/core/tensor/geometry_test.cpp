#include <algorithm>

#include "core/engine/bands.h"
#include "core/tensor/box_index.h"
#include "core/tensor/coverage.h"
#include "core/tensor/slice.h"
#include "tests/support/naive.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

constexpr int rounds = 300;

bool is_exact_tiling(const std::vector<Box>& boxes, const Dims& shape) {
    return std::ranges::all_of(indices_in(Box::whole(shape)), [&](const Dims& index) {
        return std::ranges::count_if(boxes, [&](const Box& box) { return holds(box, index); }) == 1;
    });
}

std::string fault_of(const std::vector<Box>& boxes, const Dims& shape) {
    Coverage coverage(shape);
    for (const Box& box : boxes) coverage.add(box);
    return coverage.fault();
}

}  // namespace

class GeometryTest : public QObject {
    Q_OBJECT

private slots:
    void an_intersection_holds_the_elements_of_both_boxes() {
        Dice dice(1);
        for (int round = 0; round < rounds; ++round) {
            const Dims shape = random_shape(dice, 6);
            const Box a = random_box(dice, shape);
            const Box b = random_box(dice, shape);
            std::vector<Dims> in_both = indices_in(a);
            std::erase_if(in_both, [&](const Dims& index) { return !holds(b, index); });
            const std::optional<Box> common = intersect(a, b);
            QCOMPARE(common.has_value(), !in_both.empty());
            if (common) QCOMPARE(indices_in(*common), in_both);
        }
    }

    void chunks_are_those_of_torch() {
        const auto lengths = [](std::int64_t extent, std::int64_t count) {
            Dims found;
            for (std::int64_t i = 0; i < count; ++i) found.push_back(chunk(Box::whole({extent}), 0, i, count).shape[0]);
            return found;
        };
        QCOMPARE(lengths(8, 4), (Dims{2, 2, 2, 2}));
        QCOMPARE(lengths(10, 4), (Dims{3, 3, 3, 1}));
        QCOMPARE(lengths(5, 4), (Dims{2, 2, 1, 0}));
        QCOMPARE(lengths(2, 4), (Dims{1, 1, 0, 0}));
    }

    void bands_pass_over_a_box_once_in_c_order() {
        Dice dice(2);
        for (int round = 0; round < rounds; ++round) {
            const Box box = random_box(dice, random_shape(dice, 7));
            const std::int64_t limit = dice.between(1, 60);
            const Bands bands(box, limit);
            std::vector<Dims> visited;
            for (std::int64_t i = 0; i < bands.count(); ++i) {
                const std::vector<Dims> band = indices_in(bands[i]);
                QVERIFY(!band.empty() && std::ssize(band) <= limit);
                visited.insert(visited.end(), band.begin(), band.end());
            }
            QCOMPARE(visited, indices_in(box));
        }
    }

    void the_index_finds_every_box_that_a_region_touches() {
        Dice dice(3);
        for (int round = 0; round < rounds; ++round) {
            struct Part {
                Box box;
            };
            const Dims shape = random_shape(dice, 6);
            std::vector<Part> parts;
            for (const Box& box : random_tiling(dice, shape)) parts.push_back({box});
            const Box region = random_box(dice, shape);
            const std::vector<std::size_t> found = BoxIndex(shape, parts).candidates(region);
            for (const Dims& index : indices_in(region)) {
                QCOMPARE(std::ranges::count_if(found, [&](std::size_t i) { return holds(parts[i].box, index); }), 1);
            }
        }
    }

    void the_index_offers_few_boxes_beyond_those_touched_in_a_grid_of_any_form() {
        struct Part {
            Box box;
        };
        Dice dice(5);
        for (const Dims& grid : {Dims{4099, 1}, Dims{1, 4099}, Dims{67, 61}, Dims{3, 41, 37}}) {
            std::vector<Part> parts;
            for (const Dims& cell : indices_in(Box::whole(grid))) parts.push_back({{cell, Dims(grid.size(), 1)}});
            std::ranges::reverse(parts);
            const BoxIndex index(grid, parts);
            for (int round = 0; round < 20; ++round) {
                const Box region = round % 2 == 0 ? random_box(dice, grid) : parts[parts.size() * round / 20].box;
                const std::vector<std::size_t> found = index.candidates(region);
                const auto is_touched = [&](std::size_t i) { return holds(region, parts[i].box.origin); };
                QCOMPARE(std::ranges::count_if(found, is_touched), volume(region.shape));
                // Its own group of four, and on each later axis two that wrap around from one line to the next.
                QVERIFY(std::ssize(found) <= 4 * (2 * std::ssize(grid) - 1) * volume(region.shape));
            }
        }
    }

    void coverage_agrees_with_counting_each_element() {
        Dice dice(4);
        int faulty = 0;
        for (int round = 0; round < rounds; ++round) {
            const Dims shape = random_shape(dice, 5);
            std::vector<Box> boxes = random_tiling(dice, shape);
            QCOMPARE(fault_of(boxes, shape), "");
            // A moved box leaves the number of elements right, which is the hard case.
            Box& moved = boxes.front();
            for (std::size_t axis = 0; axis < shape.size(); ++axis) {
                moved.origin[axis] = dice.between(0, shape[axis] - moved.shape[axis]);
            }
            const bool is_sound = is_exact_tiling(boxes, shape);
            QCOMPARE(fault_of(boxes, shape).empty(), is_sound);
            faulty += is_sound ? 0 : 1;
        }
        QVERIFY(faulty > rounds / 4);
    }

    void coverage_names_the_fault() {
        VERIFY_MENTIONS(fault_of({{{0}, {3}}}, {4}), "only 3 of its 4");
        VERIFY_MENTIONS(fault_of({{{0}, {3}}, {{2}, {2}}}, {4}), "overlap");
        VERIFY_MENTIONS(fault_of({{{2}, {4}}}, {4}), "outside");
    }

    void impossible_shapes_are_refused() {
        QCOMPARE(checked_byte_count({3, 5}, 4), 60);
        VERIFY_REFUSED(checked_byte_count({std::int64_t{1} << 40, std::int64_t{1} << 40}, 1), "overflow");
        VERIFY_REFUSED(checked_byte_count({-1, 4}, 1), "negative");
        VERIFY_REFUSED(checked_byte_count(Dims(max_axes + 1, 1), 1), "axes");
    }

    void slices_mean_what_they_do_in_numpy_data() {
        QTest::addColumn<QString>("text");
        QTest::addColumn<Dims>("origin");
        QTest::addColumn<Dims>("shape");
        QTest::newRow("nothing") << "" << Dims{0, 0, 0} << Dims{4, 5, 6};
        QTest::newRow("leading axes") << "1:3,:" << Dims{1, 0, 0} << Dims{2, 5, 6};
        QTest::newRow("an index drops its axis") << "[-1, 2:]" << Dims{3, 2, 0} << Dims{3, 6};
        QTest::newRow("an ellipsis") << "..., 0" << Dims{0, 0, 0} << Dims{4, 5};
        QTest::newRow("bounds are clamped") << "-9:9, :-1, 5:2" << Dims{0, 0, 5} << Dims{4, 4, 0};
    }
    void slices_mean_what_they_do_in_numpy() {
        QFETCH(QString, text);
        const Slice slice = parse_slice(text.toStdString(), {4, 5, 6});
        QTEST(slice.box.origin, "origin");
        QTEST(slice.shape, "shape");
    }

    void bad_slices_are_refused() {
        VERIFY_REFUSED(parse_slice("4", {4}), "index 4", "length is 4");
        VERIFY_REFUSED(parse_slice(":,:", {4}), "2 axes");
        VERIFY_REFUSED(parse_slice("::2", {4}), "steps");
    }
};

SHARDWRIGHT_SUITE(GeometryTest)

}  // namespace shardwright::test

#include "geometry_test.moc"
