#include "converters/api/options.h"

#include "converters/api/convert.h"
#include "converters/api/diff.h"
#include "converters/api/resume.h"
#include "converters/api/stats.h"
#include "converters/api/validate.h"
#include "core/base/text.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

/// What is typed, and what the report and the status make of it.
class OptionsTest : public QObject {
    Q_OBJECT

    template <typename Request>
    static Names options_with_values() {
        Request request;
        Names names;
        for (const api::Option& row : api::options_of(request)) {
            if (!row.value_name.empty()) names.push_back("--" + row.name);
        }
        return names;
    }

    static Outcome run_shell(const std::string& arguments) {
        return run_program("/bin/sh", {"-c", shell_quote(built_program("shardwright").string()) + " " + arguments});
    }

private slots:
    void an_empty_value_is_an_error_for_every_option() {
        const TemporaryFolder folder;
        const std::vector<std::pair<Names, Names>> commands{
            {{"convert", tiny_llama(), folder / "out"}, options_with_values<api::ConvertRequest>()},
            {{"diff", tiny_llama(), tiny_llama()}, options_with_values<api::DiffRequest>()},
            {{"stats", tiny_llama()}, options_with_values<api::StatsRequest>()},
            {{"validate", tiny_llama()}, options_with_values<api::ValidateRequest>()},
            {{"resume", folder.path(), "--ignore-no-checkpoint"}, options_with_values<api::ResumeRequest>()},
            {{"show", tiny_llama(), "step"}, {"--slice", "--out", "--memory", "--device"}},
        };
        for (const auto& [command, options] : commands) {
            for (const std::string& option : options) {
                Names words = command;
                words.insert(words.end(), {option, ""});
                const Outcome done = run_cli(words);
                VERIFY_STATUS(done, 2);
                VERIFY_MENTIONS(done.err, option, "empty");
            }
        }
        VERIFY_MENTIONS(run_cli({"convert", tiny_llama(), folder / "out", "--dtype=", "--verify"}).err, "empty");
        VERIFY_MENTIONS(run_cli({"convert", tiny_llama(), folder / "out", "--layout", " "}).err, "empty");
        VERIFY_MENTIONS(run_cli({"resume", "", "--ignore-no-checkpoint"}).err, "empty");
        QCOMPARE(names_in(folder.path()), Names());
    }

    void a_requests_arguments_make_the_same_request() {
        api::ConvertRequest request;
        const api::Arguments given{{"to", "hf"},      {"dtype", "bf16"},       {"step", "7"},   {"adapter", "a"},
                                   {"scale", "-0.5"}, {"adapter", "b c"},      {"alpha", "16"}, {"exclude", "x*"},
                                   {"weights-only"},  {"allow", "state-lost"}, {"ranks", "2"},  {"timeout", "9"},
                                   {"force"}};
        for (const api::Argument& argument : given) api::set(api::options_of(request), argument);
        QCOMPARE(api::shell_words_of(request),
                 " --to hf --dtype bf16 --step 7 --adapter a --scale -0.5 --adapter 'b c' --alpha 16 --exclude 'x*' "
                 "--weights-only --allow state-lost --ranks 2 --timeout 9 --force");
    }

    void other_tools_words_get_ours_data() {
        QTest::addColumn<QString>("typed");
        QTest::addColumn<QString>("ours");
        for (const auto& [typed, ours] :
             {std::pair("--dtype=fp8", "scales"), std::pair("--max_shard_size=5GB", "--max-file-size"),
              std::pair("--tp=2", "--layout"), std::pair("--pipeline-model-parallel-size=2", "--layout"),
              std::pair("--overwrite", "--force"), std::pair("--allow=state-lots", "'state-lost'")}) {
            QTest::newRow(typed) << typed << ours;
        }
    }

    void other_tools_words_get_ours() {
        QFETCH(QString, typed);
        QFETCH(QString, ours);
        const Outcome done = run_cli({"convert", tiny_llama(), "unwritten", "--dry-run", typed.toStdString()});
        VERIFY_STATUS(done, 2);
        VERIFY_MENTIONS(done.err, ours.toStdString());
    }

    void a_target_named_for_a_format_that_is_not_written_is_refused() {
        const TemporaryFolder folder;
        for (const char* name : {"out.gguf", "out.ONNX", "out.npz", "out.tar.gz"}) {
            VERIFY_STATUS(run_cli({"convert", tiny_llama(), folder / name}), 2);
        }
        QCOMPARE(names_in(folder.path()), Names());
        VERIFY_STATUS(run_cli({"convert", tiny_llama(), folder / "llama-3.1"}), 0);
    }

