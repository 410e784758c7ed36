#include "core/analysis/picture.h"

#include <cmath>
#include <cstring>
#include <mutex>
#include <set>
#include <thread>

#include "core/checkpoint/tensor_composer.h"
#include "core/checkpoint/tile_program.h"
#include "tests/support/checkpoints.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

template <typename Number>
Tensor tensor_with(DType dtype, const Dims& shape, const std::vector<Number>& numbers) {
    return tensor_of(
        {"t", dtype, shape, {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)}});
}

Picture picture_of(const Tensor& tensor, const Dims& most_cells, std::optional<Tensor> baseline = std::nullopt) {
    Progress progress;
    const Plane plane = Plane::of(tensor.shape);
    return exact_picture({tensor, std::move(baseline), plane, plane.area(), most_cells}, progress);
}

/// Notes who reads it, and the most elements that are read at once.
class WatchedSource final : public TensorSource {
public:
    explicit WatchedSource(std::shared_ptr<const TensorSource> inner) : inner_(std::move(inner)) {}

    [[nodiscard]] std::span<const Shard> shards() const override { return inner_->shards(); }
    [[nodiscard]] std::span<const Shard> replicas() const override { return inner_->replicas(); }
    [[nodiscard]] AccessPattern access_pattern() const override { return inner_->access_pattern(); }
    [[nodiscard]] TileProgram lower(const Box& box) const override {
        const std::scoped_lock lock(mutex_);
        readers.insert(std::this_thread::get_id());
        most_elements = std::max(most_elements, volume(box.shape));
        return inner_->lower(box);
    }

    mutable std::set<std::thread::id> readers;
    mutable std::int64_t most_elements = 0;

private:
    std::shared_ptr<const TensorSource> inner_;
    mutable std::mutex mutex_;
};

}  // namespace

class PictureTest : public QObject {
    Q_OBJECT

private slots:
    void a_plane_is_the_two_longest_axes_unless_a_slice_says_otherwise() {
        QCOMPARE(Plane::of({32, 6144, 4096}).text({32, 6144, 4096}), "[0, :, :]");
        QCOMPARE(Plane::of({64, 16, 3, 3}).text({64, 16, 3, 3}), "[:, :, 0, 0]");
        QCOMPARE(Plane::of({7}).area().shape, (Dims{1, 7}));
        QCOMPARE(Plane::of({}).area().shape, (Dims{1, 1}));
        const Plane plane = Plane::parse("1:3, -1", {4, 5, 6});
        QCOMPARE(plane.text({4, 5, 6}), "[1:3, 4, :]");
        QVERIFY(plane.area() == (Box{{1, 0}, {2, 6}}));
        VERIFY_REFUSED(Plane::parse(":", {4, 5, 6}), "3 axes", "[0, :, :]");
    }

    void each_cell_has_the_first_largest_element_of_its_block() {
        for (int seed = 0; seed < 200; ++seed) {
            Dice dice(seed);
            const Array array = random_array(dice, "t", DType::int8, random_shape(dice, 12));
            const Plane plane = Plane::of(array.shape);
            const Box area = random_box(dice, plane.area().shape);
            const Dims most{dice.between(1, 6), dice.between(1, 6)};
            Progress progress;
            const Picture picture = exact_picture({scattered(dice, array), {}, plane, area, most}, progress);
            QVERIFY(picture.grid[0] <= most[0] && picture.grid[1] <= most[1]);

            std::map<const Picture::Cell*, std::tuple<double, std::int64_t, std::int64_t>> expected;
            for (const Dims& at : indices_in(area)) {
                const double value = static_cast<std::int8_t>(array.element(plane.box_of({at, {1, 1}}).origin)[0]);
                const std::tuple element(value, at[0], at[1]);
                auto& held = expected.try_emplace(picture.cell_at(at[0], at[1]), element).first->second;
                if (std::abs(value) > std::abs(std::get<0>(held))) held = element;
            }
            QCOMPARE(expected.size(), picture.cells.size());
            for (const auto& [cell, element] : expected) {
                QVERIFY2(std::tuple(cell->value, cell->row, cell->column) == element, std::to_string(seed).c_str());
            }
        }
    }

