#include <nlohmann/json.hpp>

#include "core/base/json.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

/// A user's family that only gives Gemma 3 another model type must fare as the built-in one does.
class OwnFamilyTest : public QObject {
    Q_OBJECT

    TemporaryFolder folder_;
    const fs::path original_ = corpus_folder() / "../families/gemma3_text/hf";
    const fs::path file_ = folder_ / "twin.json";
    int count_ = 0;

    fs::path next() { return folder_ / std::to_string(++count_) / ""; }

    fs::path twin(const Json& changes = Json::object(), const std::function<void(Checkpoint&)>& edit = {}) {
        Checkpoint model = open_checkpoint(original_);
        if (edit) edit(model);
        fs::path path = next();
        write(model, "safetensors", path);
        Json config = parse_json(read_file(path / "config.json"), "config.json");
        config["model_type"] = "twin";
        config.merge_patch(changes);
        write_file(path / "config.json", config.dump());
        return path;
    }

    Outcome with_family(Names words) {
        words.insert(words.end(), {"--family", file_});
        return run_cli(words);
    }

private slots:
    void initTestCase() { write_file(file_, R"({"model_type": "twin", "extends": "gemma3_text"})"); }

    void it_is_written_alike_data() {
        QTest::addColumn<Names>("options");
        QTest::newRow("hf") << Names{"--to", "hf", "--dtype", "float16", "--vocab-size", "100"};
        QTest::newRow("dcp") << Names{"--to", "dcp", "--layout", "tp=2,pp=2"};
        QTest::newRow("megatron") << Names{"--to", "megatron-dist", "--layout", "tp=2,pp=2"};
        QTest::newRow("nemo") << Names{"--to", "nemo"};
    }

    void it_is_written_alike() {
        QFETCH(const Names, options);
        const auto written = [&](const fs::path& source) {
            Names words{"convert", source, next()};
            words.insert(words.end(), options.begin(), options.end());
            const Outcome outcome = with_family(words);
            if (outcome.status != 0) throw std::runtime_error(outcome.err);
            return std::pair(fingerprint_of(words[2]), totals_of(open_checkpoint(words[2])).shards);
        };
        QVERIFY(written(twin()) == written(original_));
    }

    void its_norms_may_be_zeros() {
        const fs::path model = twin(Json::object(), [](Checkpoint& checkpoint) {
            for (Tensor& tensor : checkpoint.tensors) {
                if (tensor.name != "model.norm.weight") continue;
                tensor = tensor_of({tensor.name, tensor.dtype, tensor.shape, std::string(tensor.byte_count(), '\0')});
            }
        });
        write_file(folder_ / "plain.json",
                   R"({"model_type": "twin", "extends": "gemma3_text", "sizes": {"norm_offset": "0"}})");
        for (const char* command : {"validate", "stats"}) {
            VERIFY_STATUS(with_family({command, model}), 0);
            VERIFY_STATUS(run_cli({command, model, "--family", folder_ / "plain.json"}), 1);
        }
    }

    void its_defaults_count_against_given_assets() {
        const fs::path own = twin({{"rms_norm_eps", 0.5}});
        const fs::path assets = twin({{"rms_norm_eps", nullptr}});
        const fs::path target = next();
        VERIFY_STATUS(with_family({"convert", own, target, "--to", "hf", "--hf-assets", assets}), 0);
        QVERIFY(parse_json(read_file(target / "config.json"), "config.json")["rms_norm_eps"] == 0.5);
        VERIFY_STATUS(with_family({"diff", own, assets}), 1);
    }
};

SHARDWRIGHT_SUITE(OwnFamilyTest)

}  // namespace shardwright::test

#include "own_family_test.moc"
