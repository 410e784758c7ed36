#include <QCompleter>
#include <QHeaderView>
#include <QJsonDocument>

#include "tests/app/gui/user.h"

namespace shardwright::test {
namespace {

/// Presses Convert, and then runs the page's command. Gives what the two wrote, and leaves the second at the target.
auto written_both_ways(const User& user) {
    const fs::path target = user.target();
    user.click("convert");
    user.wait_for_jobs();
    if (!fs::exists(target)) throw std::runtime_error(user.message("plan summary"));
    const auto by_window = snapshot_of(target);
    fs::remove_all(target);
    const Outcome shell = user.run_command();
    if (shell.status != 0) throw std::runtime_error(shell.err);
    return std::pair(by_window, snapshot_of(target));
}

/// The dtypes, shapes and hashes of a fingerprint, without their names.
QByteArrayList contents_in(const QJsonObject& fingerprint) {
    QByteArrayList contents;
    for (const auto& tensor : fingerprint) contents << QJsonDocument(QJsonArray{tensor}).toJson();
    std::ranges::sort(contents);
    return contents;
}

}  // namespace

class ConvertPageTest : public QObject {
    Q_OBJECT

private slots:
    void it_asks_for_the_goal_once_for_each_checkpoint_or_run() {
        User user;
        user.open(tiny_llama().parent_path() / "tiny-run", Page::convert);
        const QLabel& question = user.the<QLabel>("goal question");
        QVERIFY(question.isVisible() && !user.the<QPushButton>("convert").isVisible());
        VERIFY_MENTIONS(question.text().toStdString(), "tiny-run / step 300");
        user.click("goal export");
        user.click_row("checkpoints", "step 200");
        QVERIFY(!question.isVisible());
        VERIFY_MENTIONS(user.command(), "--to hf", "--step 200");
        user.open(tiny_llama(), Page::convert);
        QVERIFY(question.isVisible());
        user.click_row("checkpoints", "step 100");
        VERIFY_MENTIONS(user.command(), "--to hf", "--step 100");
    }

    void a_reshard_writes_what_its_command_line_writes_and_can_be_opened() {
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(folder.copy(tiny_llama(), "tiny llama"));
        user.type<QSpinBox>("TP", "2");
        const auto [by_window, by_shell] = written_both_ways(user);
        QVERIFY(by_window == by_shell);
        VERIFY_MENTIONS(user.message("plan summary"), "verified");
        QCOMPARE(fingerprint_of(folder / "tiny llama-tp2"), fingerprint_of(tiny_llama()));

        user.click("open result");
        QCOMPARE(user.rows_in("checkpoints"), 2);
        QCOMPARE(user.rows_in("shard table"), 2);
    }

    void every_format_is_written_with_the_real_tools_numbers_data() {
        QTest::addColumn<QString>("format");
        for (const Format& format : api::target_formats()) {
            QTest::newRow(std::string(format.name).c_str()) << std::string(format.name).c_str();
        }
    }

    void every_format_is_written_with_the_real_tools_numbers() {
        QFETCH(QString, format);
        const fs::path source =
            corpus_folder() / (format == "deepspeed" ? "deepspeed-stage2/run" : "megatron-llama-tp2pp2/ckpt");
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(folder.copy(source, "run"));
        user.choose("format", format);
        const fs::path target = user.target();
        user.click("convert");
        user.wait_for_jobs();
        VERIFY_MENTIONS(user.message("plan summary"), "verified");
        // Some formats have names of their own, some stamp their files with the time, and in torch.save the tensors
        // of the random state are entries too.
        const QJsonObject by_window = fingerprint_of(target);
        const fs::path expected =
            format == "hf" || format == "tunix" ? corpus_folder() / "megatron-hf-llama/ckpt" : source;
        fs::path stacked = target;
        if (format == "megatron-fsdp" || format == "tunix") {
            stacked = folder / "stacked";
            VERIFY_STATUS(run_cli({"convert", target, stacked, "--to", format == "tunix" ? "hf" : "megatron-dist"}), 0);
        }
        QVERIFY(std::ranges::includes(contents_in(fingerprint_of(stacked)), contents_in(fingerprint_of(expected))));
        fs::remove_all(target);
        VERIFY_STATUS(user.run_command(), 0);
        QCOMPARE(fingerprint_of(target), by_window);
    }

