#include "converters/formats/hub_cache.h"

#include <re2/re2.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright {

std::string hub_name_of(std::string_view path) {
    static const RE2 repository(R"((?s)(?:.*/)?models--([^/]+)(?:/+snapshots/+[^/]+)?/*)");
    std::string name;
    if (RE2::FullMatch(std::string(path), repository, &name)) RE2::Replace(&name, "--", "/");
    return name;
}

std::optional<std::string> hub_snapshot_in(const Store& folder) {
    // It is told by its content, since a link to it or a copy of it may have any name.
    const auto snapshots = folder.has_folder("snapshots") ? folder.subfolder("snapshots") : nullptr;
    const bool has_cache_name = !hub_name_of(folder.label("")).empty();
    if (!snapshots || !(has_cache_name || (folder.has_folder("refs") && folder.has_folder("blobs")))) return {};

    const std::vector<std::string>& commits = snapshots->list().folders;
    if (const SharedSource main = folder.find("refs/main")) {
        const std::string commit(trim(main->head(kibibyte)));
        if (std::ranges::count(commits, commit) > 0) return "snapshots/" + commit;
        throw Error(ErrorKind::not_found, "{} names the revision '{}', which is not in {}. Download it again{}.",
                    main->label(), printable(commit), snapshots->label(""),
                    commits.empty() ? "" : ", or name one that is there (" + quote_some(commits) + ")");
    }
    if (commits.size() == 1) return "snapshots/" + commits.front();
    if (commits.empty()) throw Error(ErrorKind::not_found, "{} is empty. Download the model.", snapshots->label(""));
    throw Error(ErrorKind::usage,
                refusal("several-checkpoints", "{} has no refs/main to choose a revision. Name one in {} ({}).",
                        folder.label(""), snapshots->label(""), quote_some(commits)));
}

}  // namespace shardwright
