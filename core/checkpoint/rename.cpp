#include "core/checkpoint/rename.h"

#include <re2/re2.h>

#include <unordered_map>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright {
namespace {

struct Rule {
    std::string option;  ///< As the user gave it.
    std::unique_ptr<RE2> pattern;
    std::string replacement;
    bool is_used = false;
};

Rule make_rule(std::string option, const std::string& pattern, std::string replacement) {
    Rule rule{std::move(option), std::make_unique<RE2>(pattern, RE2::Quiet), std::move(replacement)};
    std::string fault = rule.pattern->error();
    if (!rule.pattern->ok() || !rule.pattern->CheckRewriteString(rule.replacement, &fault)) {
        throw Error(ErrorKind::usage, "{}: {}", rule.option, fault);
    }
    return rule;
}

class Renamer {
public:
    Renamer(const Renaming& renaming, std::string label) : label_(std::move(label)) {
        for (const std::string& prefix : renaming.strip_prefixes) {
            const bool ends_in_a_word = RE2::PartialMatch(prefix, "[[:alnum:]]$");
            rules_.push_back(make_rule("--strip-prefix " + shell_quote(prefix),
                                       "^" + RE2::QuoteMeta(prefix) + (ends_in_a_word ? R"((\.|$))" : R"(\.?)"), ""));
        }
        for (const std::string& text : renaming.rules) {
            const std::string option = "--rename " + shell_quote(text);
            const std::size_t equals = text.rfind('=');
            if (equals == std::string::npos || equals == 0) {
                throw Error(ErrorKind::usage, "{}: write it as REGEX=TEXT", option);
            }
            std::string replacement = text.substr(equals + 1);
            RE2::GlobalReplace(&replacement, R"(\$(\d))", R"(\\\1)");
            rules_.push_back(make_rule(option, text.substr(0, equals), replacement));
        }
    }

    void rename(Entry& entry) {
        std::string name = new_name(entry.name);
        if (name.empty() && !entry.name.empty()) {
            throw Error(ErrorKind::usage, "{}: renaming leaves '{}' without a name", label_, entry.name);
        }
        claim(name, entry.name);
        entry.rename(std::move(name));
    }

    /// An item stays whole if the names inside it change only as its own name does. Otherwise it is taken apart.
    void add_item(Item item, std::vector<Item>& renamed) {
        const Value value = item.load();
        const std::string name = new_name(item.name);
        std::vector<std::string> inner_names;
        bool follows_its_name = true;
        for_each_leaf(item.name, value, [&](const std::string& leaf, ValueRef) {
            follows_its_name = follows_its_name && new_name(leaf) == name + leaf.substr(item.name.size());
            if (leaf != item.name) inner_names.push_back(leaf);
        });
        if (!follows_its_name) {
            for (Item& member : item.members(value)) add_item(std::move(member), renamed);
            return;
        }
        for (const std::string& leaf : inner_names) claim(new_name(leaf), leaf);
        rename(item);
        renamed.push_back(std::move(item));
    }

    void report_unused_rules(Diagnostics& notices) const {
        for (const Rule& rule : rules_) {
            if (!rule.is_used) {
                notices.push_back(harm("pattern-unmatched", "{} matches nothing.", rule.option).about({rule.option}));
            }
        }
    }

private:
    std::string new_name(std::string name) {
        for (Rule& rule : rules_) {
            if (RE2::GlobalReplace(&name, *rule.pattern, rule.replacement) > 0) rule.is_used = true;
        }
        return name;
    }

    void claim(const std::string& name, const std::string& old_name) {
        const auto [owner, is_free] = old_names_.try_emplace(name, old_name);
        if (is_free || owner->second == old_name) return;
        throw Error(ErrorKind::usage,
                    "{}: renaming makes '{}' and '{}' collide as '{}'. Change the rule, or --exclude one.", label_,
                    owner->second, old_name, name);
    }

    std::string label_;
    std::vector<Rule> rules_;
    std::unordered_map<std::string, std::string> old_names_;
};

}  // namespace

Checkpoint rename(Checkpoint checkpoint, const Renaming& renaming) {
    if (renaming.strip_prefixes.empty() && renaming.rules.empty()) return checkpoint;
    Renamer renamer(renaming, checkpoint.label);
    for (Tensor& tensor : checkpoint.tensors) renamer.rename(tensor);
    std::vector<Item> items;
    for (Item& item : checkpoint.items) renamer.add_item(std::move(item), items);
    checkpoint.items = std::move(items);
    renamer.report_unused_rules(checkpoint.notices);
    return checkpoint;
}

}  // namespace shardwright
