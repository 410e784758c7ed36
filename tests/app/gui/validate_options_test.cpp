// Validate's options, and the verdict that it leaves under each.

#include "tests/app/gui/validating.h"

namespace shardwright::test {

class ValidateOptionsTest : public QObject {
    Q_OBJECT

private slots:
    void a_flipped_bit_is_found_unless_only_the_index_is_checked() {
        const TemporaryFolder folder;
        const fs::path path = saved_by_four_ranks({sample_weight("w")}, folder / "rotten");
        flip_bit_within(path / "__2_0.distcp", bytes_of(sample_weight("w")).substr(1024, 64));
        User user;
        user.open(path, Page::validate);
        user.click("index only");
        user.click("run");
        QCOMPARE(user.label("validate verdict"), "Passed");
        VERIFY_STATUS(user.run_command(), 0);
        user.click("index only");
        user.click("run");
        QCOMPARE(user.label("validate verdict"), "Failed");
        VERIFY_MENTIONS(user.outline("checks").join('\n').toStdString(), "Checksums", "rank 2", "__2_0.distcp");
    }

    void a_verdict_is_shared_unless_only_a_part_passed_and_expires_with_the_files() {
        const TemporaryFolder folder;
        User user;
        user.open(saved_by_four_ranks({sample_weight("a"), sample_weight("bad", 20)}, folder / "sick"), Page::validate);
        const gui::Workspace& workspace = user.window.workspace();
        const gui::Place place = workspace.current()->place;
        const auto verdict = [&] { return workspace.verdictOn(place, gui::Verdict::Source::validate); };
        user.click("more options");
        user.type("leave out", "bad");
        user.click("run");
        QVERIFY(user.label("validate verdict") == "Passed" && verdict() == nullptr);
        user.type("leave out", "");
        user.click("run");
        QVERIFY(verdict() != nullptr && verdict()->tone == gui::Tone::bad);
        QCOMPARE(verdict()->findings->at(0).tensor, "bad");
        flip_bit_within(folder / "sick/__2_0.distcp", bytes_of(sample_weight("a")).substr(1024, 64));
        User::wait_until([&] { return user.label("validate verdict") == "Out of date"; });
        QVERIFY(verdict() == nullptr);
    }

    void a_pass_under_other_names_is_no_verdict_on_the_whole() {
        User user;
        user.open(corpus_folder() / "megatron-llama-tp2pp2/ckpt", Page::validate);
        const gui::Workspace& workspace = user.window.workspace();
        user.click("more options");
        user.choose("names", "hf");
        user.click("run");
        QVERIFY(user.label("validate verdict").startsWith("Passed"));
        const gui::Verdict* verdict = workspace.verdictOn(workspace.current()->place, gui::Verdict::Source::validate);
        // One from the cache, of an earlier validation of the whole, has no findings.
        QVERIFY(verdict == nullptr || verdict->findings == nullptr);
    }

    void a_harm_is_allowed_by_its_button_for_that_checkpoint() {
        User user;
        user.open(corpus_folder() / "hdf5-storage/model.h5", Page::validate);
        user.click("run");
        QCOMPARE(user.label("validate verdict"), "Failed");
        const auto buttons = user.the<QWidget>("validate summary").findChildren<QPushButton*>();
        QCOMPARE(buttons.size(), 1);
        const std::string flag = buttons.front()->objectName().toStdString();
        user.click(flag.c_str());
        QVERIFY(flag.starts_with("--allow ") && user.command_has(flag));
        user.click("run");
        QVERIFY(user.label("validate verdict").startsWith("Passed"));
        user.open(tiny_llama(), Page::validate);
        QVERIFY(!user.command_has("--allow"));
    }

    void replicas_whose_bytes_differ_are_allowed_by_a_button() {
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(corpus_folder() / "dcp-rank-metadata/ckpt", "ckpt");
        const Checkpoint checkpoint = open_checkpoint(copy);
        const auto has_replicas = [](const Tensor& tensor) { return !tensor.source->replicas().empty(); };
        const Tensor& tensor = *std::ranges::find_if(checkpoint.tensors, has_replicas);
        const Shard& replica = tensor.source->replicas().back();
        const std::string elements = Array{"", tensor.dtype, tensor.shape, bytes_of(tensor)}.part(replica.box);
        const std::string file = replica.file->label();
        std::string content = read_file(file);
        content.at(content.find(elements, replica.offset)) ^= 1;
        write_file(file, content);
        QVERIFY(find_code(open_checkpoint(copy).notices, "replicas-differ") == nullptr);
        User user;
        user.open(copy, Page::validate);
        user.click("run");
        user.click("--allow replicas-differ");
        QVERIFY(user.command_has("--allow replicas-differ"));
        user.click("run");
        QVERIFY(user.message("validate summary").find("replicas-differ") == std::string::npos);
    }

    void a_megatron_save_is_held_against_its_export() {
        User user;
        user.open(corpus_folder() / "megatron-llama-tp2pp2/ckpt", Page::validate);
        user.click("more options");
        user.type("against", (corpus_folder() / "megatron-hf-llama/ckpt").c_str());
        user.click("run");
        QCOMPARE(user.label("validate verdict"), "Failed");
        user.choose("names", "hf");
        user.click("weights only");
        user.click("run");
        QVERIFY2(user.label("validate verdict").startsWith("Passed"), qPrintable(user.outline("checks").join('\n')));
        VERIFY_MENTIONS(user.command(), "--weights-only --names hf");
        user.open(tiny_llama(), Page::validate);
        QVERIFY(!user.command_has("--"));
    }

    void it_is_held_against_another_checkpoint() {
        User user;
        user.open(peft("merged"), Page::validate);
        user.click("more options");
        user.type("against", peft("base").c_str());
        user.click("run");
        QCOMPARE(user.label("validate verdict"), "Failed");
        click_cell(user, row_with(user, "q_proj"), views::CheckModel::link_column);
        VERIFY_MENTIONS(user.label("detail title").toStdString(), "q_proj");
    }
};

SHARDWRIGHT_SUITE(ValidateOptionsTest)

}  // namespace shardwright::test

#include "validate_options_test.moc"