    void the_devices_are_those_that_the_command_line_takes() {
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(folder.copy(tiny_llama(), "llama"));
        auto& devices = user.the<QComboBox>("device");
        const QModelIndex cuda = devices.model()->index(devices.findData("cuda"), 0);
        const bool has_gpu = run_cli({"stats", tiny_llama(), "--device", "cuda"}).status == 0;
        QCOMPARE(cuda.flags().testFlag(Qt::ItemIsEnabled), has_gpu);
        QCOMPARE(cuda.data(Qt::ToolTipRole).toString().isEmpty(), has_gpu);
        user.choose("device", has_gpu ? "cuda" : "cpu");
        VERIFY_MENTIONS(user.command(), has_gpu ? "--device cuda" : "--device cpu");
        const auto [by_window, by_shell] = written_both_ways(user);
        QVERIFY(by_window == by_shell);
    }

    void the_plan_draws_a_renamed_tensor_that_is_found_by_typing() {
        const TemporaryFolder folder;
        const auto zero = [](int) { return 0.0F; };
        User user;
        user.open_to_convert(
            saved_by_four_ranks({floats("h.0", {8, 8}, zero), floats("h.10", {2, 8}, zero)}, folder / "model"));
        user.type("layout", "fsdp=8");
        user.click("more options");
        user.type("rename", R"(^h\.(\d{1,2})=layer_\1)");
        const auto& after = user.the<views::ShardMap>("planned shards");
        const auto lowest_shard = [&] { return after.shardAt(QPointF(after.width() * 0.5, after.height() * 0.7)); };
        QVERIFY(lowest_shard() > 4U);
        auto& tensors = user.the<QComboBox>("planned tensor");
        tensors.lineEdit()->selectAll();
        QTest::keyClicks(&tensors, "r_1");
        user.key(*tensors.completer()->popup(), Qt::Key_Down);
        user.key(*tensors.completer()->popup(), Qt::Key_Return);
        QCOMPARE(tensors.currentText(), "layer_10");
        QVERIFY(lowest_shard() == 1U);
        const auto [by_window, by_shell] = written_both_ways(user);
        QVERIFY(by_window == by_shell);
        QCOMPARE(fingerprint_of(folder / "model-fsdp8").keys(), (QStringList{"layer_0", "layer_10"}));
    }

    void the_boxes_and_the_text_of_a_layout_follow_each_other_and_are_checked() {
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(folder.copy(corpus_folder() / "megatron-llama-tp2pp2/ckpt", "run"));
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
        QCOMPARE(fingerprint_of(folder / "run-step10-pp4"),
                 fingerprint_of(corpus_folder() / "megatron-llama-tp1pp4/ckpt"));
    }

    void a_megatron_save_is_exported_for_hugging_face() {
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(folder.copy(corpus_folder() / "megatron-llama-tp2pp2/ckpt", "run"));
        user.choose("format", "hf");
        QVERIFY(!user.the<QLineEdit>("layout").isVisible());
        const auto [by_window, by_shell] = written_both_ways(user);
        QVERIFY(by_window == by_shell && by_window.contains("config.json"));
        QCOMPARE(fingerprint_of(folder / "run-step10-hf"), fingerprint_of(corpus_folder() / "megatron-hf-llama/ckpt"));
    }

    void names_a_recipe_and_a_vocabulary_reach_the_conversion() {
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(folder.copy(corpus_folder() / "megatron-vocab131-tp2/ckpt", "run"));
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
        QCOMPARE(open_checkpoint(folder / "run-step10-safetensors").find_tensor("model.embed_tokens.weight")->shape[0],
                 131);
    }

    void an_earlier_step_is_cut_like_another_checkpoint() {
        const TemporaryFolder folder;
        for (const int step : {1, 2}) {
            const Tensor weight = floats("w", {8, 2}, [step](int i) { return static_cast<float>(step * i); });
            write(checkpoint_of({weight}), "dcp", folder / "run" / fmt::format("step-{}", step));
        }
        saved_by_four_ranks({floats("w", {8, 2}, [](int) { return 0.0F; })}, folder / "model");
        User user;
        user.open_to_convert(folder / "run");
        user.choose("source", "run / step 1");
        user.type("like", (folder / "model").c_str());
        VERIFY_MENTIONS(user.command(), "--step 1", "--like");
        const auto [by_window, by_shell] = written_both_ways(user);
        QVERIFY(by_window == by_shell);
        QCOMPARE(fingerprint_of(folder / "run-step1-dcp"), fingerprint_of(folder / "run/step-1"));
        QCOMPARE(open_checkpoint(folder / "run-step1-dcp").tensors.front().source->shards().size(), 4U);
    }

