#include "converters/model/model_files.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "converters/containers/python_json.h"
#include "converters/model/config_json.h"
#include "converters/model/side_file_kinds.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright {
namespace {

/// Links can make a tree of folders endless.
constexpr int max_module_depth = 2;

/// `path` without "." and empty steps. Empty if it leads outside, or through a hidden folder.
std::string path_inside(std::string_view path) {
    if (path.starts_with('/') || path.find('\0') != std::string_view::npos) return "";
    std::vector<std::string> steps;
    for (const std::string_view step : split(path, '/')) {
        if (step.empty() || step == ".") continue;
        if (step.starts_with('.')) return "";
        steps.emplace_back(step);
    }
    return join(steps, "/");
}

/// "a/b/" for "a/b/c".
std::string folder_of(const std::string& path) {
    return path.substr(0, path.rfind('/') + 1);
}

class ModelFileSearch {
public:
    explicit ModelFileSearch(const Store& folder) : folder_(folder) {}

    std::vector<std::string> run() && {
        for (const std::string& name : folder_.list().files) {
            if (is_model_side_file(name)) add(name);
        }
        add_folder("additional_chat_templates", 0);
        add_folder("qformer_tokenizer", 0);
        if (folder_.has_file("alphabet.json")) add_language_model();
        add_if_there("custom_generate/generate.py");
        const auto is_python = [](const std::string& name) { return name.ends_with(".py"); };
        const bool may_have_code = std::ranges::any_of(folder_.list().files, is_python);
        for (std::size_t next = 0; next < found_.size();) {
            const std::string name = found_[next++];
            try {
                if (name == "modules.json") follow_modules(read_python_json(*folder_.open(name)));
                if (is_python(name)) follow_code(name);
                if (may_have_code && name.ends_with("config.json")) {
                    follow_config(read_python_json(*folder_.open(name)));
                }
            } catch (const Error& error) {
                // A damaged file travels as it is, and names nothing.
                if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
            }
        }
        std::ranges::sort(found_, natural_less);
        return std::move(found_);
    }

private:
    void add(const std::string& path) {
        if (seen_.insert(path).second) found_.push_back(path);
    }

    void add_if_there(const std::string& named) {
        const std::string path = path_inside(named);
        const std::string prefix = folder_of(path);
        const auto holder = prefix.empty() ? nullptr : subfolder(prefix.substr(0, prefix.size() - 1));
        if (holder ? holder->has_file(path.substr(prefix.size())) : folder_.has_file(path)) add(path);
    }

    [[nodiscard]] std::shared_ptr<const Store> subfolder(const std::string& path) const {
        return folder_.has_folder(path.substr(0, path.find('/'))) ? folder_.subfolder(path) : nullptr;
    }

    /// A module of sentence-transformers has settings under a name of its own, and may have weights.
    void add_folder(const std::string& path, int depth) {
        static const RE2 of_module(R"((cnn|lstm|wordembedding|\w+tokenizer)_config\.json|)"
                                   R"((model|pytorch_model)(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?)");
        const auto folder = subfolder(path);
        if (!folder) return;
        for (const std::string& name : folder->list().files) {
            const std::string file = fmt::format("{}/{}", path, name);
            if (is_model_side_file(file) || RE2::FullMatch(name, of_module)) add(file);
        }
        for (const std::string& name : folder->list().folders) {
            if (depth > 0 && side_file_kind(name + "/") == SideFileKind::other) {
                add_folder(fmt::format("{}/{}", path, name), depth - 1);
            }
        }
    }

    /// The n-grams that a speech model's processor decodes with.
    void add_language_model() {
        static const RE2 of_decoder(R"(attrs\.json|unigrams\.txt|[^.].*\.(arpa|bin|binary))");
        const auto folder = subfolder("language_model");
        if (!folder) return;
        for (const std::string& name : folder->list().files) {
            if (RE2::FullMatch(name, of_decoder)) add("language_model/" + name);
        }
    }

