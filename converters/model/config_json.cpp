#include "converters/model/config_json.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "converters/model/rope_settings.h"
#include "core/base/json_builder.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::config_json {
namespace {

using Ordered = nlohmann::ordered_json;

constexpr std::string_view file_name = "config.json";

/// A number that only Python's JSON has is held as its spelling between two null characters.
class OrderedBuilder final : public JsonBuilder<Ordered> {
public:
    using JsonBuilder::JsonBuilder;

    void on_big_integer(const std::string& digits, double /*nearest*/) override { spell(digits); }
    void on_real(double value) override {
        if (std::isfinite(value)) {
            next() = value;
        } else {
            spell(std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
        }
    }

private:
    void spell(const std::string& number) { next() = '\0' + number + '\0'; }
};

Ordered parse_ordered(std::string_view text, std::string_view label) {
    Ordered document;
    OrderedBuilder builder(document);
    read_json(text, label, builder);
    return document;
}

/// `document` in the style of `original`.
std::string dump_like(const Ordered& document, const std::string& original) {
    static const RE2 first_line(R"(\{[ \t\r]*\n([ \t]*))");
    static const RE2 spelled(R"re("\\u0000(NaN|-?Infinity|-?\d+)\\u0000")re");
    std::string indent;
    const bool has_lines = RE2::PartialMatch(original, first_line, &indent);
    const bool is_ascii =
        std::ranges::all_of(original, [](char byte) { return static_cast<unsigned char>(byte) < 0x80; });
    std::string text = document.dump(has_lines ? static_cast<int>(indent.size()) : -1,
                                     indent.starts_with('\t') ? '\t' : ' ', is_ascii);
    RE2::GlobalReplace(&text, spelled, R"(\1)");
    return original.ends_with('\n') ? text + "\n" : text;
}

void replace_dtypes(Ordered& value, std::string_view dtype) {
    if (!value.is_structured()) return;
    for (auto member = value.begin(); member != value.end(); ++member) {
        const bool is_dtype = value.is_object() && (member.key() == "dtype" || member.key() == "torch_dtype");
        if (is_dtype &&
            (*member == "float64" || *member == "float32" || *member == "float16" || *member == "bfloat16")) {
            *member = dtype;
        }
        replace_dtypes(*member, dtype);
    }
}

}  // namespace

std::string_view text_of(ValueRef field) {
    return field.is(ValueKind::text) ? field.as_string() : "";
}

bool edit_file(Checkpoint& checkpoint, std::string_view name, const std::function<void(Ordered&)>& change) {
    return edit_side_file(checkpoint, name, [&](const std::string& text) {
        const Ordered before = parse_ordered(text, side_file(checkpoint, name)->label());
        Ordered after = before;
        if (after.is_object()) change(after);
        return after == before ? text : dump_like(after, text);
    });
}

void replace(Model& model, const SharedSource& file) {
    const bool is_named_so = file->name() == file_name;
    set_side_file(model.checkpoint,
                  is_named_so ? file : range_source(ByteRange::all_of(file), std::string(file_name), file->label()));
    model.follow_settings();
}

bool edit(Model& model, const std::function<void(Ordered&)>& change) {
    if (!edit_file(model.checkpoint, file_name, change)) return false;
    model.follow_settings();
    return true;
}

bool edit(Model& model, std::string_view key, std::optional<std::string_view> value) {
    const std::string name(key);
    const auto edit_member = [&](Ordered& object) {
        if (!object.contains(name)) return false;
        if (value) {
            object[name] = parse_ordered(*value, key);
        } else {
            object.erase(name);
        }
        return true;
    };
    return edit(model, [&](Ordered& config) {
        const bool is_inside = config.contains("text_config") && edit_member(config["text_config"]);
        if (!edit_member(config) && !is_inside && value) config[name] = parse_ordered(*value, key);
    });
}

bool set_settings(Model& model, const nlohmann::json& changes) {
    return edit(model, [&](Ordered& config) {
        const bool is_nested = config.contains("text_config") && config["text_config"].is_object();
        for (const auto& change : changes.items()) {
            const bool is_of_the_whole = change.key() == "tie_word_embeddings" || change.key().ends_with("dtype");
            const bool is_inside = is_nested && (!is_of_the_whole || config["text_config"].contains(change.key()));
            if (is_inside) set_in_own_spelling(config["text_config"], change.key(), change.value());
            if (!is_inside || config.contains(change.key())) set_in_own_spelling(config, change.key(), change.value());
        }
    });
}

bool set_dtype(Model& model, std::string_view dtype) {
    const auto change = [&](Ordered& config) { replace_dtypes(config, dtype); };
    for (const StepPart& part : model.checkpoint.parts) {
        if (part.kind != StepPart::Kind::weights || part.root.empty() || !part.path.ends_with('/')) continue;
        edit_file(model.checkpoint, part.path + std::string(file_name), change);
    }
    return edit(model, change);
}

}  // namespace shardwright::config_json
