#include "converters/containers/tar.h"

#include "tests/support/files.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

class TarTest : public QObject {
    Q_OBJECT

private slots:
    void a_hard_link_is_followed_by_its_whole_name_data() {
        QTest::addColumn<QString>("format");
        for (const char* format : {"gnu", "pax"}) QTest::newRow(format) << format;
    }
    /// A header has room for 100 bytes of it, and those may be the name of another member.
    void a_hard_link_is_followed_by_its_whole_name() {
        QFETCH(QString, format);
        const TemporaryFolder folder;
        const std::string start(100, 'a');
        write_file(folder / start, "another");
        write_file(folder / (start + "b"), "the original");
        fs::create_hard_link(folder / (start + "b"), folder / "link");
        VERIFY_STATUS(run_program("tar", {"--format", format.toStdString(), "-C", folder.path(), "-cf",
                                          folder / "all.tar", start, start + "b", "link"}),
                      0);
        QCOMPARE(tar::open(open_file(folder / "all.tar"))->open("link")->read_all(100), "the original");
    }
};

SHARDWRIGHT_SUITE(TarTest)

}  // namespace shardwright::test

#include "tar_test.moc"
