#include "core/checkpoint/checkpoint.h"

#include <algorithm>
#include <array>
#include <limits>

#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright {

Damage Damage::of(const Error& error, std::vector<std::string> entries, DamageKind of_kind) {
    return {error.what(), std::move(entries), of_kind, error.place().files};
}

Diagnostic Damage::diagnostic() const {
    constexpr std::array<Code, 4> codes{"damaged-index", "unfinished-save", "damaged-file", "uncovered-tensor"};
    return {codes.at(static_cast<std::size_t>(kind)), Severity::harm, message, files.empty() ? "" : files.front(),
            names};
}

void omit(std::vector<Omission>& omissions, std::string_view reason, std::string name, Omission::Kind kind) {
    auto known = std::ranges::find(omissions, reason, &Omission::reason);
    if (known == omissions.end()) known = omissions.insert(known, {std::string(reason), {}, kind});
    known->names.push_back(std::move(name));
}

const Tensor* Checkpoint::find_tensor(std::string_view name) const {
    const auto found = std::ranges::find(tensors, name, &Tensor::name);
    return found != tensors.end() ? &*found : nullptr;
}

bool Checkpoint::is_in_other_part(std::string_view path) const {
    return std::ranges::any_of(parts, [&](const StepPart& part) {
        return part.kind != StepPart::Kind::weights &&
               (part.path.ends_with('/') ? path.starts_with(part.path) : path == part.path);
    });
}

void Checkpoint::require_sound() const {
    if (damage.empty()) return;
    Diagnostic first = damage.front().diagnostic();
    if (damage.size() > 1) {
        first.text += fmt::format(" There {} {}; `shardwright ls` names them.", damage.size() == 2 ? "is" : "are",
                                  counted(damage.size() - 1, "more fault"));
    }
    const auto spares_weights = [](const Damage& one) { return one.names == std::vector<std::string>{"optimizer.*"}; };
    if (std::ranges::all_of(damage, spares_weights)) {
        first.remedies.push_back({"weights-only", "", "Take the weights alone"});
    }
    throw Error(ErrorKind::damaged, std::move(first));
}

Totals totals_of(const Checkpoint& checkpoint) {
    Totals totals{.tensors = checkpoint.tensors.size()};
    for (const Tensor& tensor : checkpoint.tensors) {
        totals.shards += tensor.source->shards().size();
        totals.bytes = checked_add(totals.bytes, tensor.byte_count());
        totals.elements += volume(tensor.shape);
        for (const Shard& shard : tensor.source->shards()) {
            // A rank comes from the name of a file, so it may be any number.
            totals.ranks = std::max(totals.ranks, std::min(shard.rank, std::numeric_limits<int>::max() - 1) + 1);
        }
    }
    return totals;
}

std::string layout_text(std::span<const SavedAxis> mesh) {
    std::string text;
    for (const SavedAxis& axis : mesh) {
        if (axis.size > 1) text += fmt::format("{}{}={}", text.empty() ? "" : ",", axis.name, axis.size);
    }
    return text.empty() && !mesh.empty() ? mesh.front().name + "=1" : text;
}

std::vector<std::pair<std::string, int>> coordinates_of(int rank, std::span<const SavedAxis> mesh) {
    std::vector<std::pair<std::string, int>> coordinates;
    for (const SavedAxis& axis : mesh) {
        if (rank >= 0 && axis.stride > 0 && axis.size > 0) {
            coordinates.emplace_back(axis.name, rank / axis.stride % axis.size);
        }
    }
    return coordinates;
}

std::string summary_of(const Checkpoint& checkpoint) {
    const Totals totals = totals_of(checkpoint);
    std::string text = fmt::format("{} · {}", checkpoint.format, counted(totals.tensors, "tensor"));
    if (totals.shards > totals.tensors) text += " in " + counted(totals.shards, "shard");
    if (totals.ranks > 1) text += " · " + counted(static_cast<std::size_t>(totals.ranks), "rank");
    if (!checkpoint.mesh.empty()) text += " · " + printable(layout_text(checkpoint.mesh));
    return fmt::format("{} · {} element{} · {}", text, format_magnitude(totals.elements),
                       totals.elements == 1 ? "" : "s", format_bytes(totals.bytes));
}

}  // namespace shardwright
