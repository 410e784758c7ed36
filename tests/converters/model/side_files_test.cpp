#include "core/checkpoint/side_files.h"

#include <algorithm>

#include "converters/model/config_json.h"
#include "converters/model/side_file_kinds.h"
#include "converters/model/tokenizer.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/stages.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

using Contents = std::map<std::string, std::string>;

void write_files(const fs::path& folder, const Contents& files) {
    for (const auto& [name, text] : files) write_file(folder / name, text);
}

Checkpoint open_model_with(const fs::path& folder, const Contents& files, std::string_view format = "safetensors") {
    write(checkpoint_with({"w"}), format, folder / "");
    write_files(folder, files);
    return open_checkpoint(folder);
}

Checkpoint holding(const Contents& files) {
    Checkpoint checkpoint = checkpoint_with({"w"});
    for (const auto& [name, text] : files) checkpoint.side_files.push_back(memory_source(text, name, name));
    return checkpoint;
}

Contents side_files_of(const Checkpoint& checkpoint) {
    Contents files;
    for (const SharedSource& file : checkpoint.side_files) files[file->name()] = file->read_all(1000);
    return files;
}

Contents joined_contents(Contents one, Contents other) {
    one.merge(other);
    return one;
}

Names left_behind(const Checkpoint& checkpoint, Omission::Kind kind) {
    Names names;
    for (const Omission& omission : checkpoint.omissions) {
        if (omission.kind == kind) names.insert(names.end(), omission.names.begin(), omission.names.end());
    }
    std::ranges::sort(names);
    return names;
}

}  // namespace

class SideFilesTest : public QObject {
    Q_OBJECT

private slots:
    void a_models_files_are_known_by_name() {
        for (const char* name : {"config.json",
                                 "params.json",
                                 "quantize_config.json",
                                 "adapter_config.json",
                                 "tiktoken.model",
                                 "tekken.json",
                                 "spiece.model",
                                 "tokenizer.model.v3",
                                 "qwen.tiktoken",
                                 "source.spm",
                                 "merges.txt",
                                 "normalizer.json",
                                 "chat_template.jinja",
                                 "additional_chat_templates/tools.jinja",
                                 "video_preprocessor_config.json",
                                 "modeling_phi3.py",
                                 "LICENSE",
                                 "LICENSE-MODEL",
                                 "MODEL_LICENSE.txt",
                                 "NOTICE",
                                 "USE_POLICY.md",
                                 "README.md",
                                 "README_zh.md"}) {
            QVERIFY2(is_model_side_file(name), name);
        }
        for (const char* name :
             {"hf_token.txt", "token", "tokens.json", "tokenizer_corpus.txt", ".env", "secrets.yaml", "config.yaml",
              "wandb_config.json", "train.py", "data.jsonl", "license.key", "license_key.txt", "README_private.md",
              "train.log", "optimizer.pt", "trainer_state.json", "context/io.json", "model.safetensors"}) {
            QVERIFY2(!is_model_side_file(name), name);
        }
    }

    void strays_stay_behind_in_every_format_data() {
        QTest::addColumn<QString>("format");
        for (const char* format : {"safetensors", "torch", "dcp", "orbax"}) QTest::newRow(format) << format;
    }
    void strays_stay_behind_in_every_format() {
        QFETCH(QString, format);
        const TemporaryFolder folder;
        const Contents own{
            {"config.json", "{}"}, {"LICENSE", "free"}, {"zero_to_fp32.py", ""}, {"zero_to_torch.py", ""}};
        const Contents strays{{"hf_token.txt", ""}, {"data/train.json", ""}, {".env", ""}, {"wandb/run", ""}};
        const Checkpoint model = open_model_with(folder / "m", joined_contents(own, strays), format.toStdString());
        QCOMPARE(side_files_of(model), own);
        QCOMPARE(left_behind(model, Omission::Kind::lost), (Names{"data/", "hf_token.txt"}));
        QCOMPARE(left_behind(model, Omission::Kind::redundant), (Names{".env", "wandb/"}));
    }

    void other_editions_of_a_hub_model_are_no_loss() {
        const TemporaryFolder folder;
        const Checkpoint model = open_model_with(folder / "m", {{".gitattributes", ""},
                                                                {"onnx/model.onnx", ""},
                                                                {"pytorch_model.bin", ""},
                                                                {"tf_model.h5", ""},
                                                                {"flax_model.msgpack", ""},
                                                                {"rust_model.ot", ""},
                                                                {"value_head.safetensors", ""}});
        QCOMPARE(left_behind(model, Omission::Kind::lost), Names{"value_head.safetensors"});
    }

