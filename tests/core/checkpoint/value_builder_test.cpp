#include "core/checkpoint/value_builder.h"

#include "converters/containers/pickle/pickler.h"
#include "converters/containers/pickle/unpickle.h"
#include "converters/containers/yaml.h"
#include "converters/shardwright.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

std::string pickled(ValueRef value) {
    pickle::Pickler pickler;
    pickler.value(value);
    return pickler.finish();
}

std::string yaml_as_python(const std::string& text) {
    return describe(read_yaml(*memory_source(text, "a.yaml", "a.yaml")), 1000);
}

}  // namespace

class ValueBuilderTest : public QObject {
    Q_OBJECT

private slots:
    void a_copy_pickles_as_its_original() {
        const Value args = open_checkpoint(corpus_folder() / "megatron-moe-ep2/ckpt").settings;
        ValueBuilder builder;
        const auto root = builder.copy(args);
        QCOMPARE(pickled(std::move(builder).finish(root)), pickled(args));
    }

    void an_edit_keeps_the_class_and_the_other_members() {
        const Value args = open_checkpoint(corpus_folder() / "megatron-moe-ep2/ckpt").settings;
        ValueBuilder builder;
        const auto root = builder.edited(args, {{"num_layers", builder.integer(-7)}, {"note", builder.text("new")}});
        const Value edited = pickle::unpickle(pickled(std::move(builder).finish(root))).root;
        QCOMPARE(edited.type_name(), "Namespace");
        QCOMPARE(edited.plain().size(), args.plain().size() + 1);
        QCOMPARE(edited.attribute("num_layers").as_integer(), -7);
        QCOMPARE(edited.attribute("note").as_string(), "new");
        QCOMPARE(edited.attribute("attention_backend").type_name(), "AttnBackend");
        QCOMPARE(args.attribute("num_layers").as_integer(), 2);
    }

    void a_cycle_stays_one() {
        const Value cycle = pickle::unpickle(std::string("\x80\x02]q\x00h\x00\x61.", 9)).root;
        ValueBuilder builder;
        const auto root = builder.copy(cycle);
        const Value copy = std::move(builder).finish(root);
        QVERIFY(copy[0] == copy && copy != cycle);
    }

    void yaml_gives_typed_values_or_names_its_fault() {
        QCOMPARE(yaml_as_python("a: [1, 1.0e-05, true, null, '2', RMSNorm]\nb: &b {c: False}\nd: *b"),
                 "{'a': [1, 1e-05, True, None, '2', 'RMSNorm'], 'b': {'c': False}, 'd': {'c': False}}");
        VERIFY_REFUSED(yaml_as_python("a: [1"), "a.yaml", "not valid YAML");
        VERIFY_REFUSED(yaml_as_python("a: &a [*a]"), "a.yaml", "nested too deeply");
    }
};

SHARDWRIGHT_SUITE(ValueBuilderTest)

}  // namespace shardwright::test

#include "value_builder_test.moc"
