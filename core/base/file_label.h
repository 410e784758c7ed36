#pragma once

#include <concepts>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <utility>

namespace shardwright {

/// What a message calls a file, or a part of one. It is text, with a type of its own so that an Error or a Diagnostic
/// that is worded with it also has the file as a field.
struct FileLabel : std::string {
    FileLabel() = default;
    FileLabel(std::string text) : std::string(std::move(text)) {}
    FileLabel(const char* text) : std::string(text) {}

    /// A local file's label is its path.
    operator std::filesystem::path() const { return c_str(); }
};

/// A message's arguments, with null for each that is no FileLabel.
using FileLabels = std::initializer_list<const FileLabel*>;

template <typename Argument>
[[nodiscard]] const FileLabel* as_file_label([[maybe_unused]] const Argument& argument) {
    if constexpr (std::same_as<Argument, FileLabel>) {
        return &argument;
    } else {
        return nullptr;
    }
}

}  // namespace shardwright
