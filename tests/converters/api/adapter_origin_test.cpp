#include "converters/api/adapter_origin.h"

#include "converters/transforms/lora/adapter.h"
#include "tests/support/files.h"
#include "tests/support/suite.h"

namespace shardwright::test {

class AdapterOriginTest : public QObject {
    Q_OBJECT

private slots:
    void only_saves_of_one_adapter_that_add_up_draw_a_warning_data() {
        QTest::addColumn<QString>("first");
        QTest::addColumn<QString>("second");
        QTest::addColumn<double>("first_scale");
        QTest::addColumn<double>("second_scale");
        QTest::addColumn<bool>("warns");
        QTest::newRow("two steps") << "a/checkpoint-1" << "a/checkpoint-2/" << 1.0 << 1.0 << true;
        QTest::newRow("a step and the end") << "a/checkpoint-1" << "a" << 1.0 << 1.0 << true;
        QTest::newRow("by file") << "a/checkpoint-1/adapter_model.bin" << "a/checkpoint-2" << 1.0 << 1.0 << true;
        QTest::newRow("one name") << "a/checkpoint-1/math" << "a/checkpoint-2/math" << 1.0 << 1.0 << true;
        QTest::newRow("two names") << "a/checkpoint-1/math" << "a/checkpoint-1/code" << 1.0 << 1.0 << false;
        QTest::newRow("two runs") << "a/checkpoint-1" << "b/checkpoint-1" << 1.0 << 1.0 << false;
        QTest::newRow("neighbours") << "a" << "b" << 1.0 << 1.0 << false;
        QTest::newRow("an average") << "a/checkpoint-1" << "a/checkpoint-2" << 0.3 << 0.7 << false;
        QTest::newRow("one for another") << "a/checkpoint-1" << "a/checkpoint-2" << -1.0 << 1.0 << false;
    }

    void only_saves_of_one_adapter_that_add_up_draw_a_warning() {
        QFETCH(const QString, first);
        QFETCH(const QString, second);
        QFETCH(const double, first_scale);
        QFETCH(const double, second_scale);
        QFETCH(const bool, warns);
        const TemporaryFolder folder;
        for (const char* step : {"a/checkpoint-1", "a/checkpoint-2", "b/checkpoint-1"}) {
            for (const char* name : {"", "math", "code"}) write_file(folder / step / name / "adapter_model.bin", "-");
        }
        std::vector<lora::Adapter> adapters{{{}, first_scale}, {{}, second_scale}};
        adapters[0].checkpoint.label = folder / first.toStdString();
        adapters[1].checkpoint.label = folder / second.toStdString();
        QCOMPARE(find_code(api::check_origins(adapters), "adapters-of-one-run") != nullptr, warns);
    }
};

SHARDWRIGHT_SUITE(AdapterOriginTest)

}  // namespace shardwright::test

#include "adapter_origin_test.moc"
