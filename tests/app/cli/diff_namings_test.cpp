#include <nlohmann/json.hpp>

#include "core/base/json.h"
#include "tests/support/files.h"
#include "tests/support/matrices.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

class DiffNamingsTest : public QObject {
    Q_OBJECT

    TemporaryFolder folder_;
    int saves_ = 0;
    const Matrix one_ = Matrix::random(1, 4, 4);
    const Matrix other_ = Matrix::random(2, 4, 4);

    std::string save(const std::vector<Array>& arrays, const Json& config = {}) {
        std::vector<Tensor> tensors;
        std::ranges::transform(arrays, std::back_inserter(tensors), tensor_of);
        const fs::path path = folder_ / std::to_string(++saves_);
        write(checkpoint_of(std::move(tensors)), "dcp", path);
        if (!config.is_null()) write_file(path / "config.json", config.dump());
        return path;
    }

    std::string save_llama(const Json& config, const Matrix* head, const std::string& prefix = "") {
        std::vector arrays{one_.array(prefix + "model.embed_tokens.weight"),
                           other_.array(prefix + "model.layers.0.mlp.up_proj.weight")};
        if (head != nullptr) arrays.push_back(head->array(prefix + "lm_head.weight"));
        return save(arrays, config);
    }

    static std::string corpus(const char* name) { return corpus_folder() / name / "ckpt"; }

private slots:
    void wrappers_and_a_prefix_are_taken_off_and_named() {
        const std::string plain = save({one_.array("a.w"), other_.array("b.w")});
        for (const std::string prefix : {"module.", "module._orig_mod.", "net."}) {
            const std::string wrapped =
                save({one_.array(prefix + "a.w"), other_.array(prefix + "b._fsdp_wrapped_module.w")});
            const Outcome compared = run_cli({"diff", wrapped, plain});
            VERIFY_STATUS(compared, 0);
            VERIFY_MENTIONS(compared.out, "left: ", "_fsdp_wrapped_module", prefix.substr(0, 4));
            QCOMPARE(compared.err, "");
        }
        const Outcome short_of_one = run_cli({"diff", plain, save({one_.array("module.a.w")}), "--json"});
        VERIFY_STATUS(short_of_one, 1);
        QCOMPARE(short_of_one.json()["only_left"].toArray(), QJsonArray{"b.w"});
    }

    void two_modules_are_not_taken_for_one() {
        VERIFY_STATUS(run_cli({"diff", save({one_.array("encoder.w")}), save({one_.array("decoder.w")})}), 1);
        VERIFY_STATUS(run_cli({"diff", save({one_.array("h.0.w")}), save({one_.array("h.1.w")})}), 1);
    }

    void names_that_the_user_chose_stay() {
        const std::string path = save({one_.array("a.w")});
        VERIFY_STATUS(run_cli({"diff", path, path, "--left-rename", "^=module."}), 1);
    }

    void a_megatron_save_equals_its_export() {
        const Outcome compared = run_cli({"diff", corpus("megatron-llama-tp2pp2"), corpus("megatron-hf-llama")});
        VERIFY_STATUS(compared, 0);
        VERIFY_MENTIONS(compared.out, "save_pretrained", "bookkeeping");
        QCOMPARE(compared.err.find("warning"), std::string::npos);
    }

    void an_import_equals_its_source_whatever_the_trainer() {
        const std::string source = tiny_llama().parent_path() / "tiny-lora/base";
        for (const Names& how :
             {Names{"--to", "megatron-dist", "--layout", "tp=2"}, Names{"--to", "dcp", "--names", "torchtitan"}}) {
            const fs::path target = folder_ / how.back();
            Names command{"convert", source, target};
            command.insert(command.end(), how.begin(), how.end());
            VERIFY_STATUS(run_cli(command), 0);
            fs::remove(target / "config.json");
            VERIFY_STATUS(run_cli({"diff", source, target}), 0);
        }
    }

    void one_naming_is_compared_as_it_is() {
        const Outcome compared =
            run_cli({"diff", corpus("megatron-vocab131-tp1"), corpus("megatron-vocab131-tp2"), "--json"});
        QVERIFY(compared.json()["matching"].toArray().isEmpty());
        VERIFY_MENTIONS(compared.out, "embedding.word_embeddings.weight");
    }

