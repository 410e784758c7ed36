// What is filled in, and above all what is consented to, must not outlive its reason.

#include <QScrollArea>
#include <QScrollBar>
#include <QWindow>

#include "tests/app/gui/user.h"

namespace shardwright::test {
namespace {

/// A step of a LoRA run, as transformers' Trainer saves it.
fs::path save_adapter_step(const TemporaryFolder& folder, int step) {
    fs::create_directories(folder / "lora");
    fs::path saved = folder.copy(peft("adapter"), fmt::format("lora/checkpoint-{}", step));
    write_file(saved / "trainer_state.json", "{}");
    return saved;
}

void save_model_step(const TemporaryFolder& folder, int step) {
    const Tensor weight = floats("w", {8, 2}, [step](int i) { return static_cast<float>(step + i); });
    write(checkpoint_of({weight}), "dcp", folder / "run" / fmt::format("step-{}", step));
}

fs::path run_of_two_steps(const TemporaryFolder& folder) {
    for (const int step : {4000, 8000}) save_model_step(folder, step);
    return folder / "run";
}

/// A notch down, as the window system would send it.
void turn_wheel_over(QWidget& field) {
    QWindow* window = field.window()->windowHandle();
    const QPoint at = field.mapTo(field.window(), field.rect().center());
    QWheelEvent notch(at, window->mapToGlobal(at), {}, {0, -120}, Qt::NoButton, {}, Qt::NoScrollPhase, false);
    QSpontaneKeyEvent::setSpontaneous(&notch);
    qApp->notify(window, &notch);
}

}  // namespace

class FormStateTest : public QObject {
    Q_OBJECT

private slots:
    void a_step_of_an_adapters_run_takes_the_place_of_another() {
        const TemporaryFolder folder;
        for (const int step : {100, 200}) save_adapter_step(folder, step);
        User user;
        user.open(folder.copy(peft("base"), "base"));
        user.open(folder / "lora", Page::merge);
        VERIFY_MENTIONS(user.command(), "checkpoint-200");
        save_adapter_step(folder, 300);
        user.shortcut("F5");
        QVERIFY(user.command_has("checkpoint-300") && !user.command_has("checkpoint-200"));
        user.click("merge");
        user.wait_for_jobs();
        VERIFY_STATUS(run_cli({"diff", folder / "base-merged-step300", peft("merged"), "--atol", "1e-6"}), 0);

        user.type<QDoubleSpinBox>("scale", "0.5");
        user.click_row("checkpoints", "step 100");
        QVERIFY(user.command_has("checkpoint-100") && user.command_has("--scale 0.5"));
        user.open(folder / "lora/checkpoint-200", Page::merge);
        QVERIFY(user.command_has("checkpoint-200") && !user.command_has("--adapter"));
    }

    void an_adapter_that_was_closed_or_removed_stays_out() {
        const TemporaryFolder folder;
        save_adapter_step(folder, 100);
        User user;
        user.open(peft("base"));
        user.open(peft("adapter"));
        user.open(folder / "lora", Page::merge);
        QVERIFY(user.command_has("checkpoint-100"));
        user.click("remove adapter");
        save_adapter_step(folder, 200);
        user.shortcut("F5");
        QVERIFY(!user.command_has("checkpoint-"));
        user.click_row("checkpoints", "adapter");
        user.shortcut("Ctrl+W");
        QCOMPARE(user.the<QLineEdit>("adapter").text(), "");
        QVERIFY(!user.the<QPushButton>("merge").isEnabled());
    }

    void two_steps_of_one_run_draw_a_warning_here_and_on_the_command_line() {
        const TemporaryFolder folder;
        User user;
        user.open(folder.copy(peft("base"), "base"));
        user.open(save_adapter_step(folder, 100), Page::merge);
        user.click("add adapter");
        user.type("adapter", save_adapter_step(folder, 200).c_str());
        QCOMPARE(user.tone_of("verdict", "saves of one adapter"), "warning");
        const Outcome shell = user.run_command("--dry-run");
        VERIFY_MENTIONS(shell.out + shell.err, "saves of one adapter");
    }

