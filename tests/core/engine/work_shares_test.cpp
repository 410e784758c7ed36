#include "core/engine/work_shares.h"

#include <algorithm>

#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

std::int64_t elements_in(const std::vector<TensorPart>& share) {
    std::int64_t elements = 0;
    for (const TensorPart& part : share) elements += std::ssize(indices_in(part.box));
    return elements;
}

}  // namespace

class WorkSharesTest : public QObject {
    Q_OBJECT

private slots:
    void shares_written_one_by_one_make_the_whole() {
        for (int seed = 0; seed < 40; ++seed) {
            Dice dice(seed);
            std::vector<Array> arrays;
            std::vector<Tensor> tensors;
            for (std::int64_t i = dice.between(1, 4); i > 0; --i) {
                arrays.push_back(random_array(dice, fmt::format("t{}", i), DType::int16, random_shape(dice, 7)));
                tensors.push_back(scattered(dice, arrays.back()));
            }
            const TemporaryFolder folder;
            const Conversion conversion(checkpoint_of(tensors), writable_format("dcp"), folder / "out",
                                        {.layout = Layout{Mesh::parse("fsdp=3")}});
            const auto ranks = static_cast<int>(dice.between(1, 9));
            Progress progress;
            const Engine engine({}, progress);
            QVERIFY(conversion
                        .run(engine,
                             [&](const fs::path& staged) {
                                 std::vector<std::string> receipts(ranks);
                                 for (int rank = ranks; rank-- > 0;) {
                                     receipts[rank] = conversion.job().write_share(engine, staged, rank, ranks);
                                 }
                                 return receipts;
                             })
                        .empty());
            const Checkpoint written = open_checkpoint(folder / "out");
            for (const Array& array : arrays) {
                QVERIFY2(bytes_of(*written.find_tensor(array.name)) == array.bytes, qPrintable(QString::number(seed)));
            }
        }
    }

    void a_missing_share_commits_nothing() {
        const TemporaryFolder folder;
        const Conversion conversion(checkpoint_with({"a", "b"}), writable_format("dcp"), folder / "out");
        Progress progress;
        const Engine engine({}, progress);
        const auto only_one = [&](const fs::path& staged) {
            return Names{conversion.job().write_share(engine, staged, 0, 2)};
        };
        VERIFY_REFUSED(conversion.run(engine, only_one), "16 elements short");
        QCOMPARE(names_in(folder.path()), Names());
    }

    void one_large_tensor_keeps_all_ranks_busy() {
        for (const auto& share : work_shares(checkpoint_with({"table"}, {64, 4}), 4)) {
            QCOMPARE(elements_in(share), 64);
        }
    }

    void no_stored_shard_is_read_by_two_ranks() {
        const TemporaryFolder folder;
        write(checkpoint_with({"table"}, {60, 4}), "dcp", folder / "in", {.layout = Layout{Mesh::parse("fsdp=12")}});
        for (const auto& share : work_shares(open_checkpoint(folder / "in"), 5)) {
            QVERIFY(!share.empty());
            for (const TensorPart& part : share) QCOMPARE(part.box.origin[0] % 5, 0);
        }
    }
};

SHARDWRIGHT_SUITE(WorkSharesTest)

}  // namespace shardwright::test

#include "work_shares_test.moc"
