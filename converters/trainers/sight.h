#pragma once

#include <map>

#include "converters/trainers/folder.h"

/// Telling by names alone which of a step's folders are worth opening, since one may hold a million pictures.
namespace shardwright::runs {

/// Whether the folder at `path` is for logs, pictures, data or exports, by its own name.
[[nodiscard]] bool is_by_product(const std::string& path);

/// Whether `path` in `top` is a link through which that same link is reached again. A folder's ends with "/".
[[nodiscard]] bool loops(const Folder& top, const std::string& path);

enum class Sight : std::uint8_t {
    nothing,
    tensors,  ///< A file of a kind that holds them, which may as well be results or samples.
    unknown,  ///< There is too much to look at, or a folder is closed to us.
    save,     ///< A file that is called as a model, an optimizer or an index is.
};

/// Lists each folder once, at any depth.
class Lookout {
public:
    /// One `look` gives up after `most_folders`, or after as many entries as those might have.
    Lookout(Folder top, int most_folders) : top_(std::move(top)), most_folders_(most_folders) {}

    /// The most telling thing at or below the folder `path`.
    [[nodiscard]] Sight look(const std::string& path);

    [[nodiscard]] int folders_listed() const { return folders_listed_; }
    /// The paths of the links that it has not followed, since they lead round in a circle.
    [[nodiscard]] const std::vector<std::string>& circles() const { return circles_; }

private:
    [[nodiscard]] Sight look_below(const std::string& path);

    Folder top_;
    int most_folders_;
    int folders_listed_ = 0;
    std::int64_t effort_left_ = 0;
    std::map<std::string, Sight> seen_;
    std::vector<std::string> circles_;
};

}  // namespace shardwright::runs
