#include "converters/trainers/folder.h"

#include <re2/re2.h>

#include <algorithm>

#include "converters/formats/torch/archive.h"
#include "converters/formats/torch/torch.h"
#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/engine/tile_reader.h"
#include "core/storage/local/disk_store.h"

namespace shardwright::runs {
namespace {

const Store::Listing no_names;

/// Some of the entries of another store.
class StoreView final : public Store {
public:
    StoreView(std::shared_ptr<const Store> whole, Listing shown) : whole_(std::move(whole)), shown_(std::move(shown)) {}

    [[nodiscard]] FileLabel label(const std::string& name) const override { return whole_->label(name); }
    [[nodiscard]] const Listing& list() const override { return shown_; }
    [[nodiscard]] SharedSource find(const std::string& name) const override {
        return is_hidden(name) ? nullptr : whole_->find(name);
    }
    [[nodiscard]] std::shared_ptr<const Store> subfolder(const std::string& name) const override {
        return is_hidden(name) ? nullptr : whole_->subfolder(name);
    }
    [[nodiscard]] std::optional<Stat> stat(const std::string& name) const override {
        return is_hidden(name) ? std::nullopt : whole_->stat(name);
    }

private:
    [[nodiscard]] bool is_hidden(const std::string& path) const {
        const std::string name = path.substr(0, path.find('/'));
        return !has_file(name) && !has_folder(name) && (whole_->has_file(name) || whole_->has_folder(name));
    }

    std::shared_ptr<const Store> whole_;
    Listing shown_;
};

std::string first_like(const std::vector<std::string>& names, const std::string& glob) {
    const auto found = std::ranges::find_if(names, [&](const std::string& name) { return glob_matches(glob, name); });
    return found != names.end() ? *found : "";
}

}  // namespace

std::string Folder::label(const std::string& name) const {
    return store_ ? std::string(store_->label(name)) : name;
}

std::string Folder::name() const {
    std::string own = last_name(label());
    return own == "." || own == ".." ? parent().second : own;
}

const std::vector<std::string>& Folder::files() const {
    return (store_ ? store_->list() : no_names).files;
}

const std::vector<std::string>& Folder::folders() const {
    return (store_ ? store_->list() : no_names).folders;
}

std::vector<std::string> Folder::entries() const {
    std::vector<std::string> all = files();
    for (const std::string& name : folders()) all.push_back(name + "/");
    return all;
}

bool Folder::has_like(const RE2& pattern) const {
    return std::ranges::any_of(files(), [&](const std::string& name) { return RE2::FullMatch(name, pattern); }) ||
           std::ranges::any_of(folders(), [&](const std::string& name) { return RE2::FullMatch(name + "/", pattern); });
}

std::string Folder::file_like(const std::string& glob) const {
    return first_like(files(), glob);
}

std::string Folder::folder_like(const std::string& glob) const {
    return first_like(folders(), glob);
}

bool Folder::holds(const std::string& path) const {
    try {
        const std::optional<Store::Stat> found = store_ ? store_->stat(path) : std::nullopt;
        return found && !found->leads_nowhere;
    } catch (const Error& error) {
        if (error.ends_the_run()) throw;
        return false;  // Any neighbour of a step is asked about, and may be closed to us.
    }
}

Folder Folder::operator/(std::string path) const {
    if (path.ends_with('/')) path.pop_back();
    if (!store_ || path.empty()) return *this;
    try {
        return Folder(for_new_opening(store_)->subfolder(path));
    } catch (const Error&) {
        if (holds(path)) throw;
        return {};
    }
}

std::pair<Folder, std::string> Folder::parent() const {
    if (!store_) return {};
    auto [above, own] = for_new_opening(store_)->parent();
    return {Folder(std::move(above)), std::move(own)};
}

std::pair<Folder, std::string> Folder::follow(const std::string& name) const {
    if (!store_ || name.empty()) return {};
    auto [holder, target] = for_new_opening(store_)->follow(name);
    return {Folder(std::move(holder)), std::move(target)};
}

Folder Folder::only(const std::vector<std::string>& names) const {
    Store::Listing shown;
    for (const std::string& name : names) (has_folder(name) ? shown.folders : shown.files).push_back(name);
    return Folder(std::make_shared<StoreView>(for_new_opening(store_), std::move(shown)));
}

Folder Folder::without(const std::function<bool(const std::string&)>& is_hidden) const {
    Store::Listing shown{files(), folders()};
    std::erase_if(shown.files, is_hidden);
    std::erase_if(shown.folders, [&](const std::string& name) { return is_hidden(name + "/"); });
    if (shown.files.size() == files().size() && shown.folders.size() == folders().size()) return *this;
    return Folder(std::make_shared<StoreView>(store_, std::move(shown)));
}

std::string Folder::text_of(const std::string& file) const {
    return in_context(label(file), [&] {
        return std::string(trim(decoded_text(for_new_opening(store_)->open(file)->head(mebibyte))));
    });
}

std::optional<std::int64_t> Folder::saved_integer(const std::string& file, const std::string& key) const {
    if (!holds(file)) return std::nullopt;
    try {
        const SharedSource source = for_new_opening(store_)->open(file);
        const torch::Archive archive = torch::read_archive(ByteRange::all_of(source));
        const ValueRef value = archive.root.plain().find(key);
        if (value.is(ValueKind::integer)) return value.as_integer();
        const auto element = value ? only_element(torch::open_one_file(source).find_tensor(key)) : std::nullopt;
        const auto* integer = element ? std::get_if<std::int64_t>(&*element) : nullptr;
        return integer != nullptr ? std::optional(*integer) : std::nullopt;
    } catch (const Error& error) {
        if (error.ends_the_run()) throw;
        return std::nullopt;  // It may be a step that is being written.
    }
}

std::optional<Element> only_element(const Tensor* tensor) {
    if (tensor == nullptr || volume(tensor->shape) != 1) return std::nullopt;
    TileReader reader;
    return element_at(tensor->dtype, reader.read(*tensor, Box::whole(tensor->shape)).data());
}

std::string last_name(std::string path) {
    while (path.ends_with('/')) path.pop_back();
    return path.substr(path.rfind('/') + 1);
}

std::string without_numbers(std::string name) {
    static const RE2 number(R"(\d+)");
    RE2::GlobalReplace(&name, number, "#");
    return name;
}

}  // namespace shardwright::runs
