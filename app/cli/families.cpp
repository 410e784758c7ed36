#include "converters/api/families.h"

#include <nlohmann/json.hpp>

#include "app/cli/command.h"
#include "app/cli/terminal.h"
#include "core/base/text.h"

namespace shardwright::cli {
namespace {

void print_families_as_json(std::span<const api::FamilySummary> families) {
    Json rows = Json::array();
    for (const api::FamilySummary& family : families) {
        rows.push_back(
            {{"model_type", family.model_type}, {"architecture", family.architecture}, {"namings", family.namings}});
    }
    print(dump_json({{"families", rows}}, 1) + "\n");
}

void print_families(std::span<const api::FamilySummary> families) {
    Table table({{"MODEL TYPE"}, {"CLASS"}, {"NAMINGS"}});
    for (const api::FamilySummary& family : families) {
        table.add({family.model_type, family.architecture, join(family.namings, ", ")});
    }
    table.print();
}

class FamiliesCommand final : public Command {
public:
    void declare(const Syntax& syntax) override {
        syntax.argument("NAME", name_, "A model_type, to print that family's whole file", false);
        syntax.options({api::family_option("family", files_)});
        syntax.examples(R"(  shardwright families
  shardwright families qwen3_moe > mine.json
  shardwright families --family mine.json)");
    }

    int run(const CommonOptions& common) override {
        const std::shared_ptr<const Families> families = Families::with(files_);
        if (name_.empty()) {
            (common.json ? print_families_as_json : print_families)(api::list_families(*families));
        } else {
            print(api::family_file(*families, name_.string()));
        }
        return exit_fine;
    }

private:
    std::filesystem::path name_;
    std::vector<std::filesystem::path> files_;
};

}  // namespace

std::unique_ptr<Command> make_families() {
    return std::make_unique<FamiliesCommand>();
}

}  // namespace shardwright::cli
