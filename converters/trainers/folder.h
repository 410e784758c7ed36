#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/checkpoint/entry.h"
#include "core/storage/store.h"
#include "core/tensor/element.h"

namespace re2 {
class RE2;
}

namespace shardwright::runs {

/// A Store that a trainer may be changing: what has vanished is absent, not an error, and an absent folder is empty.
class Folder {
public:
    Folder() = default;
    explicit Folder(std::shared_ptr<const Store> store) : store_(std::move(store)) {}

    explicit operator bool() const { return store_ != nullptr; }
    [[nodiscard]] const std::shared_ptr<const Store>& store() const { return store_; }
    [[nodiscard]] std::string label(const std::string& name = "") const;
    /// Its own, in the folder above it.
    [[nodiscard]] std::string name() const;

    [[nodiscard]] const std::vector<std::string>& files() const;
    [[nodiscard]] const std::vector<std::string>& folders() const;
    /// The files, and then the folders, each with a "/" at its end.
    [[nodiscard]] std::vector<std::string> entries() const;
    [[nodiscard]] bool is_empty() const { return files().empty() && folders().empty(); }

    [[nodiscard]] bool has_file(const std::string& name) const { return store_ && store_->has_file(name); }
    [[nodiscard]] bool has_folder(const std::string& name) const { return store_ && store_->has_folder(name); }
    /// Whether `pattern` matches the whole of one of the `entries`.
    [[nodiscard]] bool has_like(const re2::RE2& pattern) const;
    /// The first file that `glob` matches, or "".
    [[nodiscard]] std::string file_like(const std::string& glob) const;
    [[nodiscard]] std::string folder_like(const std::string& glob) const;
    /// Whether there is something at `path`, without listing any folder.
    [[nodiscard]] bool holds(const std::string& path) const;

    /// The folder at `path`, which may end with "/". For "", this one. Throws if it is there and cannot be listed.
    [[nodiscard]] Folder operator/(std::string path) const;
    /// The folder above, and this one's name in it.
    [[nodiscard]] std::pair<Folder, std::string> parent() const;
    /// Where the link `name` ends. An absent folder if it is no link.
    [[nodiscard]] std::pair<Folder, std::string> follow(const std::string& name) const;
    /// This folder as if it held nothing but `names`, which are in natural order.
    [[nodiscard]] Folder only(const std::vector<std::string>& names) const;
    [[nodiscard]] Folder without(const std::function<bool(const std::string& entry)>& is_hidden) const;

    /// The start of a small text file, trimmed.
    [[nodiscard]] std::string text_of(const std::string& file) const;
    /// The integer under `key` at the top of a torch.save file, be it a number or a tensor of one element. Nothing if
    /// the file is missing or unreadable, or has no such entry.
    [[nodiscard]] std::optional<std::int64_t> saved_integer(const std::string& file, const std::string& key) const;

private:
    std::shared_ptr<const Store> store_;
};

/// Reads it. Nothing if `tensor` is null, or has another number of elements.
[[nodiscard]] std::optional<Element> only_element(const Tensor* tensor);

/// "b" for "a/b/", and "c.pt" for "a/b/c.pt".
[[nodiscard]] std::string last_name(std::string path);

/// `name` with a "#" for each of its numbers.
[[nodiscard]] std::string without_numbers(std::string name);

}  // namespace shardwright::runs
