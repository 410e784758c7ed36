#include "converters/model/formula.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "converters/model/setting_classes.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {

/// An operator or a function with its operands. A leaf is a "name" or a "literal", and has that in `leaf`.
struct Formula::Node {
    std::string operation;
    std::vector<Node> operands = {};
    Json leaf = {};
};

namespace {

using Node = Formula::Node;

/// Bounds the recursion over a formula.
constexpr std::size_t most_tokens = 500;

template <typename... Args>
[[noreturn]] void refuse_formula(fmt::format_string<Args...> format, Args&&... args) {
    throw Error(ErrorKind::usage, refusal("formula", format, std::forward<Args>(args)...));
}

class FormulaParser {
public:
    explicit FormulaParser(std::string_view text) {
        static const RE2 token(
            R"(\s*(not in\b|[A-Za-z_][\w.]*|\d+(?:\.\d*)?(?:e[-+]?\d+)?|'[^']*'|//|\*\*|[=!<>]=|\S))");
        re2::StringPiece rest(text.data(), text.size());
        for (std::string next; RE2::Consume(&rest, token, &next);) tokens_.push_back(next);
        if (tokens_.size() > most_tokens) refuse_formula("it is too long.");
        tokens_.emplace_back();
    }

    Node parse() {
        Node root = choice();
        expect("");
        return root;
    }

private:
    /// From the loosest to the tightest. An empty row is that of `not`.
    static constexpr auto levels =
        std::to_array<std::string_view>({"or", "and", "", "==,!=,<,<=,>,>=,in,not in", "+,-", "*,/,//,%"});

    bool take(std::string_view token) {
        const bool is_next = tokens_[at_] == token;
        if (is_next && at_ + 1 < tokens_.size()) ++at_;
        return is_next;
    }

    void expect(std::string_view token) {
        if (take(token)) return;
        if (tokens_[at_].empty()) refuse_formula("it ends too early.");
        refuse_formula("'{}' is out of place.", tokens_[at_]);
    }

    Node choice() {
        Node first = binary(0);
        if (!take("if")) return first;
        Node condition = binary(0);
        expect("else");
        return {"if", {std::move(condition), std::move(first), choice()}};
    }

    Node binary(std::size_t level) {
        if (level == levels.size()) return factor();
        if (levels[level].empty()) return take("not") ? Node{"not", {binary(level)}} : binary(level + 1);
        const auto operators = split(levels[level], ',');
        Node left = binary(level + 1);
        while (std::ranges::count(operators, tokens_[at_]) > 0) {
            std::string operation = tokens_[at_++];
            left = {std::move(operation), {std::move(left), binary(level + 1)}};
        }
        return left;
    }

    Node factor() {
        if (take("-")) return {"-", {{"literal", {}, 0}, factor()}};
        Node node = atom();
        while (take("[")) {
            node = {"index", {std::move(node), choice()}};
            expect("]");
        }
        return take("**") ? Node{"**", {std::move(node), factor()}} : node;
    }

    std::vector<Node> operands_until(std::string_view end) {
        std::vector<Node> operands;
        while (!take(end)) {
            if (!operands.empty()) expect(",");
            operands.push_back(choice());
        }
        return operands;
    }

    Node atom() {
        if (take("[")) return {"list", operands_until("]")};
        if (take("(")) {
            Node inner = choice();
            expect(")");
            return inner;
        }
        for (const char* function : {"len", "int", "min", "max"}) {
            if (!take(function)) continue;
            expect("(");
            Node call{function, operands_until(")")};
            const std::size_t count = call.operation[0] == 'm' ? 2 : 1;
            if (call.operands.size() != count) {
                refuse_formula("{} takes {}.", function, count == 1 ? "one value" : "two");
            }
            return call;
        }
        if (take("None")) return {"literal"};
        if (take("True")) return {"literal", {}, true};
        if (take("False")) return {"literal", {}, false};
        const std::string token = tokens_[at_];
        const bool is_text = token.size() > 1 && token[0] == '\'';
        const auto first = static_cast<unsigned char>(token[0]);
        if (!is_text && std::isalnum(first) == 0 && first != '_') expect("a value");
        ++at_;
        if (is_text) return {"literal", {}, token.substr(1, token.size() - 2)};
        return std::isdigit(first) != 0 ? Node{"literal", {}, parse_json(token, "a number")} : Node{"name", {}, token};
    }

    /// The last is empty, and stands for the end.
    std::vector<std::string> tokens_;
    std::size_t at_ = 0;
};

class FormulaEvaluator {
public:
    explicit FormulaEvaluator(const Formula::Lookup& lookup) : lookup_(lookup) {}

