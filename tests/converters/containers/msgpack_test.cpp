#include "converters/containers/msgpack/msgpack.h"

#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

SharedSource source_of(const QByteArray& hex) {
    return memory_source(QByteArray::fromHex(hex).toStdString(), "message", "message");
}

Value parsed(const QByteArray& hex) {
    return msgpack::parse(ByteRange::all_of(source_of(hex)));
}

}  // namespace

class MsgpackTest : public QObject {
    Q_OBJECT

private slots:
    void each_encoding_gives_the_value_that_python_unpacks_data() {
        QTest::addColumn<QByteArray>("hex");
        QTest::addColumn<std::string>("value");
        const auto row = [](const char* hex, const std::string& value) {
            QTest::newRow(hex) << QByteArray(hex) << value;
        };
        row("95 7f e0 c0 c2 c3", "[127, -32, None, False, True]");
        row("94 ccff cd0100 ce80000000 cfffffffffffffffff", "[255, 256, 2147483648, 18446744073709551615]");
        row("94 d080 d17fff d2ffff7fff d38000000000000000", "[-128, 32767, -32769, -9223372036854775808]");
        row("92 ca3fc00000 cbc004000000000000", "[1.5, -2.5]");
        row("94 a161 d90162 da000163 db0000000164", "['a', 'b', 'c', 'd']");
        row("dc0002 dd0000000101 90", "[[1], []]");
        row("de0001 a161 df00000001 02 80", "{'a': {2: {}}}");
    }
    void each_encoding_gives_the_value_that_python_unpacks() {
        QFETCH(QByteArray, hex);
        QFETCH(std::string, value);
        QCOMPARE(describe(parsed(hex), 200), value);
        const QByteArray bytes = QByteArray::fromHex(hex);
        for (qsizetype size = 0; size < bytes.size(); ++size) {
            VERIFY_REFUSED(parsed(bytes.first(size).toHex()), "message", "truncated");
        }
    }

    void bytes_and_extensions_stay_in_the_file() {
        const Value list = parsed("93 c50002aabb d5ffaabb c90000000103aa");
        QVERIFY(!msgpack::extension_type(list[0]));
        QCOMPARE(msgpack::extension_type(list[1]), -1);
        QCOMPARE(msgpack::extension_type(list[2]), 3);
        QCOMPARE(list[0].as_blob().offset, 4);
        QCOMPARE(list[1].as_blob().length, 2);
        QCOMPARE(list[2].as_blob().offset, 16);
    }

    void a_malformed_message_is_refused() {
        VERIFY_REFUSED(parsed("c1"), "not valid msgpack");
        VERIFY_REFUSED(parsed("01 02"), "1 bytes follow");
        VERIFY_REFUSED(parsed("ddffffffff 01"), "truncated");
        VERIFY_REFUSED(parsed("c6ffffffff 01"), "truncated");
        VERIFY_REFUSED(parsed(QByteArray("91").repeated(100'000) + "01"), "too deeply");
    }

    void only_a_map_with_a_text_key_is_taken_for_a_tree() {
        for (const char* hex : {"81a16101", "de0001d9016101"}) QVERIFY(msgpack::starts_like_map(*source_of(hex)));
        for (const char* hex : {"", "81", "80028a0a", "89484446", "81a10001", "91a161"}) {
            QVERIFY2(!msgpack::starts_like_map(*source_of(hex)), hex);
        }
    }
};

SHARDWRIGHT_SUITE(MsgpackTest)

}  // namespace shardwright::test

#include "msgpack_test.moc"
