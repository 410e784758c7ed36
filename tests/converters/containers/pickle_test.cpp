#include <fmt/format.h>

#include "converters/containers/pickle/pickler.h"
#include "converters/containers/pickle/unpickle.h"
#include "core/checkpoint/value_walk.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

using namespace std::string_literals;

/// Python's repr of what tests/fixtures/make/pickle_cases.py saves, with its OrderedDict as a plain dict.
constexpr const char* sample_text =
    R"({'n': [1, -2, 70000, 1180591620717411303424, -1180591620717411303425], 'x': (0.5, None, True), 's': 'größe', 'b': b'\x00\xff', )"
    R"('o': {'a': 1}, 'set': {3}})";

std::string sample_pickle(int protocol) {
    return read_file(corpus_folder() / fmt::format("../pickles/protocol-{}.pkl", protocol));
}

Value written_and_read_again(ValueRef value) {
    pickle::Pickler pickler;
    pickler.value(value);
    return pickle::unpickle(pickler.finish()).root;
}

void walk(ValueRef value) {
    for_each_leaf("root", value, [](const std::string&, ValueRef) {});
}

void add_a_row_for_each_protocol() {
    QTest::addColumn<int>("protocol");
    for (int protocol = 1; protocol <= 5; ++protocol) QTest::addRow("%d", protocol) << protocol;
}

}  // namespace

class PickleTest : public QObject {
    Q_OBJECT

private slots:
    void what_python_wrote_is_read_and_written_again_data() { add_a_row_for_each_protocol(); }
    void what_python_wrote_is_read_and_written_again() {
        QFETCH(int, protocol);
        const Value value = pickle::unpickle(sample_pickle(protocol)).root;
        QCOMPARE(describe(value, 1000), sample_text);
        QCOMPARE(describe(written_and_read_again(value), 1000), sample_text);
    }

    void a_pickle_cut_anywhere_is_refused_data() { add_a_row_for_each_protocol(); }
    void a_pickle_cut_anywhere_is_refused() {
        QFETCH(int, protocol);
        const std::string whole = sample_pickle(protocol);
        for (std::size_t length = 0; length < whole.size(); ++length) {
            VERIFY_REFUSED(pickle::unpickle(whole.substr(0, length)), "pickle");
        }
    }

    void a_call_is_kept_as_data_and_never_made() {
        const TemporaryFolder folder;
        const std::string command = "touch " + (folder / "called").string();
        const Value call =
            pickle::unpickle("cos\nsystem\n(X"s + static_cast<char>(command.size()) + "\0\0\0"s + command + "tR.").root;
        for (const Value& value : {call, written_and_read_again(call)}) {
            QCOMPARE(std::string(value.module_name()), "os");
            QCOMPARE(std::string(value.type_name()), "system");
            QCOMPARE(std::string(value.part(ObjectPart::arguments)[0].as_string()), command);
        }
        QCOMPARE(names_in(folder.path()), Names{});
    }

    void a_list_that_holds_itself_is_kept_but_not_walked() {
        const Value cycle = written_and_read_again(pickle::unpickle("\x80\x02]q\0h\0a."s).root);
        QVERIFY(cycle[0] == cycle);
        QVERIFY(describe(cycle, 40).size() < 100);
        VERIFY_REFUSED(walk(cycle), "itself");
    }

    void shared_parts_stay_shared_and_are_not_multiplied() {
        std::string doubling = "\x80\x02K\x01";
        for (int level = 0; level < 60; ++level) doubling += "2\x86";  // DUP, TUPLE2
        const Value value = written_and_read_again(pickle::unpickle(doubling + ".").root);
        QVERIFY(value[0] == value[1]);
        VERIFY_REFUSED(walk(value), "shared");
    }

    void a_malformed_pickle_is_refused_with_the_cause() {
        VERIFY_REFUSED(pickle::unpickle("\x80\x02\xff."), "opcode");
        VERIFY_REFUSED(pickle::unpickle("\x80\x02"
                                        "a."),
                       "operands");
        VERIFY_REFUSED(pickle::unpickle("\x80\x02h\x07."), "memo");
    }
};

SHARDWRIGHT_SUITE(PickleTest)

}  // namespace shardwright::test

#include "pickle_test.moc"
