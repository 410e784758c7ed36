#include "tests/app/gui/user.h"

namespace shardwright::test {
namespace {

/// Presses Convert, and then runs the page's command. Gives what the two wrote, and leaves the second at the target.
auto written_both_ways(const User& user) {
    const fs::path target = user.the<QLineEdit>("target").text().toStdString();
    user.click("convert");
    user.wait_for_jobs();
    if (!fs::exists(target)) throw std::runtime_error(user.message("plan summary"));
    const auto by_window = snapshot_of(target);
    fs::remove_all(target);
    const Outcome shell = user.run_command();
    if (shell.status != 0) throw std::runtime_error(shell.err);
    return std::pair(by_window, snapshot_of(target));
}

}  // namespace

class ConvertPageTest : public QObject {
    Q_OBJECT

private slots:
    void a_reshard_writes_what_its_command_line_writes_and_can_be_opened() {
        const TemporaryFolder folder;
        User user;
        user.open(folder.copy(tiny_llama(), "tiny llama"), Page::convert);
        user.type<QSpinBox>("TP", "2");
        const auto [by_window, by_shell] = written_both_ways(user);
        QVERIFY(by_window == by_shell);
        VERIFY_MENTIONS(user.message("plan summary"), "verified");
        QCOMPARE(fingerprint_of(folder / "tiny llama-tp2"), fingerprint_of(tiny_llama()));

        user.click("open result");
        QCOMPARE(user.rows_in("checkpoints"), 2);
        QCOMPARE(user.rows_in("shard table"), 2);
    }

    void every_format_that_can_be_written_is_offered() {
        const User user;
        for (const char* name :
             {"dcp", "megatron-dist", "megatron-legacy", "nemo", "torch", "safetensors", "orbax", "hf", "tunix"}) {
            QVERIFY2(user.the<QComboBox>("format").findData(name) >= 0, name);
        }
    }

    void the_boxes_and_the_text_of_a_layout_follow_each_other_and_are_checked() {
        const TemporaryFolder folder;
        User user;
        user.open(folder.copy(corpus_folder() / "megatron-llama-tp2pp2/ckpt", "run"), Page::convert);
        user.type("layout", "tp=3,dp=2,order=dp-tp");
        QCOMPARE(user.the<QSpinBox>("TP").value(), 3);
        VERIFY_MENTIONS(user.message("plan summary"), "3", "divide");
        QVERIFY(!user.the<QPushButton>("convert").isEnabled());

        user.type("layout", "tp=3");
        user.type<QSpinBox>("PP", "4");
        user.type<QSpinBox>("TP", "");
        QCOMPARE(user.the<QLineEdit>("layout").text(), "pp=4");
        VERIFY_MENTIONS(user.message("plan summary"), "rng");
        QCOMPARE(names_in(folder.path()), Names{"run"});
        user.click("convert");
        user.wait_for_jobs();
        QCOMPARE(fingerprint_of(folder / "run-pp4"), fingerprint_of(corpus_folder() / "megatron-llama-tp1pp4/ckpt"));
    }

    void a_megatron_save_is_exported_for_hugging_face() {
        const TemporaryFolder folder;
        User user;
        user.open(folder.copy(corpus_folder() / "megatron-llama-tp2pp2/ckpt", "run"), Page::convert);
        user.choose("format", "hf");
        QVERIFY(!user.the<QLineEdit>("layout").isVisible());
        const auto [by_window, by_shell] = written_both_ways(user);
        QVERIFY(by_window == by_shell && by_window.contains("config.json"));
        QCOMPARE(fingerprint_of(folder / "run-hf"), fingerprint_of(corpus_folder() / "megatron-hf-llama/ckpt"));
    }

    void names_a_recipe_and_a_vocabulary_reach_the_conversion() {
        const TemporaryFolder folder;
        User user;
        user.open(folder.copy(corpus_folder() / "megatron-vocab131-tp2/ckpt", "run"), Page::convert);
        user.choose("format", "safetensors");
        user.choose("names", "hf");
        user.type<QSpinBox>("vocabulary", "131");
        user.click("more options");
        user.type("recipe", (folder / "absent.json").c_str());
        VERIFY_MENTIONS(user.message("plan summary"), "absent.json");
        user.type("recipe", "");
        VERIFY_MENTIONS(user.command(), "--names hf", "--vocab-size 131");
        const auto [by_window, by_shell] = written_both_ways(user);
        QVERIFY(by_window == by_shell);
        QCOMPARE(open_checkpoint(folder / "run-safetensors").find_tensor("model.embed_tokens.weight")->shape[0], 131);
    }

    void an_earlier_step_is_cut_like_another_checkpoint() {
        const TemporaryFolder folder;
        for (const int step : {1, 2}) {
            const Tensor weight = floats("w", {8, 2}, [step](int i) { return static_cast<float>(step * i); });
            write(checkpoint_of({weight}), "dcp", folder / "run" / fmt::format("step-{}", step));
        }
        saved_by_four_ranks({floats("w", {8, 2}, [](int) { return 0.0F; })}, folder / "model");
        User user;
        user.open(folder / "run", Page::convert);
        user.choose("source", "run / step 1");
        user.type("like", (folder / "model").c_str());
        VERIFY_MENTIONS(user.command(), "--step 1", "--like");
        const auto [by_window, by_shell] = written_both_ways(user);
        QVERIFY(by_window == by_shell);
        QCOMPARE(fingerprint_of(folder / "run-dcp"), fingerprint_of(folder / "run/step-1"));
        QCOMPARE(open_checkpoint(folder / "run-dcp").tensors.front().source->shards().size(), 4U);
    }

    void an_existing_target_keeps_the_button_off() {
        const TemporaryFolder folder;
        write_file(folder / "taken/data", "old");
        User user;
        user.open(tiny_llama(), Page::convert);
        user.type("target", (folder / "taken").c_str());
        VERIFY_MENTIONS(user.message("plan summary"), "already exists");
        QVERIFY(!user.the<QAbstractButton>("convert").isEnabled());
        user.type("target", (folder / "free").c_str());
        QVERIFY(user.the<QAbstractButton>("convert").isEnabled());
    }

    void a_conversion_runs_in_the_background_and_can_be_cancelled() {
        const TemporaryFolder folder;
        write(checkpoint_of({broadcast_tensor("weight", {2000, 8000})}), "dcp", folder / "source");
        User user;
        user.open(folder / "source", Page::convert);
        user.type<QSpinBox>("FSDP", "2000");  // So many files that it is far from done at the second click.
        user.press("convert");
        user.press("cancel");
        user.wait_for_jobs();
        VERIFY_MENTIONS(user.message("plan summary"), "Cancelled");
        QVERIFY(user.the<QAbstractButton>("convert").isEnabled());
        QCOMPARE(names_in(folder.path()), Names{"source"});
    }
};

SHARDWRIGHT_SUITE(ConvertPageTest)

}  // namespace shardwright::test

#include "convert_page_test.moc"
