#include "converters/formats/rank_names.h"

#include <re2/re2.h>

#include <algorithm>

#include "core/base/text.h"

namespace shardwright {
namespace {

/// The first group is what leads up to the number.
const RE2& rank_number() {
    static const RE2 pattern(R"((?i)(rank[-_.]?|(?:^|[^a-z])(?:tp|pp|ep|mp|model_part)[-_]?|consolidated[._-]|)"
                             R"(^layer_\d+-model_|(?:^|[^a-z])(?:shard|(?:tensor|model|pipeline|expert)[-_]?parallel))"
                             R"([-_.]?|(?:^|(?:model|weights|checkpoint|ckpt)[-_.])(?:part|gpu|r)[-_.]?))"
                             R"((\d+(?:_\d{3})*))");
    return pattern;
}

/// DeepSeek's model3-mp8, in which the second number is the count.
const RE2& counted_rank() {
    static const RE2 pattern(R"(^(model)(\d+)-mp(\d+))");
    return pattern;
}

/// Two digits, as Meta gives a rank. Accelerate's several models have one, and steps have more.
const RE2& padded_rank() {
    static const RE2 pattern(R"(^(model\.|pytorch_model[._-])(\d\d)\.)");
    return pattern;
}

std::string without_ranks(std::string name) {
    RE2::Replace(&name, padded_rank(), R"(\1#.)");
    if (!RE2::Replace(&name, counted_rank(), R"(\1#-mp\3)")) RE2::GlobalReplace(&name, rank_number(), R"(\1#)");
    return name;
}

bool is_first_rank(const std::string& name) {
    std::string number;
    return (RE2::PartialMatch(name, counted_rank(), nullptr, &number) ||
            RE2::PartialMatch(name, padded_rank(), nullptr, &number) ||
            RE2::PartialMatch(name, rank_number(), nullptr, &number)) &&
           number.find_first_not_of("0_") == std::string::npos;
}

}  // namespace

bool may_name_a_rank(const std::string& name) {
    return without_ranks(name) != name;
}

bool counts_saves(const std::string& name) {
    static const RE2 save(R"((?i)(^|[^a-z])(epoch|step|iter|iteration|round|fold|seed|run|trial)-\d+-of-\d+)");
    return RE2::PartialMatch(name, save);
}

std::vector<std::string> other_ranks_among(std::span<const std::string> names, const std::string& name) {
    const std::string pattern = without_ranks(name);
    std::vector<std::string> others;
    if (pattern == name) return others;
    std::ranges::copy_if(names, std::back_inserter(others),
                         [&](const std::string& other) { return other != name && without_ranks(other) == pattern; });
    if (!is_first_rank(name) && std::ranges::none_of(others, is_first_rank)) others.clear();
    return others;
}

bool names_one_of_several_ranks(const std::string& name) {
    static const RE2 telling(R"((?i)consolidated\.0*[1-9]\d?\.|-TP-(common|00[1-9]|0[1-9]\d)\.|)"
                             R"((^|[^a-z])(tp|pp|ep|mp)[-_]rank[-_](0*[1-9]|\d+_0*[1-9]\d*($|_\d)|)"
                             R"(\d+[-_]of[-_]0*([2-9]|[1-9]\d))|^model\d+-mp([2-9]|[1-9]\d))");
    // DeepSpeed's "zero_pp_rank" is the data-parallel rank.
    const std::size_t skipped = name.find("zero_pp_rank");
    return RE2::PartialMatch(skipped == std::string::npos ? name : name.substr(skipped + 8), telling);
}

Error several_checkpoints(const Store& folder, std::span<const std::string> choices) {
    const auto first = std::ranges::find_if(choices, is_first_rank);
    std::vector<std::string> ranks =
        first != choices.end() ? other_ranks_among(choices, *first) : std::vector<std::string>();
    if (ranks.empty()) {
        return {ErrorKind::usage,
                refusal("several-checkpoints", "{} holds several checkpoints ({}). Name the one to open.",
                        folder.label(""), quote_some(choices))};
    }
    ranks.insert(ranks.begin(), *first);
    const char* holds = ranks.size() < choices.size() ? "holds several checkpoints. Among them is" : "has";
    return {ErrorKind::usage,
            refusal("one-rank-only",
                    "{} {} a file for each rank ({}), and nothing says how the ranks' parts join. Have their trainer "
                    "join them, or, if each is a whole copy, name one.",
                    folder.label(""), holds, quote_some(ranks))};
}

}  // namespace shardwright
