#include "converters/trainers/other_ranks.h"

#include <algorithm>
#include <map>

#include "converters/formats/rank_names.h"
#include "converters/formats/replicas.h"
#include "converters/trainers/folder.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::runs {
namespace {

/// The names in `own` for which `other` has something else, or nothing. If `other` has weights that `own` lacks, as
/// another pipeline stage does, that is all of them.
std::vector<std::string> parts_in(const Checkpoint& own, const Checkpoint& other) {
    std::map<std::string_view, const Tensor*> unmatched;
    for (const Tensor& tensor : other.tensors) unmatched[tensor.name] = &tensor;
    std::vector<std::string> all;
    std::vector<std::string> parts;
    for (const Tensor& tensor : own.tensors) {
        const auto twin = unmatched.extract(tensor.name);
        if (may_differ_by_rank(tensor.name)) continue;
        all.push_back(tensor.name);
        if (!twin || copies_differ(tensor, *twin.mapped(), HowMuch::start)) parts.push_back(tensor.name);
    }
    const auto is_weight = [](const auto& entry) {
        return role_of(entry.first) == Role::model && !may_differ_by_rank(entry.first);
    };
    return std::ranges::any_of(unmatched, is_weight) ? all : parts;
}

std::vector<std::string> parts_beside(const Checkpoint& own, const Folder& around, const std::string& holder,
                                      const std::string& inner, std::span<const Format> formats) {
    try {
        const Folder folder = around / holder;
        return parts_in(
            own, open_checkpoint(folder ? Location{folder.store(), inner} : Location{around.store(), holder}, formats));
    } catch (const Error& error) {
        if (error.ends_the_run()) throw;
        return parts_in(own, {});  // Nothing shows then that it is a copy.
    }
}

bool may_be_a_ranks(const std::string& name) {
    return names_one_of_several_ranks(name) || may_name_a_rank(name);
}

/// Looks at `name` in `around`, which is the checkpoint's file or a folder with `inner` in it.
bool notice_ranks_of(Checkpoint& checkpoint, const Folder& around, const std::string& name, const std::string& inner,
                     std::span<const Format> formats) {
    const bool is_telling = names_one_of_several_ranks(name);
    const std::vector<std::string> others =
        other_ranks_among(around.has_folder(name) ? around.folders() : around.files(), name);
    if (others.empty() && !is_telling) return false;

    std::vector<std::string> parts;
    if (others.empty()) parts = parts_in(checkpoint, {});
    // Of ranks on two axes, the nearest may be a copy and the farthest not.
    for (std::size_t i = 0; i < others.size() && parts.empty(); i = std::max(i + 1, others.size() - 1)) {
        parts = parts_beside(checkpoint, around, others[i], inner, formats);
    }
    if (parts.empty()) return false;
    const std::string rest = others.empty() ? "by its name, and the other ranks' parts are not beside it"
                                            : "and the other parts are in " + quote_some(others);
    Diagnostic found = harm("one-rank-only", "{} is one rank's part of a model, {}. Nothing says how to join {}.",
                            checkpoint.label, rest, quote_some(parts));
    checkpoint.notices.push_back(std::move(found).in_file(checkpoint.label).about(std::move(parts)));
    return true;
}

}  // namespace

void notice_other_ranks(Checkpoint& checkpoint, const Location& location, std::span<const Format> formats) {
    if (!checkpoint.damage.empty()) return;
    const Folder folder(location.folder);
    std::string file = checkpoint.is_folder ? "" : location.file;
    if (checkpoint.files.size() == 1 && folder.has_file(checkpoint.files.front()->name())) {
        file = checkpoint.files.front()->name();
    }
    if (may_be_a_ranks(file) && notice_ranks_of(checkpoint, folder, file, "", formats)) return;
    if (!may_be_a_ranks(folder.name())) return;
    notice_ranks_of(checkpoint, folder.parent().first, folder.name(), file, formats);
}

}  // namespace shardwright::runs
