#include "converters/containers/yaml.h"

#include <nlohmann/json.hpp>

#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

std::string as_python(const QByteArray& text) {
    return describe(read_yaml(*memory_source(text.toStdString(), "a.yaml", "a.yaml")), 1000);
}

void add_columns() {
    QTest::addColumn<QByteArray>("text");
    QTest::addColumn<QByteArray>("outcome");
}

void row(const char* name, const QByteArray& text, const QByteArray& outcome) {
    QTest::newRow(name) << text << outcome;
}

/// Each of twelve anchors has nine aliases of the one before it, between `open` and `close`.
QByteArray multiplied(const QByteArray& seed, const QString& open, const QString& close) {
    QByteArray text = "a0: &a0 " + seed + "\n";
    for (int i = 1; i <= 12; ++i) {
        const QString aliases = QString("*a%1 , ").arg(i - 1).repeated(9);
        text += (QString("a%1: &a%1 ").arg(i) + open + aliases + close + "\n").toUtf8();
    }
    return text;
}

}  // namespace

class YamlTest : public QObject {
    Q_OBJECT

private slots:
    void a_patch_changes_its_path_and_nothing_else() {
        const auto file = memory_source(
            "a: {size: 2, layout: [[x, y]], text: '2', empty: ''}\n"
            "b: &shared {size: 2, pair: !!python/tuple [1, 2], none: ~, list: []}\n"
            "c: *shared\n",
            "a.yaml", "a.yaml");
        const Json patch{{"a", {{"size", 4}, {"layout", nullptr}, {"new", {{"x", true}}}}}, {"c", {{"size", 1}}}};
        const std::string text = patched_yaml(*file, patch);
        QCOMPARE(describe(read_yaml(*memory_source(text, "b.yaml", "b.yaml")), 1000),
                 "{'a': {'size': 4, 'layout': None, 'text': '2', 'empty': '', 'new': {'x': True}}, "
                 "'b': {'size': 2, 'pair': [1, 2], 'none': None, 'list': []}, "
                 "'c': {'size': 1, 'pair': [1, 2], 'none': None, 'list': []}}");
        QVERIFY(text.find("python/tuple") != std::string::npos);
        QCOMPARE(patched_yaml(*file, {{"a", {{"size", 2}}}, {"b", {{"none", nullptr}}}}), file->read_all(1000));
    }

    void scalars_are_spelled_as_pyyaml_reads_them() {
        const Json document{{"a", 1e-6}, {"b", 32.0}, {"c", "1e5"}, {"d", "no"}, {"e", "*-|M"}, {"f", "torch.float32"}};
        QCOMPARE(yaml_text(document), "a: 1.0e-06\nb: 32.0\nc: \"1e5\"\nd: \"no\"\ne: \"*-|M\"\nf: torch.float32\n");
    }

    /// Each outcome is what `yaml.safe_load` gives.
    void it_reads_as_pyyaml_does_data() {
        add_columns();
        row("byte-order mark and CRLF", "\xef\xbb\xbfx: 1\r\ny:\r\n- z\r\n", "{'x': 1, 'y': ['z']}");
        row("UTF-16", QByteArray("\xff\xfex\0:\0 \0z\0", 10), "{'x': 'z'}");
        row("words for booleans", "[yes, Off, 'no', n]", "[True, False, 'no', 'n']");
        row("numbers", "[+5, .inf, -.INF, .NaN, '.inf']", "[5, inf, -inf, nan, '.inf']");
        row("a key twice", "x: 1\ny: 2\nx: 3", "{'x': 3, 'y': 2}");
        row("a merge", "- &a {x: 1, y: 2}\n- {y: 3, <<: *a}", "[{'x': 1, 'y': 2}, {'x': 1, 'y': 3}]");
        row("two merges", "<<: [{x: 1}, {x: 2, y: 3}]", "{'x': 1, 'y': 3}");
        row("a quoted merge key", "'<<': 1", "{'<<': 1}");
    }

    void it_reads_as_pyyaml_does() {
        const QFETCH(QByteArray, text);
        const QFETCH(QByteArray, outcome);
        QCOMPARE(as_python(text), outcome.toStdString());
    }

    void what_would_exhaust_memory_is_refused_data() {
        add_columns();
        row("deep lists", QByteArray(300, '[') + QByteArray(300, ']'), "200 levels");
        row("deeper than the parser goes", QByteArray("- ").repeated(10'000), "200 levels");
        row("endless brackets", QByteArray(1'000'000, '['), "250,000 punctuation marks");
        row("a merge of itself", "&a {<<: *a }", "200 levels");
        row("aliases of a long string", multiplied(QByteArray(100'000, 'x'), "[", "]"), "64 MiB");
        row("aliases of a long key", multiplied("{? " + QByteArray(100'000, 'x') + "}", "[", "]"), "64 MiB");
        row("merges of merges", multiplied("{}", "{<<: [", "]}"), "64 MiB");
    }

    void what_would_exhaust_memory_is_refused() {
        const QFETCH(QByteArray, text);
        const QFETCH(QByteArray, outcome);
        VERIFY_REFUSED(as_python(text), "a.yaml", outcome.data());
    }
};

SHARDWRIGHT_SUITE(YamlTest)

}  // namespace shardwright::test

#include "yaml_test.moc"
