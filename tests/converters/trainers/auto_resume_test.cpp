// NeMo's AutoResume, row by row, as docs/runs.md numbers them.

#include "tests/converters/trainers/run_folders.h"

namespace shardwright::test {

using runs::Resumption;
using runs::Start;

class AutoResumeTest : public QObject {
    Q_OBJECT

private slots:
    void row_01_a_given_adapter_is_resumed_on_its_base() {
        const RunFolder folder;
        const fs::path base = folder.add_nemo("base");
        const fs::path adapter = folder.add_nemo_adapter("adapter", base);
        const Resumption result = resume({.from = adapter, .restore = base});
        QCOMPARE(result.start, Start::resume);
        QCOMPARE(result.path, adapter);
        QCOMPARE(result.adapter, adapter);
        QCOMPARE(result.base, base);
        QCOMPARE(text_of(result.warnings), "");
    }

    void row_02_a_given_step_is_narrowed_to_its_weights() {
        const RunFolder folder;
        folder.add_nemo("run/m-step=9-last");
        const fs::path given = folder.add_nemo("run/m-step=3");
        const Resumption result = resume({.run = folder / "run", .from = given});
        QCOMPARE(result.path, given);
        QCOMPARE(result.weights, given / "weights");
        QCOMPARE(result.step, 3);
        QVERIFY(result.adapter.empty() && result.base.empty());
    }

    void row_03_any_other_path_is_taken_as_given() {
        const RunFolder folder;
        for (const fs::path& given : {folder.add_dcp("plain"), folder.add_ckpt("model.ckpt")}) {
            const Resumption result = resume({.from = given});
            QCOMPARE(result.path, given);
            QCOMPARE(result.weights, given);
        }
    }

    void row_04_the_run_is_not_looked_at_if_resuming_is_off() {
        const RunFolder run;
        run.add_nemo("m-step=9-last");
        const Resumption result = resume({.run = run.path(), .resume_if_exists = false});
        QCOMPARE(result.start, Start::scratch);
        QVERIFY(result.path.empty());
    }

    void row_05_without_a_run_nothing_is_resumed() {
        QCOMPARE(resume({}).start, Start::scratch);
        VERIFY_MENTIONS(resume({}).reason, "no run");
    }

    void row_06_an_unfinished_end_is_an_error() {
        const RunFolder run;
        run.add_nemo("m-step=5-last");
        run.add_nemo("m-step=9-end");
        run.mark_unfinished("m-step=9-end");
        VERIFY_REFUSED(resume({.run = run.path(), .past_end = true, .ignore_no_checkpoint = true}), "m-step=9-end",
                       "unfinished", "by hand", "m-step=5-last");
    }

    void row_07_an_unfinished_last_is_an_error_although_others_are_finished() {
        const RunFolder run;
        run.add_nemo("m-step=3");
        run.add_nemo("m-step=5-end");
        run.add_nemo("m-step=9-last");
        run.mark_unfinished("m-step=9-last");
        VERIFY_REFUSED(resume({.run = run.path(), .past_end = true, .ignore_no_checkpoint = true}), "m-step=9-last",
                       "unfinished", "newest finished step", "m-step=5-end");
    }

    void row_08_no_checkpoint_may_be_ignored_with_a_warning() {
        const RunFolder folder;

        fs::create_directory(folder / "empty");
        for (const char* run : {"absent", "empty"}) {
            const Resumption result = resume({.run = folder / run, .ignore_no_checkpoint = true});
            QCOMPARE(result.start, Start::scratch);
            VERIFY_MENTIONS(text_of(result.warnings), "nothing to resume from", run);
        }
    }

    void row_09_with_weights_to_restore_there_is_no_warning() {
        const RunFolder folder;
        const Resumption result = resume({.run = folder / "absent", .restore = folder.add_nemo("base")});
        QCOMPARE(result.start, Start::restore);
        QCOMPARE(text_of(result.warnings), "");
    }

    void row_10_no_checkpoint_is_otherwise_an_error() {
        const RunFolder run;
        VERIFY_REFUSED(resume({.run = run.path()}), "nothing to resume from");
    }

    void without_a_last_checkpoint_the_newest_step_is_taken() {
        const RunFolder run;
        run.add_nemo("run/m-step=3");
        const fs::path newest = run.add_nemo("run/m-step=7");
        QCOMPARE(resume({.run = run / "run", .ignore_no_checkpoint = true}).path, newest);
        QCOMPARE(resume({.run = run / "run", .restore = run.add_nemo("base")}).path, newest);
    }

    void row_11_a_complete_run_is_an_error() {
        const RunFolder run;
        run.add_nemo("m-step=9-last");
        run.add_nemo("m-step=9-end");
        VERIFY_REFUSED(resume({.run = run.path(), .ignore_no_checkpoint = true}), "complete", "--past-end");
    }

    void row_12_one_end_is_taken_past_the_end() {
        const RunFolder run;
        const fs::path end = run.add_nemo("m-step=9-end");
        run.add_nemo("m-step=12-last");
        const Resumption result = resume({.run = run.path(), .past_end = true});
        QCOMPARE(result.path, end);
        VERIFY_MENTIONS(passed_over(result), "m-step=12-last", "not the end");
    }