    void the_word_that_a_base_is_rewritten_is_not_given_of_the_next() {
        User user;
        user.open(peft("base"));
        user.open(peft("merged"));
        user.open(peft("adapter"), Page::merge);
        user.click("rewritten base");
        QVERIFY(user.command_has("rewritten"));
        user.choose("base", "merged");
        QVERIFY(!user.command_has("rewritten"));
    }

    void consent_to_replace_is_for_one_path_one_source_and_one_write() {
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(run_of_two_steps(folder));
        const auto may_replace = [&] {
            return user.the<QCheckBox>("force").isChecked() || user.command_has("--force");
        };
        user.type("layout", "fsdp=4");
        QCOMPARE(user.target(), folder / "run-step8000-fsdp4");
        user.click("force");
        user.type("layout", "fsdp=2");
        QVERIFY(!may_replace());
        user.click("force");
        user.type("target", (folder / "export").c_str());
        QVERIFY(!may_replace());
        user.click("force");
        user.click_row("checkpoints", "step 4000");
        QVERIFY(!may_replace());
        user.click("convert");
        user.wait_for_jobs();

        user.click_row("checkpoints", "step 8000");
        user.click("force");
        user.type("layout", "fsdp=4");
        QVERIFY(may_replace());
        user.click("convert");
        user.wait_for_jobs();
        QCOMPARE(fingerprint_of(folder / "export"), fingerprint_of(folder / "run/step-8000"));
        QVERIFY(!may_replace());
    }

    void a_typed_target_and_the_step_it_was_typed_for_stay() {
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(run_of_two_steps(folder));
        user.choose("format", "safetensors");
        user.type("target", (folder / "mine").c_str());
        user.click_row("checkpoints", "step 4000");
        save_model_step(folder, 9000);
        user.shortcut("F5");
        QCOMPARE(user.target(), folder / "mine");
        VERIFY_MENTIONS(user.command(), "--step 4000", "--to safetensors");
        user.type("target", "");
        QCOMPARE(user.target(), folder / "run-step4000-safetensors/");
    }

    void no_target_is_proposed_in_a_cache_of_the_hub_data() {
        QTest::addColumn<QString>("opened");
        QTest::addColumn<QString>("current");
        QTest::addColumn<QString>("proposed");
        const QString snapshot = "cache/models--org--tiny/snapshots/0a1b2c";
        QTest::newRow("snapshot") << snapshot << "work" << "work/tiny-merged";
        QTest::newRow("file") << snapshot + "/model.safetensors" << "work" << "work/tiny-model-merged";
        QTest::newRow("through a link") << "link/0a1b2c" << "work" << "work/tiny-merged";
        QTest::newRow("started in the snapshot") << snapshot << snapshot << "home/tiny-merged";
        QTest::newRow("started in the cache") << snapshot << "cache" << "home/tiny-merged";
        QTest::newRow("loose in the cache") << "home/.cache/huggingface/hub/tiny" << "work" << "work/tiny-merged";
    }

    void no_target_is_proposed_in_a_cache_of_the_hub() {
        QFETCH(const QString, opened);
        QFETCH(const QString, current);
        QFETCH(const QString, proposed);
        const TemporaryFolder folder;
        for (const char* model : {"cache/models--org--tiny/snapshots/0a1b2c", "home/.cache/huggingface/hub/tiny"}) {
            fs::create_directories((folder / model).parent_path());
            std::ignore = folder.copy(peft("base"), model);
        }
        fs::create_directory_symlink(folder / "cache/models--org--tiny/snapshots", folder / "link");
        fs::create_directory(folder / "work");
        const auto restore =
            qScopeGuard([before = fs::current_path(), home = qgetenv("HOME"), cache = qgetenv("XDG_CACHE_HOME")] {
                qputenv("XDG_CACHE_HOME", cache);
                fs::current_path(before);
                qputenv("HOME", home);
            });
        for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"}) qunsetenv(name);
        qputenv("HOME", (folder / "home").c_str());
        fs::current_path(folder / current.toStdString());
        User user;
        user.open(folder / opened.toStdString(), Page::merge);
        const fs::path expected = folder / proposed.toStdString();
        QVERIFY2(user.target().native().starts_with(expected.native()), user.target().c_str());
        user.go_to(Page::convert);
        QCOMPARE((user.target() / "").parent_path().parent_path(), expected.parent_path());
    }