    void ranks_write_the_bytes_that_one_process_does() {
        if (!fs::exists(built_program("shardwright-worker"))) QSKIP("built without MPI");
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(folder.copy(tiny_llama(), "llama"));
        user.type("layout", "fsdp=3");
        VERIFY_STATUS(user.run_command(), 0);
        const auto alone = snapshot_of(folder / "llama-fsdp3");
        fs::remove_all(folder / "llama-fsdp3");
        user.click("more options");
        user.type<QSpinBox>("ranks", "2");
        user.type("launcher", "false");
        VERIFY_MENTIONS(user.command(), "--ranks 2 --launcher false");
        user.click("convert");
        user.wait_for_jobs();
        QCOMPARE(names_in(folder.path()), Names{"llama"});
        user.type("launcher", "");
        user.click("convert");
        user.wait_for_jobs();
        QVERIFY(snapshot_of(folder / "llama-fsdp3") == alone);
    }

    void ranks_do_not_mix_the_save_that_is_open_with_a_later_one() {
        if (!fs::exists(built_program("shardwright-worker"))) QSKIP("built without MPI");
        const TemporaryFolder folder;
        const auto copy_of = [&](const char* step, const char* name) {
            fs::remove(folder.copy(tiny_llama().parent_path() / "tiny-run" / step, name) / "config.json");
            return folder / name;
        };
        User user;
        user.open_to_convert(copy_of("step-100", "last"));
        user.click("more options");
        user.type<QSpinBox>("ranks", "2");
        user.click("verify");
        fs::rename(folder / "last", folder / "earlier");
        copy_of("step-200", "last");
        user.click("convert");
        user.wait_for_jobs();
        VERIFY_MENTIONS(user.message("plan summary"), "has changed since it was opened");
        QCOMPARE(names_in(folder.path()), (Names{"earlier", "last"}));
    }

    void exporting_shows_the_names_files_and_config_that_are_then_written() {
        const TemporaryFolder folder;
        User user;
        user.open(folder.copy(corpus_folder() / "megatron-llama-tp2pp2/ckpt", "run"));
        gui::Workspace& workspace = user.window.workspace();
        workspace.exportModel(workspace.current()->place);
        user.wait();
        QVERIFY(user.the<QPushButton>("goal export").isChecked() && user.the<QTreeView>("planned names").isVisible());
        QVERIFY(!user.the<QComboBox>("format").isVisible() && !user.the<QPushButton>("plan replaces").isVisible());
        const QStringList names = user.outline("planned names");
        QVERIFY(names.contains("args | left out: hf holds weights only"));
        QStringList files;
        for (const QString& row : user.outline("planned files")) files << row.section(" | ", 0, 0);
        const QStringList settings = user.outline("planned config");
        user.type("plan filter", "qkv *.1.*.k_proj.*");
        QCOMPARE(
            user.outline("planned names"),
            QStringList{"decoder.layers.self_attention.linear_qkv.weight | model.layers.1.self_attn.k_proj.weight"});
        QCOMPARE(names_in(folder.path()), Names{"run"});

        user.click("convert");
        user.wait_for_jobs();
        const fs::path target = folder / "run-step10-hf";
        for (const QString& name : fingerprint_of(target).keys()) QCOMPARE(names.filter(" | " + name).size(), 1);
        files.sort();
        QCOMPARE(files, QDir(target).entryList(QDir::Files));
        const QJsonObject config = QJsonDocument::fromJson(read_file(target / "config.json").c_str()).object();
        QVERIFY(settings.contains(QString("hidden_size | %1 | ").arg(config["hidden_size"].toInt())));
        QVERIFY(settings.contains("model_type | \"llama\" | "));
    }

    void the_overviews_button_leads_to_the_layouts() {
        const TemporaryFolder folder;
        User user;
        user.open(folder.copy(corpus_folder() / "megatron-llama-tp2pp2/ckpt", "run"), Page::overview);
        user.click("resume on");
        QVERIFY(user.the<QPushButton>("goal resume").isChecked() && user.the<QTreeView>("layouts").isVisible());
        VERIFY_MENTIONS(user.command(), "--step 10", "--layout tp=2,pp=2 ");
    }

