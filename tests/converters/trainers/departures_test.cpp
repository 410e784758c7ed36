// Where `resume` departs from NeMo's AutoResume on purpose, as docs/runs.md letters the cases.

#include "tests/converters/trainers/run_folders.h"

namespace shardwright::test {

using runs::Resumption;
using runs::Start;

class DeparturesTest : public QObject {
    Q_OBJECT

private slots:
    void a_starting_anew_is_an_ordinary_outcome_and_an_adapter_has_its_own_context() {
        const RunFolder folder;
        const fs::path base = folder.add_nemo("base");
        QCOMPARE(resume({.resume_if_exists = false}).start, Start::scratch);
        QCOMPARE(resume({.restore = base}).context, base / "context");
        const fs::path adapter = folder.add_nemo_adapter("adapter", base);
        fs::create_directory(folder / "context");
        QCOMPARE(resume({.from = adapter}).context, adapter / "context");
    }

    void b_past_the_end_does_not_start_afresh() {
        const RunFolder run;
        const fs::path end = run.add_nemo("m-step=9-end");
        const Resumption result = resume({.run = run.path(), .past_end = true, .ignore_no_checkpoint = true});
        QCOMPARE(result.start, Start::resume);
        QCOMPARE(result.path, end);
    }

    void c_end_and_last_are_whole_words() {
        const RunFolder run;
        run.add_nemo("backend");
        run.add_nemo("m-step=9-blast");
        const fs::path last = run.add_nemo("last");
        QCOMPARE(resume({.run = run.path()}).path, last);
        run.add_nemo("end");
        VERIFY_REFUSED(resume({.run = run.path()}), "complete");
    }

    void d_files_count_too() {
        const RunFolder run;
        const fs::path last = run.add_ckpt("m--val_loss=1.5-step=4-last.ckpt");
        run.add_ckpt("m--val_loss=1.5-step=4-last-EMA.ckpt");
        run.add_ckpt("m--val_loss=1.2-step=8-last.ckpt");
        run.mark_unfinished("m--val_loss=1.2-step=8-last");
        QCOMPARE(resume({.run = run.path()}).path, last);
    }

    void e_only_exact_names_are_rank_folders() {
        const RunFolder folder;
        folder.add_nemo("tp_rank_study/m-step=5-last");
        const fs::path newer = folder.add_nemo("tp_rank_study/m-step=9-last");
        QCOMPARE(resume({.run = folder / "tp_rank_study"}).path, newer);
        folder.add_nemo("mp_rank_study/a-end");
        folder.add_nemo("mp_rank_study/b-end");
        VERIFY_REFUSED(resume({.run = folder / "mp_rank_study", .past_end = true}), "several end");
    }

    void f_progress_counts_before_time() {
        const RunFolder folder;
        const fs::path by_step = folder.add_nemo("a/m--val_loss=1.0-step=100-last");
        make_older(by_step, 1);
        folder.add_nemo("a/m--val_loss=9.0-step=99-last");
        QCOMPARE(resume({.run = folder / "a"}).path, by_step);
        VERIFY_MENTIONS(resume({.run = folder / "a"}).reason, "by step");

        const fs::path by_samples = folder.add_nemo("b/m--val_loss=1.0-epoch=0-consumed_samples=1200.0-last");
        make_older(by_samples, 1);
        folder.add_nemo("b/m--val_loss=9.0-epoch=0-consumed_samples=800.0-last");
        QCOMPARE(resume({.run = folder / "b"}).path, by_samples);
        VERIFY_MENTIONS(resume({.run = folder / "b"}).reason, "by consumed samples");
    }

    void g_a_given_path_must_exist_and_be_finished() {
        const RunFolder folder;
        VERIFY_REFUSED(resume({.from = folder / "absent"}), "--from", "absent");
        const fs::path step = folder.add_nemo("mine");
        folder.mark_unfinished("mine");
        for (const fs::path& given : {step, step / "", step / "weights"}) {
            VERIFY_REFUSED(resume({.from = given}), "mine-unfinished");
        }
        VERIFY_REFUSED(resume({.restore = step}), "--restore", "mine-unfinished");
    }

    void h_the_context_is_that_of_the_chosen_checkpoint() {
        const RunFolder folder;
        folder.add_nemo("run/m-step=9-last");
        const fs::path given = folder.add_nemo("given");
        QCOMPARE(resume({.run = folder / "run", .from = given}).context, given / "context");

        const fs::path old_style = folder.add_dcp("old");
        write_file(old_style / "tokenizer.model", "pieces");
        QCOMPARE(resume({.from = old_style}).context, old_style);
        QCOMPARE(resume({.from = old_style}).tokenizer, old_style);

        fs::remove_all(given / "context/nemo_tokenizer");
        VERIFY_MENTIONS(text_of(resume({.from = given}).warnings), "no tokenizer");
    }

    void i_an_adapter_is_always_honoured_and_has_one_form() {
        const RunFolder folder;
        const fs::path base = folder.add_nemo("base");
        const fs::path adapter = folder.add_nemo_adapter("run/m-step=9-last", base);
        for (const runs::ResumeRequest& request : std::vector<runs::ResumeRequest>{
                 {.from = base, .adapter = adapter},
                 {.restore = base, .adapter = adapter / "weights"},
                 {.run = folder / "absent", .ignore_no_checkpoint = true, .adapter = adapter},
                 {.from = adapter / "weights"},
                 {.run = folder / "run"},
             }) {
            const Resumption result = resume(request);
            QCOMPARE(result.adapter, adapter);
            QCOMPARE(result.base, base);
        }
    }

    void j_the_recorded_base_serves_if_it_exists() {
        const RunFolder folder;
        folder.add_nemo_adapter("run/m-step=9-last", folder / "base");
        VERIFY_REFUSED(resume({.run = folder / "run"}), "adapter", (folder / "base").string(), "--restore");
        const fs::path base = folder.add_nemo("base");
        QCOMPARE(resume({.run = folder / "run"}).base, base);
    }

    void k_a_name_cannot_leave_the_cache() {
        const RunFolder folder;
        const ScopedVariable cache("NEMO_MODELS_CACHE", folder / "cache");
        fs::create_directories(folder / "cache/org");
        const std::string outside = folder.add_nemo("outside");
        for (const std::string& name : Names{outside, "../outside", "org/../../outside", ""}) {
            VERIFY_REFUSED(resume({.restore = "nemo://" + name}), "inside NeMo's cache");
            VERIFY_REFUSED(open_checkpoint("nemo://" + name), "inside NeMo's cache");
        }
    }
};

SHARDWRIGHT_SUITE(DeparturesTest)

}  // namespace shardwright::test

#include "departures_test.moc"