    void a_pattern_that_matches_nothing_is_refused_by_every_command() {
        const TemporaryFolder folder;
        for (const Names& command :
             {Names{"ls", tiny_llama()}, Names{"stats", tiny_llama()}, Names{"validate", tiny_llama()},
              Names{"diff", tiny_llama(), tiny_llama()}, Names{"convert", tiny_llama(), folder / "out"}}) {
            for (const char* option : {"--exclude=optimizer*", "--strip-prefix=optimizer", "--rename=optimizer=x"}) {
                Names words = command;
                words.insert(words.end(), {"--exclude", "step", option});
                const Outcome done = run_cli(words);
                VERIFY_STATUS(done, 2);
                VERIFY_MENTIONS(done.err, "optimizer", "--allow pattern-unmatched");
            }
        }
        QCOMPARE(names_in(folder.path()), Names());
        VERIFY_STATUS(run_cli({"ls", tiny_llama(), "--exclude", "optimizer*", "--allow", "pattern-unmatched"}), 0);
    }

    void a_pattern_for_both_sides_need_match_in_only_one() {
        const TemporaryFolder folder;
        VERIFY_STATUS(run_cli({"convert", tiny_llama(), folder / "out", "--exclude", "optim"}), 0);
        const Outcome both = run_cli({"diff", tiny_llama(), folder / "out", "--exclude", "optim"});
        VERIFY_STATUS(both, 0);
        QCOMPARE(both.err, "");
        VERIFY_STATUS(run_cli({"diff", tiny_llama(), folder / "out", "--exclude=optim", "--right-exclude=optim"}), 2);
    }

    void a_refusal_gives_its_remedies_and_an_allowed_harm_is_still_reported() {
        const TemporaryFolder folder;
        Names command{"convert", tiny_llama(), folder / "out", "--to", "safetensors", "--json"};
        const Outcome refused = run_cli(command);
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, "\n  --weights-only ", "\n  --allow state-lost ");

        command.insert(command.end(), {"--allow", "two-saves,state-lost"});
        const Outcome allowed = run_cli(command);
        VERIFY_STATUS(allowed, 0);
        VERIFY_MENTIONS(allowed.err, "warning:", "param_groups");
        const QJsonObject harm = allowed.json()["diagnostics"].toArray().last().toObject();
        QCOMPARE(harm["code"], "state-lost");
        QCOMPARE(harm["severity"], "harm");
        QCOMPARE(harm["remedies"][0]["option"], "weights-only");
    }

    void a_plain_export_says_first_what_happened_and_little_else() {
        const TemporaryFolder folder;
        const std::string command = "convert " +
                                    shell_quote((corpus_folder() / "megatron-llama-tp2pp2/ckpt").string()) + " " +
                                    shell_quote((folder / "out").string()) + " --to hf --force 2>&1";
        const Outcome plain = run_shell(command);
        VERIFY_STATUS(plain, 0);
        QVERIFY2(plain.out.starts_with("Wrote ") && std::ranges::count(plain.out, '\n') <= 5, plain.out.c_str());
        QCOMPARE(plain.out.find("Not in the target"), std::string::npos);
        VERIFY_MENTIONS(plain.out, "by the recipe megatron-llama");
        VERIFY_MENTIONS(run_shell(command + " --verbose").out, "note: Not in the target");
    }

    void the_status_tells_of_the_target_even_if_the_report_is_lost() {
        const TemporaryFolder folder;
        const QJsonObject whole = fingerprint_of(tiny_llama());
        const std::string command = "convert " + shell_quote(tiny_llama().string()) + " " +
                                    shell_quote((folder / "out").string()) + " --force ";
        for (const char* redirection : {">/dev/full", "--json >/dev/full", ">&-", ">&- 2>&- <&-"}) {
            VERIFY_STATUS(run_shell(command + redirection), 0);
            QCOMPARE(fingerprint_of(folder / "out"), whole);
        }
        VERIFY_STATUS(run_shell(command + "--dry-run >/dev/full"), 2);
    }
};

SHARDWRIGHT_SUITE(OptionsTest)

}  // namespace shardwright::test

#include "options_test.moc"
