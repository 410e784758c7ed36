#include "core/checkpoint/tensor_assembly.h"

#include "tests/support/checkpoints.h"
#include "tests/support/suite.h"

namespace shardwright::test {

class TensorAssemblyTest : public QObject {
    Q_OBJECT

private slots:
    void flat_pieces_cut_anywhere_make_the_tensor_again() {
        for (std::uint64_t seed = 0; seed < 200; ++seed) {
            Dice dice(seed);
            const Array whole = random_array(dice, "whole", DType::int16, random_shape(dice, 5));
            TensorAssembly assembly(whole.dtype, whole.shape);
            for (const Box& region : random_tiling(dice, whole.shape)) {
                const std::string flat = whole.part(region);
                for (const Box& cut : random_tiling(dice, {std::ssize(flat) / 2})) {
                    const std::string padded = "before" + flat.substr(2 * cut.origin[0], 2 * cut.shape[0]) + "..";
                    const Tensor piece = scattered(dice, {"piece", whole.dtype, {cut.shape[0] + 4}, padded});
                    assembly.place_flat(piece, {{3}, cut.shape}, region, cut.origin[0]);
                }
            }
            QVERIFY2(bytes_of(std::move(assembly).finish({})) == whole.bytes, std::to_string(seed).c_str());
        }
    }

    void parts_stack_on_new_leading_axes() {
        Dice dice(1);
        const Array top = random_array(dice, "top", DType::float32, {4, 3});
        const Array bottom = random_array(dice, "bottom", DType::float32, {2, 3});
        TensorAssembly assembly(DType::float32, {2, 2, 3});
        assembly.place(scattered(dice, top), {{1, 0}, {2, 3}}, {0, 0, 0});
        assembly.place(scattered(dice, bottom), Box::whole({2, 3}), {1, 0, 0});
        QVERIFY(bytes_of(std::move(assembly).finish({})) == top.part({{1, 0}, {2, 3}}) + bottom.bytes);
    }

    void a_hole_or_a_part_that_does_not_fit_is_an_error() {
        const Tensor piece = checkpoint_with({"piece"}, {4}).tensors[0];
        TensorAssembly assembly(DType::float32, {2, 3});
        VERIFY_REFUSED(assembly.place_flat(piece, Box::whole({4}), Box::whole({2, 3}), 3), "'piece'", "does not fit");
        VERIFY_REFUSED(assembly.place(piece, Box::whole({5}), {0, 0}), "'piece'", "[0:5]");
        assembly.place_flat(piece, Box::whole({4}), Box::whole({2, 3}), 0);
        const Tensor holed = std::move(assembly).finish({});
        VERIFY_REFUSED(bytes_of(holed), "only 4 of its 6");
    }
};

SHARDWRIGHT_SUITE(TensorAssemblyTest)

}  // namespace shardwright::test

#include "tensor_assembly_test.moc"
