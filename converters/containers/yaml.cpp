#include "converters/containers/yaml.h"

#include <yaml-cpp/yaml.h>

#include <charconv>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/value_builder.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright {
namespace {

using Id = ValueBuilder::Id;

class Importer {
public:
    Id add(const YAML::Node& node, std::size_t depth = 0) {
        // Aliases can form a cycle, or multiply a short text without bound.
        if (depth > max_nesting || --values_left_ < 0) {
            throw Error(ErrorKind::unsupported, "it is nested too deeply, or its aliases make it too large");
        }
        if (node.IsScalar()) return scalar(node);
        if (node.IsSequence()) {
            std::vector<Id> elements;
            for (const YAML::Node& element : node) elements.push_back(add(element, depth + 1));
            return builder_.list(elements);
        }
        if (!node.IsMap()) return ValueBuilder::none();
        std::vector<ValueBuilder::Member> members;
        for (const auto& member : node) members.emplace_back(member.first.Scalar(), add(member.second, depth + 1));
        return builder_.dict(members);
    }

    Value finish(Id root) && { return std::move(builder_).finish(root); }

private:
    Id scalar(const YAML::Node& node) {
        const std::string& text = node.Scalar();
        const bool is_quoted = node.Tag() == "!";
        if (is_quoted) return builder_.text(text);
        if (const std::string word = lower_case(text); word == "true" || word == "false") {
            return ValueBuilder::boolean(word == "true");
        }
        if (const auto integer = parse_integer(text)) return builder_.integer(*integer);
        double real = 0;
        const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), real);
        return failure == std::errc() && end == text.data() + text.size() ? builder_.real(real) : builder_.text(text);
    }

    ValueBuilder builder_;
    std::int64_t values_left_ = 1'000'000;
};

}  // namespace

Value read_yaml(const ByteSource& file) {
    return in_context(file.label(), [&] {
        try {
            Importer importer;
            const Id root = importer.add(YAML::Load(file.read_all(16 * mebibyte)));
            return std::move(importer).finish(root);
        } catch (const YAML::Exception& failure) {
            throw Error(ErrorKind::damaged, "it is not valid YAML: line {}: {}", failure.mark.line + 1, failure.msg);
        }
    });
}

}  // namespace shardwright