    void one_nan_among_millions_is_missed_by_the_sketch_and_found_by_the_picture() {
        const Tensor tensor = overlaid(broadcast_tensor("t", {3000, 2500}),
                                       tensor_with<float>(DType::float32, {1, 2}, {NAN, 1e30F}), {1777, 2301});
        const Plane plane = Plane::of(tensor.shape);
        const PictureRequest request{tensor, {}, plane, plane.area(), {10, 10}};
        Progress progress;
        QVERIFY(is_worth_sketching(request));
        const Picture sketch = sketch_picture(request, progress);
        QVERIFY(!sketch.is_exact && !std::isnan(sketch.cell_at(1777, 2301)->value));
        QVERIFY(std::ranges::all_of(sketch.cells, [](const Picture::Cell& cell) { return cell.row >= 0; }));
        const Picture::Cell cell = *exact_picture(request, progress).cell_at(1500, 2250);
        QVERIFY(std::isnan(cell.value));
        QCOMPARE((Dims{cell.row, cell.column}), (Dims{1777, 2301}));
    }

    void limits_bound_the_threads_and_the_buffers_and_leave_the_picture_as_it_is() {
        const Tensor plain = overlaid(broadcast_tensor("t", {1000, 1000}),
                                      tensor_with<float>(DType::float32, {1, 1}, {1e30F}), {777, 301});
        for (const PictureLimits limits : {PictureLimits{.threads = 1}, PictureLimits{.memory = 60'000}}) {
            const auto watched = std::make_shared<WatchedSource>(plain.source);
            Tensor tensor = plain;
            tensor.source = watched;
            const Plane plane = Plane::of(tensor.shape);
            Progress progress;
            const Picture picture = exact_picture({tensor, {}, plane, plane.area(), {10, 10}}, progress, limits);
            QCOMPARE(picture.cell_at(700, 300)->row, 777);
            QCOMPARE(watched->readers.size(), 1U);
            QVERIFY(limits.memory == 0 || watched->most_elements * 3 * width_of(tensor.dtype) <= limits.memory);
        }
    }

    void only_what_is_shown_is_read() {
        const Tensor vast = broadcast_tensor("t", {1'000'000'000, 1'000'000'000});
        const Plane plane = Plane::of(vast.shape);
        Progress progress;
        QCOMPARE(exact_picture({vast, {}, plane, {{5, 999'999'990}, {3, 10}}, {50, 50}}, progress).grid, (Dims{3, 10}));
        QCOMPARE(progress.snapshot().done, 120);
        QCOMPARE(sketch_picture({vast, {}, plane, plane.area(), {20, 20}}, progress).grid, (Dims{20, 20}));
    }

    void a_difference_crosses_dtypes_and_is_zero_where_both_are_nan_or_infinite() {
        const Picture picture = picture_of(tensor_with<float>(DType::float32, {4}, {1.5F, NAN, INFINITY, NAN}), {9, 9},
                                           tensor_with<double>(DType::float64, {4}, {2, NAN, INFINITY, 1}));
        QCOMPARE((std::vector{picture.cells[0].value, picture.cells[1].value, picture.cells[2].value}),
                 (std::vector{-0.5, 0.0, 0.0}));
        QVERIFY(std::isnan(picture.cells[3].value));
        QCOMPARE(picture.largest_finite(), 0.5);
    }

    void scalars_complex_numbers_and_empty_tensors_have_pictures() {
        QCOMPARE(picture_of(tensor_with<float>(DType::complex64, {}, {3, -4}), {9, 9}).cells.at(0).value, 5.0);
        QVERIFY(picture_of(tensor_with<float>(DType::float32, {0, 3, 3}, {}), {9, 9}).cells.empty());
    }
};

SHARDWRIGHT_SUITE(PictureTest)

}  // namespace shardwright::test

#include "picture_test.moc"
