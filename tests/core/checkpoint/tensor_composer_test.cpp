#include "core/checkpoint/tensor_composer.h"

#include <numeric>

#include "core/checkpoint/cast.h"
#include "core/checkpoint/permute_rows.h"
#include "core/engine/tile_reader.h"
#include "tests/support/checkpoints.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// An element, and the file that it lies in.
struct Origin {
    std::string bytes;
    const ByteSource* file;
};

/// A lazy tensor, and what each of its elements should be.
struct Tracked {
    Tensor tensor;
    std::map<Dims, Origin> elements;
};

const Shard* only_shard_at(const Tensor& tensor, const Dims& index) {
    const auto shards = tensor.source->shards();
    const auto has_index = [&](const Shard& shard) { return holds(shard.box, index); };
    return std::ranges::count_if(shards, has_index) == 1 ? &*std::ranges::find_if(shards, has_index) : nullptr;
}

/// Half of them are computed: bfloat16 widens to float32 by two zero bytes.
Tracked random_tensor(Dice& dice, const Dims& shape) {
    const bool is_cast = dice.one_in(2);
    Array array = random_array(dice, "t", is_cast ? DType::bfloat16 : DType::float32, shape);
    for (std::size_t i = 1; i < array.bytes.size(); i += 2) array.bytes[i] &= 0x3f;  // No NaN, which a cast may change.
    Tracked made{cast(checkpoint_of({scattered(dice, array)}), DType::float32).tensors.front(), {}};
    for (const Dims& index : indices_in(Box::whole(shape))) {
        made.elements[index] = {std::string(is_cast ? 2 : 0, '\0') + array.element(index),
                                only_shard_at(made.tensor, index)->file.get()};
    }
    return made;
}

Tracked tracked(Tensor tensor, const std::function<Origin(Dims)>& origin_of) {
    Tracked result{std::move(tensor), {}};
    for (const Dims& index : indices_in(Box::whole(result.tensor.shape))) result.elements[index] = origin_of(index);
    return result;
}

Dims shifted(Dims index, const Dims& by, int sign) {
    for (std::size_t axis = 0; axis < index.size(); ++axis) index[axis] += sign * by[axis];
    return index;
}

Tracked after_random_transform(Dice& dice, const Tracked& from) {
    const Dims& shape = from.tensor.shape;
    const Box box = random_box(dice, shape);
    switch (dice.between(0, 4)) {
        case 0:
            return tracked(sliced(from.tensor, box),
                           [&](const Dims& at) { return from.elements.at(shifted(at, box.origin, 1)); });
        case 1: {
            TensorComposer::AxisMap axes(shape.size());
            std::iota(axes.begin(), axes.end(), 0);
            dice.shuffle(axes);
            return tracked(permuted(from.tensor, axes), [&](const Dims& at) {
                Dims index(at.size());
                for (std::size_t axis = 0; axis < at.size(); ++axis) index[axes[axis]] = at[axis];
                return from.elements.at(index);
            });
        }
        case 2:
            return tracked(
                resized(from.tensor, dice.between(0, std::ssize(shape) - 1), dice.between(1, 7)), [&](const Dims& at) {
                    return from.elements.contains(at) ? from.elements.at(at) : Origin{std::string(4, '\0'), nullptr};
                });
        case 3: {
            const Tracked part = random_tensor(dice, box.shape);
            return tracked(overlaid(from.tensor, part.tensor, box.origin), [&](const Dims& at) {
                return holds(box, at) ? part.elements.at(shifted(at, box.origin, -1)) : from.elements.at(at);
            });
        }
        default: {
            Dims order(shape[0] % 2 == 0 ? shape[0] / 2 : shape[0]);
            std::iota(order.begin(), order.end(), 0);
            dice.shuffle(order);
            return tracked(permute_rows(from.tensor, order), [&](Dims at) {
                at[0] = at[0] / std::ssize(order) * std::ssize(order) + order[at[0] % std::ssize(order)];
                return from.elements.at(at);
            });
        }
    }
}

}  // namespace

class TensorComposerTest : public QObject {
    Q_OBJECT

private slots:
    void chains_of_transforms_give_the_elements_and_files_of_a_naive_loop() {
        TileReader reader;
        for (int seed = 0; seed < 200; ++seed) {
            Dice dice(seed);
            Dims shape(dice.between(1, 3));
            for (std::int64_t& extent : shape) extent = dice.between(1, 6);
            Tracked chain = random_tensor(dice, shape);
            for (int step = 0; step < 4; ++step) chain = after_random_transform(dice, chain);

            const Box box = random_box(dice, chain.tensor.shape);
            std::string wanted;
            for (const Dims& index : indices_in(box)) wanted += chain.elements.at(index).bytes;
            const auto found = reader.read(chain.tensor, box);
            QVERIFY2(std::ranges::equal(found, std::as_bytes(std::span(wanted))), QByteArray::number(seed));
            for (const auto& [index, origin] : chain.elements) {
                const Shard* shard = only_shard_at(chain.tensor, index);
                QVERIFY2(shard != nullptr, QByteArray::number(seed));
                QVERIFY2(origin.file != nullptr ? shard->file.get() == origin.file : shard->file->name() == "(padding)",
                         QByteArray::number(seed));
            }
        }
    }

    void refuses_holes_overlaps_and_parts_that_do_not_fit() {
        const Tensor row = broadcast_tensor("row", {4});
        const auto rows_at = [&](const Dims& places) {
            TensorComposer composer(DType::float32, {2, 4});
            for (const std::int64_t place : places) composer.place(row, Box::whole({4}), {place, 0});
            return std::move(composer).finish({"stack", {}});
        };
        QCOMPARE(rows_at({1, 0}).shape, Dims({2, 4}));
        VERIFY_REFUSED(rows_at({1}), "'stack' cannot be made");
        VERIFY_REFUSED(rows_at({1, 1}), "'stack' cannot be made");
        VERIFY_REFUSED(rows_at({2}), "'row'", "does not fit");
        VERIFY_REFUSED(permute_rows(row, {2, 0, 1}), "'row'", "blocks of 3");
    }
};

SHARDWRIGHT_SUITE(TensorComposerTest)

}  // namespace shardwright::test

#include "tensor_composer_test.moc"
