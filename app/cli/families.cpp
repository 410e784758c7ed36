#include "converters/api/families.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "app/cli/command.h"
#include "app/cli/terminal.h"
#include "core/base/text.h"

namespace shardwright::cli {
namespace {

void print_families_as_json(std::span<const api::FamilySummary> families) {
    Json rows = Json::array();
    for (const api::FamilySummary& family : families) {
        Json checked = Json::object();
        for (const api::TrainerCheck& check : family.checks) {
            checked[check.trainer] = {
                {"verified", check.is_verified}, {"stand_ins", check.stand_ins}, {"unverified", check.unverified}};
        }
        rows.push_back({{"model_type", family.model_type},
                        {"architecture", family.architecture},
                        {"namings", family.namings},
                        {"checked", checked}});
    }
    print(dump_json({{"families", rows}}, 1) + "\n");
}

/// The trainer's name, with the numbers of its `footnotes`. New ones are added to those.
std::string with_footnotes(const api::TrainerCheck& check, std::vector<std::string>& footnotes) {
    if (!check.is_verified) return check.trainer + "[?]";
    std::set<std::ptrdiff_t> numbers;
    const auto cite = [&](const std::string& text) {
        if (std::ranges::count(footnotes, text) == 0) footnotes.push_back(text);
        numbers.insert(std::ranges::find(footnotes, text) - footnotes.begin() + 1);
    };
    for (const std::string& part : check.stand_ins) cite("with a stand-in for " + part);
    for (const std::string& part : check.unverified) cite("unverified: " + part);
    return numbers.empty() ? check.trainer : fmt::format("{}[{}]", check.trainer, fmt::join(numbers, ","));
}

void print_families(std::span<const api::FamilySummary> families) {
    Table table({{"MODEL TYPE"}, {"CLASS"}, {"NAMINGS"}});
    std::vector<std::string> footnotes;
    for (const api::FamilySummary& family : families) {
        std::vector<std::string> namings;
        if (std::ranges::count(family.namings, "hf") > 0) namings.emplace_back("hf");
        for (const api::TrainerCheck& check : family.checks) namings.push_back(with_footnotes(check, footnotes));
        table.add({family.model_type, family.architecture, join(namings, ", ")});
    }
    table.print();
    print("\nEach trainer's own model has computed transformers' logits on a CPU, except as marked:\n[?] unverified\n");
    for (std::size_t at = 0; at < footnotes.size(); ++at) {
        print(fmt::format("[{}] {}\n", at + 1, printable(footnotes[at])));
    }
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
