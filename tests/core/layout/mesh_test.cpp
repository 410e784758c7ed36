#include "core/layout/mesh.h"

#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

std::vector<int> coordinates_on(const Mesh& mesh, std::string_view axis) {
    std::vector<int> coordinates(mesh.ranks());
    for (int rank = 0; rank < mesh.ranks(); ++rank) coordinates[rank] = mesh.coordinate_of(rank, axis);
    return coordinates;
}

}  // namespace

class MeshTest : public QObject {
    Q_OBJECT

private slots:
    void the_trainers_axes_are_read_in_any_order_and_case() {
        const Mesh mesh = Mesh::parse(" TP = 4, fsdp=2 ");
        QCOMPARE(mesh.axes(), (std::vector<MeshAxis>{{"fsdp", 2}, {"tp", 4}}));
        QCOMPARE(mesh.size_of("pp"), 1);
        QCOMPARE(mesh.text(), "fsdp=2,tp=4");
    }

    void other_axes_keep_their_order_and_case() {
        QCOMPARE(Mesh::parse("model=4,Data=2").axes(), (std::vector<MeshAxis>{{"model", 4}, {"Data", 2}}));
        QCOMPARE(Mesh::parse("data=2,model=4").size_of("tp"), 4);
    }

    /// The groups are those that Megatron's parallel_state makes.
    void ranks_follow_the_order() {
        QCOMPARE(coordinates_on(Mesh::parse("pp=2,dp=2,tp=2"), "pp"), (std::vector{0, 0, 0, 0, 1, 1, 1, 1}));
        QCOMPARE(coordinates_on(Mesh::parse("pp=2,dp=2,tp=2,order=tp-cp-ep-pp-dp"), "pp"),
                 (std::vector{0, 0, 1, 1, 0, 0, 1, 1}));
        QCOMPARE(coordinates_on(Mesh::parse("tp=2,dp=4,ep=2").experts(), "ep"), (std::vector{0, 0, 1, 1, 0, 0, 1, 1}));
    }

    void ep_adds_only_the_ranks_that_it_needs() {
        QCOMPARE(Mesh::parse("tp=2,ep=4").text(), "tp=2,dp=4,ep=4");
        QCOMPARE(Mesh::parse("tp=2,ep=2,etp=1").ranks(), 2);
        QCOMPARE(Mesh::parse("fsdp=8,ep=4").ranks(), 8);
    }

    void its_text_reads_back() {
        for (const char* text :
             {"fsdp=1", "tp=2,pp=4,vpp=2", "tp=2,dp=2,pp=2,order=tp-pp-dp", "data=1,model=4", "tp=2,pp=3,layers=1+2+0",
              "tp=2,ep=2,etp=1", "tp=2,dp=4,ep=2,order=ep-tp-dp", "fsdp=1,cp=28,ep=2"}) {
            QCOMPARE(Mesh::parse(text).text(), text);
        }
    }

    void a_bad_mesh_is_refused_with_the_reason() {
        VERIFY_REFUSED(Mesh::parse("tp"), "AXIS=SIZE");
        VERIFY_REFUSED(Mesh::parse(""), "AXIS=SIZE");
        VERIFY_REFUSED(Mesh::parse("tp=0"), "from 1");
        VERIFY_REFUSED(Mesh::parse("tp=2,tp=4"), "twice");
        VERIFY_REFUSED(Mesh::parse("tp=65536,fsdp=65536"), "more than");
        VERIFY_REFUSED(Mesh::parse("tp=2,pp=2,order=tp"), "lacks pp");
        VERIFY_REFUSED(Mesh::parse("tp=2,order=tp-pt"), "'pt'");
        VERIFY_REFUSED(Mesh::parse("dp=2,ep=4"), "ep adds no ranks");
        VERIFY_REFUSED(Mesh::parse("pp=2,ep=2,order=ep-pp-dp"), "another stage");
        VERIFY_REFUSED(Mesh::parse("vpp=2"), "pp of 2");
        VERIFY_REFUSED(Mesh::parse("pp=2,layers=4"), "2 parts");
    }
};

SHARDWRIGHT_SUITE(MeshTest)

}  // namespace shardwright::test

#include "mesh_test.moc"