    void the_plan_of_a_trainers_step_copies_its_optimizer_as_the_job_does() {
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(folder.copy(corpus_folder().parent_path() / "trainers/trainer-plain/run", "run"));
        user.type("target", (folder / "out/").c_str());
        Names planned;
        for (const QString& row : user.outline("planned files")) {
            planned.push_back(row.section(" | ", 0, 0).toStdString());
        }
        std::ranges::sort(planned);
        QVERIFY(user.outline("planned names").filter("exp_avg").isEmpty());
        user.click("convert");
        user.wait_for_jobs();
        QCOMPARE(planned, names_in(folder / "out"));
    }

    void an_adapter_beside_its_optimizer_is_still_an_adapter() {
        const TemporaryFolder folder;
        const fs::path step = folder.copy(peft("adapter"), "checkpoint-10");
        for (const char* name : {"optimizer.pt", "trainer_state.json"}) {
            fs::copy_file(corpus_folder().parent_path() / "trainers/trainer-plain/run/checkpoint-10" / name,
                          step / name);
        }
        User user;
        user.open(step);
        const gui::Document& document = *user.window.workspace().current();
        QVERIFY(document.checkpoint().tensors.size() > 2 * document.source().tensors.size());
        QVERIFY(document.looks_like_adapter);
    }

    void resuming_lists_the_layouts_that_divide_the_model() {
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(folder.copy(corpus_folder() / "megatron-llama-tp2pp2/ckpt", "run"));
        user.click("goal resume");
        VERIFY_MENTIONS(user.command(), "--to megatron-dist --layout tp=2,pp=2 ");
        user.type<QSpinBox>("gpus", "8");
        VERIFY_MENTIONS(user.command(), "--layout tp=2,pp=2,dp=2 ");
        user.type<QSpinBox>("gpus", "4");
        QStringList expected;
        for (const auto& layout :
             run_cli({"layouts", folder / "run", "--gpus", "4", "--json"}).json()["layouts"].toArray()) {
            expected << layout.toObject()["layout"].toString();
        }
        QCOMPARE(user.outline("layouts").replaceInStrings(QRegularExpression(" \\|.*"), ""), expected);
        user.the<QTreeView>("layouts").header()->setSortIndicator(1, Qt::DescendingOrder);
        VERIFY_MENTIONS(user.outline("layouts").first().toStdString(), "dp=4 | ");
        user.click_row("layouts", "pp=4");
        QVERIFY(user.outline("planned config").mid(0, 12).contains("args.pipeline_model_parallel_size | 4 | 2"));
        user.click("convert");
        user.wait_for_jobs();
        QCOMPARE(fingerprint_of(folder / "run-step10-pp4"),
                 fingerprint_of(corpus_folder() / "megatron-llama-tp1pp4/ckpt"));

        user.open(folder.copy(peft("base"), "hub"), Page::convert);
        user.click("goal resume");
        VERIFY_MENTIONS(user.command(), "--to dcp --layout fsdp=8 ");
        user.choose("format", "safetensors");
        QVERIFY(user.the<QPushButton>("goal custom").isChecked());
    }

    void resuming_writes_what_the_sources_own_trainer_loads_data() {
        QTest::addColumn<QString>("source");
        QTest::addColumn<QString>("options");
        QTest::newRow("buckets") << "corpus/megatron-optim-dp-reshardable/ckpt" << "--to megatron-dist --layout ";
        QTest::newRow("ZeRO") << "corpus/deepspeed-stage2/run" << "--to deepspeed --layout dp=8 ";
        QTest::newRow("Trainer") << "trainers/trainer-plain/run" << "--to trainer --layout dp=8 ";
        QTest::newRow("Trainer, FSDP") << "trainers/trainer-fsdp/run" << "--to trainer --layout fsdp=8 ";
        QTest::newRow("Trainer, ZeRO") << "trainers/trainer-deepspeed/run" << "--to trainer --layout dp=8 ";
        QTest::newRow("verl") << "trainers/verl-sft/run" << "--to verl --layout fsdp=8 ";
    }

