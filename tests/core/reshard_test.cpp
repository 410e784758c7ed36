#include <fmt/format.h>

#include <algorithm>

#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

constexpr std::uint64_t seeds = 60;

/// The axes that one tensor is cut on.
struct Cut {
    std::optional<int> tp;
    std::optional<int> fsdp;
};

struct RandomLayout {
    Mesh mesh;
    std::vector<Cut> cuts;  ///< One for each array.
    std::string rules;
};

std::vector<Array> random_arrays(Dice& dice) {
    std::vector<Array> arrays;
    for (auto count = dice.between(1, 5); count > 0; --count) {
        // Some are larger than the smallest tile, so that bands end inside shards and inside rows.
        Dims shape = dice.one_in(4) ? Dims{dice.between(1, 9), dice.between(300, 700)} : random_shape(dice, 7);
        if (!shape.empty() && dice.one_in(15)) shape.back() = 0;
        const auto dtype = dice.pick<DType>({DType::uint8, DType::bfloat16, DType::float32, DType::int64});
        arrays.push_back(random_array(dice, fmt::format("block.{}.weight", count), dtype, shape));
    }
    return arrays;
}

RandomLayout random_layout(Dice& dice, const std::vector<Array>& arrays) {
    RandomLayout layout{
        Mesh({{"fsdp", static_cast<int>(dice.between(1, 4))}, {"tp", static_cast<int>(dice.between(1, 4))}}), {}, {}};
    const auto json = [](std::optional<int> axis) { return axis ? std::to_string(*axis) : "null"; };
    for (const Array& array : arrays) {
        const auto random_axis = [&]() -> std::optional<int> {
            if (array.shape.empty() || dice.one_in(5)) return std::nullopt;
            return dice.between(0, std::ssize(array.shape) - 1);
        };
        const Cut& cut = layout.cuts.emplace_back(Cut{random_axis(), random_axis()});
        layout.rules += fmt::format(R"({}{{"match": "{}", "tp": {}, "fsdp": {}}})", layout.rules.empty() ? "" : ",",
                                    array.name, json(cut.tp), json(cut.fsdp));
    }
    layout.rules = R"({"rules": [)" + layout.rules + "]}";
    return layout;
}

/// Whether `rank` holds the element at `index`, if each mesh axis cuts as `torch.chunk` does, tp first.
bool rank_holds(int rank, Dims index, Dims shape, const Mesh& mesh, const Cut& cut) {
    const int tp = mesh.size_of("tp");
    for (const auto& [axis, count, wanted] :
         {std::tuple(cut.tp, tp, rank % tp), std::tuple(cut.fsdp, mesh.size_of("fsdp"), rank / tp)}) {
        if (!axis) continue;
        const std::int64_t length = (shape[*axis] + count - 1) / count;
        if (index[*axis] / length != wanted) return false;
        index[*axis] %= length;
        shape[*axis] = std::min(length, shape[*axis] - wanted * length);
    }
    return true;
}

/// What is wrong with how `array` lies in the DCP `folder`, or "". The elements are looked for in the files' bytes.
std::string fault_in(const fs::path& folder, const Tensor& stored, const Array& array, const Mesh& mesh,
                     const Cut& cut) {
    if (stored.dtype != array.dtype || stored.shape != array.shape) return "another dtype or shape";
    const std::vector<Dims> all = indices_in(Box::whole(array.shape));
    std::vector<Dims> seen;
    for (const Shard& shard : stored.source->shards()) {
        std::vector<Dims> held = all;
        std::erase_if(held, [&](const Dims& index) { return !rank_holds(shard.rank, index, array.shape, mesh, cut); });
        if (indices_in(shard.box) != held) return fmt::format("rank {} has {}", shard.rank, format_box(shard.box));
        const std::string item =
            read_file(folder / fmt::format("__{}_0.distcp", shard.rank)).substr(shard.offset, shard.length);
        if (item.find(array.part(shard.box)) == std::string::npos) return "wrong bytes in " + format_box(shard.box);
        seen.insert(seen.end(), held.begin(), held.end());
    }
    std::ranges::sort(seen);
    return seen == all ? "" : "not every element is stored once";
}