    void training_state_on_one_side_is_a_difference() {
        const std::string exported = folder_ / "exported";
        VERIFY_STATUS(run_cli({"convert", tiny_llama(), exported, "--to", "hf"}), 0);
        const Outcome compared = run_cli({"diff", tiny_llama(), exported});
        VERIFY_STATUS(compared, 1);
        VERIFY_MENTIONS(compared.err, "--weights-only");
        VERIFY_STATUS(run_cli({"diff", tiny_llama(), exported, "--weights-only"}), 0);
    }

    void fused_experts_are_read_by_the_other_sides_config() {
        Array fused = one_.array("model.layers.0.mlp.experts.down_proj");
        fused.bytes += other_.array().bytes;
        fused.shape = {2, 4, 4};
        const auto saved = [&](const Matrix& first, const Matrix& second) {
            return save({first.array("model.layers.0.block_sparse_moe.experts.0.w2.weight"),
                         second.array("model.layers.0.block_sparse_moe.experts.1.w2.weight")},
                        {{"model_type", "mixtral"}});
        };
        const std::string in_memory = save({fused});
        VERIFY_STATUS(run_cli({"diff", in_memory, saved(one_, other_)}), 0);
        const Outcome exchanged = run_cli({"diff", saved(other_, one_), in_memory});
        VERIFY_STATUS(exchanged, 1);
        VERIFY_MENTIONS(exchanged.out, "Swapped");
    }

    void a_folder_shows_how_its_unknown_family_is_saved() {
        Array fused = one_.array("net.model.layers.0.mlp.experts.down_proj");
        fused.bytes += other_.array().bytes;
        fused.shape = {2, 4, 4};
        const std::string in_memory =
            save({fused, one_.array("net.model.embed_tokens.weight"), one_.array("net.lm_head.weight")});
        const fs::path saved = folder_ / "unknown/";
        write(checkpoint_of({tensor_of(one_.array("model.layers.0.mlp.experts.0.down_proj.weight")),
                             tensor_of(other_.array("model.layers.0.mlp.experts.1.down_proj.weight")),
                             tensor_of(one_.array("model.embed_tokens.weight"))}),
              "safetensors", saved);
        write_file(saved / "config.json", R"({"model_type": "undescribed"})");
        VERIFY_STATUS(run_cli({"diff", in_memory, saved}), 0);
    }

    void a_save_of_bridge_equals_its_source() {
        const fs::path family = corpus_folder() / "../families/nemotron_h";
        VERIFY_STATUS(run_cli({"diff", family / "megatron", family / "hf"}), 0);
    }

    void a_head_counts_once_only_if_it_is_the_embedding_and_may_be_absent() {
        const Json tied{{"model_type", "llama"}, {"tie_word_embeddings", true}};
        const Json untied{{"model_type", "llama"}, {"tie_word_embeddings", false}};
        const std::string headless = save_llama(tied, nullptr);
        VERIFY_STATUS(run_cli({"diff", headless, save_llama(tied, &one_)}), 0);
        VERIFY_STATUS(run_cli({"diff", save_llama({}, &one_, "module."), headless}), 0);
        VERIFY_STATUS(run_cli({"diff", save_llama(tied, &other_), headless}), 1);
        VERIFY_STATUS(run_cli({"diff", save_llama(untied, &one_), save_llama(untied, nullptr)}), 1);
        VERIFY_STATUS(run_cli({"diff", headless, save_llama(untied, nullptr)}), 1);
    }

    void settings_count_by_what_they_mean() {
        const std::string base = save_llama({{"model_type", "llama"}}, &other_);
        const auto with_base = [&](double theta) {
            const Json rope{{"rope_type", "default"}, {"rope_theta", theta}};
            return save_llama({{"model_type", "llama"}, {"rope_parameters", rope}, {"use_cache", false}}, &other_);
        };
        VERIFY_STATUS(run_cli({"diff", base, with_base(10000)}), 0);
        const std::string longer = with_base(500000);
        const Outcome compared = run_cli({"diff", base, longer, "--hf-assets", base + "/config.json", "--json"});
        VERIFY_STATUS(compared, 1);
        QCOMPARE(compared.json()["settings"].toArray().at(0)["name"].toString(), "rope_theta");
        VERIFY_MENTIONS(run_cli({"diff", base, longer}).out, "They differ", "config.rope_theta", "500000");
        VERIFY_STATUS(run_cli({"diff", base, longer, "--tensors-only"}), 0);
        VERIFY_STATUS(run_cli({"diff", base, longer, "--include", "lm_head.*"}), 0);
    }
};

SHARDWRIGHT_SUITE(DiffNamingsTest)

}  // namespace shardwright::test

#include "diff_namings_test.moc"