    void follow_modules(ValueRef modules) {
        for (std::size_t i = 0; modules.is(ValueKind::list) && i < modules.size(); ++i) {
            add_folder(path_inside(config_json::text_of(modules[i].find("path"))), max_module_depth);
            add_class(config_json::text_of(modules[i].find("type")));
        }
    }

    /// Any tower or processor inside a config may name code of its own.
    void follow_config(ValueRef value, bool names_classes = false) {
        if (names_classes) add_class(config_json::text_of(value));
        for (std::size_t i = 0; value.has_members() && i < value.size(); ++i) {
            const std::string_view key = value.is(ValueKind::dict) ? value.key(i).as_string() : "";
            follow_config(value[i], names_classes || key == "auto_map" || key == "custom_pipelines");
        }
    }

    /// "module.Class", which may follow "owner/repository--".
    void add_class(std::string_view reference) {
        static const RE2 in_module(R"((?:.*--)?([\w.-]+)\.\w+)");
        if (std::string module; RE2::FullMatch(reference, in_module, &module)) add_module("", module);
    }

    void add_module(const std::string& prefix, std::string module) {
        std::ranges::replace(module, '.', '/');
        add_if_there(prefix + module + ".py");
        add_if_there(prefix + module + "/__init__.py");
    }

    /// Takes its relative imports, and the files that a tokenizer's class lists as its vocabulary.
    void follow_code(const std::string& name) {
        static const RE2 import(R"((?m)^[ \t]*from[ \t]+(\.+)([\w.]*)[ \t]+import[ \t]+(\([^)]*\)|.*))");
        static const RE2 word(R"((\w+))");
        static const RE2 listing(R"((?i)(?:vocab|merges)_files?(?:_?names?)?\s*(?::[^=\n]*)?=\s*)"
                                 R"((\{[^}]*\}|dict\([^)]*\)|["'].*))");
        static const RE2 listed(R"(["']([^"']+)["'])");
        const std::string text = folder_.open(name)->read_all(64 * mebibyte);
        std::string dots;
        std::string module;
        std::string part;
        re2::StringPiece names;
        for (re2::StringPiece rest = text; RE2::FindAndConsume(&rest, import, &dots, &module, &names);) {
            std::string prefix = folder_of(name);
            if (dots.size() - 1 > static_cast<std::size_t>(std::ranges::count(prefix, '/'))) continue;
            for (std::size_t up = 1; up < dots.size(); ++up) prefix = folder_of(prefix.substr(0, prefix.size() - 1));
            if (!module.empty()) add_module(prefix, module);
            while (RE2::FindAndConsume(&names, word, &part)) {
                add_module(prefix, module.empty() ? part : fmt::format("{}.{}", module, part));
            }
        }
        for (re2::StringPiece rest = text; RE2::FindAndConsume(&rest, listing, &names);) {
            while (RE2::FindAndConsume(&names, listed, &part)) add_if_there(part);
        }
    }

    const Store& folder_;
    std::vector<std::string> found_;
    std::set<std::string> seen_;
};

}  // namespace

std::vector<std::string> model_files_in(const Store& folder) {
    return ModelFileSearch(folder).run();
}

std::vector<std::string> files_beside(const Store& folder, const std::vector<std::string>& taken) {
    const std::set<std::string> paths(taken.begin(), taken.end());
    std::set<std::string> entered{""};
    for (const std::string& path : taken) {
        for (std::size_t at = path.find('/'); at != std::string::npos; at = path.find('/', at + 1)) {
            entered.insert(path.substr(0, at + 1));
        }
    }
    std::vector<std::string> left;
    for (const std::string& prefix : entered) {
        const auto inner = prefix.empty() ? nullptr : folder.subfolder(prefix.substr(0, prefix.size() - 1));
        if (!inner && !prefix.empty()) continue;
        const Store::Listing& listing = (inner ? *inner : folder).list();
        for (const std::string& name : listing.files) {
            if (!paths.contains(prefix + name)) left.push_back(prefix + name);
        }
        for (const std::string& name : listing.folders) {
            std::string path = prefix + name;
            if (!paths.contains(path) && !entered.contains(path + "/")) left.push_back(std::move(path) + "/");
        }
    }
    return left;
}

}  // namespace shardwright
