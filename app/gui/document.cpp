#include "app/gui/document.h"

#include <QDir>
#include <QFile>

#include "app/operations/list.h"
#include "converters/runs/paths.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

/// Absolute, and without a trailing slash. Links stay, since a file in the Hugging Face cache is one.
std::filesystem::path plain_path(const std::filesystem::path& path) {
    std::filesystem::path plain;
    for (const std::filesystem::path& part : std::filesystem::absolute(path)) {
        if (part == "..") {
            plain = std::filesystem::weakly_canonical(plain).parent_path();
        } else if (part != "." && !part.empty()) {
            plain /= part;
        }
    }
    return plain;
}

}  // namespace

QString Document::title() const {
    return views::shown(home.filename().string());
}

SharedDocument open_document(const std::filesystem::path& path, Progress& progress) {
    auto document = std::make_shared<Document>();
    document->path = plain_path(runs::local_path(path));
    document->listing = operations::run_list({{document->path}}, progress).listing;
    document->home = plain_path(document->checkpoint().label);
    // A run is its step's home, so that a target is proposed beside the run, not among its steps.
    if (document->home.native().starts_with(document->path.native() + '/')) document->home = document->path;
    document->tree = make_name_tree(document->listing);
    document->totals = totals_of(document->checkpoint());
    document->summary = summary_of(document->checkpoint());
    return document;
}

std::filesystem::path to_path(const QString& text) {
    const bool is_in_home = text == "~" || text.startsWith("~/");
    return QFile::encodeName(is_in_home ? QDir::homePath() + text.mid(1) : text).toStdString();
}

QString from_path(const std::filesystem::path& path) {
    return QFile::decodeName(path.c_str());
}

}  // namespace shardwright::gui
