#include "converters/model/tokenizer.h"

#include <algorithm>

#include "converters/containers/python_json.h"
#include "converters/model/config_json.h"
#include "converters/model/side_file_kinds.h"
#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::recipes {
namespace {

/// The side file that makes the checkpoint's tokenizer, or null. One at the top comes before one of the trainer's.
SharedSource vocabulary_of(const Checkpoint& checkpoint) {
    SharedSource found;
    for (const SharedSource& file : checkpoint.side_files) {
        const std::string_view name = original_name(file->name());
        if (side_file_kind(name) != SideFileKind::vocabulary) continue;
        if (name == file->name()) return file;
        if (!found && side_file_kind(file->name()) == SideFileKind::trainer) found = file;
    }
    return found;
}

/// One more than the highest id in a mapping from tokens to ids, or the length of a list of tokens.
std::int64_t ids_in(ValueRef vocabulary) {
    if (!vocabulary.is(ValueKind::dict)) return static_cast<std::int64_t>(vocabulary.size());
    std::int64_t count = 0;
    for (std::size_t i = 0; i < vocabulary.size(); ++i) {
        count = std::max(count, checked_add(vocabulary[i].as_integer(), 1));
    }
    return count;
}

/// The contents of the fields numbered 1 in a protocol buffer. It ends at a field that is no string, and `is_whole`
/// tells whether that was its end.
std::vector<std::string_view> first_fields(std::string_view message, bool& is_whole) {
    const auto take_varint = [&] {
        std::uint64_t value = 0;
        for (int shift = 0; !message.empty() && shift < 64; shift += 7) {
            const auto byte = static_cast<unsigned char>(message.front());
            message.remove_prefix(1);
            value |= std::uint64_t{byte & 0x7fU} << shift;
            if (byte < 0x80) break;
        }
        return value;
    };
    std::vector<std::string_view> fields;
    for (is_whole = true; is_whole && !message.empty();) {
        const std::uint64_t tag = take_varint();
        const std::uint64_t length = take_varint();
        is_whole = (tag & 7) == 2 && length <= message.size();
        if (!is_whole) break;
        if (tag >> 3 == 1) fields.push_back(message.substr(0, length));
        message.remove_prefix(length);
    }
    return fields;
}

/// A SentencePiece model is a protocol buffer whose first field is repeated for each token, and starts with its text.
/// Empty if `file` is not one, as Llama 3's of the same name is not.
std::vector<std::string> pieces_in(const ByteSource& file) {
    const std::string model = file.read_all(256 * mebibyte);
    bool is_whole = false;
    const std::vector<std::string_view> records = first_fields(model, is_whole);
    if (!is_whole) return {};
    std::vector<std::string> pieces;
    pieces.reserve(records.size());
    for (const std::string_view record : records) {
        const std::vector<std::string_view> texts = first_fields(record, is_whole);
        pieces.emplace_back(texts.empty() ? "" : texts.front());
    }
    return pieces;
}

/// 0 if the file does not tell.
std::int64_t tokens_in(const ByteSource& file, std::string_view kind) {
    if (kind == "tokenizer.model") return std::ssize(pieces_in(file));
    const Value json = read_python_json(file);
    if (kind == "vocab.json" || kind == "added_tokens.json") return ids_in(json);
    std::int64_t count = 0;
    if (const ValueRef vocabulary = json.find("model").find("vocab")) count = ids_in(vocabulary);
    const ValueRef added = json.find("added_tokens");
    for (std::size_t i = 0; added.is(ValueKind::list) && i < added.size(); ++i) {
        count = std::max(count, checked_add(required_field(added[i], "id").as_integer(), 1));
    }
    const ValueRef decoder = json.find("added_tokens_decoder");
    for (std::size_t i = 0; decoder.is(ValueKind::dict) && i < decoder.size(); ++i) {
        count = std::max(count, checked_add(parse_integer(decoder.key(i).as_string()).value_or(0), 1));
    }
    return count;
}

Value json_named(const Checkpoint& checkpoint, std::string_view name) {
    const SharedSource file = tokenizer_file(checkpoint, name);
    return file ? read_python_json(*file) : Value();
}

/// A token is its text, or an object that has it as "content".
std::string_view content_of(ValueRef token) {
    return config_json::text_of(token.is(ValueKind::dict) ? token.find("content") : token);
}

/// `vocabulary` maps tokens to ids, or lists them with their scores.
std::optional<std::int64_t> id_in(ValueRef vocabulary, std::string_view token) {
    if (const ValueRef id = vocabulary.find(token)) return id.as_integer();
    for (std::size_t i = 0; vocabulary.is(ValueKind::list) && i < vocabulary.size(); ++i) {
        if (config_json::text_of(vocabulary[i][0]) == token) return static_cast<std::int64_t>(i);
    }
    return std::nullopt;
}

std::optional<std::int64_t> place_in(const auto& tokens, std::string_view token) {
    const auto found = std::ranges::find(tokens, token);
    return found == tokens.end() ? std::nullopt : std::optional<std::int64_t>(found - tokens.begin());
}

std::optional<std::int64_t> token_id(const Checkpoint& checkpoint, std::string_view token) {
    const Value config = json_named(checkpoint, "tokenizer_config.json");
    const ValueRef decoder = config.find("added_tokens_decoder");
    for (std::size_t i = 0; decoder.is(ValueKind::dict) && i < decoder.size(); ++i) {
        if (content_of(decoder[i]) == token) return parse_integer(decoder.key(i).as_string());
    }
    const Value tokenizer = json_named(checkpoint, "tokenizer.json");
    const ValueRef added = tokenizer.find("added_tokens");
    for (std::size_t i = 0; added.is(ValueKind::list) && i < added.size(); ++i) {
        if (content_of(added[i]) == token) return required_field(added[i], "id").as_integer();
    }
    if (const auto id = id_in(tokenizer.find("model").find("vocab"), token)) return id;
    for (const char* name : {"added_tokens.json", "vocab.json"}) {
        if (const auto id = id_in(json_named(checkpoint, name), token)) return id;
    }
    if (const SharedSource file = tokenizer_file(checkpoint, "vocab.txt")) {
        const std::string lines = file->read_all(256 * mebibyte);
        return place_in(split(lines, '\n'), token);
    }
    // Tokenizers whose model has another name may shift its ids, as fairseq's do.
    for (const char* name : {"tokenizer.model", "spiece.model"}) {
        if (const SharedSource file = tokenizer_file(checkpoint, name)) return place_in(pieces_in(*file), token);
    }
    return std::nullopt;
}

}  // namespace

