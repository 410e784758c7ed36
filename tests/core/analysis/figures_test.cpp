#include "core/analysis/figures.h"

#include <cmath>

#include "core/analysis/departures.h"
#include "core/analysis/statistics.h"
#include "tests/support/checkpoints.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

Array array_of_floats(const std::string& name, const Dims& shape, const std::function<float(const Dims&)>& value) {
    Array array{name, DType::float32, shape, {}};
    for (const Dims& index : indices_in(Box::whole(shape))) {
        const float number = value(index);
        array.bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
    }
    return array;
}

CheckpointFigures figures_of_all(const std::vector<Tensor>& tensors) {
    const auto map = std::make_shared<const ModelMap>(ModelMap::of(tensors));
    std::vector<FiguresJob> jobs;
    jobs.reserve(tensors.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) jobs.push_back({&tensors[i], &map->tensors[i]});
    std::vector<std::shared_ptr<const TensorFigures>> read(tensors.size());
    Progress progress;
    measure_figures(Engine({}, progress), jobs, {}, [&](std::size_t job, Measured found) {
        read[job] = std::make_shared<const TensorFigures>(std::move(found.figures));
    });
    return CheckpointFigures::of(tensors, map, read);
}

/// Eight layers of one matrix, in steps 1000, 2000 and so on, of which `read` tells those that are known.
struct PlottedRun {
    PlottedRun(int count, const std::function<double(int layer, int step)>& rms) : rows(8) {
        for (int step = 1; step <= count; ++step) {
            StepFigures figures;
            for (int layer = 0; layer < 8; ++layer) figures.rms.push_back(static_cast<float>(rms(layer, step)));
            steps.push_back({step * 1000, std::make_shared<const StepFigures>(std::move(figures))});
        }
    }

    /// "layer@step" for each departure.
    [[nodiscard]] Names departures() const {
        Names found;
        for (const Departure& departure : course_of(rows, steps).departures) {
            found.push_back(fmt::format("{}@{}", departure.row, departure.step + 1));
        }
        return found;
    }

    std::vector<RunRow> rows;
    std::vector<RunStep> steps;
};

}  // namespace

class FiguresTest : public QObject {
    Q_OBJECT

private slots:
    void places_a_tensor_data() {
        QTest::addColumn<QString>("name");
        QTest::addColumn<Dims>("shape");
        QTest::addColumn<QString>("last_cell");
        const auto row = [](const char* name, const Dims& shape, const char* last_cell) {
            QTest::newRow(name) << name << shape << last_cell;
        };
        row("model.layers.3.mlp.up_proj.weight", {8, 4}, "1: layer 3 mlp.up_proj [0:8, 0:4]");
        row("model.layers.3.mlp.experts.7.w1.weight", {8, 4}, "1: layer 3 expert 7 mlp.experts.w1 [0:8, 0:4]");
        row("model.layers.3.mlp.experts.down_proj", {5, 8, 4},
            "5: layer 3 expert 4 mlp.experts.down_proj [4:5, 0:8, 0:4]");
        row("model.layers.3.mlp.shared_experts.w13.weight", {2, 8, 4},
            "1: layer 3 mlp.shared_experts.w13 [0:2, 0:8, 0:4]");
        row("decoder.layers.mlp.linear_fc1.weight", {6, 8, 4}, "6: layer 5 mlp.linear_fc1 [5:6, 0:8, 0:4]");
        row("decoder.layers.mlp.router.weight", {6, 5, 4}, "6: layer 5 mlp.router [5:6, 0:5, 0:4]");
        row("decoder.layers.mlp.experts.experts.linear_fc2.weight", {2, 3, 8, 4},
            "6: layer 1 expert 2 mlp.experts.linear_fc2 [1:2, 2:3, 0:8, 0:4]");
        row("params.params.decoder.layers.mlp.wo.kernel", {8, 3, 4}, "3: layer 2 mlp.wo [0:8, 2:3, 0:4]");
        row("params.params.decoder.layers.moe_block.wi_0", {5, 3, 8, 4},
            "15: layer 2 expert 4 moe_block.wi_0 [4:5, 2:3, 0:8, 0:4]");
        row("params.params.decoder.layers.layers_5.norm.scale", {8, 2}, "2: layer 11 norm.scale [0:8, 1:2]");
        row("encoder.block.2.layer.1.wi.weight", {8, 4}, "1: layer 2 layer.1.wi [0:8, 0:4]");
        row("layers.attention.weight", {8, 8}, "1: layers.attention [0:8, 0:8]");
        row("optimizer.state.4.exp_avg", {8, 4}, "1: optimizer.state.4.exp_avg [0:8, 0:4]");
    }

    void places_a_tensor() {
        QFETCH(QString, name);
        QFETCH(Dims, shape);
        QFETCH(QString, last_cell);
        const ModelMap map = ModelMap::of(checkpoint_with({name.toStdString()}, shape).tensors);
        const std::size_t last = map.cells.size() - 1;
        QCOMPARE(fmt::format("{}: {} {}", map.cells.size(), map.title_of(last), format_box(map.box_of(last))),
                 last_cell.toStdString());
    }

