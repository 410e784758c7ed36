#include "core/base/json.h"

#include <nlohmann/json.hpp>

#include <QScopeGuard>
#include <QStringEncoder>
#include <clocale>
#include <cmath>

#include "converters/containers/python_json.h"
#include "core/base/json_reader.h"
#include "tests/support/files.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// No raw string, since moc would see a comment in it.
constexpr const char* comment_in_a_string = "{\"y\": \"a\\\"//b/*\\\\\", \"x\": 0.5}";

/// A locale of nothing but a decimal comma, since a machine need not have any installed.
void make_comma_locale(const fs::path& folder) {
    write_file(folder / "map", "<code_set_name> TINY\nCHARMAP\n<U002C> \\x2c\n<U002E> \\x2e\nEND CHARMAP\n");
    write_file(folder / "source",
               "LC_NUMERIC\ndecimal_point \"<U002C>\"\nthousands_sep \"<U002E>\"\ngrouping 3\nEND LC_NUMERIC\n");
    std::ignore = run_program("localedef", {"-c", "-f", folder / "map", "-i", folder / "source", folder / "comma"});
}

}  // namespace

class JsonTest : public QObject {
    Q_OBJECT

private slots:
    void both_readers_take_the_same_text_data() {
        QTest::addColumn<QByteArray>("text");
        QTest::addColumn<double>("number");
        const auto row = [](const char* name, const QByteArray& text, double x) { QTest::newRow(name) << text << x; };
        const QString wide = R"({"é😀": 0, "x": 0.5})";
        row("byte-order mark", "\xef\xbb\xbf{\"x\": 0.5}", 0.5);
        row("CRLF", "{\r\n \"x\": 0.5\r\n}\r\n", 0.5);
        row("UTF-16", QStringEncoder(QStringEncoder::Utf16LE, QStringEncoder::Flag::WriteBom).encode(wide), 0.5);
        row("UTF-16 BE", QStringEncoder(QStringEncoder::Utf16BE, QStringEncoder::Flag::WriteBom).encode(wide), 0.5);
        row("NaN", R"({"x": NaN})", NAN);
        row("Infinity", R"({"x":Infinity})", HUGE_VAL);
        row("-Infinity", R"({"y": [NaN,NaN], "x": -Infinity})", -HUGE_VAL);
        row("a quote in a comment", "// 5\" wide\n{/* \" */ \"x\": NaN} // end", NAN);
        row("a comment in a string", comment_in_a_string, 0.5);
        row("a key twice", R"({"x": 0.25, "y": 1, "x": 0.5})", 0.5);
    }

    void both_readers_take_the_same_text() {
        const QFETCH(QByteArray, text);
        const QFETCH(double, number);
        QCOMPARE(parse_json(text.toStdString(), "a.json").at("x").get<double>(), number);
        QCOMPARE(parse_python_json(text.toStdString(), "a.json").find("x").as_real(), number);
    }

    void both_readers_refuse_the_same_text_data() {
        QTest::addColumn<QByteArray>("text");
        QTest::addColumn<QByteArray>("cause");
        const auto row = [](const char* name, const QByteArray& text, const QByteArray& cause) {
            QTest::newRow(name) << text << cause;
        };
        row("empty", "", "not valid JSON");
        row("a digit before NaN", "[1NaN]", "not valid JSON");
        row("a digit after Infinity", "[Infinity1]", "not valid JSON");
        row("an endless comment", "{} /* ", "not valid JSON");
        row("an error after a comment", "/* a\nb */\n[1,]", "line 3");
        row("half a surrogate pair", QByteArray("\xff\xfe\x00\xd8\x31\x00", 6), "UTF-16");
        row("deep arrays", QByteArray(201, '[') + QByteArray(201, ']'), "nested too deeply");
        row("endless objects", QByteArray(R"({"a":)").repeated(100'000), "200 levels");
    }

    void both_readers_refuse_the_same_text() {
        const QFETCH(QByteArray, text);
        const QFETCH(QByteArray, cause);
        VERIFY_REFUSED(parse_json(text.toStdString(), "a.json"), "a.json: ", cause.data());
        VERIFY_REFUSED(parse_python_json(text.toStdString(), "a.json"), "a.json: ", cause.data());
    }

    void a_document_is_as_the_strict_parser_reads_it() {
        const std::string text = R"({"a": [1, -2, 18446744073709551615, 1e3, [], {}, [[null]]], "NaN": "Infinity", )"
                                 R"("b": {"c": true, "": [false, {"d": "e"}]}, "f": 100000000000000000000})";
        QCOMPARE(parse_json(text, "").dump(), Json::parse(text).dump());
        const std::string deepest = std::string(max_json_nesting, '[') + std::string(max_json_nesting, ']');
        QCOMPARE(parse_json(deepest, "").dump(), deepest);
    }

    void a_repeated_key_keeps_its_first_place() {
        const Value dict = parse_python_json(R"({"b": 1, "a": {"c": 2, "c": 3}, "b": 4, "d": 5})", "");
        QCOMPARE(describe(dict, 100), "{'b': 4, 'a': {'c': 3}, 'd': 5}");
    }

    void a_decimal_comma_changes_no_number() {
        const TemporaryFolder folder;
        make_comma_locale(folder.path());
        const std::string before = std::setlocale(LC_NUMERIC, nullptr);
        qputenv("LOCPATH", folder.path().c_str());
        const auto restore = qScopeGuard([&] {
            qunsetenv("LOCPATH");
            std::setlocale(LC_NUMERIC, before.c_str());
        });
        QVERIFY(std::setlocale(LC_NUMERIC, "comma") != nullptr);
        QCOMPARE(std::to_string(0.5), "0,500000");
        QCOMPARE(describe(parse_python_json("[0.5, NaN, -Infinity]", ""), 100), "[0.5, nan, -inf]");
        QCOMPARE(dump_json(parse_json("[0.5, 1234567]", "")), "[0.5,1234567]");
    }

    void output_escapes_what_a_terminal_would_obey() {
        const std::string name = std::string("é\x1b\x7f\xc2\x9b") + '\xe2' + '\x80' + '\xae';
        QCOMPARE(json_string(name), R"("é\u001b\u007f\u009b\u202e")");
    }
};

SHARDWRIGHT_SUITE(JsonTest)

}  // namespace shardwright::test

#include "json_test.moc"
