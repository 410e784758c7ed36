#include "core/base/text.h"

#include <algorithm>

#include "core/base/progress.h"
#include "core/base/units.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

class TextTest : public QObject {
    Q_OBJECT

private slots:
    void numbers_in_names_sort_by_value() {
        Names names{"layers.10.a", "layers.9.b", "layers.100000000000000000000", "layers.9.a", "head"};
        std::ranges::sort(names, natural_less);
        QCOMPARE(names, (Names{"head", "layers.9.a", "layers.9.b", "layers.10.a", "layers.100000000000000000000"}));
    }

    void a_glob_matches_whole_names() {
        QVERIFY(glob_matches("*.q_proj.*", "model.layers.0.q_proj.weight"));
        QVERIFY(glob_matches("layers.[0-3].?", "layers.2.w"));
        QVERIFY(!glob_matches("q_proj", "model.q_proj.weight"));
    }

    void control_sequences_are_spelled_out() {
        QCOMPARE(printable("a\x1b[2Jb\n"), "a\\x1b[2Jb\\x0a");
        QCOMPARE(printable("größe \xff"), "größe \\xff");
        QCOMPARE(printable(std::string("a… ") + '\xe2' + '\x80' + '\xae'), "a… \\xe2\\x80\\xae");
    }

    void what_only_looks_like_utf8_is_spelled_out() {
        QCOMPARE(printable("\xc0\x9b \xe0\x82\x9b \xf0\x80\x80\x9b"), R"(\xc0\x9b \xe0\x82\x9b \xf0\x80\x80\x9b)");
        QCOMPARE(printable("\xed\xa0\x80 \xf4\x90\x80\x80 😀"), R"(\xed\xa0\x80 \xf4\x90\x80\x80 😀)");
    }

    void a_quoted_word_can_be_pasted_into_a_terminal() {
        const std::string word = "é\x1b[201~'\xc2\x9b\xff";
        QCOMPARE(printable(shell_quote(word)), shell_quote(word));
        QCOMPARE(run_program("sh", {"-c", "printf %s " + shell_quote(word)}).out, word);
    }

    void two_letters_suggest_nothing_that_shares_none() { QCOMPARE(suggestion("pt", Names{"hf", "dcp"}), ""); }

    void a_shell_reads_quoted_words_back() {
        for (const std::string word : {"plain", "", "two words", "it's", "*.q_proj.*", "$HOME `id` \\ \"", "a\nb"}) {
            QCOMPARE(run_program("sh", {"-c", "printf '[%s]' " + shell_quote(word)}).out, "[" + word + "]");
        }
    }

    void sizes_are_read_in_both_kinds_of_unit() {
        QCOMPARE(parse_bytes("5G"), 5'000'000'000);
        QCOMPARE(parse_bytes(" 1.5 gb "), 1'500'000'000);
        QCOMPARE(parse_bytes("256MiB"), 268'435'456);
        QCOMPARE(parse_bytes("4096"), 4096);
        for (const char* bad : {"", "G", "-1G", "0", "5X", "1e99", "99999999T"}) {
            VERIFY_REFUSED(parse_bytes(bad), "not a size");
        }
    }

    void sizes_are_shown_with_three_digits() {
        QCOMPARE(format_bytes(512), "512 B");
        QCOMPARE(format_bytes(999'999), "1.00 MB");
        QCOMPARE(format_bytes(16'060'522'496), "16.1 GB");
        QCOMPARE(counted(1, "shard"), "1 shard");
        QCOMPARE(counted(307'200, "shard"), "307,200 shards");
    }

    void progress_gives_the_rate_and_the_time_left() {
        const Progress::Snapshot now{"Writing", 4'000'000'000, 10'000'000'000, 2.0};
        QCOMPARE(now.fraction(), 0.4);
        QCOMPARE(now.describe(), "4.00 GB of 10.0 GB · 2.00 GB/s · 3.0 s left");
    }
};

SHARDWRIGHT_SUITE(TextTest)

}  // namespace shardwright::test

#include "text_test.moc"
