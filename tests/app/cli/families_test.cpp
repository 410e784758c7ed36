#include <nlohmann/json.hpp>

#include "core/base/json.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

class FamiliesTest : public QObject {
    Q_OBJECT

    TemporaryFolder folder_;

    Outcome listed_with(const std::string& file, const char* option) {
        write_file(folder_ / "mine.json", file);
        return run_cli({"families", "--family", folder_ / "mine.json", option});
    }

    Json checks_in(const std::string& file) {
        return parse_json(listed_with(file, "--json").out, "the output").at("families").at(0).at("checked");
    }

private slots:
    void says_what_stood_in_and_what_is_unverified() {
        const std::string file = R"({"model_type": "mine", "extends": "llama", "checked": {"tunix": {}, "nemo": false,
            "megatron": {"stand_ins": ["a kernel"], "unverified": ["the tower"]}}})";
        VERIFY_MENTIONS(listed_with(file, "--verbose").out,
                        "hf, megatron[1,2], torchtitan[?], maxtext[?], tunix, nemo[?]\n",
                        "[1] with a stand-in for a kernel\n[2] unverified: the tower\n");
        QVERIFY(checks_in(file).at("megatron") ==
                Json::parse(R"({"verified": true, "stand_ins": ["a kernel"], "unverified": ["the tower"]})"));
    }

    void neither_an_heir_nor_a_copy_counts_as_verified() {
        const std::string heir = R"({"model_type": "llama", "extends": "llama"})";
        for (const std::string& file : {heir, run_cli({"families", "llama"}).out}) {
            const Json checks = checks_in(file);
            QCOMPARE(checks.size(), 4U);
            for (const Json& check : checks) QVERIFY(check.at("verified") == false);
        }
    }

    void refuses_a_malformed_section() {
        for (const std::string section : {"[]", R"({"tunix": true})", R"({"tunix": {"stand_in": []}})"}) {
            const Outcome listed = listed_with(R"({"model_type": "mine", "checked": )" + section + "}", "--json");
            VERIFY_STATUS(listed, 2);
            VERIFY_MENTIONS(listed.err, "mine.json", "checked");
        }
    }
};

SHARDWRIGHT_SUITE(FamiliesTest)

}  // namespace shardwright::test

#include "families_test.moc"
