#include "converters/model/family.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <mutex>

#include "core/base/error.h"
#include "core/base/json_builder.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/storage/store.h"

namespace shardwright {
namespace {

using OrderedJson = nlohmann::ordered_json;

OrderedJson parse_family_file(std::string_view text, const std::string& label) {
    OrderedJson file;
    JsonBuilder<OrderedJson> builder(file);
    read_json(text, label, builder);
    return file;
}

/// `file` laid over the family that it extends.
OrderedJson with_inherited(OrderedJson file, const std::string& label,
                           const std::function<const Family*(std::string_view)>& find) {
    if (!file.is_object() || !file["model_type"].is_string()) {
        throw Error(ErrorKind::usage, "{} is no family's file, since it has no model_type", label);
    }
    if (!file.contains("extends")) return file;
    const OrderedJson& name = file["extends"];
    const Family* base = name.is_string() ? find(name.get<std::string>()) : nullptr;
    if (base == nullptr) {
        throw Error(ErrorKind::usage, "{} extends {}, which is no family. `shardwright families` lists them.", label,
                    dump_json(name));
    }
    OrderedJson whole = base->whole();
    whole.erase("checked");  // What was seen of one model says nothing of another.
    whole.merge_patch(file);
    return whole;
}

/// A mistyped section would leave the inherited one in force. A trainer's may have any name, and has rules.
void require_known_sections(const OrderedJson& whole, const std::string& label) {
    const std::vector<std::string> known{"version",   "model_type", "description", "extends", "architecture",
                                         "defaults",  "sizes",      "tensors",     "stages",  "names",
                                         "per_layer", "settings",   "checked",     "classes"};
    for (const auto& [name, section] : whole.items()) {
        if (section.contains("rules") || section.is_null() || std::ranges::count(known, name) > 0) continue;
        throw Error(ErrorKind::usage, "{}: a family has no section '{}'.{}", label, name, suggestion(name, known));
    }
}

const Family* built_in_family(std::string_view model_type) {
    static std::recursive_mutex mutex;
    static std::map<std::string, Family, std::less<>> parsed;
    const std::scoped_lock lock(mutex);
    if (const auto found = parsed.find(model_type); found != parsed.end()) return &found->second;
    const auto files = built_in_family_files();
    const auto file = std::ranges::find(files, model_type, [](const auto& named) { return named.first; });
    if (file == files.end()) return nullptr;
    const std::string label = fmt::format("the family {}", model_type);
    Family family(with_inherited(parse_family_file(file->second, label), label, built_in_family), label);
    return &parsed.emplace(model_type, std::move(family)).first->second;
}

}  // namespace

Family::Family(OrderedJson whole, std::string label)
    : whole_(std::make_shared<const OrderedJson>(std::move(whole))),
      label_(std::move(label)),
      model_type_(whole_->at("model_type").get<std::string>()) {}

const OrderedJson& Family::section(const std::string& name) const {
    static const OrderedJson absent;
    const auto found = whole_->find(name);
    return found == whole_->end() ? absent : *found;
}

std::shared_ptr<const Families> Families::with(std::span<const std::filesystem::path> files) {
    auto families = std::make_shared<Families>();
    for (const std::filesystem::path& file : files) families->add(file);
    return families;
}

void Families::add(const std::filesystem::path& file) {
    const std::string label = file.string();
    OrderedJson whole = with_inherited(parse_family_file(open_file(file)->read_all(16 * mebibyte), label), label,
                                       [&](std::string_view name) { return find(name); });
    if (whole.contains("version") && whole["version"] != 1) {
        throw Error(ErrorKind::unsupported, "{} has the version {}, and only 1 is known", label,
                    dump_json(whole["version"]));
    }
    require_known_sections(whole, label);
    own_.insert(own_.begin(), std::make_unique<const Family>(std::move(whole), label));
}

const Family* Families::find(std::string_view model_type) const {
    const auto own = std::ranges::find(own_, model_type, [](const auto& family) { return family->model_type(); });
    return own != own_.end() ? own->get() : built_in_family(model_type);
}

std::vector<const Family*> Families::all() const {
    std::vector<const Family*> families;
    const auto add_once = [&](std::string_view model_type) {
        const Family* family = find(model_type);
        if (std::ranges::count(families, family) == 0) families.push_back(family);
    };
    for (const auto& family : own_) add_once(family->model_type());
    for (const auto& [name, text] : built_in_family_files()) add_once(name);
    return families;
}

}  // namespace shardwright