    void measures_each_cell_as_a_loop_does_however_it_is_cut() {
        for (std::uint64_t seed = 0; seed < 30; ++seed) {
            Dice dice(seed);
            const Dims shape{dice.between(1, 4), dice.between(1, 4), dice.between(2, 5), dice.between(2, 5)};
            std::map<Dims, float> numbers;
            const Array array = array_of_floats(
                seed % 2 == 0 ? "decoder.layers.mlp.experts.experts.linear_fc1.weight"
                              : "params.decoder.layers.moe_block.wo",
                shape, [&](const Dims& index) {
                    return numbers[index] = dice.one_in(40) ? NAN : static_cast<float>(dice.between(-9, 9));
                });
            const CheckpointFigures figures = figures_of_all({scattered(dice, array)});
            QCOMPARE(std::ssize(figures.cells), shape[0] * shape[1]);
            for (std::size_t cell = 0; cell < figures.cells.size(); ++cell) {
                const Cell& place = figures.map->cells[cell];
                const Dims wanted = seed % 2 == 0 ? Dims{place.layer.value_or(-1), place.expert.value_or(-1)}
                                                  : Dims{place.expert.value_or(-1), place.layer.value_or(-1)};
                double sum = 0;
                double squares = 0;
                std::vector<Dims> nans;
                for (const auto& [index, number] : numbers) {
                    if (Dims{index[0], index[1]} != wanted) continue;
                    std::isnan(number) ? nans.push_back(index) : void((sum += number, squares += number * number));
                }
                QCOMPARE(figures.cells[cell].count, shape[2] * shape[3]);
                QCOMPARE(figures.cells[cell].nans, std::ssize(nans));
                QVERIFY(std::abs(figures.cells[cell].sum - sum) +
                            std::abs(figures.cells[cell].norm - std::sqrt(squares)) <
                        1e-5);
                if (nans.empty()) continue;
                const auto found = std::ranges::find(figures.anomalies, cell, &Anomaly::cell);
                QVERIFY(found != figures.anomalies.end() && found->index == nans.front());
                QVERIFY(found->shard && holds(found->shard.value_or(Shard()).box, nans.front()));
            }
        }
    }

    void ranks_outliers_and_spares_what_real_models_have() {
        const auto stack = [](const char* name, const Dims& shape, const std::map<Dims, float>& factors) {
            return tensor_of(array_of_floats(name, shape, [&](const Dims& index) {
                const auto factor = factors.find(Dims(index.begin(), index.begin() + (shape.size() == 4 ? 2 : 1)));
                return (index.back() % 2 == 0 ? 0.02F : -0.03F) * (factor != factors.end() ? factor->second : 1);
            }));
        };
        const CheckpointFigures figures = figures_of_all({
            stack("decoder.layers.self_attention.linear_proj.weight", {6, 4, 4}, {{{0}, 0.2F}, {{3}, 40}}),
            stack("decoder.layers.mlp.experts.experts.linear_fc2.weight", {6, 3, 4, 4}, {{{5, 1}, 0.01F}}),
            stack("decoder.layers.input_layernorm.weight", {6, 16}, {{{0}, 0.1F}, {{2}, 5}}),
            stack("optimizer.state.exp_avg.decoder.layers.mlp.linear_fc1.weight", {6, 4, 4}, {{{2}, 500}}),
        });
        Names titles;
        for (const Anomaly& anomaly : figures.anomalies) titles.push_back(anomaly.title);
        QCOMPARE(titles, (Names{"Layer 5 expert 1 mlp.experts.linear_fc2 is 1/100 of its peers",
                                "Layer 3 self_attention.linear_proj is 40× its peers"}));
    }

    void a_sound_course_is_no_departure() {
        using Curve = std::function<double(int, int)>;
        for (const Curve& curve : std::initializer_list<Curve>{
                 [](int layer, int step) { return 1e-4 * (1 + 0.1 * layer) * step * step; },
                 [](int layer, int step) { return std::hypot(0.02, 1e-3 * (1 + 0.2 * layer) * step * step); },
                 [](int layer, int step) { return 0.02 * (step - 1) * (1 + layer); },
                 [](int layer, int step) { return 0.02 * std::pow(step, layer == 0 ? -0.5 : 0.3); }}) {
            QCOMPARE(PlottedRun(12, curve).departures(), Names());
        }
    }

    void finds_the_step_of_a_departure() {
        const auto with = [](int odd_layer, int from, double factor) {
            return PlottedRun(12, [=](int layer, int step) {
                return 0.02 * (1 + 0.01 * step) *
                       (layer == odd_layer ? std::pow(factor, std::max(0, step - from + 1)) : 1);
            });
        };
        QCOMPARE(with(3, 5, 2.5).departures(), Names{"3@5"});
        QCOMPARE(with(0, 2, 2.5).departures(), Names{"0@2"});
        QCOMPARE(with(7, 12, 2).departures(), Names{"7@12"});
        QCOMPARE(with(4, 6, 1.3).departures(), Names{"4@6"});
        QCOMPARE(with(2, 4, 0.5).departures(), Names{"2@4"});
        const PlottedRun all(8, [](int, int step) { return step < 5 ? 0.02 : 0.05; });
        QCOMPARE(course_of(all.rows, all.steps).last_sound, std::optional<std::size_t>(3));
    }

    void the_search_reads_few_steps() {
        for (int first_bad = 2; first_bad <= 500; first_bad += 83) {
            const PlottedRun run(500, [=](int layer, int step) {
                return 0.02 * std::pow(step, 0.2) * (layer == 1 && step >= first_bad ? 30 : 1);
            });
            std::vector<RunStep> known;
            known.reserve(run.steps.size());
            for (const RunStep& step : run.steps) known.push_back({step.number});
            int reads = 0;
            for (; const auto next = next_to_search(known, course_of(run.rows, known)); ++reads) {
                known[*next] = run.steps[*next];
            }
            QCOMPARE(course_of(run.rows, known).first_departure, std::optional<std::size_t>(first_bad - 1));
            QVERIFY(reads <= 18);
        }
    }
};

SHARDWRIGHT_SUITE(FiguresTest)

}  // namespace shardwright::test

#include "figures_test.moc"
