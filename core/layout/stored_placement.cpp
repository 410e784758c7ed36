#include <algorithm>
#include <unordered_map>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/layout/layout.h"

namespace shardwright {
namespace {

void add_stored_boxes(Placement& placement, const Tensor& tensor) {
    std::vector<RankBox>& boxes = placement.tensors.emplace_back();
    for (const Shard& shard : tensor.source->shards()) {
        if (volume(shard.box.shape) > 0) boxes.push_back({shard.box, std::max(shard.rank, 0)});
        placement.ranks = std::max(placement.ranks, shard.rank + 1);
    }
    if (boxes.empty()) boxes.push_back({Box::whole(tensor.shape), 0});
}

/// Where the keys of `name` start, and where one more would.
std::vector<std::size_t> key_starts(std::string_view name) {
    std::vector<std::size_t> starts{0};
    for (const std::string_view key : split(name, '.')) starts.push_back(starts.back() + key.size() + 1);
    return starts;
}

class Counterparts {
public:
    explicit Counterparts(const Checkpoint& model) {
        for (const Tensor& tensor : model.tensors) {
            const std::string_view name = tensor.name;
            by_name_.emplace(name, &tensor);
            for (const std::size_t start : key_starts(name)) {
                if (start < name.size()) by_ending_.emplace(name.substr(start), &tensor);
            }
        }
    }

    /// Null if there is none.
    [[nodiscard]] const Tensor* find(const Tensor& tensor) const {
        const auto among = [&](const auto& known, std::string_view name) {
            const auto found = known.find(name);
            return found != known.end() && found->second->shape == tensor.shape ? found->second : nullptr;
        };
        const std::string_view name = tensor.name;
        const std::vector<std::size_t> starts = key_starts(name);
        for (std::size_t keys = starts.size() - 1; keys > 0; --keys) {
            for (std::size_t first = 0; first + keys < starts.size(); ++first) {
                const std::string_view run = name.substr(starts[first], starts[first + keys] - starts[first] - 1);
                if (const Tensor* found = among(by_name_, run)) return found;
            }
        }
        return among(by_ending_, name);
    }

private:
    std::unordered_map<std::string_view, const Tensor*> by_name_;
    std::unordered_map<std::string_view, const Tensor*> by_ending_;
};

}  // namespace

std::optional<PartitionSpec> saved_spec(const Tensor& tensor) {
    if (!tensor.sharding.starts_with("P(")) return std::nullopt;
    PartitionSpec spec(tensor.shape.size());
    const auto pieces = split(std::string_view(tensor.sharding).substr(1, tensor.sharding.rfind(" on ") - 1), '\'');
    std::size_t axis = 0;
    int depth = 0;
    for (std::size_t i = 0; i < pieces.size(); ++i) {
        const bool is_quoted = i % 2 == 1;
        if (is_quoted && axis >= spec.size()) return std::nullopt;
        if (is_quoted) spec[axis].emplace_back(pieces[i]);
        for (const char c : is_quoted ? "" : pieces[i]) {
            if (c == '(' || c == ')') depth += c == '(' ? 1 : -1;
            if (c == ',' && depth == 1) ++axis;
        }
    }
    return spec;
}

Placement place_as_stored(const Checkpoint& checkpoint, std::optional<Mesh> saved_on) {
    Placement placement;
    for (const Tensor& tensor : checkpoint.tensors) add_stored_boxes(placement, tensor);
    placement.mesh = std::move(saved_on);
    if (!placement.mesh) return placement;
    const std::string on_this_mesh = " on " + layout_text(checkpoint.mesh);
    placement.specs.resize(checkpoint.tensors.size());
    for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
        auto spec = saved_spec(checkpoint.tensors[i]);
        if (spec && checkpoint.tensors[i].sharding.ends_with(on_this_mesh)) placement.specs[i] = {std::move(*spec)};
    }
    return placement;
}

Placement place_like(const Checkpoint& checkpoint, const Checkpoint& model) {
    const Counterparts counterparts(model);
    Placement placement;
    std::vector<std::string> alone;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (const Tensor* counterpart = counterparts.find(tensor)) {
            add_stored_boxes(placement, *counterpart);
        } else {
            placement.tensors.push_back({{Box::whole(tensor.shape), 0}});
            alone.push_back(tensor.name);
        }
    }
    if (alone.empty()) return placement;
    if (alone.size() == checkpoint.tensors.size()) {
        throw Error(ErrorKind::usage,
                    "{} records no mesh, and has no tensor with the name and shape of {}, so it cannot serve for "
                    "--like. Give a --layout.",
                    model.label, quote_some(alone));
    }
    placement.notices.push_back(warning("stored-whole",
                                        "{} has no tensor with the name and shape of {}, so each is stored whole.",
                                        model.label, quote_some(alone)));
    return placement;
}

}  // namespace shardwright