    [[nodiscard]] Json value(const Node& node) const {
        const std::string& operation = node.operation;
        const std::vector<Node>& operands = node.operands;
        if (operation == "literal") return node.leaf;
        if (operation == "name") return lookup_(node.leaf.get_ref<const std::string&>());
        if (operation == "list") {
            Json list = Json::array();
            for (const Node& operand : operands) list.push_back(value(operand));
            return list;
        }
        Json first = value(operands[0]);
        if (operation == "not") return !is_set(first);
        if (operation == "if") return value(operands[is_set(first) ? 1 : 2]);
        if (operation == "or" || operation == "and") {
            return is_set(first) == (operation == "or") ? first : value(operands[1]);
        }
        if (operation == "int") return whole(std::trunc(number(operands[0], first)));
        if (operation == "len") return sequence(operands[0], first).size();
        const Json second = value(operands[1]);
        if (operation == "==" || operation == "!=") return (first == second) == (operation == "==");
        if (operation == "index" && first.is_number()) return first;
        if (operation == "index") return element(node, sequence(operands[0], first), number(operands[1], second));
        if (operation == "in" || operation == "not in") {
            const Json all = sequence(operands[1], second);
            return (std::find(all.begin(), all.end(), first) != all.end()) == (operation == "in");
        }
        return arithmetic(node, first, second);
    }

    [[noreturn]] static void refuse_kind(const Node& node, const Json& found, std::string_view wanted) {
        const std::string name = node.operation == "name" ? node.leaf.get<std::string>() : "a value";
        if (found.is_null()) refuse_formula("{} is not set.", name);
        refuse_formula("{} must be {}, not {}.", name, wanted, dump_json(found));
    }

private:
    static double number(const Node& node, const Json& found) {
        if (found.is_boolean()) return found.get<bool>() ? 1 : 0;
        if (!found.is_number()) refuse_kind(node, found, "a number");
        return found.get<double>();
    }

    /// A text is the list of its characters.
    static Json sequence(const Node& node, const Json& found) {
        if (found.is_array()) return found;
        if (!found.is_string()) refuse_kind(node, found, "a list");
        Json characters = Json::array();
        for (const char character : found.get_ref<const std::string&>()) {
            characters.push_back(std::string(1, character));
        }
        return characters;
    }

    static Json element(const Node& node, const Json& list, double index) {
        const auto count = static_cast<double>(list.size());
        if (index < -count || index >= count) refuse_kind(node.operands[0], list, fmt::format("longer than {}", index));
        return list[static_cast<std::size_t>(index < 0 ? index + count : index)];
    }

    /// Whole numbers are computed as doubles, which are exact up to here.
    static Json whole(double result) {
        if (!(std::abs(result) <= 0x1p53)) refuse_formula("{} is too large.", result);
        return static_cast<std::int64_t>(result);
    }

    static double computed(const std::string& operation, double a, double b) {
        if (operation == "+") return a + b;
        if (operation == "-") return a - b;
        if (operation == "*") return a * b;
        if (operation == "**") return std::pow(a, b);
        if (b == 0) refuse_formula("it divides by zero.");
        if (operation == "/") return a / b;
        return operation == "//" ? std::floor(a / b) : a - (b * std::floor(a / b));
    }

    static Json arithmetic(const Node& node, const Json& first, const Json& second) {
        const std::string& operation = node.operation;
        const double a = number(node.operands[0], first);
        const double b = number(node.operands[1], second);
        if (operation[0] == '<') return operation == "<" ? a < b : a <= b;
        if (operation[0] == '>') return operation == ">" ? a > b : a >= b;
        if (operation[0] == 'm') return (operation == "min" ? b < a : b > a) ? second : first;
        const double result = computed(operation, a, b);
        const bool is_real =
            first.is_number_float() || second.is_number_float() || operation == "/" || (operation == "**" && b < 0);
        return is_real ? Json(result) : whole(result);
    }

    const Formula::Lookup& lookup_;
};

template <typename Work>
auto in_formula(const std::string& text, const Work& work) {
    try {
        return work();
    } catch (const Error& error) {
        throw error.within(fmt::format("in \"{}\"", text));
    }
}

}  // namespace

Formula::Formula(std::string_view text)
    : text_(text),
      root_(in_formula(text_, [&] { return std::make_shared<const Node>(FormulaParser(text).parse()); })) {}

Json Formula::value(const Lookup& lookup) const {
    return in_formula(text_, [&] { return FormulaEvaluator(lookup).value(*root_); });
}

bool Formula::holds(const Lookup& lookup) const {
    return is_set(value(lookup));
}

std::int64_t Formula::size(const Lookup& lookup) const {
    return in_formula(text_, [&] {
        const Json found = FormulaEvaluator(lookup).value(*root_);
        const double number = found.is_number() ? found.get<double>() : -1;
        if (number < 0 || number > 0x1p53 || number != std::floor(number)) {
            FormulaEvaluator::refuse_kind(*root_, found, "a size");
        }
        return static_cast<std::int64_t>(number);
    });
}

}  // namespace shardwright