    void row_13_several_ends_are_an_error_unless_they_are_ranks() {
        const RunFolder folder;
        folder.add_nemo("two/m-step=5-end");
        folder.add_nemo("two/m-step=9-end");
        VERIFY_REFUSED(resume({.run = folder / "two", .past_end = true}), "several end", "m-step=5-end",
                       "m-step=9-end");
        folder.add_ckpt("ranks/mp_rank_00/m-end.ckpt");
        folder.add_ckpt("ranks/mp_rank_01/m-end.ckpt");
        QCOMPARE(resume({.run = folder / "ranks", .past_end = true}).path, folder / "ranks/m-end.ckpt");
    }

    void row_14_the_rank_folder_is_cut_from_the_path() {
        for (const std::string stem : {"mp_rank_0", "tp_rank_00_pp_rank_00", "fsdp_shard_0000"}) {
            const RunFolder run;
            for (const char* rank : {"0", "1"}) run.add_ckpt(stem + rank + "/m-step=4-last.ckpt");
            run.add_ckpt(stem + "0/m-step=8-last.ckpt");
            const Resumption result = resume({.run = run.path()});
            QCOMPARE(result.path, run / "m-step=4-last.ckpt");
            VERIFY_MENTIONS(passed_over(result), "m-step=8-last.ckpt", stem + "1", "missing");
            QCOMPARE(resume({.run = run / (stem + "0")}).path, result.path);
        }
    }

    void row_15_of_several_lasts_the_newest_is_taken_with_a_warning() {
        const RunFolder run;
        const fs::path newer = run.add_nemo("a-last");
        make_older(run.add_nemo("b-last"), 1);
        const Resumption result = resume({.run = run.path()});
        QCOMPARE(result.path, newer);
        VERIFY_MENTIONS(result.reason, "by modification time");
        VERIFY_MENTIONS(text_of(result.warnings), "several", "a-last", "b-last");
    }

    void row_16_the_one_finished_last_is_taken_and_newer_steps_are_explained() {
        const RunFolder run;
        const fs::path last = run.add_nemo("checkpoints/m-step=99-last");
        run.add_nemo("checkpoints/m-step=99");
        run.add_nemo("checkpoints/m-step=149");
        run.add_nemo("checkpoints/m-step=149-last");
        run.mark_unfinished("checkpoints/m-step=149-last");
        const auto before = snapshot_of(run.path());
        const Resumption result = resume({.run = run.path()});
        QCOMPARE(result.path, last);
        QCOMPARE(result.step, 99);
        QCOMPARE(result.context, last / "context");
        QCOMPARE(result.tokenizer, last / "context/nemo_tokenizer");
        QCOMPARE(passed_over(result),
                 "m-step=149-last: unfinished: the marker m-step=149-last-unfinished is beside it\n"
                 "m-step=149: it is not a last checkpoint\n");
        QVERIFY(snapshot_of(run.path()) == before);
    }

    void row_17_a_found_adapter_warns_if_the_base_is_not_the_recorded_one() {
        const RunFolder folder;
        const fs::path base = folder.add_nemo("base");
        const fs::path adapter = folder.add_nemo_adapter("run/m-step=9-last", base / "weights");
        const Resumption same = resume({.run = folder / "run", .restore = base / ""});
        QCOMPARE(same.adapter, adapter);
        QCOMPARE(same.base, base);
        QCOMPARE(same.tokenizer, base / "context/nemo_tokenizer");
        QCOMPARE(text_of(same.warnings), "");

        const Resumption other = resume({.run = folder / "run", .restore = folder.add_nemo("other")});
        QCOMPARE(other.base, folder / "other");
        VERIFY_MENTIONS(text_of(other.warnings), "trained on", base.string(), other.base.string());
    }

    void row_18_with_an_adapter_the_found_checkpoint_is_the_base() {
        const RunFolder folder;
        const fs::path last = folder.add_nemo("run/m-step=9-last");
        const fs::path adapter = folder.add_nemo_adapter("adapter", last);
        const Resumption result = resume({.run = folder / "run", .adapter = adapter});
        QCOMPARE(result.path, last);
        QCOMPARE(result.base, last);
        QCOMPARE(result.adapter, adapter);
    }

    void row_19_the_weights_to_restore_may_be_in_the_cache() {
        const RunFolder folder;
        const ScopedVariable cache("NEMO_MODELS_CACHE", folder / "cache");
        const fs::path base = folder.add_nemo("cache/org/model");
        const fs::path adapter = folder.add_nemo_adapter("adapter", "nemo://org/model");
        const Resumption result = resume({.run = folder / "run", .restore = "nemo://org/model", .adapter = adapter});
        QCOMPARE(result.start, Start::restore);
        QCOMPARE(result.path, base);
        QCOMPARE(result.base, base);
        QCOMPARE(result.adapter, adapter);
        QCOMPARE(text_of(result.warnings), "");
    }

    void row_20_from_scratch_names_nothing() {
        const RunFolder run;
        const Resumption result = resume({.run = run.path(), .ignore_no_checkpoint = true});
        QCOMPARE(result.start, Start::scratch);
        QVERIFY(result.path.empty() && result.context.empty() && result.base.empty() && !result.step);
    }
};

SHARDWRIGHT_SUITE(AutoResumeTest)

}  // namespace shardwright::test

#include "auto_resume_test.moc"
