#include "converters/model/tokenizer.h"

#include <algorithm>
#include <array>

#include "converters/containers/python_json.h"
#include "converters/model/settings.h"
#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/side_files.h"
#include "core/storage/store.h"

namespace shardwright::recipes {
namespace {

constexpr auto vocabulary_files = std::to_array<std::string_view>({"tokenizer.json", "tokenizer.model", "vocab.json"});
constexpr auto other_assets = std::to_array<std::string_view>(
    {"config.json", "generation_config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
     "merges.txt", "vocab.txt", "chat_template.jinja", "chat_template.json"});

/// What transformers calls a side file, or "" if it is none of its. A .nemo archive puts a hash before each name.
std::string_view asset_name(std::string_view name) {
    constexpr std::size_t hash_length = 32;
    name.remove_prefix(name.rfind('/') + 1);
    if (name.find_first_not_of("0123456789abcdef") == hash_length && name[hash_length] == '_') {
        name.remove_prefix(hash_length + 1);
    }
    return std::ranges::count(vocabulary_files, name) + std::ranges::count(other_assets, name) > 0 ? name : "";
}

bool is_trainers_own(const std::string& name) {
    return name.find('/') != std::string::npos || name == "run_config.yaml" || name == "model_config.yaml";
}

SharedSource asset(const Checkpoint& checkpoint, std::string_view name) {
    if (SharedSource file = side_file(checkpoint, name)) return file;
    const auto found = std::ranges::find_if(checkpoint.side_files,
                                            [&](const SharedSource& file) { return asset_name(file->name()) == name; });
    return found == checkpoint.side_files.end() ? nullptr : *found;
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

/// A SentencePiece model is a protocol buffer whose first field is repeated for each token. 0 if it is not one,
/// as Llama 3's file of the same name is not.
std::int64_t pieces_in(std::string_view model) {
    const auto take_varint = [&] {
        std::uint64_t value = 0;
        for (int shift = 0; !model.empty() && shift < 64; shift += 7) {
            const auto byte = static_cast<unsigned char>(model.front());
            model.remove_prefix(1);
            value |= std::uint64_t{byte & 0x7fU} << shift;
            if (byte < 0x80) break;
        }
        return value;
    };
    std::int64_t pieces = 0;
    while (!model.empty()) {
        const std::uint64_t tag = take_varint();
        const std::uint64_t length = take_varint();
        if ((tag & 7) != 2 || length > model.size()) return 0;
        model.remove_prefix(length);
        if (tag >> 3 == 1) ++pieces;
    }
    return pieces;
}

/// 0 if the file does not tell.
std::int64_t tokens_in(const ByteSource& file, std::string_view kind) {
    if (kind == "tokenizer.model") return pieces_in(file.read_all(256 * mebibyte));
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

}  // namespace

void add_hf_assets(Checkpoint& checkpoint, const std::filesystem::path& path) {
    if (std::error_code ignored; !std::filesystem::is_directory(path, ignored)) {
        const SharedSource file = open_file(path);
        set_side_file(checkpoint, range_source(ByteRange::all_of(file), "config.json", file->label()));
        if (Settings::of_hf(checkpoint)) return;
        throw Error(ErrorKind::usage, "{} has no model_type, so it is not a Hugging Face config.json", path.string());
    }
    const auto folder = folder_store(path);
    std::vector<std::string> names = folder->list().files;
    std::erase_if(names, [](const std::string& name) { return asset_name(name) != name; });
    if (names.empty()) throw Error(ErrorKind::usage, "{} holds neither a config.json nor a tokenizer", path.string());

    // The files of two tokenizers must not mix.
    if (std::ranges::find_first_of(names, vocabulary_files) != names.end()) {
        std::erase_if(checkpoint.side_files, [](const SharedSource& file) {
            const std::string_view name = asset_name(file->name());
            return !name.empty() && name != "config.json" && name != "generation_config.json";
        });
    }
    for (const std::string& name : names) set_side_file(checkpoint, folder->open(name));
}

void keep_hf_assets(Checkpoint& checkpoint) {
    for (const SharedSource& file : std::vector(checkpoint.side_files)) {
        const std::string name(asset_name(file->name()));
        if (name == file->name() || (name.empty() && !is_trainers_own(file->name()))) continue;
        std::erase(checkpoint.side_files, file);
        if (name.empty() || side_file(checkpoint, name)) {
            omit(checkpoint.omissions, "the trainer's own files", file->name());
        } else {
            set_side_file(checkpoint, range_source(ByteRange::all_of(file), name, file->label()));
        }
    }
}

bool has_tokenizer(const Checkpoint& checkpoint) {
    return std::ranges::any_of(checkpoint.side_files, [](const SharedSource& file) {
        return std::ranges::count(vocabulary_files, asset_name(file->name())) > 0 ||
               file->name().ends_with("vocab.txt");
    });
}

std::optional<std::int64_t> special_token_id(const Checkpoint& checkpoint, std::string_view role) {
    const auto json_of = [&](std::string_view name) {
        const SharedSource file = asset(checkpoint, name);
        return file ? read_python_json(*file) : Value();
    };
    const Value config = json_of("tokenizer_config.json");
    const ValueRef token =
        config.find(role).is(ValueKind::dict) ? config.find(role).find("content") : config.find(role);
    if (!token.is(ValueKind::text)) return std::nullopt;
    const auto is_it = [&](ValueRef added) {
        return added.find("content").is(ValueKind::text) && added.find("content").as_string() == token.as_string();
    };

    const ValueRef decoder = config.find("added_tokens_decoder");
    for (std::size_t i = 0; decoder.is(ValueKind::dict) && i < decoder.size(); ++i) {
        if (is_it(decoder[i])) return parse_integer(decoder.key(i).as_string());
    }
    const Value tokenizer = json_of("tokenizer.json");
    const ValueRef added = tokenizer.find("added_tokens");
    for (std::size_t i = 0; added.is(ValueKind::list) && i < added.size(); ++i) {
        if (is_it(added[i])) return required_field(added[i], "id").as_integer();
    }
    return std::nullopt;
}

std::optional<TokenCount> count_tokens(const Checkpoint& checkpoint) {
    const auto count_in = [&](std::string_view name) -> std::optional<TokenCount> {
        const SharedSource file = asset(checkpoint, name);
        const std::int64_t size = file ? in_context(file->label(), [&] { return tokens_in(*file, name); }) : 0;
        return size > 0 ? std::optional(TokenCount{size, file->label()}) : std::nullopt;
    };
    std::optional<TokenCount> count;
    for (const std::string_view name : vocabulary_files) {
        if (!count) count = count_in(name);
    }
    if (!count) return std::nullopt;
    for (const char* name : {"added_tokens.json", "tokenizer_config.json"}) {
        if (auto added = count_in(name); added && added->size > count->size) count = std::move(added);
    }
    return count;
}

}  // namespace shardwright::recipes