SharedSource tokenizer_file(const Checkpoint& checkpoint, std::string_view name) {
    if (SharedSource file = side_file(checkpoint, name)) return file;
    const SharedSource vocabulary = vocabulary_of(checkpoint);
    if (vocabulary && original_name(vocabulary->name()) == vocabulary->name()) return nullptr;
    const auto folder = [](std::string_view path) { return path.substr(0, path.rfind('/') + 1); };
    const auto found = std::ranges::find_if(checkpoint.side_files, [&](const SharedSource& file) {
        return original_name(file->name()) == name && side_file_kind(file->name()) == SideFileKind::trainer &&
               (!vocabulary || folder(file->name()) == folder(vocabulary->name()));
    });
    return found == checkpoint.side_files.end() ? nullptr : *found;
}

bool has_tokenizer(const Checkpoint& checkpoint) {
    return vocabulary_of(checkpoint) != nullptr;
}

std::string special_token(const Checkpoint& checkpoint, std::string_view role) {
    const Value config = json_named(checkpoint, "tokenizer_config.json");
    // transformers reads the older file only for a config that does not list the added tokens, and then prefers it.
    const Value older =
        config.find("added_tokens_decoder") ? Value() : json_named(checkpoint, "special_tokens_map.json");
    return std::string(content_of(older.find(role) ? older.find(role) : config.find(role)));
}

std::optional<std::int64_t> special_token_id(const Checkpoint& checkpoint, std::string_view role) {
    const std::string token = special_token(checkpoint, role);
    return token.empty() ? std::nullopt : token_id(checkpoint, token);
}

std::optional<TokenCount> count_tokens(const Checkpoint& checkpoint) {
    const auto count_in = [&](std::string_view name) -> std::optional<TokenCount> {
        const SharedSource file = tokenizer_file(checkpoint, name);
        const std::int64_t size = file ? in_context(file->label(), [&] { return tokens_in(*file, name); }) : 0;
        return size > 0 ? std::optional(TokenCount{size, file->label()}) : std::nullopt;
    };
    std::optional<TokenCount> count;
    for (const char* name : {"tokenizer.json", "tokenizer.model", "vocab.json"}) {
        if (!count) count = count_in(name);
    }
    if (!count) return std::nullopt;
    for (const char* name : {"added_tokens.json", "tokenizer_config.json"}) {
        if (auto added = count_in(name); added && added->size > count->size) count = std::move(added);
    }
    return count;
}

}  // namespace shardwright::recipes