    void resuming_writes_what_the_sources_own_trainer_loads() {
        QFETCH(const QString, source);
        QFETCH(const QString, options);
        const TemporaryFolder folder;
        User user;
        user.open(folder.copy(corpus_folder().parent_path() / source.toStdString(), "run"), Page::convert);
        user.click("goal resume");
        user.type<QSpinBox>("gpus", "8");
        VERIFY_MENTIONS(user.command(), options.toStdString());
        QVERIFY2(user.the<QPushButton>("convert").isEnabled(), user.message("plan summary").c_str());
        user.click("convert");
        user.wait_for_jobs();
        VERIFY_MENTIONS(user.message("plan summary"), "verified");
        const fs::path zeros = user.target() / "global_step10";  // Trainer keeps ZeRO's files beside the weights.
        VERIFY_MENTIONS(run_cli({"ls", fs::exists(zeros) ? zeros : user.target(), "--json"}).out, "exp_avg_sq");
    }

    void an_option_that_a_goal_folds_away_is_a_chip_that_clears_it() {
        User user;
        user.open_to_convert(tiny_llama());
        user.choose("data type", "float16");
        user.click("goal resume");
        QVERIFY(!user.the<QComboBox>("data type").isVisible() && user.command_has("--dtype"));
        VERIFY_MENTIONS(user.the<QPushButton>("set option").text().toStdString(), "Data type: float16");
        user.click("set option");
        QVERIFY(!user.command_has("--dtype"));
    }

    void now_has_the_sizes_before_the_cast() {
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(
            saved_by_four_ranks({floats("w.weight", {8, 10}, [](int) { return 1.0F; })}, folder / "model"));
        user.type("layout", "fsdp=2");
        user.choose("data type", "bfloat16");
        const auto& chart = user.the<views::RankFlowChart>("planned flows");
        QCOMPARE(chart.source().bytes, std::vector<std::int64_t>(4, 2L * 10 * 4));
        QCOMPARE(chart.target().bytes, std::vector<std::int64_t>(2, 4L * 10 * 2));
    }

    void many_ranks_are_drawn_as_their_mesh() {
        User user;
        user.open_to_convert(peft("base"));
        user.choose("format", "dcp");
        user.type("layout", "pp=2,fsdp=16");
        const auto& mesh = user.the<views::RankMesh>("planned ranks");
        QVERIFY(mesh.isVisible() && !user.the<QWidget>("planned flows").isVisible());
        QVERIFY(mesh.rectOf(16).left() == mesh.rectOf(0).left() && mesh.rectOf(16).top() > mesh.rectOf(15).top());
    }

    void the_plan_lists_the_files_that_it_replaces() {
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(peft("base"));
        const fs::path taken = folder.copy(tiny_llama(), "taken");
        user.type("target", taken.c_str());
        QVERIFY(user.rows_in("planned files") > 0 && !user.the<QPushButton>("plan replaces").isVisible());
        user.click("--force");
        user.click("plan replaces");
        QVERIFY(user.the<QTreeView>("replaced files").isVisible());
        QCOMPARE(user.rows_in("replaced files"), std::ssize(snapshot_of(taken)));
        user.click("force");
        QVERIFY(!user.the<QTreeView>("replaced files").isVisible());
    }

    void the_pages_fit_a_small_window_with_all_their_options() {
        User user;
        user.open(peft("base"));
        user.open(peft("adapter"));
        for (const Page page : {Page::convert, Page::merge, Page::validate}) {
            user.go_to(page);
            if (page == Page::convert) user.click("goal custom");
            user.click("more options");
            if (page == Page::validate) {
                user.click("run");
                user.choose("launch", "Host file");
                user.the<QWidget>("timeline").parentWidget()->parentWidget()->parentWidget()->show();
            }
            const QSize least = user.the<QWidget>("copy sbatch").parentWidget()->parentWidget()->minimumSizeHint();
            QVERIFY2(least.width() <= 770 && least.height() <= 440,
                     qPrintable(QString("%1x%2").arg(least.width()).arg(least.height())));
        }
    }

    void a_conversion_runs_in_the_background_and_can_be_cancelled() {
        const TemporaryFolder folder;
        write(checkpoint_of({broadcast_tensor("weight", {2000, 8000})}), "dcp", folder / "source");
        User user;
        user.open_to_convert(folder / "source");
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
