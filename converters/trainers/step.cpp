#include "converters/trainers/step.h"

#include "converters/trainers/trainers.h"

namespace shardwright::runs {
namespace {

std::int64_t size_below(const Folder& folder) {
    std::int64_t total = 0;
    for (const std::string& name : folder.files()) total += folder.store()->stat(name).value_or(Store::Stat()).size;
    for (const std::string& name : folder.folders()) {
        if (!folder.store()->stat(name).value_or(Store::Stat()).is_link) total += size_below(folder / name);
    }
    return total;
}

}  // namespace

Folder Step::folder() const {
    if (own) return own;
    return members.empty() ? around / name : around.only(members);
}

Step step_of(const Folder& folder) {
    auto [around, name] = folder.parent();
    return {.around = std::move(around), .name = name.empty() ? folder.name() : name, .own = folder};
}

std::string why_unfinished(const Step& step) {
    const std::string sign = unfinished_sign(step, step.folder());
    return sign.empty() ? step.doubt : sign;
}

std::int64_t size_of(const Step& step) {
    if (const Folder folder = step.folder()) return size_below(folder);
    std::int64_t total = 0;
    for (const std::string& file : step.rank_files.empty() ? std::vector{step.name} : step.rank_files) {
        total += step.around.store()->stat(file).value_or(Store::Stat()).size + size_below(step.around / file);
    }
    return total;
}

}  // namespace shardwright::runs
