#include "converters/model/layout/model_rules.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

class LayoutsTest : public QObject {
    Q_OBJECT

    static QJsonArray listed(const fs::path& model, const char* gpus) {
        return run_cli({"layouts", model, "--gpus", gpus, "--json"}).json()["layouts"].toArray();
    }

    static Names texts_in(const QJsonArray& layouts) {
        Names texts;
        for (const auto& layout : layouts) texts.push_back(layout.toObject()["layout"].toString().toStdString());
        return texts;
    }

private slots:
    /// It has 2 layers, and 4 heads in 2 groups.
    void only_layouts_that_divide_the_model_are_listed() {
        const fs::path llama = tiny_llama().parent_path() / "tiny-lora/base";
        QCOMPARE(texts_in(listed(llama, "12")), (Names{"dp=12", "pp=2,dp=6", "tp=2,dp=6", "tp=2,pp=2,dp=3"}));
        QCOMPARE(texts_in(listed(llama, "1")), Names{"dp=1"});
        VERIFY_STATUS(run_cli({"layouts", llama}), 2);
    }

    void a_prime_number_of_layers_gets_uneven_stages() {
        const TemporaryFolder folder;
        write(checkpoint_with({"h.0.w", "h.1.w", "h.2.w", "h.3.w", "h.4.w"}), "dcp", folder / "five");
        QCOMPARE(texts_in(listed(folder / "five", "4")),
                 (Names{"dp=4", "pp=2,dp=2,layers=2+3", "pp=4,layers=1+1+2+1"}));
    }

    void the_bytes_are_those_of_the_boxes_that_a_rank_holds() {
        for (const char* name : {"megatron-moe-ep2", "megatron-hf-mixtral", "megatron-tied-tp2pp2"}) {
            const fs::path path = corpus_folder() / name / "ckpt";
            const Checkpoint weights = select(open_checkpoint(path), {.weights_only = true});
            const QJsonArray layouts = listed(path, "4");
            QVERIFY(layouts.size() > 3);
            for (const auto& entry : layouts) {
                const QJsonObject stated = entry.toObject();
                const Layout layout =
                    layout_for(Model::of(weights), Mesh::parse(stated["layout"].toString().toStdString()));
                QCOMPARE(layout.mesh.ranks(), 4);
                std::int64_t most = 0;
                for (int rank = 0; rank < 4; ++rank) {
                    std::int64_t bytes = 0;
                    const auto held = boxes_held(weights, layout, rank);
                    for (std::size_t i = 0; i < held.size(); ++i) {
                        for (const Box& box : held[i]) bytes += volume(box.shape) * width_of(weights.tensors[i].dtype);
                    }
                    most = std::max(most, bytes);
                }
                QCOMPARE(stated["bytes_per_rank"].toInteger(), most);
            }
        }
    }
};

SHARDWRIGHT_SUITE(LayoutsTest)

}  // namespace shardwright::test

#include "layouts_test.moc"