EngineOptions random_engine(Dice& dice) {
    return {.threads = static_cast<int>(dice.between(1, 3)), .memory = dice.pick<std::int64_t>({100'000, 64'000'000})};
}

Checkpoint scattered_checkpoint(Dice& dice, const std::vector<Array>& arrays) {
    std::vector<Tensor> tensors;
    tensors.reserve(arrays.size());
    for (const Array& array : arrays) tensors.push_back(scattered(dice, array));
    return checkpoint_of(std::move(tensors));
}

void add_a_row_for_each_seed() {
    QTest::addColumn<std::uint64_t>("seed");
    for (std::uint64_t seed = 0; seed < seeds; ++seed) QTest::newRow(std::to_string(seed).c_str()) << seed;
}

}  // namespace

class ReshardTest : public QObject {
    Q_OBJECT

private slots:
    void any_box_of_any_arrangement_reads_as_a_naive_loop_does_data() { add_a_row_for_each_seed(); }
    void any_box_of_any_arrangement_reads_as_a_naive_loop_does() {
        QFETCH(std::uint64_t, seed);
        Dice dice(seed);
        TileReader reader;
        const auto dtype = dice.pick<DType>({DType::int8, DType::float16, DType::int32, DType::complex128});
        const Array array = random_array(dice, "weight", dtype, random_shape(dice, 8));
        const Tensor tensor = scattered(dice, array);
        for (int round = 0; round < 10; ++round) {
            const Box box = random_box(dice, array.shape);
            const std::string wanted = array.part(box);
            QVERIFY(std::ranges::equal(reader.read(tensor, box), std::as_bytes(std::span(wanted))));
        }
    }

    void each_rank_gets_the_elements_that_a_naive_loop_gives_it_data() { add_a_row_for_each_seed(); }
    void each_rank_gets_the_elements_that_a_naive_loop_gives_it() {
        QFETCH(std::uint64_t, seed);
        Dice dice(seed);
        const TemporaryFolder folder;
        const std::vector<Array> arrays = random_arrays(dice);
        Checkpoint current = scattered_checkpoint(dice, arrays);
        for (const char* step : {"first", "second"}) {
            const RandomLayout layout = random_layout(dice, arrays);
            write(current, "dcp", folder / step, {Layout{layout.mesh, Rules::parse(layout.rules, "rules")}},
                  random_engine(dice));
            current = open_checkpoint(folder / step);
            QCOMPARE(current.tensors.size(), arrays.size());
            for (std::size_t i = 0; i < arrays.size(); ++i) {
                const Tensor* stored = current.find_tensor(arrays[i].name);
                QVERIFY(stored != nullptr);
                QCOMPARE(fault_in(folder / step, *stored, arrays[i], layout.mesh, layout.cuts[i]), "");
            }
        }
    }

    void a_chain_of_formats_keeps_every_byte_data() { add_a_row_for_each_seed(); }
    void a_chain_of_formats_keeps_every_byte() {
        QFETCH(std::uint64_t, seed);
        Dice dice(seed);
        const TemporaryFolder folder;
        const std::vector<Array> arrays = random_arrays(dice);
        Checkpoint current = scattered_checkpoint(dice, arrays);
        Names formats{"dcp", "safetensors", "torch"};
        dice.shuffle(formats);
        for (const std::string& format : formats) {
            ConversionOptions options{.verify = true};
            if (format != "dcp" && dice.one_in(2)) options.max_file_size = dice.between(1, 3000);
            write(current, format, folder / format, options, random_engine(dice));
            current = open_checkpoint(folder / format);
            QCOMPARE(current.tensors.size(), arrays.size());
            for (const Array& array : arrays) QVERIFY(bytes_of(*current.find_tensor(array.name)) == array.bytes);
        }
    }
};

SHARDWRIGHT_SUITE(ReshardTest)

}  // namespace shardwright::test

#include "reshard_test.moc"