    void code_travels_if_a_config_or_an_import_names_it() {
        const TemporaryFolder folder;
        const Contents own{
            {"config.json", R"({"vision": {"auto_map": {"AutoModel": "org/repo--net.Net", "X": "../outside.X"}}})"},
            {"tokenizer_config.json", R"({"auto_map": {"AutoTokenizer": ["words.Words", null]}})"},
            {"net.py",
             "import train\nfrom .parts.block import Block\nfrom . import (\n  rope,\n)\nfrom ..outside import X"},
            {"parts/block.py", "from ..norm import Norm\nfrom ..net import Net"},
            {"norm.py", ""},
            {"rope.py", ""},
            {"words.py", R"(VOCAB_FILES_NAMES = {"vocab_file": "words.dat", "other": "../outside.py"})"},
            {"words.dat", ""}};
        write_file(folder / "outside.py", "");
        const Checkpoint model =
            open_model_with(folder / "m", joined_contents(own, {{"train.py", ""}, {"parts/notes.txt", ""}}));
        QCOMPARE(side_files_of(model), own);
        QCOMPARE(left_behind(model, Omission::Kind::lost), Names{"parts/notes.txt"});
        QCOMPARE(left_behind(model, Omission::Kind::redundant), Names{"train.py"});
    }

    void what_a_decoder_a_tokenizer_and_lightning_read_travels() {
        const TemporaryFolder folder;
        const Contents own{{"alphabet.json", "{}"},
                           {"language_model/attrs.json", "{}"},
                           {"language_model/5gram.bin", ""},
                           {"tokenization_x.py", "vocab_files_names = dict(vocab_file='words_v2.txt')"},
                           {"words_v2.txt", ""},
                           {"meta.pt", ""}};
        const Contents all = joined_contents(own, {{"language_model/corpus.txt", ""}});
        QCOMPARE(side_files_of(open_model_with(folder / "m", all, "dcp")), own);
    }

    void an_adapter_beside_a_model_stays_behind_whole_and_stops_an_export() {
        const TemporaryFolder folder;
        Checkpoint model = open_model_with(
            folder / "m", {{"config.json", "{}"}, {"adapter_config.json", "{}"}, {"adapter_model.safetensors", ""}});
        QCOMPARE(left_behind(model, Omission::Kind::lost), (Names{"adapter_config.json", "adapter_model.safetensors"}));
        recipes::keep_hf_assets(model);
        QVERIFY(!model.notices.empty() && model.notices.back().code == Code("adapter-unmerged"));
    }

