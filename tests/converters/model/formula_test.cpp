#include "converters/model/formula.h"

#include <nlohmann/json.hpp>

#include "tests/support/dice.h"
#include "tests/support/suite.h"

namespace shardwright::test {

class FormulaTest : public QObject {
    Q_OBJECT

    static Json setting(std::string_view name) {
        static const Json settings = parse_json(
            R"({"hidden": 12, "heads": 5, "zero": 0, "kinds": ["full", "linear"], "pattern": "M*E", "rope.base": 1e4})",
            "settings");
        return settings.value(std::string(name), Json());
    }

private slots:
    /// The values are Python's, but for that of an indexed number.
    void means_what_python_means_data() {
        QTest::addColumn<QString>("value");
        for (const auto& [text, value] : std::initializer_list<std::pair<const char*, const char*>>{
                 {"absent or hidden // heads", "2"},
                 {"zero and absent + 1", "0"},
                 {"hidden / 8", "1.5"},
                 {"hidden / 4", "3.0"},
                 {"-hidden // heads", "-3"},
                 {"-hidden % heads", "3"},
                 {"hidden - heads - 1", "6"},
                 {"-2 ** 2", "-4"},
                 {"4 ** -0.5", "0.5"},
                 {"(1 + heads) * 2", "12"},
                 {"int(hidden * 0.3)", "3"},
                 {"min(hidden, heads) + max(1, True)", "6"},
                 {"kinds[-1] == 'linear'", "true"},
                 {"pattern[1]", "\"*\""},
                 {"len(kinds) + len(pattern)", "5"},
                 {"not 3 in [1, 2] and heads not in []", "true"},
                 {"'a' if zero else 'b' if heads >= 5 else None", "\"b\""},
                 {"rope.base != 10000", "false"},
                 {"absent == None", "true"},
                 {"heads[3]", "5"},
                 {"1e-5 < 1", "true"}}) {
            QTest::newRow(text) << value;
        }
    }
    void means_what_python_means() {
        QFETCH(QString, value);
        QCOMPARE(dump_json(Formula(QTest::currentDataTag()).value(setting)), value.toStdString());
    }

    void refuses_what_is_no_size() {
        for (const char* text : {"", "1 +", "(1", "1 2", "'open", "len(1, 2)", "1 if 2", "$", "absent", "absent * 2",
                                 "kinds[2]", "absent[0]", "1 // zero", "-1", "1 / 2", "kinds", "10 ** 30"}) {
            QVERIFY2(refusal_of([&] { std::ignore = Formula(text).size(setting); }) == "formula", text);
        }
        QCOMPARE(refusal_of([] { std::ignore = Formula(std::string(100'000, '(')); }), "formula");
        VERIFY_MENTIONS(error_of([] { std::ignore = Formula("2 * absent").size(setting); }), "absent is not set");
    }

    void sums_of_products_equal_a_plain_loop() {
        Dice dice(1);
        for (int round = 0; round < 200; ++round) {
            std::string text = "0";
            std::int64_t sum = 0;
            for (std::int64_t terms = dice.between(1, 5); terms > 0; --terms) {
                const bool is_added = dice.one_in(2);
                std::int64_t product = 12;
                text += is_added ? " + hidden" : "-hidden";
                for (std::int64_t factors = dice.between(0, 3); factors > 0; --factors) {
                    const std::int64_t factor = dice.between(0, 99);
                    text += "*" + std::to_string(factor);
                    product *= factor;
                }
                sum += is_added ? product : -product;
            }
            QCOMPARE(Formula(text).value(setting).get<std::int64_t>(), sum);
        }
    }
};

SHARDWRIGHT_SUITE(FormulaTest)

}  // namespace shardwright::test

#include "formula_test.moc"
