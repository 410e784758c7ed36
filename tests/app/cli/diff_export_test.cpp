#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

class DiffExportTest : public QObject {
    Q_OBJECT

    TemporaryFolder folder_;

    [[nodiscard]] std::string exported(const char* file) const {
        const Outcome outcome =
            run_cli({"diff", folder_ / "left.safetensors", folder_ / "right.safetensors", "--export", folder_ / file});
        if (outcome.status != 1) throw std::runtime_error(outcome.err);
        return read_file(folder_ / file);
    }

private slots:
    void initTestCase() {
        for (const char fill : {'\1', '\2'}) {
            std::vector<Tensor> tensors;
            for (const char* name : {"=cmd()", "1e5", "@a", "-b", "+c", "'d", "TRUE", "sep-2", "\tx", "＝y",
                                     "größe.权重", "a,\"b\"\nc", "<script>alert(1)</script>&amp;"}) {
                tensors.push_back(tensor_of({name, DType::uint8, {2}, std::string(2, fill)}));
            }
            tensors.push_back(
                tensor_of({"decoder.layers.w", DType::uint8, {3, 1, 2}, std::string("\1\1\1\1\1") + fill}));
            write(checkpoint_of(tensors), "safetensors",
                  folder_ / (fill == '\1' ? "left.safetensors" : "right.safetensors"));
        }
    }

    void in_a_table_no_name_becomes_a_formula_a_number_or_a_date() {
        const std::string table = exported("out.csv");
        QVERIFY(table.starts_with("\xEF\xBB\xBFname,section,status,"));
        for (const std::string cell : {"'=cmd()", "'1e5", "'@a", "'-b", "'+c", "''d", "'TRUE", "'sep-2", "'\\x09x",
                                       "'＝y", "größe.权重", "a,\"\"b\"\"\\x0ac"}) {
            VERIFY_MENTIONS(table, "\r\n\"" + cell + "\",weights,differs,");
        }
        VERIFY_MENTIONS(table, "\"decoder.layers.2.w\",weights,differs,2,", "\"decoder.layers.1.w\",weights,equal,1,");
        QCOMPARE(std::ranges::count(table, '\n'), 1 + 13 + 3);
    }

    void in_a_page_no_name_becomes_markup() {
        const std::string page = exported("out.html");
        VERIFY_MENTIONS(page, "<h1>14 of 16 weights differ</h1>", "&lt;script&gt;alert(1)&lt;/script&gt;&amp;amp;",
                        "größe.权重");
        QCOMPARE(page.find("<script"), std::string::npos);
    }

    void another_suffix_is_refused_and_its_file_left_alone() {
        const fs::path left = folder_ / "left.safetensors";
        const std::string before = read_file(left);
        VERIFY_STATUS(run_cli({"diff", left, left, "--export", left}), 2);
        QCOMPARE(read_file(left), before);
    }

    void the_command_names_the_layer_of_a_stacked_tensor() {
        const std::vector<std::string> words{"diff", folder_ / "left.safetensors", folder_ / "right.safetensors",
                                             "--include", "decoder"};
        VERIFY_MENTIONS(run_cli(words).out, "in 1 of 3 layers, most in layer 2");
        std::vector<std::string> as_json = words;
        as_json.emplace_back("--json");
        const QJsonArray cells = run_cli(as_json).json()["mismatch"].toArray().at(0)["cells"].toArray();
        QCOMPARE(cells.size(), 1);
        QCOMPARE(cells.at(0)["layer"].toInt(), 2);
    }
};

SHARDWRIGHT_SUITE(DiffExportTest)

}  // namespace shardwright::test

#include "diff_export_test.moc"