    void modules_travel_with_their_weights_but_never_from_outside() {
        const TemporaryFolder folder;
        write_file(folder / "outside/config.json", "{}");
        const Contents own{
            {"modules.json", fmt::format(R"([{{"path": ""}}, {{"path": "1_Pooling"}}, {{"path": "2_Dense"}},
                {{"path": "3_Normalize"}}, {{"path": "../outside"}}, {{"path": "{}"}}])",
                                         (folder / "outside").string())},
            {"1_Pooling/config.json", "{}"},
            {"2_Dense/config.json", "{}"},
            {"2_Dense/model.safetensors", "dense"}};
        Checkpoint model = open_model_with(folder / "m", joined_contents(own, {{"2_Dense/hf_token.txt", ""}}));
        QCOMPARE(left_behind(model, Omission::Kind::lost), Names{"2_Dense/hf_token.txt"});
        recipes::keep_hf_assets(model);
        write(model, "safetensors", folder / "out/");
        Contents written = snapshot_of(folder / "out");
        written.erase("model.safetensors");
        QCOMPARE(written, own);
    }

    void assets_replace_a_tokenizer_whole() {
        const TemporaryFolder folder;
        const Contents wanted{{"config.json", "{}"}, {"tekken.json", "new"}, {"modeling_x.py", ""}};
        write_files(folder.path(), joined_contents(wanted, {{"hf_token.txt", ""},
                                                            {"README.md", "theirs"},
                                                            {"adapter_config.json", "{}"},
                                                            {"quantize_config.json", "{}"}}));
        Checkpoint model = holding({{"tokenizer.json", "old"},
                                    {"merges.txt", "old"},
                                    {"additional_chat_templates/tools.jinja", "old"},
                                    {"README.md", "ours"}});
        model = after_stage(model, [&](Model& described) { recipes::add_hf_assets(described, folder.path()); });
        QCOMPARE(side_files_of(model), joined_contents(wanted, {{"README.md", "ours"}}));
    }

    void a_processor_gets_the_new_template_too() {
        Checkpoint model = holding({{"preprocessor_config.json", "{}"}, {"chat_template.json", "old"}});
        recipes::take_side_files(model, holding({{"tokenizer_config.json", R"({"chat_template": "new"})"}}).side_files);
        QVERIFY(!side_file(model, "chat_template.json"));
        QCOMPARE(side_files_of(model)["chat_template.jinja"], "new");
    }

    void an_export_takes_the_trainers_tokenizer_only_if_it_has_no_other() {
        const Contents trainers{{"context/words/tokenizer.model", "a"},
                                {"context/words/added_tokens.json", "b"},
                                {"context/io.json", ""},
                                {"trainer_state.json", ""}};
        Checkpoint alone = holding(trainers);
        recipes::keep_hf_assets(alone);
        QCOMPARE(side_files_of(alone), (Contents{{"tokenizer.model", "a"}, {"added_tokens.json", "b"}}));
        Checkpoint both = holding(joined_contents(trainers, {{"tokenizer.json", "c"}}));
        recipes::keep_hf_assets(both);
        QCOMPARE(side_files_of(both), (Contents{{"tokenizer.json", "c"}}));
    }

    void a_special_token_is_found_in_any_vocabulary() {
        using namespace std::string_literals;
        const Contents vocabularies{{"tokenizer.json", R"({"model": {"vocab": [["a", 0], ["b", 0], ["c", 0]]}})"},
                                    {"vocab.json", R"({"c": 2})"},
                                    {"vocab.txt", "a\nb\nc\n"},
                                    {"tokenizer.model", "\n\3\n\1a\n\3\n\1b\n\10\n\1c\25\0\0\0\0"s}};
        for (const auto& vocabulary : vocabularies) {
            const Checkpoint model =
                holding({vocabulary, {"special_tokens_map.json", R"({"eos_token": {"content": "c"}})"}});
            QCOMPARE(recipes::special_token_id(model, "eos_token").value_or(-1), 2);
        }
    }

    void an_edit_of_the_config_keeps_the_rest() {
        const auto edited = [](const char* text, std::optional<std::string_view> value) {
            Checkpoint checkpoint = holding({{"config.json", text}});
            set_in_config(checkpoint, "k", value);
            return side_files_of(checkpoint)["config.json"];
        };
        QCOMPARE(edited(R"({"z": NaN, "k": [1], "a": {"k": "NaN"}, "b": [-Infinity, 100000000000000000000]})", "3"),
                 R"({"z":NaN,"k":3,"a":{"k":"NaN"},"b":[-Infinity,100000000000000000000]})");
        QCOMPARE(edited("{\n  \"e\": 1e-05,\n  \"a\": \"\\u00e9\"\n}\n", "3"),
                 "{\n  \"e\": 1e-05,\n  \"a\": \"\\u00e9\",\n  \"k\": 3\n}\n");
        QCOMPARE(edited(R"({"text_config": {"k": 1}})", "3"), R"({"text_config":{"k":3}})");
        QCOMPARE(edited(R"({"k": {"x": 1}, "a": 1})", std::nullopt), R"({"a":1})");
        QCOMPARE(edited(R"({ "k" : 3, "z": NaN } // as it is)", "3"), R"({ "k" : 3, "z": NaN } // as it is)");
    }

    void each_tower_gets_the_dtype() {
        Model model = Model::of(
            holding({{"config.json", R"({"dtype":"float32","v":{"torch_dtype":"float16"},"q":{"dtype":"int8"}})"}}));
        QVERIFY(config_json::set_dtype(model, "bfloat16"));
        QCOMPARE(side_files_of(model.checkpoint)["config.json"],
                 R"({"dtype":"bfloat16","v":{"torch_dtype":"bfloat16"},"q":{"dtype":"int8"}})");
    }
};

SHARDWRIGHT_SUITE(SideFilesTest)

}  // namespace shardwright::test

#include "side_files_test.moc"