    void the_wheel_scrolls_the_form_and_changes_no_field() {
        User user;
        user.open_to_convert(tiny_llama());
        user.click("more options");
        user.type<QSpinBox>("FSDP", "2");
        const std::string before = user.command();
        user.the<QComboBox>("data type").setFocus();
        QWidget* above = &user.the<QComboBox>("format");
        while (qobject_cast<QScrollArea*>(above) == nullptr) above = above->parentWidget();
        QScrollBar* bar = qobject_cast<QScrollArea*>(above)->verticalScrollBar();
        for (const char* name : {"data type", "format", "FSDP", "source"}) {
            bar->setValue(0);
            turn_wheel_over(user.the<QWidget>(name));
            QVERIFY2(bar->value() > 0, name);
        }
        QCOMPARE(user.window.focusWidget()->objectName(), "data type");
        user.wait();
        QCOMPARE(user.command(), before);
    }

    void folded_options_are_counted_and_stay_with_their_checkpoint() {
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(folder.copy(peft("base"), "first"));
        user.click("more options");
        user.type("only", "*.layers.*");
        user.type("rename", "layers=blocks");
        user.click("more options");
        user.type("target", (folder / "mine").c_str());
        VERIFY_MENTIONS(user.the<QPushButton>("more options").text().toStdString(), "2 set");
        const std::string first = user.command();

        user.open_to_convert(folder.copy(peft("merged"), "second"));
        user.click("convert");
        user.wait_for_jobs();
        QCOMPARE(fingerprint_of(user.target()), fingerprint_of(peft("merged")));
        QVERIFY(!fs::exists(folder / "mine"));

        user.click_row("checkpoints", "first");
        QCOMPARE(user.command(), first);
        user.shortcut("Ctrl+W");
        user.open_to_convert(folder / "first");
        QVERIFY(!user.command_has("--include") && !user.command_has("mine"));
    }

    void a_comparisons_options_do_not_pass_to_another_checkpoint() {
        User user;
        user.open(peft("base"));
        user.open(peft("merged"), Page::compare);
        user.click("more options");
        user.type("adapter left", peft("adapter").c_str());
        user.type("only", "*.layers.*");
        user.click("more options");
        const std::string before = user.command();
        user.click_row("checkpoints", "base");
        user.shortcut("F5");
        QCOMPARE(user.command(), before);
        user.open(tiny_llama(), Page::compare);
        QVERIFY(user.command_has("tiny-llama") && !user.command_has("--"));
    }

    void a_validations_folded_options_do_not_pass_to_another_checkpoint() {
        User user;
        user.open(peft("base"), Page::validate);
        user.click("more options");
        user.type("against", peft("merged").c_str());
        QVERIFY(user.command_has("--against"));
        user.type("synthetic", "1MB");
        user.click("more options");
        user.open(tiny_llama(), Page::validate);
        QVERIFY(user.command_has("tiny-llama") && !user.command_has("--"));
    }

    void results_from_before_a_reload_say_so() {
        User user;
        user.open(peft("base"));
        user.open(peft("merged"), Page::compare);
        user.click("compare");
        user.go_to(Page::validate);
        user.click("run");
        QCOMPARE(user.label("validate verdict"), "Passed");
        user.shortcut("F5");
        QCOMPARE(user.label("validate verdict"), "Out of date");
        VERIFY_MENTIONS(user.message("compare summary"), "before merged was reloaded");
    }
};

SHARDWRIGHT_SUITE(FormStateTest)

}  // namespace shardwright::test

#include "form_state_test.moc"
